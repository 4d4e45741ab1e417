"""A picture of a stage's losses."""

import math
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw

Curves = dict[str, list[tuple[int, float]]]
"""For "training" and "held back", the loss at some steps."""

_SIZE, _LEFT, _TOP, _RIGHT, _BOTTOM = (640, 360), 60, 30, 610, 330
_COLOURS = {"training": "grey", "held back": "crimson"}


def plot_losses(title: str, curves: Mapping[str, Sequence[tuple[int, float]]]) -> Image.Image:
    """On a logarithmic scale, so that late progress still shows."""
    logs = {name: [(step, math.log(max(loss, 1e-9))) for step, loss in curve] for name, curve in curves.items()}
    steps, levels = zip(*(point for curve in logs.values() for point in curve), strict=True)
    last, low, high = max(steps), min(levels) - 0.05, max(levels) + 0.05

    def place(step: float, level: float) -> tuple[float, float]:
        return _LEFT + (_RIGHT - _LEFT) * step / last, _BOTTOM - (_BOTTOM - _TOP) * (level - low) / (high - low)

    image = Image.new("RGB", _SIZE, "white")
    draw = ImageDraw.Draw(image)
    draw.text((_LEFT, 10), f"{title}: loss by step", "black")
    for share in (0, 0.25, 0.5, 0.75, 1):
        step, level = round(share * last), low + share * (high - low)
        x, y = place(step, level)
        draw.line((_LEFT, y, _RIGHT, y), "gainsboro")
        draw.text((_LEFT - 6, y), f"{math.exp(level):.3g}", "black", anchor="rm")
        draw.text((x, _BOTTOM + 8), f"{step:,}", "black", anchor="mt")
    for number, (name, curve) in enumerate(logs.items()):
        points = [place(*point) for point in curve]
        draw.line(points, _COLOURS[name], 2)
        draw.circle(points[-1], 3, _COLOURS[name])
        draw.text((_RIGHT - 70 * number, 10), name, _COLOURS[name], anchor="ra")
    return image
