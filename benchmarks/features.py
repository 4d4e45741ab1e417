"""Times the starter's features through the Python API and the command, and measures memory against length.

python benchmarks/features.py [api] [command] [memory] [data]
"""

import sys
import tempfile
from pathlib import Path

from common import STILL_BASE, clock, gridvid, report, seeded
from PIL import ImageOps

from diffusers_gridvid import load_pipeline, write_video

PROMPT = "a turtle moving right underwater"


def api(folder):
    pipe, inside = load_pipeline(), []
    pipe.set_progress_bar_config(disable=True)
    for network in (pipe.unet, pipe.interpolation_unet, pipe.text_encoder, pipe.vae.encoder, pipe.vae.decoder):
        network.register_forward_pre_hook(lambda *_: inside.append(-clock()))
        network.register_forward_hook(lambda *_: inside.append(clock()))
    clip = pipe(PROMPT, 91, generator=seeded()).frames[0]
    cases = {
        "text, 28": lambda: pipe(PROMPT),
        "text, 280": lambda: pipe(PROMPT, 280),
        "turbo, 28": lambda: pipe(PROMPT, preset="turbo"),
        "image, 28": lambda: pipe(PROMPT, image=clip[0].resize((3000, 3000))),
        "loop, 54": lambda: pipe(PROMPT, 54, loop=True),
        "continue 91 to 182": lambda: pipe(PROMPT, 182, video=clip),
        "slow motion, 31 by 3": lambda: pipe.interpolate(clip[:31], 3),
        "edit, 91": lambda: pipe.edit(clip, editor=ImageOps.invert),
    }
    for name, run in cases.items():
        inside.clear()
        began = clock()
        count = len(run().frames[0])
        seconds = clock() - began
        report(name, frames_a_second=count / seconds, outside_share=1 - sum(inside) / seconds)


def command(folder):
    clip = write_video(load_pipeline().stream(PROMPT, 31, generator=seeded()), folder / "clip.mp4")
    cases = {
        "--help": ["--help"],
        "a bad number": ["generate", PROMPT, "--frames", "x"],
        "generate, 28": ["generate", PROMPT],
        "continue 31 to 67": ["generate", PROMPT, "--continue-from", clip],
        "interpolate, 31 by 3": ["interpolate", clip],
    }
    for name, arguments in cases.items():
        run = gridvid(*arguments, cwd=folder)
        report(name, seconds=run.seconds, status=run.status)


def memory(folder):
    for count in (28, 280, 2800):
        run = gridvid("generate", PROMPT, "--frames", count, cwd=folder)
        report(f"{count} frames", peak_mib=run.peak, seconds=run.seconds, status=run.status)


def data(folder):
    """The commands that read clips, on a small one and on a long one in HD."""
    frames = load_pipeline()(PROMPT, 28, generator=seeded()).frames[0]
    for count, side in ((28, 128), (280, 1080)):
        clips = folder / f"clips-{side}"
        clip = write_video((frames[n % 28].resize((side, side)) for n in range(count)), clips / "clip.mp4")
        clip.with_suffix(".txt").write_text(PROMPT)
        quick = ["--steps", 1, "--set", "calibration_gaps=0", "--set", "card_samples=0"]
        cases = {
            "interpolate by 2": ["interpolate", clip, "--factor", 2],
            "train, a step of each UNet": ["train", clips, "--base", STILL_BASE, "-o", f"model-{side}", *quick],
            "evaluate, with DINOv2": ["evaluate", clips, "--clip", "none", "-o", f"scores-{side}"],
        }
        for name, arguments in cases.items():
            run = gridvid(*arguments, cwd=folder)
            report(f"{name}: {count} frames of {side}", seconds=run.seconds, peak_mib=run.peak, status=run.status)


CASES = {"api": api, "command": command, "memory": memory, "data": data}
with tempfile.TemporaryDirectory() as temporary:
    for case in sys.argv[1:] or CASES:
        CASES[case](Path(temporary))
