"""Model cards, with samples that the checkpoint itself renders."""

import hashlib
import re
import shutil
from pathlib import Path

import jinja2
import torch
from huggingface_hub import ModelCardData

from ..media.write import write_video
from ..pipelines.video import VideoPipeline
from .facts import Facts

TEMPLATES = Path(__file__).parent / "templates"
LOCAL_MODEL = "."
_SEAL = re.compile(r"<!-- gridvid card ([0-9a-f]{16}): once edited, it is never overwritten unasked -->\s*\Z")


def seal(body: str) -> str:
    """`body` with a checksum, by which a later edit shows."""
    body = body.rstrip() + "\n\n"
    return f"{body}<!-- gridvid card {_digest(body)}: once edited, it is never overwritten unasked -->\n"


def is_untouched(card: str) -> bool:
    """Whether `card` is just as we wrote it."""
    card = card.replace("\r\n", "\n")
    found = _SEAL.search(card)
    return found is not None and found[1] == _digest(card[: found.start()])


def _digest(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()[:16]


def as_text(value: object) -> str:
    """`value` for Markdown or HTML, where it can only ever be text."""
    return re.sub(r"[\\`*_\[\]<>&|#~!$:@{}]", lambda match: f"&#{ord(match[0])};", " ".join(str(value).split()))


def render_template(name: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(text=as_text, python=lambda text: repr(" ".join(text.split())).replace("`", r"\x60"))
    return environment.get_template(name).render(**values)


def render_card(pipe: VideoPipeline, facts: Facts, model: str = LOCAL_MODEL, kind: str = "composite") -> str:
    """`kind` is "composite", "key" or "interpolation". `model` is where the card's snippet loads from."""
    metadata = ModelCardData(
        pipeline_tag="text-to-video",
        library_name="diffusers",
        license=facts.licence,
        base_model=facts.base_model,
        tags=["grid-diffusion", "diffusers-gridvid"],
        widget=[{"text": text, "output": {"url": f"samples/{i}.mp4"}} for i, text in enumerate(facts.prompts)] or None,
    )
    grid = pipe.grid_config
    body = render_template(
        f"{kind}.md",
        metadata=metadata.to_yaml(),
        title="Grid diffusion video model" if model == LOCAL_MODEL else model.rpartition("/")[2],
        model=model,
        facts=facts,
        prompt=[*facts.prompts, "a short description of the video"][0],
        grid=grid,
        sampling=pipe.sampling(),
        subjects=pipe.domain.subjects if pipe.domain else [],
    )
    return seal(body)


def render_samples(pipe: VideoPipeline, prompts: list[str], folder: Path, kind: str = "composite") -> None:
    """`samples/0.mp4` and so on, each with its number as the seed. A stage's samples show its own cells."""
    shutil.rmtree(folder / "samples", ignore_errors=True)
    for number, prompt in enumerate(prompts):
        generator, fps = torch.Generator().manual_seed(number), pipe.grid_config.fps
        frames = (pipe if kind == "composite" else pipe.key_grid)(prompt, generator=generator).frames[0]
        if kind == "interpolation":
            frames = pipe.interpolation_stage(
                prompt, image=frames[0], last_image=frames[1], generator=generator
            ).frames[0]
        write_video(frames, folder / "samples" / f"{number}.mp4", fps if kind == "composite" else 2)
        if kind == "interpolation" and not number:  # The card's snippet starts from these.
            frames[0].save(folder / "samples" / "first.png")
            frames[-1].save(folder / "samples" / "last.png")


def write_card(pipe: VideoPipeline, facts: Facts, folder: Path) -> None:
    """Samples and a card for the checkpoint in `folder`. An edited card stays as it is."""
    render_samples(pipe, facts.prompts, folder)
    readme = folder / "README.md"
    if not readme.exists() or is_untouched(readme.read_text(encoding="utf-8")):
        readme.write_text(render_card(pipe, facts), encoding="utf-8")
