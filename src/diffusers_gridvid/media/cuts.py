"""Finding scene cuts in a run of frames."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import TypeVar

import numpy as np
from PIL import Image

_Item = TypeVar("_Item")


def mark_cuts(frames: Iterable[Image.Image]) -> Iterator[tuple[Image.Image, bool]]:
    return mark_cuts_by(lambda frame: frame, frames)


def mark_cuts_by(image_of: Callable[[_Item], Image.Image], frames: Iterable[_Item]) -> Iterator[tuple[_Item, bool]]:
    """Each frame, and whether a scene cut comes just before it. Reads two frames ahead.

    A cut is a change that is large, and much larger than the changes around it: fast motion is only the former.
    """
    changes = deque([0.0] * 4, maxlen=5)
    waiting: deque[_Item] = deque()
    before = None
    for frame in chain(frames, (None, None)):
        change = 0.0
        if frame is not None:
            waiting.append(frame)
            thumbnail = np.asarray(image_of(frame).resize((24, 24), Image.Resampling.BOX), np.float32) / 255
            change = 0.0 if before is None else float(np.abs(thumbnail - before).mean())
            before = thumbnail
        changes.append(change)
        if len(waiting) > 2 or (frame is None and waiting):
            # The second largest neighbour, so that a cut next to another is still found.
            around = sorted(changes[index] for index in (0, 1, 3, 4))[-2]
            yield waiting.popleft(), changes[2] > max(0.07, 3 * around)


def split_at(marked: Iterable[tuple[Image.Image, bool]]) -> Iterator[Iterator[Image.Image]]:
    """Lazy runs of frames. Each marked frame starts a new one."""
    runs = 0

    def run_of(item: tuple[Image.Image, bool]) -> int:
        nonlocal runs
        runs += item[1]
        return runs

    return ((frame for frame, _ in run) for _, run in groupby(marked, run_of))
