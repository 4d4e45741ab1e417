"""Model cards, sealed so that an edited one is never overwritten."""

import hashlib
import re
import tempfile
from pathlib import Path

import jinja2
from huggingface_hub import ModelCardData

from ..media.files import replacing
from ..pipelines.video import VideoPipeline
from .facts import Facts
from .record import Contents, list_files, update_folder
from .samples import Sample, name_samples, render_samples, shown_samples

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


def render_card(
    pipe: VideoPipeline,
    facts: Facts,
    model: str = LOCAL_MODEL,
    kind: str = "composite",
    samples: list[Sample] | None = None,
) -> str:
    """`kind` is "composite", "key", "interpolation" or "adapter". `model` is where the card's snippet loads from."""
    samples = name_samples(facts.prompts) if samples is None else samples
    metadata = ModelCardData(
        pipeline_tag="text-to-video",
        library_name="diffusers",
        license=facts.licence,
        base_model=facts.base_model,
        base_model_relation="adapter" if kind == "adapter" and facts.base_model else None,
        tags=["grid-diffusion", "diffusers-gridvid"],
        widget=[{"text": sample.prompt, "output": {"url": sample.file}} for sample in samples] or None,
    )
    grid = pipe.grid_config
    body = render_template(
        f"{kind}.md",
        metadata=metadata.to_yaml(),
        title="Grid diffusion video model" if model == LOCAL_MODEL else model.rpartition("/")[2],
        model=model,
        has_fp16=model != LOCAL_MODEL,  # Only publishing writes that variant.
        facts=facts,
        prompt=[*facts.prompts, "a short description of the video"][0],
        grid=grid,
        sampling=pipe.sampling(),
        subjects=pipe.domain.subjects if pipe.domain and kind != "adapter" else [],
    )
    return seal(body)


def write_card(pipe: VideoPipeline, facts: Facts, folder: Path) -> None:
    """Samples and a card for the checkpoint in `folder`. An edited card stays, and its samples are rendered anew."""
    found = Contents.of_folder(folder)
    if found.card is None or is_untouched(found.card):
        samples = name_samples(facts.prompts, found.theirs)
        card = render_card(pipe, facts, samples=samples)
    else:
        card, samples = found.card, shown_samples(found.card, found.theirs)
    with tempfile.TemporaryDirectory() as staged:
        render_samples(pipe, samples, Path(staged))
        files = list_files(Path(staged))
        update_folder(folder, files, found, {name for name in found.stale(files, card) if name.startswith("samples/")})
    if card != found.card:
        with replacing(folder / "README.md") as draft:
            draft.write_text(card, encoding="utf-8")
