"""Files of captions and of prompts, as datasets publish them and as spreadsheets save them."""

import csv
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ..media.read import VIDEO_SUFFIXES
from .clip import Rejection
from .columns import caption_columns, describe_needs, file_columns, is_usual_caption, is_vague

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
# Read line by line, these would give their markup as prompts.
_OTHER_FORMATS = (
    *(".yaml", ".yml", ".toml", ".xml", ".html", ".rtf", ".py", ".json5"),
    *(".xlsx", ".xls", ".ods", ".numbers", ".docx", ".doc", ".pdf", ".parquet"),
)
_HEADER_WITHIN, _TITLE_LINES = 30, 5


class Row(NamedTuple):
    files: tuple[str, ...]
    """What the row calls its file. There are two where either its name or its id may be meant."""
    caption: str


Rows = Iterator[Row | Rejection]


def read_prompts(path: Path) -> list[str]:
    """A table's captions, a JSON list, or a text file's lines."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"Cannot read prompts from {path}. Save them as .txt (one a line), .csv or a .json list.")
    if path.suffix.lower() in TABLE_SUFFIXES:
        prompts = []
        for row in read_table(path, need_files=False):
            if isinstance(row, Rejection):
                raise ValueError(f"{row.name}: {row.reason}")
            prompts.append(row.caption)
    else:
        prompts = [prompt for line in _read_lines(path) if (prompt := tidy(line))]
    if not prompts:
        raise ValueError(f"{path} holds no prompts.")
    return prompts


def read_table(path: Path, need_files: bool = True) -> Rows:
    suffix = path.suffix.lower()
    read = _read_json if suffix == ".json" else _read_delimited if suffix in (".csv", ".tsv") else _read_json_lines
    with _explained(path):
        yield from read(path, need_files)


def table_fault(path: Path) -> str | None:
    """Why `path` is no table of files and captions, judged by its first rows."""
    try:
        rows = list(islice(read_table(path), _HEADER_WITHIN))
    except ValueError as error:
        return str(error)
    faults = [row.reason for row in rows if isinstance(row, Rejection)]
    return None if len(faults) < len(rows) else next(iter(faults), "it is empty.")


def read_lists(file_list: Path, caption_list: Path) -> Rows:
    """A list of files and a list of their captions, paired line by line."""
    files, captions = _read_lines(file_list), _read_lines(caption_list)
    if len(files) != len(captions) or any(caption and not file for file, caption in zip(files, captions, strict=True)):
        files, captions = list(filter(None, files)), list(filter(None, captions))  # Empty lines only space them out.
    if len(files) != len(captions):
        raise ValueError(
            f"{file_list} lists {len(files):,} files, but {caption_list.name} has {len(captions):,} captions. "
            "They are paired line by line, so each file needs exactly one line in both."
        )
    return (Row((file.strip('"'),), tidy(caption)) for file, caption in zip(files, captions, strict=True) if file)


def caption_in(record: object) -> str:
    """The caption in a JSON object that describes one clip, or an empty string."""
    if not isinstance(record, dict):
        return ""
    columns = caption_columns(list(record))
    if len(columns) > 1:
        raise ValueError(_several_captions(list(record)))
    return _text(list(record.values())[columns[0]]) if columns else ""


def tidy(caption: str) -> str:
    return " ".join(caption.replace("\0", " ").split())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8. Save it again as UTF-8 (in Excel: CSV UTF-8).") from error
    except csv.Error as error:
        raise ValueError(f"{path} is not a readable table ({error}). Look for an unclosed quote.") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON ({error}). With one record a line, name it .jsonl.") from error


def _read_lines(path: Path) -> list[str]:
    with _explained(path):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().split("\n")]


def _is_video_name(text: str) -> bool:
    return text.lower().endswith(VIDEO_SUFFIXES)


def _several_captions(names: Sequence[str]) -> str:
    rivals = ", ".join(names[column] for column in caption_columns(names))
    return f"any of {rivals} could be the caption. Name the right one, and only that one, text."


class _Header:
    """The names of a table's columns, or of a JSON object's fields."""

    def __init__(self, names: Sequence[str], need_files: bool) -> None:
        self.names, self.need_files = names, need_files
        self.files, self.captions = file_columns(names), caption_columns(names)
        self.is_complete = bool(self.captions) and (bool(self.files) or not need_files)
        self.width = sum(bool(name.strip()) for name in names)

    def row(self, where: str, cells: Sequence[str]) -> Row | Rejection:
        caption = tidy(cells[self.captions[0]])
        if _is_video_name(caption) and " " not in caption:
            return Rejection(where, f"its {self.names[self.captions[0]]} is a file's name, not a caption.")
        files = self._files(cells)
        if not (files if self.need_files else caption):
            return Rejection(where, "a cell that it needs is empty.")
        return Row(files, caption)

    def _files(self, cells: Sequence[str]) -> tuple[str, ...]:
        """A cell that ends as a video's name does is believed before any column's name."""
        filled = {column: cell for column in self.files if (cell := cells[column].strip())}
        for cell in filled.values():
            if _is_video_name(cell) and "://" not in cell:
                return (cell,)
        if not self.files or is_vague(self.names[self.files[0]]):
            return tuple(filled.values())
        return (filled[self.files[0]],) if self.files[0] in filled else ()


def _find_header(lines: list[str], need_files: bool) -> tuple[int, str, _Header] | None:
    """The header's line number, its separator and its columns. A title above it does no harm."""
    found = []
    for number, line in enumerate(lines, 1):
        readings = [
            (number, mark, _Header(next(csv.reader([line], delimiter=mark, skipinitialspace=True), []), need_files))
            for mark in ",;\t|"
        ]
        if complete := [reading for reading in readings if reading[2].is_complete]:
            found.append(max(complete, key=lambda reading: len(reading[2].names)))
    if not found:
        return None
    first_number, _, first = found[0]
    if first.width == 1:  # "Prompts" alone is a title if a true header follows.
        for number, mark, header in found[1:]:
            is_certain = header.files or is_usual_caption(header.names[header.captions[0]])
            if is_certain and number - first_number <= _TITLE_LINES:
                return number, mark, header
    return found[0]


