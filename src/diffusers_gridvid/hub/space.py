"""The demo as a Space runs it."""

import spaces

from ..drawers.editors import load_editor
from .app import LAUNCH, build_app
from .serving import load_remote


def serve_space(model: str, prompts: list[str], editor: str | None) -> None:
    """On ZeroGPU, networks move to the GPU here and run only inside `spaces.GPU`. Elsewhere that does nothing."""
    pipe = load_remote(model)
    loaded = load_editor(editor, pipe.device, pipe.unet.dtype) if editor else None
    build_app(pipe, prompts, loaded, on_gpu=spaces.GPU).launch(**LAUNCH)
