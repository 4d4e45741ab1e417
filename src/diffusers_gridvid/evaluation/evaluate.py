"""`gridvid evaluate`: draw or find the videos, score them, and write the results."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from diffusers import DiffusionPipeline
from PIL import Image
from tqdm.auto import tqdm

from .. import __version__
from ..data.clip import Clip, Rejection, file_identity
from ..data.sources import file_clip
from ..media.files import replacing
from ..media.read import VideoError
from .in_betweens import TRUE_FRAMES, Options, score_in_betweens
from .networks import Networks
from .output import RESULTS_FORMAT, Results, VideoRow, digest, find_videos, keep_video
from .protocols import Suite
from .report import write_report
from .scoring import Scored, View, score_clip
from .totals import Summary, Totals

_SHOWN, _SHOWN_FPS, _SHOWN_FRAMES = 200, 12, 240


@dataclass(frozen=True)
class Team:
    """The processes that share an evaluation. Each draws and scores its share, and the first then sums up."""

    rank: int = 0
    size: int = 1
    wait: Callable[[], None] = lambda: None

    def share[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        return islice(items, self.rank, None, self.size)


@dataclass
class Evaluation:
    """Everything in `output` is named after what it depends on, so a run resumes, and never reuses a stale result."""

    output: Path
    networks: Networks
    name: str
    """Of the model or folder, for the report."""
    team: Team = Team()
    _skipped: dict[str, str] = field(default_factory=dict)

    def usable(self, found: Iterable[Clip | Rejection]) -> Iterator[Clip]:
        for clip in found:
            if isinstance(clip, Clip):
                yield clip
            else:
                self._skip(clip.name, clip.reason)

    def score_folder(
        self, folder: Path, references: Callable[[], Iterable[Clip]], frames: int | None, limit: int | None
    ) -> Results | None:
        """Only the team's first process gets the results."""

        def clips() -> Iterator[Clip]:
            found = (
                Rejection(clip.name, "it has no caption.") if isinstance(clip, Clip) and not clip.caption else clip
                for clip in find_videos(folder)
            )
            return islice(self.usable(found), limit)

        view = View(frames=frames)
        if not self._score_shares(view, clips, references):
            return None
        return self._sum_up(clips(), Suite([], references=references), view, {"videos": self.name}, Summary())

    def score_checkpoint(
        self, pipe: DiffusionPipeline, suite: Suite, options: Options, in_betweens: Sequence[str] = ()
    ) -> Results | None:
        """Only the team's first process gets the results.

        Args:
            options: Keywords for every call of `pipe`.
            in_betweens: The kinds to compare on the references. The first also draws the videos.
        """
        grid = pipe.grid_config
        methods: dict[str, Options] = {kind: {**options, "in_betweens": kind} for kind in in_betweens}
        if not methods:  # Named, because `interpolate` does not default to the checkpoint's own kind.
            methods["model"] = {"in_betweens": pipe.sampling(options.get("preset", "default")).in_betweens, **options}
        drawing = next(iter(methods.values()))
        facts = {"frames": suite.frames, "device": pipe.device.type, "dtype": str(pipe.unet.dtype), **drawing}
        folder = self.output / "videos" / _fingerprint(pipe, facts)
        pipe.set_progress_bar_config(disable=True)

        def draw(number: int, prompt: str, options: Options = drawing) -> Iterable[Image.Image]:
            return pipe.stream(prompt, suite.frames, generator=torch.Generator().manual_seed(number), **options)

        # A stream checks its request at once and draws nothing yet, so every refusal comes before any work.
        for prompt in dict.fromkeys(suite.prompts):
            draw(0, prompt)
        for method in methods.values():
            draw(0, suite.prompts[0], method)
        jobs = [
            (folder / f"{number:05d}-{digest(prompt)}.mp4", prompt, partial(draw, number, prompt))
            for number, prompt in enumerate(suite.prompts)
        ]
        clips = self._keep_all("drawing", jobs, grid.fps)
        truths = suite.references
        if suite.is_rendered:
            jobs = [
                (
                    self.output / "videos" / "rendered-clips" / f"{digest(clip.identity, grid.fps)}.mp4",
                    clip.caption,
                    partial(clip.read, None),
                )
                for clip in truths()
            ]
            suite = replace(suite, references=self._keep_all("rendering", jobs, grid.fps).copy)
        view = View(grid.fps, suite.frames, grid.size)
        if not self._score_shares(view, clips.copy, suite.references):
            return None
        settings = {"model": self.name, "size": f"{grid.width}x{grid.height}", "fps": grid.fps, **facts}
        return self._sum_up(clips, suite, view, settings, self._score_in_betweens(pipe, truths(), methods))

    def _keep_all(
        self, title: str, jobs: Sequence[tuple[Path, str, Callable[[], Iterable[Image.Image]]]], fps: float
    ) -> list[Clip]:
        """Each job is a video's path, its caption, and what makes its frames."""
        for path, caption, make in tqdm(list(self.team.share(jobs)), title, disable=self.team.rank > 0):
            keep_video(path, caption, fps, make)
        self.team.wait()
        return [file_clip(path, path.relative_to(self.output).as_posix(), caption) for path, caption, _ in jobs]

    def _score_shares(self, view: View, *groups: Callable[[], Iterable[Clip]]) -> bool:
        """Leave every score on disk, and say whether this process is the one to sum them up."""
        if self.team.size > 1:
            for group in groups:
                for _ in self._score_each(self.team.share(group()), view):
                    pass
            self.team.wait()
        return self.team.rank == 0

    def _score_each(self, clips: Iterable[Clip], view: View) -> Iterator[tuple[int, Clip, Scored]]:
        for number, clip in enumerate(tqdm(clips, "scoring", unit=" videos", disable=self.team.rank > 0)):
            try:
                yield number, clip, score_clip(clip, view, self.networks, self.output / "scores")
            except VideoError as error:
                self._skip(clip.name, error.reason)

    def _score_in_betweens(
        self, pipe: DiffusionPipeline, truths: Iterable[Clip], methods: Mapping[str, Options]
    ) -> Summary:
        try:
            scores = score_in_betweens(pipe, truths, self.networks.dino, methods)
        except ValueError as refusal:  # A checkpoint may be unable to interpolate at all, or on this footage.
            return Summary(not_run={"in_betweens": str(refusal)})
        lack = f"it needs a --reference clip of {TRUE_FRAMES} frames at {pipe.grid_config.fps:g} fps"
        return Summary(scores, {} if scores else {"in_betweens": lack})

    def _sum_up(
        self, clips: Iterable[Clip], suite: Suite, view: View, settings: Mapping[str, object], extra: Summary
    ) -> Results:
        drawn, real, rows = Totals(), Totals(), list[VideoRow]()
        for number, clip, scored in self._score_each(clips, view):
            if suite.judge:
                scored.scores.update(suite.judge(number, clip))
            drawn.add(scored)
            shown = self._playable(clip) if len(rows) < _SHOWN else None
            rows.append({"name": clip.name, "caption": clip.caption, "video": shown, "scores": scored.scores})
        if not drawn.count:
            raise ValueError("There is no captioned video to score.")
        for _, _, scored in self._score_each(suite.references(), view):
            real.add(scored)
        summary = drawn.summary(self.networks, real)
        results: Results = {
            "format": RESULTS_FORMAT,
            "settings": {**settings, "count": drawn.count, "reference_count": real.count, **self.networks.sources},
            "scores": summary.scores | extra.scores,
            "reference_scores": real.own_scores(drawn),
            "not_run": summary.not_run | extra.not_run,
            "notes": summary.notes + [f"Skipped {name}: {reason}" for name, reason in self._skipped.items()],
            "videos": rows,
        }
        with replacing(self.output / "results.json") as draft:
            draft.write_text(json.dumps(results, indent=2))
        write_report(results, suite.judge_metrics, self.output / "report.html")
        return results

    def _skip(self, name: str, reason: str) -> None:
        if name not in self._skipped and self.team.rank == 0:
            tqdm.write(f"Skipped {name}: {reason}")
        self._skipped[name] = reason

    def _playable(self, clip: Clip) -> str | None:
        """The clip's place under `output`. One from elsewhere is copied in as H.264, which every browser plays."""
        here = self.output / clip.name
        if here.is_file() and file_identity(here) == clip.identity:
            return clip.name
        name = f"videos/{digest(clip.identity, clip.caption)}/shown.mp4"
        try:
            keep_video(
                self.output / name, clip.caption, _SHOWN_FPS, partial(View(_SHOWN_FPS, _SHOWN_FRAMES).read, clip)
            )
        except VideoError:  # It is damaged after the frames that were scored.
            return None
        return name


def _fingerprint(pipe: DiffusionPipeline, facts: Mapping[str, object]) -> str:
    """Changes with anything that could change a video: the settings, and each component's config, words and weights."""
    hashed = hashlib.sha256(repr((__version__, facts, pipe.grid_config)).encode())
    for name, component in sorted(pipe.components.items()):
        config = getattr(component, "config", {})
        entries = config if isinstance(config, Mapping) else config.to_dict()
        public = {key: value for key, value in entries.items() if not key.startswith("_")}  # No paths or versions.
        words = (component.get_vocab(), component.model_max_length) if hasattr(component, "get_vocab") else None
        hashed.update(json.dumps([name, type(component).__name__, public, words], sort_keys=True, default=str).encode())
        for weight in component.state_dict().values() if isinstance(component, torch.nn.Module) else ():
            hashed.update(weight.flatten().view(torch.uint8).numpy(force=True).tobytes())
    return hashed.hexdigest()[:12]
