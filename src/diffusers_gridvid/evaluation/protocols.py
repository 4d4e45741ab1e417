"""Which videos to draw for an evaluation, and what real ones to compare them with."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice, product

from ..data.clip import Clip
from ..media.images import fit_frame
from ..sprites.vocabulary import MOTIONS, SCENES
from ..sprites.world import SpriteWorld, Take, is_held_out, opening_take


@dataclass(frozen=True)
class Protocol:
    frames: int = 28
    videos: int | None = None
    """Prompts are taken in turn until there are this many. By default, each once."""
    prompts: int | None = None
    """How many the protocol requires."""

    def expand(self, prompts: list[str]) -> list[str]:
        if self.prompts not in (None, len(prompts)):
            raise ValueError(f"This protocol takes exactly {self.prompts:,} prompts, not {len(prompts):,}.")
        return list(islice(cycle(prompts), self.videos or len(prompts)))


# Section 4.2. UCF-101 has 101 classes, each with one prompt: 20 videos a class for IS, and 2,048 in all for FVD.
PROTOCOLS = {
    "msr-vtt": Protocol(16, prompts=2990),
    "msr-vtt-64": Protocol(64, prompts=2990),
    "msr-vtt-128": Protocol(128, prompts=2990),
    "ucf-101-fvd": Protocol(16, 2048, 101),
    "ucf-101-is": Protocol(16, 2020, 101),
}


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
    caption = take.caption()
    return Clip(caption, caption, "", lambda fps: (fit_frame(world.render(take, n), size) for n in range(frames)))
