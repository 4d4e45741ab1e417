"""Builds a model repo or a Space in a fresh folder, so that nothing else can go up with it."""

import shutil
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch
from huggingface_hub import SpaceCardData

from ..loading import load_pipeline
from ..pipelines.adapter import ADAPTER_FILE
from ..pipelines.bundle import join_modules, write_bundle
from .cards import LOCAL_MODEL, as_text, is_untouched, render_card, seal
from .facts import Facts
from .remote import Destination
from .samples import name_samples, render_samples, shown_samples

_HERE = Path(__file__).parent
_PINNED = ("accelerate", "av", "diffusers", "transformers")
_SPACE_PYTHON = "3.12"  # The newest that ZeroGPU has. The default, 3.10, is too old for the pins.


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
    _check_kind(folder, destination, kind)
    facts, theirs = Facts.load(folder), destination.contents.theirs
    facts = replace(facts, prompts=prompts or facts.prompts, licence=licence or facts.licence)
    edited = None if overwrite_card else _edited_card(folder, destination, kind)
    if edited is not None:
        if prompts or licence:
            raise ValueError("The card was edited by hand. To give it new prompts or a licence, pass --overwrite-card.")
        print("The card was edited, so it stays as it is. --overwrite-card replaces it.")
    samples = name_samples(facts.prompts, theirs) if edited is None else shown_samples(edited, theirs)
    pipe = load_pipeline(folder, device=device)
    pipe.set_progress_bar_config(disable=True)
    if not pipe.recipe.draws_grids:
        raise ValueError(f"{folder} is a stock Stable Diffusion checkpoint, with nothing trained to publish.")
    if not samples and edited is None:
        raise ValueError("This checkpoint names no prompts for its samples. Give at least one --prompt.")

    with destination.staging() as staged:
        render_samples(pipe, samples, staged, kind)
        card = render_card(pipe, facts, destination.repo, kind, samples) if edited is None else edited
        (staged / "README.md").write_text(card, encoding="utf-8", newline="")
        if kind == "adapter":
            shutil.copyfile(folder / ADAPTER_FILE, staged / ADAPTER_FILE)
            write_bundle(staged, type(pipe).__name__, pipe.warp)
        else:
            del pipe
            _write_weights(folder, staged, kind)
        if kind == "composite":
            _write_endpoint(staged)
        destination.receive(staged)
    return [sample.prompt for sample in samples] or facts.prompts


def publish_space(
    model: str, destination: Destination, prompts: list[str], overwrite_card: bool = False, editor: str | None = None
) -> None:
    metadata = SpaceCardData(
        title=model.rpartition("/")[2],
        sdk="gradio",
        sdk_version=version("gradio"),
        python_version=_SPACE_PYTHON,
        app_file="app.py",
        models=[model, *filter(None, [editor])],
    )
    card = seal(f"---\n{metadata.to_yaml()}\n---\n\nA demo of {as_text(model)}, a grid diffusion video model.")
    if (there := destination.contents.card) is not None and not is_untouched(there) and not overwrite_card:
        print(f"The Space's card was edited, so it stays. It must set python_version: '{_SPACE_PYTHON}'.")
        card = there
    with destination.staging() as staged:
        (staged / "README.md").write_text(card, encoding="utf-8", newline="")
        launch = f"\n\nif __name__ == '__main__':\n    serve_space({model!r}, {prompts!r}, {editor!r})\n"
        (staged / "app.py").write_text(join_modules([_HERE / "space.py"]) + launch, encoding="utf-8")
        _write_requirements(staged)  # A Space brings its own gradio and spaces.
        destination.receive(staged)


def _check_kind(folder: Path, destination: Destination, kind: str) -> None:
    if kind == "adapter" and not (folder / ADAPTER_FILE).exists():
        raise FileNotFoundError(f"{folder} has no {ADAPTER_FILE}. Only a LoRA run (--lora-rank) leaves one.")
    contents = destination.contents
    if kind == "adapter" and "model_index.json" in contents.names:
        raise ValueError(f"{destination.address} holds a whole checkpoint. Give the adapter a repo of its own.")
    if kind != "adapter" and ADAPTER_FILE in contents.ours:
        raise ValueError(f"{destination.address} holds an adapter. Pass --adapter-only, or choose another repo.")


def _edited_card(folder: Path, destination: Destination, kind: str) -> str | None:
    """The card to keep: one that was edited on the Hub, or else one that was edited beside the weights."""
    there = destination.contents.card
    if destination.folder is None and there is not None and not is_untouched(there):
        return there
    if kind == "composite" and (folder / "README.md").exists():
        local = (folder / "README.md").read_text(encoding="utf-8")
        if not is_untouched(local):
            return local.replace(f'model = "{LOCAL_MODEL}"', f'model = "{destination.repo}"')
    return None


def _write_weights(folder: Path, staged: Path, kind: str) -> None:
    pipe = load_pipeline(folder, device="cpu", dtype=torch.float32)
    part = pipe if kind == "composite" else getattr(pipe, f"{kind}_stage")
    part.save_pretrained(staged)
    part.to(dtype=torch.float16, silence_dtype_warnings=True).save_pretrained(staged, variant="fp16")
    for config in staged.glob("*/config.json"):  # Saving the variant made these say float16 of both copies.
        config.write_text(config.read_text().replace('"dtype": "float16"', '"dtype": "float32"'))


def _write_endpoint(staged: Path) -> None:
    """The handler is joined with the modules that it imports, since this package is not installed where it runs."""
    (staged / "handler.py").write_text(join_modules([_HERE / "handler.py"]), encoding="utf-8")
    server = (_HERE / "server.py").read_text(encoding="utf-8")
    (staged / "server.py").write_text(server.replace("from .handler ", "from handler "), encoding="utf-8")
    _write_requirements(staged, "starlette", "uvicorn")


def _write_requirements(staged: Path, *more: str) -> None:
    """torch is left open, so that the host's own build stays."""
    pins = [f"{package}=={version(package)}" for package in _PINNED]
    (staged / "requirements.txt").write_text("\n".join([*pins, "torch", *more, ""]))
