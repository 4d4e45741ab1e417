"""Which videos to draw for an evaluation, and what real ones to compare them with."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import cycle, islice

from ..data.clip import Clip
from .metrics import Metric


@dataclass(frozen=True)
class Suite:
    """What a checkpoint is asked to draw, and what it is measured against."""

    prompts: list[str]
    frames: int = 28
    references: Callable[[], Iterable[Clip]] = tuple
    is_rendered: bool = False
    """The references come from a program. They are then compressed as the drawn videos are, so that both pay alike."""
    judge: Callable[[int, Clip], dict[str, float]] | None = None
    """More scores, from a prompt's number and its video."""
    judge_metrics: Mapping[str, Metric] = field(default_factory=dict)


@dataclass(frozen=True)
class Protocol:
    """How many videos a benchmark draws, and how long."""

    frames: int = 28
    videos: int | None = None
    """Prompts are taken in turn until there are this many. By default, each once."""
    prompts: int | None = None
    """How many the protocol requires."""

    def expand(self, prompts: list[str]) -> list[str]:
        if self.prompts not in (None, len(prompts)):
            raise ValueError(f"This protocol takes exactly {self.prompts:,} prompts, not {len(prompts):,}.")
        return list(islice(cycle(prompts), self.videos or len(prompts)))


# Section 4.2. UCF-101 has 101 classes, each with one prompt: 20 videos a class for IS, and 2,048 in all for FVD.
PROTOCOLS = {
    "msr-vtt": Protocol(16, prompts=2990),
    "msr-vtt-64": Protocol(64, prompts=2990),
    "msr-vtt-128": Protocol(128, prompts=2990),
    "ucf-101-fvd": Protocol(16, 2048, 101),
    "ucf-101-is": Protocol(16, 2020, 101),
}
