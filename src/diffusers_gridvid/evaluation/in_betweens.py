"""Hides frames of true clips, has them drawn again, and compares: the checkpoint beside two baselines."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from statistics import fmean, median

import torch
from diffusers import DiffusionPipeline
from PIL import Image

from ..data.clip import Clip
from ..media.read import VideoError
from . import pixels
from .baselines import MINTERPOLATE_LEAST_SIDE, cross_fade, minterpolate
from .networks import Dino
from .scoring import View, as_video

Frames = list[Image.Image]
Options = Mapping[str, object]
"""Keywords for a pipeline's call."""

TRUE_FRAMES = 28
_MOST_CLIPS = 14
# The stride of the frames that are given: the frames that each level scores.
_LEVELS = {
    9: {"whole": [f for f in range(27) if f % 9], "coarse": [f for f in range(3, 27, 3) if f % 9]},
    3: {"fine": [f for f in range(27) if f % 3]},
}


def score_in_betweens(
    pipe: DiffusionPipeline, clips: Iterable[Clip], dino: Dino | None, methods: Mapping[str, Options]
) -> dict[str, float]:
    """Scores named LEVEL_METRIC_METHOD, over the first 14 of `clips` that have 28 frames, or none if none has.

    `methods` names each way in which `pipe` is to draw. The VAE's own scores are given too, since they bound diffusion.
    """
    results, grid, count = defaultdict[str, list[float]](list), pipe.grid_config, 0
    for clip in clips:
        try:
            frames = list(View(grid.fps, TRUE_FRAMES, grid.size).read(clip))
        except VideoError:  # Scoring the references names it.
            continue
        if len(frames) < TRUE_FRAMES:
            continue
        fillers: dict[str, Callable[[Frames, int], Frames]] = {
            name: partial(_draw, pipe, clip.caption, options) for name, options in methods.items()
        }
        fillers["cross_fade"] = cross_fade
        if min(grid.size) >= MINTERPOLATE_LEAST_SIDE:
            fillers["minterpolate"] = minterpolate
        scores = _compare(frames, fillers, dino)
        if grid.size == grid.latent_aligned_size:
            scores |= _round_trip(pipe, as_video(frames[::4]), dino)
        for name, value in scores.items():
            results[name].append(value)
        count += 1
        if count == _MOST_CLIPS:
            break
    # The first call also warms up, so times take the median.
    means = {name: (median if "_seconds_" in name else fmean)(values) for name, values in sorted(results.items())}
    return {**means, "in_between_clips": count} if count else {}


def _draw(pipe: DiffusionPipeline, caption: str, options: Options, given: Frames, factor: int) -> Frames:
    generator = torch.Generator().manual_seed(0)
    return pipe.interpolate(
        given, factor, prompt=caption, find_cuts=False, find_repeats=False, generator=generator, **options
    ).frames[0]


def _compare(
    frames: Frames, fillers: Mapping[str, Callable[[Frames, int], Frames]], dino: Dino | None
) -> dict[str, float]:
    truth = as_video(frames)
    scores = {"whole_flicker_truth": pixels.flicker(truth)}
    for stride, levels in _LEVELS.items():
        videos = {}
        for method, fill in fillers.items():
            start = time.perf_counter()
            filled = fill(frames[::stride], stride)
            seconds = time.perf_counter() - start
            videos[method] = as_video(filled)
            if "whole" in levels:
                scores[f"whole_seconds_{method}"] = seconds / len(levels["whole"])
                scores[f"whole_flicker_{method}"] = pixels.flicker(videos[method])
        for level, hidden in levels.items():
            seen = hidden[:: 5 if level == "whole" else 3]  # A few frames, at every distance from a given one.
            true_tokens = dino.tokens(truth[seen]) if dino else None
            for method, video in videos.items():
                scores[f"{level}_psnr_{method}"] = pixels.psnr(video[hidden], truth[hidden])
                if dino and true_tokens is not None:
                    scores[f"{level}_perceptual_{method}"] = dino.distance(dino.tokens(video[seen]), true_tokens)
                if level == "whole":
                    scores[f"whole_colour_{method}"] = pixels.colour_error(video[hidden], truth[hidden])
                    if true_sharpness := pixels.sharpness(truth[hidden]):
                        scores[f"whole_sharpness_{method}"] = pixels.sharpness(video[hidden]) / true_sharpness
    return scores


@torch.no_grad()
def _round_trip(pipe: DiffusionPipeline, video: torch.Tensor, dino: Dino | None) -> dict[str, float]:
    codec = pipe.make_codec()
    again = codec.decode(codec.encode(video * 2 - 1)).cpu() / 2 + 0.5
    scores = {"vae_psnr": pixels.psnr(again, video)}
    if dino:
        scores["vae_perceptual"] = dino.distance(dino.tokens(again), dino.tokens(video))
    return scores
