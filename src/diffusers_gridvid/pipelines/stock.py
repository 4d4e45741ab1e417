"""Video from a stock Stable Diffusion checkpoint, with no training: camera motion and morphing, but no action.

Cells are whole frames at the base's own size, denoised as a batch that shares self-attention. Key frames follow
Text2Video-Zero (Khachatryan et al., 2023).
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from diffusers import DDIMScheduler
from PIL import Image

from ..engine.codecs import Cells, Codec, MaskedCells
from ..grid.steps import KEY_STRIDE, Step
from .camera import Camera, Pose, move_view
from .denoise import Denoiser, start_scheduler, text_guidance
from .job import Job

# Text2Video-Zero's t1 = 941 and t0 = 881, as shares of its 50 steps.
_FORK_SHARE, _MOVE_SHARE = 2 / 50, 5 / 50
# How much noise in-betweens get. More only adds flicker, except in a morph, where a blend is no picture yet.
_STRENGTH, _MORPH_STRENGTH = 0.06, 0.4
_SOURCE_FRAMES_KEPT = 48  # An edit reads three key frames ahead of the window that it draws.


class StockCodec(Codec):
    """A cell is a frame seen from a rounded pose: whole latent pixels, and the zoom of the wider key frame beside it.

    Moving a cell is then mostly exact, and the rest of the way is made up after decoding.
    """

    def __init__(self, vae: Any, job: Job, period: int | None = None, still: bool = False) -> None:
        super().__init__(vae, job.config, job.device)
        if still and job.options.camera:
            raise ValueError("An edit follows the motion of its source, so it takes no camera.")
        self.camera = Camera.parse("still" if still else job.options.camera or "pan right", period)
        self.source: dict[int, Image.Image] = {}

    def cell_pose(self, frame: int) -> Pose:
        (x, y, _), (_, height, width) = self.camera.pose(frame), self.grid_shape
        key_frames = frame // KEY_STRIDE * KEY_STRIDE, -(-frame // KEY_STRIDE) * KEY_STRIDE
        zoom = min(self.camera.pose(key).zoom for key in key_frames)
        return Pose(round(x * width) / width, round(y * height) / height, zoom)

    def move_cell(self, cell: torch.Tensor, source: int, target: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The cell of frame `source` as frame `target` sees it, and the mask of what both see."""
        poses = self.cell_pose(source), self.cell_pose(target)
        moved, seen = move_view(cell, *poses, "nearest")
        if poses[0].zoom != poses[1].zoom:  # Scaled latents decode to a blur, so scale the pixels.
            moved = self.encode(move_view(self.decode(cell), *poses, "bicubic")[0].clamp(-1, 1))
        return moved, seen

    def to_pixels(self, cell: torch.Tensor, frame: int = 0) -> torch.Tensor:
        pixels, rounded, exact = self.decode(cell), self.cell_pose(frame), self.camera.pose(frame)
        return pixels if rounded == exact else move_view(pixels, rounded, exact, "bicubic")[0].clamp(-1, 1)

    def follow(self, frames: Iterable[Image.Image]) -> Iterator[Image.Image]:
        """Keep the latest frames of a video that is being edited, whose motion the in-betweens take."""
        for number, frame in enumerate(frames):
            self.source[number] = frame
            self.source.pop(number - _SOURCE_FRAMES_KEPT, None)
            yield frame


