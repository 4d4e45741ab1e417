"""Video from a stock Stable Diffusion checkpoint, with no training: camera motion and morphing, but no action.

Cells are whole frames at the base's own size. A key frame keeps what the one before shows of its view, and the UNet
draws the rest: the newly seen strip of a pan, or the finer detail of a zoom.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from diffusers import DDIMScheduler, LCMScheduler, SchedulerMixin, TCDScheduler, UNet2DConditionModel

from ..engine.call import Call
from ..engine.denoise import Denoiser, guidance
from ..engine.frames import Frame
from ..engine.schedulers import start_scheduler
from ..engine.warp_motion import resize_to
from ..grid.steps import KEY_STRIDE, Step
from .camera import Camera, move_view
from .carry import local_mean
from .warp import WarpDrawer

# Text2Video-Zero's t1 = 941 and t0 = 881, as shares of its 50 steps.
_FORK_SHARE, _MOVE_SHARE = 2 / 50, 5 / 50
_ZOOM_HOLD = 0.5  # The share of a zoom's steps that hold the enlarged picture. The others draw its new detail.
# How much noise in-betweens get. More only adds flicker, except in a morph, where a blend is no picture yet.
_TOUCH_UP, _MORPH_TOUCH_UP = 0.06, 0.4


def read_camera(call: Call) -> Camera:
    camera = Camera.parse(call.options.camera or "pan right", call.request.period)
    return camera.in_whole_pixels(*call.request.config.size)


def ends_in_view(camera: Camera, ends: Mapping[int, Frame], frame: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Both `ends` as `frame` sees them. Each takes from the other what only the other shows."""
    (early, early_seen), (late, late_seen) = (move_view(ends[n].pixels, camera.pose(frame, n)) for n in ends)
    return early.where(early_seen, late).clamp(-1, 1), late.where(late_seen, early).clamp(-1, 1)


