"""Training examples: which cells each network learns to draw from which, taken from cached shots."""

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from ..data.clip import Use
from ..data.shots import Shot, ShotIndex, Span
from ..drawers.recipes import Recipe
from ..grid.steps import WINDOW_ROLES, Step, key_step, window


@dataclass(frozen=True)
class Pattern:
    """A step as inference takes it, counted from frame 0, and how often to show it."""

    step: Step
    weight: float
    backwards: float = 0
    """The share played in reverse. Between two known ends the pixels must overrule the caption, or loops fail."""
    mismatched: float = 0
    """The share whose known cells are from another clip, so that a new prompt can overrule the frame before it."""
    opening: bool = False
    """Whether it is the start of a video, which some clips do not show."""

    @property
    def span(self) -> Span:
        frames = sorted({*self.step.previous, *self.step.frames})
        if len(frames) == 1:
            return Span(1, 1, "opening" if self.opening else None)
        use: Use = "opening" if self.opening else "window" if self.step.role in WINDOW_ROLES else "key"
        return Span(frames[1], len(frames), use)


class Example(NamedTuple):
    step: Step
    caption: str
    cells: torch.Tensor
    """The target, `(cells, C, h, w)`, as the cache stores it."""
    shown: torch.Tensor
    """Where the known cells come from."""
    previous: torch.Tensor
    ghost: torch.Tensor | None = None
    """The cells of another video with this caption."""


def _windows(stride: int, parts: int, weight: float, backwards: float, previous: bool) -> list[Pattern]:
    """A video's first window has no previous grid, so training shows both cases."""
    first = Pattern(window(0, stride, parts), weight * 0.2, backwards)
    return [first, Pattern(window(stride * parts, stride, parts), weight * 0.8, backwards)][: 1 + previous]


def patterns_by_network(recipe: Recipe) -> dict[str, list[Pattern]]:
    """What each of a checkpoint's UNets learns. The first pattern of each is the one it cannot do without."""
    cells, stride, previous = recipe.config.cells, recipe.config.stride, recipe.config.previous_grid
    networks = {"key": _key_grids(recipe)}
    if stride > 1 and recipe.shares_window_unet:
        networks["interpolation"] = [
            *_windows(3, 3, 0.40, 0.1, previous),
            *_windows(2, 3, 0.04, 0.1, previous),
            *_windows(1, 3, 0.40, 0.1, previous),
            *(pattern for gap in (1, 2, 3, 4) for pattern in _windows(gap, 2, 0.04, 0.1, previous)),
        ]
    elif stride > 1:
        networks["interpolation"] = _windows(3, 3, 1, 0, previous)
        networks["fine"] = _windows(1, 3, 1, 0, previous)
    if not recipe.holds_cells:
        first = key_step(cells, stride)
        following = tuple(frame + cells * stride for frame in first.frames)
        networks["next_key"] = [Pattern(Step("next_key", following, (), first.new, first.frames), 1)]
    return networks


def _key_grids(recipe: Recipe) -> list[Pattern]:
    cells, stride = recipe.config.cells, recipe.config.stride
    if not recipe.holds_cells:
        return [Pattern(key_step(cells, stride), 1, opening=True)]
    if recipe.config.first_cell_first:
        openings = [
            Pattern(key_step(cells, stride, (0,)), 0.4, opening=True),
            Pattern(key_step(1, stride), 1.5, opening=True),  # It costs a quarter of a grid.
        ]
    else:
        openings = [Pattern(key_step(cells, stride), 0.36, opening=True)]
    # A bridge to a given ending may have little or no way to go, so it is also learnt at shorter strides.
    bridges = {9: 0.08, 6: 0.04, 3: 0.03, 1: 0.01} if stride > 1 else {1: 0.16}
    return [
        *openings,
        Pattern(key_step(cells, stride, (0,)), 0.16, mismatched=0.25),
        Pattern(key_step(cells, stride, (0, 1)), 0.32),
        *(Pattern(key_step(cells, gap, (0, cells - 1)), weight, backwards=0.4) for gap, weight in bridges.items()),
    ]


STILL_PATTERNS = [Pattern(key_step(1, 1), 1)]


def _weights(patterns: list[Pattern]) -> list[float]:
    return [pattern.weight for pattern in patterns]


@dataclass
class Examples:
    """Draws one network's examples. Patterns that no shot is long enough for are left out."""

    shots: ShotIndex
    patterns: list[Pattern]

    def __post_init__(self) -> None:
        self.patterns = [pattern for pattern in self.patterns if self.shots.count(pattern.span)]

    def draw(self, size: int, rng: random.Random, ghost_share: float = 0) -> list[list[Example]]:
        """`size` examples: the single frames, and then the whole grids. A kind that has none is left out."""
        singles = [pattern for pattern in self.patterns if len(pattern.step.frames) == 1]
        grids = [pattern for pattern in self.patterns if pattern not in singles]
        expected = size * sum(_weights(singles)) / sum(_weights(self.patterns))
        # A GPU tunes or compiles anew for each shape, so the split is the same every time, if both kinds fit.
        count = round(expected) if 1 <= expected <= size - 1 else int(expected + rng.random())
        return [
            [self._example(pattern, rng, ghost_share) for pattern in rng.choices(kind, _weights(kind), k=share)]
            for kind, share in ((singles, count), (grids, size - count))
            if share
        ]

    def take(self, pattern: Pattern, rng: random.Random) -> Example:
        return self._cut(pattern, self.shots.pick(pattern.span, rng), rng)

    def _example(self, pattern: Pattern, rng: random.Random, ghost_share: float) -> Example:
        shot = self.shots.pick(pattern.span, rng)
        example = self._cut(pattern, shot, rng)
        if rng.random() < pattern.mismatched:
            return example._replace(shown=self.take(replace(pattern, backwards=0), rng).cells)
        if ghost_share and rng.random() < ghost_share:
            return example._replace(ghost=self._cut(pattern, self.shots.pick_like(shot, rng), rng).cells)
        return example

    def _cut(self, pattern: Pattern, shot: Shot, rng: random.Random) -> Example:
        step = pattern.step
        offsets = [frame // shot.spacing for frame in (*step.previous, *step.frames)]
        reach = offsets[-1]
        # With fewer than two known cells the caption alone says what happens next, so it must be true there.
        led_by_caption = pattern.opening or (step.role == "key" and len(step.known) == 1)
        start = 0 if led_by_caption and shot.opens != "anywhere" else rng.randrange(shot.length - reach)
        backwards = rng.random() < pattern.backwards
        frames = self.shots.read(shot, [start + (reach - offset if backwards else offset) for offset in offsets])
        previous, cells = frames.split([len(step.previous), len(step.frames)])
        return Example(step, shot.caption, cells, cells, previous)
