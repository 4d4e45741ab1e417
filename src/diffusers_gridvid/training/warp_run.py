"""`gridvid train --recipe warp`: from uncaptioned footage to a warp network and its card."""

import csv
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
from .networks import load_trained
from .tasks.warp import CROP, WarpTask
from .trainer import Trainer

_CROPS = (64, 96, 128, 160, 192)


def run_warp(data: Path, output: Path, config: TrainConfig, accelerator: Accelerator) -> None:
    crop = config.width or CROP
    if crop not in _CROPS:
        raise ValueError(f"For the warp network, --width is a crop's side: one of {', '.join(map(str, _CROPS))}.")
    files = _footage_files(data, output)
    accelerator.init_trackers("logs")
    with accelerator.main_process_first():
        footage = prepare_footage(files, output / "training" / "cache")
    torch.manual_seed(config.seed)
    warp = _starting_warp(config.base)
    state = output / "training" / "warp.safetensors"
    trainer = Trainer(WarpTask(warp.train(), footage, crop), config.stage("warp"), config, accelerator, state)
    first_step = trainer.step
    trainer.run()
    if not accelerator.is_main_process:
        return
    load_trained(warp, state, "warp")
    warp.half().save_pretrained(output)
    if trainer.step > first_step or not (output / "README.md").exists():
        _write_card(warp, footage, trainer, data / "credits.csv", output)
    print(f"Done. Try: gridvid interpolate CLIP --warp {output}")


def _starting_warp(base: str) -> WarpModel:
    if base == "scratch":
        return WarpModel()
    return default_warp().float() if base == "shipped" else WarpModel.from_pretrained(base, use_safetensors=True)


def _footage_files(data: Path, output: Path) -> list[Path]:
    if not data.is_dir():
        raise FileNotFoundError(f"There is no folder {data}.")
    files = (file for file in data.rglob("[!.]*") if file.suffix.lower() in (*VIDEO_SUFFIXES, *PHOTO_SUFFIXES))
    return sorted(file for file in files if not file.resolve().is_relative_to(output.resolve()))


def _write_card(warp: WarpModel, footage: Footage, trainer: Trainer, credits: Path, output: Path) -> None:
    """`credits` is an optional table with the columns file, credit and licence."""
    authors = set()
    if credits.exists():
        shutil.copyfile(credits, output / "credits.csv")
        with credits.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file, restval="") if {"file", "credit", "licence"} <= row.keys()]
        authors = {(row["credit"], row["licence"]) for row in rows if not row["file"].lower().endswith(PHOTO_SUFFIXES)}
    card = render_template(
        "warp.md",
        metadata=ModelCardData(library_name="diffusers", tags=["frame-interpolation", "diffusers-gridvid"]).to_yaml(),
        parameters=warp.num_parameters(),
        steps=trainer.step,
        batch_size=trainer.stage.batch_size,
        from_scratch=trainer.config.base == "scratch",
        videos=footage.videos,
        photos=len(footage.photos),
        credits=sorted(authors),
    )
    readme = output / "README.md"
    if not readme.exists() or is_untouched(readme.read_text(encoding="utf-8")):
        with replacing(readme) as draft:
            draft.write_text(seal(card), encoding="utf-8")
