"""The turbo stage: a copy of the key UNet learns to cover in four unguided steps what takes it many guided ones.

This is guided progressive distillation (Salimans and Ho, 2022; Meng et al., 2023), in one round.
"""

import random
from typing import Any

import torch

from ...engine.settings import TURBO_STEPS
from ...pipelines.text import text_arguments
from ..config import Budget
from ..examples import Example, Examples
from .denoising import DenoisingTask

_TEACHER_STEPS = 4  # For each step of the student.


class DistillationTask(DenoisingTask):
    def __init__(self, pipe: Any, examples: Examples, stage: Budget, teacher: Any, guidance: float) -> None:
        super().__init__(pipe, examples, stage.model_copy(update={"caption_dropout": 0}))
        self.teach = teacher.requires_grad_(False).to(pipe.unet.device).__call__  # Not a child, so never saved.
        self.guidance = guidance
        self.leap = self.schedule.config.num_train_timesteps // TURBO_STEPS

    def forward(self, examples: list[Example], timesteps: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        _, scored, keywords = self.inputs(examples, timesteps, noise)
        start = keywords["sample"]
        with torch.no_grad():
            empty = text_arguments([self.pipe.embed([""] * len(start))], self.canvas.config.canvas, start.dtype)
            latents, now = start, timesteps
            for index in range(1, _TEACHER_STEPS + 1):
                inputs = {**keywords, "sample": torch.where(scored.bool(), latents, start), "timestep": now}
                guided = (
                    self.teach(**{**inputs, **empty})
                    .sample.float()
                    .lerp(self.teach(**inputs).sample.float(), self.guidance)
                )
                image, residue = self._split(guided, latents, now)
                now = timesteps - self.leap * index // _TEACHER_STEPS
                signal, spread = self._levels(now)
                latents = signal * image + spread * residue
            # The clean image from which one DDIM step lands where the teacher did.
            first_signal, first_spread = self._levels(timesteps)
            ratio = spread / first_spread
            target = (latents - ratio * start) / (signal - ratio * first_signal)
        image, _ = self._split(self.unet(**keywords).sample.float(), start, timesteps)
        return self._mean((image - target) / first_spread, scored)

    def _timestep(self, quantile: float, rng: random.Random) -> int:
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
