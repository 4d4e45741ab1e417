"""Lettering to lay over the warp network's examples, as subtitles, timers and watermarks lie over real footage."""

import random
import string

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

_SHARE = 0.15
_LETTERS = string.ascii_letters + string.ascii_lowercase + string.digits + " " * 12 + ".:-/|_#"
_OVERSAMPLING = 2  # Strokes in large frames are thinner than a pixel once those are shrunk.


def random_caption(side: int, rng: random.Random) -> torch.Tensor:
    """`(4, side, side)` in uint8: colours, and how much they cover. Most are empty."""
    if rng.random() > _SHARE:
        return torch.zeros(4, side, side, dtype=torch.uint8)
    full = side * _OVERSAMPLING
    sheet = Image.new("RGBA", (full, full))
    for _ in range(rng.randint(1, 4)):
        size = round(_OVERSAMPLING * 7 * 6 ** rng.random())
        ink = rng.choice([(255, 255, 255), (255, 255, 255), (0, 0, 0), tuple(rng.choices(range(256), k=3))])
        ImageDraw.Draw(sheet).text(
            (rng.uniform(-0.3, 0.5) * full, rng.uniform(-0.1, 0.9) * full),
            "".join(rng.choices(_LETTERS, k=rng.randint(3, 30))),
            fill=ink,
            font=ImageFont.load_default(size),
            stroke_width=rng.choice([0, 0, 1, size // 12]),
            stroke_fill=rng.choice([ink, (0, 0, 0)]),
        )
    return torch.from_numpy(np.array(sheet.reduce(_OVERSAMPLING))).permute(2, 0, 1)
