"""Any form of a frame as the RGB picture that a viewer would show."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps


def to_pil(frame: Any) -> Image.Image:
    """From PIL, an `(H, W, C)` array or a `(C, H, W)` tensor, whose floats run from 0 to 1.

    The result is turned upright by its EXIF tag, with any transparency over white.
    """
    if hasattr(frame, "permute") and frame.ndim == 3:  # A tensor. Reading and writing video need not import torch.
        frame = (frame.float() if frame.is_floating_point() else frame).permute(1, 2, 0).numpy(force=True)
    if isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.shape[2] in (3, 4):
        if not np.isfinite(frame).all():
            raise ValueError("A frame holds NaN or infinite values.")
        frame = Image.fromarray(frame if frame.dtype == np.uint8 else (frame.clip(0, 1) * 255).round().astype("uint8"))
    if not isinstance(frame, Image.Image):
        raise TypeError(
            "A frame must be a PIL image, an (H, W, 3) array or a (3, H, W) tensor, not "
            f"{type(frame).__name__}{tuple(getattr(frame, 'shape', ())) or ''}."
        )
    image = ImageOps.exif_transpose(frame)
    if image.mode.startswith("I;16"):  # `convert` would clip these to white.
        image = image.point(lambda level: level / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def fit_frame(frame: Any, size: tuple[int, int]) -> Image.Image:
    """Scale `frame` until it covers `size` (width, height), and crop to the centre."""
    image = to_pil(frame)
    return image if image.size == size else ImageOps.fit(image, size, Image.Resampling.BICUBIC)
