"""The takes that a sprite checkpoint is measured on, and their true clips."""

import random
from collections.abc import Iterator
from itertools import cycle, islice, product

from PIL import Image

from ..data.clip import Clip
from ..media.images import fit_frame
from .vocabulary import MOTIONS, SCENES
from .world import SpriteWorld, Take, is_held_out, opening_take


def sprite_takes(world: SpriteWorld, count: int) -> Iterator[Take]:
    """Every second one is a combination that training never showed, for as long as those last."""
    rng = random.Random(0)
    combinations = list(product(world.tiles, MOTIONS, SCENES))
    rng.shuffle(combinations)
    unseen, seen = ([triple for triple in combinations if is_held_out(*triple) == side] for side in (True, False))
    mixed = [triple for pair in zip(unseen, seen, strict=False) for triple in pair] + seen[len(unseen) :]
    return (opening_take(*triple) for triple in islice(cycle(mixed), count))


def rendered_clip(world: SpriteWorld, take: Take, frames: int, size: tuple[int, int]) -> Clip:
    """What a perfect model would draw for `take`."""

    def read(fps: float | None) -> Iterator[Image.Image]:
        return (fit_frame(world.render(take, frame), size) for frame in range(frames))

    identity = f"{world.look} {take.caption()} {size} {[take.pose(frame) for frame in range(frames)]}"
    return Clip(take.caption(), take.caption(), identity, read)
