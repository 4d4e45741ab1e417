"""An adapter in miniature: trained on the still-image base, and put on a fine-tune of it that never saw motion.

python benchmarks/adapter.py FOLDER [STEPS]

The fine-tune learns from stills to draw the subjects in other colours. The judge knows both looks. Run it again to
resume. It leaves a contact sheet in FOLDER.
"""

import sys
from dataclasses import asdict
from itertools import product
from pathlib import Path
from statistics import fmean

import torch
from accelerate import Accelerator
from common import MIXED_PRECISION, STILL_BASE, report, seeded
from diffusers import StableDiffusionPipeline
from PIL import Image

from diffusers_gridvid import KeyGridPipeline, load_pipeline
from diffusers_gridvid.data.prepare import prepare
from diffusers_gridvid.engine.settings import GridConfig
from diffusers_gridvid.media.sheets import contact_sheet
from diffusers_gridvid.sprites.excerpts import training_clips
from diffusers_gridvid.sprites.judge import SpriteJudge
from diffusers_gridvid.sprites.scoring import rendered_clip
from diffusers_gridvid.sprites.takes import Take
from diffusers_gridvid.sprites.vocabulary import SCENES
from diffusers_gridvid.sprites.world import SpriteWorld
from diffusers_gridvid.training.config import Budget, build_config
from diffusers_gridvid.training.examples import STILL_PATTERNS, Examples
from diffusers_gridvid.training.launch import train
from diffusers_gridvid.training.setup import Dataset
from diffusers_gridvid.training.tasks.denoising import DenoisingTask
from diffusers_gridvid.training.trainer import Trainer

FOLDER, STEPS = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1200
SUBJECTS, STARTS = ("fox", "crab"), {"left": 88, "right": 40}
# Each caption has one video, so most of it is learnt from pure noise, with no first cell to follow.
SETTINGS = {
    "base": str(STILL_BASE),
    "lora_rank": 16,
    "held_cells": 2,
    "card_samples": 0,
    "hold_back_endings": False,
    "sampler": {"algorithm_type": "sde-dpmsolver++", "solver_order": 1},
    "presets": {"default": {"num_inference_steps": 8, "guidance_scale": 1.5}},
    "every_stage": {"steps": STEPS, "batch_size": 8, "learning_rate": 2e-3, "terminal_share": 0.3, "layout_weight": 2},
}


def recolour(sprite):
    red, green, blue, alpha = sprite.split()
    return Image.merge("RGBA", (green, red, blue, alpha))


def train_adapter(world, takes):
    data = Dataset("two sprites", lambda grid, seed: (rendered_clip(world, take, 28, grid.size) for take in takes))
    train(data, FOLDER / "run", [SETTINGS], only=["key"])
    return FOLDER / "run" / "adapter.safetensors"


def fine_tune(world):
    """Every weight of the base's UNet, on single frames."""
    accelerator, grid = Accelerator(mixed_precision=MIXED_PRECISION), GridConfig(width=128, height=128, side=1)
    base = StableDiffusionPipeline.from_pretrained(STILL_BASE, dtype=torch.float32).to(accelerator.device)
    shots = prepare(lambda: training_clips(world, 90), FOLDER / "cache", grid, base.vae, accelerator).training
    budget = Budget(steps=200, batch_size=12, learning_rate=3e-4, timestep_shift=2)
    stage = KeyGridPipeline(**base.components, grid_config=asdict(grid))
    config = build_config(["fast", "small"], {"base": "scratch", "optimizer": "adamw", "ema_decay": 0})
    task = DenoisingTask(stage, Examples(shots, STILL_PATTERNS), budget)
    Trainer(task, budget, config, accelerator, FOLDER / "still.safetensors").run()
    base.save_pretrained(FOLDER / "fine-tune")
    return FOLDER / "fine-tune"


emoji = SpriteWorld.from_emoji()
old = {name: emoji.sprite(name, 126) for name in SUBJECTS}
new = {name: recolour(sprite) for name, sprite in old.items()}
takes = [Take(subject, motion, scene, STARTS[motion]) for subject, motion, scene in product(SUBJECTS, STARTS, SCENES)]
adapter, tuned = train_adapter(SpriteWorld(old), takes), fine_tune(SpriteWorld(new))
judge = SpriteJudge(SpriteWorld(old | {f"new {name}": sprite for name, sprite in new.items()}))
rows = []
for name, model in (("base", STILL_BASE), ("fine-tune", tuned)):
    pipe, scores = load_pipeline(model, adapter=adapter), []
    pipe.set_progress_bar_config(disable=True)
    for seed, take in enumerate(takes):
        frames = pipe(take.caption(), generator=seeded(seed)).frames[0]
        verdict, looks = judge(frames), [judge.sight(frame).subject for frame in frames[::9]]
        scores.append(
            {
                "motion_right": verdict.motion == take.motion,
                "scene_right": verdict.scene == take.scene,
                "key_frames_in_old_look": looks.count(take.subject) / len(looks),
                "key_frames_in_new_look": looks.count(f"new {take.subject}") / len(looks),
            }
        )
        rows += [(f"{name}: {take.caption()}", frames[::9])] * (seed % 5 == 0)
    report(f"adapter on the {name}", **{key: fmean(score[key] for score in scores) for key in scores[0]})
report("adapter", megabytes=adapter.stat().st_size / 1e6)
contact_sheet(rows).save(FOLDER / "adapter.png")
