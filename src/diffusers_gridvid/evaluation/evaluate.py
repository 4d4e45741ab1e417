"""`gridvid evaluate`: draw or find the videos, score them, and write the results."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from ..data.clip import Clip, Rejection
from ..data.sources import file_clip, find_clips
from ..media.files import replacing
from ..media.read import VideoError
from ..media.write import write_video
from ..sprites.judge import SpriteJudge
from ..sprites.world import SpriteWorld, Take, is_held_out
from . import pixels
from .in_betweens import score_in_betweens
from .networks import Networks
from .protocols import Protocol, rendered_clip, sprite_takes
from .report import write_report
from .scoring import SCORES_FORMAT, Totals, as_video, score_clip

_SPRITE_PROMPTS, _IN_BETWEEN_CLIPS, _SHOWN = 200, 14, 200


@dataclass
class Evaluation:
    """Everything in `output` is named after what it depends on, so a run resumes, and never reuses a stale result."""

    output: Path
    networks: Networks
    reference: Path | None = None
    limit: int | None = None
    """The most videos to score."""
    facts: dict[str, Any] = field(default_factory=dict)

    def score_folder(self, folder: Path, frames: int | None = None) -> dict[str, Any]:
        self.facts.update(videos=folder.resolve().name)
        return self._score(_usable(find_clips(folder)), self._reference_clips(), None, frames)

    def score_checkpoint(
        self, pipe: Any, prompts: list[str] | None, protocol: Protocol, world: SpriteWorld | None, **options: Any
    ) -> dict[str, Any]:
        """With a sprite `world` and no `prompts`, the prompts and the reference come from it, and a judge looks."""
        grid = pipe.grid_config
        takes = list(sprite_takes(world, self.limit or _SPRITE_PROMPTS)) if world and prompts is None else []
        prompts = [take.caption() for take in takes] or protocol.expand(prompts or [])[: self.limit]
        clips = self._draw(pipe, prompts, protocol.frames, options)
        if world and takes:
            truths: Iterable[Clip] = [rendered_clip(world, take, protocol.frames, grid.size) for take in takes]
            # The reference passes through the same encoder, so that compression counts against both alike.
            folder = self.output / "videos" / f"rendered-{protocol.frames}-{grid.width}x{grid.height}-{world.look[:12]}"
            references: Iterable[Clip] | None = [
                _keep(folder, number, clip.caption, grid.fps, partial(clip.read, None))
                for number, clip in enumerate(truths)
            ]
            judge, pairs = SpriteJudge(world), zip(tqdm(clips, "judging"), takes, strict=True)
            judged = {clip.name: _judge(judge, clip, take, grid.planner.stride) for clip, take in pairs}
        else:
            truths, references, judged = self._reference_clips() or (), self._reference_clips(), {}
        extra = {}
        if grid.side == 2 and grid.recipe != "stock":
            dino = self.networks.loaded.get("dino")
            extra = score_in_betweens(pipe, islice(truths, _IN_BETWEEN_CLIPS), dino, options)
        return self._score(clips, references, grid.fps, protocol.frames, judged, extra)

    def _draw(self, pipe: Any, prompts: list[str], frames: int, options: dict[str, Any]) -> list[Clip]:
        """Each prompt's video, with its number as the seed."""
        for prompt in prompts:
            pipe.check_prompt(prompt)
        self.facts.update(frames=frames, device=str(pipe.device), dtype=str(pipe.unet.dtype), **options)
        folder, clips = self.output / "videos" / _fingerprint(pipe, self.facts), []
        pipe.set_progress_bar_config(disable=True)
        for number, prompt in enumerate(tqdm(prompts, "drawing")):
            draw = partial(pipe.stream, prompt, frames, generator=torch.Generator().manual_seed(number), **options)
            clips.append(_keep(folder, number, prompt, pipe.grid_config.fps, draw))
        return clips

    def _reference_clips(self) -> Iterable[Clip] | None:
        return _usable(find_clips(self.reference, default_caption="")) if self.reference else None

    def _score(
        self,
        clips: Iterable[Clip],
        references: Iterable[Clip] | None,
        fps: float | None,
        frames: int | None,
        judged: dict[str, dict[str, float]] | None = None,
        extra: dict[str, float] | None = None,
    ) -> dict[str, Any]:
        totals, real, rows = Totals(), Totals(), list[dict[str, Any]]()
        for group, sums in ((islice(clips, self.limit), totals), (references or (), real)):
            for clip in tqdm(group, "scoring", unit=" videos"):
                try:
                    scored = score_clip(clip, self.networks, self.output / "scores", fps, frames)
                except VideoError as error:
                    tqdm.write(f"Skipped {clip.name}: {error.reason}")
                    continue
                if sums is totals:
                    scored.scores.update((judged or {}).get(clip.name, {}))
                    shown = self._playable(clip) if len(rows) < _SHOWN else None
                    rows.append({"name": clip.name, "caption": clip.caption, "video": shown, "scores": scored.scores})
                sums.add(scored)
        if not totals.count:
            raise ValueError("There is no captioned video to score.")
        scores, not_run = totals.summary(self.networks, real if real.count else None)
        results = {
            "format": SCORES_FORMAT,
            "settings": {**self.facts, "count": totals.count, "reference_count": real.count, **self.networks.sources},
            "scores": {**scores, **(extra or {})},
            "reference_scores": real.summary(self.networks)[0],
            "not_run": not_run,
            "videos": rows,
        }
        with replacing(self.output / "results.json") as draft:
            draft.write_text(json.dumps(results, indent=2))
        write_report(results, self.output / "report.html")
        return results

    def _playable(self, clip: Clip) -> str:
        """The clip's place under `output`. One from elsewhere is copied in as H.264, which every browser plays."""
        if clip.name.startswith("videos/") and (self.output / clip.name).exists():
            return clip.name
        folder = self.output / "videos" / hashlib.sha256(clip.identity.encode()).hexdigest()[:12]
        return _keep(folder, 0, clip.caption, 12, lambda: islice(clip.read(12), 240)).name


