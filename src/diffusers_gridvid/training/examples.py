"""Training examples: which cells each network learns to draw from which, taken from cached shots."""

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from ..data.shots import ShotIndex, Span
from ..engine.settings import GridConfig
from ..grid.steps import Step, window


@dataclass(frozen=True)
class Pattern:
    """A step as inference takes it, counted from frame 0, and how often to show it."""

    step: Step
    weight: float
    backwards: float = 0
    """The share played in reverse. Between two known ends the pixels must overrule the caption, or loops fail."""
    mismatched: float = 0
    """The share whose known cells are from another clip, so that a new prompt can overrule the frame before it."""

    @property
    def span(self) -> Span:
        frames = sorted({*self.step.previous, *self.step.frames})
        opening = self.step.role == "key" and not self.step.known and len(frames) > 1
        return Span(frames[1] if len(frames) > 1 else 1, len(frames), opening)


class Example(NamedTuple):
    step: Step
    caption: str
    cells: torch.Tensor
    """The target, `(cells, C, h, w)`, as the cache stores it."""
    shown: torch.Tensor
    """Where the known cells come from."""
    previous: torch.Tensor
    conditioned: bool = True
    """False if the masked and previous grids are dropped."""


def _key(cells: int, stride: int, known: tuple[int, ...]) -> Step:
    return Step("key", tuple(range(0, cells * stride, stride)), known, tuple(c for c in range(cells) if c not in known))


def _windows(stride: int, parts: int, weight: float, backwards: float, previous: bool) -> list[Pattern]:
    """A video's first window has no previous grid, so training shows both cases."""
    first = Pattern(window(0, stride, parts), weight * 0.2, backwards)
    return [first, Pattern(window(stride * parts, stride, parts), weight * 0.8, backwards)][: 1 + previous]


def patterns_by_network(config: GridConfig) -> dict[str, list[Pattern]]:
    """What each of a checkpoint's UNets learns. The first pattern of each is the one it cannot do without."""
    cells, stride, previous = config.side**2, config.planner.stride, config.previous_grid
    opening = Pattern(_key(cells, stride, ()), 0.36)
    if config.recipe == "paper":
        following = tuple(range(cells * stride, 2 * cells * stride, stride))
        networks = {
            "key": [opening],
            "interpolation": _windows(3, 3, 1, 0, previous),
            "fine": _windows(1, 3, 1, 0, previous),
            "next_key": [Pattern(Step("next_key", following, (), opening.step.new, opening.step.frames), 1)],
        }
    else:
        # A bridge to a given ending may have little or no way to go, so it is also learnt at shorter strides.
        bridges = {9: 0.08, 6: 0.04, 3: 0.03, 1: 0.01} if stride > 1 else {1: 0.16}
        halves = [pattern for gap in (1, 2, 3, 4) for pattern in _windows(gap, 2, 0.04, 0.1, previous)]
        networks = {
            "key": [
                opening,
                Pattern(_key(cells, stride, (0,)), 0.16, mismatched=0.25),
                Pattern(_key(cells, stride, (0, 1)), 0.32),
                *(Pattern(_key(cells, s, (0, cells - 1)), weight, backwards=0.4) for s, weight in bridges.items()),
            ],
            "interpolation": [
                *_windows(3, 3, 0.40, 0.1, previous),
                *_windows(2, 3, 0.04, 0.1, previous),
                *_windows(1, 3, 0.40, 0.1, previous),
                *halves,
            ],
        }
    return {name: patterns for name, patterns in networks.items() if stride > 1 or name.endswith("key")}


STILL_PATTERNS = [Pattern(_key(1, 1, ()), 1)]


@dataclass
class Examples:
    """Draws one network's examples. Patterns that no shot is long enough for are left out."""

    shots: ShotIndex
    patterns: list[Pattern]

    def __post_init__(self) -> None:
        self.patterns = [pattern for pattern in self.patterns if self.shots.count(pattern.span)]

    def draw(self, rng: random.Random) -> Example:
        (pattern,) = rng.choices(self.patterns, [pattern.weight for pattern in self.patterns])
        example = self.take(pattern, rng)
        if rng.random() < pattern.mismatched:
            return example._replace(shown=self.take(replace(pattern, backwards=0), rng).cells)
        return example

    def take(self, pattern: Pattern, rng: random.Random) -> Example:
        step, shot = pattern.step, self.shots.pick(pattern.span, rng)
        offsets = [frame // shot.spacing for frame in (*step.previous, *step.frames)]
        reach = offsets[-1]
        # With fewer than two known cells the caption alone says what happens next, so it must be true there.
        from_start = shot.opens != "anywhere" and step.role == "key" and len(step.known) < 2 and reach > 0
        start = 0 if from_start else rng.randrange(shot.length - reach)
        backwards = rng.random() < pattern.backwards
        frames = self.shots.read(shot, [start + (reach - offset if backwards else offset) for offset in offsets])
        previous, cells = frames.split([len(step.previous), len(step.frames)])
        return Example(step, shot.caption, cells, cells, previous)
