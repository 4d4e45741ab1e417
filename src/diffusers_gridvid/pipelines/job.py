"""One call's arguments, checked and resolved into what every grid of it shares."""

import hashlib
import random
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import torch

from ..engine.frames import fit_pixels
from ..engine.settings import GridConfig, Sampling, check_count
from ..grid.steps import Step
from .domain import DOMAIN_SLOTS, parse_prompt
from .text import Text

Prompts = str | list[str] | dict[int, str] | None
CALLBACK_TENSORS = ["latents", "prompt_embeds", "negative_prompt_embeds"]
MAX_BATCH = 1024


class Interrupted(Exception):
    """A callback set `pipe._interrupt`."""


@dataclass(frozen=True)
class Options:
    """The keywords that every pipeline takes besides the fields of `Sampling`. Most mean what they do in diffusers."""

    preset: str = "default"
    negative_prompt: str | list[str] | None = None
    num_videos_per_prompt: int = 1
    generator: torch.Generator | list[torch.Generator] | None = None
    latents: torch.Tensor | None = None
    """Noise for the first grid."""
    height: int | None = None
    width: int | None = None
    eta: float = 0.0
    prompt_embeds: torch.Tensor | None = None
    negative_prompt_embeds: torch.Tensor | None = None
    pooled_prompt_embeds: torch.Tensor | None = None
    negative_pooled_prompt_embeds: torch.Tensor | None = None
    interpolation_prompt_embeds: torch.Tensor | None = None
    """For a `paper` checkpoint called with `prompt_embeds`: "Fill in the blanks, " and the prompt, encoded."""
    cross_attention_kwargs: dict[str, Any] | None = None
    ip_adapter_image: Any = None
    ip_adapter_image_embeds: list[torch.Tensor] | None = None
    control_images: Sequence[Any] | None = None
    """One ControlNet image a key frame."""
    controlnet_conditioning_scale: float = 1.0
    camera: str | None = None
    """For a stock checkpoint: a move and a speed, such as "pan left 2"."""
    callback_on_step_end: Callable[..., dict[str, Any]] | None = None
    callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",)


