"""Walks a plan: has its steps drawn, yields frames in order, and forgets those that no later step can need."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Protocol

from ..grid.steps import Copy, Given, Plan, Role, Step
from .frames import Frame


class Drawer(Protocol):
    """One way to draw a step."""

    def draw(self, step: Step, frames: Mapping[int, Frame]) -> list[Frame]:
        """One frame for each cell in `step.new`. `frames` has the step's known and previous ones, by number."""


def execute(plan: Plan[Frame], drawers: Mapping[Role, Drawer], reach: int) -> Iterator[Frame]:
    """`reach` is how far behind the newest finished frame a step may look."""
    frames: dict[int, Frame] = {}
    finished, first = 0, True
    for step in plan:
        if isinstance(step, Given):
            frames[step.frame] = step.content
        elif isinstance(step, Copy):
            frames[step.frame] = frames[step.source]
        else:
            drawn = drawers[step.role].draw(replace(step, first=first), frames)
            frames.update(zip((step.frames[cell] for cell in step.new), drawn, strict=True))
            first = first and step.role == "warp"
        while finished in frames:
            yield frames[finished]
            frames.pop(finished - reach - 1, None)
            finished += 1
