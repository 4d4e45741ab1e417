"""Clips that come many to a file: WebDataset tars and the paper's authors' Parquet. Both are streamed.

A clip that has no caption is given an empty one.
"""

import io
import json
import re
import tarfile
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath

import torch
from PIL import Image

from ..engine.settings import PAPER_MARGIN, PAPER_PREFIX
from ..grid.layout import Layout
from ..media.images import to_pil
from ..media.read import VIDEO_SUFFIXES, VideoError, read_video
from .clip import Clip, Rejection, file_identity
from .tables import caption_in, tidy

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".parquet")
_AUTHORS_LAYOUT = Layout(2, 254, 254, PAPER_MARGIN)
_AUTHORS_COLUMNS = ["condition_image", "output_image", "edit_prompt"]  # `input_image` is the output, masked.
_AUTHORS_STRIDES = {"key": 9, "inter1": 3, "inter2": 1}


def read_archive(path: Path) -> Iterator[Clip | Rejection]:
    return _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_tar(path)


def _read_tar(path: Path) -> Iterator[Clip | Rejection]:
    """A sample is a run of members whose names agree up to the first dot."""

    def sample_key(member: tarfile.TarInfo) -> str:
        name = PurePosixPath(member.name)
        return str(name.with_name(name.name.partition(".")[0]))

    try:
        with tarfile.open(path, "r|*") as tar:
            members = (m for m in tar if m.isfile() and not PurePosixPath(m.name).name.startswith("."))
            for key, sample in groupby(members, sample_key):
                parts = {PurePosixPath(m.name): tar.extractfile(m).read() for m in sample}  # type: ignore[union-attr]
                videos = [name for name in parts if name.suffix.lower() in VIDEO_SUFFIXES]
                for video in videos:
                    yield _tar_clip(path, video, parts, is_alone=len(videos) == 1)
                if not videos:
                    yield Rejection(f"{path.name}/{key}", "it holds no known kind of video.")
    except (tarfile.TarError, EOFError) as error:
        yield Rejection(path.name, f"the archive is damaged from here on ({str(error).splitlines()[0]}).")


def _tar_clip(tar: Path, member: PurePosixPath, parts: dict[PurePosixPath, bytes], is_alone: bool) -> Clip | Rejection:
    """Where names with dots put several videos in one sample, each takes only the caption of its own name."""
    name, video = f"{tar.name}/{member}", parts[member]
    own = {part.suffix.lower(): parts[part] for part in parts if is_alone or part.stem in (member.stem, member.name)}
    try:
        caption = tidy(own.get(".txt", b"").decode("utf-8-sig")) or caption_in(json.loads(own.get(".json", b"{}")))
    except ValueError as error:
        return Rejection(name, f"its caption cannot be read ({error}).")

    def read(fps: float | None) -> Iterator[Image.Image]:
        file = io.BytesIO(video)
        file.name = name
        return read_video(file, fps)

    return Clip(name, caption, f"{file_identity(tar)} {name}", read)


def _read_parquet(path: Path) -> Iterator[Clip | Rejection]:
    """Each row is a grid and the grid before it. Only the file's name says which role they are for."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    except pyarrow.ArrowInvalid:
        yield Rejection(path.name, "it is not a Parquet file, or is damaged.")
        return
    roles = re.findall(r"(?<![a-z])(key|inter1|inter2)(?![a-z0-9])", f"{path.parent.name}/{path.stem}".lower())
    if not set(_AUTHORS_COLUMNS) <= set(file.schema_arrow.names):
        yield Rejection(path.name, f"it lacks the authors' columns: {', '.join(_AUTHORS_COLUMNS)}.")
    elif not roles:
        yield Rejection(path.name, "its name must hold key, inter1 or inter2, as the authors' do, to tell its role.")
    else:
        stride, identity = _AUTHORS_STRIDES[roles[-1]], file_identity(path)
        rows = (row for batch in file.iter_batches(8, columns=_AUTHORS_COLUMNS) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            name = f"{path.name}, row {number}"
            caption = tidy((row["edit_prompt"] or "").removeprefix(PAPER_PREFIX))
            read = partial(_unpack_row, name, row, stride)
            yield Clip(name, caption, f"{identity} {number}", read, stride, may_cut=False)


def _unpack_row(name: str, row: dict[str, object], stride: int, fps: float | None) -> list[Image.Image]:
    frames: list[Image.Image] = []
    for column in _AUTHORS_COLUMNS[:2]:
        raw = row[column]
        if not isinstance(raw, bytes) or len(raw) != 512 * 512 * 3:
            raise VideoError(name, f"{column} is not 512x512 raw RGB.")
        grid = torch.frombuffer(bytearray(raw), dtype=torch.uint8).view(512, 512, 3).permute(2, 0, 1)
        frames += map(to_pil, _AUTHORS_LAYOUT.unpack(grid))
    return frames if stride == 9 else frames[:3] + frames[4:]  # A window starts on the last cell of the one before.
