"""Text-guided editing (3.5): key frames pass through an image editor as grids."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from diffusers import DiffusionPipeline, StableDiffusionInstructPix2PixPipeline
from PIL import Image

from ..engine.frames import format_pixels, stack_frames, to_signal, unpack_image
from ..grid.layout import Layout
from ..media.images import to_pil
from .job import Job

DEFAULT_EDITOR = "timbrooks/instruct-pix2pix"
ImageEditor = Callable[[Image.Image], Any]


def prepare_editor(editor: Any, instruction: str | None, job: Job, keywords: dict[str, Any]) -> ImageEditor:
    """`editor` is a diffusers image-to-image pipeline, the name of an InstructPix2Pix checkpoint, or a function."""
    if callable(editor) and not isinstance(editor, DiffusionPipeline):
        return lambda image: editor(image, **keywords)
    if not instruction:
        raise ValueError("Say what to change: a pipeline editor needs an instruction.")
    if not callable(editor):
        load = StableDiffusionInstructPix2PixPipeline.from_pretrained
        name = str(editor or DEFAULT_EDITOR)
        try:
            editor = load(name, dtype=job.pipe.unet.dtype, use_safetensors=True).to(job.device)
        except OSError as error:
            raise FileNotFoundError(
                f"Cannot load the editor {name!r}. Give another folder or Hub id. {error}"
            ) from error
        editor.set_progress_bar_config(disable=True)
    # Every grid gets the same noise, so that the editor reads the instruction the same way each time.
    return lambda image: editor(instruction, image=image, generator=job.generators("edit")[0], **keywords).images[0]


def edit_key_frames(frames: Iterator[Image.Image], editor: ImageEditor, layout: Layout) -> Iterator[Image.Image]:
    """Edit one shot's key frames.

    The shot's first frame stands in the first cell of every grid. The editor sees it beside the others, and whatever
    it does differently to that cell's colours in a later grid is taken back out of the whole grid.
    """
    anchor, reference, cells = next(frames), None, layout.side**2
    while (group := list(islice(frames, cells - 1))) or reference is None:
        padded = [anchor, *group, *[[anchor, *group][-1]] * cells][:cells]
        grid = format_pixels(layout.pack(list(to_signal(stack_frames(padded))))[None], "pil")[0]
        edited = unpack_image(to_pil(editor(grid)), layout)
        colour, first = edited[0].mean((1, 2), keepdim=True), reference is None
        reference = colour if reference is None else reference
        yield from format_pixels((edited + reference - colour).clamp(-1, 1), "pil")[not first : 1 + len(group)]
