"""A page on which a person compares two sets of videos, without knowing which is which."""

import hashlib
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TypedDict

from tqdm.auto import tqdm

from ..data.clip import Clip, Rejection
from ..media.files import replacing
from ..media.read import VideoError
from ..media.write import write_video
from .output import digest, find_videos
from .report import write_page
from .scoring import View

# Table 4.
QUESTIONS = {
    "text_matching": "Which matches the text better?",
    "video_quality": "Which has the better picture?",
    "temporal_consistency": "Which is more consistent from frame to frame?",
    "motion_quality": "Which moves more naturally?",
}
_FPS = 24
_VIEW = View(_FPS, frames=30 * _FPS)


class _Pair(TypedDict):
    id: str
    """From the two videos' pixels. The browser keeps answers under it, so they outlive a rerun."""
    caption: str
    files: list[str]
    left: int
    """Which of the two folders is on the left."""


def write_comparison(one: Path, other: Path, output: Path, limit: int = 100) -> Path:
    """Pairs the two folders' videos by caption. Neither a video's side nor its file's name tells where it is from."""
    matches = _match(one, other)
    if len(matches) > limit:
        tqdm.write(f"Showing the first {limit} of {len(matches)} pairs. Pass --count for more.")
    pairs: list[_Pair] = []
    for clips in tqdm(matches[:limit], "pairing"):
        try:
            pairs.append(_write_pair(clips, output, taken={pair["id"] for pair in pairs}))
        except VideoError as error:
            tqdm.write(f"Skipped a pair. {error}")
    if not pairs:
        raise ValueError(f"{one} and {other} have no readable videos with a caption in common.")
    key = digest(sorted([str(one.resolve()), str(other.resolve())]))
    page = _page_for(key, output)
    write_page("compare.html", page, pairs=pairs, questions=QUESTIONS, key=key, folders=[str(one), str(other)])
    return page


def _match(one: Path, other: Path) -> list[tuple[Clip, Clip]]:
    """Videos of a repeated caption are paired in order. Each that is left over is named."""
    waiting, matches = defaultdict[str, deque[Clip]](deque), []
    for clip in _captioned(other):
        waiting[_words(clip.caption)].append(clip)
    left_over = []
    for clip in _captioned(one):
        if partners := waiting[_words(clip.caption)]:
            matches.append((clip, partners.popleft()))
        else:
            left_over.append((clip, one, other))
    left_over += [(clip, other, one) for clips in waiting.values() for clip in clips]
    for clip, home, away in left_over:
        tqdm.write(f"Skipped {clip.name} in {home}: {away} has no partner for {clip.caption!r}.")
    return matches


def _captioned(folder: Path) -> Iterator[Clip]:
    for clip in find_videos(folder):
        if isinstance(clip, Rejection):
            tqdm.write(f"Skipped {clip.name} in {folder}: {clip.reason}")
        elif not clip.caption:
            tqdm.write(f"Skipped {clip.name} in {folder}: it has no caption.")
        else:
            yield clip


def _words(caption: str) -> str:
    """Without letter case and punctuation, which tools change as they save a caption."""
    folded = unicodedata.normalize("NFKC", caption).casefold()
    return " ".join("".join(" " if unicodedata.category(c).startswith("P") else c for c in folded).split())


def _write_pair(clips: tuple[Clip, Clip], output: Path, taken: set[str]) -> _Pair:
    pixels = [_pixel_digest(clip) for clip in clips]
    names = (digest(_words(clips[0].caption), sorted(pixels), repeat) for repeat in count())
    name = next(name for name in names if name not in taken)
    left = min((0, 1), key=lambda side: digest(name, pixels[side]))  # A coin that falls the same way in every run.
    files = [f"videos/compare-{name}/{place}.mp4" for place in ("a", "b")]
    for file, clip in zip(files, (clips[left], clips[1 - left]), strict=True):
        if not (output / file).exists():
            with replacing(output / file) as draft:
                write_video(_VIEW.read(clip), draft, _FPS)
    return {"id": name, "caption": clips[0].caption, "files": files, "left": left}


def _pixel_digest(clip: Clip) -> str:
    hashed = hashlib.sha256()
    for frame in _VIEW.read(clip):
        hashed.update(frame.tobytes())
    return hashed.hexdigest()


def _page_for(key: str, output: Path) -> Path:
    """This comparison's own page, or a free name. Any other page is left, since it may lead to someone's answers."""
    pages = (output / ("compare.html" if number == 1 else f"compare-{number}.html") for number in count(1))
    return next(page for page in pages if not page.exists() or key.encode() in page.read_bytes())
