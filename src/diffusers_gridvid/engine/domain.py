"""The closed domain that a checkpoint may declare: the only things that it can draw, and the words for them."""

import random
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

DOMAIN_SLOTS = ("subject", "motion", "scene")
OPEN_DOMAIN_ADVICE = (
    "For anything else, train an open-domain model with `gridvid train DATA --base "
    "stable-diffusion-v1-5/stable-diffusion-v1-5 -o my-model`, or load a stock Stable Diffusion checkpoint."
)
_GRAMMAR = {
    *("a", "an", "the", "is", "are", "it", "its", "s", "that", "which", "and", "while"),
    *("of", "in", "into", "on", "at", "to", "with", "by", "video", "clip"),
}
_MOVING = {"move", "moves", "moving", "go", "goes", "going"}  # These say nothing more than a direction does.


@dataclass(frozen=True)
class Reading:
    """What a checkpoint makes of a prompt."""

    parts: dict[str, str]
    """For each slot that is filled, the phrase that the training captions use."""
    unknown_words: tuple[str, ...] = ()
    """Runs of words that mean nothing to the checkpoint."""

    @property
    def caption(self) -> str:
        """The prompt that is drawn."""
        return " ".join(self.parts[slot] for slot in DOMAIN_SLOTS if slot in self.parts)

    @property
    def note(self) -> str:
        """For the user, if some words could not be drawn."""
        if not self.unknown_words:
            return ""
        unknown = ", ".join(f'"{words}"' for words in self.unknown_words)
        return f'This checkpoint cannot draw {unknown[:200]}, so it draws "{self.caption}". {OPEN_DOMAIN_ADVICE}'


class Domain:
    """`stored` is `GridConfig.domain`: for each slot, its phrases with their synonyms."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.phrases: dict[str, dict[str, str]] = {slot: stored[slot] for slot in DOMAIN_SLOTS}
        self.footage_psnr: float | None = stored.get("footage_psnr")
        """Footage that the VAE reconstructs worse than this is from outside the domain."""
        self._meanings = {
            _plain_words(word): (slot, phrase)
            for slot, phrases in self.phrases.items()
            for phrase, synonyms in phrases.items()
            for word in filter(None, [phrase, *synonyms.split(", ")])
        }
        longest_first = "|".join(map(re.escape, sorted(self._meanings, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<!\S)({longest_first})(?:e?s)?(?!\S)")

    @property
    def subjects(self) -> list[str]:
        return sorted(synonyms.split(", ")[0] for synonyms in self.phrases["subject"].values())

    def read(self, prompt: str) -> Reading:
        text = _plain_words(prompt)
        found = [(word, *self._meanings[word]) for word in self._pattern.findall(text)]
        # A caption's own word beats a synonym, as "night" does in "a snowy field at night". Then the first wins.
        parts: dict[str, str] = {}
        for _, slot, phrase in sorted(found, key=lambda hit: f" {hit[0]} " not in f" {hit[2]} "):
            parts.setdefault(slot, phrase)

        def mark_if_drawn(match: re.Match[str]) -> str:
            slot, phrase = self._meanings[match[1]]
            return "|" if parts[slot] == phrase else match[0]

        harmless = _GRAMMAR | _MOVING if "motion" in parts else _GRAMMAR
        left = " ".join("|" if word in harmless else word for word in self._pattern.sub(mark_if_drawn, text).split())
        return Reading(parts, tuple(run.strip() for run in left.split("|") if run.strip()))

    def read_in_turn(self, prompts: Iterable[str], seed: int | None) -> list[Reading]:
        """One video's prompts, with what each leaves out filled in: as the one before had it, or as `seed` picks."""
        rng, readings = random.Random(seed), []
        standing = {} if seed is None else {slot: rng.choice(sorted(self.phrases[slot])) for slot in DOMAIN_SLOTS[1:]}
        for prompt in prompts:
            reading = self.read(prompt)
            readings.append(Reading(standing | reading.parts, reading.unknown_words))
            standing |= {slot: phrase for slot, phrase in reading.parts.items() if slot != "subject"}
        return readings

    def check_subject(self, prompt: str) -> None:
        if "subject" not in self.read(prompt).parts:
            motions, scenes = (", ".join(self.phrases[slot]) for slot in DOMAIN_SLOTS[1:])
            raise ValueError(
                f"This checkpoint knows no subject in {prompt[:200]!r}. It draws only these: "
                f"{', '.join(self.subjects)}. Motions: {motions}. Scenes: {scenes}. {OPEN_DOMAIN_ADVICE}"
            )


@lru_cache(4096)  # Every call spells out the whole vocabulary.
def _plain_words(text: str) -> str:
    """Lower-case words, and symbols such as emoji, with single spaces between."""
    text = unicodedata.normalize("NFKC", text).casefold()
    spaced = (c if c.isalnum() else f" {c} " if unicodedata.category(c) == "So" else " " for c in text)
    return " ".join("".join(spaced).split())
