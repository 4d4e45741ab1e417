"""Training-free video from the still-image base, which has never seen a video, beside Text2Video-Zero.

python benchmarks/stock.py [NAME=VALUE ...]    (sampling settings, such as camera_hold=0)

It writes stock.png, and zoom.png for the long zooms.
"""

import sys
from statistics import fmean

import torch
import yaml
from common import STILL_BASE, report, seeded
from diffusers import DDIMScheduler, TextToVideoZeroPipeline

from diffusers_gridvid import load_pipeline
from diffusers_gridvid.drawers.camera import Camera, Pose, move_view
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.media.images import to_pil
from diffusers_gridvid.media.sheets import contact_sheet
from diffusers_gridvid.sprites.judge import SpriteJudge
from diffusers_gridvid.sprites.takes import sprite_takes
from diffusers_gridvid.sprites.world import SpriteWorld

OPTIONS = {
    "guidance_scale": 3.0,
    **{name: yaml.safe_load(value) for name, value in (a.split("=") for a in sys.argv[1:])},
}
WORLD, MOVES, FRAMES = SpriteWorld.from_emoji(), ("pan left", "pan right", "tilt up", "zoom in"), 19


def measure_step(before, after):
    """The pose of `after` relative to `before`: the pan, tilt or zoom that matches them best."""
    amounts = [n / 512 for n in range(-80, 81)]
    candidates = [pose for a in amounts for pose in (Pose(x=a), Pose(y=a), Pose(zoom=2**a))]

    def error(pose):
        moved, seen = move_view(before[None], pose, "bilinear")
        return ((moved - after).abs() * seen).sum() / seen.sum()

    return min(candidates, key=error)


def steady_flicker(video, camera):
    """Flicker, with each frame's neighbours first moved to its own pose."""
    levels = []
    for now in range(1, len(video) - 1):
        views = [move_view(video[n][None], camera.pose(now, n))[0] for n in (now - 1, now, now + 1)]
        levels.append(pixels.flicker(torch.cat(views)[..., 8:-8, 8:-8]))
    return fmean(levels)


pipe = load_pipeline(STILL_BASE)
parts = {name: getattr(pipe, name) for name in ("vae", "text_encoder", "tokenizer", "unet")}
scheduler = DDIMScheduler.from_config(pipe.scheduler.config, clip_sample=False)
zero = TextToVideoZeroPipeline(
    **parts, scheduler=scheduler, safety_checker=None, feature_extractor=None, requires_safety_checker=False
)
for each in (pipe, zero):
    each.set_progress_bar_config(disable=True)
judge, takes, rows = SpriteJudge(WORLD), list(sprite_takes(WORLD.tiles, 12)), []
same_subject, motion, flicker, their_flicker = [], [], [], []
for number, move in enumerate(MOVES):
    prompts = [take.caption(motion=False) for take in takes[number :: len(MOVES)]]
    camera = Camera.parse(move)
    for prompt, frames in zip(
        prompts, pipe(prompts, FRAMES, camera=move, generator=seeded(number), **OPTIONS).frames, strict=True
    ):
        video = as_video(frames)
        found, asked = measure_step(video[0], video[9]), camera.pose(9)
        axis = max(range(3), key=lambda index: abs(asked[index] - Pose()[index]))
        motion.append((found[axis] - Pose()[axis]) / (asked[axis] - Pose()[axis]))
        flicker.append(steady_flicker(video, camera))
        # The judge knows backdrops only where they stand still, so each frame is laid back over the first.
        opening = judge.sight(frames[0]).subject
        for index, frame in enumerate(video):
            back, seen = move_view(frame[None], camera.pose(0, index))
            same_subject += [judge.sight(to_pil(torch.where(seen, back, video[0])[0])).subject == opening] * (
                opening is not None
            )
        rows.append((f"{move}: {prompt}", frames[::2]))
    theirs = [
        to_pil(frame)
        for frame in zero(prompts[0], guidance_scale=OPTIONS["guidance_scale"], generator=seeded(number)).images
    ]
    asked = Camera(*[72 * 12 / 512] * 2)  # 12 pixels in 512 a frame, down and to the right.
    their_flicker.append(min(steady_flicker(as_video(theirs), path) for path in (asked, Camera())))
    rows.append((f"Text2Video-Zero: {prompts[0]}", theirs))
contact_sheet(rows, 96).save("stock.png")
report(
    "stock",
    frames_judged=len(same_subject),
    same_subject=fmean(same_subject),
    measured_over_asked_motion={move: round(fmean(motion[3 * n : 3 * n + 3]), 2) for n, move in enumerate(MOVES)},
    flicker=fmean(flicker),
    text2video_zero_flicker=fmean(their_flicker),
)

prompts = [take.caption(motion=False) for take in takes[:3]]
zooms = pipe(prompts, 201, camera="zoom in", generator=seeded(), **OPTIONS).frames
contact_sheet([(prompt, frames[::20]) for prompt, frames in zip(prompts, zooms, strict=True)]).save("zoom.png")
first, last = (as_video([frames[number] for frames in zooms]) for number in (0, 200))
enlarged, _ = move_view(first, Camera.parse("zoom in").pose(200))
for name, frames in {"frame 0": first, "frame 200": last, "frame 0, enlarged as far": enlarged}.items():
    # The mean falls when a view holds fewer edges, however sharp. The steepest steps between pixels do not.
    steepest = frames.diff(dim=3).abs().flatten(1).quantile(0.998, dim=1).mean().item()
    report(f"zoom: {name}", sharpness=255 * pixels.sharpness(frames), steepest_edges=255 * steepest)
