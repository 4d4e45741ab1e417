"""The diffusion loss of every UNet: stills, key grids and windows, in both recipes."""

import random
from typing import Any

import torch
from diffusers import DDPMScheduler

from ...engine.frames import to_signal
from ...engine.settings import PAPER_PREFIX
from ...grid.steps import WINDOW_ROLES
from ...pipelines.text import text_arguments
from ..config import Budget
from ..examples import Example, Examples
from ..trainer import Batch, Task


class DenoisingTask(Task):
    """`pipe` is the stage whose UNet learns. Its text encoder and canvas are the very ones that inference uses."""

    def __init__(self, pipe: Any, examples: Examples, stage: Budget) -> None:
        super().__init__()
        self.unet, self.pipe, self.examples, self.stage = pipe.unet, pipe, examples, stage
        self.canvas = pipe.make_codec()
        self.schedule = DDPMScheduler.from_config(pipe.scheduler.config)
        self.paper = pipe.grid_config.recipe == "paper"
        self.widened = self.unet.config.in_channels > self.canvas.grid_shape[0]

    def draw(self, size: int, rng: random.Random, progress: float) -> Batch:
        generator = torch.Generator().manual_seed(rng.getrandbits(63))
        return {
            "examples": [self._disturb(self.examples.draw(rng), rng, generator) for _ in range(size)],
            "timesteps": torch.tensor([self._timestep((index + rng.random()) / size, rng) for index in range(size)]),
            "noise": torch.randn(size, *self.canvas.grid_shape, generator=generator),
        }

    def forward(self, examples: list[Example], timesteps: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        clean, scored, keywords = self.inputs(examples, timesteps, noise)
        kind = self.schedule.config.prediction_type
        target = {"epsilon": noise, "sample": clean}.get(kind)
        target = self.schedule.get_velocity(clean, noise, timesteps) if target is None else target
        return self._mean(self.unet(**keywords).sample.float() - target, scored)

    @torch.no_grad()
    def inputs(
        self, examples: list[Example], timesteps: torch.Tensor, noise: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, dict[str, Any]]:
        """The clean latents, the mask of those that the loss counts, and the UNet's keywords."""
        canvas = self.canvas
        clean = canvas.to_grid(self._cells(torch.stack([example.cells for example in examples], dim=1)))
        sample, scored = self.schedule.add_noise(clean, noise, timesteps), torch.ones_like(clean[:, :1])
        conditions = []
        for index, example in enumerate(examples):
            shown = self._cells(example.shown[:, None])
            cells = [cell if number in example.step.known else None for number, cell in enumerate(shown)]
            if self.widened:
                conditions.append(canvas.condition(cells, self._cells(example.previous[:, None])) * example.conditioned)
            if example.step.known and not self.paper:
                held, mask = canvas.hold(cells)
                scored[index] = ~mask[0]
                if not self.widened:
                    sample[index] = torch.where(mask, held, sample[index])[0]
        if self.widened:
            sample = torch.cat([sample, torch.cat(conditions)], dim=1)
        text = self.pipe.embed([example.caption for example in examples])
        keywords = text_arguments([text], canvas.config.canvas, sample.dtype)
        if self.widened and not self.paper:
            roles = [WINDOW_ROLES.index(example.step.role) for example in examples]
            keywords["class_labels"] = torch.tensor(roles, device=sample.device)
        sample = sample.contiguous(memory_format=torch.channels_last)
        return clean, scored, {"sample": sample, "timestep": timesteps, **keywords}

    def _mean(self, errors: torch.Tensor, scored: torch.Tensor) -> torch.Tensor:
        errors = errors * scored
        loss = errors.square().mean((1, 2, 3))
        if self.stage.layout_weight:
            blurred = torch.nn.functional.avg_pool2d(errors, 4, 2, padding=1)
            loss = loss + self.stage.layout_weight * blurred.square().mean((1, 2, 3))
        return (loss / scored.mean((1, 2, 3))).mean()

    def _cells(self, stored: torch.Tensor) -> list[torch.Tensor]:
        return list(to_signal(stored) if self.paper else stored)

    def _timestep(self, quantile: float, rng: random.Random) -> int:
        shift, count = self.stage.timestep_shift, self.schedule.config.num_train_timesteps
        level = 1 if rng.random() < self.stage.terminal_share else shift * quantile / (1 + (shift - 1) * quantile)
        return min(int(level * count), count - 1)

    def _disturb(self, example: Example, rng: random.Random, generator: torch.Generator) -> Example:
        """Drop conditions, for guidance, and noise them, since at inference they are the networks' own work."""
        # As in InstructPix2Pix, one draw decides both, so that they are sometimes dropped together.
        draw, share = rng.random(), self.stage.caption_dropout
        caption = "" if draw < share else PAPER_PREFIX * (self.paper and self.widened) + example.caption
        example = example._replace(caption=caption, conditioned=abs(draw - share) >= self.stage.image_dropout / 2)
        if self.paper or not self.stage.condition_noise:
            return example
        level = self.stage.condition_noise * rng.random() ** 2
        shown, previous = (
            cells + level * torch.randn(cells.shape, generator=generator) for cells in (example.shown, example.previous)
        )
        return example._replace(shown=shown, previous=previous)
