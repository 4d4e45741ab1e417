"""From finished stages to a checkpoint: weights, measured settings, samples and a card."""

import random
from dataclasses import asdict, replace

import torch
from diffusers import UNet2DConditionModel

from ..data.shots import Span
from ..devices import best_dtype
from ..engine.settings import TURBO_STEPS
from ..hub.cards import write_card
from ..hub.facts import Facts, inherit_from_base
from .calibration import measure_footage_psnr, measure_windows
from .config import merge
from .run import COMPONENTS, Run


def finish(run: Run) -> None:
    """`model_index.json` is written last, so a folder that loads is whole. If cut short, this just runs again."""
    config, output, device = run.config, run.output, run.accelerator.device
    (output / "model_index.json").unlink(missing_ok=True)
    for name in run.patterns:
        run.finished_unet(name).save_pretrained(output / COMPONENTS[name])
        run.release()
    for name, component in run.assemble(run.grid, unet=run.shared.unet).components.items():
        if component is not None and name != "unet":
            component.save_pretrained(output / name)
    dtype = best_dtype(device) if run.accelerator.mixed_precision != "no" else torch.float32
    folders = {COMPONENTS[name]: output / COMPONENTS[name] for name in run.patterns}
    unets = {name: UNet2DConditionModel.from_pretrained(folder, dtype=dtype) for name, folder in folders.items()}
    pipe = run.assemble(run.grid, **unets).to(device)
    pipe.set_progress_bar_config(disable=True)

    grid, notes = run.grid, []
    if "turbo" in run.patterns:
        turbo = {"num_inference_steps": TURBO_STEPS, "guidance_scale": 1.0, "interpolation_steps": 1}
        grid = replace(grid, presets=merge({"turbo": turbo}, grid.presets))
    if run.recipe.shares_window_unet and "interpolation" in run.patterns and config.calibration_gaps:
        held_back = run.data.held_back.count(Span(9, 2)) > 0
        shots = run.data.held_back if held_back else run.data.training
        settings, ratio = measure_windows(pipe, shots, config.calibration_gaps)
        grid = replace(grid, presets=merge({"default": settings}, grid.presets))
        notes.append(
            f"With {settings['interpolation_steps']} step(s) a window and guidance {settings['image_guidance_scale']}, "
            f"in-betweens are {ratio:.2f} times as sharp as key frames, on "
            f"{'held-back clips' if held_back else 'training clips (too few to hold any back)'}."
        )
        run.accelerator.print(notes[-1])
    if grid.domain:
        grid = replace(grid, domain={**grid.domain, "footage_psnr": measure_footage_psnr(pipe, run.clips())})
    pipe.register_to_config(grid_config=asdict(grid))
    pipe.save_config(output)

    rng = random.Random(0)
    captions = dict.fromkeys(run.data.training.pick(Span(1, 1), rng).caption for _ in range(50))
    base_model, licence = inherit_from_base(config.base)
    facts = Facts(
        data=f"{run.data.clips:,} clips from {run.setup.data}",
        steps={name: config.stage(name).steps for name in run.patterns},
        prompts=list(captions)[: config.card_samples],
        base_model=base_model,
        licence=licence,
        notes=notes,
    )
    facts.save(output)
    write_card(pipe, facts, output)
