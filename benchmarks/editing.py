"""Edits real clips, and compares the result with editing each frame alone. Writes contact sheets where it is run.

python benchmarks/editing.py CLIPS [known] [mark] [varying] [--frames N] [--only NAME ...]

known    Fixed functions, in dB against that function applied to every frame.
mark     A mark painted by hand on a patch of one clip that moves over another, so that its true place is known.
varying  The flicker of a round trip through SD's real VAE with fresh noise each time, on three clips at half size.
"""

import argparse
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from common import report, seeded
from diffusers import AutoencoderKL
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from diffusers_gridvid import read_video
from diffusers_gridvid.devices import best_device, best_dtype
from diffusers_gridvid.drawers.edit import edit_frames, follow_key_frames, plan_edit
from diffusers_gridvid.drawers.editors import Editor
from diffusers_gridvid.engine.codecs import Codec
from diffusers_gridvid.engine.frames import stack_frames, to_images, to_signal
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.grid.layout import Layout
from diffusers_gridvid.media.sheets import contact_sheet
from diffusers_gridvid.pipelines.bundle import default_warp

DEVICE = best_device()
WARP = default_warp().copy_to(DEVICE, best_dtype(DEVICE))


def turn_hue(image):
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda level: (level + 60) % 256), *rest]).convert("RGB")


def night(image):
    return image.point([round(255 * gain * (level / 255) ** 1.6) for gain in (0.4, 0.5, 0.8) for level in range(256)])


def poster(radius, bits):
    return lambda image: ImageOps.posterize(image.filter(ImageFilter.GaussianBlur(radius)), bits)


KNOWN = {
    "nothing": lambda image: image,
    "nothing, at half size": lambda image: image,
    "grade: night": night,
    "grade: night, at half size": night,
    "grade: sepia": lambda image: ImageOps.colorize(image.convert("L"), "#201000", "#fff0d0", "#a07040"),
    "grade: vivid": lambda image: ImageEnhance.Color(image).enhance(2),
    "grade: hue": turn_hue,
    "blur 1, 4 bits": poster(1, 4),
    "blur 2, 3 bits": poster(2, 3),
    "blur 4, 2 bits": poster(4, 2),
}


def stretch(path, count):
    """From two seconds in, where most clips have got going."""
    return list(islice(read_video(path), 48, 48 + count))


def remember_motion():
    """Every function needs the same motion, which takes most of the time."""
    known, find = {}, type(WARP).motion

    def motion(first, last, time):
        key = first.shape, first.double().sum().item(), last.double().sum().item()
        if key not in known:
            known[key] = find(WARP, first, last, time)
        return known[key]

    WARP.motion = motion


def known(clips, count):
    scores, rows = {name: [] for name in KNOWN}, []
    for path in clips:
        remember_motion()
        source = stretch(path, count)
        half = round((source[0].width * source[0].height) ** 0.5)
        for name, function in KNOWN.items():
            editor = Editor(function, half) if name.endswith("half size") else Editor(function)
            edited, truth = list(edit_frames(source, editor, WARP)), list(map(function, source))
            scores[name].append(pixels.psnr(as_video(edited[1:-1]), as_video(truth[1:-1])))
            if name == "blur 2, 3 bits":
                rows.append(("source, ours, each alone", [frames[count // 2] for frames in (source, edited, truth)]))
    del WARP.motion
    contact_sheet(rows, 200).save("edit-known.png")
    for name, values in scores.items():
        report(name, mean_db=fmean(values), worst_db=min(values), worst=clips[np.argmin(values)].stem)


def mark(clips, count):
    misses, rows = [], []
    for behind, front in zip(clips, [*clips[1:], clips[0]], strict=True):
        source, patch, places = stretch(behind, count), stretch(front, 1)[0].crop((100, 90, 172, 162)), []
        for number, frame in enumerate(source):  # Along a curve, which no straight path between key frames follows.
            places.append((50 + 5 * number % 160, round(128 + 40 * np.sin(number / 4))))
            frame.paste(patch, (places[-1][0] - 36, places[-1][1] - 36))

        def paint(keys, source=source, places=places):
            for key in keys:
                painted = key.copy()
                ImageDraw.Draw(painted).circle(places[source.index(key)], 9, "magenta")
                yield painted

        _, shots = plan_edit(source, Editor(None), WARP, None)
        edited = [frame for gaps in shots for frame in follow_key_frames(gaps, paint, WARP)]
        for frame, place in zip(edited, places, strict=True):
            found = np.argwhere(np.abs(np.asarray(frame, int) - (255, 0, 255)).sum(2) < 150)
            misses.append(np.hypot(*(found.mean(0)[::-1] - place)) if len(found) > 140 else np.inf)  # Of 280 pixels.
        rows.append((behind.stem, edited[1::2][:5]))
    contact_sheet(rows, 160).save("edit-mark.png")
    report("mark", frames=len(misses), within_2_pixels=fmean(m <= 2 for m in misses), median_miss=np.median(misses))


@torch.no_grad()
def varying(clips, count):
    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse", dtype=WARP.dtype, use_safetensors=True)
    codec, noise, rows = Codec(vae.to(DEVICE, memory_format=torch.channels_last), Layout(1, 8, 8), DEVICE), seeded(), []

    def round_trip(image):
        latents = codec.encode(to_signal(stack_frames([image])))
        return to_images(codec.decode(latents + 0.3 * torch.randn(latents.shape, generator=noise).to(DEVICE)))[0]

    for path in clips[::4]:
        source = stretch(path, count)
        editor = Editor(round_trip, round((source[0].width * source[0].height) ** 0.5), redraws=True)
        layout = editor.layout(source[0].size)
        source = [frame.resize((layout.width, layout.height), Image.Resampling.LANCZOS) for frame in source]
        videos = {"source": source, "ours": list(edit_frames(source, editor, WARP))}
        videos["each_alone"] = list(map(round_trip, source))
        rows += [(name, frames[3:7]) for name, frames in videos.items()]
        report(f"flicker: {path.stem}", **{name: pixels.flicker(as_video(frames)) for name, frames in videos.items()})
    contact_sheet(rows, 180).save("edit-varying.png")


CASES = {"known": known, "mark": mark, "varying": varying}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("clips", type=Path)
parser.add_argument("cases", nargs="*", default=list(CASES))
parser.add_argument("--frames", type=int, default=10)
parser.add_argument("--only", nargs="+", default=[""], help="the clips whose names start so")
args = parser.parse_args()
for case in args.cases:
    CASES[case]([path for path in sorted(args.clips.glob("*.mp4")) if path.stem.startswith((*args.only,))], args.frames)
