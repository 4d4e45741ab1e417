"""Moving pictures along motion, and finding how well two pictures match.

Motion is `(B, 2, H, W)`, x then y, in the units of `grid_sample`: a whole frame is 2 across. So it keeps its meaning
when it is resized.
"""

from itertools import product

import torch
from torch.nn import functional


def pixel_size(picture: torch.Tensor) -> torch.Tensor:
    """One pixel of `picture`, in the units of motion."""
    size = torch.full((1, 2, 1, 1), 2 / picture.shape[-1], device=picture.device)
    size[:, 1].fill_(2 / picture.shape[-2])
    return size


def pixel_centres(height: int, width: int, device: torch.device) -> torch.Tensor:
    """`(1, 2, height, width)`."""
    x, y = (torch.linspace(1 / side - 1, 1 - 1 / side, side, device=device) for side in (width, height))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def sample_at(
    picture: torch.Tensor, places: torch.Tensor, mode: str = "bilinear", outside: str = "border"
) -> torch.Tensor:
    return functional.grid_sample(picture.float(), places.permute(0, 2, 3, 1), mode, outside, align_corners=False)


def pull(picture: torch.Tensor, motion: torch.Tensor, mode: str = "bilinear", outside: str = "border") -> torch.Tensor:
    """For each pixel of `motion`, what `picture` shows where that motion points."""
    return sample_at(picture, pixel_centres(*motion.shape[2:], motion.device) + motion, mode, outside)  # type: ignore[call-arg]


def push(values: torch.Tensor, motion: torch.Tensor) -> torch.Tensor:
    """Carry each pixel of `values` along its motion, and add up what lands on each pixel."""
    height, width = values.shape[2:]
    target = (pixel_centres(height, width, motion.device) + motion + 1) / pixel_size(motion) - 0.5
    x, y = target.flatten(2).split(1, dim=1)
    values = values.flatten(2)
    total = torch.zeros_like(values)
    for column, row in product((x.floor(), x.floor() + 1), (y.floor(), y.floor() + 1)):
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        share = (1 - (x - column).abs()) * (1 - (y - row).abs()) * inside
        index = torch.where(inside, row * width + column, 0).long()
        total = total.scatter_add(2, index.expand_as(values), values * share)
    return total.unflatten(2, (height, width))


def correlate(own: torch.Tensor, other: torch.Tensor, radius: int) -> torch.Tensor:
    """Each feature of `own` dotted with those of `other` within `radius`: a channel for each shift, in reading order.

    Whole rows are multiplied and the band around the diagonal is kept. That wastes arithmetic, but it is one matrix
    product where a loop over shifts is hundreds of small operations.
    """
    width, reach = own.shape[3], 2 * radius + 1
    rows = functional.pad(other, [radius] * 4).unfold(2, reach, 1).permute(0, 2, 4, 3, 1)  # B, H, dy, W + 2r, C
    scores = own.permute(0, 2, 3, 1) @ rows.flatten(2, 3).mT  # B, H, W, dy * (W + 2r)
    batch, row, column, _ = scores.stride()
    band = scores.as_strided((*scores.shape[:3], reach, reach), (batch, row, column + 1, width + 2 * radius, 1))
    return band.flatten(3).permute(0, 3, 1, 2)


def remaining_shift(mean: torch.Tensor, difference: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The small motion that best explains the difference of two pictures (Lucas and Kanade, 1981), at half their size.

    Returns it in pixels of that size, and with it how much texture and how much difference there was.
    """
    grey, change = functional.pad(mean.mean(1, keepdim=True), [1] * 4, "replicate"), difference.mean(1, keepdim=True)
    dx, dy = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2], grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    products = torch.cat([dx * dx, dy * dy, dx * dy, dx * change, dy * change, change * change], dim=1)
    products = products.contiguous(memory_format=torch.channels_last)
    window = functional.avg_pool2d(functional.avg_pool2d(products, 2), 3, 1, 1, count_include_pad=False)
    xx, yy, xy, xt, yt, tt = window.contiguous().split(1, dim=1)
    damping = 1e-4 + 0.02 * (xx + yy) + 0.25 * tt  # It keeps plain or unmatched places from leaping.
    xx, yy = xx + damping, yy + damping
    shift = torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / (xx * yy - xy * xy)
    return shift, torch.cat([xx + yy, tt + 1e-5], dim=1).log() / 3 + 2


def resize_to(picture: torch.Tensor, size: tuple[int, ...], antialias: bool = False) -> torch.Tensor:
    if picture.shape[2:] == size:
        return picture
    return functional.interpolate(picture, size, mode="bilinear", antialias=antialias)
