"""The warp network on footage that it never trained on, beside a cross-fade and FFmpeg's minterpolate.

python benchmarks/warp.py quality CLIPS MIDDLEBURY [WARP]
python benchmarks/warp.py speed CLIP
"""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import psutil
import torch
from PIL import Image

from diffusers_gridvid import WarpModel, read_video
from diffusers_gridvid.devices import best_device, best_dtype
from diffusers_gridvid.drawers.slow_motion import draw_betweens
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.baselines import MINTERPOLATE_SETTINGS, cross_fade, minterpolate
from diffusers_gridvid.evaluation.networks import DEFAULT_SOURCES, Dino
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.media.retime import retime
from diffusers_gridvid.pipelines.bundle import default_warp


def quality(clips, middlebury, model=None):
    warp = (WarpModel.from_pretrained(model) if model else default_warp()).copy_to(
        best_device(), best_dtype(best_device())
    )
    dino = Dino(DEFAULT_SOURCES["dino"], torch.device("cpu"))

    def warped(frames, factor):
        return list(draw_betweens(retime(frames, factor, find_cuts=False, find_repeats=False), warp))

    methods = {"cross-fade": cross_fade, "minterpolate": minterpolate, "warp": warped}
    errors = defaultdict(list)
    for scene in sorted(Path(middlebury).glob("*/")):
        first, truth, last = (Image.open(scene / f"frame{n}.png").convert("RGB") for n in ("10", "10i11", "11"))
        for name, method in methods.items():
            errors[name].append(255 * (as_video([method([first, last], 2)[1]]) - as_video([truth])).abs().mean().item())
    print("Middlebury error:", {name: round(fmean(values), 2) for name, values in errors.items()}, flush=True)

    for task, factor, fps in (("doubling", 2, None), ("thirds at 12 fps", 3, 12)):
        scores = defaultdict(list)
        for clip in sorted(Path(clips).glob("*.mp4")):
            frames = list(read_video(clip, fps))
            given = frames[::factor]
            hidden = [number for number in range((len(given) - 1) * factor) if number % factor]
            truth = as_video(frames[number] for number in hidden)
            true_tokens = dino.tokens(truth[::7])
            for name, method in methods.items():
                video = method(given, factor)
                drawn = as_video(video[number] for number in hidden)
                sharpness = pixels.sharpness(drawn) / pixels.sharpness(as_video(given))
                distance = dino.distance(dino.tokens(drawn[::7]), true_tokens)
                scores[name].append((pixels.psnr(drawn, truth), distance, sharpness))
            print(" ", clip.stem, *(f"{values[-1][0]:.1f}" for values in scores.values()), flush=True)
        for name, values in scores.items():
            psnr, distance, sharpness = map(fmean, zip(*values, strict=True))
            print(f"{task}, {name}: {psnr:.2f} dB, DINOv2 distance {distance:.4f}, sharpness {sharpness:.3f}")


def measure(*command):
    """The seconds and the peak memory of a whole command."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0, command
    return f"{time.perf_counter() - began:.1f} s, {peak / 1e9:.2f} GB"


def speed(clip):
    """Needs the ffmpeg command. The clip is scaled to each size first."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.mp4"), Path(folder, "out.mp4")
        rate = read_video(clip).fps
        for size, seconds, factor in (("640x360", 3, 2), ("1920x1080", 3, 2), ("1920x1080", 3, 4), ("3840x2160", 1, 2)):
            measure("ffmpeg", "-y", "-i", clip, "-t", seconds, "-s", size, "-crf", 18, source)
            ours = measure(
                sys.executable,
                "-m",
                "diffusers_gridvid.cli",
                "interpolate",
                source,
                "--factor",
                factor,
                "-o",
                output,
                "--overwrite",
            )
            motion = f"minterpolate=fps={rate * factor}:{MINTERPOLATE_SETTINGS}"
            theirs = measure("ffmpeg", "-y", "-i", source, "-vf", motion, "-preset", "superfast", "-crf", 18, output)
            print(f"{size}, {seconds} s, factor {factor}: gridvid {ours}; minterpolate {theirs}", flush=True)


if __name__ == "__main__":
    {"quality": quality, "speed": speed}[sys.argv[1]](*sys.argv[2:])
