"""The paper's Table 5 in miniature: each variant from the still-image base, on the same data and the same budget.

python benchmarks/ablation.py FOLDER [STEPS]

Run it again to resume. It prints a Markdown table, and leaves a contact sheet in FOLDER.
"""

import shutil
import sys
from pathlib import Path

from accelerate import Accelerator
from common import MIXED_PRECISION, STILL_BASE, seeded

from diffusers_gridvid.devices import best_device, best_dtype
from diffusers_gridvid.evaluation.evaluate import Evaluation
from diffusers_gridvid.evaluation.in_betweens import score_in_betweens
from diffusers_gridvid.evaluation.networks import Networks
from diffusers_gridvid.evaluation.output import claim_output
from diffusers_gridvid.media.sheets import contact_sheet
from diffusers_gridvid.sprites.dataset import sprite_dataset
from diffusers_gridvid.sprites.scoring import rendered_clip, sprite_suite
from diffusers_gridvid.sprites.takes import sprite_takes
from diffusers_gridvid.sprites.world import SpriteWorld
from diffusers_gridvid.training.networks import COMPONENTS
from diffusers_gridvid.training.run import Run
from diffusers_gridvid.training.setup import make_setup

FOLDER, STEPS = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 300
SUBJECTS, VIDEOS = ("fox", "crab", "butterfly", "turtle"), 28
VARIANTS = {
    "fast": {},
    "fast, windows at a quarter of the steps": {"stages": {"interpolation": {"steps": STEPS // 4}}},
    "no previous grid": {"previous_grid": False},
    "frozen convolutions": {"freeze": "convolutions"},
    "frozen attention": {"freeze": "attention"},
    "4x4": {"grid": 4},
    "paper": {"recipe": "paper"},
}
SAME_KEY_AS_FAST = list(VARIANTS)[1:3]
UNGUIDED = {"interpolation_guidance_scale": 1, "image_guidance_scale": 1}
COLUMNS = {
    "subject_right": ("Subject", ".0%"),
    "motion_right": ("Motion", ".0%"),
    "dino_frame_distance": ("Frame distance", ".0f"),
    "dino_change_distance": ("Change distance", ".0f"),
    "flicker": ("Flicker", ".2f"),
    "coarse_psnr_model": ("Coarse dB", ".1f"),
    "fine_psnr_model": ("Fine dB", ".1f"),
    "window_steps": ("Steps a window", "d"),
}


def train(folder, name):
    """As `gridvid train` does, less the next key UNet, which 28 frames never reach."""
    shared = {"base": str(STILL_BASE), "sample_every": 0, "snapshots": 0}
    data = sprite_dataset(FOLDER / "sprites", 400 if name == "4x4" else 1500)
    budget = {"every_stage": {"steps": STEPS, "batch_size": 8}}
    setup = make_setup(data, [shared, budget, VARIANTS[name]])
    run = Run(setup, folder, Accelerator(mixed_precision=MIXED_PRECISION))
    run.folder.mkdir(parents=True, exist_ok=True)
    if not (run.folder / "cache").exists():
        (run.folder / "cache").symlink_to((FOLDER / "cache").resolve())
    if name in SAME_KEY_AS_FAST:
        shutil.copy(FOLDER / "0" / "training" / "key.safetensors", run.folder)
    names = [network for network in run.patterns if network != "next_key"]
    for trainer in run.trainers(names):
        trainer.run()
    pipe = run.assemble(run.grid, **{COMPONENTS[network]: run.finished_unet(network) for network in names})
    return pipe.to(best_device(), best_dtype(best_device()))


def best_window_steps(pipe, world):
    """So that no variant loses for being sampled as suits another."""
    clips = [rendered_clip(world, take, 28, pipe.grid_config.size) for take in sprite_takes(world.tiles, 2)]
    psnr = {
        steps: score_in_betweens(pipe, clips, None, {"model": {**UNGUIDED, "interpolation_steps": steps}})[
            "coarse_psnr_model"
        ]
        for steps in (1, 4, 20)
    }
    return max(psnr, key=psnr.get)


for part in ("sprites", "cache"):
    (FOLDER / part).mkdir(parents=True, exist_ok=True)
emoji = SpriteWorld.from_emoji()
for subject in SUBJECTS:
    emoji.sprite(subject, 126).save(FOLDER / "sprites" / f"{subject}.png")
world, networks = (
    SpriteWorld.from_folder(FOLDER / "sprites"),
    Networks.load({"clip": "none", "siglip": "none"}, best_device()),
)
claim_output(FOLDER / "evaluation")
print(f"| | {' | '.join(title for title, _ in COLUMNS.values())} |\n{'| --- ' * (len(COLUMNS) + 1)}|")
rows = []
for number, name in enumerate(VARIANTS):
    pipe, options, scores = train(FOLDER / str(number), name), dict(UNGUIDED), {}
    pipe.set_progress_bar_config(disable=True)
    if pipe.grid_config.side == 2:
        scores["window_steps"] = options["interpolation_steps"] = best_window_steps(pipe, world)
    evaluation = Evaluation(FOLDER / "evaluation", networks, name)
    suite = sprite_suite(world, VIDEOS, 28, pipe.grid_config.size, pipe.grid_config.side == 2)
    scores |= evaluation.score_checkpoint(pipe, suite, options)["scores"]
    cells = (format(scores[key], form) if key in scores else "" for key, (_, form) in COLUMNS.items())
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    frames = pipe("a fox moving left in the snow", generator=seeded(), **options).frames[0]
    rows.append((name, [frames[index] for index in (0, 1, 3, 6, 9, 13, 18, 22, 27)]))
    contact_sheet(rows).save(FOLDER / "ablation.png")
