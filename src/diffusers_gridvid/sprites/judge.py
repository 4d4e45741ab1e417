"""Reads a sprite video's subject, motion and scene from its pixels, by fitting the true sprites to them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from ..grid.steps import KEY_STRIDE
from .backdrops import SIDE, backdrop
from .takes import LATTICE, OPENING_FRAMES, fallen
from .vocabulary import SCENES
from .world import SpriteWorld

_SHRINK = 2
_SIZES = range(40, 101, 6)
_MIN_FIT = 0.6
_MIN_SHARE, _MIN_TRAVEL, _MIN_GROWTH = 0.9, 20, 1.3


class Sighting(NamedTuple):
    subject: str | None
    """`None` unless a sprite explains most of what differs from the backdrop."""
    x: float
    y: float
    size: float
    scene: str


class Verdict(NamedTuple):
    subject: str | None
    motion: str | None
    scene: str | None


def _array(image: Image.Image) -> torch.Tensor:
    small = image.resize((SIDE // _SHRINK,) * 2, Image.Resampling.BOX)
    return torch.from_numpy(np.asarray(small, np.float32) / 255).permute(2, 0, 1)


class SpriteJudge:
    """It knows every sprite and backdrop, and nothing of the prompt."""

    def __init__(self, world: SpriteWorld) -> None:
        self.backdrops = {scene: _array(backdrop(scene)) for scene in SCENES}
        self.candidates = [(subject, size) for subject in world.tiles for size in _SIZES]
        kernels, energies = [], []
        for subject, size in self.candidates:
            sprite, canvas = world.sprite(subject, size), Image.new("RGBA", (SIDE, SIDE))
            canvas.paste(sprite, ((SIDE - sprite.width) // 2,) * 2)
            colour, alpha = _array(canvas).roll((SIDE // _SHRINK // 2,) * 2, (1, 2)).split(3)
            kernels.append(torch.cat([alpha * colour, alpha]))
            energies.append((alpha * colour.square()).sum())
        self.spectra, self.energies = torch.fft.rfft2(torch.stack(kernels)).conj().resolve_conj(), torch.stack(energies)

    def sight(self, image: Image.Image) -> Sighting:
        """The sprite, size and place that most lower the squared error. Places wrap around, as the sprites do."""
        frame = _array(image)
        scene = min(self.backdrops, key=lambda name: (frame - self.backdrops[name]).abs().median().item())
        unexplained = (frame - self.backdrops[scene]).square().sum(0)
        # Under a sprite the error is |frame - sprite|^2. Expanded, each term is a correlation.
        terms = torch.cat([2 * frame, (unexplained - frame.square().sum(0))[None]])
        gains = torch.fft.irfft2((self.spectra * torch.fft.rfft2(terms)).sum(1)) - self.energies[:, None, None]
        index, y, x = (int(part) for part in torch.unravel_index(gains.argmax(), gains.shape))
        subject, size = self.candidates[index]
        fits = gains.max() > _MIN_FIT * unexplained.sum()
        return Sighting(subject if fits else None, x * _SHRINK, y * _SHRINK, size, scene)

    def watch(self, frames: Sequence[Image.Image]) -> list[Sighting]:
        """Each of the first 28 frames."""
        return [self.sight(frame) for frame in frames[:OPENING_FRAMES]]

    def __call__(self, frames: Sequence[Image.Image]) -> Verdict:
        return verdict(self.watch(frames))


def verdict(watched: list[Sighting]) -> Verdict:
    """From every second frame: key, coarse and fine ones alike."""
    sightings = watched[::2]
    subject, scene = (_consensus([getattr(seen, name) for seen in sightings]) for name in ("subject", "scene"))
    return Verdict(subject, _motion(sightings), scene)


def is_steady(watched: list[Sighting]) -> bool:
    """Whether, over 28 frames, one subject keeps to one path at one pace: a straight line, or a bounce.

    A key frame may stray only by the judge's own precision, and any other by half a latent pixel.
    """
    if _consensus([seen.subject for seen in watched]) is None:
        return False
    frames = np.arange(len(watched))
    x, y = np.unwrap([(seen.x, seen.y) for seen in watched], period=SIDE, axis=0).T
    sizes = np.array([seen.size for seen in watched])
    falls = np.array([fallen(frame) for frame in range(len(watched))])
    slack = np.where(frames % KEY_STRIDE, LATTICE / 2, _SHRINK)
    return (
        _follows(x, frames, slack)
        and (_follows(y, frames, slack) or _follows(y, falls, slack))
        and _follows(sizes, frames, _SIZES.step)
    )


def _follows(values: np.ndarray, progress: np.ndarray, slack: np.ndarray | float) -> bool:
    """Whether `values` go from their first to their last in proportion to `progress`."""
    expected = values[0] + (values[-1] - values[0]) * progress / progress[-1]
    return bool((np.abs(values - expected) <= slack).all())


def _consensus(votes: list[str | None]) -> str | None:
    ((winner, count),) = Counter(votes).most_common(1)
    return winner if count >= _MIN_SHARE * len(votes) else None


def _motion(sightings: list[Sighting]) -> str | None:
    steps = (np.diff([(seen.x, seen.y) for seen in sightings], axis=0) + SIDE / 2) % SIDE - SIDE / 2
    (dx, dy), (across, along) = steps.sum(0), np.abs(steps).sum(0)
    growth = sightings[-1].size / sightings[0].size
    if not 1 / _MIN_GROWTH < growth < _MIN_GROWTH:
        return "growing" if growth > 1 else "shrinking"
    if along - abs(dy) > 2 * _MIN_TRAVEL and across < along / 3:
        return "bouncing"
    travel, path = max(abs(dx), abs(dy)), across + along
    if travel < max(_MIN_TRAVEL, 0.6 * path):  # Too little, or too erratic.
        return None
    return ("right" if dx > 0 else "left") if abs(dx) > abs(dy) else ("down" if dy > 0 else "up")
