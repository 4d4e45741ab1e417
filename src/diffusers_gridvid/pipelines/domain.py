"""Prompts for a checkpoint that knows only a closed set of subjects, motions and scenes."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

DOMAIN_SLOTS = ("subject", "motion", "scene")
OPEN_DOMAIN_ADVICE = (
    "For anything else, train an open-domain model with `gridvid train DATA --base "
    "stable-diffusion-v1-5/stable-diffusion-v1-5 -o my-model`, or load a stock Stable Diffusion checkpoint."
)


@lru_cache(4096)  # Every prompt is matched against the whole vocabulary.
def _words(text: str) -> str:
    """Lower-case words, and symbols such as emoji, with single spaces between."""
    text = unicodedata.normalize("NFKC", text).casefold()
    spaced = (c if c.isalnum() else f" {c} " if unicodedata.category(c) == "So" else " " for c in text)
    return " ".join("".join(spaced).split())


def parse_prompt(prompt: str, domain: dict[str, Any]) -> dict[str, str]:
    """The phrase, as the training captions spell it, of each slot that `prompt` fills."""
    meanings = {
        _words(word): (slot, phrase)
        for slot in DOMAIN_SLOTS
        for phrase, words in domain[slot].items()
        for word in filter(None, [phrase, *words.split(", ")])
    }
    longest_first = "|".join(map(re.escape, sorted(meanings, key=len, reverse=True)))
    found: dict[str, list[tuple[bool, str]]] = {}
    for match in re.finditer(rf"(?<!\S)({longest_first})(?:e?s)?(?!\S)", _words(prompt)):
        slot, phrase = meanings[match[1]]
        found.setdefault(slot, []).append((f" {match[1]} " not in f" {phrase} ", phrase))
    # A caption's own word beats a synonym, as "night" does in "a snowy field at night". Then the first wins.
    return {slot: min(found[slot], key=lambda hit: hit[0])[1] for slot in DOMAIN_SLOTS if slot in found}


def list_subjects(domain: dict[str, Any]) -> list[str]:
    return sorted(words.split(", ")[0] for words in domain["subject"].values())


def check_subject(prompt: str, domain: dict[str, Any]) -> None:
    if "subject" not in parse_prompt(prompt, domain):
        subjects = list_subjects(domain)
        raise ValueError(
            f"This checkpoint knows no subject in {prompt[:200]!r}. It draws only these: {', '.join(subjects)}. "
            f"Motions: {', '.join(domain['motion'])}. Scenes: {', '.join(domain['scene'])}. {OPEN_DOMAIN_ADVICE}"
        )
