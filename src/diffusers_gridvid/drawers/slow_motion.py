"""Slow motion for any footage, at its own size. It needs the warp network and nothing else."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, islice
from typing import cast

import torch
from PIL import Image

from ..engine.frames import stack_frames, to_images, to_signal
from ..engine.warp import FramePair, WarpModel
from ..engine.warp_paths import Neighbour, curve, velocity_of
from ..media.retime import Between


class SlowGap:
    """The frames to draw between two given ones. Their motion is found once, when it is first needed."""

    def __init__(self, betweens: list[Between], warp: WarpModel) -> None:
        self.warp, self.shares = warp, [between.share for between in betweens]
        self.first, self.last, _, self.seconds = betweens[0]
        self.central_share = min(self.shares, key=lambda share: abs(share - 0.5))

    @cached_property
    def pair(self) -> FramePair:
        ends = (stack_frames([end]).to(self.warp.device).contiguous() for end in (self.first, self.last))
        return self.warp.match(*map(to_signal, ends))

    @cached_property
    def central_fields(self) -> torch.Tensor:
        return self.warp.fields_at(self.pair, self.central_share)

    def draw(self, before: "SlowGap | None", after: "SlowGap | None") -> Iterator[Image.Image]:
        """Along curves, if the gaps `before` and `after` both join on to this one."""
        neighbours = None
        if before and after and before.last is self.first and after.first is self.last:
            neighbours = self._neighbour(before, start=-before.seconds / self.seconds), self._neighbour(after, start=1)
        for share in self.shares:
            fields = self.central_fields if share == self.central_share else self.warp.fields_at(self.pair, share)
            if neighbours:
                fields = curve(fields, share, *neighbours)
            yield to_images(self.warp.draw(self.pair, share, fields))[0]
        del self.pair  # Or three pairs of large frames would be in memory at once.

    def _neighbour(self, other: "SlowGap", start: float) -> Neighbour:
        length = other.seconds / self.seconds
        velocity = velocity_of(other.central_fields) / length
        return Neighbour(velocity, seen=start + length * other.central_share, middle=start + length / 2)


@torch.no_grad()
def draw_betweens(plan: Iterable[Image.Image | Between], warp: WarpModel) -> Iterator[Image.Image]:
    """The frames of a plan from `retime`. Given frames pass through untouched."""
    items, before = _gather_gaps(plan, warp), None
    waiting = deque(islice(items, 1))
    while waiting:
        item = waiting.popleft()
        if isinstance(item, SlowGap):
            waiting.extend(islice(items, 2 - len(waiting)))  # A given frame may come before the next gap.
            yield from item.draw(before, next((other for other in waiting if isinstance(other, SlowGap)), None))
            before = item
        else:
            yield item
        if not waiting:
            waiting.extend(islice(items, 1))
        if waiting and waiting[0] is item:  # A frame that is held ends the motion that led to it.
            before = None


def _gather_gaps(plan: Iterable[Image.Image | Between], warp: WarpModel) -> Iterator[Image.Image | SlowGap]:
    for gap, run in groupby(plan, key=lambda item: id(item.before) if isinstance(item, Between) else None):
        if gap is None:
            yield from cast(Iterator[Image.Image], run)
        else:
            yield SlowGap(cast(list[Between], list(run)), warp)