class Job:
    """`pipe` is the pipeline that was called, and `embed` encodes a list of prompts."""

    def __init__(
        self, pipe: Any, config: GridConfig, embed: Callable[[list[str]], Text], prompt: Prompts, **keywords: Any
    ) -> None:
        overrides = {field.name: keywords.pop(field.name, None) for field in fields(Sampling)}
        if unknown := sorted(keywords.keys() - {field.name for field in fields(Options)}):
            raise TypeError(f"{type(pipe).__name__} takes no argument {', '.join(map(repr, unknown))}.")
        self.pipe, self.device = pipe, pipe._execution_device
        self.options = options = Options(**{name: value for name, value in keywords.items() if value is not None})
        self.sampling = config.sampling(options.preset, **overrides)
        self.config = replace(config, width=options.width or config.width, height=options.height or config.height)
        if self.config != config and config.recipe != "stock":
            raise ValueError(f"This checkpoint draws {config.width}x{config.height} frames, and no other size.")
        if options.camera and config.recipe != "stock":
            raise ValueError("camera is for stock checkpoints. This one is trained on video: describe the motion.")
        callback = options.callback_on_step_end
        self._tensor_names = getattr(callback, "tensor_inputs", options.callback_on_step_end_tensor_inputs)
        if not set(self._tensor_names) <= set(CALLBACK_TENSORS):
            raise ValueError(f"callback_on_step_end_tensor_inputs must be among {CALLBACK_TENSORS}.")

        self._schedule = _read_schedule(prompt, options.prompt_embeds)
        self.changes = list(self._schedule)[1:]
        prompts = len(self._schedule[0])
        check_count("num_videos_per_prompt", options.num_videos_per_prompt, MAX_BATCH)
        self.batch = prompts * options.num_videos_per_prompt
        check_count("The number of videos in one call", self.batch, MAX_BATCH)
        self.single = self.batch == 1 and not isinstance(prompt, list)
        negative = options.negative_prompt or ""
        self._negative = (negative,) * prompts if isinstance(negative, str) else tuple(negative)
        if len(self._negative) != prompts:
            raise ValueError(f"There are {prompts} prompts but {len(self._negative)} negative prompts.")
        if options.negative_prompt is not None and options.negative_prompt_embeds is not None:
            raise ValueError("Give negative_prompt or negative_prompt_embeds, not both.")
        copies = range(options.num_videos_per_prompt)
        self._schedule = {frame: [text for text in texts for _ in copies] for frame, texts in self._schedule.items()}
        self._negative = tuple(text for text in self._negative for _ in copies)
        self._embed = lru_cache(4)(lambda texts: embed(list(texts)))

        generators = options.generator if isinstance(options.generator, list) else [options.generator] * self.batch
        if len(generators) != self.batch:
            raise ValueError(f"There are {self.batch} videos but {len(generators)} generators.")
        self.seeds = [int(torch.randint(2**62, (), generator=g, device=g.device if g else "cpu")) for g in generators]
        self._first_noise = options.latents
        pipe._interrupt = False

    def settle_prompts(self, choose: bool = True) -> None:
        """For a closed-domain checkpoint: refuse unknown subjects, and fill in what a prompt leaves out.

        A part that is left out stays as the prompt before had it. With `choose`, the seed picks what is still open,
        unless an IP-Adapter's picture is there to decide it.
        """
        domain = self.config.domain
        if not domain or self.options.prompt_embeds is not None:
            return
        choose = choose and self.options.ip_adapter_image is None and self.options.ip_adapter_image_embeds is None
        for video, seed in enumerate(self.seeds):
            rng = random.Random(seed)
            parts = {slot: rng.choice(sorted(domain[slot])) for slot in DOMAIN_SLOTS[1:] if choose}
            for prompts in self._schedule.values():
                self.pipe.check_prompt(prompts[video])
                named = parse_prompt(prompts[video], domain)
                prompts[video] += "".join(f", {phrase}" for slot, phrase in parts.items() if slot not in named)
                parts |= {slot: phrase for slot, phrase in named.items() if slot != "subject"}

    def text(self, frame: int, prefix: str = "") -> Text:
        """The prompt in force at `frame`."""
        options = self.options
        if options.prompt_embeds is None:
            prompts = self._schedule[[0, *self.changes][bisect_right(self.changes, frame)]]
            return self._embed(tuple(prefix + prompt for prompt in prompts))
        embeds = options.interpolation_prompt_embeds if prefix else options.prompt_embeds
        if embeds is None:
            raise ValueError(f"A paper checkpoint also needs interpolation_prompt_embeds, of {prefix!r} + prompt.")
        return self._given_text(embeds, options.pooled_prompt_embeds)

    def negative_text(self) -> Text:
        if self.options.negative_prompt_embeds is None:
            return self._embed(self._negative)
        return self._given_text(self.options.negative_prompt_embeds, self.options.negative_pooled_prompt_embeds)

    def load_pixels(self, images: Any) -> torch.Tensor:
        """One image for all videos, or a list with one each, fitted to the checkpoint's size."""
        images = images if isinstance(images, list) else [images]
        if len(images) not in (1, self.batch):
            raise ValueError(f"There are {self.batch} videos but {len(images)} images.")
        return fit_pixels(images, self.config.size).to(self.device).expand(self.batch, -1, -1, -1)

    def generators(self, identity: object) -> list[torch.Generator]:
        """One a video, from its seed and `identity` alone. They are on the CPU, so noise is the same on any device."""
        digests = (hashlib.sha256(f"{seed} {identity}".encode()).digest() for seed in self.seeds)
        return [torch.Generator().manual_seed(int.from_bytes(digest[:8])) for digest in digests]

    def noise(self, identity: object, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.stack([torch.randn(shape, generator=g) for g in self.generators(identity)]).to(self.device)

    def start(self, step: Step, shape: tuple[int, ...]) -> tuple[torch.Tensor, list[torch.Generator]]:
        """A step's starting noise, and generators for a sampler that adds more."""
        identity, given = (step.role, step.start), self._first_noise
        if given is not None and given.shape != (self.batch, *shape):
            raise ValueError(f"latents must have the shape {(self.batch, *shape)}.")
        self._first_noise = None
        noise = self.noise(identity, shape) if given is None else given.to(self.device).float()
        return noise, self.generators((identity, "sampler"))

    def after_step(self, index: int, timesteps: torch.Tensor, tensors: dict[str, Any]) -> None:
        """Call the user's callback, and write its changes into `tensors`."""
        self.pipe._num_timesteps = len(timesteps)
        if callback := self.options.callback_on_step_end:
            shown = {name: tensors[name] for name in self._tensor_names}
            tensors.update(callback(self.pipe, index, timesteps[index], shown) or {})
        if self.pipe._interrupt:
            raise Interrupted

    def _given_text(self, states: torch.Tensor, pooled: torch.Tensor | None) -> Text:
        text = Text(states.to(self.device), None if pooled is None else pooled.to(self.device))
        return text.repeat(self.options.num_videos_per_prompt)


def _read_schedule(prompt: Prompts, embeds: torch.Tensor | None) -> dict[int, list[str]]:
    """Each video's prompt, by the frame from which it holds."""
    if (prompt is None) == (embeds is None):
        raise ValueError("Give either prompt or prompt_embeds.")
    if embeds is not None:
        return {0: [""] * len(embeds)}
    by_frame: dict[int, Any] = prompt if isinstance(prompt, dict) else {0: prompt}
    if 0 not in by_frame or not all(isinstance(frame, int) and frame >= 0 for frame in by_frame):
        raise ValueError("Prompts by frame must be keyed by frame numbers, and one must be 0.")
    schedule = {frame: prompt if isinstance(prompt, list) else [by_frame[frame]] for frame in sorted(by_frame)}
    if not all(texts and all(isinstance(text, str) for text in texts) for texts in schedule.values()):
        raise ValueError("prompt must be a string, a list of strings, or a dict from frame numbers to strings.")
    return schedule
