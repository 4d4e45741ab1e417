"""Warped in-betweens: a small network moves the pixels of the frames on either side, at any size."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

import torch

from ..engine.frames import Frame
from ..engine.warp import WarpModel
from ..grid.steps import Step


@dataclass(frozen=True)
class WarpDrawer:
    model: WarpModel

    def draw(self, step: Step, frames: Mapping[int, Frame]) -> list[Frame]:
        return self.between(frames[step.frames[0]], frames[step.frames[-1]], len(step.frames) - 1)

    def between(self, first: Frame, last: Frame, parts: int) -> list[Frame]:
        """The frames that split the time from `first` to `last` into equal `parts`."""
        matched = cache(lambda: self.model.match(first.pixels, last.pixels))

        def render(time: float) -> torch.Tensor:
            return self.model.draw(matched(), time).float().clamp(-1, 1)

        given = first.given and last.given
        return [Frame(first.codec, render=partial(render, part / parts), given=given) for part in range(1, parts)]

    def smooth(self, frames: Iterator[Frame], factor: int, loop: bool) -> Iterator[Frame]:
        """`factor` frames for each of `frames`. The last leads back to the first in a loop, and otherwise lingers."""
        opening = latest = next(frames)
        yield opening
        for frame in frames:
            yield from self.between(latest, frame, factor)
            yield frame
            latest = frame
        yield from self.between(latest, opening, factor) if loop else [latest] * (factor - 1)
