"""The sprite world: captioned clips of one picture moving over a backdrop, rendered on demand."""

import hashlib
import math
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps

from ..data.clip import Clip
from .backdrops import SIDE, backdrop
from .vocabulary import MOTIONS, SCENES, SUBJECTS, subject_phrase

# On-lattice takes move exactly two latent pixels from one key frame to the next. Every key frame of a subject then
# has the same latent, shifted, which a few million parameters can draw sharply, and errors do not add up over a long
# video. Off-lattice takes teach the rest: users' own frames, other speeds, slow motion.
_LATTICE = 8
_SPEED = 2 * _LATTICE / 9
_SIZE, _SMALLEST, _LARGEST = 64, 44, 96
_BOUNCE_HEIGHT, _BOUNCE_FRAMES, _GROWTH_FRAMES = 48, 18, 27
_HEADINGS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_PULSES = ("growing", "shrinking")
_LAP_FRAMES, _PERIOD = 72, 216  # To cross the frame, and for every motion to repeat.
_CLIP_FRAMES, _TWO_WINDOWS = 12, 7
_TILE, _BORDER = 128, 16

Combination = tuple[str, str, str]
"""A subject, a motion and a scene."""


@dataclass(frozen=True)
class Take:
    """One subject, motion and scene, and where the subject's centre is at frame 0."""

    subject: str
    motion: str
    scene: str
    x: float
    y: float
    size: float = _SIZE
    speed: float = 1.0

    def pose(self, frame: float) -> tuple[float, float, float]:
        """The subject's centre and longer side. It wraps around the edges or pulses, so the motion never ends."""
        time = frame * self.speed
        if self.motion in _HEADINGS:
            dx, dy = _HEADINGS[self.motion]
            return (self.x + dx * _SPEED * time) % SIDE, (self.y + dy * _SPEED * time) % SIDE, self.size
        if self.motion == "bouncing":
            fall = 2 * ((time / _BOUNCE_FRAMES + 0.5) % 1) - 1
            return self.x, self.y + _BOUNCE_HEIGHT * fall**2, self.size
        small = abs((time / _GROWTH_FRAMES + (self.motion == "shrinking")) % 2 - 1)
        return self.x, self.y, _LARGEST - (_LARGEST - _SMALLEST) * small

    def caption(self, motion: bool = True, scene: bool = True) -> str:
        parts = (subject_phrase(self.subject), motion and MOTIONS[self.motion][0], scene and SCENES[self.scene][0])
        return " ".join(part for part in parts if part)


