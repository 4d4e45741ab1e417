"""From what the user asked for to a run's settings, data and geometry, checked before any work starts."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from statistics import median_low
from typing import Any

import torch

from ..data.captioner import write_captions
from ..data.clip import Clip, Rejection
from ..data.framing import Size, describe_fits, picture_sizes, without_bars
from ..data.shots import Span
from ..data.sources import find_clips
from ..drawers.recipes import Recipe
from ..engine.domain import Domain
from ..engine.settings import GridConfig
from ..loading import load_pipeline
from ..pipelines.video import VideoPipeline
from .config import TrainConfig, build_config, merge
from .examples import patterns_by_network
from .folder import Record, make_record
from .miniature import borrowed_vae, miniature_vae
from .networks import COMPONENTS

_SMALL_PARAMETERS = 50e6
# How a `fast` key UNet draws. Once it has learnt one way, in its base or in this run, no preset changes that.
_KEY_UNET_HABITS = ("first_cell_first", "betas")


@dataclass(frozen=True)
class Dataset:
    """What a run learns from."""

    name: str
    """For the card, with no local path in it."""
    clips: Callable[[GridConfig, int], Iterable[Clip | Rejection]]
    """Takes the run's geometry and seed, for data that is made to order."""
    domain: dict[str, Any] | None = None
    """All that the clips show, if that is a closed set."""
    small_preset: dict[str, Any] = field(default_factory=dict)
    """Settings that suit a small model of this data."""
    known_to_starter: bool = False
    """Whether the starter's VAE and text encoder were trained on it."""
    sizes: Callable[[], dict[str, Size]] = dict
    """Of some clips' pictures, by name. Data that is made to order has none."""
    write_captions: Callable[[torch.device], None] = lambda device: None
    """Called once, before the clips are read."""

    @classmethod
    def from_path(cls, path: Path, caption: str | None = None, captioner: str | None = None) -> Dataset:
        """Clips with no caption get one from the model `captioner`, or else `caption`."""
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")

        def clips(default: str | None) -> Iterable[Clip | Rejection]:
            return (without_bars(c) if isinstance(c, Clip) and c.may_cut else c for c in find_clips(path, default))

        return cls(
            path.resolve().name,
            lambda grid, seed: clips(caption),
            sizes=lambda: picture_sizes(clips("" if captioner else caption)),
            write_captions=partial(write_captions, path, captioner) if captioner else lambda device: None,
        )


@dataclass(frozen=True)
class Setup:
    config: TrainConfig
    grid: GridConfig
    data: str
    """The dataset's name."""
    clips: Callable[[], Iterable[Clip | Rejection]]
    base: VideoPipeline | None
    """From `load_base`. `None` if a VAE, a text encoder and a still-image model are trained first."""
    notices: list[str]
    """What was settled for the user."""

    @property
    def builds_base(self) -> bool:
        return self.base is None

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.grid)

    @property
    def spans(self) -> list[Span]:
        """Of every example that the run may draw."""
        return [pattern.span for patterns in patterns_by_network(self.recipe).values() for pattern in patterns]

    @property
    def record(self) -> Record:
        geometry = {name: getattr(self.grid, name) for name in ("width", "height", "side", "fps", "first_cell_first")}
        return make_record(self.config, **geometry, data=self.data)


def load_base(name: str) -> VideoPipeline:
    """With only the shapes of its UNets. Their weights are loaded one at a time, as each is needed."""
    dtypes = {"default": torch.float32, **dict.fromkeys(COMPONENTS.values(), torch.float16)}
    pipe = load_pipeline(name, device="cpu", dtype=dtypes)
    for unet in pipe.unets:
        unet.to("meta")
    return pipe


