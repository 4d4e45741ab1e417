"""The folder that an evaluation writes: what is in it, and how it is told from a folder of somebody else's."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NotRequired, TypedDict

from PIL import Image

from ..data.clip import Clip, Rejection
from ..data.sources import file_clip, find_clips
from ..media.files import is_scratch, replacing
from ..media.write import write_video

RESULTS_FORMAT = 1
_SCORE_FILE = re.compile(r"[0-9a-f]{32}\.safetensors|\..*")
_REPORT_MARKS = ("<title>Evaluation", '<div class="cards">')


class VideoRow(TypedDict):
    name: str
    caption: str
    video: str | None
    """Where in the folder a browser can play it."""
    scores: dict[str, float]


class Results(TypedDict):
    """The content of results.json."""

    format: int
    settings: dict[str, object]
    scores: dict[str, float]
    reference_scores: dict[str, float]
    not_run: dict[str, str]
    notes: NotRequired[list[str]]
    videos: list[VideoRow]


def digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]


def read_results(folder: Path) -> Results | None:
    """`None` unless `folder` holds a results.json that an evaluation wrote."""
    try:
        results = json.loads((folder / "results.json").read_bytes())
    except OSError, ValueError:
        return None
    if not isinstance(results, dict) or not {"format", "reference_scores", "not_run"} <= results.keys():
        return None
    if results["format"] != RESULTS_FORMAT:
        raise ValueError(f"{folder} was written by a newer diffusers-gridvid. Upgrade to open it.")
    return Results(**results)  # type: ignore[typeddict-item]


def claim_output(output: Path) -> None:
    """Make `output`, unless it holds anything that an evaluation would replace but did not write."""
    advice = "Choose an empty or new folder."
    scores, report = output / "scores", output / "report.html"
    if output.is_file():
        raise FileExistsError(f"{output} is a file. {advice}")
    if (output / "results.json").exists() and not read_results(output):
        raise FileExistsError(f"{output / 'results.json'} was not written by gridvid evaluate. {advice}")
    if report.exists() and not all(mark.encode() in report.read_bytes() for mark in _REPORT_MARKS):
        raise FileExistsError(f"{report} was not written by gridvid evaluate. {advice}")
    is_empty = not output.exists() or all(is_scratch(path) or path.name == ".DS_Store" for path in output.iterdir())
    if not (is_empty or read_results(output) or _has_scores(output)):
        raise FileExistsError(f"{output} holds something that is not an evaluation. {advice}")
    scores.mkdir(parents=True, exist_ok=True)


def find_videos(folder: Path) -> Iterable[Clip | Rejection]:
    """The clips in `folder`. For an evaluation, or its videos/, only those that it last scored: no references."""
    home = folder.resolve().parent if folder.resolve().name == "videos" else folder
    results = read_results(home)
    if results is None:
        return find_clips(folder, default_caption="")
    clips: list[Clip | Rejection] = []
    for row in results["videos"]:
        file = home / (row["video"] or row["name"])
        if file.is_file():
            clips.append(file_clip(file, row["name"], row["caption"]))
        else:
            clips.append(Rejection(row["name"], f"{home} holds no copy of it."))
    return clips


def keep_video(path: Path, caption: str, fps: float, make: Callable[[], Iterable[Image.Image]]) -> None:
    """Write the video and its caption, unless they are there already."""
    if not path.exists():
        with replacing(path) as draft:
            write_video(make(), draft, fps)
            path.with_suffix(".txt").write_text(caption, encoding="utf-8")


def _has_scores(folder: Path) -> bool:
    scores = folder / "scores"
    return scores.is_dir() and all(_SCORE_FILE.fullmatch(path.name) for path in scores.iterdir())
