"""Renders the README's before and after: python tools/make_slow_motion_sample.py CITY

CITY is cityCC0.mpg, from Debian's python-kivy-examples. Its camera moves slowly, so every 12th frame makes the clip.
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

from PIL import Image

from diffusers_gridvid import read_video, write_video
from diffusers_gridvid.cli import main

FACTOR, SIZE = 8, (384, 216)

with tempfile.TemporaryDirectory() as folder:
    clip, slow = Path(folder, "city.mp4"), Path(folder, "slow.mp4")
    write_video((frame.resize(SIZE) for frame in islice(read_video(sys.argv[1]), 0, 84, 12)), clip, 24)
    main(["interpolate", str(clip), "--factor", str(FACTOR), "-o", str(slow)])
    before, pairs = list(read_video(clip)), []
    for number, after in enumerate(read_video(slow)):
        pairs.append(Image.new("RGB", (2 * SIZE[0], SIZE[1])))
        pairs[-1].paste(before[number // FACTOR])
        pairs[-1].paste(after, (SIZE[0], 0))
target = Path(__file__).parents[1] / "docs" / "samples" / "slow-motion.webp"
pairs[0].save(target, save_all=True, append_images=pairs[1:], duration=42, quality=65)
