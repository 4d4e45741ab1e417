"""Carries what an editor did to a key frame over to the frames near it, along the source's own motion.

An edit is split as `edited = kept * graded(source) + painted`. The grade is a map of colours, so it needs no motion and
works at any size. `kept` is how much of the source's detail is still there at each place, and `painted` is the rest.
Only those two are moved. Pictures are `(1, 3, H, W)` from -1 to 1.
"""

from typing import NamedTuple

import torch
from torch.nn import functional

from ..engine.warp import WarpModel
from ..engine.warp_motion import pixel_centres, pull, resize_to

_TABLE_SIDE, _FITTED_PIXELS = 33, 16384
_HALF_TRUST_ERROR = 0.08  # A place that differs by this much from where it seems to come from is half believed.
_GRADE_ALONE = 0.002  # The trust in the grade with nothing painted, which wins where no key frame saw a place.


class Track(NamedTuple):
    """Where each pixel of a frame is in a key frame."""

    motion: torch.Tensor
    trust: torch.Tensor
    """From 1 where the key frame shows the same thing there, to 0 where it does not."""

    @classmethod
    def still(cls, picture: torch.Tensor) -> "Track":
        return cls(torch.zeros_like(picture[:, :2]), torch.ones_like(picture[:, :1]))

    @property
    def lost(self) -> float:
        """The share of the frame that the key frame does not explain."""
        return (self.trust < 0.25).float().mean().item()


def find_track(warp: WarpModel, frame: torch.Tensor, key: torch.Tensor) -> Track:
    if torch.equal(frame, key):
        return Track.still(frame)
    _, motion = warp.motion(frame, key, 0)
    error = local_mean(_difference(pull(key, motion), frame), 2)
    places = pixel_centres(frame.shape[2], frame.shape[3], frame.device) + motion
    inside = (places.abs() <= 1).all(1, keepdim=True)
    return Track(motion, torch.where(inside, 1, 0.05) / (1 + (error / _HALF_TRUST_ERROR) ** 4))


class KeyEdit(NamedTuple):
    """What the editor did to one key frame."""

    source: torch.Tensor
    edited: torch.Tensor
    table: torch.Tensor
    """The grade: for each colour of a lattice, what to add to it."""
    layers: torch.Tensor
    """`kept`, then the three channels of `painted`."""

    @classmethod
    def learn(cls, source: torch.Tensor, edited: torch.Tensor, redrawn: bool) -> "KeyEdit":
        # Garbled detail would pass for a loss of contrast, so the grade does not look at it.
        table = _fit_grade(*(local_mean(picture, 2 * redrawn) for picture in (source, edited)))
        graded = _grade(source, table)
        if redrawn:
            edited = _restore_detail(graded, edited)
        detail, new_detail = (picture - local_mean(picture, 2) for picture in (graded, edited))
        shared, own = (local_mean((detail * x).mean(1, keepdim=True), 3) + 1e-4 for x in (new_detail, detail))
        kept = local_mean((shared / own).clamp(0, 1), 2)
        return cls(source, edited, table, torch.cat([kept, edited - kept * graded], dim=1))


def hold_still(frame: torch.Tensor, edits: tuple[KeyEdit, KeyEdit], tracks: tuple[Track, Track]) -> list[Track]:
    """`tracks`, without their motion where the source may as well be still, and the two edits agree better if it is.

    Any motion fits a blank sky, and the warp network lends it that of what passes by. A moon painted there must stay.
    """
    (first, last), (back, on) = edits, tracks
    blank = local_mean(_difference(frame, first.source) + _difference(frame, last.source), 1) < _HALF_TRUST_ERROR / 2
    moved = _difference(pull(first.edited, back.motion), pull(last.edited, on.motion))
    if_still, if_moved = (local_mean(error * blank, 12) for error in (_difference(first.edited, last.edited), moved))
    stays = blank & (if_still < 0.8 * if_moved)
    return [Track(track.motion.masked_fill(stays, 0), track.trust.masked_fill(stays, 1)) for track in tracks]


