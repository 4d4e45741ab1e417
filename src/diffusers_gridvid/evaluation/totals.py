"""Sums up the scores of a set of videos, and measures the set against the references."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

import torch

from .networks import BLOCK_FRAMES, Networks
from .scoring import Scored
from .statistics import InceptionScore, Moments, frechet_distance

_DINO_DISTANCES = {"dino_frame_distance": "frames", "dino_change_distance": "changes"}
_NEED_REFERENCES = {"fvd": "i3d", "block_fvd_16": "i3d", **dict.fromkeys(_DINO_DISTANCES, "dino")}
_NETWORK_OF = {
    "nearest_own_caption": "siglip",
    "siglip_similarity": "siglip",
    "clipsim": "clip",
    "subject_consistency": "dino",
    "inception_score": "c3d",
    **_NEED_REFERENCES,
}


@dataclass
class Summary:
    scores: dict[str, float] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)
    """Why each missing metric is missing."""
    notes: list[str] = field(default_factory=list)
    """What a metric had to leave out."""


class Totals:
    """What is kept of each video of a set."""

    def __init__(self) -> None:
        self.count = 0
        self._scores = defaultdict[str, list[float]](list)
        self._dino = defaultdict[str, Moments](Moments)
        self._inception = InceptionScore()
        self._blocks: list[torch.Tensor] = []
        self._looks: list[tuple[torch.Tensor, bytes]] = []
        # By their bytes, so that two captions which SigLIP cannot tell apart count as one.
        self._captions: dict[bytes, torch.Tensor] = {}

    def add(self, scored: Scored) -> None:
        self.count += 1
        features = scored.features
        for name, value in scored.scores.items():
            self._scores[name].append(value)
        for name in features.keys() & _DINO_DISTANCES.values():
            self._dino[name].add(features[name])
        if "classes" in features:
            self._inception.add(features["classes"])
        if "blocks" in features:
            self._blocks.append(features["blocks"].clone())  # A copy, so that its file is not kept mapped.
        if "look" in features:
            key = features["caption"].numpy().tobytes()
            self._captions[key] = features["caption"].clone()
            self._looks.append((features["look"].clone(), key))

    def own_scores(self, other: Totals) -> dict[str, float]:
        """The scores that need no references. `other` adds its captions, so that both sets choose among the same."""
        scores = {name: fmean(values) for name, values in self._scores.items()}
        if self._inception.count:
            scores["inception_score"] = self._inception.value
        captions = self._captions | other._captions
        if self._looks and len(captions) > 1:
            keys, texts = list(captions), torch.cat(list(captions.values()))
            scores["nearest_own_caption"] = fmean(
                keys[int((texts @ look[0]).argmax())] == own for look, own in self._looks
            )
            scores["nearest_by_chance"] = 1 / len(captions)
        return scores

    def summary(self, networks: Networks, reference: Totals) -> Summary:
        summary = Summary(self.own_scores(reference))
        for metric, name in _DINO_DISTANCES.items():
            if min(self._dino[name].count, reference._dino[name].count) > 1:
                summary.scores[metric] = frechet_distance(self._dino[name], reference._dino[name])
        if networks.i3d and reference.count:
            self._add_fvd(summary, reference)
        if networks.c3d and (short := self.count - self._inception.count):
            summary.notes.append(
                f"IS leaves out {short} of {self.count} videos, which are under {BLOCK_FRAMES} frames."
            )
        if networks.siglip and (bare := reference.count - len(reference._looks)):
            summary.notes.append(f"Text agreement leaves out {bare} of {reference.count} references: no caption.")
        for metric, network in _NETWORK_OF.items():
            if metric in summary.scores:
                continue
            if network in networks.missing:
                summary.not_run[metric] = networks.missing[network]
            elif metric in _NEED_REFERENCES and not reference.count:
                summary.not_run[metric] = "there are no --reference videos"
            elif metric == "nearest_own_caption":
                summary.not_run[metric] = "it needs at least two different captions"
            else:
                summary.not_run[metric] = "the videos are too few or too short"
        return summary

    def _add_fvd(self, summary: Summary, reference: Totals) -> None:
        """Block-FVD is the mean of one FVD for each place in time (section 4.2.2). FVD is the first of them."""
        places, distances = max(map(len, self._blocks), default=0), []
        for place in range(places):
            ours, theirs = self._moments_at(place), reference._moments_at(place)
            if min(ours.count, theirs.count) < 2:
                break
            distances.append(frechet_distance(ours, theirs))
        if distances:
            summary.scores |= {"fvd": distances[0], "block_fvd_16": fmean(distances)}
        if 0 < len(distances) < places:
            summary.notes.append(
                f"Block-FVD covers only the first {len(distances)} of {places} blocks: too few videos or references "
                "are longer."
            )
        for kind, totals in (("videos", self), ("references", reference)):
            totals._note_short(summary, "FVD", kind, 1)
            if len(distances) > 1:
                totals._note_short(summary, "Block-FVD's last block", kind, len(distances))

    def _note_short(self, summary: Summary, metric: str, kind: str, blocks: int) -> None:
        if short := self.count - sum(len(rows) >= blocks for rows in self._blocks):
            summary.notes.append(
                f"{metric} leaves out {short} of {self.count} {kind}, which are under {blocks * BLOCK_FRAMES} frames."
            )

    def _moments_at(self, place: int) -> Moments:
        moments = Moments()
        if rows := [blocks[place] for blocks in self._blocks if len(blocks) > place]:
            moments.add(torch.stack(rows))
        return moments
