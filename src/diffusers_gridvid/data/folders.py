"""Takes stock of a folder of footage: its videos, its caption files, and whatever else lies there."""

import os
import re
import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path, PurePosixPath

from ..media.read import VIDEO_SUFFIXES
from .archives import ARCHIVE_SUFFIXES
from .clip import Rejection
from .tables import TABLE_SUFFIXES

# What `gridvid evaluate` calls the folders that it makes in videos/.
_EVALUATION_VIDEOS = re.compile(r"(compare-)?[0-9a-f]{12}|rendered-.+")
_FILE_LISTS = ("videos.txt", "video.txt", "files.txt", "clips.txt", "paths.txt", "video_paths.txt")
_CAPTION_LISTS = ("prompt.txt", "prompts.txt", "captions.txt", "caption.txt", "texts.txt")
# Nobody takes these for footage, so they are passed over in silence.
_PAPERWORK = re.compile(
    r".*\.(txt|caption|md|rst|pdf|html|ya?ml|toml|ini|db|log|py|sh|srt|vtt)|licen[cs]e|readme|notice", re.IGNORECASE
)
_MOST_NAMED = 20


class Tally:
    """Counts any number of skipped things, and names the first few."""

    def __init__(self) -> None:
        self.count = 0
        self._names: list[str] = []

    def add(self, name: str) -> None:
        self.count += 1
        if len(self._names) < _MOST_NAMED:
            self._names.append(name)

    def rejection(self, reason: str) -> Rejection:
        more = self.count - len(self._names)
        return Rejection(", ".join(self._names) + (f" and {more:,} more" if more else ""), reason)


class Inventory:
    """The files below `root`. Videos are kept in a temporary SQLite file, so that memory does not grow with them."""

    def __init__(self, root: Path) -> None:
        self.root, self.video_count = root, 0
        self.tables: list[Path] = []
        self.archives: list[Path] = []
        self.lists: list[tuple[Path, Path]] = []
        """Each list of files, with each list of captions that lies beside it."""
        self._ignored = defaultdict[str, Tally](Tally)
        self._db = sqlite3.connect("")
        self._db.executescript(
            "CREATE TABLE videos (path BLOB, stem, listed); CREATE INDEX by_stem ON videos (stem);"
            "CREATE INDEX by_path ON videos (path)"
        )
        self.scan(root)

    def scan(self, top: Path) -> None:
        """In a fixed order, without hidden files (macOS leaves one beside every clip) or our own commands' output."""
        for folder_name, folders, names in os.walk(top, followlinks=True, onerror=self._note_unreadable):
            folder = Path(folder_name)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            if (folder / "training" / "run.json").exists():
                folders.clear()
            if folder.name == "videos" and (folder.parent / "scores").is_dir():
                for name in [name for name in folders if _EVALUATION_VIDEOS.fullmatch(name)]:
                    folders.remove(name)
                    self._ignored["written by gridvid evaluate."].add(self.name(folder / name))
            if (folder / "scores").is_dir() and "report.html" in names and "results.json" in names:
                names.remove("results.json")  # An evaluation's, which would pass for a table of captions.
            self._add([folder / name for name in sorted(names) if not name.startswith(".")])

    def name(self, file: Path) -> str:
        return os.path.relpath(file, self.root)

    def ignored(self) -> Iterator[Rejection]:
        """One line for each kind of file that is not read."""
        return (tally.rejection(reason) for reason, tally in self._ignored.items())

    def find(self, written_name: str, folder: Path) -> list[Path]:
        """The videos that a table in `folder` may mean: by a path, a bare name or an id, in any letter case."""
        written = PurePosixPath(written_name.replace("\\", "/"))
        if os.path.isfile(folder / written):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            return [folder / written]
        suffix = written.suffix.lower() if written.suffix.lower() in VIDEO_SUFFIXES else ""
        stem, ending = _fold(written.stem if suffix else written.name), _fold(f"/{written}")
        matches = [
            file
            for file in self._select("stem = ?", ascii(stem))
            if _fold(f"/{(file if suffix else file.with_suffix('')).as_posix()}").endswith(ending)
        ]
        return [file for file in matches if file.parent == folder] or matches

    def mark_listed(self, file: Path) -> None:
        found = self._select("stem = ?", ascii(_fold(file.stem)))
        for same in [other for other in found if other == file or other.resolve() == file.resolve()]:
            self._db.execute("UPDATE videos SET listed = 1 WHERE path = ?", (bytes(same),))

    def unlisted(self) -> Iterator[Path]:
        return self._select("NOT listed")

    def _select(self, condition: str, *values: str) -> Iterator[Path]:
        rows = self._db.execute(f"SELECT path FROM videos WHERE {condition}", values)
        return (Path(os.fsdecode(path)) for (path,) in rows)

    def _add(self, files: list[Path]) -> None:
        """The files of one folder."""
        videos = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]
        self.video_count += len(videos)
        self._db.executemany(
            "INSERT INTO videos VALUES (?, ?, 0)", ((bytes(file), ascii(_fold(file.stem))) for file in videos)
        )
        sidecar_stems = {name for file in videos for name in (file.stem, file.name)}
        texts = {}
        for file in files:
            suffix = file.suffix.lower()
            if suffix in VIDEO_SUFFIXES or (suffix in (".txt", ".json") and file.stem in sidecar_stems):
                continue
            if suffix in TABLE_SUFFIXES:
                self.tables.append(file)
            elif file.name.lower().endswith(ARCHIVE_SUFFIXES):
                self.archives.append(file)
            elif suffix == ".txt":
                texts[file.name.lower()] = file
            elif suffix in (".zip", ".rar", ".7z"):
                self._ignored["not unpacked. Unpack it if it holds clips that are not here yet."].add(self.name(file))
            elif not _PAPERWORK.fullmatch(file.name):
                reason = f"{suffix or 'a name with no suffix'} is not a known kind of video. If it is one, convert it."
                self._ignored[reason].add(self.name(file))
        file_lists, caption_lists = ([texts[n] for n in names if n in texts] for names in (_FILE_LISTS, _CAPTION_LISTS))
        self.lists += product(file_lists, caption_lists)

    def _note_unreadable(self, error: OSError) -> None:
        self._ignored[f"the folder cannot be read ({error.strerror})."].add(self.name(Path(error.filename)))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
