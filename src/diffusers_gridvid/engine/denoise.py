"""The one denoising loop. Drawers differ in the branches that they guide between and the conditions that they give."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from diffusers import SchedulerMixin, UNet2DConditionModel
from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import rescale_noise_cfg

from .call import Call
from .codecs import check_finite
from .conditions import Conditions, Text, unet_arguments
from .schedulers import go_to_step

AddOn = Callable[[dict[str, Any]], None]
"""Adds to the arguments of a UNet call."""


@dataclass(frozen=True)
class Branch:
    """One UNet call a step. A guided prediction is the weighted sum of its branches, the fully conditioned last."""

    weight: float
    negative: bool = False
    """Whether it gets the negative prompt."""
    blind: bool = False
    """Whether it gets zeros for the masked and previous grids."""


def guidance(text: float, image: float = 1) -> list[Branch]:
    """Equation 3 of InstructPix2Pix, gathered by branch so that those of weight zero are never run.

    With no image guidance it is classifier-free guidance. A scale is off at 1 and below, as everywhere in diffusers.
    """
    text, image = max(text, 1), max(image, 1)
    branches = [Branch(1 - image, negative=True, blind=True), Branch(image - text, negative=True), Branch(text)]
    return [branch for branch in branches if branch.weight]


@dataclass(frozen=True)
class Denoiser:
    """A UNet and all that it is conditioned on, for one grid."""

    call: Call
    unet: UNet2DConditionModel
    text: Text
    branches: list[Branch]
    guided_share: float = 1.0
    conditions: Conditions = field(default_factory=Conditions)
    add_ons: Sequence[AddOn] = ()

    def run(
        self,
        scheduler: SchedulerMixin,
        latents: torch.Tensor,
        generators: list[torch.Generator],
        first: int = 0,
        stop: int | None = None,
    ) -> torch.Tensor:
        """Take `latents` through the steps `first:stop` of a started scheduler."""
        call, timesteps, negative = self.call, scheduler.timesteps, self.text
        if len(self.branches) > 1:
            negative = call.negative_text().repeat(len(latents) // call.request.batch)
        offered = {"generator": generators, "eta": call.options.eta}
        extras = {name: offered[name] for name in inspect.signature(scheduler.step).parameters if name in offered}
        tensors = {"latents": latents, "prompt_embeds": self.text.states, "negative_prompt_embeds": negative.states}
        guided_steps = self.guided_share * len(timesteps)
        call.make_room_for(self.unet)
        go_to_step(scheduler, first)
        for index in range(len(timesteps))[first:stop]:
            prediction = self._predict(
                scheduler.scale_model_input(tensors["latents"], timesteps[index]),
                timesteps[index],
                self.branches if index < guided_steps else [Branch(1)],
                self.text._replace(states=tensors["prompt_embeds"]),
                negative._replace(states=tensors["negative_prompt_embeds"]),
            )
            tensors["latents"] = scheduler.step(prediction, timesteps[index], tensors["latents"], **extras).prev_sample
            if call.after_step(index, timesteps, tensors):
                guided_steps = 0
        return check_finite(tensors["latents"], "UNet")

    def _predict(
        self, noisy: torch.Tensor, timestep: torch.Tensor, branches: list[Branch], text: Text, negative: Text
    ) -> torch.Tensor:
        """All branches go through the UNet as one batch."""
        call, count = self.call, len(branches)
        texts = Text.join([negative if branch.negative else text for branch in branches])
        blind = torch.tensor([branch.blind for branch in branches]).repeat_interleave(len(noisy))
        conditions = self.conditions.tile(count).drop_channels(blind.to(noisy.device, non_blocking=True))
        arguments = unet_arguments(torch.cat([noisy] * count), texts, conditions, call.codec.factor, self.unet.dtype)
        arguments.update(timestep=timestep, cross_attention_kwargs=call.options.cross_attention_kwargs)
        for add_on in self.add_ons:
            add_on(arguments)
        outputs = self.unet(**arguments).sample.float().chunk(count)
        weighted = (branch.weight * output for branch, output in zip(branches, outputs, strict=True))
        prediction = sum(weighted, torch.zeros_like(noisy))
        if count > 1 and call.sampling.guidance_rescale:
            return rescale_noise_cfg(prediction, outputs[-1], call.sampling.guidance_rescale)
        return prediction
