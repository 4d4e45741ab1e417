"""Examples for the demo's tabs."""

import math
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageOps

from ...media.write import write_video

EXAMPLE_INSTRUCTIONS = ["make it night", "make it a watercolour painting"]
_OPEN_PROMPTS = ["a mountain lake at dawn", "a narrow street in the rain, at night", "a field of sunflowers"]


def example_prompts(pipe: Any) -> list[str]:
    """For a checkpoint that names none."""
    return [f"a {subject}" for subject in pipe.domain.subjects[:3]] if pipe.domain else _OPEN_PROMPTS


def write_example_clip(folder: Path) -> Path:
    """Something to slow down or edit, for a visitor with no clip: plain shapes, at a choppy 8 frames a second."""
    scene = ImageOps.colorize(Image.linear_gradient("L").resize((640, 384)), "#5aa9e6", "#fdf0d5")
    pen = ImageDraw.Draw(scene)
    pen.circle((520, 80), 40, "#ffd23f")
    pen.polygon([(0, 310), (150, 150), (290, 280), (420, 190), (640, 310)], "#7d8cc4")
    pen.rectangle((0, 310, 640, 384), "#4c956c")
    frames = []
    for number in range(16):
        frame, centre = scene.copy(), (90 + 30 * number, 270 - 110 * abs(math.sin(number * math.pi / 8)))
        ImageDraw.Draw(frame).circle(centre, 44, "#e63946", "#6a040f", 5)
        frames.append(frame.reduce(2))
    return write_video(frames, folder / "bouncing-ball.mp4", 8)
