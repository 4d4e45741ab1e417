"""The steps that plans are made of, and the windows that fill a gap between two frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, combinations_with_replacement, repeat
from typing import Literal

Role = Literal["key", "next_key", "coarse", "fine", "half", "warp"]
WINDOW_ROLES: tuple[Role, ...] = ("coarse", "fine", "half")
KEY_STRIDE = 9
GAPS_BY_THIRDS = (9, 3, 1)
GAPS_BY_HALVES_AND_THIRDS = (9, 8, 6, 4, 3, 2, 1)


@dataclass(frozen=True)
class Step:
    """Frames to draw together: a grid, or a gap for the warp to fill."""

    role: Role
    frames: tuple[int, ...]
    """The frame in each cell."""
    known: tuple[int, ...]
    """The cells that exist already."""
    new: tuple[int, ...]
    """The cells to keep. A key grid that runs past a change of prompt, or into an ending, keeps only some."""
    previous: tuple[int, ...] = ()
    """The frames of the previous grid, if there is one."""
    first: bool = False
    """Whether no UNet has run before this step, so that it takes the caller's own `latents`."""

    @property
    def start(self) -> int:
        """The first frame that this step adds."""
        return self.frames[self.new[0]]


@dataclass(frozen=True)
class Given[Content]:
    """A frame that the user supplied."""

    frame: int
    content: Content


@dataclass(frozen=True)
class Copy:
    """A frame that repeats an earlier one."""

    frame: int
    source: int


type Plan[Content] = Iterator[Step | Given[Content] | Copy]


def window(start: int, stride: int, parts: int, since: int = 0) -> Step:
    """The window that splits a gap into thirds or halves. `since` is the shot's first frame."""
    # A halving has only three frames for four cells, so its last frame stands twice.
    frames = tuple(start + stride * min(cell, parts) for cell in range(4))
    previous = tuple(frame - stride * parts for frame in frames)
    role: Role = "half" if parts == 2 else "fine" if stride == 1 else "coarse"
    return Step(role, frames, (0, *range(parts, 4)), tuple(range(1, parts)), previous if previous[0] >= since else ())


def key_step(cells: int, stride: int, known: tuple[int, ...] = ()) -> Step:
    """A key grid from frame 0, which draws every cell that is not `known`."""
    new = tuple(cell for cell in range(cells) if cell not in known)
    return Step("key", tuple(range(0, cells * stride, stride)), known, new)


def warp_step(start: int, end: int) -> Step:
    """Every frame between two known ones, moved there from both."""
    return Step("warp", tuple(range(start, end + 1)), (0, end - start), tuple(range(1, end - start)))


def split_span(span: int, gaps: tuple[int, ...], at_least: int = 1) -> Iterator[int]:
    """`span` frames as few, nearly equal `gaps`, so that motion keeps its pace. Needs `span >= at_least`."""
    whole = max(0, span // gaps[0] - max(8, at_least))  # Only the tail needs a search.
    tail = span - whole * gaps[0]
    count = max(-(-tail // gaps[0]), at_least)
    while not (fits := [parts for parts in combinations_with_replacement(gaps, count) if sum(parts) == tail]):
        count += 1
    return chain(repeat(gaps[0], whole), min(fits, key=lambda parts: parts[0] / parts[-1]))
