"""In-betweens drawn from true frames, beside a cross-fade and FFmpeg's motion-compensated `minterpolate`."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..data.clip import Clip
from ..media.images import fit_frame
from . import pixels
from .scoring import as_video

# role: (the stride of the frames given, the frames scored)
_LEVELS = {"coarse": (9, [f for f in range(3, 27, 3) if f % 9]), "fine": (3, [f for f in range(27) if f % 3])}


def cross_fade(frames: list[Image.Image], factor: int) -> list[Image.Image]:
    return [
        Image.blend(frames[i // factor], frames[i // factor + 1], i % factor / factor)
        for i in range((len(frames) - 1) * factor)
    ]


def minterpolate(frames: list[Image.Image], factor: int) -> list[Image.Image]:
    import av.filter

    graph, (width, height) = av.filter.Graph(), frames[0].size
    source = graph.add_buffer(width=width, height=height, format="yuv444p", time_base=Fraction(1))  # type: ignore[arg-type]
    graph.link_nodes(source, graph.add("minterpolate", f"fps={factor}:scd=none"), graph.add("buffersink")).configure()
    output = []
    for number, image in enumerate([*frames, frames[-1], frames[-1]]):  # The filter never yields its last two gaps.
        frame = av.VideoFrame.from_ndarray(np.asarray(image), format="rgb24").reformat(format="yuv444p")
        frame.pts, frame.time_base = number, Fraction(1)
        graph.push(frame)
        try:
            while True:
                output.append(graph.pull().to_image())  # type: ignore[union-attr]
        except av.BlockingIOError:
            continue
    return output[: (len(frames) - 1) * factor]


def score_in_betweens(pipe: Any, clips: Iterable[Clip], dino: Any, options: dict[str, Any]) -> dict[str, float]:
    """Means over those of `clips` that have 28 frames. Also the VAE's own scores, which bound the model's."""
    results, grid, canvas = defaultdict[str, list[float]](list), pipe.grid_config, pipe.make_codec()
    for clip in clips:
        frames = [fit_frame(frame, grid.size) for frame in islice(clip.read(grid.fps), 28)]
        if len(frames) < 28:
            continue
        for role, (stride, scored) in _LEVELS.items():
            given, truth = frames[::stride], as_video(frames[index] for index in scored)
            generator = torch.Generator().manual_seed(0)
            drawn = pipe.interpolate(
                given, stride, prompt=clip.caption, find_cuts=False, generator=generator, **options
            )
            methods = {
                "model": drawn.frames[0],
                "cross_fade": cross_fade(given, stride),
                "minterpolate": minterpolate(given, stride),
            }
            true_tokens = dino.tokens(truth[::3]) if dino else None
            for method, video in methods.items():
                guess = as_video(video[index] for index in scored)
                results[f"{role}_psnr_{method}"].append(pixels.psnr(guess, truth))
                if dino:
                    results[f"{role}_perceptual_{method}"].append(dino.distance(dino.tokens(guess[::3]), true_tokens))
        if grid.recipe == "fast":
            with torch.no_grad():
                sample = as_video(frames[::4])
                again = canvas.decode(canvas.encode(sample * 2 - 1)).cpu() / 2 + 0.5
            results["vae_psnr"].append(pixels.psnr(again, sample))
            if dino:
                results["vae_perceptual"].append(dino.distance(dino.tokens(again), dino.tokens(sample)))
    return {name: fmean(values) for name, values in sorted(results.items())}
