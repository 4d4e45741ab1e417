"""`gridvid train`, from settings to a finished checkpoint."""

import logging
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list

from ..devices import best_device, best_dtype
from .config import TrainConfig, build_config
from .dry_run import dry_run
from .finish import finish
from .run import Run
from .setup import Dataset, check_output, claim_output, make_setup
from .warp_run import run_warp


def train(
    data: Dataset, output: Path, layers: Sequence[dict[str, Any]] = (), only: Collection[str] = (), dry: bool = False
) -> None:
    """Train on `data` into `output`, or resume there. `layers` override the presets, later ones winning."""
    setup = make_setup(data, layers)
    accelerator = _accelerator(setup.config, None if dry else output / "training")
    refusal: list[Exception | None] = [None]
    if accelerator.is_main_process:
        try:
            (check_output if dry else claim_output)(output, setup)
        except (ValueError, OSError) as error:
            refusal = [error]
    if error_for_all := broadcast_object_list(refusal)[0]:
        raise error_for_all
    if dry:
        return dry_run(setup, output / "dry-run.png", accelerator)

    accelerator.init_trackers("logs")
    logging.getLogger("diffusers.pipelines").setLevel("ERROR")  # Or a long caption warns each time that it is drawn.
    run = Run(setup, output, accelerator)
    for trainer in run.trainers(only):
        trainer.run()
        del trainer  # Or its network would still be in memory while the next one loads.
    if waiting := [name for name in run.patterns if not run.is_finished(name)]:
        accelerator.print(f"Still to train: {', '.join(waiting)}. Run again without --only to finish.")
    elif accelerator.is_main_process:
        finish(run)
        print(f"Done. Try: gridvid generate PROMPT --model {output}")
    accelerator.end_training()
    return None


def train_warp(footage: Path, output: Path, layers: Sequence[dict[str, Any]] = ()) -> None:
    """Train the warp network on a folder of uncaptioned footage, or resume in `output`."""
    config = build_config(["warp"], *layers)
    accelerator = _accelerator(config, output / "training")
    run_warp(footage, output, config, accelerator)
    accelerator.end_training()


def _accelerator(config: TrainConfig, logs: Path | None) -> Accelerator:
    precision, device = str(config.mixed_precision), best_device()
    if precision == "auto":
        if device.type == "cuda":
            precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        else:
            precision = "bf16" if best_dtype(device) == torch.bfloat16 else "no"
    patience = InitProcessGroupKwargs(timeout=timedelta(hours=12))  # Some processes get slower clips to encode.
    return Accelerator(
        cpu=device.type == "cpu",  # Without it, several CPU processes would each train alone.
        mixed_precision=precision,
        log_with="tensorboard" if logs else None,
        project_dir=logs,
        kwargs_handlers=[patience],
    )
