"""Decoding a video file or an animation into frames with times, as a player would show them."""

import math
import struct
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from .images import to_pil

if TYPE_CHECKING:
    from av import VideoFrame
    from av.filter import Graph

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them.
_WIDE_PRIMARIES = (9, 11, 12)  # BT.2020 and the two P3s.
_UNTAGGED = 2
_MICROSECOND = Fraction(1, 1_000_000)
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore WebM's alpha.


class VideoError(ValueError):
    """A file is not a video, or is damaged."""

    def __init__(self, name: object, reason: str) -> None:
        super().__init__(f"Cannot read {name}: {reason}")
        self.reason = reason


class Shown(NamedTuple):
    """A decoded frame. `image` converts it, which frames that resampling skips never pay for."""

    time: float
    duration: float
    image: Callable[[], Image.Image]


class Decoder(NamedTuple):
    """An open video. `frames(True)` gives each field of interlaced video as a frame of its own."""

    mean_rate: float
    usual_rate: Callable[[], Fraction]
    frames: Callable[[bool], Iterator[Shown]]


@contextmanager
def explaining_damage(name: object) -> Iterator[None]:
    import av

    try:
        yield
    # Pillow raises the last four for an animation that stops in the middle of a header.
    except (
        av.FFmpegError,
        OSError,
        Image.DecompressionBombError,
        EOFError,
        IndexError,
        SyntaxError,
        struct.error,
    ) as e:
        cause = getattr(e, "strerror", None) or e
        raise VideoError(name, f"it is not a video, or is damaged or cut short ({cause}).") from e


def open_animation(source: Path | IO[bytes], name: object) -> Decoder:
    image = Image.open(source)

    def delay(frame: Image.Image) -> float:
        frame.load()  # WebP tells its delay only then.
        milliseconds = frame.info.get("duration", 0)
        missing = milliseconds <= (10 if image.format == "GIF" else 0)  # GIFs are made with 10 ms to mean no delay.
        return 0.1 if missing else milliseconds / 1000  # As browsers play a missing delay.

    def frames(fields: bool) -> Iterator[Shown]:
        time = 0.0
        with image:
            for frame, duration in zip(ImageSequence.Iterator(image), delays, strict=True):
                yield Shown(time, duration, partial(to_pil, frame.copy()))
                time += duration

    delays = [delay(frame) for frame in ImageSequence.Iterator(image)]
    mean_rate = round(len(delays) / math.fsum(delays), 3)
    return Decoder(mean_rate, partial(_rate_of_gaps, delays, rounding=0.01 if image.format == "GIF" else 0.001), frames)


def open_video(source: Path | IO[bytes], name: object) -> Decoder:
    import av
    from av.video.reformatter import VideoReformatter

    container = av.open(str(source) if isinstance(source, Path) else source, "r")
    streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    if not streams or streams[0].codec_context is None:
        container.close()
        raise VideoError(name, "it has no video stream that can be decoded.")
    stream: Any = streams[0]
    mean, guessed = (Fraction(str(rate or 0)) for rate in (stream.average_rate, stream.guessed_rate))
    if not mean or mean > 1000:  # DV gives its clock's rate.
        mean = guessed or Fraction(25)
    index, pixel_aspect = stream.index, float(stream.sample_aspect_ratio or 1)

    def usual_rate() -> Fraction:
        if abs(guessed / mean - 1) < 0.002:
            return guessed
        measured = _measure_rate(source, index) if isinstance(source, Path) else None
        return guessed if measured and abs(guessed / measured - 1) < 0.02 else measured or mean

    def frames(fields: bool) -> Iterator[Shown]:
        reformatter, size = VideoReformatter(), None
        with container:
            for time, duration, frame in _deinterlace(_decode(container, stream, float(mean), name), fields):
                size = size or (round(frame.width * pixel_aspect), frame.height)  # A stream may change its size.
                yield Shown(time, duration, partial(_to_image, reformatter, size, frame))

    return Decoder(float(mean), usual_rate, frames)


def _measure_rate(path: Path, index: int) -> Fraction | None:
    """From the times of the first packets, with nothing decoded."""
    import av

    with av.open(str(path)) as container:
        packets = islice(container.demux(container.streams[index]), 2000)
        times = sorted({float(packet.pts * packet.time_base) for packet in packets if packet.pts is not None})
    return _rate_of_gaps(list(np.diff(times)), rounding=0.001) if len(times) > 1 else None


