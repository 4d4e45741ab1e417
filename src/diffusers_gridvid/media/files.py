"""Writing files so that nothing half-written looks finished, and no two processes write the same one.

Whoever works on a path holds a lock on a hidden file beside it. The system frees a lock when its process dies, so a
draft whose lock is free is a leftover, and can be removed.
"""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

_LOCK_SUFFIX, _DRAFT_SUFFIX = ".gridvid-lock", ".gridvid-draft"


class BusyError(FileExistsError):
    """Another process is writing there."""


def is_scratch(path: Path) -> bool:
    """Whether `path` is, or lies in, a lock or a draft. These do not count when a folder is checked to be empty."""
    return any(part.endswith((_LOCK_SUFFIX, _DRAFT_SUFFIX)) for part in path.parts)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to make a file or a folder, which takes `path`'s place only once it is whole. Writers take turns."""
    with claim(path, wait=True):
        drafts = _lock_file(path).with_suffix(_DRAFT_SUFFIX)
        draft, old = drafts / "new" / path.name, drafts / "old" / path.name
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if draft.is_dir() and path.is_dir():  # One folder cannot be renamed over another.
                old.parent.mkdir()
                path.rename(old)
            draft.replace(path)
        finally:
            _remove_drafts(drafts)


@contextmanager
def claim(path: Path, wait: bool = False) -> Iterator[Path]:
    """Keep other processes and threads from claiming `path`, which need not exist. Raises `BusyError` if one has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _sweep_once(path.parent.resolve())
    with _holding(_lock_file(path), path, wait):
        yield path


@contextmanager
def claim_free_name(path: Path) -> Iterator[Path]:
    """Claim the first of `name`, `name-2`, `name-3` and so on that neither exists nor is claimed."""
    for candidate in chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2))):
        if candidate.exists():
            continue
        with ExitStack() as stack:
            try:
                stack.enter_context(claim(candidate))
            except BusyError:
                continue
            if not (candidate.exists() or candidate.is_symlink()):  # Its last holder may just have made it.
                yield candidate
                return


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[Path]:
    """Make `folder`, and keep other processes from locking it. Raises `BusyError` if one has."""
    folder.mkdir(parents=True, exist_ok=True)
    with _holding(folder.resolve() / f".folder{_LOCK_SUFFIX}", folder, wait):
        sweep(folder)
        yield folder


def sweep(folder: Path) -> None:
    """Remove the drafts and locks that killed processes left directly in `folder`."""
    for leftover in list(folder.resolve().glob(".*.gridvid-*")):
        if leftover.suffix in (_LOCK_SUFFIX, _DRAFT_SUFFIX):
            with suppress(OSError), _holding(leftover.with_suffix(_LOCK_SUFFIX), leftover, wait=False):
                pass


_sweep_once = lru_cache(maxsize=1024)(sweep)  # Listing a large folder for each file in it would take quadratic time.


def _lock_file(path: Path) -> Path:
    digest = hashlib.sha256(bytes(Path(path.name))).hexdigest()[:8]  # The whole name might not fit.
    return path.parent.resolve() / f".{path.name[:40]}.{digest}{_LOCK_SUFFIX}"


@contextmanager
def _holding(lock_file: Path, what: Path, wait: bool) -> Iterator[None]:
    """Hold a lock, which its holder may take again, and clear away what a killed holder left."""
    lock = FileLock(lock_file, is_singleton=True)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise BusyError(f"Another process is writing {what}. Wait for it, or choose another output.") from None
    outermost = lock.lock_counter == 1
    try:
        if outermost:
            _remove_drafts(lock_file.with_suffix(_DRAFT_SUFFIX))
        yield
    finally:
        if outermost:
            with suppress(OSError):  # Windows refuses while it is open, and removes it on release.
                lock_file.unlink()
        lock.release()


def _remove_drafts(drafts: Path) -> None:
    for old in drafts.glob("old/*"):  # A folder was moved aside. If the new one never took its place, it goes back.
        if not (drafts.parent / old.name).exists():
            old.rename(drafts.parent / old.name)
    shutil.rmtree(drafts, ignore_errors=True)
