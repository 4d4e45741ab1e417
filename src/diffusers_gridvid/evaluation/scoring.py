"""Scores one video at a time, and keeps each result on disk."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, islice
from pathlib import Path

import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file

from .. import __version__
from ..data.clip import Clip
from ..engine.frames import stack_frames
from ..media.files import replacing
from ..media.images import fit_frame
from . import pixels
from .networks import BLOCK_FRAMES, Networks

SCORES_FORMAT = 1
_DINO_EVERY = 4  # Lands on key, coarse and fine frames in turn.
_SIGLIP_EVERY = 8  # So does this, at half the cost.
_LARGEST_SIDE = 256


@dataclass
class Scored:
    """One video's own scores, and its features for the metrics that compare sets of videos."""

    scores: dict[str, float]
    features: dict[str, torch.Tensor]


def as_video(frames: Iterable[Image.Image]) -> torch.Tensor:
    return stack_frames(frames) / 255


def score_video(frames: Iterable[Image.Image], caption: str, networks: Networks) -> Scored:
    """Reads 16 frames at a time, so any length fits."""
    sums, features = defaultdict[str, list[tuple[float, int]]](list), defaultdict[str, list[torch.Tensor]](list)
    first, recent = None, None
    for block in _blocks(iter(frames)):
        first = block if first is None else first
        joined = block if recent is None else torch.cat([recent, block])
        behind = len(joined) - len(block)
        sums["sharpness"].append((pixels.sharpness(block), len(block)))
        for name, metric, reach in (("motion", pixels.motion, 1), ("flicker", pixels.flicker, 2)):
            if len(stretch := joined[max(behind - reach, 0) :]) > reach:
                sums[name].append((metric(stretch), len(stretch) - reach))
        recent = joined[-BLOCK_FRAMES:]
        if networks.dino:
            features["frames"].append(networks.dino.tokens(block[::_DINO_EVERY])[:, 0])
        if networks.siglip and caption:
            features["looks"].append(networks.siglip.embed_frames(block[::_SIGLIP_EVERY]))
        if networks.clip and caption:
            sums["clipsim"].append((networks.clip.similarity(block, caption).mean().item(), len(block)))
        if networks.i3d and len(block) == BLOCK_FRAMES:
            features["blocks"].append(networks.i3d(block))
    assert first is not None and recent is not None
    scores = {name: sum(value * n for value, n in parts) / sum(n for _, n in parts) for name, parts in sums.items()}
    scores["drift"] = pixels.colour_drift(first, recent)
    joined_features = {name: torch.cat(parts) for name, parts in features.items()}
    if (seen := joined_features.get("frames")) is not None and len(seen) > 1:
        joined_features["changes"] = seen.diff(dim=0)
        scores["subject_consistency"] = torch.cosine_similarity(seen[:1], seen[1:]).mean().item()
    if networks.siglip and caption:
        look, text = joined_features.pop("looks").mean(0, keepdim=True), networks.siglip.embed_caption(caption)
        joined_features |= {"look": look, "caption": text}
        scores["siglip_similarity"] = (look @ text.T).item()
    if networks.c3d and len(first) == BLOCK_FRAMES:
        joined_features["classes"] = networks.c3d(first)
    return Scored(scores, joined_features)


def _blocks(frames: Iterator[Image.Image]) -> Iterator[torch.Tensor]:
    size = None
    for block in batched(frames, BLOCK_FRAMES, strict=False):
        scale = min(1, _LARGEST_SIDE / min(block[0].size))
        size = size or (round(block[0].width * scale), round(block[0].height * scale))
        yield as_video(fit_frame(frame, size) for frame in block)


@dataclass(frozen=True)
class View:
    """How every video of an evaluation is read, so that their scores compare. `None` leaves each as it is."""

    fps: float | None = None
    frames: int | None = None
    size: tuple[int, int] | None = None

    def read(self, clip: Clip) -> Iterator[Image.Image]:
        frames = islice(clip.read(self.fps), self.frames)
        return (fit_frame(frame, self.size) if self.size else frame for frame in frames)


def score_clip(clip: Clip, view: View, networks: Networks, folder: Path) -> Scored:
    """The result is kept in `folder`, and reused while nothing that it depends on changes."""
    facts = (SCORES_FORMAT, __version__, clip.identity, clip.caption, networks.sources, networks.identities, view)
    path = folder / f"{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}.safetensors"
    if path.exists():
        with safe_open(path, "pt") as file:
            return Scored(json.loads(file.metadata()["scores"]), {key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    scored = score_video(view.read(clip), clip.caption, networks)
    with replacing(path) as draft:
        save_file(
            {key: rows.contiguous() for key, rows in scored.features.items()},
            draft,
            {"scores": json.dumps(scored.scores)},
        )
    return scored