def _read_delimited(path: Path, need_files: bool) -> Rows:
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, _HEADER_WITHIN))
        if not (found := _find_header(top, need_files)):
            raise ValueError(f"Cannot read {path}: {describe_needs(need_files)}")
        skipped, separator, header = found
        if len(header.captions) > 1:
            raise ValueError(f"Cannot read {path}: {_several_captions(header.names)}")
        if len(header.names) == 1:  # Then nothing is separated, and a comma is part of the caption.
            separator = "\0"
        rows = csv.reader(chain(top[skipped:], file), delimiter=separator, skipinitialspace=True, strict=True)
        for cells in rows:
            where = f"{path.name}, line {skipped + rows.line_num}"
            if any(cell.strip() for cell in cells[len(header.names) :]):
                yield Rejection(where, f"more cells than columns. Quote a caption that has a {separator!r}.")
            elif any(cell.strip() for cell in cells) and cells != header.names:
                yield header.row(where, [*cells, *[""] * len(header.names)])


def _read_json_lines(path: Path, need_files: bool) -> Rows:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            where = f"{path.name}, line {number}"
            try:
                yield from _record_rows(where, json.loads(line), need_files)
            except json.JSONDecodeError as error:
                yield Rejection(where, f"not valid JSON ({error.msg}).")


def _read_json(path: Path, need_files: bool) -> Rows:
    for number, record in enumerate(_records(json.loads(path.read_text(encoding="utf-8-sig"))), 1):
        yield from _record_rows(f"{path.name}, item {number}", record, need_files)


def _records(document: object) -> list[object]:
    """From a list, an object that wraps one, or an object from each file's name to its caption or record."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if document and all(map(_is_video_name, document)):
        return [
            {**value, "file_name": name} if isinstance(value, dict) else {"file_name": name, "text": value}
            for name, value in document.items()
        ]
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == 1 and lists[0] and all(isinstance(item, dict) for item in lists[0]):
        return lists[0]
    return [document]


def _record_rows(where: str, record: object, need_files: bool) -> Rows:
    if isinstance(record, str) and not need_files:
        if tidy(record):
            yield Row((), tidy(record))
    elif not isinstance(record, dict) or not (header := _Header(list(record), need_files)).is_complete:
        yield Rejection(where, describe_needs(need_files))
    elif len(header.captions) > 1:
        yield Rejection(where, _several_captions(header.names))
    else:
        values = list(record.values())
        captions = values[header.captions[0]]
        if isinstance(captions, list) and not need_files:  # As in {"prompts": [...]}.
            for caption in captions:
                yield from _record_rows(where, caption, need_files)
        elif any(isinstance(values[column], list) for column in header.files):
            yield Rejection(where, "it lists several files. Give each its own record.")
        else:
            cells = [str(value) if isinstance(value, str | int) else "" for value in values]
            cells[header.captions[0]] = _text(captions)
            yield header.row(where, cells)


def _text(caption: object) -> str:
    """Of a clip's several captions, the first."""
    if isinstance(caption, list) and caption:
        caption = caption[0]
    return tidy(caption) if isinstance(caption, str) else ""
