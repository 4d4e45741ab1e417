"""Writing frames as they come, so that memory stays flat and an interrupted video still plays."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .images import to_pil
from .read import check_fps

# suffix: (encoder, its options, the container's options)
_FORMATS: dict[str, tuple[str, dict[str, str], dict[str, str]]] = {
    ".mp4": ("libx264", {"crf": "16", "preset": "veryfast"}, {"movflags": "+faststart"}),
    ".webm": ("libvpx-vp9", {"crf": "20", "b": "0", "cpu-used": "5"}, {}),
    ".gif": ("gif", {"global_palette": "0"}, {}),
    ".webp": ("libwebp_anim", {"quality": "90"}, {"loop": "0"}),
}
_BT709, _LIMITED_RANGE = 1, 1
_MAX_GIF_FPS = 50  # Browsers slow down any delay under 20 ms.


def check_destination(path: Path, fps: float | None = None, overwrite: bool = False) -> None:
    """Raise now whatever would stop `write_video` later."""
    if path.suffix and path.suffix.lower() not in _FORMATS:
        raise ValueError(f"Cannot write {path}: use {', '.join(_FORMATS)}, or no suffix for a folder of PNGs.")
    if fps is not None:
        check_fps(fps)
        if path.suffix.lower() == ".gif" and fps > _MAX_GIF_FPS:
            raise ValueError(f"A GIF plays at most {_MAX_GIF_FPS} fps. Use .mp4 or .webp for {fps:g}.")
    if path.exists() and path.is_dir() == bool(path.suffix):
        raise FileExistsError(f"Cannot write {path}: a {'folder' if path.suffix else 'file'} has that name.")
    if path.is_dir() and any(file.suffix != ".png" or not file.stem.isdigit() for file in path.iterdir()):
        raise FileExistsError(f"Cannot write frames into {path}: it holds other files.")
    check_free(path, overwrite)


def check_free(path: Path, overwrite: bool = False) -> None:
    """Raise unless a file may be made at `path`."""
    if _is_taken(path) and not overwrite:
        raise FileExistsError(f"{path} exists. To replace it, pass --overwrite (overwrite=True in Python).")
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror.lower() if error.strerror else error}.") from error


def write_video(frames: Iterable[Any], path: str | os.PathLike[str], fps: float = 12, overwrite: bool = False) -> Path:
    """Write `frames` to an mp4, webm, gif or webp file, or, if `path` has no suffix, to a folder of PNGs.

    If `frames` raises, those before it stay playable. A video being replaced is kept until the new one is whole.
    """
    path = Path(path)
    check_destination(path, fps, overwrite)
    images = map(to_pil, frames)
    if (first := next(images, None)) is None:
        raise ValueError("There are no frames to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    target = free_name(path.with_stem(f"{path.stem}-partial")) if _is_taken(path) else path
    same_size = (_check_size(image, first.size) for image in chain([first], images))
    try:
        if path.suffix:
            _encode(same_size, target, first.size, fps)
        else:
            _write_stills(same_size, target)
    except BaseException as error:
        error.add_note(f"The finished frames are in {target}")
        raise
    if target != path:
        if path.is_dir():
            shutil.rmtree(path)
        target.replace(path)
    return path


def free_name(path: Path) -> Path:
    """`path`, or the first of `name-2`, `name-3` and so on that does not exist."""
    candidate, number = path, 1
    while candidate.exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def _is_taken(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists() and path.stat().st_size > 0


def _check_size(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    if image.size != size:
        raise ValueError(f"Frames must all be one size, but {image.size} follows {size}.")
    return image


def _write_stills(images: Iterator[Image.Image], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(images):
        image.save(folder / f"{number:06d}.png")


def _encode(images: Iterator[Image.Image], path: Path, size: tuple[int, int], fps: float) -> None:
    import av
    from av.video.reformatter import VideoReformatter

    encoder, options, container_options = _FORMATS[path.suffix.lower()]
    rate = Fraction(fps).limit_denominator(1001)
    with av.open(str(path.absolute()), "w", options=container_options) as container:
        stream: Any = container.add_stream(encoder, rate, options)
        stream.width, stream.height = size
        # H.264 cannot halve the chroma of an odd size, and keeping the size matters more than playing everywhere.
        odd = encoder == "libx264" and (size[0] % 2 or size[1] % 2)
        stream.pix_fmt = {"gif": "pal8", "libwebp_anim": "bgra"}.get(encoder, "yuv444p" if odd else "yuv420p")
        colours = {}
        if stream.pix_fmt.startswith("yuv"):  # Converted and tagged, or browsers guess and the colours shift.
            context = stream.codec_context
            context.colorspace = context.color_primaries = context.color_trc = _BT709
            context.color_range = _LIMITED_RANGE
            colours = {"dst_colorspace": "itu709", "dst_color_range": _LIMITED_RANGE}
        reformatter = VideoReformatter()

        def mux(frame: Any) -> None:
            for packet in stream.encode(frame):
                packet.duration = packet.duration or 1  # Or the last frame of a GIF is never shown.
                container.mux(packet)

        try:
            for number, image in enumerate(images):
                if encoder == "gif":
                    frame = av.VideoFrame.from_ndarray(_palettise(image), format="pal8")
                else:
                    rgb = av.VideoFrame.from_ndarray(np.asarray(image), format="rgb24")
                    frame = reformatter.reformat(rgb, format=stream.pix_fmt, **colours)  # type: ignore[arg-type]
                frame.pts, frame.time_base = number, 1 / rate
                mux(frame)
        finally:
            mux(None)


def _palettise(image: Image.Image) -> Any:
    """Indices, and a palette of the frame's own in ARGB."""
    indexed = image.quantize(256)
    palette = np.full((256, 4), 255, np.uint8)
    colours = np.array(indexed.getpalette(), np.uint8).reshape(-1, 3)
    palette[: len(colours), 1:] = colours
    return np.asarray(indexed), palette
