"""Video files as a player would show them: upright, with square pixels and sRGB colours, frame by frame."""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import Image, ImageSequence

from .images import to_pil

_PILLOW_SUFFIXES = (".gif", ".webp", ".apng")
VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ogv", ".wmv", ".flv", ".ts", ".mts"),
    *_PILLOW_SUFFIXES,
)
MAX_FPS = 1000
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them.
_UNSPECIFIED = 2


class VideoError(ValueError):
    """A file is not a video, or is damaged."""

    def __init__(self, name: object, reason: str) -> None:
        super().__init__(f"Cannot read {name}: {reason}")
        self.reason = reason


class _Shown(NamedTuple):
    """A decoded frame. `image` converts it, which frames that resampling skips never pay for."""

    time: float
    duration: float
    image: Callable[[], Image.Image]


class VideoFrames(Iterator[Image.Image]):
    """An iterator of RGB images. `fps` is their mean rate, or `None` for a folder of stills."""

    def __init__(self, frames: Iterator[Image.Image], fps: float | None) -> None:
        self._frames, self.fps = frames, fps

    def __next__(self) -> Image.Image:
        return next(self._frames)


def check_fps(fps: float) -> None:
    if not 0.01 <= fps <= MAX_FPS:
        raise ValueError(f"fps must be from 0.01 to {MAX_FPS}, not {fps}.")


def read_video(source: str | os.PathLike[str] | IO[bytes], fps: float | None = None) -> VideoFrames:
    """Lazily read a video file, an animated GIF or WebP, or a folder of numbered images.

    With `fps`, frames are dropped or repeated by their times to give that rate. A file that turns out to be cut short
    raises `VideoError` after its last good frame.
    """
    if fps is not None:
        check_fps(fps)
    name = getattr(source, "name", source) if hasattr(source, "read") else source
    if isinstance(source, str | os.PathLike):
        source = Path(source).resolve()  # Absolute, so that FFmpeg never takes a name with a colon for a protocol.
        if source.is_dir():
            return VideoFrames(_read_folder(source), fps)
        if not source.exists():
            raise VideoError(name, "there is no such file.")
    with _explained(name):
        rate, shown = (_open_animation if str(name).lower().endswith(_PILLOW_SUFFIXES) else _open_video)(source, name)

    def frames() -> Iterator[Image.Image]:
        with _explained(name):
            yield from (frame.image() for frame in shown) if fps is None else _resample(shown, fps)

    return VideoFrames(frames(), fps or rate)


def read_image(path: Path) -> Image.Image:
    try:
        return to_pil(Image.open(path))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read {path} as an image: {error}") from error


@contextmanager
def _explained(name: object) -> Iterator[None]:
    import av

    try:
        yield
    except (av.FFmpegError, OSError, EOFError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise VideoError(name, f"it is not a video, or is damaged or cut short ({cause}).") from error


def _resample(shown: Iterator[_Shown], fps: float) -> Iterator[Image.Image]:
    """For each tick of `fps`, the frame that is on screen."""
    before = next(shown)
    start, tick = before.time, 0
    while before:
        after = next(shown, None)
        end = after.time if after else before.time + before.duration
        image = cache(before.image)
        while tick / fps + 0.002 < end - start or not tick:  # Containers round times to the millisecond.
            yield image()
            tick += 1
        before = after  # type: ignore[assignment]


def _read_folder(folder: Path) -> Iterator[Image.Image]:
    files = [file for file in folder.iterdir() if file.suffix.lower() in (".png", ".jpg", ".jpeg", ".webp")]
    if not files:
        raise VideoError(folder, "the folder holds no images.")
    files.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name.lower()))
    return map(read_image, files)


def _open_animation(source: Any, name: object) -> tuple[float, Iterator[_Shown]]:
    image = Image.open(source)

    def delay(frame: Image.Image) -> float:
        frame.load()  # WebP tells its delay only then.
        milliseconds = frame.info.get("duration", 0)
        return milliseconds / 1000 if milliseconds > 10 else 0.1  # As browsers play a missing delay.

    def shown() -> Iterator[_Shown]:
        time = 0.0
        with image:
            for frame, duration in zip(ImageSequence.Iterator(image), delays, strict=True):
                yield _Shown(time, duration, partial(to_pil, frame.copy()))
                time += duration

    delays = [delay(frame) for frame in ImageSequence.Iterator(image)]
    return round(len(delays) / math.fsum(delays), 3), shown()


def _open_video(source: Any, name: object) -> tuple[float, Iterator[_Shown]]:
    import av
    from av.video.reformatter import VideoReformatter

    container = av.open(str(source) if isinstance(source, Path) else source)
    streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    if not streams:
        container.close()
        raise VideoError(name, "it has no video stream.")
    stream: Any = streams[0]
    stream.thread_type = "AUTO"
    rate = float(stream.average_rate or stream.guessed_rate or 25)
    convert = partial(_to_image, VideoReformatter(), float(stream.sample_aspect_ratio or 1))

    def shown() -> Iterator[_Shown]:
        time, reached = None, 0.0
        with container:
            packet: Any
            for packet in container.demux():
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not stream:
                    continue
                if packet.is_corrupt:
                    raise VideoError(name, f"it is damaged or cut short at {reached:.1f} s.")
                for frame in stream.decode(packet):
                    time = frame.time if frame.time is not None else 0.0 if time is None else time + 1 / rate
                    duration = float(frame.duration * frame.time_base) if frame.duration else 1 / rate
                    yield _Shown(time, duration, partial(convert, frame))
            promised = (container.duration or 0) / av.time_base
        if time is None:
            raise VideoError(name, "no frame of it can be decoded.")
        if reached and promised - reached > max(0.25, 2 / rate):  # A short WebM or Matroska file just stops.
            raise VideoError(name, f"it is cut short: it ends at {reached:.1f} s of {promised:.1f} s.")

    return rate, shown()


def _to_image(reformatter: Any, pixel_aspect: float, frame: Any) -> Image.Image:
    options: dict[str, Any] = {}
    if frame.color_trc in _HDR_TRANSFERS:
        options = {"dst_color_trc": 1, "dst_color_primaries": 1}  # BT.709
    elif frame.colorspace == _UNSPECIFIED and frame.height >= 720:
        options = {"src_colorspace": "itu709"}  # What browsers assume of untagged HD.
    rgb = reformatter.reformat(frame, round(frame.width * pixel_aspect), frame.height, "rgb24", **options)
    image = Image.fromarray(rgb.to_ndarray())
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
