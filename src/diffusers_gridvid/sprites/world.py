"""The sprite world: one picture moving over a backdrop, rendered on demand."""

import hashlib
import math
from itertools import product
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from .backdrops import SIDE, backdrop
from .takes import Take
from .vocabulary import SCENES, SUBJECTS

_TILE, _BORDER = 128, 16


class SpriteWorld:
    """Renders takes from named RGBA pictures."""

    def __init__(self, sprites: dict[str, Image.Image]) -> None:
        self.tiles = {name: _tile(name, sprite) for name, sprite in sorted(sprites.items())}
        pictures = [*self.tiles.values(), *map(backdrop, SCENES)]
        self.look = hashlib.sha256(b"".join(picture.tobytes() for picture in pictures)).hexdigest()

    @classmethod
    def from_folder(cls, folder: Path) -> SpriteWorld:
        """One subject for each PNG or WebP file, named after it."""
        files = [file for file in folder.iterdir() if file.suffix.lower() in (".png", ".webp")]
        if not files:
            raise ValueError(f"{folder} holds no PNG or WebP sprites.")
        return cls({file.stem.lower().replace("_", " "): Image.open(file).convert("RGBA") for file in files})

    @classmethod
    def from_emoji(cls) -> SpriteWorld:
        """The starter's subjects, from Noto Color Emoji."""
        try:
            font = ImageFont.truetype("NotoColorEmoji.ttf", 109)  # The only size that this bitmap font has.
        except OSError as error:
            raise FileNotFoundError(
                "Noto Color Emoji is not installed (Debian: fonts-noto-color-emoji). Or use sprites:FOLDER."
            ) from error
        sprites = {}
        for name, (emoji, _) in SUBJECTS.items():
            glyph = Image.new("RGBA", (136, 128))
            ImageDraw.Draw(glyph).text((0, 0), emoji, font=font, embedded_color=True)
            # Drawing on a clear canvas leaves the colours premultiplied, whatever the mode says.
            sprites[name] = Image.frombytes("RGBa", glyph.size, glyph.tobytes()).convert("RGBA")
        return cls(sprites)

    def sprite(self, subject: str, size: float, x: float = 0, y: float = 0) -> Image.Image:
        """`subject` with a longer side of `size`, in RGBA, its centre `x, y` (under a pixel) from the picture's."""
        half, zoom, centre = math.ceil(size / 2) + 1, _TILE / size, _TILE / 2 + _BORDER
        box = tuple(centre + (side * half - shift) * zoom for side in (-1, 1) for shift in (x, y))
        sprite = self.tiles[subject].resize((2 * half, 2 * half), Image.Resampling.BICUBIC, box)  # type: ignore[arg-type]
        return sprite.convert("RGBA")

    def render(self, take: Take, frame: float) -> Image.Image:
        x, y, size = (round(value, 3) for value in take.pose(frame))
        sprite = self.sprite(take.subject, size, x % 1, y % 1)
        image = backdrop(take.scene).copy()
        for dx, dy in product((-SIDE, 0, SIDE), repeat=2):
            image.paste(sprite, (int(x) - sprite.width // 2 + dx, int(y) - sprite.height // 2 + dy), sprite)
        return image


def _tile(name: str, sprite: Image.Image) -> Image.Image:
    """The sprite centred on a clear square, premultiplied so that resizing leaves no dark fringe."""
    box = sprite.getchannel("A").getbbox()
    if box is None:
        raise ValueError(f"The sprite {name!r} is wholly transparent.")
    fitted = ImageOps.pad(sprite.crop(box).convert("RGBa"), (_TILE, _TILE), Image.Resampling.LANCZOS)
    return ImageOps.expand(fitted, _BORDER)