def make_setup(data: Dataset, layers: Sequence[dict[str, Any]] = (), resumed: Record | None = None) -> Setup:
    """`layers` override the presets, later ones winning. `resumed` is the record of the run to go on with."""
    settings: dict[str, Any] = reduce(merge, layers, {})
    name, recipe = str(settings.get("base", "scratch")), settings.get("recipe", "fast")
    if recipe not in ("fast", "paper"):
        raise ValueError(f"recipe must be fast, paper or warp, not {recipe!r}.")
    sizes = data.sizes()
    base = None if name == "scratch" else load_base(name)
    inherited = base.grid_config if base else GridConfig("stock", 128, 128)
    small = base is None or base.unet.num_parameters() < _SMALL_PARAMETERS
    presets = [recipe, "small"] if small else [recipe]
    draws_grids, suited = Recipe.of(inherited).draws_grids, data.small_preset if small else {}
    if draws_grids or recipe != "fast":
        suited = {key: value for key, value in suited.items() if key not in _KEY_UNET_HABITS}
    begun = {key: resumed[key] for key in _KEY_UNET_HABITS} if resumed else {}
    config = build_config(presets, suited, begun, {"base": name}, *layers)
    if config.distils and "presets" in suited:  # The data's turbo preset is for a key UNet that is not distilled.
        suited = {**suited, "presets": {"default": suited["presets"]["default"]}}
        config = build_config(presets, suited, begun, {"base": name}, *layers)

    # A base that knew more than this data shows goes on knowing it.
    knows_little = inherited.domain is not None or (small and not draws_grids)
    grid = _geometry(config, inherited, small, data.domain if knows_little else None)
    if sizes and recipe == "fast" and not (config.width or config.height or draws_grids):
        aspect = median_low(width / height for width, height in sizes.values())
        stored = resumed and resumed.get("width") and (resumed["width"], resumed["height"])
        width, height = stored or _reshape(grid.size, aspect)
        grid = replace(grid, width=width, height=height)
    _check_settings(config, Recipe.of(grid), base)
    # A closed-domain VAE and text encoder know nothing else, so on other data they learn again too.
    if inherited.domain is not None and not data.known_to_starter:
        base = None
    notices = [
        "base" not in settings
        and "No --base was given, so a small model is trained from scratch. For real footage, give one: --base "
        "stable-diffusion-v1-5/stable-diffusion-v1-5.",
        _describe_budgets(presets, config, grid, builds_base=base is None),
        describe_fits(sizes, grid.size),
    ]
    clips = partial(data.clips, grid, config.seed)
    return Setup(config, grid, data.name, clips, base, [notice for notice in notices if isinstance(notice, str)])


def _reshape(size: Size, aspect: float) -> Size:
    """About the area of `size`, at about `aspect`, in sides that a UNet can halve again and again."""
    side = math.sqrt(size[0] * size[1])
    unit = 32 if side >= 256 else 16 if side >= 64 else 8
    width, height = (max(round(side * aspect**power / unit), 1) * unit for power in (0.5, -0.5))
    return size if width == height else (width, height)


def _describe_budgets(presets: list[str], config: TrainConfig, grid: GridConfig, builds_base: bool) -> str:
    names = [*(("vae", "text", "still") if builds_base else ()), *patterns_by_network(Recipe.of(grid))]
    budgets = (f"{name} {config.stage(name).steps:,}" for name in names if not (name == "vae" and config.vae))
    trained = f"a rank-{config.lora_rank} LoRA" if config.lora_rank else "every weight"
    return (
        f"Presets: {', then '.join(presets)}. Training {trained} with {config.optimizer}, on "
        f"{grid.width}x{grid.height} frames at {grid.fps:g} fps. Steps: {', '.join(budgets)}."
    )


def _check_settings(config: TrainConfig, recipe: Recipe, base: VideoPipeline | None) -> None:
    """So that bad ones fail now, and not after hours."""
    for preset in recipe.preset_names:
        recipe.sampling(preset)
    if recipe.config.first_cell_first and not recipe.holds_cells:
        raise ValueError("first_cell_first needs the fast recipe, whose key UNet can hold a cell.")
    if config.betas and not recipe.holds_cells:
        raise ValueError("betas needs the fast recipe, whose key UNet has a scheduler of its own.")
    for prompt in config.sample_prompts if recipe.config.domain else ():
        Domain(recipe.config.domain or {}).check_subject(prompt)
    if config.vae and base:
        raise ValueError("--vae goes with --base scratch. Any other base has a VAE of its own.")
    vae = base.vae if base else borrowed_vae(config.vae) if config.vae else miniature_vae()
    recipe.make_codec(vae, torch.device("cpu"))  # Refuses a size that the VAE cannot take.


def _geometry(config: TrainConfig, inherited: GridConfig, small: bool, domain: dict[str, Any] | None) -> GridConfig:
    """Unless asked otherwise, a grid is as large as the base's image, or the base's own grid."""
    side, recipe, before = config.grid or inherited.side, Recipe.of(GridConfig(config.recipe)), Recipe.of(inherited)
    # A small still-image model learnt single frames, not whole grids.
    height, width = (before.layout if small else before.drawn_layout).canvas
    first_cell_first = config.first_cell_first
    if first_cell_first is None:
        first_cell_first = inherited.first_cell_first and recipe.holds_cells

    def frame(asked: int | None, canvas: int) -> int:
        tile = asked or canvas // side // 8 * 8
        return tile - recipe.margin if tile % 8 == 0 else tile

    return GridConfig(
        recipe=config.recipe,
        width=frame(config.width, width),
        height=frame(config.height, height),
        side=side,
        fps=config.fps or inherited.fps,
        held_cells=config.held_cells or inherited.held_cells,
        previous_grid=config.previous_grid,
        first_cell_first=first_cell_first,
        presets=dict(config.presets.items()),
        domain=domain,
    )
