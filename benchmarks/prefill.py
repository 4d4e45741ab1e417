"""Whether a window should start from the warp's frames, in place of a blend of its two ends' latents.

python benchmarks/prefill.py RUN CLIPS FOLDER

RUN is a finished `--base scratch` run on CLIPS, each of which is one shot. Two coarse window UNets learn briefly from
its still-image base, on the same windows and noise. Both are then scored on each clip's last gap, which neither saw.
"""

import sys
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import torch
from accelerate import Accelerator
from common import MIXED_PRECISION, report, seeded

from diffusers_gridvid import load_pipeline
from diffusers_gridvid.data.framing import without_bars
from diffusers_gridvid.data.prepare import latent_cache
from diffusers_gridvid.data.sources import find_clips
from diffusers_gridvid.drawers.window import WindowDrawer
from diffusers_gridvid.engine.frames import Frame, stack_frames, to_images
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.networks import DEFAULT_SOURCES, Dino
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.grid.steps import window
from diffusers_gridvid.loading import load_unet
from diffusers_gridvid.media.images import fit_frame
from diffusers_gridvid.media.sheets import contact_sheet
from diffusers_gridvid.pipelines.adapter import widen
from diffusers_gridvid.training.config import Budget, build_config
from diffusers_gridvid.training.examples import Example
from diffusers_gridvid.training.networks import load_trained
from diffusers_gridvid.training.tasks.denoising import DenoisingTask
from diffusers_gridvid.training.trainer import Trainer

RUN, CLIPS, FOLDER = map(Path, sys.argv[1:])
STEP, BUDGET = window(0, 3, 3), Budget(steps=400, batch_size=8, learning_rate=1.5e-3)


def gather_windows(clip):
    """Every fifth window before the clip's last, and then that one."""
    frames = [fit_frame(frame, grid.size) for frame in clip.read(grid.fps)]
    cache.store(clip)
    for start in [*range(0, len(frames) - 19, 5), len(frames) - 10]:
        truth, cells = frames[start : start + 10 : 3], cache.read(cache.key(clip), 0, range(start, start + 10, 3))
        warped = pipe.interpolate(truth[::3], 3, find_cuts=False, find_repeats=False).frames[0][1:3]
        fills = {
            "blend": torch.stack([cells[0].lerp(cells[3], share / 3) for share in range(4)]),
            "warp": torch.cat([cells[:1], cache.encode(stack_frames(warped)).float(), cells[3:]]),
        }
        yield SimpleNamespace(caption=clip.caption, cells=cells, fills=fills, truth=truth[1:3], warped=warped)


def train(fill):
    unet = load_unet(str(RUN / "training" / "base"), "unet", torch.float32).requires_grad_(False)
    widen(unet, labelled=True)
    parts = {**pipe.components, "interpolation_unet": unet.requires_grad_(True)}
    examples = [Example(STEP, gap.caption, gap.cells, gap.fills[fill], gap.cells[:0]) for gap in seen]
    stage = type(pipe)(**parts, grid_config=asdict(grid)).interpolation_stage
    task = DenoisingTask(stage, SimpleNamespace(draw=lambda rng: rng.choice(examples)), BUDGET)
    task.codec.blank_out = lambda cells, known: cells
    state = FOLDER / fill / "window.safetensors"  # The name seeds the batches.
    Trainer(task, BUDGET, build_config(["fast", "small"], {"base": "scratch"}), accelerator, state).run()
    load_trained(unet, state, "unet")
    return unet.eval()


@torch.no_grad()
def draw(unet, fill, gap):
    call = pipe._start_call(gap.caption, {"generator": seeded(), "interpolation_steps": 8})
    call.codec.blank_out = lambda cells, known: gap.fills[fill][:, None]
    ends = {STEP.frames[cell]: Frame(call.codec, cell=gap.cells[cell][None]) for cell in STEP.known}
    frames = WindowDrawer(call, unet, pipe.interpolation_scheduler).draw(STEP, ends)
    return to_images(torch.cat([frame.pixels for frame in frames]))


accelerator, pipe = Accelerator(mixed_precision=MIXED_PRECISION), load_pipeline(RUN, dtype=torch.float32)
pipe.set_progress_bar_config(disable=True)
grid, dino = pipe.grid_config, Dino(DEFAULT_SOURCES["dino"], pipe.device)
cache = latent_cache(RUN / "training" / "cache", grid, pipe.vae, accelerator.autocast)
by_clip = [list(gather_windows(without_bars(clip))) for clip in find_clips(CLIPS)]
seen, unseen = [gap for gaps in by_clip for gap in gaps[:-1]], [gaps[-1] for gaps in by_clip]
drawn = {"the warp alone": [gap.warped for gap in unseen]}
for fill in ("blend", "warp"):
    unet = train(fill)
    with accelerator.autocast():
        drawn[f"windows from the {fill}"] = [draw(unet, fill, gap) for gap in unseen]
for name, results in drawn.items():
    pairs = [(as_video(frames), as_video(gap.truth)) for frames, gap in zip(results, unseen, strict=True)]
    distance = fmean(dino.distance(dino.tokens(video), dino.tokens(truth)) for video, truth in pairs)
    report(name, windows=len(seen), psnr=fmean(pixels.psnr(*pair) for pair in pairs), distance=distance)
firsts = ([gap.truth[0], *(results[number][0] for results in drawn.values())] for number, gap in enumerate(unseen))
contact_sheet([(f"the truth, {', '.join(drawn)}", row) for row in firsts], grid.height).save(FOLDER / "prefill.png")
