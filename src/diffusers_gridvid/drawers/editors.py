"""Image editors in one form: any diffusers pipeline that edits a picture, or any function that does."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import diffusers
import torch
from PIL import Image

from ..engine.frames import Picture
from ..engine.request import generator_for
from ..engine.settings import check_count
from ..grid.layout import Layout
from ..media.images import scale_to_area

DEFAULT_EDITOR = "timbrooks/instruct-pix2pix"
FUNCTION_SIZE, MAX_EDITOR_SIZE = 2048, 8192
_STRENGTH = 0.5  # At diffusers' 0.8 things leave their places, and the source's motion no longer fits them.
type AnyEditor = diffusers.DiffusionPipeline | Callable[..., Picture] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Editor:
    edit: Callable[[Image.Image], Picture]
    size: int = FUNCTION_SIZE
    """A grid has about as many pixels as a square of this side."""
    redraws: bool = False
    """Whether it is a diffusion model, which works best at its own size, and garbles detail that it means to keep."""

    def layout(self, frame_size: tuple[int, int]) -> Layout:
        """Of a grid, at the frames' aspect."""
        cell_area = self.size**2 / 4
        if self.redraws or frame_size[0] * frame_size[1] > cell_area:
            frame_size = scale_to_area(frame_size, cell_area)
        return Layout(2, frame_size[1], frame_size[0])


def prepare_editor(
    editor: "diffusers.DiffusionPipeline | Callable[..., Picture]",
    instruction: str | None,
    keywords: dict[str, Any],
    seed: int,
    size: int | None = None,
) -> Editor:
    if size is not None:
        check_count("editor_size", size, MAX_EDITOR_SIZE)
    if not isinstance(editor, diffusers.DiffusionPipeline):
        return Editor(lambda grid: editor(grid, **keywords), size or FUNCTION_SIZE)
    if not instruction:
        raise ValueError("Say what to change: a pipeline editor needs an instruction.")
    pipe = _as_image_to_image(editor)
    takes = inspect.signature(pipe.__call__).parameters
    if unknown := sorted(keywords.keys() - takes.keys()):  # Some pipelines would swallow them without a word.
        raise ValueError(f"The editor, a {type(pipe).__name__}, takes no {', '.join(unknown)}.")

    def edit(grid: Image.Image) -> Picture:
        # Every grid gets the same noise, so that the editor reads the instruction the same way each time.
        noise = generator_for(seed, "edit")
        offered = {"width": grid.width, "height": grid.height, "strength": _STRENGTH, "generator": noise}
        settings = {name: value for name, value in offered.items() if name in takes} | keywords
        return pipe(prompt=instruction, image=grid, **settings).images[0]

    return Editor(edit, size or _native_size(pipe), redraws=True)


def load_editor(
    name: str | os.PathLike[str] | None, device: torch.device, dtype: torch.dtype, offload: bool = False
) -> "diffusers.DiffusionPipeline":
    """The pipeline in a folder or Hub repo. No remote code runs."""
    name, loader = os.fspath(name or DEFAULT_EDITOR), diffusers.DiffusionPipeline
    try:
        if dtype == torch.float16 and "transformer" in loader.load_config(name):
            dtype = torch.bfloat16  # Flux and Qwen-Image are published in it, and can overflow float16.
        editor = _as_image_to_image(loader.from_pretrained(name, dtype=dtype, use_safetensors=True))
    except OSError as error:
        raise FileNotFoundError(f"Cannot load the editor {name!r}. Give another folder or Hub id. {error}") from error
    editor.set_progress_bar_config(disable=True)
    if offload:
        editor.enable_model_cpu_offload(device=device)
        return editor
    return editor.to(device)


def _as_image_to_image(pipe: "diffusers.DiffusionPipeline") -> "diffusers.DiffusionPipeline":
    if "image" in inspect.signature(pipe.__call__).parameters:
        return pipe
    try:
        return diffusers.AutoPipelineForImage2Image.from_pipe(pipe)
    except ValueError as error:
        raise ValueError(f"A {type(pipe).__name__} takes no image, so it cannot edit one.") from error


def _native_size(pipe: "diffusers.DiffusionPipeline") -> int:
    """The side of the images that a pipeline was trained on. Those that do not say are mostly trained at 1024."""
    latents = pipe.unet.config.sample_size if hasattr(pipe, "unet") else getattr(pipe, "default_sample_size", None)
    return latents * getattr(pipe, "vae_scale_factor", 8) if isinstance(latents, int) else 1024
