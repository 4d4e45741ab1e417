"""The shape of clips' pictures: black bars around them, and the aspect that most of them have."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from PIL import Image

from ..media.images import describe_fit
from ..media.read import VideoError
from .clip import Clip, Rejection

Size = tuple[int, int]
Reader = Callable[[float | None], Iterable[Image.Image]]
_BLACK = 24  # Compression leaves some noise in a bar.
_PROBE_FPS, _PROBED_CLIPS = 2, 32


def without_bars(clip: Clip) -> Clip:
    """`clip` with any letterbox or pillarbox bars cropped away."""
    return replace(clip, read=partial(_read_inside_bars, clip.read))


def picture_sizes(clips: Iterable[Clip | Rejection]) -> dict[str, Size]:
    """Of the first few clips, by name."""
    sizes = {}
    for clip in islice((clip for clip in clips if isinstance(clip, Clip)), _PROBED_CLIPS):
        with suppress(VideoError):  # It is named when the clips are prepared.
            sizes[clip.name] = next(iter(clip.read(_PROBE_FPS))).size
    return sizes


def describe_fits(sizes: dict[str, Size], size: Size) -> str | None:
    """One line for all the clips that are cropped or shrunk to `size`."""
    lines = [line for name, own in sizes.items() if (line := describe_fit(name, own, size))]
    if len(lines) < 2:
        return lines[0] if lines else None
    return f"{lines[0]} Of the first {len(sizes)} clips, {len(lines)} are cropped or shrunk."


def _read_inside_bars(read: Reader, fps: float | None) -> Iterator[Image.Image]:
    left, top = _find_bars(read(_PROBE_FPS))
    for frame in read(fps):
        yield frame.crop((left, top, frame.width - left, frame.height - top)) if left or top else frame


def _find_bars(frames: Iterable[Image.Image]) -> Size:
    """The width of the bars at the sides, and of those above and below. A bar is black in every frame."""
    lit = None
    for frame in frames:
        now = np.asarray(frame.convert("L")) > _BLACK
        if lit is not None and lit.shape != now.shape:
            return 0, 0
        lit = now if lit is None else lit | now
        if lit[[0, -1]].any() and lit[:, [0, -1]].any():  # Most clips show at once that they have none.
            return 0, 0
    if lit is None or not lit.any():
        return 0, 0
    return _bar_height(lit.T), _bar_height(lit)


def _bar_height(lit: np.ndarray) -> int:
    """Bars come in equal pairs, and end at a straight edge. A night sky or a subject on black does neither."""
    rows = np.flatnonzero(lit.any(1))
    above, below = int(rows[0]), len(lit) - 1 - int(rows[-1])
    bar = max(above, below)
    if min(above, below) < 2 or abs(above - below) > max(2, len(lit) // 50) or len(lit) - 2 * bar < len(lit) / 4:
        return 0
    inside = lit[:, lit.any(0)]
    is_straight = min(inside[bar + 2].mean(), inside[-bar - 3].mean()) > 0.8
    spans_picture = inside.shape[1] > 0.9 * lit.shape[1]
    return bar if is_straight and spans_picture else 0
