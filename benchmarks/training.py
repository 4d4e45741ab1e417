"""What training costs: memory at SD 1.5 size and with many clips, and how long the trainer waits for data.

python benchmarks/training.py FOLDER [lora] [full] [clips] [sdxl] [defaults]

The last case is for a GPU, and runs only when it is named.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from common import gridvid, meter, random_unet, report, seeded, shared_parts
from diffusers import StableDiffusionPipeline
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from diffusers_gridvid import GridXLInterpolationPipeline, KeyGridXLPipeline, load_pipeline, write_video
from diffusers_gridvid.cli import main
from diffusers_gridvid.data.prepare import prepare
from diffusers_gridvid.data.sources import find_clips
from diffusers_gridvid.devices import best_device, best_dtype
from diffusers_gridvid.engine.settings import GridConfig
from diffusers_gridvid.pipelines.adapter import widen

FOLDER = Path(sys.argv[1])


def write_clips(folder, count, frames, side):
    first = write_video(
        (Image.new("RGB", (side, side), (4 * n, 90, 160)) for n in range(frames)), folder / "0.mp4", overwrite=True
    )
    for number in range(1, count):
        shutil.copy(first, folder / f"{number}.mp4")
    (folder / "metadata.csv").write_text(
        "file_name,text\n" + "".join(f"{n}.mp4,clip number {n}\n" for n in range(count))
    )
    return folder


def random_base():
    if not (FOLDER / "base").exists():
        parts = {**shared_parts(torch.float16), "unet": random_unet(torch.float16)}
        StableDiffusionPipeline(
            **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
        ).save_pretrained(FOLDER / "base")
    return FOLDER / "base"


def logged(output):
    log = EventAccumulator(str(output / "training" / "logs")).Reload()
    return {tag: log.Scalars(tag)[-1].value for tag in log.Tags()["scalars"] if "loss" not in tag}


def full_size(name, rank, *more):
    """One step of each role through the command, then a frame of each from the saved checkpoint."""
    data, output = write_clips(FOLDER / "data", 1, 28, 256), FOLDER / name
    arguments = ["--base", random_base(), "--steps", 1, "--batch-size", 1, "--lora-rank", rank]
    arguments += ["--set", "calibration_gaps=0", "--set", "card_samples=0", "--set", "snapshots=0"]
    run = gridvid("train", data, "-o", output, *arguments, *more)
    report(name, status=run.status, peak_gib=run.peak / 1024, seconds=run.seconds, **logged(output))
    if not more:
        drawn = gridvid(
            "generate", "a", "--model", output, "--frames", 2, "--steps", 1, "--window-steps", 1, "-o", output / "a.mp4"
        )
        report(f"{name}: generate", status=drawn.status, peak_gib=drawn.peak / 1024)


def defaults():
    """A whole run at the default settings, but for its length. The last four steps of each UNet are timed."""
    data, output = write_clips(FOLDER / "data", 1, 60, 256), FOLDER / "defaults"
    arguments = ["--base", random_base(), "--steps", 8, "--set", "save_every=4", "--set", "judge=none"]
    with meter() as reading:
        status = main(list(map(str, ["train", data, "-o", output, *arguments])))
    report("defaults", status=status, peak_gib=reading.peak / 1024, **logged(output))


def clips():
    vae, grid = load_pipeline(dtype=torch.float32).vae, GridConfig(width=16, height=16)
    for count in (100, 10_000):
        data = write_clips(FOLDER / f"clips-{count}", count, 1, 16)
        with meter() as reading:
            prepared = prepare(lambda data=data: find_clips(data), FOLDER / "cache", grid, vae, Accelerator())
        report("prepare", clips=prepared.clips, peak_mib=reading.peak, seconds=reading.seconds)


def sdxl():
    """One key step and one window step, with 510x510 frames on the paper's canvas."""
    device = best_device()
    dtype, config = best_dtype(device), {"recipe": "paper", "width": 510, "height": 510}
    parts, options = (
        shared_parts(dtype, xl=True),
        {"num_inference_steps": 1, "guidance_scale": 1, "generator": seeded()},
    )
    unet = random_unet(dtype, xl=True)
    with meter() as reading:
        frames = KeyGridXLPipeline(**parts, unet=unet, grid_config=config).to(device)("a fox", **options).frames[0]
    report("sdxl key step", size=frames[0].size, seconds=reading.seconds, peak_gib=reading.peak / 1024)
    widen(unet, labelled=False)
    stage = GridXLInterpolationPipeline(**parts, unet=unet.to(dtype), grid_config=config).to(device)
    with meter() as reading:
        frames = stage("a fox", image=frames[0], last_image=frames[1], image_guidance_scale=1, **options).frames[0]
    report("sdxl window step", size=frames[1].size, seconds=reading.seconds, peak_gib=reading.peak / 1024)


CASES = {
    "lora": lambda: full_size("lora", 64),
    "full": lambda: full_size("full", 0, "--only", "key"),
    "clips": clips,
    "sdxl": sdxl,
    "defaults": defaults,
}
if len(sys.argv) == 3:
    CASES[sys.argv[2]]()
else:  # A process each, so that no case inherits another's memory.
    for case in sys.argv[2:] or list(CASES)[:-1]:
        subprocess.run([sys.executable, __file__, FOLDER, case], check=True)
