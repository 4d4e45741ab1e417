"""Builds a model repo or a Space in a fresh folder, so that nothing else can go up with it."""

import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch
from huggingface_hub import ModelCard, SpaceCardData

from ..loading import load_pipeline
from ..pipelines.bundle import join_modules
from .cards import LOCAL_MODEL, as_text, is_untouched, render_card, render_samples, seal
from .facts import Facts
from .remote import Destination

_PACKAGE = Path(__file__).parents[1]
_SERVING = ("accelerate", "av", "diffusers", "transformers")


def publish_model(
    folder: Path,
    destination: Destination,
    *,
    kind: str = "composite",
    prompts: list[str] | None = None,
    licence: str | None = None,
    overwrite_card: bool = False,
    device: str | None = None,
) -> list[str]:
    """Returns the prompts of the card's samples."""
    pipe = load_pipeline(folder, device="cpu", dtype=torch.float32)
    if not pipe.recipe.draws_grids:
        raise ValueError(f"{folder} is a stock Stable Diffusion checkpoint, with nothing trained to publish.")
    facts = Facts.load(folder)
    edited = None if overwrite_card else _edited_card(folder, destination, kind)
    if edited is not None:
        if prompts or licence:
            raise ValueError("The card was edited by hand. To give it new prompts or a licence, pass --overwrite-card.")
        print("The card was edited, so it stays as it is. --overwrite-card replaces it.")
        prompts = _widget_prompts(edited)
    facts = replace(facts, prompts=prompts or facts.prompts, licence=licence or facts.licence)
    if not facts.prompts:
        raise ValueError("This checkpoint names no prompts for its samples. Give at least one --prompt.")

    with tempfile.TemporaryDirectory() as temporary:
        staged = Path(temporary)
        part = pipe if kind == "composite" else getattr(pipe, f"{kind}_stage")
        part.save_pretrained(staged)
        part.to(dtype=torch.float16, silence_dtype_warnings=True).save_pretrained(staged, variant="fp16")
        for config in staged.glob("*/config.json"):  # Saving the variant made these say float16 of both copies.
            config.write_text(config.read_text().replace('"dtype": "float16"', '"dtype": "float32"'))
        del part, pipe
        pipe = load_pipeline(folder, device=device)
        pipe.set_progress_bar_config(disable=True)
        render_samples(pipe, facts.prompts, staged, kind)
        card = render_card(pipe, facts, destination.repo, kind) if edited is None else edited
        (staged / "README.md").write_text(card, encoding="utf-8", newline="")
        if kind == "composite":
            _write_server(staged, "handler.py")
        destination.receive(staged)
    return facts.prompts


def publish_space(model: str, destination: Destination, prompts: list[str], overwrite_card: bool = False) -> None:
    metadata = SpaceCardData(
        title=model.rpartition("/")[2], sdk="gradio", sdk_version=version("gradio"), app_file="app.py", models=[model]
    )
    card = seal(f"---\n{metadata.to_yaml()}\n---\n\nA demo of {as_text(model)}, a grid diffusion video model.")
    if destination.card is not None and not is_untouched(destination.card) and not overwrite_card:
        card = destination.card
    with tempfile.TemporaryDirectory() as temporary:
        staged = Path(temporary)
        (staged / "README.md").write_text(card, encoding="utf-8", newline="")
        launch = (
            f"\n\nif __name__ == '__main__':\n    build_app(load_remote({model!r}), {prompts!r}).launch(**LAUNCH)\n"
        )
        _write_server(staged, "app.py", launch)
        destination.receive(staged)


def _edited_card(folder: Path, destination: Destination, kind: str) -> str | None:
    """The card to keep: one that was edited on the Hub, or else one that was edited beside the weights."""
    if destination.card is not None and not is_untouched(destination.card):
        return destination.card
    if kind == "composite" and (folder / "README.md").exists():
        local = (folder / "README.md").read_text(encoding="utf-8")
        if not is_untouched(local):
            return local.replace(f'model = "{LOCAL_MODEL}"', f'model = "{destination.repo}"')
    return None


def _widget_prompts(card: str) -> list[str]:
    """The prompts of the samples that a kept card shows, so that they are rendered anew from these weights."""
    widgets = ModelCard(card, ignore_metadata_errors=True).data.get("widget") or []
    texts = {entry.get("output", {}).get("url"): str(entry.get("text")) for entry in widgets if isinstance(entry, dict)}
    ours = {number: texts.get(f"samples/{number}.mp4") for number in range(100)}
    last = max((number for number, text in ours.items() if text), default=-1)
    return [ours[number] or str(ours[last]) for number in range(last + 1)]


def _write_server(folder: Path, name: str, ending: str = "") -> None:
    """One of `hub/`'s programs with the modules that it imports, since this package is not installed where it runs."""
    (folder / name).write_text(join_modules([_PACKAGE / "hub" / name]) + ending, encoding="utf-8")
    pins = [f"{package}=={version(package)}" for package in _SERVING]
    (folder / "requirements.txt").write_text("\n".join([*pins, "torch", ""]))
