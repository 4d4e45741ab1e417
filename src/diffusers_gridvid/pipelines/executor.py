"""Walks a plan: draws its grids, yields frames in order, and forgets those that no later step can need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ..engine.codecs import Cells, Codec, MaskedCells
from ..grid.steps import Copy, Given, Plan, Step


@dataclass
class Frame:
    """One moment of every video in the batch. A given frame keeps its pixels, and is encoded only if a step asks."""

    cell: torch.Tensor | None = None
    pixels: torch.Tensor | None = None

    def as_cell(self, canvas: Codec) -> torch.Tensor:
        if self.cell is None:
            assert self.pixels is not None
            self.cell = canvas.to_cell(self.pixels)
        return self.cell


def execute(
    plan: Plan,
    canvas: Codec,
    load: Callable[[object], torch.Tensor],
    draw: Callable[[Step, MaskedCells, Cells], Cells],
) -> Iterator[Frame]:
    """`load` turns what a user gave into pixels, and `draw` is a stage's."""
    frames: dict[int, Frame] = {}
    finished, reach = 0, canvas.config.planner.reach
    for step in plan:
        if isinstance(step, Given):
            frames[step.frame] = Frame(pixels=load(step.content))
        elif isinstance(step, Copy):
            frames[step.frame] = frames[step.source]
        else:
            cells = [frames[f].as_cell(canvas) if c in step.known else None for c, f in enumerate(step.frames)]
            drawn = draw(step, cells, [frames[frame].as_cell(canvas) for frame in step.previous])
            frames.update({step.frames[cell]: Frame(drawn[cell]) for cell in step.new})
        while finished in frames:
            yield frames[finished]
            frames.pop(finished - reach - 1, None)
            finished += 1
