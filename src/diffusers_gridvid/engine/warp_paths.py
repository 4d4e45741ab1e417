"""Curved paths. Two frames show only a straight line, but the gaps on either side show how motion is changing.

Times are counted in lengths of the gap that is being drawn, from its start.
"""

from typing import NamedTuple

import torch
from torch.nn import functional

from .warp_motion import pull, resize_to


class Neighbour(NamedTuple):
    """The motion in the gap before, or the gap after."""

    velocity: torch.Tensor
    """Of each place, as things stand at the time `seen`."""
    seen: float
    middle: float


def velocity_of(fields: torch.Tensor) -> torch.Tensor:
    """The motion over the whole gap, at half the size of the fields."""
    return functional.avg_pool2d(fields[:, :2] + fields[:, 2:4], 2) / 2


def curve(fields: torch.Tensor, time: float, before: Neighbour, after: Neighbour) -> torch.Tensor:
    """The fields at `time`, with each pixel on a parabola and no longer on a line."""
    own = velocity_of(fields)
    early, late = (
        (pull(other.velocity, own * (other.seen - time)) - own) / (other.middle - 0.5) for other in (before, after)
    )
    # Only what both sides agree on, so that a jolt or one wrong match bends nothing.
    agreed = torch.zeros_like(own).clamp(early.minimum(late), early.maximum(late))
    acceleration = resize_to(agreed, fields.shape[2:])
    came, goes = fields[:, :2] - acceleration * (1 - time) / 2, fields[:, 2:4] + acceleration * time / 2
    return torch.cat([came, goes, fields[:, 4:]], dim=1)