@contextmanager
def shared_attention(unet: Any, cells: int, attended: list[int]) -> Iterator[None]:
    """In each run of `cells` along the batch, every cell takes its keys and values from the `attended` ones."""

    def redirect(module: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        context = args[0].unflatten(0, (-1, cells))[:, attended].flatten(1, 2)
        return args, {**keywords, "encoder_hidden_states": context.repeat_interleave(cells, dim=0)}

    layers = (module for name, module in unet.named_modules() if name.endswith(".attn1"))
    hooks = [layer.register_forward_pre_hook(redirect, with_kwargs=True) for layer in layers]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


class StockStage:
    """Draws every role with the base's one UNet."""

    def __init__(self, unet: Any, scheduler: Any) -> None:
        self.unet = unet
        # DDIM keeps no history, so a run can fork, and go back a few steps.
        self.scheduler = DDIMScheduler.from_config(scheduler.config, clip_sample=False, set_alpha_to_one=False)

    def draw(self, job: Job, canvas: StockCodec, step: Step, cells: MaskedCells, previous: Cells) -> list[Any]:
        drawn = list(cells)
        if step.role != "key":
            return self._in_betweens(job, canvas, step, drawn)
        for cell in step.new:
            before = (step.frames[cell - 1], drawn[cell - 1]) if cell else None
            drawn[cell] = self._key_frame(job, canvas, step.frames[cell], before)
        return drawn

    def _key_frame(self, job: Job, canvas: StockCodec, frame: int, before: tuple[int, Any] | None) -> torch.Tensor:
        """Drawn beside frame 0, which is drawn again each time: that costs a pass, but no memory and no state."""
        sampling, generators = job.sampling, job.generators(("key", frame))
        steps, branches = sampling.num_inference_steps, text_guidance(sampling.guidance_scale)
        scheduler, text = start_scheduler(self.scheduler, steps, job.device), job.text(frame)
        alone = Denoiser(job, self.unet, text, branches, sampling.guidance_share)
        start = job.options.latents if job.options.latents is not None else job.noise("first", canvas.grid_shape)
        start = start.to(job.device).float()
        if before is None:
            return alone.run(scheduler, start, generators)

        # Moved noise only suggests a motion. Holding what the key frame before already showed makes it exact.
        morphing = any(before[0] < change <= frame for change in job.changes)
        held_steps = 0 if morphing else round(sampling.camera_hold * steps)
        guide, seen = canvas.move_cell(before[1], before[0], frame)
        if held_steps >= steps and seen.all():  # A still camera, or a zoom in, has nothing new to draw.
            return guide

        fork, move = round(steps * _FORK_SHARE), min(round(steps * _MOVE_SHARE), steps - 1)
        first = alone.run(scheduler, start, generators, 0, fork)
        moved, _ = move_view(
            alone.run(scheduler, first, generators, fork, move), Pose(), canvas.cell_pose(frame), "nearest"
        )
        kept = scheduler.alphas[scheduler.timesteps[move] : scheduler.timesteps[fork]].prod().item()
        noise = job.noise(("key", frame), canvas.grid_shape)
        latents = torch.stack([first, kept**0.5 * moved + (1 - kept) ** 0.5 * noise], dim=1)

        pair = Denoiser(job, self.unet, text.repeat(2), branches, sampling.guidance_share)
        generators = [generator for generator in generators for _ in range(2)]
        with shared_attention(self.unet, 2, [0]):
            for index in range(fork, steps):
                if index < held_steps:
                    latents[:, 1] = torch.where(
                        seen, scheduler.add_noise(guide, noise, scheduler.timesteps[index]), latents[:, 1]
                    )
                latents = pair.run(scheduler, latents.flatten(0, 1), generators, index, index + 1).unflatten(0, (-1, 2))
        return torch.where(seen, guide, latents[:, 1]) if held_steps >= steps else latents[:, 1]

    def _in_betweens(self, job: Job, canvas: StockCodec, step: Step, cells: list[Any]) -> list[Any]:
        """Each starts from its neighbours, moved to its time and blended, and takes a few steps attending to both."""
        frames, sampling = step.frames[: step.new[-1] + 2], job.sampling
        poses = [canvas.cell_pose(frame) for frame in frames]
        # In an edit, only the change is carried over from the neighbours. The rest is the source's own frame.
        bases: Any = [0] * len(frames)
        if canvas.source:
            bases = [canvas.encode(job.load_pixels(canvas.source[frame])) for frame in frames]
        for cell in step.new:
            (early, early_seen), (late, late_seen) = (
                canvas.move_cell(cells[end] - bases[end], frames[end], frames[cell]) for end in (0, len(frames) - 1)
            )
            share = torch.where(early_seen == late_seen, cell / (len(frames) - 1), late_seen.float())
            cells[cell] = bases[cell] + early.lerp(late, share)

        # One noise field travels with the picture, so that what denoising invents does not flicker.
        field, (_, height, width) = job.noise("in-betweens", canvas.grid_shape), canvas.grid_shape
        noise = torch.stack([field.roll((-round(y * height), -round(x * width)), (2, 3)) for x, y, _ in poses], dim=1)
        gap = step.start // KEY_STRIDE
        strength = _MORPH_STRENGTH if any((change - 1) // KEY_STRIDE == gap for change in job.changes) else _STRENGTH
        steps = min(round(sampling.interpolation_steps / strength), self.scheduler.config.num_train_timesteps)
        scheduler, first = start_scheduler(self.scheduler, steps, job.device), steps - sampling.interpolation_steps
        latents = scheduler.add_noise(torch.stack(cells[: len(frames)], dim=1), noise, scheduler.timesteps[first])
        branches = text_guidance(sampling.interpolation_guidance_scale)
        denoiser = Denoiser(job, self.unet, job.text(step.start).repeat(len(frames)), branches)
        generators = [generator for generator in job.generators((step.role, step.start)) for _ in frames]
        with shared_attention(self.unet, len(frames), [0, len(frames) - 1]):
            latents = denoiser.run(scheduler, latents.flatten(0, 1), generators, first)
        return list(latents.unflatten(0, (-1, len(frames))).unbind(1))
