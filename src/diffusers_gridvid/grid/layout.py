"""Where frames lie in a grid. Cells run in reading order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch

GUTTER_BLACK, BLANK_WHITE = -1.0, 1.0


@dataclass(frozen=True)
class Layout:
    """`side` by `side` cells of `height` by `width`, in pixels or latents.

    Each cell adds `margin` to the canvas, and the outer cells touch its edges. The paper's 254-pixel cells with a
    margin of 2 therefore lie at 0 and 258 on a canvas of 512.
    """

    side: int
    height: int
    width: int
    margin: int = 0

    @property
    def canvas(self) -> tuple[int, int]:
        return self.side * (self.height + self.margin), self.side * (self.width + self.margin)

    def _boxes(self) -> list[tuple[slice, slice]]:
        def spans(cell: int, canvas: int) -> list[slice]:
            starts = (round(index * (canvas - cell) / max(self.side - 1, 1)) for index in range(self.side))
            return [slice(start, start + cell) for start in starts]

        return list(product(spans(self.height, self.canvas[0]), spans(self.width, self.canvas[1])))

    def pack(self, cells: Sequence[torch.Tensor] | torch.Tensor) -> torch.Tensor:
        """Cells of `(..., height, width)` onto one canvas."""
        grid = cells[0].new_full((*cells[0].shape[:-2], *self.canvas), GUTTER_BLACK)
        for (rows, columns), cell in zip(self._boxes(), cells, strict=True):
            grid[..., rows, columns] = cell
        return grid

    def unpack(self, grid: torch.Tensor) -> list[torch.Tensor]:
        return [grid[..., rows, columns] for rows, columns in self._boxes()]


def whiten(cells: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """The paper's masked grid (Figure 3): blank cells are white. `cells` is `(N, B, C, H, W)` and `known` `(N, B)`."""
    return cells.where(known[..., None, None, None], BLANK_WHITE)


def prefill(cells: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """Each blank cell as the time-weighted blend of the known cells on either side of it. Shapes are as in `whiten`."""
    count, batch = known.shape
    cell, video = torch.arange(count, device=known.device)[:, None], torch.arange(batch, device=known.device)
    before = cell.where(known, 0).cummax(0).values
    after = cell.where(known, count - 1).flip(0).cummin(0).values.flip(0)
    share = (cell - before) / (after - before).clamp(min=1)
    return cells[before, video].lerp(cells[after, video], share[..., None, None, None])
