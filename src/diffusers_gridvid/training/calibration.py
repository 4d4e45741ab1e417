"""Measurements at the end of a run that the checkpoint stores: what draws its in-betweens, and what its VAE knows."""

import random
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import torch

from ..data.cache import read_shots
from ..data.clip import Clip, Rejection
from ..data.shots import ShotIndex, Span
from ..engine.frames import Frame, stack_frames, to_images, to_signal
from ..evaluation import pixels
from ..evaluation.networks import DEFAULT_SOURCES, Dino
from ..evaluation.scoring import as_video
from ..grid.steps import window
from ..pipelines.video import VideoPipeline
from .config import TrainConfig

# (steps, image guidance), by rising cost in UNet calls.
_CANDIDATES = [(1, 1.0), (2, 1.0), (4, 1.0), (2, 1.5), (8, 1.0), (4, 1.5), (16, 1.0), (8, 1.5), (16, 1.5)]
_NEAR_BEST, _VISIBLE_LEVELS, _FOOTAGE_MARGIN_DB = 1.1, 2, 7.5


class Gap(NamedTuple):
    """Four true frames, `stride` apart, of which the middle two are to be drawn."""

    caption: str
    stride: int
    cells: torch.Tensor
    video: torch.Tensor
    """As the VAE decodes them, from 0 to 1."""
    tokens: torch.Tensor | None
    """The judge's view of the middle two."""


class Score(NamedTuple):
    distance: float
    colour: float
    flicker: float

    def looks_steady_beside(self, other: Score) -> bool:
        return max(self.colour - other.colour, self.flicker - other.flicker) <= _VISIBLE_LEVELS

    def beats(self, other: Score) -> bool:
        return self.looks_steady_beside(other) and self.distance < other.distance

    def __str__(self) -> str:
        return f"distance {self.distance:.3f}, colour error {self.colour:.1f} and flicker {self.flicker:.1f}"


def choose_candidate(scores: list[Score], warp: Score) -> int:
    """The first that is nearly as close to the truth as any. Those that pulse or burn colours count only if all do."""
    steady = [score for score in scores if score.looks_steady_beside(warp)]
    if not steady:
        return scores.index(min(scores, key=lambda score: score.colour + score.flicker))
    best = min(score.distance for score in steady)
    return scores.index(next(score for score in steady if score.distance <= _NEAR_BEST * best))


@torch.no_grad()
def measure_in_betweens(
    pipe: VideoPipeline, shots: ShotIndex, config: TrainConfig
) -> tuple[dict[str, float | str], str]:
    """The window settings and `in_betweens` that redraw hidden frames best, against the warp, and the evidence."""
    judge = _load_judge(config.judge, pipe.device)
    coarse, fine = (_pick_gaps(pipe, shots, stride, config.calibration_gaps, judge) for stride in (3, 1))
    # Text guidance at the same scale makes the image-only branch cancel, which saves a call a step.
    candidates: list[dict[str, float | str]] = [
        {"interpolation_steps": steps, "image_guidance_scale": guidance, "interpolation_guidance_scale": guidance}
        for steps, guidance in _CANDIDATES
    ]
    warp = _score(partial(_draw_warped, pipe), coarse, judge)
    scores = [_score(partial(_draw_window, pipe, settings), coarse, judge) for settings in candidates]
    chosen = choose_candidate(scores, warp)
    settings, kind = candidates[chosen], "mixed" if scores[chosen].beats(warp) else "warp"
    if kind == "mixed" and fine:
        drawn = _score(partial(_draw_window, pipe, settings), fine, judge)
        kind = "diffusion" if drawn.beats(_score(partial(_draw_warped, pipe), fine, judge)) else "mixed"
    findings = (
        f"across {len(coarse)} gap(s) between key frames, windows of {settings['interpolation_steps']} step(s) at "
        f"guidance {settings['image_guidance_scale']} have {scores[chosen]}. The warp has {warp}. Distance is "
        f"{'perceptual' if judge else 'between pixels, since no perceptual network was loaded'}, and lower is better. "
        f'So in_betweens="{kind}" did best.'
    )
    return {**settings, "in_betweens": kind}, findings


def _load_judge(source: str | None, device: torch.device) -> Dino | None:
    try:
        return None if source == "none" else Dino(source or str(DEFAULT_SOURCES["dino"]), device)
    except OSError:  # The findings say so. A finished run must not fail for want of a download.
        return None


def _pick_gaps(pipe: VideoPipeline, shots: ShotIndex, stride: int, count: int, judge: Dino | None) -> list[Gap]:
    rng, codec, gaps, span = random.Random(0), pipe.make_codec(), [], Span(stride, 4)
    for _ in range(count if shots.count(span) else 0):
        shot = shots.pick(span, rng)
        leap = stride // shot.spacing
        start = rng.randrange(shot.length - 3 * leap)
        cells = shots.read(shot, range(start, start + 4 * leap, leap)).to(pipe.device)
        video = codec.decode(cells).cpu() / 2 + 0.5
        gaps.append(Gap(shot.caption, stride, cells, video, judge.tokens(video[1:3]) if judge else None))
    return gaps


def _score(draw: Callable[[Gap], torch.Tensor], gaps: list[Gap], judge: Dino | None) -> Score:
    scores = []
    for gap in gaps:
        drawn, truth = draw(gap), gap.video[1:3]
        if judge and gap.tokens is not None:
            distance = judge.distance(judge.tokens(drawn), gap.tokens)
        else:
            distance = (drawn - truth).abs().mean().item()
        # True motion flickers too at this stride, and a blend never does, so only the excess counts.
        excess = pixels.flicker(torch.cat([gap.video[:1], drawn, gap.video[3:]])) - pixels.flicker(gap.video)
        scores.append(Score(distance, pixels.colour_error(drawn, truth), max(excess, 0)))
    return Score(*map(fmean, zip(*scores, strict=True)))


def _draw_warped(pipe: VideoPipeline, gap: Gap) -> torch.Tensor:
    ends = to_images(gap.video[[0, 3]] * 2 - 1)
    return as_video(pipe.interpolate(ends, 3, find_cuts=False, find_repeats=False).frames[0][1:3])


def _draw_window(pipe: VideoPipeline, settings: dict[str, float | str], gap: Gap) -> torch.Tensor:
    """From the ends' latents, as in generation. Given as pictures, they would pass through the VAE a second time."""
    call = pipe._start_call(gap.caption, {"generator": torch.Generator().manual_seed(0), **settings})
    step = window(0, gap.stride, 3)
    ends = {step.frames[cell]: Frame(call.codec, cell=gap.cells[cell][None]) for cell in step.known}
    drawn = pipe.recipe.make_drawers(call, pipe._networks("default"))[step.role].draw(step, ends)
    return torch.cat([frame.pixels for frame in drawn]).cpu() / 2 + 0.5


@torch.no_grad()
def measure_footage_psnr(pipe: VideoPipeline, clips: Iterable[Clip | Rejection]) -> float:
    """Well below the VAE's scores on the hardest of its own clips: footage that scores lower is from another world."""
    grid, codec = pipe.grid_config, pipe.make_codec()
    usable = (clip for clip in islice(clips, 64) if isinstance(clip, Clip))
    firsts = (next(next(read_shots(clip, grid.latent_aligned_size, grid.fps))) for clip in usable)
    scores = sorted(codec.round_trip_psnr(to_signal(stack_frames([frame]))) for frame in firsts)
    return round(scores[len(scores) // 8] - _FOOTAGE_MARGIN_DB, 1)  # The very worst is a matter of luck.
