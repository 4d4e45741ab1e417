"""Writes what a run has learnt as one file: the adapter of a finished LoRA run, and snapshots on the way."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.settings import GridConfig
from ..media.files import replacing
from ..pipelines.adapter import CHANGE_SUFFIX, GridAdapter, describe_family
from .networks import COMPONENTS
from .state import Tensors, trained_weights

if TYPE_CHECKING:
    from .run import Run


def trained_changes(state: Path, start: Tensors) -> Tensors:
    """A stage's LoRA, and how far its other weights moved from `start`, so that a fine-tune keeps its own."""
    weights = _trained(state)
    changes = {name + CHANGE_SUFFIX: weights.pop(name) - start[name] for name in list(weights) if name in start}
    return weights | changes


def write_adapter(run: Run, file: Path, grid: GridConfig, unets: dict[str, Tensors], hub_id: str | None) -> None:
    # What can be drawn is up to the checkpoint that it goes on, so it declares no domain.
    replace(_settings(run, replace(grid, domain=None)), base=hub_id).save(file, unets)


def write_snapshot(run: Run, name: str, step: int) -> None:
    """The model as the stage `name` just saved it. Only the stage's last few are kept."""
    folder = run.folder / "snapshots"
    names = [other for other in run.patterns if run.state(other).exists() and other in (name, *run.ready_networks())]
    if "key" not in names:
        return
    base = str(Path(run.source).resolve()) if Path(run.source).exists() else run.source
    snapshot = replace(_settings(run, run.grid_for(names)), base=base, is_snapshot=True)
    with replacing(folder / f"{name}-{step:06d}.safetensors") as draft:
        snapshot.save(draft, {COMPONENTS[other]: _trained(run.state(other)) for other in names})
    for old in sorted(folder.glob(f"{name}-{'[0-9]' * 6}.safetensors"))[: -run.config.snapshots]:
        old.unlink()


def _settings(run: Run, grid: GridConfig) -> GridAdapter:
    schedulers = {name: dict(scheduler.config) for name, scheduler in run.own_schedulers().items()}
    public = {name: {k: v for k, v in config.items() if k[0] != "_"} for name, config in schedulers.items()}
    return GridAdapter(asdict(grid), describe_family(run.shared), public)


def _trained(state: Path) -> Tensors:
    weights = trained_weights(state) if state.exists() else {}
    return {name.removeprefix("unet.").removesuffix(".default.weight"): weight for name, weight in weights.items()}
