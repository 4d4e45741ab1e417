"""Evaluates a checkpoint of the sprite world: its prompts, its true clips, and the judge's scores."""

from collections.abc import Iterator
from itertools import islice
from statistics import fmean

from PIL import Image

from ..data.clip import Clip
from ..evaluation import pixels
from ..evaluation.metrics import HIGHER, NEAR_ONE, Metric
from ..evaluation.protocols import Suite
from ..evaluation.scoring import as_video
from ..grid.steps import KEY_STRIDE
from ..media.images import fit_frame
from .judge import SpriteJudge, is_steady, verdict
from .takes import OPENING_FRAMES, Take, is_held_out, sprite_takes
from .world import SpriteWorld

JUDGE_METRICS = {
    "subject_right": Metric("Subject right", "share of videos", HIGHER, ".1%"),
    "motion_right": Metric("Motion right", "share of videos", HIGHER, ".1%"),
    "scene_right": Metric("Scene right", "share of videos", HIGHER, ".1%"),
    "steady_path": Metric("Steady path", "share of videos", HIGHER, ".1%"),
    "all_right_on_unseen": Metric("All right, if kept out of training", "share of those videos", HIGHER, ".1%"),
    "in_between_sharpness": Metric("In-betweens' sharpness", "over the key frames'", NEAR_ONE),
}


def sprite_suite(world: SpriteWorld, count: int, frames: int, size: tuple[int, int], has_in_betweens: bool) -> Suite:
    takes, judge = list(sprite_takes(world.tiles, count)), SpriteJudge(world)

    def score(number: int, clip: Clip) -> dict[str, float]:
        video = list(islice(clip.read(None), OPENING_FRAMES))
        scores = _judge(judge, video, takes[number])
        if has_in_betweens and len(video) == OPENING_FRAMES:
            scores |= _in_between_sharpness(video)
        return scores

    clips = [rendered_clip(world, take, frames, size) for take in takes]
    prompts = [take.caption() for take in takes]
    return Suite(prompts, frames, clips.copy, is_rendered=True, judge=score, judge_metrics=JUDGE_METRICS)


def rendered_clip(world: SpriteWorld, take: Take, frames: int, size: tuple[int, int]) -> Clip:
    """One of the videos that a perfect model would draw for the take's caption."""

    def read(fps: float | None) -> Iterator[Image.Image]:
        return (fit_frame(world.render(take, frame), size) for frame in range(frames))

    identity = f"{world.look} {take.caption()} {size} {[take.pose(frame) for frame in range(frames)]}"
    return Clip(take.caption(), take.caption(), identity, read)


def _judge(judge: SpriteJudge, video: list[Image.Image], take: Take) -> dict[str, float]:
    watched = judge.watch(video)
    found = verdict(watched)._asdict()
    scores = {f"{name}_right": float(value == getattr(take, name)) for name, value in found.items()}
    if is_held_out(take.subject, take.motion, take.scene):
        scores["all_right_on_unseen"] = min(scores.values())
    if len(watched) == OPENING_FRAMES:
        scores["steady_path"] = float(is_steady(watched))
    return scores


def _in_between_sharpness(video: list[Image.Image]) -> dict[str, float]:
    levels = [pixels.sharpness(as_video([frame])) for frame in video]
    keys = fmean(levels[::KEY_STRIDE])
    between = fmean(level for number, level in enumerate(levels) if number % KEY_STRIDE)
    return {"in_between_sharpness": between / keys} if keys else {}
