"""The plan of a slow motion or a change of rate: for each output frame, a given frame or a place between two.

It draws nothing, reads a bounded number of frames ahead, and places frames by their times.
"""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, pairwise, repeat
from numbers import Integral
from typing import Any, NamedTuple

from PIL import Image, ImageChops

from .cuts import mark_cuts_by
from .images import to_pil

MAX_FACTOR = 16
_ASSUMED_RATE = 24  # Of frames that come with no rate. It only tells a run of repeats from a hold.
_TIME_ROUNDING = 0.0011  # Containers round times to the millisecond.
_LONGEST_REPEAT, _MOST_REPEATS = 0.21, 12  # In seconds, and in frames. Anything longer is a hold.
_CODEC_NOISE = 32  # The most, as `_peak_change` measures it.


class TimedFrame(NamedTuple):
    """An RGB frame, when it appears, and for how long, in seconds."""

    image: Image.Image
    time: float
    duration: float


class Between(NamedTuple):
    """A frame to draw, `share` of the way from one given frame to another.

    All that lie in one gap come in a row and hold the same two objects, so their motion need be found only once.
    """

    before: Image.Image
    after: Image.Image
    share: float
    seconds: float
    """From `before` to `after`."""


def retime(
    video: Iterable[Any],
    factor: int = 1,
    fps: float | Fraction | None = None,
    *,
    rate: float | Fraction | None = None,
    find_cuts: bool = True,
    find_repeats: bool = True,
) -> Iterator[Image.Image | Between]:
    """One item for each output frame: a given frame, or a `Between` to draw.

    Args:
        video: The result of `read_video`, `TimedFrame`s, or plain frames that are evenly spaced.
        factor: How many times slower. Alone it keeps the rate, and `n` even frames become `(n - 1) * factor + 1`.
        fps: The output's rate. With it, the output lasts `factor` times as long as the video, to within a frame.
        rate: The video's own rate. By default that of `read_video`, or else of the first `TimedFrame`.
        find_cuts: Let the earlier frame linger across a scene cut.
        find_repeats: Spread the motion over frames that only repeat the one before, as in a cartoon on twos.
    """
    if not isinstance(factor, Integral) or not (1 if fps else 2) <= factor <= MAX_FACTOR:
        raise ValueError(f"factor must be a whole number from 2 to {MAX_FACTOR}, not {factor!r}.")
    if bad := [value for value in (fps, rate) if value is not None and not 0 < value < math.inf]:
        raise ValueError(f"A frame rate must be above 0, not {bad[0]}.")
    if isinstance(video, str | Image.Image) or not isinstance(video, Iterable):
        raise TypeError("A video is an iterable of frames. For a file, pass read_video(path).")
    if hasattr(video, "timed") and hasattr(video, "rate") and video.rate:
        video, rate = video.timed(), rate or video.rate
    given = iter(video)
    if (first := next(given, None)) is None:
        raise ValueError("The video has no frames.")
    if not rate and hasattr(first, "duration"):
        rate = 1 / first.duration
    if fps and not rate:
        raise ValueError("These frames have no rate of their own, so a new one cannot be reached. Give a factor.")
    own_rate = float(rate or _ASSUMED_RATE)
    frames = _as_timed(chain([first], given), own_rate)
    if find_repeats:
        frames = _without_repeats(frames, own_rate)
    return _place(_mark_moves(frames, own_rate, find_cuts), own_rate, factor, fps)


def _as_timed(frames: Iterable[Any], rate: float) -> Iterator[TimedFrame]:
    start = size = None
    for number, frame in enumerate(frames):
        # Not `isinstance`: the code that a checkpoint carries has a `TimedFrame` class of its own.
        image, time, duration = frame if hasattr(frame, "duration") else (to_pil(frame), number / rate, 1 / rate)
        if start is None:
            start, size = time, image.size
        if image.size != size:
            raise ValueError(f"Frames must all be one size, but {image.size} follows {size}.")
        yield TimedFrame(image, time - start, duration)


