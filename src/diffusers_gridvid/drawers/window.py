"""Windows (3.2): a 12-channel UNet fills a grid's blank cells, seeing its known ones and the grid before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from diffusers import SchedulerMixin, UNet2DConditionModel

from ..engine.call import Call
from ..engine.codecs import Codec
from ..engine.conditions import Conditions, known_cells
from ..engine.denoise import Denoiser, guidance
from ..engine.frames import Frame
from ..engine.schedulers import start_scheduler
from ..grid.steps import WINDOW_ROLES, Step
from .key_grid import gather_cells


def window_conditions(
    codec: Codec, unet: UNet2DConditionModel, steps: Sequence[Step], cells: torch.Tensor, previous: torch.Tensor
) -> Conditions:
    """The masked grid, then the previous grid or zeros. There is one step for each grid of `cells` and `previous`."""
    masked = codec.to_condition(codec.blank_out(cells, known_cells(steps, cells.device)))
    before = torch.zeros_like(masked)
    if followers := [index for index, step in enumerate(steps) if step.previous]:
        before[followers] = codec.to_condition(previous[:, followers])
    labels = None
    if unet.class_embedding is not None:
        # Prefill hides which cells are known. A label tells the UNet, and costs no pass of the text encoder.
        labels = torch.tensor([WINDOW_ROLES.index(step.role) for step in steps], device=cells.device)
    return Conditions(channels=torch.cat([masked, before], dim=1), labels=labels)


@dataclass(frozen=True)
class WindowDrawer:
    call: Call
    unet: UNet2DConditionModel
    scheduler: SchedulerMixin
    prefix: str = ""
    """Of the prompt."""

    def draw(self, step: Step, frames: Mapping[int, Frame]) -> list[Frame]:
        call, codec, sampling = self.call, self.call.codec, self.call.sampling
        if step.known and not call.request.config.previous_grid:  # A next key grid has nothing else to go on.
            step = replace(step, previous=())
        cells = gather_cells(step, frames)
        previous = torch.stack([frames[frame].cell for frame in step.previous]) if step.previous else cells
        denoiser = Denoiser(
            call,
            self.unet,
            call.text(step.start, self.prefix),
            guidance(sampling.interpolation_guidance_scale, sampling.image_guidance_scale),
            conditions=window_conditions(codec, self.unet, [step] * call.request.batch, cells, previous),
        )
        scheduler = start_scheduler(self.scheduler, sampling.interpolation_steps, call.device)
        noise, generators = call.start(step)
        drawn = codec.from_grid(denoiser.run(scheduler, noise * scheduler.init_noise_sigma, generators))
        return [Frame(codec, cell=drawn[cell]) for cell in step.new]
