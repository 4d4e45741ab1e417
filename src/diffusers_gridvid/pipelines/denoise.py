"""The one denoising loop. Stages differ in the branches that they guide between and the cells that they hold."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..engine.codecs import check_finite
from .job import Job
from .text import Text, text_arguments


@dataclass(frozen=True)
class Branch:
    """One UNet call a step. A guided prediction is the weighted sum of its branches, the fully conditioned last."""

    weight: float
    negative: bool = False
    condition: torch.Tensor | None = None
    """Channels that follow the noisy latents."""


def text_guidance(scale: float) -> list[Branch]:
    """Classifier-free guidance, which is off at 1 and below, as everywhere in diffusers."""
    return [Branch(1 - scale, negative=True), Branch(scale)] if scale > 1 else [Branch(1)]


def three_way_guidance(text: float, image: float, condition: torch.Tensor) -> list[Branch]:
    """Equation 3 of InstructPix2Pix, gathered by branch so that those of weight zero are never run."""
    text, image = max(text, 1), max(image, 1)
    branches = [
        Branch(1 - image, True, torch.zeros_like(condition)),
        Branch(image - text, True, condition),
        Branch(text, False, condition),
    ]
    return [branch for branch in branches if branch.weight]


def start_scheduler(scheduler: Any, steps: int, device: torch.device) -> Any:
    """A private copy, so that streams that run side by side share no state."""
    scheduler = copy.deepcopy(scheduler)
    scheduler.set_timesteps(steps, device=device)
    return scheduler


@dataclass
class Denoiser:
    """A UNet and all that it is conditioned on, for one grid."""

    job: Job
    unet: Any
    text: Text
    branches: list[Branch]
    guided_share: float = 1.0
    held: tuple[torch.Tensor, torch.Tensor] | None = None
    """Clean latents, and the mask of where the UNet sees them in place of noisy ones."""
    add_ons: Sequence[Callable[[dict[str, Any], list[Branch]], None]] = field(default_factory=list)
    """Each may add to the keywords of a UNet call."""

    def run(
        self, scheduler: Any, latents: torch.Tensor, generators: Any, first: int = 0, stop: int | None = None
    ) -> torch.Tensor:
        """Take `latents` through the steps `first:stop` of a started scheduler."""
        job, dtype, timesteps = self.job, self.unet.dtype, scheduler.timesteps
        negative = job.negative_text().repeat(len(latents) // job.batch) if len(self.branches) > 1 else self.text
        offered = {"generator": generators, "eta": job.options.eta}
        extras = {name: offered[name] for name in inspect.signature(scheduler.step).parameters if name in offered}
        tensors = {"latents": latents, "prompt_embeds": self.text.states, "negative_prompt_embeds": negative.states}
        for index in range(len(timesteps))[first:stop]:
            guided = index < self.guided_share * len(timesteps)
            branches = self.branches if guided else [Branch(1, condition=self.branches[-1].condition)]
            sample = scheduler.scale_model_input(tensors["latents"], timesteps[index])
            if self.held:
                sample = torch.where(self.held[1], self.held[0], sample)
            samples = [sample if b.condition is None else torch.cat([sample, b.condition], dim=1) for b in branches]
            texts = {
                False: self.text._replace(states=tensors["prompt_embeds"]),
                True: negative._replace(states=tensors["negative_prompt_embeds"]),
            }
            keywords = {
                "sample": torch.cat(samples).to(dtype, memory_format=torch.channels_last),
                "timestep": timesteps[index],
                "cross_attention_kwargs": job.options.cross_attention_kwargs,
                **text_arguments([texts[branch.negative] for branch in branches], job.config.canvas, dtype),
            }
            for add_on in self.add_ons:
                add_on(keywords, branches)
            outputs = self.unet(**keywords).sample.float().chunk(len(branches))
            prediction = sum(branch.weight * output for branch, output in zip(branches, outputs, strict=True))
            tensors["latents"] = scheduler.step(prediction, timesteps[index], tensors["latents"], **extras).prev_sample
            job.after_step(index, timesteps, tensors)
        return check_finite(tensors["latents"], "UNet")
