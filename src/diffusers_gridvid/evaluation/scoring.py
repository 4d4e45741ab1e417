"""Scores one video at a time, keeps each result on disk, and sums them up."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file

from ..data.clip import Clip
from ..engine.frames import stack_frames
from ..media.files import replacing
from ..media.images import fit_frame
from . import pixels
from .networks import CLIP_FRAMES, Networks
from .statistics import InceptionScore, Moments, frechet_distance

SCORES_FORMAT = 1
_DINO_EVERY = 4  # Lands on key, coarse and fine frames in turn.
_LARGEST_SIDE = 256
# metric: (network, the features that it compares with the reference's)
_DISTANCES = {
    "fvd": ("i3d", "first_block"),
    "block_fvd_16": ("i3d", "blocks"),
    "dino_frame_distance": ("dino", "frames"),
    "dino_change_distance": ("dino", "changes"),
}


@dataclass
class Scored:
    scores: dict[str, float]
    features: dict[str, torch.Tensor]


def as_video(frames: Iterable[Image.Image]) -> torch.Tensor:
    return stack_frames(frames) / 255


def score_video(frames: Iterable[Image.Image], caption: str, networks: Networks) -> Scored:
    """Reads 16 frames at a time, so any length fits."""
    sums, features = defaultdict[str, list[tuple[float, int]]](list), defaultdict[str, list[torch.Tensor]](list)
    loaded, first, recent = networks.loaded, None, None
    for block in _blocks(iter(frames)):
        first = block if first is None else first
        joined = block if recent is None else torch.cat([recent, block])
        behind = len(joined) - len(block)
        sums["sharpness"].append((pixels.sharpness(block), len(block)))
        for name, metric, reach in (("motion", pixels.motion, 1), ("flicker", pixels.flicker, 2)):
            if len(stretch := joined[max(behind - reach, 0) :]) > reach:
                sums[name].append((metric(stretch), len(stretch) - reach))
        recent = joined[-CLIP_FRAMES:]
        if "dino" in loaded:
            features["frames"].append(loaded["dino"].tokens(block[::_DINO_EVERY])[:, 0])
        if "clip" in loaded:
            sums["clipsim"].append((loaded["clip"].similarity(block, caption).mean().item(), len(block)))
        if "i3d" in loaded and len(block) == CLIP_FRAMES:
            features["blocks"].append(loaded["i3d"](block))
    assert first is not None and recent is not None
    scores = {name: sum(value * n for value, n in parts) / sum(n for _, n in parts) for name, parts in sums.items()}
    scores["drift"] = pixels.colour_drift(first, recent)
    joined_features = {name: torch.cat(parts) for name, parts in features.items()}
    if len(seen := joined_features.get("frames", ())) > 1:
        joined_features["changes"] = torch.diff(seen, dim=0)  # type: ignore[arg-type]
        scores["subject_consistency"] = torch.cosine_similarity(seen[:1], seen[1:]).mean().item()  # type: ignore[arg-type]
    if "blocks" in joined_features:
        joined_features["first_block"] = joined_features["blocks"][:1].clone()
    if "c3d" in loaded and len(first) == CLIP_FRAMES:
        joined_features["classes"] = loaded["c3d"](first)
    return Scored(scores, joined_features)


def _blocks(frames: Iterator[Image.Image]) -> Iterator[torch.Tensor]:
    size = None
    while block := list(islice(frames, CLIP_FRAMES)):
        scale = min(1, _LARGEST_SIDE / min(block[0].size))
        size = size or (round(block[0].width * scale), round(block[0].height * scale))
        yield as_video(fit_frame(frame, size) for frame in block)


def score_clip(clip: Clip, networks: Networks, folder: Path, fps: float | None, limit: int | None) -> Scored:
    """Its first `limit` frames. The result is kept in `folder`, and reused while nothing that it depends on changes."""
    facts = (SCORES_FORMAT, clip.identity, clip.caption, networks.sources, fps, limit)
    path = folder / f"{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}.safetensors"
    if path.exists():
        with safe_open(path, "pt") as file:
            return Scored(json.loads(file.metadata()["scores"]), {key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    scored = score_video(islice(clip.read(fps), limit), clip.caption, networks)
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        save_file(
            {key: rows.contiguous() for key, rows in scored.features.items()},
            draft,
            {"scores": json.dumps(scored.scores)},
        )
    return scored


class Totals:
    """Running sums over a set of videos."""

    def __init__(self) -> None:
        self.count = 0
        self._means: dict[str, Moments] = defaultdict(Moments)
        self._features: dict[str, Moments] = defaultdict(Moments)
        self._inception = InceptionScore()

    def add(self, scored: Scored) -> None:
        self.count += 1
        for name, value in scored.scores.items():
            self._means[name].add(torch.tensor([[value]], dtype=torch.float64))
        for name, rows in scored.features.items():
            (self._inception if name == "classes" else self._features[name]).add(rows)

    def summary(self, networks: Networks, reference: "Totals | None" = None) -> tuple[dict[str, Any], dict[str, str]]:
        """The scores, and the reason for each metric that was not run."""
        scores = {name: moments.mean.item() for name, moments in self._means.items()}
        if self._inception.count:
            scores["inception_score"] = self._inception.value
        for metric, (_, name) in _DISTANCES.items():
            if reference and min(self._features[name].count, reference._features[name].count) > 1:
                scores[metric] = frechet_distance(self._features[name], reference._features[name])
        owners = {"clipsim": "clip", "subject_consistency": "dino", "inception_score": "c3d"}
        owners |= {metric: network for metric, (network, _) in _DISTANCES.items()}

        def reason(metric: str) -> str:
            lacking = "there are no --reference videos" if metric in _DISTANCES and not reference else None
            return networks.missing.get(owners[metric]) or lacking or "the videos are too few or too short"

        return scores, {metric: reason(metric) for metric in owners if metric not in scores}
