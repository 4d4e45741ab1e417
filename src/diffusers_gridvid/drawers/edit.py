"""Edited key frames (3.5): a video's own key frames pass through an image editor as grids."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import torch
from diffusers import DiffusionPipeline, StableDiffusionInstructPix2PixPipeline
from PIL import Image

from ..engine.call import Call
from ..engine.frames import Frame, Picture, stack_frames, to_images, to_signal, unpack_image
from ..engine.inputs import as_image
from ..grid.layout import Layout

DEFAULT_EDITOR = "timbrooks/instruct-pix2pix"
ImageEditor = Callable[..., Picture]
AnyEditor: TypeAlias = DiffusionPipeline | ImageEditor | str | os.PathLike[str] | None


def prepare_editor(call: Call, editor: AnyEditor, instruction: str | None, keywords: dict[str, Any]) -> ImageEditor:
    """`editor` is a diffusers image-to-image pipeline, the name of an InstructPix2Pix checkpoint, or a function."""
    if callable(editor) and not isinstance(editor, DiffusionPipeline):
        return lambda image: editor(image, **keywords)
    if not instruction:
        raise ValueError("Say what to change: a pipeline editor needs an instruction.")
    pipe = editor if isinstance(editor, DiffusionPipeline) else _load_editor(call, str(editor or DEFAULT_EDITOR))

    def edit(image: Image.Image) -> Picture:
        # Every grid gets the same noise, so that the editor reads the instruction the same way each time.
        return pipe(instruction, image=image, generator=call.request.generators("edit")[0], **keywords).images[0]

    return edit


def _load_editor(call: Call, name: str) -> DiffusionPipeline:
    load = StableDiffusionInstructPix2PixPipeline.from_pretrained
    try:
        editor = load(name, dtype=call.pipe.unet.dtype, use_safetensors=True).to(call.device)
    except OSError as error:
        raise FileNotFoundError(f"Cannot load the editor {name!r}. Give another folder or Hub id. {error}") from error
    editor.set_progress_bar_config(disable=True)
    return editor


@dataclass(frozen=True)
class EditDrawer:
    call: Call
    editor: ImageEditor
    layout: Layout

    def draw_shot(self, key_frames: Iterator[Image.Image]) -> Iterator[Frame]:
        """Edit one shot's key frames.

        The shot's first frame stands in the first cell of every grid. The editor sees it beside the others, and
        whatever it does differently to that cell's colours in a later grid is taken back out of the whole grid.
        """
        anchor, room = next(key_frames), self.layout.side**2 - 1
        reference, opening = None, True
        while (group := list(islice(key_frames, room))) or opening:
            cells = self._edit_grid([anchor, *group])
            if cells.max() > -1:  # A grid that the editor's safety checker blacked out says nothing of colour.
                colour = cells[0].mean((1, 2), keepdim=True)
                reference = colour if reference is None else reference
                cells = (cells + reference - colour).clamp(-1, 1)
            yield from map(self.call.given, to_images(cells if opening else cells[1:]))
            opening = False

    def _edit_grid(self, images: list[Image.Image]) -> torch.Tensor:
        padding = [images[-1]] * (self.layout.side**2 - len(images))
        (grid,) = to_images(self.layout.pack(to_signal(stack_frames(images + padding)))[None])
        return unpack_image(as_image(self.editor(grid)), self.layout)[: len(images)]