def claim_output(output: Path) -> None:
    if output.is_file() or (output.exists() and any(output.iterdir()) and not (output / "scores").is_dir()):
        raise FileExistsError(f"{output} holds something that is not an evaluation. Choose an empty or new folder.")
    (output / "scores").mkdir(parents=True, exist_ok=True)


def _usable(found: Iterable[Clip | Rejection]) -> Iterator[Clip]:
    for clip in found:
        if isinstance(clip, Clip):
            yield clip
        else:
            tqdm.write(f"Skipped {clip.name}: {clip.reason}")


def _keep(folder: Path, number: int, caption: str, fps: float, make: Callable[[], Iterable[Any]]) -> Clip:
    """The video at its place in `folder`, made only if it is not there yet."""
    path = folder / f"{number:05d}-{hashlib.sha256(caption.encode()).hexdigest()[:8]}.mp4"
    if not path.exists():
        draft = write_video(make(), path.with_name(f".{path.name}"), fps, overwrite=True)
        path.with_suffix(".txt").write_text(caption, encoding="utf-8")
        draft.replace(path)
    return file_clip(path, path.relative_to(folder.parents[1]).as_posix(), caption)


def _fingerprint(pipe: Any, facts: dict[str, Any]) -> str:
    digest = hashlib.sha256(
        json.dumps([facts, pipe.config["grid_config"], type(pipe.scheduler).__name__], sort_keys=True).encode()
    )
    for component in pipe.components.values():
        for weight in component.parameters() if isinstance(component, torch.nn.Module) else ():
            digest.update(weight.detach().flatten().view(torch.uint8).numpy(force=True).tobytes())
    return digest.hexdigest()[:12]


def _judge(judge: SpriteJudge, clip: Clip, take: Take, stride: int) -> dict[str, float]:
    frames = list(islice(clip.read(None), 28))
    verdict = judge(frames)
    scores = {f"{name}_right": float(value == getattr(take, name)) for name, value in verdict._asdict().items()}
    if is_held_out(take.subject, take.motion, take.scene):
        scores["all_right_on_unseen"] = min(scores.values())
    if len(frames) == 28 and stride > 1:
        levels = [pixels.sharpness(as_video([frame])) for frame in frames]
        scores["in_between_sharpness"] = (sum(levels) - sum(levels[::9])) / 24 / (sum(levels[::9]) / 4)
    return scores
