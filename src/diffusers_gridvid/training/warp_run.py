"""`gridvid train --recipe warp`: from uncaptioned footage to a warp network and its card."""

import csv
import hashlib
import shutil
from pathlib import Path

import torch
from accelerate import Accelerator
from huggingface_hub import ModelCardData

from ..data.footage import PHOTO_SUFFIXES, Footage, prepare_footage
from ..engine.warp import WarpModel
from ..hub.cards import is_untouched, render_template, seal
from ..media.files import replacing
from ..media.read import VIDEO_SUFFIXES
from ..pipelines.bundle import default_warp
from .config import TrainConfig
from .history import Lesson, describe, explain_finished
from .networks import load_trained
from .state import trained_weights
from .tasks.warp import CROP, WarpTask
from .trainer import Trainer

_CROPS = (64, 96, 128, 160, 192)


def check_warp_run(data: Path, config: TrainConfig) -> None:
    if not data.is_dir():
        raise FileNotFoundError(f"There is no folder {data}.")
    if (config.width or CROP) not in _CROPS:
        raise ValueError(f"For the warp network, --width is a crop's side: one of {', '.join(map(str, _CROPS))}.")


def run_warp(data: Path, output: Path, config: TrainConfig, accelerator: Accelerator) -> None:
    files = _footage_files(data, output)
    accelerator.init_trackers("logs")
    with accelerator.main_process_first():
        footage = prepare_footage(files, output / "training" / "cache")
    torch.manual_seed(config.seed)
    state = output / "training" / "warp.safetensors"
    warp = _starting_warp(config.base, state)
    task, budget = WarpTask(warp.train(), footage, config.width or CROP), config.stage("warp")
    trainer = Trainer(task, budget, config, accelerator, state, lesson=_lesson(footage, budget.batch_size))
    trains = trainer.step < budget.steps
    trainer.run()
    if not accelerator.is_main_process:
        return
    load_trained(warp, state, "warp")
    with replacing(output / "config.json") as draft:
        warp.half().save_pretrained(draft.parent)
        for weights in draft.parent.glob("*.safetensors"):
            weights.replace(output / weights.name)
    _write_card(warp, trainer, data / "credits.csv", output)
    if not trains:
        print(explain_finished({"warp": trainer.history}, trainer.lesson))
    print(f"{'Done. ' * trains}Try: gridvid interpolate CLIP --warp {output}")


def _lesson(footage: Footage, batch_size: int) -> Lesson:
    keys = "".join(shot.key for shot in (*footage.shots, *footage.photos))
    data = f"{footage.videos:,} videos and {len(footage.photos):,} photographs, in batches of {batch_size}"
    return Lesson(hashlib.sha256(keys.encode()).hexdigest(), data)


def _starting_warp(base: str, state: Path) -> WarpModel:
    if base in ("scratch", "shipped") and state.exists():  # A run keeps the layers that it began with.
        return WarpModel(finds_overlays=any(".overlays." in name for name in trained_weights(state)))
    if base == "scratch":
        return WarpModel(finds_overlays=True)
    return default_warp().float() if base == "shipped" else WarpModel.from_pretrained(base, use_safetensors=True)


def _footage_files(data: Path, output: Path) -> list[Path]:
    files = (file for file in data.rglob("[!.]*") if file.suffix.lower() in (*VIDEO_SUFFIXES, *PHOTO_SUFFIXES))
    return sorted(file for file in files if not file.resolve().is_relative_to(output.resolve()))


def _write_card(warp: WarpModel, trainer: Trainer, credits: Path, output: Path) -> None:
    """`credits` is an optional table with the columns file, credit and licence."""
    authors, kept = set(), output / "credits.csv"
    if credits.exists() and trainer.history and trainer.history[-1].digest == trainer.lesson.digest:
        with replacing(kept) as draft:
            shutil.copyfile(credits, draft)
    if kept.exists():
        with kept.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file, restval="") if {"file", "credit", "licence"} <= row.keys()]
        authors = {(row["credit"], row["licence"]) for row in rows if not row["file"].lower().endswith(PHOTO_SUFFIXES)}
    card = render_template(
        "warp.md",
        metadata=ModelCardData(library_name="diffusers", tags=["frame-interpolation", "diffusers-gridvid"]).to_yaml(),
        parameters=warp.num_parameters(),
        steps=trainer.step,
        from_scratch=trainer.config.base == "scratch",
        data=describe({"it": trainer.history}),
        credits=sorted(authors),
    )
    readme = output / "README.md"
    if not readme.exists() or is_untouched(readme.read_text(encoding="utf-8")):
        with replacing(readme) as draft:
            draft.write_text(seal(card), encoding="utf-8")
