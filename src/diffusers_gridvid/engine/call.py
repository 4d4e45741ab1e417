"""One call in progress: its request, and all that changes while it runs. No two calls share any of it."""

import warnings
from collections.abc import Sequence
from functools import lru_cache

import torch
from diffusers import DiffusionPipeline, UNet2DConditionModel
from PIL import Image

from ..grid.steps import Step
from ..media.images import FitWarning, describe_fit, fit_frame
from .codecs import Codec
from .conditions import Text
from .frames import Frame, Picture, stack_frames, to_signal
from .inputs import as_images
from .request import Request


class Interrupted(Exception):
    """A callback set `pipe._interrupt`."""


class Call:
    """Gives drawers their text, noise and pictures, and reports their steps to the user's callback."""

    def __init__(self, pipe: DiffusionPipeline, request: Request, codec: Codec) -> None:
        self.pipe, self.request, self.codec = pipe, request, codec
        self.options, self.sampling, self.device = request.options, request.sampling, codec.device
        self._encode = lru_cache(4)(self._encode_now)
        self._resident: UNet2DConditionModel | None = None

    def text(self, frame: int, prefix: str = "") -> Text:
        """The prompt in force at `frame`."""
        options = self.options
        if options.prompt_embeds is None:
            return self._encode(tuple(prefix + prompt for prompt in self.request.prompts_at(frame)), negative=False)
        embeds = options.interpolation_prompt_embeds if prefix else options.prompt_embeds
        if embeds is None:
            raise ValueError(f"This checkpoint also needs interpolation_prompt_embeds, of {prefix!r} + prompt.")
        return self._given_text(embeds, options.pooled_prompt_embeds)

    def negative_text(self) -> Text:
        options = self.options
        if options.negative_prompt_embeds is not None:
            return self._given_text(options.negative_prompt_embeds, options.negative_pooled_prompt_embeds)
        text = self._encode(tuple(self.request.negative_prompts), negative=True)
        zeros = options.negative_prompt is None and self.pipe.config.get("force_zeros_for_empty_prompt")
        if zeros and text.pooled is not None:
            return Text(torch.zeros_like(text.states), torch.zeros_like(text.pooled))
        return text

    def noise(self, identity: object, first: bool = False) -> torch.Tensor:
        """A grid of noise that depends only on the seeds and `identity`. The `first` may be the caller's own."""
        shape, given = self.codec.grid_shape, self.options.latents
        if not first or given is None:
            noise = [torch.randn(shape, generator=generator) for generator in self.request.generators(identity)]
            return torch.stack(noise).to(self.device)
        if given.shape != (self.request.batch, *shape):
            raise ValueError(f"latents must have the shape {(self.request.batch, *shape)}.")
        return given.to(self.device).float()

    def start(self, step: Step) -> tuple[torch.Tensor, list[torch.Generator]]:
        """A step's starting noise, and generators for a sampler that adds more."""
        identity = step.role, step.start
        return self.noise(identity, step.first), self.request.generators((identity, "sampler"))

    def given(self, pictures: Picture | Sequence[Picture]) -> Frame:
        """One picture for all videos, or a list with one each, fitted to the checkpoint's size."""
        listed = as_images(pictures)
        if len(listed) not in (1, self.request.batch):
            raise ValueError(f"There are {self.request.batch} videos but {len(listed)} images.")
        return self.given_pixels(to_signal(stack_frames(map(self.fit, listed))))

    def fit(self, image: Image.Image) -> Image.Image:
        """At the checkpoint's size. Python shows each warning once, so a clip gets one line."""
        if loss := describe_fit("A given picture", image.size, self.request.config.size):
            warnings.warn(loss, FitWarning, stacklevel=1)
        return fit_frame(image, self.request.config.size)

    def given_pixels(self, pixels: torch.Tensor) -> Frame:
        return Frame(self.codec, pixels=pixels.to(self.device).expand(self.request.batch, -1, -1, -1), given=True)

    def make_room_for(self, unet: UNet2DConditionModel) -> None:
        """With offloading, a hook evicts only the model before its own, so two UNets would stay on the GPU."""
        if unet is not self._resident and hasattr(unet, "_hf_hook"):
            self.pipe.maybe_free_model_hooks()
        self._resident = unet

    def after_step(self, index: int, timesteps: torch.Tensor, tensors: dict[str, torch.Tensor]) -> bool:
        """Call the user's callback, and write its changes into `tensors`. Returns whether it turned guidance off."""
        scale = self.sampling.guidance_scale
        self.pipe._num_timesteps, self.pipe._guidance_scale = len(timesteps), scale
        if callback := self.options.callback_on_step_end:
            shown = {name: tensors[name] for name in self.options.callback_tensors}
            tensors.update(callback(self.pipe, index, timesteps[index], shown) or {})
        if self.pipe._interrupt:
            self.pipe._interrupt = False  # diffusers keeps the flag on the pipeline, but it is meant for this call.
            raise Interrupted
        return self.pipe._guidance_scale < min(scale, 1)

    def _encode_now(self, prompts: tuple[str, ...], negative: bool) -> Text:
        options = self.options
        settings = {"lora_scale": (options.cross_attention_kwargs or {}).get("scale")}
        if not negative:  # diffusers skips no layers for the negative prompt.
            settings["clip_skip"] = options.clip_skip
        if second := options.negative_prompt_2 if negative else options.prompt_2:
            texts = [second] if isinstance(second, str) else second
            settings["prompt_2"] = [text for text in texts for _ in range(len(prompts) // len(texts))]
        return self.pipe.embed(list(prompts), **settings)

    def _given_text(self, states: torch.Tensor, pooled: torch.Tensor | None) -> Text:
        text = Text(states.to(self.device), None if pooled is None else pooled.to(self.device))
        return text.repeat(self.options.num_videos_per_prompt)
