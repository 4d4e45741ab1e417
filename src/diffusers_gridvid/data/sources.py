"""Finds the captioned clips in whatever `gridvid train` was pointed at."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..media.read import read_video
from .archives import ARCHIVE_SUFFIXES, read_archive
from .clip import Clip, Rejection, file_identity
from .folders import Inventory, Tally
from .tables import TABLE_SUFFIXES, Row, Rows, caption_in, read_lists, read_table, table_fault, tidy

Found = Iterator[Clip | Rejection]
_NO_CAPTION, _NO_FILE = "it has no caption.", "there is no such file."
_ROWS_NAMED = 10
_CLIP_FOLDERS = ("video", "videos", "clips")


def find_clips(data: Path, default_caption: str | None = None) -> Found:
    """Every clip in `data`, and a `Rejection` for whatever is passed over.

    Args:
        data: A folder, a table or list of captions, a WebDataset tar, or the authors' Parquet.
        default_caption: For clips that have none; it may be empty. Without it they are rejected.
    """
    found = (item.clip if isinstance(item, _ClipFile) else item for item in _search(data))
    if default_caption is None:
        return _require_captions(found, data)
    return (
        replace(item, caption=tidy(default_caption)) if isinstance(item, Clip) and not item.caption else item
        for item in found
    )


def find_uncaptioned(data: Path) -> Iterator[Path]:
    """The video files that have no caption. `find_clips` takes a .txt of the same name, once there is one."""
    return (item.file for item in _search(data) if isinstance(item, _ClipFile) and not item.clip.caption)


def file_clip(file: Path, name: str, caption: str) -> Clip:
    return Clip(name, caption, file_identity(file), partial(read_video, file))


class _ClipFile:
    """A clip that is a file of its own, and no part of an archive."""

    def __init__(self, file: Path, name: str, caption: str) -> None:
        self.file, self.clip = file, file_clip(file, name, caption)


def _require_captions(found: Found, data: Path) -> Found:
    """Uncaptioned clips are named only once a captioned one shows that they are the exception."""
    waiting, any_captioned = list[str](), False
    for item in found:
        if isinstance(item, Rejection):
            yield item
            continue
        if item.caption:
            any_captioned = True
            yield item
        else:
            waiting.append(item.name)
        if any_captioned:
            yield from (Rejection(name, _NO_CAPTION) for name in waiting)
            waiting.clear()
    if waiting:
        raise ValueError(
            f"There is no usable clip: none in {data} has a caption ({len(waiting):,} found). Give them all one with "
            "--caption TEXT, have them written with --captioner MODEL, or put a .txt beside each clip or a "
            "metadata.csv beside them all."
        )


def _search(data: Path) -> Iterator[_ClipFile | Clip | Rejection]:
    """Every clip, with an empty caption if it has none."""
    if not data.exists():
        raise FileNotFoundError(f"There is no file or folder {data}.")
    if data.is_dir():
        yield from _search_folder(data)
    elif data.name.lower().endswith(ARCHIVE_SUFFIXES):
        yield from _without_floods(read_archive(data))
    else:
        yield from _search_table(data)


def _search_folder(folder: Path) -> Iterator[_ClipFile | Clip | Rejection]:
    inventory = Inventory(folder)
    tables = _choose_tables(inventory)
    for table in tables:
        # A JSON file that merely lies there may be a downloader's notes, so a clip's own .txt comes first.
        yield from _listed(inventory, read_table(table), table.parent, sidecar_first=table.suffix.lower() == ".json")
    if not tables:  # One of these may have been meant as the captions.
        unread = (Rejection(inventory.name(t), f"not read as captions: {table_fault(t)}") for t in inventory.tables)
        yield from _without_floods(unread)
    for file_list, caption_list in () if tables else _check_lists(inventory.lists):
        yield from _listed(inventory, read_lists(file_list, caption_list), file_list.parent, sidecar_first=True)
    for file in inventory.unlisted():
        yield _captioned(inventory, file)
    for archive in inventory.archives:
        yield from _without_floods(read_archive(archive))
    yield from inventory.ignored()


def _search_table(table: Path) -> Iterator[_ClipFile | Clip | Rejection]:
    is_table = table.suffix.lower() in TABLE_SUFFIXES
    refusal = ValueError(
        f"{table} is not a folder of clips, a CSV or JSON table, a videos.txt beside a prompt.txt, a tar or a "
        "Parquet file."
    )
    if not is_table and table.suffix.lower() != ".txt":
        raise refusal
    inventory = Inventory(table.parent)
    lists = _check_lists([pair for pair in inventory.lists if table in pair])
    if not is_table and not lists:
        raise refusal
    if not inventory.video_count:  # OpenVid keeps its table in data/train, and its clips in video.
        nearby = (above / name for above in table.resolve().parents[1:3] for name in _CLIP_FOLDERS)
        if clip_folder := next(filter(Path.is_dir, nearby), None):
            inventory = Inventory(clip_folder)
    yield from _listed(inventory, read_lists(*lists[0]) if lists else read_table(table), table.parent)
    left_out = Tally()
    for file in inventory.unlisted():
        left_out.add(inventory.name(file))
    if left_out.count:
        yield left_out.rejection(f"not listed in {table.name}.")


def _choose_tables(inventory: Inventory) -> list[Path]:
    """Those called metadata, or else the one at the top, or else any below that hold captions."""
    plain = [table for table in inventory.tables if table.suffix.lower() != ".json"]
    if named := [table for table in plain if table.stem.lower() == "metadata"]:
        return named
    tables = (
        [table for table in plain if table.parent == inventory.root]
        or [table for table in plain if not table_fault(table)]
        or [table for table in inventory.tables if not table_fault(table)]
    )
    if any(table.name == "OpenVid-1M.csv" for table in tables):  # It comes with a table of its own HD part.
        tables = [table for table in tables if table.name != "OpenVidHD.csv"]
    for folder, count in Counter(table.parent for table in tables).items():
        if count > 1:
            names = ", ".join([table.name for table in tables if table.parent == folder][:_ROWS_NAMED])
            raise ValueError(f"{folder} holds several tables ({names}). Pass the one to use.")
    return tables


def _check_lists(pairs: list[tuple[Path, Path]]) -> list[tuple[Path, Path]]:
    for folder, count in Counter(file_list.parent for file_list, _ in pairs).items():
        if count > 1:
            names = ", ".join(sorted({path.name for pair in pairs for path in pair if path.parent == folder}))
            raise ValueError(f"{folder} holds several lists ({names}). Pass the one to use, in place of its rivals.")
    return pairs


def _listed(
    inventory: Inventory, rows: Rows, folder: Path, sidecar_first: bool = False
) -> Iterator[_ClipFile | Clip | Rejection]:
    """The clips that a table in `folder` lists."""

    def match(row: Row) -> _ClipFile | Rejection:
        files = {file for name in row.files for file in inventory.find(name, folder)}
        if len(files) != 1:
            return Rejection(" or ".join(row.files), f"{len(files)} files have that name." if files else _NO_FILE)
        file = files.pop()
        inventory.mark_listed(file)
        return _captioned(inventory, file, row.caption, sidecar_first)

    return _without_floods(row if isinstance(row, Rejection) else match(row) for row in rows)


def _without_floods(found: Iterable[_ClipFile | Clip | Rejection]) -> Iterator[_ClipFile | Clip | Rejection]:
    """After the first few, rejections for one reason share a line: a partial download may lack a million files."""
    counts, rest = Counter[str](), defaultdict[str, Tally](Tally)
    for item in found:
        if isinstance(item, Rejection):
            counts[item.reason] += 1
            if counts[item.reason] > _ROWS_NAMED:
                rest[item.reason].add(item.name)
                continue
        yield item
    yield from (tally.rejection(reason) for reason, tally in rest.items())


def _captioned(
    inventory: Inventory, file: Path, listed: str = "", sidecar_first: bool = False
) -> _ClipFile | Rejection:
    """`file` with the caption that a table gave it, or else the one beside it."""
    name = inventory.name(file)
    if not file.exists():
        return Rejection(name, "it is a broken link.")
    if listed and not sidecar_first:
        return _ClipFile(file, name, listed)
    try:
        caption = tidy(_read_sidecar(file, ".txt", ".TXT", ".caption")) or listed
        return _ClipFile(file, name, caption or caption_in(json.loads(_read_sidecar(file, ".json") or "{}")))
    except UnicodeDecodeError:
        return Rejection(name, "the caption file beside it is not UTF-8.")
    except ValueError as error:
        return Rejection(name, f"the .json file beside it cannot be read: {error}")


def _read_sidecar(file: Path, *suffixes: str) -> str:
    sidecars = (path for suffix in suffixes for path in (file.with_suffix(suffix), Path(f"{file}{suffix}")))
    sidecar = next(filter(Path.is_file, sidecars), None)
    return sidecar.read_text(encoding="utf-8-sig") if sidecar else ""
