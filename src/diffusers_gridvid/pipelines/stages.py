"""The two stages as pipelines of their own, each of which draws one grid."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from diffusers.utils import BaseOutput

from ..drawers.recipes import Networks
from ..engine.call import Call, Interrupted
from ..engine.frames import Batch, Picture, Videos, format_pixels, format_videos
from ..engine.request import Prompts
from ..engine.stream import shown_pixels
from ..grid.steps import KEY_STRIDE, Step, key_step, window
from .base import GridPipeline

Pictures = Picture | list[Picture]
"""One for all videos, or one each."""


@dataclass
class GridOutput(BaseOutput):
    """`images` has one whole grid a prompt. `frames` has the grid's cells, laid out as a video's frames are."""

    images: Batch
    frames: Videos


class OneGridPipeline(GridPipeline):
    """Draws one grid alone. `options` are always the fields of `Sampling` and `Options`."""

    def key_grid(
        self,
        prompt: Prompts = None,
        *,
        image: Pictures | None = None,
        last_image: Pictures | None = None,
        return_dict: bool = True,
        **options: Any,
    ) -> GridOutput | Any:
        """Draw only the first key grid. The same arguments and seed then give the video that opens on it.

        `image` fills the first cell and `last_image` the last.
        """
        if not self.recipe.draws_grids:
            raise ValueError("A stock checkpoint was not trained to draw key grids: it draws each frame whole.")
        if image is None and last_image is not None:
            raise ValueError("A key grid takes last_image only together with image.")
        call = self._start_grid(prompt, options, image=image, last_image=last_image)
        self._settle_prompts(call, by_seed=image is None)
        config = call.request.config
        given = {cell: shown for cell, shown in ((0, image), (config.cells - 1, last_image)) if shown is not None}
        step = key_step(config.cells, config.stride, known=tuple(given))
        return self._draw_grid(call, step, {step.frames[cell]: given[cell] for cell in given}, return_dict)

    def _start_grid(self, prompt: Prompts, options: dict[str, Any], **inputs: object) -> Call:
        options.setdefault("num_videos_per_prompt", options.pop("num_images_per_prompt", None))
        call = self._start_call(prompt, options, **inputs)
        height, width = call.codec.layout.canvas
        offered = {**options, "prompt": prompt[0] if isinstance(prompt, dict) else prompt}
        offered.update(height=height, width=width)
        self.check_inputs(**{name: offered.get(name) for name in inspect.signature(self.check_inputs).parameters})
        return call

    @torch.no_grad()
    def _draw_grid(self, call: Call, step: Step, pictures: dict[int, Pictures], return_dict: bool) -> GridOutput | Any:
        """`pictures` are the step's known and previous frames, by number."""
        frames = {number: self._check_footage(call.given(picture)) for number, picture in pictures.items()}
        drawer = self.recipe.make_drawers(call, self._networks(call.options.preset))[step.role]
        try:
            drawn = drawer.draw(replace(step, first=True), frames)
        except Interrupted:
            output = GridOutput([], [[]])
        else:
            frames.update(zip((step.frames[cell] for cell in step.new), drawn, strict=True))
            cells, form = [frames[number] for number in step.frames], call.options.output_type
            if form == "latent":
                latents = torch.stack([frame.cell for frame in cells])
                output = GridOutput(call.codec.to_grid(latents), format_videos(list(latents), form))
            else:
                pixels = [shown_pixels(call, frame) for frame in cells]
                video = format_videos([format_pixels(frame, form) for frame in pixels], form)
                output = GridOutput(format_pixels(call.codec.layout.pack(pixels), form), video)
        self.maybe_free_model_hooks()
        return output if return_dict else output.to_tuple()


class KeyStage(OneGridPipeline):
    """The key stage (3.1), for SD and SDXL alike."""

    __call__ = OneGridPipeline.key_grid

    def _networks(self, preset: str) -> Networks:
        return Networks({"key": self.unet}, self.scheduler, self.scheduler, self.controlnet)


class WindowStage(OneGridPipeline):
    """The interpolation stage (3.2), for SD and SDXL alike."""

    def __call__(
        self,
        prompt: Prompts = None,
        *,
        image: Pictures,
        last_image: Pictures,
        previous: Sequence[Pictures] = (),
        role: str = "coarse",
        return_dict: bool = True,
        **options: Any,
    ) -> GridOutput | Any:
        """Draw one window between `image` and `last_image`: two frames, or one if `role` is "half".

        `previous` is the previous window's four frames. `num_inference_steps` and `guidance_scale` are the window's.
        """
        if role not in self.recipe.window_roles:
            raise ValueError(f"role must be one of {', '.join(self.recipe.window_roles)}, not {role!r}.")
        if len(previous) not in (0, 4):
            raise ValueError(f"previous must hold the previous window's four frames, not {len(previous)}.")
        options.setdefault("interpolation_steps", options.pop("num_inference_steps", None))
        options.setdefault("interpolation_guidance_scale", options.pop("guidance_scale", None))
        call = self._start_grid("" if prompt is None and options.get("prompt_embeds") is None else prompt, options)
        step = window(KEY_STRIDE if previous else 0, 3 if role == "coarse" else 1, 2 if role == "half" else 3)
        given = {**dict(zip(step.previous, previous, strict=True)), step.frames[0]: image, step.frames[-1]: last_image}
        return self._draw_grid(call, step, given, return_dict)

    def _networks(self, preset: str) -> Networks:
        return Networks(dict.fromkeys(self.recipe.window_roles, self.unet), self.scheduler, self.scheduler)

    def _register_grid_config(self, stored: dict[str, Any] | None, trained: bool = True) -> None:
        if self.unet.config.in_channels != 3 * self.unet.config.out_channels:
            raise ValueError(
                "This is not an interpolation UNet. From a whole checkpoint, use pipe.interpolation_stage."
            )
        super()._register_grid_config(stored, trained)
