"""Takes: what one video of the sprite world shows, and the ones that a video may open on."""

import random
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle, islice, product

from ..grid.steps import KEY_STRIDE
from .backdrops import SIDE
from .vocabulary import MOTIONS, SCENES, subject_phrase

# Key frames put a subject on the lattice of latent pixels, at one of six sizes. Its latent is then the same wherever
# it is, which a few million parameters can draw sharply, and errors do not add up over a long video.
LATTICE = 8
OPENING_FRAMES = 28
HEADINGS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
PULSES = ("growing", "shrinking")
_SIZES, _PLACES = (48, 64), (32, 48, 64, 80, 96)
# By pace: the sizes that a pulse runs between, and the places that leave it room.
_PULSE_SIZES = {1: (56, 80), 2: (48, 96)}
_PULSE_PLACES = {1: (40, 56, 72, 88), 2: (48, 64, 80)}
_BOUNCE_FRAMES, _GROUND = 18, 120

Combination = tuple[str, str, str]
"""A subject, a motion and a scene."""


@dataclass(frozen=True)
class Take:
    """One subject, motion and scene, with the subject's centre and longer side at frame 0."""

    subject: str
    motion: str
    scene: str
    x: float = SIDE // 2
    y: float = SIDE // 2
    size: float = 64
    pace: int = 2
    """Latent pixels that it moves or grows from one key frame to the next. A bounce is higher at a faster pace."""

    def pose(self, frame: float) -> tuple[float, float, float]:
        """The subject's centre and longer side. It wraps around the edges or pulses, so the motion never ends."""
        travel = LATTICE * self.pace * frame / KEY_STRIDE
        if self.motion in HEADINGS:
            dx, dy = HEADINGS[self.motion]
            return (self.x + dx * travel) % SIDE, (self.y + dy * travel) % SIDE, self.size
        if self.motion == "bouncing":
            return self.x, self.y + _bounce_height(self.pace) * fallen(frame), self.size
        smallest, largest = _PULSE_SIZES[self.pace]
        span, grown = largest - smallest, self.size - smallest + (travel if self.motion == "growing" else -travel)
        return self.x, self.y, largest - abs(grown % (2 * span) - span)

    def is_whole(self, frame: float) -> bool:
        """Whether none of the subject lies across an edge."""
        x, y, size = self.pose(frame)
        return all(size / 2 <= centre <= SIDE - size / 2 for centre in (x, y))

    def caption(self, motion: bool = True, scene: bool = True) -> str:
        parts = (subject_phrase(self.subject), motion and MOTIONS[self.motion][0], scene and SCENES[self.scene][0])
        return " ".join(part for part in parts if part)


def fallen(frame: float) -> float:
    """The share of its height that a bouncing subject has fallen. It starts at the top."""
    return (2 * ((frame / _BOUNCE_FRAMES + 0.5) % 1) - 1) ** 2


def opening_take(subject: str, motion: str, scene: str, rng: random.Random) -> Take:
    return replace(rng.choice(openings(motion)), subject=subject, scene=scene)


@cache
def openings(motion: str) -> list[Take]:
    """The takes of `motion` that a video may open on. All stay wholly in view for the first 28 frames.

    The first frame shows which one it is, pace and all, so the other cells of a key grid have nothing to disagree on.
    """
    if motion in PULSES:
        return [
            Take("", motion, "", x, y, sizes[motion == "shrinking"], pace)
            for pace, sizes in _PULSE_SIZES.items()
            for x, y in product(_PULSE_PLACES[pace], repeat=2)
        ]
    if motion == "bouncing":
        takes = [
            Take("", motion, "", x, _GROUND - size // 2 - _bounce_height(pace), size, pace)
            for size, pace, x in product(_SIZES, (1, 2, 3), _PLACES)
        ]
    else:
        takes = [as_fast_as_fits(Take("", motion, "", x, y, size)) for size, x, y in product(_SIZES, _PLACES, _PLACES)]
    return [take for take in takes if _stays_in_view(take)]


def as_fast_as_fits(take: Take) -> Take:
    """The more room a moving subject has ahead of it, the faster it goes."""
    faster = (replace(take, pace=pace) for pace in (3, 2))
    return next(filter(_stays_in_view, faster), replace(take, pace=1))


def is_held_out(subject: str, motion: str, scene: str) -> bool:
    """A tenth of all combinations never appear in training, so that evaluation can test for them."""
    return zlib.crc32(f"{subject} {motion} {scene}".encode()) % 10 == 0


def sprite_takes(subjects: Iterable[str], count: int) -> Iterator[Take]:
    """Takes to measure on. Every second one is a combination that training never showed, for as long as those last."""
    rng = random.Random(0)
    combinations = list(product(subjects, MOTIONS, SCENES))
    rng.shuffle(combinations)
    unseen, seen = ([triple for triple in combinations if is_held_out(*triple) == side] for side in (True, False))
    mixed = [triple for pair in zip(unseen, seen, strict=False) for triple in pair] + seen[len(unseen) :]
    return (opening_take(*triple, rng) for triple in islice(cycle(mixed), count))


def _bounce_height(pace: int) -> int:
    return 2 * LATTICE * (pace + 1)


def _stays_in_view(take: Take) -> bool:
    return all(map(take.is_whole, range(0, OPENING_FRAMES, KEY_STRIDE)))
