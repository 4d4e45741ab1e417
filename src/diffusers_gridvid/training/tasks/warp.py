"""Training the warp network: half on real frames, and half on made-up scenes whose motion is known."""

import random

import torch
from torch.nn import functional

from ...data.footage import Footage
from ...engine.frames import to_signal
from ...engine.warp import FramePair, WarpModel, blend_frames
from ...engine.warp_motion import pixel_size
from ..trainer import Batch, Task
from .warp_captions import random_caption
from .warp_scenes import SceneMaker, Scenes

CROP, _TEXTURE = 192, 256
# Frames from the first to the last, and how often each is shown. Doubling a clip's rate is a gap of 2.
_GAPS = {2: 40, 3: 14, 4: 14, 5: 8, 6: 10, 7: 4, 8: 5, 9: 3, 12: 2}
_MOTION_WEIGHT, _SHARPNESS_WEIGHT, _OVERLAY_WEIGHT = 0.02, 0.3, 0.05


class WarpTask(Task):
    def __init__(self, warp: WarpModel, footage: Footage, crop: int = CROP) -> None:
        super().__init__()
        self.warp, self.footage, self.crop = warp, footage, crop

    def draw(self, size: int, rng: random.Random, progress: float) -> Batch:
        count = max(size // 2, 1)
        triplets, times = zip(*(self._real_triplet(rng) for _ in range(count)), strict=True)
        side = self.crop * _TEXTURE // CROP
        textures = [_augment(_random_crop(self.footage.picture(rng), side, rng), rng) for _ in range(count)]
        # Edits ask for the motion at the very ends of a gap.
        made_up = [rng.choice((0.0, 1.0, 0.5, 0.5, *(rng.random() for _ in range(8)))) for _ in range(count)]
        overlaid = count // 4  # These real triplets get a scene's front layer, so the two must share a time.
        return {
            "real": torch.stack(triplets),
            "textures": torch.stack(textures),
            "captions": torch.stack([random_caption(self.crop, rng) for _ in range(2 * count)]),
            "time": torch.tensor([*times, *times[:overlaid], *made_up[overlaid:]]),
            "seed": rng.getrandbits(63),
        }

    def forward(
        self, real: torch.Tensor, textures: torch.Tensor, captions: torch.Tensor, time: torch.Tensor, seed: int
    ) -> torch.Tensor:
        count, overlaid = len(real), len(real) // 4
        with torch.no_grad(), torch.autocast(real.device.type, enabled=False):
            scenes = SceneMaker(seed, real.device).render(to_signal(textures), time[count:], self.crop)
            real = to_signal(real)
            real[:overlaid].lerp_(scenes.top_colours[:overlaid], scenes.top_cover[:overlaid])
            ink, cover = to_signal(captions[:, :3]), captions[:, 3:] / 255
            first, target, last = (frame.lerp(ink, cover) for frame in torch.cat([real, scenes.frames]).unbind(1))
        time = time.view(-1, 1, 1, 1)
        pair = self.warp.match(first, last)
        fields = self.warp.refine(pair, time)
        loss = picture_loss(blend_frames(pair.frames, fields[-1], time), target)
        for early in fields[:-1]:  # Each part should already give the right picture at its own size.
            frames, small_target = _pooled(pair.frames, like=early), _pooled(target, like=early)
            loss = loss + 0.2 * (blend_frames(frames, early, time) - small_target).abs().mean()
        if self.warp.overlays:
            loss = loss - _OVERLAY_WEIGHT * (cover**2 * functional.logsigmoid(fields[-1][:, 6:])).mean()
        return loss + _MOTION_WEIGHT * _motion_loss(pair, fields, scenes)

    def _real_triplet(self, rng: random.Random) -> tuple[torch.Tensor, float]:
        """Three crops, `(3, C, H, W)`, and the time of the middle one."""
        (gap,) = rng.choices(list(_GAPS), list(_GAPS.values()))
        frames, middle, gap = self.footage.triplet(gap, rng)
        # A steady pan, in whole pixels a frame, so that fixed cameras teach moving ones too.
        room = min(min(frames.shape[2:]) - self.crop, 32) // gap if rng.random() < 0.3 else 0
        pan = rng.randint(-room, room), rng.randint(-room, room)
        crops = (_panned_crops(frames, (0, middle, gap), pan, self.crop, rng) for _ in range(3))
        busiest = max(crops, key=lambda crop: int((crop[0][1, ::8, ::8].short() - crop[2][1, ::8, ::8]).abs().sum()))
        triplet = _augment(torch.stack(busiest), rng)
        return (triplet.flip(0), 1 - middle / gap) if rng.random() < 0.5 else (triplet, middle / gap)


def picture_loss(drawn: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    error = drawn - target
    loss = error.abs().mean() + 0.5 * (error.square().mean((1, 2, 3)) + 1e-5).sqrt().mean()
    # Real motion is uneven, so blur is the safest guess. Asking only for as much detail nearby counters that.
    for axis in (2, 3):
        detail = drawn.mean(1, keepdim=True).diff(dim=axis).abs() - target.mean(1, keepdim=True).diff(dim=axis).abs()
        loss = loss + _SHARPNESS_WEIGHT * functional.avg_pool2d(detail, 8).abs().mean()
    return loss


def _motion_loss(pair: FramePair, fields: list[torch.Tensor], scenes: Scenes) -> torch.Tensor:
    """On the made-up scenes, which are the second half of the batch."""
    at_first, between, at_last = scenes.motion.unbind(1)
    count, pixel = len(between), pixel_size(between)

    def distance(found: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        error = (found - _pooled(truth, like=found)) / pixel
        return (error.square().sum(1) + 0.01).sqrt().log1p().mean()  # Gentle on what no frame could reveal.

    both_ways = torch.cat([at_first, -at_last])
    matched = [distance(m.motion.unflatten(0, (2, -1))[:, count:].flatten(0, 1), both_ways) for m in pair.matches]
    refined = [(distance(f[count:, :2], between) + distance(f[count:, 2:4], between)) / 2 for f in fields]
    return torch.stack(matched).mean() + matched[-1] + torch.stack(refined).mean()


def _pooled(picture: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return functional.avg_pool2d(picture, picture.shape[-1] // like.shape[-1])


def _panned_crops(
    frames: torch.Tensor, steps: tuple[int, ...], pan: tuple[int, int], side: int, rng: random.Random
) -> list[torch.Tensor]:
    travels = (speed * steps[-1] for speed in pan)
    top, left = (
        rng.randint(max(-travel, 0), length - side - max(travel, 0))
        for travel, length in zip(travels, frames.shape[2:], strict=True)
    )
    corners = ((top + pan[0] * step, left + pan[1] * step) for step in steps)
    return [frame[:, y : y + side, x : x + side] for frame, (y, x) in zip(frames, corners, strict=True)]


def _random_crop(picture: torch.Tensor, side: int, rng: random.Random) -> torch.Tensor:
    return _panned_crops(picture[None], (0,), (0, 0), side, rng)[0]


def _augment(pictures: torch.Tensor, rng: random.Random) -> torch.Tensor:
    """Mirrored, turned, and with colours swapped or inverted, at random. `(..., C, H, W)` in uint8."""
    pictures = pictures.flip([axis for axis in (-1, -2) if rng.random() < 0.5])
    if rng.random() < 0.3:
        pictures = pictures.mT
    if rng.random() < 0.4:
        pictures = pictures[..., rng.sample(range(3), 3), :, :]
    return 255 - pictures if rng.random() < 0.15 else pictures