def _rate_of_gaps(gaps: list[float], rounding: float) -> Fraction:
    """The fastest rate that is common, so that the slower stretches of a video are whole numbers of its frames."""
    short = np.percentile(gaps, 20, method="lower")
    usual = [gap for gap in gaps if abs(gap - short) <= max(0.25 * short, 1.01 * rounding)]
    rate = len(usual) / math.fsum(usual)
    return Fraction(round(rate)) if abs(rate - round(rate)) < 0.005 * rate else Fraction(rate).limit_denominator(1001)


def _decode(container: Any, stream: Any, rate: float, name: object) -> Iterator[tuple[float, float, "VideoFrame"]]:
    """Each frame after its time and duration. Times always rise."""
    import av

    codec = stream.codec_context
    if {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") == "1":
        codec = av.CodecContext.create(_ALPHA_DECODERS[codec.name], "r") if codec.name in _ALPHA_DECODERS else codec
    codec.thread_type = "AUTO"
    # AVI stores no times of display. FFmpeg's guesses are out of order, but the nth frame shows in the nth slot.
    slots = deque[int | None]() if container.format.name == "avi" else None
    time, duration, shift, reached = None, 0.0, 0.0, 0.0
    for packet in container.demux():
        if packet.pts is not None:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        if packet.is_corrupt:
            raise VideoError(name, f"it is damaged or cut short at {reached:.1f} s.")
        if slots is not None and packet.size:
            slots.append(packet.dts)
        for frame in codec.decode(packet):
            stamp = slots.popleft() if slots else frame.pts
            expected = 0.0 if time is None else time + duration
            stated = expected if stamp is None else float(stamp * stream.time_base) + shift
            if time is not None and stated <= time:
                shift += expected - stated if stated < time - 0.5 else 0  # Joined recordings start their clocks anew.
                stated = time + 0.001 if stated > time - 0.5 else expected
            time, duration = stated, float(frame.duration * stream.time_base) if frame.duration else 1 / rate
            yield time, duration, frame
    promised = (container.duration or 0) / av.time_base
    if time is None:
        raise VideoError(name, "no frame of it can be decoded.")
    if reached and promised - reached > max(0.25, 2 / rate):  # A short WebM or Matroska file just stops.
        raise VideoError(name, f"it is cut short: it ends at {reached:.1f} s of {promised:.1f} s.")


def _deinterlace(
    frames: Iterator[tuple[float, float, "VideoFrame"]], fields: bool
) -> Iterator[tuple[float, float, "VideoFrame"]]:
    from av.filter import Graph

    for first in frames:
        if first[2].interlaced_frame:
            break
        yield first
    else:
        return
    graph, mode = Graph(), "send_field" if fields else "send_frame"
    source = graph.add_buffer(first[2], time_base=_MICROSECOND)
    graph.link_nodes(source, graph.add("bwdif", mode=mode, deint="interlaced"), graph.add("buffersink")).configure()

    def ready(duration: float) -> Iterator[tuple[float, float, "VideoFrame"]]:
        return ((frame.time, duration / 2 if fields else duration, frame) for frame in pull_ready(graph))

    for time, duration, frame in chain([first], frames):
        frame.time_base = _MICROSECOND
        frame.pts = round(time / _MICROSECOND)
        graph.push(frame)
        yield from ready(duration)
    graph.push(None)
    yield from ready(duration)


def pull_ready(graph: "Graph") -> Iterator[Any]:
    """The frames that a filter graph can give without more input."""
    with suppress(BlockingIOError, EOFError):
        while True:
            yield graph.pull()


def _to_image(reformatter: Any, size: tuple[int, int], frame: "VideoFrame") -> Image.Image:
    from av.video.reformatter import Interpolation

    options: dict[str, Any] = {}
    if frame.color_trc in _HDR_TRANSFERS or frame.color_primaries in _WIDE_PRIMARIES:
        options = {"dst_color_trc": 1, "dst_color_primaries": 1}  # BT.709
    else:
        # FFmpeg's quick conversion rounds down, which darkens a video by a level each time that it is read.
        options["interpolation"] = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
        if frame.colorspace == _UNTAGGED and frame.height >= 720:
            options["src_colorspace"] = "itu709"  # What browsers assume of untagged HD.
    alpha = frame.format.has_palette or any(component.is_alpha for component in frame.format.components)
    image = Image.fromarray(reformatter.reformat(frame, *size, "rgba" if alpha else "rgb24", **options).to_ndarray())
    image = to_pil(image) if alpha else image
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
