"""From finished stages to a checkpoint: weights, measured settings, an adapter, samples and a card."""

import random
from dataclasses import asdict, replace
from pathlib import Path

import torch
from diffusers import UNet2DConditionModel

from ..data.shots import Span
from ..devices import best_dtype
from ..hub.cards import write_card
from ..hub.facts import Facts, inherit_from_base
from ..media.files import replacing
from ..pipelines.adapter import ADAPTER_FILE
from ..pipelines.video import VideoPipeline
from .adapters import trained_changes, write_adapter
from .calibration import measure_footage_psnr, measure_in_betweens
from .history import describe
from .networks import COMPONENTS, merge_trained
from .run import Run
from .state import State, Tensors

_BUNDLES = f"gridvid_{'[0-9a-f]' * 12}.py"


def finish(run: Run) -> None:
    """Write the networks that are ready as a checkpoint. An earlier one stays as it is until this one is whole."""
    with replacing(run.output / "model_index.json") as index:
        staged, names = index.parent, run.ready_networks()
        states = {name: State.load(run.state(name), ()) for name in names if run.state(name).exists()}
        pipe, changes = _save_networks(run, names, staged)
        measured, notes = _measure(run, pipe, states)
        grid = run.grid_for(names, measured)
        if grid.domain:
            grid = replace(grid, domain={**grid.domain, "footage_psnr": measure_footage_psnr(pipe, run.clips())})
        pipe.register_to_config(grid_config=asdict(grid))
        pipe.save_config(staged)

        base_model, licence = inherit_from_base(run.config.base)
        if run.makes_adapter:
            # For a local base, `base_model` is only what that was made from.
            hub_id = base_model if base_model == run.config.base else None
            write_adapter(run, staged / ADAPTER_FILE, grid, changes, hub_id)
        facts = Facts(
            data=describe({name: state.history for name, state in states.items()}),
            steps={name: states[name].step if name in states else 0 for name in names},
            prompts=run.config.sample_prompts or _some_captions(run),
            base_model=base_model,
            licence=licence,
            notes=notes,
        )
        facts.save(staged)
        old_bundles = [file for file in run.output.glob(_BUNDLES) if not (staged / file.name).exists()]
        for file in [file for file in staged.rglob("*") if file.is_file() and file != index]:
            (run.output / file.relative_to(staged)).parent.mkdir(exist_ok=True)
            file.replace(run.output / file.relative_to(staged))
    for file in old_bundles:
        file.unlink(missing_ok=True)
    write_card(pipe, facts, run.output)


def _save_networks(run: Run, names: list[str], folder: Path) -> tuple[VideoPipeline, dict[str, Tensors]]:
    """Returns them as a pipeline that is ready to draw, and what an adapter would hold of each."""
    changes, device = {}, run.accelerator.device
    for name in names:  # One at a time, since each may take gigabytes.
        unet = run.starting_unet(name)
        if run.makes_adapter:
            changes[COMPONENTS[name]] = trained_changes(run.state(name), unet.state_dict())
        merge_trained(unet, run.state(name)).to(run.weight_dtype).save_pretrained(folder / COMPONENTS[name])
        del unet
        run.release()
    for name, component in run.assemble(run.grid, unet=run.shared.unet).components.items():
        if component is not None and name != "unet":
            component.save_pretrained(folder / name)
    dtype = best_dtype(device) if run.accelerator.mixed_precision != "no" else torch.float32
    parts = [COMPONENTS[name] for name in names]
    unets = {part: UNet2DConditionModel.from_pretrained(folder / part, dtype=dtype) for part in parts}
    pipe = run.assemble(run.grid, **unets).to(device)
    pipe.set_progress_bar_config(disable=True)
    return pipe, changes


def _measure(run: Run, pipe: VideoPipeline, states: dict[str, State]) -> tuple[dict[str, float | str], list[str]]:
    """The sampling settings that were measured, and the sentences for the card."""
    notes, settings = [], dict[str, float | str]()
    unchanged = all(lesson.digest == run.lesson.digest for state in states.values() for lesson in state.history)
    for name, state in states.items():
        if unchanged and (curve := state.curves.get("held back")):
            notes.append(f"The {name} UNet's held-back loss went from {curve[0][1]:.4f} to {curve[-1][1]:.4f}.")
    if run.recipe.shares_window_unet and pipe.interpolation_unet is not None and run.config.calibration_gaps:
        shots, footage = run.data.held_back, "held-back footage"
        if not shots.count(Span(3, 4)):
            shots, footage = run.data.training, "training clips (too few to hold any back)"
        elif not unchanged:
            footage = "footage that is now held back, but that earlier steps may have seen"
        settings, findings = measure_in_betweens(pipe, shots, run.config)
        asked = run.config.presets.get("default", {}).get("in_betweens")
        if asked not in (None, settings["in_betweens"]):
            findings += f' The default is "{asked}" all the same, since the run\'s settings ask for it.'
        notes.append(f"On {footage}: {findings}")
        run.accelerator.print(notes[-1])
    return settings, notes


def _some_captions(run: Run) -> list[str]:
    rng = random.Random(0)
    captions = dict.fromkeys(run.data.training.pick(Span(1, 1), rng).caption for _ in range(50))
    return list(captions)[: run.config.card_samples]
