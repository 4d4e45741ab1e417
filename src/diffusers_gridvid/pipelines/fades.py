"""Sees through a fade, so that a frame of a checkpoint's own world is not taken for foreign footage.

Pixels run from -1 to 1. A fade draws them all towards black or white.
"""

from collections.abc import Iterator

import torch

_BLANK_REACH = 0.4  # A fifth of the range. Brightened, such a frame would show mostly compression noise.
_FULL_REACHES = [2.24 - 0.06 * step for step in range(16)]  # Compression overshoots, so these begin above 2.
_STRAY_SHARE = 0.001


def is_blank(pixels: torch.Tensor) -> bool:
    """Whether it has faded too far to be judged."""
    return min(_fade_reach(pixels, end) for end in (-1, 1)) < _BLANK_REACH


def undo_fades(pixels: torch.Tensor) -> Iterator[torch.Tensor]:
    """What it may have looked like before it faded."""
    for full in _FULL_REACHES:
        for end in (-1, 1):
            if full > (reach := _fade_reach(pixels, end)):
                yield (end + (pixels - end) * full / reach).clamp(-1, 1)


def _fade_reach(pixels: torch.Tensor, end: int) -> float:
    """How far its values get from `end`, but for a few strays."""
    distances = (pixels - end).abs().flatten()
    return distances.topk(1 + int(_STRAY_SHARE * len(distances))).values[-1].item()
