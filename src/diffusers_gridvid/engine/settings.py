"""What a checkpoint records about itself: recipe, geometry, frame rate and sampling settings."""

import math
from dataclasses import asdict, dataclass, field
from numbers import Integral, Real
from typing import Any

from ..grid.steps import KEY_STRIDE

CHECKPOINT_FORMAT = 3
PAPER_MARGIN = 2
PAPER_PREFIX = "Fill in the blanks, "
MAX_STEPS = 1000
TURBO_STEPS = 4
LONGEST_WARP = {"diffusion": 0, "mixed": 3, "warp": math.inf}
"""For each kind of in-betweens, the longest gap that is warped. Longer ones get a window."""


def check_count(name: str, value: object, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        limits = "of at least 1" if most == math.inf else f"from 1 to {most:,}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")


@dataclass(frozen=True)
class Sampling:
    """One preset. Each field is also an argument of the pipelines."""

    num_inference_steps: int = 16
    """Steps a key grid."""
    guidance_scale: float = 7.5
    guidance_share: float = 1.0
    """The share of a key grid's steps, from the first, that are guided. The others cost half as much."""
    interpolation_steps: int = 8
    """Steps a window."""
    interpolation_guidance_scale: float = 1.0
    image_guidance_scale: float = 1.0
    """How strongly a window follows its masked and previous grids."""
    guidance_rescale: float = 0.0
    camera_hold: float = 1.0
    """For a stock checkpoint: the share of a key frame's steps that hold what the one before showed. 0 is
    Text2Video-Zero as published."""
    in_betweens: str = "diffusion"
    """What draws the frames between key frames: one of `LONGEST_WARP`."""
    first_cell_factor: int = 1
    """A first cell that is drawn alone takes this many times a key grid's steps, each at a quarter of the cost."""

    def __post_init__(self) -> None:
        numbers = asdict(self)
        if numbers.pop("in_betweens") not in list(LONGEST_WARP):
            raise ValueError(f"in_betweens must be one of {', '.join(LONGEST_WARP)}, not {self.in_betweens!r}.")
        for name, value in numbers.items():
            if name.endswith("steps"):
                check_count(name, value, MAX_STEPS)
            elif not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"{name} must be a number of at least 0, not {value!r}.")
        check_count("first_cell_factor", self.first_cell_factor)

    @property
    def first_cell_steps(self) -> int:
        return min(self.first_cell_factor * self.num_inference_steps, MAX_STEPS)


@dataclass(frozen=True)
class GridConfig:
    """The `grid_config` entry of `model_index.json`."""

    recipe: str = "fast"
    """"fast", "paper", or "stock" for a base that was never trained on grids."""
    width: int = 256
    height: int = 256
    side: int = 2
    """Cells along a key grid's side. Only 2x2 grids are interpolated; larger ones hold consecutive frames."""
    fps: float = 12
    held_cells: int = 1
    """Key frames that a `fast` checkpoint holds in the next key grid."""
    previous_grid: bool = True
    first_cell_first: bool = False
    """Whether the opening frame is drawn alone, and then held while the rest of its key grid is drawn."""
    own_warp: bool = False
    """Whether the checkpoint has a warp network of its own in `warp/`, in place of the shipped one."""
    presets: dict[str, dict[str, float | str]] = field(default_factory=dict)
    domain: dict[str, Any] | None = None
    """The only subjects, motions and scenes that the checkpoint knows; `None` for an open domain."""
    format: int = CHECKPOINT_FORMAT

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "GridConfig":
        """Formats 2 and 3 only added fields, whose defaults are what format 1 did."""
        if stored.get("format", CHECKPOINT_FORMAT) > CHECKPOINT_FORMAT:
            raise ValueError("This checkpoint was saved by a newer diffusers-gridvid. Upgrade to load it.")
        return cls(**{**stored, "format": CHECKPOINT_FORMAT})

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def latent_aligned_size(self) -> tuple[int, int]:
        """`size`, rounded up to what a VAE can encode alone. Only a `paper` frame's differs."""
        return math.ceil(self.width / 8) * 8, math.ceil(self.height / 8) * 8

    @property
    def cells(self) -> int:
        """In a key grid."""
        return self.side**2

    @property
    def stride(self) -> int:
        """Frames from one key frame to the next."""
        return KEY_STRIDE if self.side == 2 else 1
