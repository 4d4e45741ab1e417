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
_SIZES, _PACES = (48, 64, 80), (1, 2, 3)
_SMALLEST, _LARGEST_BY_PACE = 48, {1: 80, 2: 96}
_PULSE_OPENINGS = {"growing": [(48, 1), (56, 1), (48, 2)], "shrinking": [(72, 1), (80, 1), (96, 2)]}  # Size and pace.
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
    """Latent pixels that it moves or grows from one key frame to the next. A bounce falls three more."""

    def pose(self, frame: float) -> tuple[float, float, float]:
        """The subject's centre and longer side. It wraps around the edges or pulses, so the motion never ends."""
        travel = LATTICE * self.pace * frame / KEY_STRIDE
        if self.motion in HEADINGS:
            dx, dy = HEADINGS[self.motion]
            return (self.x + dx * travel) % SIDE, (self.y + dy * travel) % SIDE, self.size
        if self.motion == "bouncing":
            return self.x, self.y + _bounce_height(self.pace) * fallen(frame), self.size
        largest = _LARGEST_BY_PACE[self.pace]
        span, grown = largest - _SMALLEST, self.size - _SMALLEST + (travel if self.motion == "growing" else -travel)
        return self.x, self.y, largest - abs(grown % (2 * span) - span)

    def caption(self, motion: bool = True, scene: bool = True) -> str:
        parts = (subject_phrase(self.subject), motion and MOTIONS[self.motion][0], scene and SCENES[self.scene][0])
        return " ".join(part for part in parts if part)


def fallen(frame: float) -> float:
    """The share of its height that a bouncing subject has fallen. It starts at the top."""
    return (2 * ((frame / _BOUNCE_FRAMES + 0.5) % 1) - 1) ** 2


def opening_take(subject: str, motion: str, scene: str, rng: random.Random) -> Take:
    """A take that a video may open on. Each size and pace is as likely as any other, and then each place for it."""
    return replace(rng.choice(rng.choice(openings(motion))), subject=subject, scene=scene)


@cache
def openings(motion: str) -> list[list[Take]]:
    """For each size and pace, the takes of `motion` that stay wholly in view for the first 28 frames."""
    groups = []
    for size, pace in _PULSE_OPENINGS.get(motion) or product(_SIZES, _PACES):
        places = range(0, SIDE, LATTICE)
        heights = [_GROUND - size // 2 - _bounce_height(pace)] if motion == "bouncing" else places
        takes = (Take("", motion, "", x, y, size, pace) for x, y in product(places, heights))
        groups.append([take for take in takes if _stays_in_view(take)])
    return [group for group in groups if group]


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
    return LATTICE * (pace + 3)


def _stays_in_view(take: Take) -> bool:
    poses = map(take.pose, range(0, OPENING_FRAMES, KEY_STRIDE))
    return all(size / 2 <= centre <= SIDE - size / 2 for x, y, size in poses for centre in (x, y))
