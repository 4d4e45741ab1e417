"""Finding scene cuts in a run of frames.

A cut is a change that neither motion nor light explains, that is larger than the changes around it, and that lasts.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import groupby, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

_FRAMES_BEHIND, _FRAMES_AHEAD = 17, 4  # Two steps of 3 fps footage stored at 24, and the longest flash.
_THUMBNAIL, _PATCH, _REACH = 32, 4, 6
# Mismatch, on real footage, seldom passes 0.3 within a shot, even at 3 fps. Only a cut within one scene stays below.
_CUT, _JUMP_CUT = 0.33, 0.2


def mark_cuts(frames: Iterable[Image.Image]) -> Iterator[tuple[Image.Image, bool]]:
    """Each frame, and whether a scene cut comes just before it. Reads four frames ahead."""
    return mark_cuts_by(lambda frame: frame, frames)


def mark_cuts_by[Item](image_of: Callable[[Item], Image.Image], items: Iterable[Item]) -> Iterator[tuple[Item, bool]]:
    """`mark_cuts` for items that hold a frame."""
    waiting: deque[Item] = deque()
    changes: deque[_FrameChange] = deque(maxlen=_FRAMES_BEHIND + 1 + _FRAMES_AHEAD)

    def oldest() -> tuple[Item, bool]:
        seen, now = list(changes), len(changes) - len(waiting)
        return waiting.popleft(), _is_cut(seen[now], seen[:now][::-1], seen[now + 1 :])

    for item in items:
        small = image_of(item).resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX).convert("RGB")
        thumbnail = np.asarray(small).transpose(2, 0, 1).astype(np.float32, order="C") / 255
        changes.append(_FrameChange(changes[-1].after if changes else thumbnail, thumbnail))
        waiting.append(item)
        if len(waiting) > _FRAMES_AHEAD:
            yield oldest()
    while waiting:
        yield oldest()


class _FrameChange:
    """From one `(C, H, W)` thumbnail to another."""

    def __init__(self, before: np.ndarray, after: np.ndarray) -> None:
        self.before, self.after = before, after
        self.size = float(np.abs(after - before).mean())

    @cached_property
    def mismatch(self) -> float:
        """What is left of the change once patches may move and the light may rise or fall, relative to the contrast."""
        dark, light = sorted((self.before, self.after), key=np.mean)
        gain = min(float(light.mean() / (dark.mean() + 1e-6)), 3)
        as_is = _mismatch(dark, light)
        return as_is if gain < 1.1 else min(as_is, _mismatch((dark * gain).clip(0, 1), light))


def _is_cut(change: _FrameChange, earlier: list[_FrameChange], later: list[_FrameChange]) -> bool:
    """Both lists start with the nearest."""
    if change.size < 0.05 or change.mismatch < _JUMP_CUT:
        return False
    # Repeated frames say nothing of how fast a shot moves.
    earlier_steps, later_steps = ([step for step in side if step.size > 0.002][:2] for side in (earlier, later))
    around = sorted(step.mismatch for step in earlier_steps + later_steps)
    usual = around[-2] if len(around) > 1 else 0  # The second largest, so that a cut next to another is still found.
    jumps = len(around) == 4 and change.mismatch > 5 * usual
    return (jumps or change.mismatch > max(_CUT, 1.5 * usual)) and not _is_flash(change, earlier, later)


def _is_flash(change: _FrameChange, earlier: list[_FrameChange], later: list[_FrameChange]) -> bool:
    """Whether the same, darker picture shows shortly before `change` and shortly after it."""
    darker = max(change.before.mean(), change.after.mean()) - 0.04
    before = [step.before for step in [change, *earlier[:_FRAMES_AHEAD]] if step.before.mean() < darker]
    after = [step.after for step in [change, *later] if step.after.mean() < darker]
    return any(_FrameChange(*pair).mismatch < min(_CUT, change.mismatch / 1.5) for pair in product(before, after))


def _mismatch(one: np.ndarray, other: np.ndarray) -> float:
    contrast = sum(np.abs(side - side.mean((1, 2), keepdims=True)).mean() for side in (one, other))
    return float((_patch_error(one, other) + _patch_error(other, one)) / (contrast + 0.04))


def _patch_error(source: np.ndarray, target: np.ndarray) -> float:
    """The mean error of `target`'s patches, each against its best match nearby in `source`."""
    padded = np.pad(source, ((0, 0), (_REACH, _REACH), (_REACH, _REACH)), "edge")
    shifted = sliding_window_view(padded, target.shape).reshape(-1, *target.shape)
    patches = _THUMBNAIL // _PATCH
    rows = np.abs(shifted - target).sum(1).reshape(-1, patches, _PATCH, _THUMBNAIL).sum(2)
    return float(rows.reshape(-1, patches, patches, _PATCH).sum(3).min(0).mean()) / (3 * _PATCH**2)


def split_at(marked: Iterable[tuple[Image.Image, bool]]) -> Iterator[Iterator[Image.Image]]:
    """Lazy runs of frames. Each marked frame starts a new one."""
    runs = 0

    def run_of(item: tuple[Image.Image, bool]) -> int:
        nonlocal runs
        runs += item[1]
        return runs

    return ((frame for frame, _ in run) for _, run in groupby(marked, run_of))
