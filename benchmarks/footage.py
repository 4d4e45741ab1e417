"""What each speed setting costs a model that was fitted to a few clips. This shows fitting, not generalisation.

python benchmarks/footage.py CHECKPOINT CLIPS [ROW ...] [--seeds N]

Each video is compared with the stretch of its caption's clip that it is most like. Every row leaves a
contact sheet, with that stretch's first frame on the left.
"""

import argparse
from pathlib import Path
from statistics import fmean

import torch
from common import clock, report, seeded

from diffusers_gridvid import load_pipeline
from diffusers_gridvid.data.framing import without_bars
from diffusers_gridvid.data.sources import find_clips
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.networks import DEFAULT_SOURCES, Dino
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.media.images import fit_frame
from diffusers_gridvid.media.sheets import contact_sheet

FRAMES, KEYS, BETWEENS = 28, [0, 9, 18, 27], [2, 4, 12, 16, 23]
WINDOWS = {"interpolation_steps": 8, "interpolation_guidance_scale": 1, "image_guidance_scale": 1}
ROWS = {
    "diffusion": {"in_betweens": "diffusion", **WINDOWS},
    "mixed": {"in_betweens": "mixed", **WINDOWS},
    "warp": {"in_betweens": "warp"},
    "four-steps": {"in_betweens": "warp", "num_inference_steps": 4, "guidance_scale": 1},
    "turbo": {"in_betweens": "warp", "preset": "turbo"},
}


def closest_stretch(video, clip):
    """Its error and its start, by small copies of the key frames."""
    keys, small = (torch.nn.functional.avg_pool2d(frames, 8) for frames in (video[KEYS], clip))
    starts = range(len(clip) - FRAMES + 1)
    return min(((small[start:][KEYS] - keys).abs().mean().item(), start) for start in starts)


def compare(video, truth):
    def distance(frames):
        return dino.distance(dino.tokens(video[frames]), dino.tokens(truth[frames]))

    return {
        "key_distance": distance(KEYS),
        "between_distance": distance(BETWEENS),
        "key_sharpness": pixels.sharpness(video[KEYS]) / pixels.sharpness(truth[KEYS]),
        "between_sharpness": pixels.sharpness(video[BETWEENS]) / pixels.sharpness(truth[BETWEENS]),
        "flicker": pixels.flicker(video),
        "true_flicker": pixels.flicker(truth),
        "key_change": pixels.motion(video[KEYS]),
        "true_key_change": pixels.motion(truth[KEYS]),
    }


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("checkpoint")
parser.add_argument("clips", type=Path)
parser.add_argument("rows", nargs="*", default=ROWS, help=", ".join(ROWS))
parser.add_argument("--seeds", type=int, default=1, help="videos a caption")
args = parser.parse_args()
pipe, clips = load_pipeline(args.checkpoint), [without_bars(clip) for clip in find_clips(args.clips)]
pipe.set_progress_bar_config(disable=True)
dino, grid = Dino(DEFAULT_SOURCES["dino"], pipe.device), pipe.grid_config
pictures = [[fit_frame(frame, grid.size) for frame in clip.read(grid.fps)] for clip in clips]
real = [as_video(frames) for frames in pictures]
for row in args.rows:
    scores, sheet = [], []
    for seed in range(args.seeds * len(clips)):
        number = seed % len(clips)
        clip, began = clips[number], clock()
        frames = pipe(clip.caption, FRAMES, generator=seeded(seed), **ROWS[row]).frames[0]
        seconds, video = clock() - began, as_video(frames)
        stretches = [closest_stretch(video, other) for other in real]
        start, own = stretches[number][1], min(stretches) == stretches[number]
        scores.append({"nearest_own_clip": own, "seconds": seconds, **compare(video, real[number][start:][:FRAMES])})
        sheet.append((clip.caption, [pictures[number][start], *(frames[at] for at in (0, 4, 9, 12, 18, 27))]))
    contact_sheet(sheet[: len(clips)], grid.height).save(f"footage-{row}.png")
    report(row, **{name: fmean(score[name] for score in scores) for name in scores[0]})
