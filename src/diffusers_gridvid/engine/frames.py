"""Frames as tensors, and back."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..grid.layout import Layout
from ..media.images import fit_frame


def stack_frames(frames: Iterable[Image.Image]) -> torch.Tensor:
    """`(F, C, H, W)` in uint8."""
    return torch.from_numpy(np.stack([np.asarray(frame) for frame in frames])).permute(0, 3, 1, 2)


def to_signal(frames: torch.Tensor) -> torch.Tensor:
    """From uint8 to the range -1 to 1 that a VAE takes."""
    return frames / 127.5 - 1


def fit_pixels(images: Iterable[Any], size: tuple[int, int]) -> torch.Tensor:
    return to_signal(stack_frames(fit_frame(image, size) for image in images))


def unpack_image(grid: Image.Image, layout: Layout) -> torch.Tensor:
    """The cells of a picture of a grid, which an image tool may have scaled, as `(cells, C, H, W)`."""
    scaled = grid.resize(layout.canvas[::-1], Image.Resampling.LANCZOS)
    return torch.cat(layout.unpack(to_signal(stack_frames([scaled]))))


def format_pixels(pixels: torch.Tensor, output_type: str) -> Any:
    """`(B, C, H, W)` from -1 to 1, in diffusers' form for `output_type`."""
    unit = pixels / 2 + 0.5
    if output_type == "pt":
        return unit
    if output_type == "np":
        return unit.permute(0, 2, 3, 1).numpy(force=True)
    levels = (unit * 255).round().to(torch.uint8).permute(0, 2, 3, 1).numpy(force=True)
    return [Image.fromarray(np.ascontiguousarray(image)) for image in levels]