def _without_repeats(frames: Iterator[TimedFrame], rate: float) -> Iterator[TimedFrame]:
    """Joins each short run of repeats into one frame that lasts as long.

    Repeats differ by no more than codec noise, and by far less than the steps into and out of their run. Slow, steady
    motion is as small as noise, but has no such steps.
    """
    longest = max(_LONGEST_REPEAT, 3.2 / rate)  # Threes count at any rate.
    run, way_in, noise = [next(frames)], 28, 0  # Nothing shows the way into the first frame, so assume a small step.
    block = _block_size(run[0], rate)
    before = run[0].image.reduce(block)
    for frame in frames:
        blocks = frame.image.reduce(block)
        change, before = _peak_change(before, blocks), blocks
        repeats = _is_noise(change, beside=way_in)
        if len(run) > 1 and not repeats and _is_noise(noise, beside=change):
            yield run[0]._replace(duration=frame.time - run[0].time)
        elif not repeats:
            yield from run
        elif frame.time + frame.duration - run[0].time > longest or len(run) == _MOST_REPEATS:
            yield from run
            change = 0
        else:
            run.append(frame)
            noise = max(noise, change)
            continue
        run, way_in, noise = [frame], change, 0
    yield from run


def _is_noise(change: int, beside: int) -> bool:
    """The larger a change, the more a step beside it must dwarf it."""
    return change <= _CODEC_NOISE and beside >= max(8, change * (2.5 + change / 12))


def _block_size(first: TimedFrame, rate: float) -> int:
    """Large enough to average codec noise away, and small enough to keep a cursor.

    The two fields of one film frame differ along every edge, so fields need larger blocks.
    """
    return 16 if _is_field(first, rate) else max(4, min(first.image.size) // 270)


def _is_field(frame: TimedFrame, rate: float) -> bool:
    return frame.duration * rate < 0.55


def _identical(one: Image.Image, other: Image.Image) -> bool:
    """A sample settles it for nearly all pairs, without a copy of both."""
    samples = [image.resize((32, 32), Image.Resampling.NEAREST).tobytes() for image in (one, other)]
    return samples[0] == samples[1] and one.tobytes() == other.tobytes()


def _peak_change(before: Image.Image, after: Image.Image) -> int:
    """The largest change of any block, in levels of 255. A mean would hide a small thing that moves."""
    return max(high for _, high in ImageChops.difference(before, after).getextrema())  # type: ignore[misc]


def _mark_moves(frames: Iterator[TimedFrame], rate: float, find_cuts: bool) -> Iterator[tuple[TimedFrame, bool]]:
    """Each frame, and whether anything moves on the way to the next.

    A screen recorder stores no frames while nothing happens. Such a pause is held, and only its last moment moves.
    """
    marked = mark_cuts_by(lambda frame: frame.image, frames) if find_cuts else zip(frames, repeat(False))
    gap_before = 0.0
    for (frame, _), (after, cut) in pairwise(chain(marked, [(None, True)])):
        assert frame is not None
        if after is None:
            yield frame, False
            return
        gap, moves = after.time - frame.time, not cut and not _identical(frame.image, after.image)
        if gap > max(0.4, 4.5 / rate) and (gap > 1.05 or gap > 2.5 * max(gap_before, after.duration)):
            yield frame, False
            frame = TimedFrame(frame.image, after.time - 1 / rate, 1 / rate)
        yield frame, moves
        gap_before = gap


def _place(
    marked: Iterator[tuple[TimedFrame, bool]], rate: float, factor: int, fps: float | Fraction | None
) -> Iterator[Image.Image | Between]:
    """Walks the output's frames, called ticks here, past the given ones."""
    ticks_a_second = float(fps or rate) * factor

    def position(frame: TimedFrame) -> float:
        exact = frame.time * ticks_a_second
        # At the video's own rate each frame is shown, however its time jitters. Fields come too fast for that.
        shown = not fps and not _is_field(frame, rate)
        return round(exact) if shown or abs(exact - round(exact)) <= _TIME_ROUNDING * ticks_a_second else exact

    tick, (before, moves) = 0, next(marked)
    for after, moves_next in marked:
        start, stop = position(before), position(after)
        while tick < stop:
            share = (tick - start) / (stop - start) if moves and tick > start else 0
            yield Between(before.image, after.image, share, after.time - before.time) if share else before.image
            tick += 1
        before, moves = after, moves_next
    if fps:
        total = max(round((before.time + before.duration) * ticks_a_second), 1)
    else:  # There is nothing to move towards, so the last frame is shown once, unless the video itself holds it.
        total = tick + 1 + max(round(before.duration * rate) - 1, 0) * factor
    for _ in range(tick, total):
        yield before.image
