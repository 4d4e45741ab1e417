"""The sprite world's six scenes."""

import random
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

SIDE = 128
_ZOOM = 4  # Pillow draws shapes without antialiasing, so draw large and shrink.

Colour = tuple[int, int, int]


class _Painter:
    def __init__(self, top: Colour, bottom: Colour) -> None:
        column = np.linspace(top, bottom, SIDE * _ZOOM).round().astype(np.uint8)
        self.image = Image.fromarray(np.repeat(column[:, None], SIDE * _ZOOM, axis=1))
        self.draw = ImageDraw.Draw(self.image)

    def oval(self, x: float, y: float, rx: float, ry: float, colour: Colour) -> None:
        self.draw.ellipse([v * _ZOOM for v in (x - rx, y - ry, x + rx, y + ry)], fill=colour)

    def hill(self, level: float, height: float, phase: float, colour: Colour) -> None:
        ridge = [(x * _ZOOM, (level + height * np.sin(x / 22 + phase)) * _ZOOM) for x in range(SIDE + 1)]
        self.draw.polygon([*ridge, (SIDE * _ZOOM, SIDE * _ZOOM), (0, SIDE * _ZOOM)], fill=colour)

    def scatter(self, count: int, radius: float, depth: float, colour: Colour) -> None:
        rng = random.Random(count)
        for index in range(count):
            size = radius * rng.uniform(0.75, 1.25)
            self.oval((index + 0.5) * SIDE / count, rng.uniform(5, depth), size, size, colour)


@cache
def backdrop(scene: str) -> Image.Image:
    """The 128x128 picture behind every clip of `scene`."""
    match scene:
        case "meadow":
            paint = _Painter((96, 174, 240), (214, 238, 252))
            for x, y in ((26, 22), (98, 38)):
                paint.oval(x, y, 16, 5, (250, 252, 255))
                paint.oval(x - 2, y - 4, 8, 6, (250, 252, 255))
            paint.hill(92, 5, 0.5, (134, 200, 104))
            paint.hill(108, 5, 3.2, (84, 164, 78))
        case "night":
            paint = _Painter((10, 14, 48), (48, 56, 116))
            paint.scatter(9, 1.3, 80, (226, 230, 250))
            paint.oval(104, 22, 10, 10, (244, 240, 208))
            paint.hill(110, 5, 1.5, (16, 24, 48))
        case "sunset":
            paint = _Painter((104, 62, 150), (255, 164, 84))
            paint.oval(36, 98, 18, 18, (255, 226, 140))
            paint.hill(104, 4, 0.0, (128, 62, 104))
            paint.hill(116, 4, 2.6, (72, 40, 84))
        case "underwater":
            paint = _Painter((48, 184, 214), (10, 72, 140))
            paint.scatter(6, 3.0, 84, (132, 212, 234))
            paint.oval(12, 108, 4, 18, (28, 140, 112))
            paint.oval(116, 110, 4, 14, (28, 140, 112))
            paint.hill(118, 3, 1.0, (176, 168, 128))
        case "snow":
            paint = _Painter((146, 170, 204), (212, 224, 240))
            paint.scatter(10, 1.8, 84, (252, 253, 255))
            paint.hill(96, 6, 4.0, (226, 235, 248))
            paint.hill(110, 4, 1.0, (248, 250, 255))
        case "desert":
            paint = _Painter((226, 184, 128), (240, 206, 150))
            paint.oval(24, 24, 10, 10, (255, 250, 226))
            paint.hill(92, 6, 2.2, (212, 158, 94))
            paint.hill(108, 6, 5.0, (184, 126, 68))
        case _:
            raise ValueError(f"Unknown scene {scene!r}.")
    return paint.image.reduce(_ZOOM)