def carry_edits(frame: torch.Tensor, keys: list[tuple[KeyEdit, Track, float]]) -> torch.Tensor:
    """`frame`, of any size, edited as its key frames were. Each comes with the way to it, and its share by time."""
    total = sum(share * (track.trust + _GRADE_ALONE) for _, track, share in keys)
    edited = torch.zeros_like(frame)
    for edit, track, share in keys:
        layers = track.trust * pull(edit.layers, track.motion, "bicubic")
        layers[:, :1] += _GRADE_ALONE
        kept, painted = resize_to(share * layers / total, frame.shape[2:]).split([1, 3], dim=1)
        edited += kept * _grade(frame, edit.table) + painted
    return edited.clamp(-1, 1)


def local_mean(picture: torch.Tensor, radius: int) -> torch.Tensor:
    side = 2 * radius + 1
    rows = functional.avg_pool2d(functional.pad(picture, [radius] * 4, "replicate"), (1, side), 1)
    return functional.avg_pool2d(rows, (side, 1), 1)


def _difference(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one - other).abs().mean(1, keepdim=True)


def _restore_detail(graded: torch.Tensor, edited: torch.Tensor) -> torch.Tensor:
    """The source's own detail, wherever the editor has only rearranged it, as a VAE does."""

    def energy(picture: torch.Tensor) -> torch.Tensor:
        return local_mean(picture.square().mean(1, keepdim=True), 4) + 3e-4

    change = edited - graded
    detail, new_detail = (energy(picture - local_mean(picture, 2)) for picture in (graded, edited))
    # Detail of the same strength in other places differs by twice its energy. More was painted, or else smoothed away.
    meant = (torch.maximum(energy(change) / detail, detail / new_detail) - 3).clamp(0, 1)
    return graded + local_mean(change, 4).lerp(change, local_mean(meant, 2))


def _grade(picture: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    colours = picture.permute(0, 2, 3, 1)[:, None]
    return picture + functional.grid_sample(table, colours, padding_mode="border", align_corners=True)[:, :, 0]


def _fit_grade(source: torch.Tensor, edited: torch.Tensor) -> torch.Tensor:
    """By least squares, repeated with less weight on what fits badly, so that a local change tints nothing else."""
    picks = torch.randperm(source[0, 0].numel(), generator=torch.Generator().manual_seed(0))[:_FITTED_PIXELS]
    colours, change = (x.flatten(2)[0].T.cpu()[picks].double() for x in (source, edited - source))
    terms, weights = _colour_terms(colours), torch.ones_like(colours[:, :1])
    ridge = torch.eye(terms.shape[1]) * 1e-4
    ridge[:4] /= 100  # Colours that the key frame lacks then follow the linear part.
    for _ in range(4):
        weighted = (terms * weights / weights.sum()).T
        fit = torch.linalg.solve(weighted @ terms + ridge, weighted @ change)
        weights = 1 / (1 + (terms @ fit - change).square().sum(1, keepdim=True) / 0.1**2)
    lattice = torch.cartesian_prod(*[torch.linspace(-1, 1, _TABLE_SIDE)] * 3).flip(1)  # Red runs fastest, as x does.
    table = (lattice + _colour_terms(lattice) @ fit.float()).clamp(-1, 1) - lattice
    return table.T.reshape(1, 3, *[_TABLE_SIDE] * 3).to(source.device)


def _colour_terms(colours: torch.Tensor) -> torch.Tensor:
    """For `(N, 3)`: a quadratic, which mixes channels, and bends along each and along brightness, which make curves."""
    levels = torch.cat([colours, colours.mean(1, keepdim=True)], dim=1)
    bends = (levels[..., None] - torch.linspace(-0.8, 0.8, 9)).relu().flatten(1)
    extremes = torch.stack(colours.aminmax(dim=1), dim=1)  # Hue and saturation are made of these.
    products = torch.cat([colours * colours, colours * colours.roll(1, 1)], dim=1)
    return torch.cat([torch.ones_like(colours[:, :1]), colours, products, extremes, bends], dim=1)
