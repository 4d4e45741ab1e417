"""The diffusion loss of every UNet: stills, key grids and windows, in both recipes."""

import random
from typing import Any, NamedTuple

import torch
from diffusers import DDPMScheduler

from ...drawers.key_grid import key_conditions
from ...drawers.window import window_conditions
from ...engine.conditions import Text, known_cells, unet_arguments
from ...engine.frames import to_signal
from ...grid.steps import Step
from ...pipelines.stages import OneGridPipeline, WindowStage
from ..config import Budget
from ..examples import Example, Examples
from ..trainer import Batch, Task

_HELD_BACK_BATCHES, _HELD_BACK_BATCH_SIZE = 6, 4
_MOST_ENCODED_BYTES = 100_000_000


class Grids(NamedTuple):
    """Examples of one shape, stacked. Cells are `(N, B, C, h, w)`, as the cache stores them."""

    steps: list[Step]
    captions: list[str]
    cells: torch.Tensor
    shown: torch.Tensor
    """Where the known cells come from."""
    previous: torch.Tensor
    blind: torch.Tensor
    """Whether each loses its masked and previous grids."""
    timesteps: torch.Tensor
    noise: torch.Tensor


class DenoisingTask(Task):
    """`pipe` is the stage whose UNet learns. Its inputs are built by the very code that builds them at inference."""

    def __init__(
        self, pipe: OneGridPipeline, examples: Examples, stage: Budget, held_back: Examples | None = None
    ) -> None:
        super().__init__()
        self.unet, self.pipe, self.examples, self.stage = pipe.unet, pipe, examples, stage
        self.held_back = held_back
        self.codec = pipe.make_codec()
        self.schedule = DDPMScheduler.from_config(pipe.scheduler.config)
        # The schedule's own copy moves to the GPU, which the processes that draw batches cannot use.
        self._signal = self.schedule.alphas_cumprod.sqrt()
        self._encoded: dict[str, Text] = {}
        self.draws_windows = isinstance(pipe, WindowStage)
        self.prefix = pipe.recipe.window_prefix if self.draws_windows else ""

    def draw(self, size: int, rng: random.Random, progress: float) -> Batch:
        return self._batch(self.examples, size, rng)

    def draw_held_back(self) -> list[Batch]:
        if not (self.held_back and self.held_back.patterns):
            return []
        rng = random.Random(0)
        return [self._batch(self.held_back, _HELD_BACK_BATCH_SIZE, rng) for _ in range(_HELD_BACK_BATCHES)]

    def forward(self, shapes: list[Grids]) -> torch.Tensor:
        return torch.cat([self.losses(grids) for grids in shapes]).mean()

    def losses(self, grids: Grids) -> torch.Tensor:
        clean, scored, arguments = self.inputs(grids)
        target = {"epsilon": grids.noise, "sample": clean}.get(self.schedule.config.prediction_type)
        if target is None:
            target = self.schedule.get_velocity(clean, grids.noise, grids.timesteps)
        return self._score(self.unet(**arguments).sample.float() - target, scored)

    @torch.no_grad()
    def inputs(self, grids: Grids) -> tuple[torch.Tensor, torch.Tensor, dict[str, Any]]:
        """The clean latents, the mask of those that the loss counts, and the UNet's arguments."""
        codec, steps = self.codec, grids.steps
        cells, shown, previous = (
            stored if codec.cells_are_latents else to_signal(stored)
            for stored in (grids.cells, grids.shown, grids.previous)
        )
        if self.draws_windows:
            conditions = window_conditions(codec, self.unet, steps, shown, previous).drop_channels(grids.blind)
        else:
            conditions = key_conditions(codec, steps, shown)
        clean = codec.to_grid(cells)
        noisy = self.schedule.add_noise(clean, grids.noise, grids.timesteps)
        arguments = unet_arguments(noisy, self._embed(grids.captions), conditions, codec.factor, noisy.dtype)
        return clean, ~codec.known_latents(known_cells(steps, clean.device)), {**arguments, "timestep": grids.timesteps}

    def _batch(self, source: Examples, size: int, rng: random.Random) -> Batch:
        """Single frames and whole grids may share a batch, and each shape then takes a pass of the UNet."""
        return {"shapes": [self._stack(examples, rng) for examples in source.draw(size, rng, self.stage.ghost_share)]}

    def _embed(self, captions: list[str]) -> Text:
        """A caption that was encoded lately is not encoded again."""
        if sum(text.states.nbytes for text in self._encoded.values()) > _MOST_ENCODED_BYTES:
            self._encoded.clear()
        if new := [caption for caption in dict.fromkeys(captions) if caption not in self._encoded]:
            states, pooled = self.pipe.embed(new)
            for row, caption in enumerate(new):
                self._encoded[caption] = Text(states[row, None], None if pooled is None else pooled[row, None])
        return Text.join([self._encoded[caption] for caption in captions])

    def _score(self, errors: torch.Tensor, scored: torch.Tensor) -> torch.Tensor:
        """One loss an example."""
        errors = errors * scored
        loss = errors.square().mean((1, 2, 3))
        if self.stage.layout_weight:
            blurred = torch.nn.functional.avg_pool2d(errors, 4, 2, padding=1)
            loss = loss + self.stage.layout_weight * blurred.square().mean((1, 2, 3))
        return loss / scored.float().mean((1, 2, 3))

    def _stack(self, examples: list[Example], rng: random.Random) -> Grids:
        """Conditions are dropped, for guidance, and noised, since at inference they are the networks' own work."""
        stage, count = self.stage, len(examples)
        generator = torch.Generator().manual_seed(rng.getrandbits(63))
        cells = torch.stack([example.cells for example in examples], dim=1)
        shown = torch.stack([example.shown for example in examples], dim=1)
        # Where there is no previous grid, nothing reads what stands in for it.
        previous = torch.stack([e.previous if e.step.previous else e.cells for e in examples], dim=1)
        if self.codec.cells_are_latents and stage.condition_noise:
            level = stage.condition_noise * torch.rand(count, 1, 1, 1, generator=generator) ** 2
            shown = shown + level * torch.randn(shown.shape, generator=generator)
            if self.draws_windows:
                previous = previous + level * torch.randn(previous.shape, generator=generator)
        # As in InstructPix2Pix, one draw decides both, so that they are sometimes dropped together.
        draws = [rng.random() - stage.caption_dropout for _ in examples]
        captions = ["" if draw < 0 else self.prefix + e.caption for draw, e in zip(draws, examples, strict=True)]
        blind = torch.tensor(draws).abs() < stage.image_dropout / 2
        terminal = stage.terminal_share if len(cells) > 1 else 0  # A lone cell would learn only an average there.
        timesteps = torch.tensor([self._timestep((n + rng.random()) / count, terminal, rng) for n in range(count)])
        noise = torch.randn(count, *(self.codec.grid_shape if len(cells) > 1 else cells.shape[2:]), generator=generator)
        if self.codec.cells_are_latents and stage.ghost_share:
            noise += self._ghosts(examples, timesteps, generator)
        return Grids([example.step for example in examples], captions, cells, shown, previous, blind, timesteps, noise)

    def _ghosts(self, examples: list[Example], timesteps: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """Noise that blends each cell with its ghost, less as the noise falls.

        With no known cell to say which of the two is true, the ghost must stay the fainter.
        """
        changes = torch.stack([(e.cells if e.ghost is None else e.ghost) - e.cells for e in examples], dim=1)
        most = torch.tensor([1 if example.step.known else 0.5 for example in examples])
        weights = most * self._signal[timesteps] * torch.rand(changes.shape[:2], generator=generator)
        return self.codec.to_grid(weights[..., None, None, None] * changes)

    def _timestep(self, quantile: float, terminal_share: float, rng: random.Random) -> int:
        shift, count = self.stage.timestep_shift, self.schedule.config.num_train_timesteps
        level = 1 if rng.random() < terminal_share else shift * quantile / (1 + (shift - 1) * quantile)
        return min(int(level * count), count - 1)
