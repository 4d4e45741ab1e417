"""Slow motion for any footage, at its own size. It needs the warp network and nothing else."""

from collections.abc import Iterable, Iterator

import torch
from PIL import Image

from ..engine.frames import stack_frames, to_images, to_signal
from ..engine.warp import WarpModel
from ..media.retime import Between


@torch.no_grad()
def draw_betweens(plan: Iterable[Image.Image | Between], warp: WarpModel) -> Iterator[Image.Image]:
    """The frames of a plan from `retime`. Given frames pass through untouched."""
    matched, pair = None, None
    for item in plan:
        if not isinstance(item, Between):
            yield item
            continue
        if pair is None or matched is not item.before:
            pair = None  # Or two pairs of large frames would be in memory at once.
            ends = (to_signal(stack_frames([end]).to(warp.device).contiguous()) for end in (item.before, item.after))
            matched, pair = item.before, warp.match(*ends)
        yield to_images(warp.draw(pair, item.share))[0]
