"""Uncaptioned videos and photographs, cached as pixels at their own rate and aspect, for the warp network."""

import random
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

from ..media.read import read_image, read_video
from .cache import FrameCache
from .clip import Clip, file_identity
from .sources import file_clip

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_SHORTER_SIDES = 256, 360  # Room for any crop, and no more than a crop can make use of.
_TRIES = 8


class CachedShot(NamedTuple):
    cache: FrameCache
    key: str
    number: int
    length: int
    weight: float
    """A long shot holds more than a short one, but not in proportion. An enlarged one holds less."""

    def read(self, indices: list[int]) -> torch.Tensor:
        return self.cache.read(self.key, self.number, indices)


@dataclass
class Footage:
    shots: list[CachedShot] = field(default_factory=list)
    """Each has at least three frames."""
    photos: list[CachedShot] = field(default_factory=list)
    videos: int = 0

    def triplet(self, gap: int, rng: random.Random) -> tuple[torch.Tensor, int, int]:
        """Three frames of one shot, and how far the second and the third are from the first: `gap`, if it fits."""
        for _ in range(_TRIES):
            shot = self._pick_shot(rng)
            reach = min(gap, shot.length - 1)
            start, middle = rng.randrange(shot.length - reach), rng.randrange(1, reach)
            frames = shot.read([start, start + middle, start + reach])
            before, after = frames[:, 1, ::6, ::6].float().diff(dim=0).abs().mean((1, 2)).tolist()
            speeds = before / middle, after / (reach - middle)
            if max(speeds) < 4 * min(speeds):  # Otherwise a frame is repeated, or nothing moves.
                break
        return frames, middle, reach

    def picture(self, rng: random.Random) -> torch.Tensor:
        shot = rng.choice(self.photos) if self.photos and rng.random() < 0.85 else self._pick_shot(rng)
        return shot.read([rng.randrange(shot.length)])[0]

    def _pick_shot(self, rng: random.Random) -> CachedShot:
        return rng.choices(self.shots, cum_weights=self._summed_weights)[0]

    @cached_property
    def _summed_weights(self) -> list[float]:
        return list(accumulate(shot.weight for shot in self.shots))


def prepare_footage(files: Iterable[Path], folder: Path) -> Footage:
    """Cache each video and photograph in `folder`. One that cannot be used is named and skipped."""
    footage, files = Footage(), list(files)
    with ThreadPoolExecutor(torch.get_num_threads()) as readers:
        stored = tqdm(readers.map(partial(_store, folder), files), "reading", len(files), unit=" files", mininterval=1)
        for file, shots in zip(files, stored, strict=True):
            if isinstance(shots, ValueError):
                tqdm.write(f"Skipped. {shots}")
            elif file.suffix.lower() in PHOTO_SUFFIXES and sum(shot.length for shot in shots) == 1:
                footage.photos += shots
            elif usable := [shot for shot in shots if shot.length >= 3]:
                footage.shots += usable
                footage.videos += 1
            else:
                tqdm.write(f"Skipped {file}: it has no three frames without a scene cut.")
    if not footage.shots:
        raise ValueError("The warp network learns from videos, and there is no usable one.")
    return footage


def _store(folder: Path, file: Path) -> list[CachedShot] | ValueError:
    try:
        if file.suffix.lower() in PHOTO_SUFFIXES:
            first, fps = read_image(file), 1.0
            clip = Clip(file.name, "", file_identity(file), lambda fps: [first], may_cut=False)
        else:
            first, fps = next(video := read_video(file)), video.fps or 1.0
            clip = file_clip(file, file.name, "")
        least, most = _SHORTER_SIDES
        scale = min(max(min(first.size), least), most) / min(first.size)
        cache = FrameCache(folder, (round(first.width * scale), round(first.height * scale)), fps)
        detail = min(min(first.size), most) ** 2
        lengths = enumerate(cache.store(clip))
        return [CachedShot(cache, cache.key(clip), number, n, detail * n**0.5) for number, n in lengths]
    except ValueError as error:
        return error
