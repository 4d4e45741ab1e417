"""Video from a stock Stable Diffusion checkpoint, with no training: camera motion and morphing, but no action.

Cells are whole frames at the base's own size, denoised as a batch that shares self-attention. Key frames follow
Text2Video-Zero (Khachatryan et al., 2023).

A cell is a frame seen from a rounded pose: whole latent pixels, and the zoom of the wider key frame beside it. Moving
a cell is then mostly exact, and the rest of the way is made up after decoding.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from diffusers import DDIMScheduler, LCMScheduler, SchedulerMixin, TCDScheduler, UNet2DConditionModel

from ..engine.call import Call
from ..engine.denoise import Denoiser, guidance
from ..engine.frames import Frame
from ..engine.schedulers import start_scheduler
from ..grid.steps import KEY_STRIDE, Step
from .camera import Camera, Pose, move_view

# Text2Video-Zero's t1 = 941 and t0 = 881, as shares of its 50 steps.
_FORK_SHARE, _MOVE_SHARE = 2 / 50, 5 / 50
# How much noise in-betweens get. More only adds flicker, except in a morph, where a blend is no picture yet.
_STRENGTH, _MORPH_STRENGTH = 0.06, 0.4


@contextmanager
def shared_attention(unet: UNet2DConditionModel, cells: int, attended: list[int]) -> Iterator[None]:
    """In each run of `cells` along the batch, every cell takes its keys and values from the `attended` ones."""

    def redirect(
        module: torch.nn.Module, args: tuple[torch.Tensor, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[torch.Tensor, ...], dict[str, Any]]:
        context = args[0].unflatten(0, (-1, cells))[:, attended].flatten(1, 2)
        return args, {**keywords, "encoder_hidden_states": context.repeat_interleave(cells, dim=0)}

    layers = (module for name, module in unet.named_modules() if name.endswith(".attn1"))
    hooks = [layer.register_forward_pre_hook(redirect, with_kwargs=True) for layer in layers]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


class StockDrawer:
    """Draws key frames and windows alike with the base's one UNet."""

    def __init__(self, call: Call, unet: UNet2DConditionModel, scheduler: SchedulerMixin) -> None:
        self.call, self.unet = call, unet
        # A run forks and goes back a few steps, so it needs a scheduler that keeps no history, as these three do.
        if not isinstance(scheduler, LCMScheduler | TCDScheduler):
            scheduler = DDIMScheduler.from_config(scheduler.config, set_alpha_to_one=False)
        self.scheduler = scheduler
        # An edit, which has read some of its source by now, takes its motion from that.
        self.camera = Camera.parse("still" if call.source else call.options.camera or "pan right", call.request.period)

    def draw(self, step: Step, frames: Mapping[int, Frame]) -> list[Frame]:
        cells = {step.frames[cell]: frames[step.frames[cell]].cell for cell in step.known}
        new = [step.frames[cell] for cell in step.new]
        if step.role == "key":
            for cell, frame in zip(step.new, new, strict=True):
                before = step.frames[cell - 1]
                cells[frame] = self._key_frame(frame, before, cells[before]) if cell else self._opening(frame)
        else:
            cells = self._in_betweens(step, cells)
        return [Frame(self.call.codec, cell=cells[n], render=partial(self._view, cells[n], n)) for n in new]

    def _view(self, cell: torch.Tensor, frame: int) -> torch.Tensor:
        """`frame`'s pixels, from the camera's exact pose."""
        pixels, rounded, exact = self.call.codec.decode(cell), self._pose(frame), self.camera.pose(frame)
        return pixels if rounded == exact else move_view(pixels, rounded, exact, "bicubic")[0].clamp(-1, 1)

    def _pose(self, frame: int) -> Pose:
        """Of `frame`'s cell."""
        (x, y, _), (_, height, width) = self.camera.pose(frame), self.call.codec.grid_shape
        key_frames = frame // KEY_STRIDE * KEY_STRIDE, -(-frame // KEY_STRIDE) * KEY_STRIDE
        zoom = min(self.camera.pose(key).zoom for key in key_frames)
        return Pose(round(x * width) / width, round(y * height) / height, zoom)

    def _move(self, cell: torch.Tensor, source: int, target: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The cell of frame `source` as frame `target` sees it, and the mask of what both see."""
        codec, poses = self.call.codec, (self._pose(source), self._pose(target))
        moved, seen = move_view(cell, *poses, "nearest")
        if poses[0].zoom != poses[1].zoom:  # Scaled latents decode to a blur, so scale the pixels.
            moved = codec.encode(move_view(codec.decode(cell), *poses, "bicubic")[0].clamp(-1, 1))
        return moved, seen

    def _key_denoiser(self, frame: int, cells: int) -> Denoiser:
        call, sampling = self.call, self.call.sampling
        text = call.text(frame).repeat(cells)
        return Denoiser(call, self.unet, text, guidance(sampling.guidance_scale), sampling.guidance_share)

    def _opening(self, frame: int) -> torch.Tensor:
        call = self.call
        scheduler = start_scheduler(self.scheduler, call.sampling.num_inference_steps, call.device)
        generators = call.request.generators(("key", frame))
        return self._key_denoiser(frame, 1).run(scheduler, call.noise("first", first=True), generators)

    def _key_frame(self, frame: int, before: int, before_cell: torch.Tensor) -> torch.Tensor:
        """Drawn beside frame 0, which is drawn again each time: that costs a pass, but no memory and no state."""
        call, steps = self.call, self.call.sampling.num_inference_steps
        # Moved noise only suggests a motion. Holding what the key frame before already showed makes it exact.
        morphing = any(before < change <= frame for change in call.request.changes)
        held_steps = 0 if morphing else round(call.sampling.camera_hold * steps)
        guide, seen = self._move(before_cell, before, frame)
        if held_steps >= steps and seen.all():  # A still camera, or a zoom in, has nothing new to draw.
            return guide

        scheduler = start_scheduler(self.scheduler, steps, call.device)
        alone = self._key_denoiser(frame, 1)
        first_generators, generators = (call.request.generators(("key", number)) for number in (0, frame))
        fork, move = round(steps * _FORK_SHARE), min(round(steps * _MOVE_SHARE), steps - 1)
        first = alone.run(scheduler, call.noise("first", first=True), first_generators, 0, fork)
        moved, _ = move_view(alone.run(scheduler, first, generators, fork, move), Pose(), self._pose(frame), "nearest")
        kept = scheduler.alphas[scheduler.timesteps[move] : scheduler.timesteps[fork]].prod().item()
        noise = call.noise(("key", frame))
        latents = torch.stack([first, kept**0.5 * moved + (1 - kept) ** 0.5 * noise], dim=1)

        pair = self._key_denoiser(frame, 2)
        generators = [generator for both in zip(first_generators, generators, strict=True) for generator in both]
        with shared_attention(self.unet, 2, [0]):
            for index in range(fork, steps):
                if index < held_steps:
                    noised = scheduler.add_noise(guide, noise, scheduler.timesteps[index])
                    latents[:, 1] = torch.where(seen, noised, latents[:, 1])
                latents = pair.run(scheduler, latents.flatten(0, 1), generators, index, index + 1).unflatten(0, (-1, 2))
        return torch.where(seen, guide, latents[:, 1]) if held_steps >= steps else latents[:, 1]

    def _in_betweens(self, step: Step, known: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        """Each starts from its neighbours, moved to its time and blended, and takes a few steps attending to both."""
        call, sampling, frames = self.call, self.call.sampling, sorted(set(step.frames))
        # One noise field travels with the picture, so that what denoising invents does not flicker.
        field, (_, height, width) = call.noise("in-betweens"), call.codec.grid_shape
        shifts = [(-round(y * height), -round(x * width)) for x, y, _ in map(self._pose, frames)]
        noise = torch.stack([field.roll(shift, (2, 3)) for shift in shifts], dim=1)

        morphing = any((change - 1) // KEY_STRIDE == step.start // KEY_STRIDE for change in call.request.changes)
        steps = round(sampling.interpolation_steps / (_MORPH_STRENGTH if morphing else _STRENGTH))
        config = self.scheduler.config
        steps = min(
            steps,
            config.num_train_timesteps
            if isinstance(self.scheduler, DDIMScheduler)
            else config.original_inference_steps,
        )
        scheduler, first = (
            start_scheduler(self.scheduler, steps, call.device),
            max(steps - sampling.interpolation_steps, 0),
        )
        latents = scheduler.add_noise(self._blend(frames, known), noise, scheduler.timesteps[first])
        text = call.text(step.start).repeat(len(frames))
        denoiser = Denoiser(call, self.unet, text, guidance(sampling.interpolation_guidance_scale))
        generators = [generator for generator in call.request.generators((step.role, step.start)) for _ in frames]
        with shared_attention(self.unet, len(frames), [0, len(frames) - 1]):
            latents = denoiser.run(scheduler, latents.flatten(0, 1), generators, first)
        return dict(zip(frames, latents.unflatten(0, (-1, len(frames))).unbind(1), strict=True))

    def _blend(self, frames: list[int], known: dict[int, torch.Tensor]) -> torch.Tensor:
        """The cells of `frames`, `(B, F, C, h, w)`, made from the first and the last."""
        call, ends = self.call, (frames[0], frames[-1])
        # In an edit, only the change is carried over from the neighbours. The rest is the source's own frame.
        bases = {frame: call.given(call.source[frame]).cell if call.source else torch.zeros(()) for frame in frames}
        cells = dict(known)
        for index, frame in enumerate(frames[1:-1], 1):
            (early, early_seen), (late, late_seen) = (self._move(known[end] - bases[end], end, frame) for end in ends)
            share = torch.where(early_seen == late_seen, index / (len(frames) - 1), late_seen.float())
            cells[frame] = bases[frame] + early.lerp(late, share)
        return torch.stack([cells[frame] for frame in frames], dim=1)