@dataclass(frozen=True)
class CameraWarpDrawer(WarpDrawer):
    """The camera's motion is known, however fast it is. The network is left only what changes within the view."""

    camera: Camera

    def draw(self, step: Step, frames: Mapping[int, Frame]) -> list[Frame]:
        first, *between, last = step.frames
        ends = {first: frames[first], last: frames[last]}

        def render(frame: int) -> torch.Tensor:
            return self.model(*ends_in_view(self.camera, ends, frame), (frame - first) / (last - first))

        return [Frame(ends[first].codec, render=partial(render, frame)) for frame in between]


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
        self.call, self.unet, self.camera = call, unet, read_camera(call)
        # A run starts midway, or forks, so it needs a scheduler that keeps no history, as these three do.
        if not isinstance(scheduler, LCMScheduler | TCDScheduler):
            scheduler = DDIMScheduler.from_config(scheduler.config, set_alpha_to_one=False)
        self.scheduler = scheduler

    def draw(self, step: Step, frames: Mapping[int, Frame]) -> list[Frame]:
        new = [step.frames[cell] for cell in step.new]
        if step.role != "key":
            return self._touch_up(new, {end: frames[end] for end in (step.frames[0], step.frames[-1])})
        if not self.call.sampling.camera_hold:
            if step.known and step.first:
                raise ValueError("With camera_hold=0 a key frame keeps nothing of the one before, so not an image.")
            return self._text2video_zero(new)
        drawn = dict(frames)
        for cell, frame in zip(step.new, new, strict=True):
            before = step.frames[cell - 1]
            if cell == 0 or any(before < change <= frame for change in self.call.request.changes):
                drawn[frame] = self._afresh(frame)
            else:
                drawn[frame] = self._follow(frame, before, drawn[before])
        return [drawn[frame] for frame in new]

    def _start(self, frame: int, cells: int = 1) -> tuple[Denoiser, SchedulerMixin, list[torch.Generator]]:
        call, sampling = self.call, self.call.sampling
        text, branches = call.text(frame).repeat(cells), guidance(sampling.guidance_scale)
        scheduler = start_scheduler(self.scheduler, sampling.num_inference_steps, call.device)
        generators = [generator for generator in call.request.generators(("key", frame)) for _ in range(cells)]
        return Denoiser(call, self.unet, text, branches, sampling.guidance_share), scheduler, generators

    def _afresh(self, frame: int) -> Frame:
        """Every prompt opens from the same noise, so that the pictures on both sides of a morph are laid out alike."""
        denoiser, scheduler, generators = self._start(frame)
        return Frame(self.call.codec, cell=denoiser.run(scheduler, self.call.noise("first", first=True), generators))

    def _follow(self, frame: int, before: int, shown: Frame) -> Frame:
        """`shown` is the key frame `before`. Its pixels are held while the UNet draws around them."""
        call, codec, steps = self.call, self.call.codec, self.call.sampling.num_inference_steps
        pose = self.camera.pose(frame, before)
        view, seen = move_view(shown.pixels, pose)
        view = view.clamp(-1, 1)
        held_steps = int(min(call.sampling.camera_hold, _ZOOM_HOLD if pose.zoom > 1 else 1) * steps)
        first = held_steps if seen.all() else 0  # Steps that hold everything would draw nothing.
        if first == steps:
            return Frame(codec, pixels=view)

        denoiser, scheduler, generators = self._start(frame)
        guide, held = codec.encode(view), torch.nn.functional.avg_pool2d(seen.float(), codec.factor) == 1
        latents = noise = call.noise(("key", frame))
        for index in range(first, steps):
            if index <= held_steps:
                latents = torch.where(held, scheduler.add_noise(guide, noise, scheduler.timesteps[index]), latents)
            latents = denoiser.run(scheduler, latents, generators, index, index + 1)
        if held_steps == steps:  # The pixels themselves, since each pass through the VAE would wear them down.
            drawn, restored = codec.decode(torch.where(held, guide, latents)), view
        else:  # Only the broad colours, which would otherwise drift a little with every key frame.
            drawn = codec.decode(latents)
            restored = drawn + resize_to(resize_to(view - drawn, (8, 8), antialias=True), view.shape[2:])
        inside = (2 * local_mean(seen.float(), codec.factor) - 1).relu()
        return Frame(codec, pixels=drawn.lerp(restored, inside).clamp(-1, 1))

    def _text2video_zero(self, new: list[int]) -> list[Frame]:
        """Khachatryan et al., 2023. Frames start from frame 0's moved latent, and attend to it in one batch."""
        call, steps, later = self.call, self.call.sampling.num_inference_steps, [frame for frame in new if frame]
        alone, scheduler, generators = self._start(new[0])
        fork, move = round(steps * _FORK_SHARE), min(round(steps * _MOVE_SHARE), steps - 1)
        cells = [alone.run(scheduler, call.noise("first", first=True), generators, 0, fork)]
        clearer = alone.run(scheduler, cells[0], generators, fork, move)
        kept = scheduler.alphas[scheduler.timesteps[move] : scheduler.timesteps[fork]].prod().item()
        for frame in later:
            moved, _ = move_view(clearer, self.camera.pose(frame), "nearest")
            cells.append(kept**0.5 * moved + (1 - kept) ** 0.5 * call.noise(("key", frame)))
        together, scheduler, generators = self._start(new[0], len(cells))
        with shared_attention(self.unet, len(cells), [0]):
            latents = together.run(scheduler, torch.stack(cells, dim=1).flatten(0, 1), generators, fork)
        return [Frame(call.codec, cell=cell) for cell in latents.unflatten(0, (-1, len(cells))).unbind(1)[-len(new) :]]

    def _touch_up(self, new: list[int], ends: dict[int, Frame]) -> list[Frame]:
        """In-betweens by diffusion: each starts from both ends, moved and blended, and attends to them."""
        call, sampling, (first, last) = self.call, self.call.sampling, ends
        frames = [first, *new, last]
        blends = (torch.lerp(*ends_in_view(self.camera, ends, n), (n - first) / (last - first)) for n in new)
        cells = torch.stack([ends[first].cell, *map(call.codec.encode, blends), ends[last].cell], dim=1)
        # One noise field travels with the picture, so that what denoising invents does not flicker.
        field, (_, height, width) = call.noise("in-betweens"), call.codec.grid_shape
        shifts = [(-round(y * height), -round(x * width)) for x, y, _ in map(self.camera.pose, frames)]
        noise = torch.stack([field.roll(shift, (2, 3)) for shift in shifts], dim=1)

        morphing = any((change - 1) // KEY_STRIDE == new[0] // KEY_STRIDE for change in call.request.changes)
        most = self.scheduler.config.num_train_timesteps
        if not isinstance(self.scheduler, DDIMScheduler):
            most = self.scheduler.config.original_inference_steps
        steps = min(round(sampling.interpolation_steps / (_MORPH_TOUCH_UP if morphing else _TOUCH_UP)), most)
        scheduler = start_scheduler(self.scheduler, steps, call.device)
        start = max(steps - sampling.interpolation_steps, 0)
        latents = scheduler.add_noise(cells, noise, scheduler.timesteps[start]).flatten(0, 1)
        text = call.text(new[0]).repeat(len(frames))
        denoiser = Denoiser(call, self.unet, text, guidance(sampling.interpolation_guidance_scale))
        generators = [generator for generator in call.request.generators(("window", new[0])) for _ in frames]
        with shared_attention(self.unet, len(frames), [0, len(frames) - 1]):
            latents = denoiser.run(scheduler, latents, generators, start)
        return [Frame(call.codec, cell=cell) for cell in latents.unflatten(0, (-1, len(frames))).unbind(1)[1:-1]]
