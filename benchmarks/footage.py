"""Whether a checkpoint fitted to a few clips draws each caption's own clip. This shows fitting, not generalisation.

python benchmarks/footage.py CHECKPOINT CLIPS
"""

import sys
from pathlib import Path

import torch
from common import report, seeded

from diffusers_gridvid import load_pipeline
from diffusers_gridvid.data.sources import find_clips
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.networks import DEFAULT_SOURCES, Dino
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.media.images import fit_frame
from diffusers_gridvid.media.sheets import contact_sheet

pipe, clips = load_pipeline(sys.argv[1]), list(find_clips(Path(sys.argv[2])))
dino, grid = Dino(DEFAULT_SOURCES["dino"], pipe.device), pipe.grid_config
real = [[fit_frame(frame, grid.size) for frame in clip.read(grid.fps)] for clip in clips]
drawn = pipe([clip.caption for clip in clips], generator=seeded()).frames


def features(videos):
    means = [dino.tokens(as_video(frames[:: len(frames) // 7]))[:, 0].mean(0) for frames in videos]
    return torch.nn.functional.normalize(torch.stack(means))


nearest = (features(drawn) @ features(real).T).argmax(1)
motions = [[pixels.motion(as_video(frames[:28:9])) for frames in videos] for videos in (drawn, real)]
contact_sheet(
    [(clip.caption, [truth[0], *frames[::3]]) for clip, truth, frames in zip(clips, real, drawn, strict=True)], 80
).save("footage.png")
report(
    "footage",
    nearest_to_own_clip=int((nearest == torch.arange(len(clips))).sum()),
    clips=len(clips),
    key_frame_change=sum(motions[0]) / len(clips),
    least_key_frame_change=min(motions[0]),
    real_key_frame_change=sum(motions[1]) / len(clips),
)
