"""Finds the four cells of any 2x2 picture, whatever gutters and margins its maker gave it.

A border is a band of flat lines. It may merge with a white sky or a dark wall, so bands that should match are taken to
be as thick as the thinner of them.
"""

from typing import NamedTuple

import torch

_TOLERANCE = 0.12  # Of pixels from -1 to 1. It covers JPEG's ringing.
_FLAT_SHARE = 0.97  # A line is flat if this much of it has the band's colour.
_EDGE_SHARE = 0.5  # Just past a straight edge, less than this has.
_SEARCHED_SHARE = 0.06  # How far from the middle a gutter may lie.


class Band(NamedTuple):
    rows: range
    has_edge: bool
    """A border ends along a straight edge. A plain background ends where the first thing in front of it begins."""


def find_cells(picture: torch.Tensor) -> list[torch.Tensor]:
    """The cells of a `(C, H, W)` picture in reading order, cropped about their centres to one size."""
    if min(picture.shape[1:]) < 4:
        raise ValueError("The key grid is too small to hold four pictures.")
    picture = _trim_margin(picture)
    gutters = _find_gutter(picture), _find_gutter(picture.mT)
    thickness = min(map(len, gutters))  # Gutters make a cross. One flat band alone is part of the pictures.
    rows, columns = (_halves(side, gutter, thickness) for side, gutter in zip(picture.shape[1:], gutters, strict=True))
    cells = [picture[:, row, column] for row in rows for column in columns]
    height, width = (min(cell.shape[axis] for cell in cells) for axis in (1, 2))
    return [
        cell.narrow(1, (cell.shape[1] - height) // 2, height).narrow(2, (cell.shape[2] - width) // 2, width)
        for cell in cells
    ]


def _trim_margin(picture: torch.Tensor) -> torch.Tensor:
    """A margin goes all the way round."""
    bands = [_band(side, row) for side in (picture, picture.mT) for row in (0, side.shape[1] - 1)]
    top, bottom, left, right = (len(band.rows) for band in bands)
    rows, columns = min(top, bottom), min(left, right)
    if rows and columns and any(band.has_edge for band in bands):
        return picture[:, rows:-rows, columns:-columns]
    return picture


def _find_gutter(picture: torch.Tensor) -> range:
    """The rows of the border nearest the middle. It may be empty."""
    middle, reach = picture.shape[1] // 2, int(picture.shape[1] * _SEARCHED_SHARE)
    nearest_first = sorted(range(middle - reach, middle + reach + 1), key=lambda row: abs(row - middle))
    passed = range(0)
    for row in nearest_first:
        if row not in passed:
            passed, has_edge = _band(picture, row)
            if has_edge and passed.start > 0 and passed.stop < picture.shape[1]:
                return passed
    return range(0)


def _halves(side: int, gutter: range, thickness: int) -> tuple[slice, slice]:
    """What lies on either side of the `thickness` lines of `gutter` that are nearest the middle."""
    start = (side - thickness) // 2
    if thickness:
        start = min(max(start, gutter.start), gutter.stop - thickness)
    return slice(0, start), slice(start + thickness, side)


def _band(picture: torch.Tensor, row: int) -> Band:
    """The run of flat rows of one colour around `row`."""
    colour, height = picture[:, row].median(-1).values[:, None], picture.shape[1]

    def share(row: int) -> float:
        return ((picture[:, row] - colour).abs().mean(0) < _TOLERANCE).float().mean().item()

    if share(row) < _FLAT_SHARE:
        return Band(range(0), False)
    start, stop = row, row + 1
    while start > 0 and share(start - 1) >= _FLAT_SHARE:
        start -= 1
    while stop < height and share(stop) >= _FLAT_SHARE:
        stop += 1
    beyond = (share(edge) for edge in (start - 2, stop + 1) if 0 <= edge < height)
    return Band(range(start, stop), min(beyond, default=1) < _EDGE_SHARE)
