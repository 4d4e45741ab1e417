"""From what the user asked for to a run's settings, data and geometry, checked before any work starts."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from typing import Any

import torch

from ..data.clip import Clip, Rejection
from ..data.sources import find_clips
from ..drawers.recipes import Recipe
from ..engine.settings import GridConfig
from ..loading import load_pipeline
from ..media.files import replacing
from ..pipelines.video import VideoPipeline
from .config import TrainConfig, build_config, merge
from .miniature import borrowed_vae, miniature_vae

RUN_FORMAT = 2
_RECORD = "training/run.json"
_SMALL_PARAMETERS = 50e6
# What a run has learnt depends on these, so they cannot change when it resumes. Budgets and rates can.
_FIXED = {"base", "vae", "recipe", "seed", "previous_grid", "freeze", "lora_rank", "optimizer"}
_FORMAT_1_FACTS = {"vae": None, "first_cell_first": False}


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

    @classmethod
    def from_path(cls, path: Path) -> "Dataset":
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
        return cls(path.resolve().name, lambda grid, seed: find_clips(path))


@dataclass(frozen=True)
class Setup:
    config: TrainConfig
    grid: GridConfig
    data: str
    """The dataset's name."""
    clips: Callable[[], Iterable[Clip | Rejection]]
    builds_base: bool
    """Whether the VAE, the text encoder and a still-image model are trained first."""

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.grid)


def make_setup(data: Dataset, layers: Sequence[dict[str, Any]] = ()) -> Setup:
    """`layers` override the presets, later ones winning."""
    settings: dict[str, Any] = reduce(merge, layers, {})
    name = str(settings.get("base", "scratch"))
    if settings.get("recipe", "fast") not in ("fast", "paper"):
        raise ValueError(f"recipe must be fast, paper or warp, not {settings['recipe']!r}.")
    # Only the base's shapes count here, so half precision will do.
    base = None if name == "scratch" else load_pipeline(name, device="cpu", dtype=torch.float16)
    inherited = base.grid_config if base else GridConfig("stock", 128, 128)
    small = base is None or base.unet.num_parameters() < _SMALL_PARAMETERS
    recipe = settings.get("recipe", "fast")
    if small:
        config = build_config([recipe, "small"], data.small_preset, {"base": name}, *layers)
    else:
        config = build_config([recipe], {"base": name}, *layers)

    # A base that knew more than this data shows goes on knowing it.
    knows_little = inherited.domain is not None or (small and not Recipe.of(inherited).draws_grids)
    grid = _geometry(config, inherited, small, data.domain if knows_little else None)
    _check_settings(config, Recipe.of(grid), base)
    # A closed-domain VAE and text encoder know nothing else, so on other data they learn again too.
    builds_base = base is None or (inherited.domain is not None and not data.known_to_starter)
    return Setup(config, grid, data.name, partial(data.clips, grid, config.seed), builds_base)


def _check_settings(config: TrainConfig, recipe: Recipe, base: VideoPipeline | None) -> None:
    """So that bad ones fail now, and not after hours."""
    for preset in recipe.preset_names:
        recipe.sampling(preset)
    if recipe.config.first_cell_first and not recipe.holds_cells:
        raise ValueError("first_cell_first needs the fast recipe, whose key UNet can hold a cell.")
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


def check_output(output: Path, setup: Setup) -> None:
    """Refuse a folder that holds anything but this very run."""
    if (output / _RECORD).exists():
        stored = _FORMAT_1_FACTS | json.loads((output / _RECORD).read_text())
        if stored["format"] > RUN_FORMAT:
            raise ValueError(f"{output} was written by a newer diffusers-gridvid. Upgrade to resume it.")
        if changed := [
            f"{name} was {stored[name]!r}" for name, now in _fixed_facts(setup).items() if stored[name] != now
        ]:
            raise ValueError(f"{output} holds a different run ({', '.join(changed)}). Choose another output folder.")
        return
    leftovers = ("training/.run.json.*.draft", "dry-run.png")  # Of a run that was killed at once, and of a dry run.
    if output.is_file() or any(not file.is_dir() and not any(map(file.match, leftovers)) for file in output.rglob("*")):
        raise FileExistsError(f"{output} holds something that is not a training run. Choose an empty or new folder.")


def claim_output(output: Path, setup: Setup) -> None:
    check_output(output, setup)
    (output / _RECORD).parent.mkdir(parents=True, exist_ok=True)
    with replacing(output / _RECORD) as draft:
        draft.write_text(json.dumps({"format": RUN_FORMAT, **_fixed_facts(setup)}, indent=2))


def _fixed_facts(setup: Setup) -> dict[str, Any]:
    facts = setup.config.model_dump(include=_FIXED)
    for name in ("base", "vae"):
        if facts[name] not in (None, "starter", "scratch") and Path(facts[name]).exists():
            facts[name] = str(Path(facts[name]).resolve())
    return {
        **facts,
        **{name: getattr(setup.grid, name) for name in ("width", "height", "side", "fps", "first_cell_first")},
        "data": setup.data,
    }
