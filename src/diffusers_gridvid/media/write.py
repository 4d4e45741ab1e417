"""Writing a video as its frames come, in flat memory.

It grows under the name `NAME-partial`, which plays whatever stops it, and gets its own name only once it is whole.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from .encode import VIDEO_FORMATS, encode_frames, finish_video
from .files import claim, claim_free_name, replacing
from .images import to_pil
from .read import check_fps, read_video
from .retime import TimedFrame
from .sound import SOUND_FORMATS, Sound

_FRAME_TAG = "diffusers-gridvid frame"  # Each PNG records its own name under this, which tells it from a user's.


def check_destination(path: Path, fps: float | Fraction | None = None, overwrite: bool = False) -> None:
    """Raise now whatever would stop `write_video` later."""
    form = VIDEO_FORMATS.get(path.suffix.lower())
    if path.suffix and not form:
        raise ValueError(f"Cannot write {path}: use {', '.join(VIDEO_FORMATS)}, or no suffix for a folder of PNGs.")
    if fps is not None:
        check_fps(fps)
        if form and fps > form.max_fps:
            raise ValueError(f"A {path.suffix} plays at most {form.max_fps} fps. Use .mp4 or .webm for {float(fps):g}.")
    if path.exists() and path.is_dir() == bool(path.suffix):
        raise FileExistsError(f"Cannot write {path}: a {'folder' if path.suffix else 'file'} has that name.")
    if stranger := next((file for file in _visible_files(path) if not _is_our_frame(file)), None):
        raise FileExistsError(f"Cannot write frames into {path}: it holds other files, such as {stranger.name}.")
    check_free(path, overwrite)


def check_free(path: Path, overwrite: bool = False) -> None:
    """Raise unless a file may be made at `path`."""
    if _is_taken(path) and not overwrite:
        raise FileExistsError(f"{path} exists. To replace it, pass --overwrite (overwrite=True in Python).")
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror.lower() if error.strerror else error}.") from error


def write_video(
    frames: Iterable[Any],
    path: str | os.PathLike[str],
    fps: float | Fraction = 12,
    overwrite: bool = False,
    *,
    sound: str | os.PathLike[str] | None = None,
    stretch: float = 1,
    comment: str | None = None,
) -> Path:
    """Write `frames` to an mp4, webm, gif or webp file, or, if `path` has no suffix, to a folder of PNGs.

    `path` appears, or is replaced, only once the video is whole. If anything fails, the frames so far are in
    `NAME-partial` beside it, and a note on the exception says so.

    Args:
        frames: Pictures, evenly spaced at `fps`; or `TimedFrame`s, each shown at its own time.
        sound: A file whose sound goes under the frames, from its own first frame on. It may have none.
        stretch: How many times longer the sound becomes, at the same pitch. From 1 to 16.
        comment: For the comment tag of an mp4 or a webm.
    """
    path = Path(path)
    check_destination(path, fps, overwrite)
    track = None if sound is None else Sound.find(Path(sound), stretch)
    if track and path.suffix.lower() not in SOUND_FORMATS:
        logging.getLogger(__name__).warning(f"{path} cannot hold sound. Use .mp4 or .webm to keep it.")
        track = None
    rate = Fraction(fps).limit_denominator(1001)
    timed = _OneSize(frames, rate)
    target = path if path.name else path.resolve()
    with claim(target), claim_free_name(target.with_stem(f"{target.stem}-partial")) as partial:
        try:
            if path.suffix:
                encode_frames(timed, partial, timed.size, rate)
            else:
                _write_stills((frame.image for frame in timed), partial)
            check_destination(path, fps, overwrite)  # Again, since another program may have written there by now.
            _put_in_place(partial, target, track, timed.length, comment)
        except BaseException as error:
            if _plays(partial):
                error.add_note(f"The finished frames are in {partial}")
            else:
                shutil.rmtree(partial) if partial.is_dir() else partial.unlink(missing_ok=True)
            raise
    return path


class _OneSize(Iterator[TimedFrame]):
    """Frames as images with times. The first is read at once, so that a video that cannot start leaves no file."""

    def __init__(self, frames: Iterable[Any], rate: Fraction) -> None:
        timed = (
            frame if isinstance(frame, TimedFrame) else TimedFrame(to_pil(frame), float(number / rate), float(1 / rate))
            for number, frame in enumerate(frames)
        )
        if (first := next(timed, None)) is None:
            raise ValueError("There are no frames to write.")
        self._frames, self.size, self.length = chain([first], timed), first.image.size, 0.0

    def __next__(self) -> TimedFrame:
        frame = next(self._frames)
        if frame.image.size != self.size:
            raise ValueError(f"Frames must all be one size, but {frame.image.size} follows {self.size}.")
        self.length = frame.time + frame.duration
        return frame


def _put_in_place(partial: Path, path: Path, sound: Sound | None, length: float, comment: str | None) -> None:
    if path.suffix.lower() in SOUND_FORMATS:
        with replacing(path) as draft:
            finish_video(partial, draft, sound, length, comment)
        partial.unlink()
    elif path.is_dir():  # The folder itself stays: it may be a link, a mount or the working directory.
        for old in _visible_files(path):
            old.unlink()
        for new in _visible_files(partial):
            shutil.move(new, path)
        shutil.rmtree(partial)
    else:
        partial.replace(path)


def _plays(path: Path) -> bool:
    try:
        return next(read_video(path), None) is not None
    except ValueError:
        return False


def _visible_files(folder: Path) -> list[Path]:
    return list(folder.glob("[!.]*"))


def _is_taken(path: Path) -> bool:
    return bool(_visible_files(path)) if path.is_dir() else path.exists() and path.stat().st_size > 0


def _is_our_frame(file: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
        return image.info.get(_FRAME_TAG) == file.name
    return False


def _write_stills(images: Iterator[Image.Image], folder: Path) -> None:
    folder.mkdir()
    draft = folder / ".next.png"
    try:
        for number, image in enumerate(images):
            name, tags = f"{number:06d}.png", PngImagePlugin.PngInfo()
            tags.add_text(_FRAME_TAG, name)
            image.save(draft, pnginfo=tags, compress_level=3)
            draft.replace(folder / name)
    finally:
        draft.unlink(missing_ok=True)
