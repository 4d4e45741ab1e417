"""`gridvid train`, from settings to a finished checkpoint."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list

from ..devices import best_device, best_dtype
from ..hub.facts import Facts
from ..pipelines.adapter import ADAPTER_FILE
from .config import TrainConfig, build_config
from .dry_run import dry_run
from .finish import finish
from .folder import NETWORKS, binding_record, check_output, claim_output, make_record
from .history import explain_finished
from .run import Run
from .setup import Dataset, make_setup
from .state import saved_history, saved_step
from .warp_run import check_warp_run, run_warp


def train(
    data: Dataset, output: Path, layers: Sequence[dict[str, Any]] = (), only: Collection[str] = (), dry: bool = False
) -> None:
    """Train on `data` into `output`, or resume there. `layers` override the presets, later ones winning."""
    setup = make_setup(data, layers, binding_record(output))
    accelerator = _accelerator(setup.config, None if dry else output / "training")
    run = Run(setup, output, accelerator)
    networks = [name for name in NETWORKS if name in only or not only] + ["base"] * run.lacks_base
    with ExitStack() as locks, _naming_our_flags():
        if dry:
            _on_main(accelerator, lambda: check_output(output, setup.record))
        else:
            _on_main(accelerator, lambda: locks.enter_context(claim_output(output, setup.record, networks)))
        accelerator.print("\n".join(setup.notices))
        _on_main(accelerator, lambda: data.write_captions(accelerator.device))
        if dry:
            return dry_run(setup, output / "dry-run.png", accelerator)
        accelerator.init_trackers("logs")
        logging.getLogger("diffusers.pipelines").setLevel("ERROR")  # Or a long caption warns whenever it is drawn.
        _train_stages(run, only)
    return accelerator.end_training()


def train_warp(footage: Path, output: Path, layers: Sequence[dict[str, Any]] = ()) -> None:
    """Train the warp network on a folder of uncaptioned footage, or resume in `output`."""
    config = build_config(["warp"], *layers)
    check_warp_run(footage, config)
    accelerator = _accelerator(config, output / "training")
    record = make_record(config, data=footage.resolve().name)
    with ExitStack() as locks:
        _on_main(accelerator, lambda: locks.enter_context(claim_output(output, record, NETWORKS)))
        run_warp(footage, output, config, accelerator)
    accelerator.end_training()


def _train_stages(run: Run, only: Collection[str]) -> None:
    main, trained = run.accelerator.is_main_process, []
    for trainer in run.trainers(only):
        trainer.run()
        trained.append(trainer.path.stem)
        del trainer  # Or its network would still be in memory while the next one loads.
        run.release()
        if main and trained[-1] == "key" and run.waiting(only) and run.ready_networks():
            finish(run)
            print(f"{run.output} can be used already, while the rest trains.", flush=True)
    if main:
        _conclude(run, [name for name in run.patterns if name not in trained and (name in only or not only)], trained)


def _conclude(run: Run, skipped: list[str], trained: list[str]) -> None:
    """Write the checkpoint, unless that could only misstate it, and say what this command did and did not do."""
    histories = {name: history for name in skipped if (history := saved_history(run.state(name)))}
    data_changed = any(history[-1].digest != run.lesson.digest for history in histories.values())
    steps = {name: saved_step(run.state(name)) for name in run.ready_networks()}
    is_written = (run.output / "model_index.json").exists() and Facts.load(run.output).steps == steps
    if steps and (trained or not is_written or not data_changed):
        finish(run)
    if histories:
        print(explain_finished(histories, run.lesson))
    if waiting := run.waiting():
        print(f"Still to train: {', '.join(waiting)}. Run again without --only for that.")
    if steps:
        print(f"{'Done. ' * bool(trained)}Try: gridvid generate PROMPT --model {run.output}")
        if (run.output / ADAPTER_FILE).exists():
            print(f"Or, on any fine-tune of the base: --model FINE_TUNE --adapter {run.output / ADAPTER_FILE}")


def _on_main(accelerator: Accelerator, action: Callable[[], object]) -> None:
    """The main process acts for all, and its refusal stops them all."""
    refusal: list[Exception | None] = [None]
    if accelerator.is_main_process:
        try:
            action()
        except (ValueError, OSError) as error:
            refusal = [error]
    if error_for_all := broadcast_object_list(refusal)[0]:
        raise error_for_all


@contextmanager
def _naming_our_flags() -> Iterator[None]:
    """The pipelines advise `--dtype`, which this command lacks."""
    try:
        yield
    except FloatingPointError as error:
        if "--dtype" not in str(error):
            raise
        cause = str(error).partition(". ")[0]
        raise FloatingPointError(f"{cause}. Run again with --mixed-precision no, or bf16 if you have it.") from error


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
