"""A card's sample videos, which the checkpoint itself renders."""

import re
from collections.abc import Container
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import yaml
from huggingface_hub import ModelCard

from ..media.write import write_video

if TYPE_CHECKING:
    from ..pipelines.video import VideoPipeline


class Sample(NamedTuple):
    file: str
    prompt: str
    seed: int


def name_samples(prompts: list[str], taken: Container[str] = ()) -> list[Sample]:
    """`samples/0.mp4` and so on, each with its number as the seed, or `samples/0-2.mp4` where that is `taken`."""
    samples = []
    for seed, prompt in enumerate(prompts):
        files = (f"samples/{seed}{suffix}.mp4" for suffix in chain([""], (f"-{n}" for n in count(2))))
        samples.append(Sample(next(file for file in files if file not in taken), prompt, seed))
    return samples


def shown_samples(card: str, taken: Container[str] = ()) -> list[Sample]:
    """Those of a card's widgets that are named as ours are, and are not `taken`."""
    try:
        widgets = ModelCard(card, ignore_metadata_errors=True).data.get("widget") or []
    except ValueError, yaml.YAMLError:  # A slip in a card that was edited by hand must not cost a finished run.
        return []
    samples = {}
    for widget in widgets:
        match widget:
            case {"text": str(prompt), "output": {"url": str(file)}} if file not in taken:
                if found := re.fullmatch(r"samples/(\d{1,4})(-\d+)?\.mp4", file):
                    samples[file] = Sample(file, prompt, int(found[1]))
    return list(samples.values())


def render_samples(pipe: VideoPipeline, samples: list[Sample], folder: Path, kind: str = "composite") -> None:
    """Into a new `folder`. A stage's samples show its own cells."""
    import torch  # Only now, so that a refused destination is reported at once.

    is_stage = kind in ("key", "interpolation")
    for file, prompt, seed in samples:
        generator = torch.Generator().manual_seed(seed)
        frames = (pipe.key_grid if is_stage else pipe)(prompt, generator=generator).frames[0]
        if kind == "interpolation":
            window = pipe.interpolation_stage(prompt, image=frames[0], last_image=frames[1], generator=generator)
            frames = window.frames[0]
        write_video(frames, folder / file, 2 if is_stage else pipe.grid_config.fps)
        if kind == "interpolation" and file == samples[0].file:  # The card's snippet starts from these.
            frames[0].save(folder / "samples" / "first.png")
            frames[-1].save(folder / "samples" / "last.png")
