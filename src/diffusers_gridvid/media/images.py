"""Any form of a frame as the RGB picture that a viewer would show."""

import math
from typing import Any

import numpy as np
from PIL import Image, ImageOps


def to_pil(frame: Any) -> Image.Image:
    """A new image from PIL, an `(H, W, C)` array or tensor, or a `(C, H, W)` tensor.

    Floats run from 0 to 1, uint16 to 65535 and other integers to 255. The result is turned upright by its EXIF tag,
    with any transparency over white.
    """
    if hasattr(frame, "permute") and frame.ndim == 3:  # A tensor. Reading and writing video need not import torch.
        frame = frame.permute(1, 2, 0) if len(frame) <= 4 else frame
        frame = (frame.float() if frame.is_floating_point() else frame).numpy(force=True)
    if isinstance(frame, Image.Image) and frame.mode in ("I", "F"):  # `convert` would clip these without a word.
        frame = Image.fromarray(_to_levels(np.asarray(frame)))
    if isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.shape[2] in (3, 4):
        frame = Image.fromarray(_to_levels(frame))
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
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_levels(values: np.ndarray) -> np.ndarray:
    """As uint8. Another range is refused, since a guess from one frame would be wrong for the darkest of a video."""
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(low + high):
        raise ValueError("A frame holds NaN or infinite values.")
    found = f"A frame's {values.dtype} values run from {low:.5g} to {high:.5g}, but should run from 0 to"
    if values.dtype.kind in "fb":
        if low < -0.2 or high > 1.5:  # Networks and resampling overshoot a little.
            remedy = "For -1 to 1, pass frame / 2 + 0.5." if high <= 1.5 else "For 0 to 255, pass frame / 255."
            raise ValueError(f"{found} 1. {remedy}")
        return (values.clip(0, 1) * np.float32(255)).round().astype(np.uint8)
    if values.dtype == np.uint16:
        if 0 < high <= 255:
            raise ValueError(f"{found} 65535. Pass frame / 255 if 255 is white, or else frame / 65535.")
        return (values / np.float32(257)).round().astype(np.uint8)
    if low < 0 or high > 255:
        raise ValueError(f"{found} 255. Divide it by the value of white.")
    return values.astype(np.uint8)


def fit_frame(frame: Any, size: tuple[int, int]) -> Image.Image:
    """Scale `frame` until it covers `size` (width, height), and crop to the centre."""
    image = to_pil(frame)
    return image if image.size == size else ImageOps.fit(image, size, Image.Resampling.BICUBIC)


def scale_to_area(size: tuple[int, int], area: float) -> tuple[int, int]:
    """About `area` pixels at the aspect of `size`, in the multiples of 8 that a VAE takes."""
    scale = math.sqrt(area / (size[0] * size[1]))
    return max(round(size[0] * scale / 8), 1) * 8, max(round(size[1] * scale / 8), 1) * 8


class FitWarning(UserWarning):
    """A picture was cropped or shrunk."""


def describe_fit(name: object, own_size: tuple[int, int], size: tuple[int, int]) -> str | None:
    """A line that says what `fit_frame` takes from a picture or a clip, or `None` if it takes nothing."""
    scale = max(size[0] / own_size[0], size[1] / own_size[1])
    cropped = any(round(own * scale) > side for own, side in zip(own_size, size, strict=True))
    losses = " and ".join(["shrunk"] * (scale < 1) + ["cropped to its centre"] * cropped)
    return f"{name} is {own_size[0]}x{own_size[1]}, and is {losses} to fit {size[0]}x{size[1]}." if losses else None
