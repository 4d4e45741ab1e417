"""Measurements at the end of a run that the checkpoint stores: window settings, and what its VAE can represent."""

import random
from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch

from ..data.cache import read_shots
from ..data.clip import Clip, Rejection
from ..data.shots import ShotIndex, Span
from ..engine.frames import stack_frames, to_signal
from ..evaluation.pixels import sharpness
from ..pipelines.video import VideoPipeline
from .samples import cell_images

# (steps, image guidance), by rising cost in UNet calls.
_CANDIDATES = [(1, 1.0), (2, 1.0), (4, 1.0), (2, 1.5), (8, 1.0), (4, 1.5), (16, 1.0), (8, 1.5), (16, 1.5)]
_TOLERANCE, _FOOTAGE_MARGIN_DB = 0.1, 6


def measure_windows(pipe: VideoPipeline, shots: ShotIndex, gaps: int) -> tuple[dict[str, float], float]:
    """The cheapest settings whose in-betweens are as sharp as the key frames around them, and that ratio.

    If none are, the nearest. PSNR would not do: the blurry mean of all likely in-betweens scores best on it.
    """
    rng, ends, codec = random.Random(0), [], pipe.make_codec()
    for _ in range(gaps):
        shot = shots.pick(Span(9, 2), rng)
        start = rng.randrange(shot.length - 9 // shot.spacing)
        ends.append((shot.caption, cell_images(pipe, shots.read(shot, [start, start + 9 // shot.spacing]))))
    results = []
    for steps, guidance in _CANDIDATES:
        settings, between, keys = {"interpolation_steps": steps, "image_guidance_scale": guidance}, 0.0, 0.0
        # Text guidance at the same scale makes the image-only branch cancel, which saves a call a step.
        settings["interpolation_guidance_scale"] = guidance
        for caption, pair in ends:
            options: dict[str, Any] = {"prompt": caption, "generator": torch.Generator().manual_seed(0), **settings}
            video = pipe.interpolate(pair, 9, find_cuts=False, in_betweens="diffusion", output_type="latent", **options)
            with torch.no_grad():
                cells = torch.as_tensor(video.frames).unbind(2)
                levels = [sharpness(codec.decode(cell) / 2 + 0.5) for cell in cells]
            between, keys = between + sum(levels[1:-1]) / 8, keys + (levels[0] + levels[-1]) / 2
        results.append((settings, between / max(keys, 1e-9)))
        if abs(results[-1][1] - 1) <= _TOLERANCE:
            break
    return min(results, key=lambda result: abs(result[1] - 1))


@torch.no_grad()
def measure_footage_psnr(pipe: VideoPipeline, clips: Iterable[Clip | Rejection]) -> float:
    """Well below the VAE's worst on its own clips: footage that scores lower is from another world."""
    grid, codec = pipe.grid_config, pipe.make_codec()
    usable = (clip for clip in islice(clips, 64) if isinstance(clip, Clip))
    firsts = (next(next(read_shots(clip, grid.latent_aligned_size, grid.fps))) for clip in usable)
    worst = min(codec.round_trip_psnr(to_signal(stack_frames([frame]))) for frame in firsts)
    return round(worst - _FOOTAGE_MARGIN_DB, 1)
