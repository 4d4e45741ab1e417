"""What one call asks for: its arguments, checked and frozen."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .frames import OUTPUT_TYPES, Picture
from .settings import GridConfig, Sampling, check_count

Prompts = str | list[str] | dict[int, str] | None
CALLBACK_TENSORS = ["latents", "prompt_embeds", "negative_prompt_embeds"]
MAX_BATCH = 1024


@dataclass(frozen=True)
class Options:
    """The keywords that every pipeline takes besides the fields of `Sampling`. Most mean what they do in diffusers."""

    preset: str = "default"
    output_type: str = "pil"
    negative_prompt: str | list[str] | None = None
    prompt_2: str | list[str] | None = None
    """For SDXL's second text encoder, as is `negative_prompt_2`."""
    negative_prompt_2: str | list[str] | None = None
    num_videos_per_prompt: int = 1
    generator: torch.Generator | list[torch.Generator] | None = None
    latents: torch.Tensor | None = None
    """Noise for the first grid."""
    height: int | None = None
    width: int | None = None
    eta: float = 0.0
    timesteps: list[int] | None = None
    """Of a key grid, as are `sigmas`."""
    sigmas: list[float] | None = None
    clip_skip: int | None = None
    prompt_embeds: torch.Tensor | None = None
    negative_prompt_embeds: torch.Tensor | None = None
    pooled_prompt_embeds: torch.Tensor | None = None
    negative_pooled_prompt_embeds: torch.Tensor | None = None
    interpolation_prompt_embeds: torch.Tensor | None = None
    """For a `paper` checkpoint called with `prompt_embeds`: "Fill in the blanks, " and the prompt, encoded."""
    cross_attention_kwargs: dict[str, Any] | None = None
    ip_adapter_image: Picture | list[Picture] | None = None
    ip_adapter_image_embeds: list[torch.Tensor] | None = None
    control_images: Sequence[Picture] | None = None
    """One ControlNet image a key frame."""
    controlnet_conditioning_scale: float = 1.0
    camera: str | None = None
    """For a stock checkpoint: moves and their speeds, such as "zoom in, pan left 0.5"."""
    callback_on_step_end: Callable[..., dict[str, torch.Tensor]] | None = None
    callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",)

    def __post_init__(self) -> None:
        check_count("num_videos_per_prompt", self.num_videos_per_prompt, MAX_BATCH)
        if self.output_type not in OUTPUT_TYPES:
            raise ValueError(f"output_type must be one of {', '.join(OUTPUT_TYPES)}, not {self.output_type!r}.")
        if not set(self.callback_tensors) <= set(CALLBACK_TENSORS):
            raise ValueError(f"callback_on_step_end_tensor_inputs must be among {CALLBACK_TENSORS}.")
        if self.negative_prompt is not None and self.negative_prompt_embeds is not None:
            raise ValueError("Give negative_prompt or negative_prompt_embeds, not both.")

    @property
    def callback_tensors(self) -> Sequence[str]:
        """diffusers' callback classes name their own."""
        return getattr(self.callback_on_step_end, "tensor_inputs", self.callback_on_step_end_tensor_inputs)

    @property
    def has_image_prompt(self) -> bool:
        return self.ip_adapter_image is not None or self.ip_adapter_image_embeds is not None


@dataclass(frozen=True)
class Request:
    """Everything that decides what a call draws. Prompts and seeds are listed one a video."""

    config: GridConfig
    sampling: Sampling
    options: Options
    prompts: dict[int, list[str]]
    """By the frame from which they hold."""
    negative_prompts: list[str]
    seeds: list[int]
    single: bool
    """Whether the caller asked for one video, and not for a list."""
    period: int | None = None
    """Of a loop, in frames."""

    @classmethod
    def parse(cls, config: GridConfig, sampling: Sampling, options: Options, prompt: Prompts) -> "Request":
        schedule = _read_schedule(prompt, options.prompt_embeds)
        count, copies = len(schedule[0]), options.num_videos_per_prompt
        batch = count * copies
        check_count("The number of videos in one call", batch, MAX_BATCH)
        negative = options.negative_prompt or ""
        negatives = [negative] * count if isinstance(negative, str) else negative
        if len(negatives) != count:
            raise ValueError(f"There are {count} prompts but {len(negatives)} negative prompts.")
        generators = options.generator if isinstance(options.generator, list) else [options.generator] * batch
        if len(generators) != batch:
            raise ValueError(f"There are {batch} videos but {len(generators)} generators.")

        def for_each_video(texts: list[str]) -> list[str]:
            return [text for text in texts for _ in range(copies)]

        prompts = {frame: for_each_video(texts) for frame, texts in schedule.items()}
        single = batch == 1 and not isinstance(prompt, list)
        seeds = [draw_seed(generator) for generator in generators]
        return cls(config, sampling, options, prompts, for_each_video(negatives), seeds, single)

    @property
    def batch(self) -> int:
        return len(self.seeds)

    @property
    def changes(self) -> list[int]:
        """The frames at which the prompt changes."""
        return list(self.prompts)[1:]

    def prompts_at(self, frame: int) -> list[str]:
        return list(self.prompts.values())[bisect_right(self.changes, frame)]

    def generators(self, identity: object) -> list[torch.Generator]:
        """One a video, from its seed and `identity` alone. They are on the CPU, so noise is the same on any device."""
        return [generator_for(seed, identity) for seed in self.seeds]


def generator_for(seed: int, identity: object) -> torch.Generator:
    digest = hashlib.sha256(f"{seed} {identity}".encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8]))


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device if generator else "cpu"))


def _read_schedule(prompt: Prompts, embeds: torch.Tensor | None) -> dict[int, list[str]]:
    if (prompt is None) == (embeds is None):
        raise ValueError("Give either prompt or prompt_embeds.")
    if embeds is not None:
        return {0: [""] * len(embeds)}
    if isinstance(prompt, dict):
        if 0 not in prompt or not all(isinstance(frame, int) and frame >= 0 for frame in prompt):
            raise ValueError("Prompts by frame must be keyed by frame numbers, and one must be 0.")
        schedule = {frame: [prompt[frame]] for frame in sorted(prompt)}
    else:
        schedule = {0: [prompt] if isinstance(prompt, str) else prompt if isinstance(prompt, list) else []}
    if not all(texts and all(isinstance(text, str) for text in texts) for texts in schedule.values()):
        raise ValueError("prompt must be a string, a list of strings, or a dict from frame numbers to strings.")
    return schedule
