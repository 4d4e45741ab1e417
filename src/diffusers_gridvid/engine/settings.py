"""What a checkpoint records about itself: recipe, geometry, frame rate and sampling settings."""

import math
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from ..grid.layout import Layout
from ..grid.plans import Planner
from ..grid.steps import GAPS_BY_HALVES_AND_THIRDS, GAPS_BY_THIRDS

CHECKPOINT_FORMAT = 1
PAPER_MARGIN = 2
PAPER_PREFIX = "Fill in the blanks, "
MAX_STEPS = 1000
TURBO_STEPS = 4


def check_count(name: str, value: Any, most: float = math.inf) -> None:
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
    camera_hold: float = 1.0
    """For a stock checkpoint: the share of a key frame's steps that hold what the one before showed. 0 is
    Text2Video-Zero as published."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name.endswith("steps"):
                check_count(name, value, MAX_STEPS)
            elif not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"{name} must be a number of at least 0, not {value!r}.")


# Section 4.1 gives the steps. It gives no guidance, so the scales are the defaults of the two parent pipelines.
PAPER_SAMPLING = Sampling(80, 7.5, 1.0, 20, 7.5, 1.5)
_DEFAULT_SAMPLING = {"fast": Sampling(), "paper": PAPER_SAMPLING, "stock": Sampling(50, interpolation_steps=2)}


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
    presets: dict[str, dict[str, Any]] = field(default_factory=dict)
    domain: dict[str, Any] | None = None
    """The only subjects, motions and scenes that the checkpoint knows; `None` for an open domain."""
    format: int = CHECKPOINT_FORMAT

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "GridConfig":
        if stored.get("format", CHECKPOINT_FORMAT) > CHECKPOINT_FORMAT:
            raise ValueError("This checkpoint was saved by a newer diffusers-gridvid. Upgrade to load it.")
        config = cls(**stored)
        if config.recipe not in _DEFAULT_SAMPLING:
            raise ValueError(f"Unknown recipe {config.recipe!r}: use 'fast' or 'paper'.")
        return config

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def latent_aligned_size(self) -> tuple[int, int]:
        """`size`, rounded up to what a VAE can encode alone. Only a `paper` frame's differs."""
        return math.ceil(self.width / 8) * 8, math.ceil(self.height / 8) * 8

    @property
    def planner(self) -> Planner:
        paper = self.recipe == "paper"
        gaps = (1,) if self.side > 2 else GAPS_BY_THIRDS if paper else GAPS_BY_HALVES_AND_THIRDS
        return Planner(self.side**2, 0 if paper else self.held_cells, gaps)

    @property
    def layout(self) -> Layout:
        """Of a grid in pixels."""
        return Layout(self.side, self.height, self.width, PAPER_MARGIN if self.recipe == "paper" else 0)

    @property
    def canvas(self) -> tuple[int, int]:
        """The height and width of the image that a UNet draws."""
        return (self.height, self.width) if self.recipe == "stock" else self.layout.canvas

    def sampling(self, preset: str = "default", **overrides: Any) -> Sampling:
        """The checkpoint's settings for `preset`, under every override that is not `None`."""
        built_in = {"default": _DEFAULT_SAMPLING[self.recipe], "paper": PAPER_SAMPLING}
        if preset == "turbo" and preset not in self.presets:
            raise ValueError(
                "This checkpoint has no turbo preset, and would draw badly in so few steps. Distil one with "
                "`gridvid train --turbo-steps`, or load an LCM LoRA and set num_inference_steps yourself."
            )
        if preset not in (known := sorted({*built_in, *self.presets})):
            raise ValueError(f"Unknown preset {preset!r}. This checkpoint has: {', '.join(known)}.")
        chosen = {name: value for name, value in overrides.items() if value is not None}
        stored = self.presets.get(preset, {})
        if unknown := stored.keys() - asdict(PAPER_SAMPLING).keys():
            raise ValueError(f"The {preset} preset has no setting {', '.join(sorted(unknown))}.")
        return replace(built_in.get(preset, Sampling()), **{**stored, **chosen})
