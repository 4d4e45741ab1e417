"""Training clips of the sprite world: frames of a take at one stride, so that none is encoded in vain."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, product
from typing import NamedTuple

from PIL import Image

from ..data.clip import Clip, Use
from ..grid.steps import KEY_STRIDE
from .backdrops import SIDE
from .takes import (
    HEADINGS,
    LATTICE,
    OPENING_FRAMES,
    PULSES,
    Combination,
    Take,
    as_fast_as_fits,
    is_held_out,
    opening_take,
)
from .vocabulary import MOTIONS, SCENES
from .world import SpriteWorld

_LAP_KEYS = 16  # Key frames that the slowest subject takes to cross the frame.
_LATER_KEYS, _TWO_WINDOWS = 14, 7
# Of every 23 clips: "opening" and "later" are key frames, and a number is the stride of the frames between them.
_MIX: tuple[str | int, ...] = ("opening", 3, "later", 1, 2, *("opening", 3, "opening", 1, "opening", "later") * 3)
# The motions that come again in each round. A pulsing subject has more sizes to learn than others do, a moving one has
# every slice of itself at an edge, and a bounce's in-betweens cover the most ground.
_REPEATED: dict[str | int, list[str]] = {
    "opening": [*PULSES],
    "later": [*HEADINGS] * 2,
    3: ["bouncing"],
    1: ["bouncing"],
}
_WRAP_SHARE = 0.75  # Of a moving subject's later clips: those that show only its way across an edge.
_WORD_DROPOUT = 0.04


class _Excerpt(NamedTuple):
    take: Take
    start: float
    spacing: int
    length: int
    opens: bool = False
    only: Use | None = None
    speed: float = 1.0


def training_clips(world: SpriteWorld, count: int, seed: int = 0, consecutive: int = 0) -> Iterator[Clip]:
    """For a 2x2 model, or for one whose key grid holds `consecutive` frames."""
    rng = random.Random(seed)
    combinations = [triple for triple in product(world.tiles, MOTIONS, SCENES) if not is_held_out(*triple)]
    rng.shuffle(combinations)
    excerpts = _whole_grids(combinations, consecutive, rng) if consecutive else _keys_and_windows(combinations, rng)
    for index, excerpt in zip(range(count), excerpts, strict=False):
        take = excerpt.take
        frames = [excerpt.start + step * excerpt.spacing * excerpt.speed for step in range(excerpt.length)]
        yield Clip(
            name=f"sprite {index}",
            caption=take.caption(motion=rng.random() > _WORD_DROPOUT, scene=rng.random() > _WORD_DROPOUT),
            identity=f"{world.look} {take.subject} {take.scene} {[take.pose(frame) for frame in frames]}",
            read=partial(_read, world, take, frames),
            spacing=excerpt.spacing,
            opens="first" if excerpt.opens else "never",
            only=excerpt.only,
            may_cut=False,
        )


def _read(world: SpriteWorld, take: Take, frames: list[float], fps: float | None) -> Iterator[Image.Image]:
    return (world.render(take, frame) for frame in frames)


def _keys_and_windows(combinations: list[Combination], rng: random.Random) -> Iterator[_Excerpt]:
    def one_round(motions: list[str]) -> list[Combination]:
        return [triple for triple in combinations for _ in range(1 + motions.count(triple[1]))]

    turns = {kind: cycle(one_round(_REPEATED.get(kind, []))) for kind in _MIX}
    for kind in cycle(_MIX):
        take = opening_take(*next(turns[kind]), rng)
        if kind == "opening":
            yield _Excerpt(take, 0, KEY_STRIDE, 4, opens=True, only="opening")
        elif kind == "later":
            yield _later_keys(take, rng)
        else:
            yield _windows(take, int(kind), rng)


def _later_keys(take: Take, rng: random.Random) -> _Excerpt:
    """Some start anywhere, as after a change of prompt. A few fall off the lattice, as a user's own frames may."""
    if take.motion not in PULSES and rng.random() < 0.4:
        x, y = (rng.randrange(0, SIDE, LATTICE) for _ in "xy")
        take = as_fast_as_fits(replace(take, x=x, y=y)) if take.motion in HEADINGS else replace(take, x=x)
    start = rng.randrange(1, KEY_STRIDE) if rng.random() < 0.1 else 0
    if take.motion not in HEADINGS:
        return _Excerpt(take, start, KEY_STRIDE, _LATER_KEYS // 2 + 1)
    if rng.random() < _WRAP_SHARE:
        keys = _keys_of_a_wrap(take)
        return _Excerpt(take, start + KEY_STRIDE * keys.start, KEY_STRIDE, len(keys))
    return _Excerpt(take, start, KEY_STRIDE, _LATER_KEYS)


def _keys_of_a_wrap(take: Take) -> range:
    """From two key frames before the subject reaches an edge to the second in which it is whole again."""
    across = [not take.is_whole(KEY_STRIDE * key) for key in range(_LATER_KEYS + _LAP_KEYS)]
    if all(across):  # It moves along an edge.
        return range(_LATER_KEYS)
    first = across.index(True)
    return range(first - 2, across.index(False, first) + 2)


def _windows(take: Take, spacing: int, rng: random.Random) -> _Excerpt:
    """Mostly the very windows that a video asks for. The rest teach other places and speeds, as slow motion needs."""
    if spacing == 2:  # For the shorter gaps that lead to an ending.
        return _Excerpt(take, KEY_STRIDE * rng.randrange(_LAP_KEYS), spacing, 10)
    # A key grid is not told its stride, so it must not see one fall where it should draw a fall, a rebound and a fall.
    only: Use | None = "window" if take.motion == "bouncing" else None
    width, luck = 3 * spacing, rng.random()
    if luck < 0.1:
        moved = replace(take, x=take.x + LATTICE * rng.uniform(-1, 1), y=take.y + LATTICE * rng.uniform(-1, 1))
        start = rng.uniform(0, OPENING_FRAMES)
        return _Excerpt(moved, start, spacing, _TWO_WINDOWS, only=only, speed=rng.uniform(0.05, 1))
    end = OPENING_FRAMES - 2 * width if luck < 0.5 else KEY_STRIDE * _LAP_KEYS
    return _Excerpt(take, rng.randrange(-width, end, width), spacing, _TWO_WINDOWS, only=only)


def _whole_grids(combinations: list[Combination], cells: int, rng: random.Random) -> Iterator[_Excerpt]:
    """An opening of every combination first, long enough to be continued once. Then, as often, any later stretch."""
    for index, combination in enumerate(cycle(combinations)):
        opens = index < len(combinations) or combination[1] in PULSES or rng.random() < 0.5
        start = 0 if opens else rng.randrange(KEY_STRIDE * _LAP_KEYS)
        yield _Excerpt(opening_take(*combination, rng), start, 1, 2 * cells, opens)
