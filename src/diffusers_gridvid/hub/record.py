"""Which files in a folder or a repo are ours to replace or remove. All others are their owner's."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..media.files import is_scratch, locked, replacing
from .samples import shown_samples

RECORD = "gridvid-files.json"
RECORD_FORMAT = 1
PROGRAMS = ("app.py", "handler.py", "server.py", "requirements.txt")
Digests = dict[str, list[str]]
"""For each file, the SHA-256 of what we wrote. While it is being replaced, there are two."""


@dataclass(frozen=True)
class Contents:
    """What a folder or a repo holds now."""

    names: frozenset[str] = frozenset()
    ours: frozenset[str] = frozenset()
    card: str | None = None

    @classmethod
    def read(cls, names: Iterable[str], fetch: Callable[[str], Path], verify: Callable[[str], bool]) -> Contents:
        """A recorded file is ours unless it has changed since. Only those that `verify` names are fetched to see."""
        names = frozenset(names)
        card = fetch("README.md").read_text(encoding="utf-8") if "README.md" in names else None
        if RECORD not in names:
            return cls(names, names & _recorded_by_card(card or ""), card)
        recorded = _read_record(fetch(RECORD))
        ours = {name for name in names & recorded.keys() if not verify(name) or _digest(fetch(name)) in recorded[name]}
        return cls(names, frozenset({RECORD, *ours}), card)

    @classmethod
    def of_folder(cls, folder: Path) -> Contents:
        return cls.read(list_files(folder), folder.joinpath, verify=lambda _: True)

    @property
    def theirs(self) -> frozenset[str]:
        return self.names - self.ours

    def stale(self, wanted: Iterable[str], card: str) -> set[str]:
        """Our files that are no longer wanted, but for programs and the samples that `card` still shows."""
        unwanted = self.ours - {RECORD, *PROGRAMS, *wanted}
        return {name for name in unwanted if not (name.startswith("samples/") and name in card)}


def list_files(folder: Path) -> dict[str, Path]:
    """By their names in a repo."""
    paths = sorted([*folder.rglob("*"), *folder.glob("samples/*")])  # The first does not look inside a link.
    found = (path.relative_to(folder) for path in paths if path.is_file() or path.is_symlink())
    return {name.as_posix(): folder / name for name in found if not is_scratch(name)}


def record_of(files: dict[str, Path]) -> bytes:
    return _encode({name: [_digest(file)] for name, file in files.items()})


def update_folder(folder: Path, files: dict[str, Path], found: Contents, stale: set[str]) -> None:
    """Copy `files` in and remove `stale`. Whenever this is killed, the record covers all that it has written."""
    with locked(folder, wait=True):
        new = {name: [_digest(file)] for name, file in files.items()}
        old = {name: [_digest(folder / name)] for name in found.ours - {RECORD}}
        _write_record(folder, {name: old.get(name, []) + new.get(name, []) for name in old | new})
        for name in sorted(files, key=lambda name: name == "model_index.json"):  # A folder that loads is whole.
            with replacing(folder / name) as draft:
                shutil.copyfile(files[name], draft)
        for name in stale:
            (folder / name).unlink()
        _write_record(folder, {name: digests for name, digests in (old | new).items() if name not in stale})


def _recorded_by_card(card: str) -> set[str]:
    """The first release kept no record but its card, which lists the samples and implies the programs."""
    if "<!-- gridvid card " not in card:
        return set()
    pictures = ["samples/first.png", "samples/last.png"] if 'f"samples/{name}.png"' in card else []
    return {*(sample.file for sample in shown_samples(card)), *pictures, "app.py", "handler.py", "requirements.txt"}


def _read_record(file: Path) -> Digests:
    stored = json.loads(file.read_bytes())
    if stored["format"] > RECORD_FORMAT:
        raise ValueError(f"{RECORD} was written by a newer diffusers-gridvid. Upgrade to read it.")
    return stored["files"]


def _write_record(folder: Path, digests: Digests) -> None:
    with replacing(folder / RECORD) as draft:
        draft.write_bytes(_encode(digests))


def _encode(digests: Digests) -> bytes:
    return json.dumps({"format": RECORD_FORMAT, "files": digests}, indent=2, sort_keys=True).encode() + b"\n"


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
