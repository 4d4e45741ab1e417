"""Carries out an order. This is the only part of the demo that runs a network."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image

from ...media.read import read_video
from .orders import UPLOADS, Order, Refusal, refusing

_FOREIGN = (
    "this model knows only pictures like its own videos. Upload one of those, or remove it. "
    "Slow motion takes any footage."
)


class KeyGrid(NamedTuple):
    image: Image.Image


Drawn = Image.Image | KeyGrid | Refusal


@dataclass(frozen=True)
class Studio:
    """On ZeroGPU it works in another process. So a file tells it to stop, and a refusal comes back as a value."""

    pipe: Any
    editor: Any = None

    def draw(self, order: Order, stop_file: Path) -> Iterator[Drawn]:
        def stop_if_asked(pipe: Any, step: int, timestep: int, tensors: dict[str, Any]) -> dict[str, Any]:
            pipe._interrupt = stop_file.exists()
            return tensors

        def options() -> dict[str, Any]:
            return {"generator": torch.Generator().manual_seed(order.seed), "callback_on_step_end": stop_if_asked}

        try:
            if order.clip:
                editor = {"editor": self.editor} if order.method == "stream_edit" else {}
                with refusing("Clip: this model cannot work on it. Try another clip."):
                    call = getattr(self.pipe, order.method)
                    yield from call(read_video(order.clip), **order.arguments, **editor, **options())
                return
            self._check_pictures(order.arguments)
            if grids := self._preview(order.arguments, options()):
                yield KeyGrid(grids[0])
            if not stop_file.exists():
                with refusing(self._advice(order.arguments)):
                    yield from self.pipe.stream(**order.arguments, **options())
        except Refusal as refusal:
            yield refusal

    def _check_pictures(self, arguments: dict[str, Any]) -> None:
        """A stream checks its pictures when it is made, and draws nothing until it is read."""
        for name in ("image", "last_image"):
            if self.pipe.domain and name in arguments:
                with refusing(f"{UPLOADS[name]}: {_FOREIGN}"):
                    self.pipe.stream(arguments["prompt"], **{name: arguments[name]}).close()

    def _preview(self, arguments: dict[str, Any], options: dict[str, Any]) -> list[Image.Image]:
        """The seed gives the video's own first key grid. A clip or an ending changes which cells that grid has."""
        if not self.pipe.recipe.draws_grids or any(arguments.get(name) for name in ("video", "last_image", "loop")):
            return []
        return self.pipe.key_grid(arguments["prompt"], image=arguments.get("image"), **options).images

    def _advice(self, arguments: dict[str, Any]) -> str:
        if self.pipe.domain and "video" in arguments:
            return f"{UPLOADS['video']}: {_FOREIGN}"
        return "Frames: this model cannot draw that many with these uploads or a loop. Change it, or remove one."
