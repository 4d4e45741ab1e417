"""A camera that pans, tilts or zooms over a flat picture, for stock checkpoints."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..grid.steps import KEY_STRIDE

CAMERA_MOVES = {
    "pan left": (-1, 0, 0),
    "pan right": (1, 0, 0),
    "tilt up": (0, -1, 0),
    "tilt down": (0, 1, 0),
    "zoom in": (0, 0, 1),
    "zoom out": (0, 0, -1),
    "still": (0, 0, 0),
}
MAX_CAMERA_SPEED = 4


class Pose(NamedTuple):
    """The view's centre, in frames from where it began, and its magnification."""

    x: float = 0
    y: float = 0
    zoom: float = 1


@dataclass(frozen=True)
class Camera:
    """At speed 1, a key frame is an eighth of a frame, or of a doubling, on from the one before."""

    move: tuple[int, int, int]
    speed: float = 1
    period: int | None = None
    """Of a loop, in frames. The camera turns back halfway."""

    @classmethod
    def parse(cls, text: str, period: int | None = None) -> "Camera":
        found = re.fullmatch(
            r"([a-z ]+?) ?(\d*\.?\d+)?", " ".join(re.split(r"[\s_:=]+|-(?=[a-z])", text.lower().strip()))
        )
        if not found or found[1] not in CAMERA_MOVES or float(found[2] or 1) > MAX_CAMERA_SPEED:
            raise ValueError(
                f"camera must be one of {', '.join(CAMERA_MOVES)}, then optionally a speed from 0 to "
                f"{MAX_CAMERA_SPEED}, not {text!r}."
            )
        return cls(CAMERA_MOVES[found[1]], float(found[2] or 1), period)

    def pose(self, frame: int) -> Pose:
        travel = min(frame, self.period - frame) if self.period else frame
        x, y, zoom = (part * self.speed * travel / (8 * KEY_STRIDE) for part in self.move)
        doublings = 1 - abs(abs(zoom) % 2 - 1)  # A zoom turns back at 2x, beyond which nothing is left to show.
        return Pose(x, y, 2 ** (doublings * self.move[2]))


def move_view(picture: torch.Tensor, source: Pose, target: Pose, mode: str) -> tuple[torch.Tensor, torch.Tensor]:
    """`picture`, seen from `source`, as `target` sees it; and the mask of what `source` could see. The rest mirrors."""
    scale = source.zoom / target.zoom
    shift = [2 * source.zoom * (new - old) for new, old in zip(target[:2], source[:2], strict=True)]
    matrix = picture.new_tensor([[scale, 0, shift[0]], [0, scale, shift[1]]]).expand(len(picture), 2, 3)
    places = torch.nn.functional.affine_grid(matrix, list(picture.shape), align_corners=False)
    moved = torch.nn.functional.grid_sample(picture, places, mode, "reflection", align_corners=False)
    return moved, (places.abs() < 1).all(dim=-1)[:, None]
