"""From what the user asked for to a run's settings, data and geometry, checked before any work starts."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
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
from ..sprites.vocabulary import declare_domain
from ..sprites.world import SpriteWorld
from .config import TrainConfig, build_config, merge
from .miniature import borrowed_vae, miniature_vae

RUN_FORMAT = 2
_RECORD = "training/run.json"
_SMALL_PARAMETERS = 50e6
# What a run has learnt depends on these, so they cannot change when it resumes. Budgets and rates can.
_FIXED = {"base", "vae", "recipe", "seed", "previous_grid", "freeze", "lora_rank", "optimizer"}
_FORMAT_1_FACTS = {"vae": None, "first_cell_first": False}


@dataclass(frozen=True)
class Setup:
    config: TrainConfig
    grid: GridConfig
    data: str
    """A name for the card, with no local path in it."""
    clips: Callable[[], Iterable[Clip | Rejection]]
    builds_base: bool
    """Whether the VAE, the text encoder and a still-image model are trained first."""

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.grid)


def make_setup(data: str, layers: Sequence[dict[str, Any]] = ()) -> Setup:
    """`data` is a path, "sprites" or "sprites:FOLDER". `layers` override the presets, later ones winning."""
    settings: dict[str, Any] = reduce(merge, layers, {})
    world = None
    if data == "sprites" or data.startswith("sprites:"):
        folder = data.partition(":")[2]
        world = SpriteWorld.from_folder(Path(folder)) if folder else SpriteWorld.from_emoji()
    elif not Path(data).exists():
        raise FileNotFoundError(f"There is no file or folder {data}.")
    name = str(settings.get("base", "scratch"))
    if settings.get("recipe", "fast") not in ("fast", "paper"):
        raise ValueError(f"recipe must be fast or paper, not {settings['recipe']!r}.")
    # Only the base's shapes count here, so half precision will do.
    base = None if name == "scratch" else load_pipeline(name, device="cpu", dtype=torch.float16)
    inherited = base.grid_config if base else GridConfig("stock", 128, 128)
    small = base is None or base.unet.num_parameters() < _SMALL_PARAMETERS
    presets = [settings.get("recipe", "fast")]
    if small:
        presets += ["small", "sprites"] if world else ["small"]
    config = build_config(presets, {"base": name}, *layers)

    closed = world is not None and (
        base is None or inherited.domain is not None or (inherited.recipe == "stock" and small)
    )
    grid = _geometry(config, inherited, small, declare_domain(list(world.tiles)) if world and closed else None)
    _check_settings(config, Recipe.of(grid), base)
    # A closed-domain VAE and text encoder know nothing else, so on other data they learn again too.
    builds_base = base is None or (inherited.domain is not None and data != "sprites")
    if world:
        source = "a sprite world of " + ("the owner's pictures" if folder else "Noto Color Emoji")
        clips = partial(world.clips, config.sprite_clips, config.seed, grid.side**2 if grid.side > 2 else 0)
        return Setup(config, grid, source, clips, builds_base)
    return Setup(config, grid, Path(data).resolve().name, partial(find_clips, Path(data)), builds_base)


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
