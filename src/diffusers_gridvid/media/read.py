"""Video files as a player would show them: upright, with square pixels and sRGB colours, frame by frame."""

import os
import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path
from typing import IO

from PIL import Image

from .decode import Decoder, Shown, explaining_damage, open_animation, open_video
from .decode import VideoError as VideoError
from .images import to_pil
from .retime import TimedFrame

_PILLOW_SUFFIXES = (".gif", ".webp", ".apng")
VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".qt", ".m4v", ".f4v", ".3gp", ".3g2", ".3gpp", ".mkv", ".webm", ".avi", ".divx", ".ogv", ".ogm"),
    *(".mpg", ".mpeg", ".mpe", ".m1v", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".mxf", ".dv", ".wmv", ".asf"),
    *(".flv", ".rm", ".rmvb", ".y4m", ".ivf", ".nut", ".mjpeg", ".h264", ".h265", ".hevc"),
    *_PILLOW_SUFFIXES,
)
_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
_STILL_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".avif", *_HEIC_SUFFIXES)
_HEIC_REMEDY = (
    "it is HEIC. Export it as JPEG or PNG, or convert it with `heif-convert` (on a Mac, `sips -s format png`)."
)
MAX_FPS = 1000


class VideoFrames(Iterator[Image.Image]):
    """An iterator of RGB images. `fps` is their mean rate, or `None` for a folder of stills."""

    def __init__(self, frames: Iterator[Image.Image], fps: float | None) -> None:
        self._frames, self.fps = frames, fps

    def __next__(self) -> Image.Image:
        return next(self._frames)

    @cached_property
    def rate(self) -> Fraction | None:
        """The exact rate, such as 30000/1001. Where it varies, the fastest that is common."""
        return Fraction(self.fps).limit_denominator(1001) if self.fps else None

    def timed(self, fields: bool = True) -> Iterator[TimedFrame]:
        """The remaining frames with their times, from 0. With `fields`, each of an interlaced frame's two counts."""
        if not (fps := self.fps):
            raise ValueError("A folder of images has no times. Give read_video its fps.")
        return (TimedFrame(image, number / fps, 1 / fps) for number, image in enumerate(self))


class _FileFrames(VideoFrames):
    """A file's own frames, whose times may be uneven."""

    def __init__(self, decoder: Decoder, name: object) -> None:
        self._decoder, self._name = decoder, name
        self._started: Iterator[Shown] | None = None
        super().__init__(self._images(), decoder.mean_rate)

    @cached_property
    def rate(self) -> Fraction:
        with explaining_damage(self._name):
            return self._decoder.usual_rate()

    def timed(self, fields: bool = True) -> Iterator[TimedFrame]:
        with explaining_damage(self._name):
            shown = self._shown(fields)
            frame = next(shown, None)
            start = frame.time if frame else 0.0
            while frame:
                after = next(shown, None)
                yield TimedFrame(
                    frame.image(), frame.time - start, after.time - frame.time if after else frame.duration
                )
                frame = after

    def _images(self) -> Iterator[Image.Image]:
        with explaining_damage(self._name):
            yield from (frame.image() for frame in self._shown(fields=False))

    def _shown(self, fields: bool) -> Iterator[Shown]:
        self._started = self._started or self._decoder.frames(fields)
        return self._started


def check_fps(fps: float | Fraction) -> None:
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
    if str(name).lower().endswith(_HEIC_SUFFIXES):  # FFmpeg would show one of its tiles.
        raise VideoError(name, _HEIC_REMEDY)
    with explaining_damage(name):
        decoder = (open_animation if str(name).lower().endswith(_PILLOW_SUFFIXES) else open_video)(source, name)
    return _FileFrames(decoder, name) if fps is None else VideoFrames(_resample(decoder, fps, name), fps)


def read_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return to_pil(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        reason = _HEIC_REMEDY if path.suffix.lower() in _HEIC_SUFFIXES else error
        raise ValueError(f"Cannot read {path} as an image: {reason}") from error


def _resample(decoder: Decoder, fps: float, name: object) -> Iterator[Image.Image]:
    """For each tick of `fps`, the frame that is on screen."""
    with explaining_damage(name):
        shown = decoder.frames(True)
        before: Shown | None = next(shown)
        start, tick = before.time if before else 0.0, 0
        while before:
            after = next(shown, None)
            end = after.time if after else before.time + before.duration
            image = cache(before.image)
            while tick / fps + 0.002 < end - start or not tick:  # Containers round times to the millisecond.
                yield image()
                tick += 1
            before = after


def _read_folder(folder: Path) -> Iterator[Image.Image]:
    # macOS leaves a hidden `._001.png` beside each file that it copies to another kind of disk.
    files = [file for file in folder.glob("[!.]*") if file.suffix.lower() in _STILL_SUFFIXES and file.is_file()]
    if not files:
        raise VideoError(folder, "the folder holds no images.")
    files.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name.lower()))
    return map(read_image, files)
