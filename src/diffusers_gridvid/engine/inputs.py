"""Reads the pictures and videos that a caller passes, in whatever form."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from PIL import Image

from ..media.images import to_pil
from ..media.read import read_image, read_video
from .frames import Picture, Video


def as_image(picture: Picture) -> Image.Image:
    return read_image(Path(picture)) if isinstance(picture, str | os.PathLike) else to_pil(picture)


def as_images(pictures: Picture | Sequence[Picture]) -> list[Image.Image]:
    """From one picture, or a batch of them."""
    is_batch = isinstance(pictures, list | tuple) or getattr(pictures, "ndim", None) == 4
    if not (images := list(map(as_image, cast(Sequence[Picture], pictures if is_batch else [pictures])))):
        raise ValueError("The list of images is empty.")
    return images


def open_paths(pictures: Picture | list[Picture] | None) -> object:
    """For diffusers' own image processors, which take every other form."""
    if isinstance(pictures, list):
        return [open_paths(picture) for picture in pictures]
    return as_image(pictures) if isinstance(pictures, str | os.PathLike) else pictures


def as_frames(video: Video, fps: float | None = None) -> Iterable[Picture]:
    """A file is read at `fps`, or at its own rate."""
    if isinstance(video, str | os.PathLike):
        return read_video(video, fps)
    if not isinstance(video, Iterable):
        raise TypeError(f"A video is a path, or an iterable of frames, not {type(video).__name__}.")
    return video
