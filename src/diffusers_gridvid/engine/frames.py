"""A frame while a video is drawn, and the forms in which frames come in and go out."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..grid.layout import Layout
from .codecs import Codec

Picture = Image.Image | np.ndarray | torch.Tensor | str | os.PathLike[str]
Video = Iterable[Picture] | str | os.PathLike[str]
# `output_type` decides these two, which a checker cannot see. `Any` stands for the arrays and tensors.
Batch = list[Image.Image] | Any
"""One frame of every video."""
Videos = list[list[Image.Image]] | Any
OUTPUT_TYPES = ("pil", "np", "pt", "latent")


class Frame:
    """One moment of every video in the batch, as pixels or as a cell.

    Each is made from the other when it is first asked for, so drawers that work on either can follow one another.
    `render` makes the pixels in some other way, and just as late.
    """

    def __init__(
        self,
        codec: Codec,
        *,
        pixels: torch.Tensor | None = None,
        cell: torch.Tensor | None = None,
        render: Callable[[], torch.Tensor] | None = None,
        given: bool = False,
    ) -> None:
        self.codec, self._pixels, self._cell, self._render = codec, pixels, cell, render
        self.given = given
        """Whether its pixels are the user's own, and so no business of the safety checker."""

    @property
    def pixels(self) -> torch.Tensor:
        """`(B, C, H, W)` from -1 to 1, at the frame's own size."""
        if self._pixels is None:
            self._pixels = self._render() if self._render else self.codec.to_pixels(self.cell)
            self._render = None  # It may hold other frames.
        return self._pixels

    @property
    def cell(self) -> torch.Tensor:
        if self._cell is None:
            self._cell = self.codec.to_cell(self.pixels)
        return self._cell


def stack_frames(frames: Iterable[Image.Image]) -> torch.Tensor:
    """`(F, C, H, W)` in uint8."""
    return torch.from_numpy(np.stack([np.asarray(frame) for frame in frames])).permute(0, 3, 1, 2)


def to_signal(frames: torch.Tensor) -> torch.Tensor:
    """From uint8 to the range -1 to 1 that a VAE takes."""
    return frames.to(torch.float32, copy=True).div_(127.5).sub_(1)


def unpack_image(grid: Image.Image, layout: Layout) -> torch.Tensor:
    """The cells of a picture of a grid, which an image tool may have scaled, as `(cells, C, H, W)`."""
    scaled = grid.resize(layout.canvas[::-1], Image.Resampling.LANCZOS)
    return torch.cat(layout.unpack(to_signal(stack_frames([scaled]))))


def to_images(pixels: torch.Tensor) -> list[Image.Image]:
    """From `(B, C, H, W)` between -1 and 1."""
    levels = (pixels / 2).add_(0.5).mul_(255).round_().to(torch.uint8).contiguous().numpy(force=True)
    return [Image.merge("RGB", [Image.fromarray(channel) for channel in image]) for image in levels]


def format_pixels(pixels: torch.Tensor, output_type: str) -> Batch:
    """`(B, C, H, W)` from -1 to 1, in diffusers' form for `output_type`."""
    if output_type == "pil":
        return to_images(pixels)
    unit = pixels / 2 + 0.5
    return unit.permute(0, 2, 3, 1).numpy(force=True) if output_type == "np" else unit


def format_videos(frames: Sequence[Batch], output_type: str) -> Videos:
    """From one batch a frame to diffusers' layout for video."""
    if output_type == "pil":
        return [list(video) for video in zip(*frames, strict=True)]
    video = torch.stack([torch.as_tensor(frame) for frame in frames], dim=2 if output_type == "latent" else 1)
    return video.numpy() if output_type == "np" else video
