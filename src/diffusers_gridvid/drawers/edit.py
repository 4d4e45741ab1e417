"""Editing a video (3.5): its key frames pass through an image editor as grids, and the other frames follow them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import torch
from PIL import Image

from ..engine.frames import stack_frames, to_images, to_signal, unpack_image
from ..engine.inputs import as_image
from ..engine.settings import check_count
from ..engine.warp import WarpModel
from ..grid.layout import Layout
from ..grid.steps import KEY_STRIDE
from ..media.cuts import mark_cuts, split_at
from .carry import KeyEdit, Track, carry_edits, find_track, hold_still
from .editors import Editor

MAX_KEY_GAP = 48  # The frames of three gaps are in memory at once.
_SHORTEST_GAP = 3  # Nothing can follow water or fire, and with a key frame each frame an editor would flicker.
_MOST_LOST = 0.1  # The share of a frame that the key frame before may fail to explain.


class Moment(NamedTuple):
    """One frame of the source."""

    image: Image.Image
    cell: Image.Image
    """The image at the size of a grid's cell, at which motion is found too."""
    back: Track | None = None
    """The way to the key frame before, if choosing the key frames has found it already."""

    @classmethod
    def of(cls, image: Image.Image, layout: Layout) -> "Moment":
        return cls(image, image.resize((layout.width, layout.height), Image.Resampling.LANCZOS))


Gap = list[Moment]
"""The frames after one key frame, up to and including the next. A shot's first frame is a gap of its own."""


def edit_frames(
    frames: Iterable[Image.Image], editor: Editor, warp: WarpModel, key_every: int | None = None
) -> Iterator[Image.Image]:
    """`frames`, edited at their own size. The arguments and the first frame are checked at once."""
    layout, shots = plan_edit(frames, editor, warp, key_every)
    return chain.from_iterable(
        follow_key_frames(gaps, lambda keys: edit_in_grids(keys, editor, layout), warp, editor.redraws)
        for gaps in shots
    )


def plan_edit(
    frames: Iterable[Image.Image], editor: Editor, warp: WarpModel, key_every: int | None
) -> tuple[Layout, Iterator[Iterator[Gap]]]:
    """The layout of the grids, and each shot's gaps."""
    if key_every is not None:
        check_count("key_every", key_every, MAX_KEY_GAP)
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        raise ValueError("The video has no frames.")
    layout = editor.layout(first.size)

    def moment(image: Image.Image) -> Moment:
        if image.size != first.size:
            raise ValueError(f"Frames must all be one size, but {image.size} follows {first.size}.")
        return Moment.of(image, layout)

    shots = split_at(mark_cuts(chain([first], frames)))
    return layout, (_find_gaps(map(moment, shot), warp, key_every) for shot in shots)


@torch.no_grad()
def _find_gaps(shot: Iterator[Moment], warp: WarpModel, key_every: int | None) -> Iterator[Gap]:
    """A frame is a key frame when it is due or, without `key_every`, once it shows too much that the last did not."""
    key, gap = next(shot), []
    yield [key]
    for moment in shot:
        gap.append(moment)
        is_key = len(gap) == (key_every or KEY_STRIDE)
        if not is_key and not key_every and len(gap) >= _SHORTEST_GAP:
            back = find_track(warp, _pixels(moment.cell, warp), _pixels(key.cell, warp))
            gap[-1], is_key = moment._replace(back=back), back.lost > _MOST_LOST
        if is_key:
            yield gap
            key, gap = moment, []
    if gap:
        yield gap


@torch.no_grad()
def follow_key_frames(
    gaps: Iterable[Gap],
    edit: Callable[[Iterator[Image.Image]], Iterator[Image.Image]],
    warp: WarpModel,
    redrawn: bool = False,
) -> Iterator[Image.Image]:
    """Every frame of `gaps`. `edit` gets the key frames' cells, and may read ahead of those that it gives back."""
    waiting: deque[Gap] = deque()

    def key_cells() -> Iterator[Image.Image]:
        for gap in gaps:
            waiting.append(gap)
            yield gap[-1].cell

    before = None
    for edited in edit(key_cells()):
        *between, key = waiting.popleft()
        after = KeyEdit.learn(_pixels(key.cell, warp), _pixels(edited, warp), redrawn)
        for index, moment in enumerate(between, 1):
            assert before is not None
            cell, share = _pixels(moment.cell, warp), index / (len(between) + 1)
            back, on = moment.back or find_track(warp, cell, before.source), find_track(warp, cell, after.source)
            back, on = hold_still(cell, (before, after), (back, on))
            keys = [(before, back, 1 - share), (after, on, share)]
            yield from to_images(carry_edits(_pixels(moment.image, warp), keys))
        yield from to_images(carry_edits(_pixels(key.image, warp), [(after, Track.still(after.source), 1)]))
        before = after


def edit_in_grids(key_frames: Iterator[Image.Image], editor: Editor, layout: Layout) -> Iterator[Image.Image]:
    """Edit one shot's key frames.

    The shot's first frame stands in the first cell of every grid. The editor sees it beside the others, and whatever it
    does differently to that cell's colours in a later grid is taken back out of the whole grid.
    """
    anchor, room = next(key_frames), layout.side**2 - 1
    reference, opening = None, True
    while (group := list(islice(key_frames, room))) or opening:
        cells = unpack_image(as_image(editor.edit(pack_images([anchor, *group], layout))), layout)[: len(group) + 1]
        if cells.max() > -1:  # A grid that the editor's safety checker blacked out says nothing of colour.
            colour = cells[0].mean((1, 2), keepdim=True)
            reference = colour if reference is None else reference
            cells = (cells + reference - colour).clamp(-1, 1)
        yield from to_images(cells if opening else cells[1:])
        opening = False


def pack_images(images: list[Image.Image], layout: Layout) -> Image.Image:
    """The last image fills any cells that are left over."""
    padding = [images[-1]] * (layout.side**2 - len(images))
    return to_images(layout.pack(to_signal(stack_frames(images + padding)))[None])[0]


def _pixels(image: Image.Image, warp: WarpModel) -> torch.Tensor:
    return to_signal(stack_frames([image]).to(warp.device).contiguous())
