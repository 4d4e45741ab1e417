"""Evaluates a checkpoint of the sprite world: its prompts, its true clips, and the judge's scores."""

from itertools import islice
from statistics import fmean

from PIL import Image

from ..data.clip import Clip
from ..evaluation import pixels
from ..evaluation.metrics import HIGHER, NEAR_ONE, Metric
from ..evaluation.protocols import Suite
from ..evaluation.scoring import as_video
from .judge import SpriteJudge
from .takes import rendered_clip, sprite_takes
from .world import SpriteWorld, Take, is_held_out

_JUDGED_FRAMES, _KEY_STRIDE = 28, 9
JUDGE_METRICS = {
    "subject_right": Metric("Subject right", "share of videos", HIGHER, ".1%"),
    "motion_right": Metric("Motion right", "share of videos", HIGHER, ".1%"),
    "scene_right": Metric("Scene right", "share of videos", HIGHER, ".1%"),
    "all_right_on_unseen": Metric("All right, if kept out of training", "share of those videos", HIGHER, ".1%"),
    "in_between_sharpness": Metric("In-betweens' sharpness", "over the key frames'", NEAR_ONE),
}


def sprite_suite(world: SpriteWorld, count: int, frames: int, size: tuple[int, int], has_in_betweens: bool) -> Suite:
    takes, judge = list(sprite_takes(world, count)), SpriteJudge(world)

    def score(number: int, clip: Clip) -> dict[str, float]:
        video = list(islice(clip.read(None), _JUDGED_FRAMES))
        scores = _judge(judge, video, takes[number])
        if has_in_betweens and len(video) == _JUDGED_FRAMES:
            scores |= _in_between_sharpness(video)
        return scores

    clips = [rendered_clip(world, take, frames, size) for take in takes]
    prompts = [take.caption() for take in takes]
    return Suite(prompts, frames, clips.copy, is_rendered=True, judge=score, judge_metrics=JUDGE_METRICS)


def _judge(judge: SpriteJudge, video: list[Image.Image], take: Take) -> dict[str, float]:
    scores = {f"{name}_right": float(value == getattr(take, name)) for name, value in judge(video)._asdict().items()}
    if is_held_out(take.subject, take.motion, take.scene):
        scores["all_right_on_unseen"] = min(scores.values())
    return scores


def _in_between_sharpness(video: list[Image.Image]) -> dict[str, float]:
    levels = [pixels.sharpness(as_video([frame])) for frame in video]
    keys = fmean(levels[::_KEY_STRIDE])
    between = fmean(level for number, level in enumerate(levels) if number % _KEY_STRIDE)
    return {"in_between_sharpness": between / keys} if keys else {}
