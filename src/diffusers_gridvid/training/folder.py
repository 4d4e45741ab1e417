"""A run's output folder: the record of which run it holds, and the locks that keep two runs from colliding."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..media.files import BusyError, claim, is_scratch, replacing, sweep
from .config import TrainConfig

RUN_FORMAT = 3
NETWORKS = ("key", "interpolation", "fine", "next_key", "turbo", "warp")
_RECORD = "training/run.json"
_FIXED = {"base", "vae", "recipe", "seed", "previous_grid", "freeze", "lora_rank", "optimizer", "betas"}
_OLDER_FORMATS_FACTS = {"vae": None, "first_cell_first": False, "betas": None}

Record = dict[str, Any]
"""What a run has learnt depends on these, so they cannot change when it resumes. Budgets and rates can."""


def make_record(config: TrainConfig, **more: object) -> Record:
    record = config.model_dump(include=_FIXED)
    for name in ("base", "vae"):
        if record[name] not in (None, "starter", "scratch", "shipped") and Path(record[name]).exists():
            record[name] = str(Path(record[name]).resolve())
    return record | more


def binding_record(output: Path) -> Record:
    """The record of the run in `output`. It is empty until that run has saved some weights."""
    has_weights = any(output.glob("training/*.safetensors")) or any(output.glob("training/base/model_index.json"))
    return _read_record(output) if has_weights else {}


def check_output(output: Path, record: Record) -> None:
    """Refuse a folder that holds anything but this very run, or one that has learnt nothing yet."""
    if _read_record(output):
        if changes := _changes(binding_record(output), record):
            raise ValueError(f"{output} holds a different run ({', '.join(changes)}). Choose another output folder.")
        return
    files = (file.relative_to(output) for file in output.rglob("*") if not file.is_dir())
    if output.is_file() or any(file != Path("dry-run.png") and not is_scratch(file) for file in files):
        raise FileExistsError(f"{output} holds something that is not a training run. Choose an empty or new folder.")


@contextmanager
def claim_output(output: Path, record: Record, networks: Iterable[str]) -> Iterator[None]:
    """Hold `output` for training these networks. Another process may train others of the same run meanwhile."""
    check_output(output, record)  # Before any lock is put into a stranger's folder.
    with _claim_networks(output, networks):
        with claim(output / _RECORD, wait=True):
            check_output(output, record)
            if _changes(_read_record(output), record):
                with _claim_networks(output, NETWORKS):  # It has saved nothing, but may still be running.
                    shutil.rmtree(output / "training" / "tokenizer", ignore_errors=True)
            with replacing(output / _RECORD) as draft:
                draft.write_text(json.dumps({"format": RUN_FORMAT, **record}, indent=2))
        for folder in (".", "samples", "training", "training/samples", "training/snapshots"):
            sweep(output / folder)
        yield


@contextmanager
def _claim_networks(output: Path, networks: Iterable[str]) -> Iterator[None]:
    with ExitStack() as locks:
        try:
            for name in networks:
                locks.enter_context(claim(output / "training" / f"{name}.running"))
        except BusyError:
            raise BusyError(
                f"Another process is training in {output}. Wait for it, or choose another output."
            ) from None
        yield


def _read_record(output: Path) -> Record:
    if not (output / _RECORD).exists():
        return {}
    stored = _OLDER_FORMATS_FACTS | json.loads((output / _RECORD).read_text())
    if stored["format"] > RUN_FORMAT:
        raise ValueError(f"{output} was written by a newer diffusers-gridvid. Upgrade to resume it.")
    return stored


def _changes(stored: Record, record: Record) -> list[str]:
    return [f"{name} was {stored[name]!r}" for name, now in record.items() if stored.get(name, now) != now]