def opening_take(subject: str, motion: str, scene: str) -> Take:
    """The take that a video opens on: through the centre, and wholly in view for 28 frames.

    There is only one. Given a choice of paths, a UNet trained this briefly often draws two at once.
    """
    dx, dy = _HEADINGS.get(motion, (0, motion == "bouncing"))
    return Take(subject, motion, scene, SIDE // 2 - 3 * _LATTICE * dx, SIDE // 2 - 3 * _LATTICE * dy)


def _lattice_take(subject: str, motion: str, scene: str, rng: random.Random) -> Take:
    def place(heading: int) -> int:
        return SIDE // 2 + _LATTICE * (-heading * rng.randint(2, 4) if heading else rng.randint(-2, 2))

    dx, dy = _HEADINGS.get(motion, (0, 0))
    top_of_bounce = (SIDE - _BOUNCE_HEIGHT) // 2
    return Take(subject, motion, scene, place(dx), top_of_bounce if motion == "bouncing" else place(dy))


def is_held_out(subject: str, motion: str, scene: str) -> bool:
    """A tenth of all combinations never appear in training, so that evaluation can test for them."""
    return zlib.crc32(f"{subject} {motion} {scene}".encode()) % 10 == 0


class SpriteWorld:
    """Renders takes from named RGBA pictures."""

    def __init__(self, sprites: dict[str, Image.Image]) -> None:
        self.tiles = {name: _tile(name, sprite) for name, sprite in sorted(sprites.items())}
        pictures = [*self.tiles.values(), *map(backdrop, SCENES)]
        self.look = hashlib.sha256(b"".join(picture.tobytes() for picture in pictures)).hexdigest()

    @classmethod
    def from_folder(cls, folder: Path) -> "SpriteWorld":
        """One subject for each PNG or WebP file, named after it."""
        files = [file for file in folder.iterdir() if file.suffix.lower() in (".png", ".webp")]
        if not files:
            raise ValueError(f"{folder} holds no PNG or WebP sprites.")
        return cls({file.stem.lower().replace("_", " "): Image.open(file).convert("RGBA") for file in files})

    @classmethod
    def from_emoji(cls) -> "SpriteWorld":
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

    def clips(self, count: int, seed: int = 0, consecutive: int = 0) -> Iterator[Clip]:
        """Short training clips: for a 2x2 model, or for one whose key grid holds `consecutive` frames."""
        rng = random.Random(seed)
        combinations = [triple for triple in product(self.tiles, MOTIONS, SCENES) if not is_held_out(*triple)]
        rng.shuffle(combinations)
        plans = (
            _whole_grids(combinations, count, consecutive, rng) if consecutive else _thirds(combinations, count, rng)
        )
        for index, (take, start, spacing, length, opens) in enumerate(plans):
            frames = [start + step * spacing for step in range(length)]
            yield Clip(
                name=f"sprite {index}",
                caption=take.caption(motion=rng.random() > 0.08, scene=rng.random() > 0.08),
                identity=f"{self.look} {take.subject} {take.scene} {[take.pose(frame) for frame in frames]}",
                read=partial(self._read, take, frames),
                spacing=spacing,
                opens="first" if opens else "never",
                may_cut=False,
            )

    def _read(self, take: Take, frames: list[float], fps: float | None) -> Iterator[Image.Image]:
        return (self.render(take, frame) for frame in frames)


class _Excerpt(NamedTuple):
    """Frames of a take at one stride, so that none is encoded in vain."""

    take: Take
    start: float
    spacing: int
    length: int = _CLIP_FRAMES
    opens: bool = False


def _thirds(combinations: list[Combination], count: int, rng: random.Random) -> Iterator[_Excerpt]:
    """A third are any path, a third are the key frames of openings, and a third are the windows between those."""
    third = count // 3
    for index in range(third):
        take, spacing = _lattice_take(*combinations[index % len(combinations)], rng), rng.choice((9, 9, 3, 3, 1))
        latest = _latest_start(take) if spacing > 1 else _LAP_FRAMES
        if rng.random() < 0.65:
            yield _Excerpt(take, 0 if spacing == 9 else rng.randrange(0, latest, spacing), spacing)
        else:
            start = rng.uniform(0, latest)
            yield _Excerpt(_off_lattice(take, rng), start, spacing)
    # A pulsing subject has four sizes to learn where the others have one, so it opens twice as often.
    openings = combinations + [triple for triple in combinations if triple[1] in _PULSES]
    for index in range(third, count - third):
        yield _Excerpt(opening_take(*openings[index % len(openings)]), 0, 9, opens=True)
    # A bounce covers three times the ground of any other motion, and its in-betweens are the hardest.
    windows = combinations + 2 * [triple for triple in combinations if triple[1] == "bouncing"]
    for _ in range(third):
        take, spacing = opening_take(*rng.choice(windows)), rng.choice((3, 1))
        yield _Excerpt(take, rng.randrange(0, _PERIOD, 3 * spacing), spacing, _TWO_WINDOWS)


def _whole_grids(combinations: list[Combination], count: int, cells: int, rng: random.Random) -> Iterator[_Excerpt]:
    """Every combination's opening first, long enough to be continued once. Then any later stretch."""
    for index in range(count):
        opens = index < len(combinations)
        take = opening_take(*combinations[index % len(combinations)])
        yield _Excerpt(take, 0 if opens else rng.randrange(_latest_start(take)), 1, 2 * cells, opens)


def _latest_start(take: Take) -> int:
    """A pulsing clip that can serve a key grid must begin by doing what its caption says."""
    return 18 if take.motion in _PULSES else _LAP_FRAMES


def _off_lattice(take: Take, rng: random.Random) -> Take:
    return replace(
        take,
        x=take.x + rng.choice((0, rng.uniform(-8, 8))),
        y=take.y + rng.choice((0, rng.uniform(-8, 8))),
        size=_SIZE if rng.random() < 0.7 else rng.uniform(_SMALLEST, _LARGEST),
        speed=1.0 if rng.random() < 0.5 else rng.uniform(0.05, 1.3),
    )


def _tile(name: str, sprite: Image.Image) -> Image.Image:
    """The sprite centred on a clear square, premultiplied so that resizing leaves no dark fringe."""
    box = sprite.getchannel("A").getbbox()
    if box is None:
        raise ValueError(f"The sprite {name!r} is wholly transparent.")
    fitted = ImageOps.pad(sprite.crop(box).convert("RGBa"), (_TILE, _TILE), Image.Resampling.LANCZOS)
    return ImageOps.expand(fitted, _BORDER)
