"""Key grids (3.1): an ordinary Stable Diffusion UNet draws key frames as one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from diffusers import ControlNetModel, SchedulerMixin, UNet2DConditionModel

from ..engine.call import Call
from ..engine.codecs import Codec
from ..engine.conditions import Conditions, known_cells
from ..engine.denoise import AddOn, Denoiser, guidance
from ..engine.domain import Domain
from ..engine.frames import Frame
from ..engine.inputs import open_paths
from ..engine.schedulers import start_scheduler
from ..grid.steps import Step


def key_conditions(codec: Codec, steps: Sequence[Step], cells: torch.Tensor) -> Conditions:
    """Known cells are held clean. There is one step for each grid of `cells`."""
    if not any(step.known for step in steps):
        return Conditions()
    return Conditions(held=codec.known_latents(known_cells(steps, cells.device)), clean=codec.to_grid(cells))


def gather_cells(step: Step, frames: Mapping[int, Frame]) -> torch.Tensor:
    """A step's cells, `(N, B, C, h, w)`, with zeros for those that are not known."""
    blank = torch.zeros_like(frames[step.frames[step.known[0]] if step.known else step.previous[0]].cell)
    return torch.stack([frames[frame].cell if cell in step.known else blank for cell, frame in enumerate(step.frames)])


@dataclass(frozen=True)
class KeyGridDrawer:
    call: Call
    unet: UNet2DConditionModel
    scheduler: SchedulerMixin
    controlnet: ControlNetModel | None = None

    def __post_init__(self) -> None:
        if (self.call.options.control_images is None) != (self.controlnet is None):
            raise ValueError("control_images and a controlnet component go together.")
        if self.call.options.has_image_prompt and self.unet.encoder_hid_proj is None:
            raise ValueError("An IP-Adapter's image needs an IP-Adapter, loaded into the UNet that this preset uses.")

    def draw(self, step: Step, frames: Mapping[int, Frame]) -> list[Frame]:
        codec, config = self.call.codec, self.call.request.config
        noise, generators = self.call.start(step)
        if config.first_cell_first and step.known == (0,) and self._subject_changes(step):
            # A held cell of the old subject cannot say where the new one is, so this grid opens as a video does.
            following = (*step.frames[1:], step.frames[-1] + config.stride)
            step = replace(step, frames=following, known=(), new=tuple(cell - 1 for cell in step.new))
        if step.known or not config.first_cell_first:
            return self._draw_grid(step, frames, noise, generators)
        # Four noisy cells cannot agree on where things are, but three can follow a clean one.
        alone = replace(step, frames=step.frames[:1])
        opening = Frame(codec, cell=self._denoise(alone, Conditions(), codec.from_grid(noise)[0], generators))
        if len(step.new) == 1:
            return [opening]
        rest = replace(step, known=(0,), new=step.new[1:])
        return [opening, *self._draw_grid(rest, {step.frames[0]: opening}, noise, generators)]

    def _subject_changes(self, step: Step) -> bool:
        """From the step's first cell to its first new one. Only a closed domain says what a prompt's subject is."""
        request = self.call.request
        if not (request.config.domain and request.changes):
            return False
        domain = Domain(request.config.domain)
        before, after = (
            [domain.read(prompt).parts.get("subject") for prompt in request.prompts_at(frame)]
            for frame in (step.frames[0], step.start)
        )
        return before != after

    def _draw_grid(
        self, step: Step, frames: Mapping[int, Frame], noise: torch.Tensor, generators: list[torch.Generator]
    ) -> list[Frame]:
        codec, conditions = self.call.codec, Conditions()
        if step.known:
            conditions = key_conditions(codec, [step] * len(noise), gather_cells(step, frames))
        cells = codec.from_grid(self._denoise(step, conditions, noise, generators))
        return [Frame(codec, cell=cells[cell]) for cell in step.new]

    def _denoise(
        self, step: Step, conditions: Conditions, noise: torch.Tensor, generators: list[torch.Generator]
    ) -> torch.Tensor:
        call, sampling, options = self.call, self.call.sampling, self.call.options
        alone = len(step.frames) < call.request.config.cells
        steps = sampling.first_cell_steps if alone else sampling.num_inference_steps
        scheduler = start_scheduler(self.scheduler, steps, call.device, options.timesteps, options.sigmas)
        text, branches = call.text(step.start), guidance(sampling.guidance_scale)
        denoiser = Denoiser(call, self.unet, text, branches, sampling.guidance_share, conditions, self._add_ons(step))
        return denoiser.run(scheduler, noise * scheduler.init_noise_sigma, generators)

    def _add_ons(self, step: Step) -> list[AddOn]:
        call, options = self.call, self.call.options
        add_ons: list[AddOn] = []
        if options.control_images is not None:
            last = len(options.control_images) - 1  # A grid may run past the video's end.
            picks = (min(round(frame / call.request.config.stride), last) for frame in step.frames)
            cells = [call.given(options.control_images[pick]).pixels for pick in picks]
            control = cells[0] if len(cells) == 1 else call.codec.layout.pack(cells)
            add_ons.append(partial(_add_control, self.controlnet, control, options.controlnet_conditioning_scale))
        if options.has_image_prompt:
            guided = call.sampling.guidance_scale > 1
            pictures = open_paths(options.ip_adapter_image)
            embeds = call.pipe.prepare_ip_adapter_image_embeds(
                pictures, options.ip_adapter_image_embeds, call.device, call.request.batch, guided
            )
            add_ons.append(partial(_add_image_prompt, embeds))
        return add_ons


def _add_control(controlnet: ControlNetModel, control: torch.Tensor, scale: float, arguments: dict[str, Any]) -> None:
    shared = {name: arguments[name] for name in ("sample", "timestep", "encoder_hidden_states", "added_cond_kwargs")}
    sample = arguments["sample"]
    control = (control / 2 + 0.5).repeat(len(sample) // len(control), 1, 1, 1).to(sample.dtype)
    down, mid = controlnet(**shared, controlnet_cond=control, conditioning_scale=scale, return_dict=False)
    arguments.update(down_block_additional_residuals=down, mid_block_additional_residual=mid)


def _add_image_prompt(embeds: list[torch.Tensor], arguments: dict[str, Any]) -> None:
    # The negative half comes first, and an unguided step leaves it out.
    arguments["added_cond_kwargs"]["image_embeds"] = [embed[-len(arguments["sample"]) :] for embed in embeds]
