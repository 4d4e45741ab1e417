"""A camera that pans, tilts and zooms over a flat picture, for stock checkpoints."""

import math
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from ..grid.steps import KEY_STRIDE

CAMERA_MOVES = {
    "pan left": ("x", -1),
    "pan right": ("x", 1),
    "tilt up": ("y", -1),
    "tilt down": ("y", 1),
    "zoom in": ("zoom", 1),
    "zoom out": ("zoom", -1),
    "still": ("x", 0),
}
MAX_CAMERA_SPEED = 4
_STRIDES_A_VIEW = 8
_MOST_DOUBLINGS = 16  # Two views further apart have no pixel in common, and an endless zoom would overflow.


class Pose(NamedTuple):
    """One view as another sees it: how far off its centre is, in that other's widths and heights, and its zoom."""

    x: float = 0
    y: float = 0
    zoom: float = 1


@dataclass(frozen=True)
class Camera:
    """Three speeds. At 1, a key frame is an eighth of a view, or of a doubling, on from the one before."""

    x: float = 0
    y: float = 0
    zoom: float = 0
    period: int | None = None
    """Of a loop, in frames. The camera turns back halfway."""

    @classmethod
    def parse(cls, text: str, period: int | None = None) -> "Camera":
        speeds: dict[str, float] = {}
        for move in re.split(r",|\band\b", text.lower()):
            found = re.fullmatch(r"([a-z ]+?) ?(\d*\.?\d+)?", " ".join(re.split(r"[\s_:=]+|-(?=[a-z])", move.strip())))
            if not found or found[1] not in CAMERA_MOVES or float(found[2] or 1) > MAX_CAMERA_SPEED:
                raise ValueError(
                    f"camera must be one of {', '.join(CAMERA_MOVES)}, then optionally a speed from 0 to "
                    f"{MAX_CAMERA_SPEED}, or several with commas between, not {text!r}."
                )
            axis, direction = CAMERA_MOVES[found[1]]
            if axis in speeds:
                raise ValueError(f"camera takes at most one pan, one tilt and one zoom, not {text!r}.")
            speeds[axis] = direction * float(found[2] or 1)
        return cls(**speeds, period=period)

    def in_whole_pixels(self, width: int, height: int) -> "Camera":
        """The nearest speeds at which key frames are whole pixels apart, so that moving a picture never blurs it."""

        def rounded(speed: float, side: int) -> float:
            pixels = max(round(abs(speed) * side / _STRIDES_A_VIEW), 1)
            return speed and math.copysign(pixels * _STRIDES_A_VIEW / side, speed)

        return replace(self, x=rounded(self.x, width), y=rounded(self.y, height))

    def pose(self, frame: int, seen_from: int = 0) -> Pose:
        start, end = (min(number, self.period - number) if self.period else number for number in (seen_from, frame))
        time = (end - start) / (_STRIDES_A_VIEW * KEY_STRIDE)
        zoom = 2 ** min(max(self.zoom * time, -_MOST_DOUBLINGS), _MOST_DOUBLINGS)
        # A pan keeps its pace on the screen, so it covers less ground as the view narrows.
        way = (1 - 1 / zoom) / (self.zoom * math.log(2)) if self.zoom else time
        return Pose(self.x * way, self.y * way, zoom)


def move_view(picture: torch.Tensor, pose: Pose, mode: str = "bicubic") -> tuple[torch.Tensor, torch.Tensor]:
    """`picture` as `pose` sees it, and the mask of what `picture` shows of that view. The rest mirrors."""
    matrix = picture.new_tensor([[1 / pose.zoom, 0, 2 * pose.x], [0, 1 / pose.zoom, 2 * pose.y]])
    places = torch.nn.functional.affine_grid(matrix.expand(len(picture), 2, 3), list(picture.shape), False)
    seen = (places.abs() < 1).all(dim=-1)[:, None]
    if pose == Pose():
        return picture, seen
    return torch.nn.functional.grid_sample(picture, places, mode, "reflection", align_corners=False), seen
