"""Finds the four cells of any 2x2 picture, whatever gutters and margins its maker gave it."""

import torch

_TOLERANCE = 0.15  # Of pixels from -1 to 1. It covers JPEG's ringing.
_FLAT_SHARE = 0.97  # A line is border if this much of it has the border's colour.
_EDGE_SHARE = 0.5  # Just past a straight edge, less than this has.
_SEARCHED_SHARE = 0.06  # How far from the middle a gutter may lie.


def find_cells(picture: torch.Tensor) -> list[torch.Tensor]:
    """The cells of a `(C, H, W)` picture in reading order, cropped about their centres to one size."""
    picture = _trim_margin(picture)
    rows, columns = _halves(picture), _halves(picture.mT)
    if rows is None or columns is None:  # Gutters make a cross. One flat band alone is sky, or a wall.
        rows, columns = ((slice(0, side // 2), slice(side - side // 2, side)) for side in picture.shape[1:])
    cells = [picture[:, row, column] for row in rows for column in columns]
    height, width = (min(cell.shape[axis] for cell in cells) for axis in (1, 2))
    if min(height, width) < 2:
        raise ValueError("The key grid is too small to hold four pictures.")
    return [
        cell.narrow(1, (cell.shape[1] - height) // 2, height).narrow(2, (cell.shape[2] - width) // 2, width)
        for cell in cells
    ]


def _trim_margin(picture: torch.Tensor) -> torch.Tensor:
    """A margin goes all the way round."""
    bands = [_band(side, row) for side in (picture, picture.mT) for row in (0, side.shape[1] - 1)]
    top, bottom, left, right = bands
    if top and bottom and left and right and top != bottom and left != right:
        return picture[:, top.stop : bottom.start, left.stop : right.start]
    return picture


def _halves(picture: torch.Tensor) -> tuple[slice, slice] | None:
    """The rows above and below a gutter near the middle, if there is one."""
    height = picture.shape[1]
    middle, reach = height // 2, int(height * _SEARCHED_SHARE)
    for row in sorted(range(middle - reach, middle + reach + 1), key=lambda row: abs(row - middle)):
        if (gutter := _band(picture, row)) and height / 4 < gutter.start and gutter.stop < height * 3 / 4:
            return slice(0, gutter.start), slice(gutter.stop, height)
    return None


def _band(picture: torch.Tensor, row: int) -> range | None:
    """The run of flat rows of one colour around `row`, if it is a border.

    A border ends along a straight edge. A plain background ends where the first thing in front of it begins.
    """
    colour = picture[:, row].median(-1).values[:, None]

    def share(row: int) -> float:
        return ((picture[:, row] - colour).abs().mean(0) < _TOLERANCE).float().mean().item()

    if share(row) < _FLAT_SHARE:
        return None
    start, stop, height = row, row + 1, picture.shape[1]
    while start > 0 and share(start - 1) >= _FLAT_SHARE:
        start -= 1
    while stop < height and share(stop) >= _FLAT_SHARE:
        stop += 1
    beside = [share(edge) for edge in (start - 2, stop + 1) if 0 <= edge < height]
    return range(start, stop) if beside and min(beside) < _EDGE_SHARE else None
