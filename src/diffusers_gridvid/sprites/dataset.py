"""The sprite world as something to train on."""

from pathlib import Path

from ..training.config import read_settings
from ..training.setup import Dataset
from .excerpts import training_clips
from .vocabulary import declare_domain
from .world import SpriteWorld

SPRITE_CLIPS = 15000


def sprite_dataset(folder: Path | None = None, count: int = SPRITE_CLIPS) -> Dataset:
    """`count` clips of the pictures in `folder`, or of the starter's emoji."""
    if type(count) is not int or count < 1:
        raise ValueError(f"sprite_clips must be a whole number of at least 1, not {count!r}.")
    world = SpriteWorld.from_folder(folder) if folder else SpriteWorld.from_emoji()
    return Dataset(
        name="a sprite world of " + ("the owner's pictures" if folder else "Noto Color Emoji"),
        clips=lambda grid, seed: training_clips(world, count, seed, grid.cells if grid.stride == 1 else 0),
        domain=declare_domain(list(world.tiles)),
        small_preset=read_settings(Path(__file__).with_name("preset.yaml")),
        known_to_starter=folder is None,
    )
