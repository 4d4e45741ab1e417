"""The turbo stage: a copy of the key UNet learns to cover in four unguided steps what takes it many guided ones.

This is guided progressive distillation (Salimans and Ho, 2022; Meng et al., 2023), in one round.
"""

import random

import torch
from diffusers import UNet2DConditionModel

from ...engine.conditions import Conditions, unet_arguments
from ...engine.settings import TURBO_STEPS
from ...pipelines.stages import OneGridPipeline
from ..config import Budget
from ..examples import Examples
from .denoising import DenoisingTask, Grids

_TEACHER_STEPS = 4  # For each step of the student.


class DistillationTask(DenoisingTask):
    def __init__(
        self,
        pipe: OneGridPipeline,
        examples: Examples,
        stage: Budget,
        teacher: UNet2DConditionModel,
        guidance: float,
        held_back: Examples | None = None,
    ) -> None:
        super().__init__(pipe, examples, stage.model_copy(update={"caption_dropout": 0}), held_back)
        self.teach = teacher.requires_grad_(False).to(pipe.unet.device).__call__  # Not a child, so never saved.
        self.guidance = guidance
        self.leap = self.schedule.config.num_train_timesteps // TURBO_STEPS

    def losses(self, grids: Grids) -> torch.Tensor:
        _, scored, arguments = self.inputs(grids)
        start, timesteps = arguments["sample"], grids.timesteps
        with torch.no_grad():
            unprompted = unet_arguments(
                start, self._embed([""] * len(start)), Conditions(), self.codec.factor, start.dtype
            )
            latents, now = start, timesteps
            for index in range(1, _TEACHER_STEPS + 1):
                moment = {"sample": torch.where(scored, latents, start), "timestep": now}
                plain, prompted = (self.teach(**text | moment).sample.float() for text in (unprompted, arguments))
                guided = plain.lerp(prompted, self.guidance)
                image, residue = self._split(guided, latents, now)
                now = timesteps - self.leap * index // _TEACHER_STEPS
                signal, spread = self._levels(now)
                latents = signal * image + spread * residue
            # The clean image from which one DDIM step lands where the teacher did.
            first_signal, first_spread = self._levels(timesteps)
            ratio = spread / first_spread
            target = (latents - ratio * start) / (signal - ratio * first_signal)
        image, _ = self._split(self.unet(**arguments).sample.float(), start, timesteps)
        return self._score((image - target) / first_spread, scored)

    def _timestep(self, quantile: float, terminal_share: float, rng: random.Random) -> int:
        return self.leap * (1 + rng.randrange(TURBO_STEPS)) - 1

    def _levels(self, timesteps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        kept = self.schedule.alphas_cumprod.to(timesteps.device)[timesteps.clamp(min=0)]
        kept = torch.where(timesteps < 0, 1, kept).view(-1, 1, 1, 1)
        return kept.sqrt(), (1 - kept).sqrt()

    def _split(
        self, output: torch.Tensor, latents: torch.Tensor, now: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The clean image and the noise that a UNet's output implies."""
        signal, spread = self._levels(now)
        if self.schedule.config.prediction_type == "epsilon":
            return (latents - spread * output) / signal, output
        return signal * latents - spread * output, signal * output + spread * latents
