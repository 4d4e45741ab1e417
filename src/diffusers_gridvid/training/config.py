"""A run's settings: presets, overridden by a file, overridden by flags."""

from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

PRESETS = Path(__file__).parent / "presets"


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Budget(_Settings):
    """The budget of one network."""

    steps: NonNegativeInt
    """Optimiser steps. With 0 the network stays as the base has it."""
    batch_size: PositiveInt
    """Examples a step, over all processes and accumulated passes."""
    learning_rate: PositiveFloat
    timestep_shift: PositiveFloat = 1
    """Above 1, more examples get heavy noise, where layout and motion are decided."""
    terminal_share: float = Field(0, ge=0, le=1)
    """The share of grids at pure noise: the only level that one-step sampling visits."""
    layout_weight: float = Field(0, ge=0)
    """Extra weight on the blurred error. The best prediction stays the same, but where things are is learnt sooner."""
    ghost_share: float = Field(0, ge=0, le=1)
    """The share of examples whose noise holds a ghost of another video with that caption. A small UNet that never
    learns to remove one draws both, once its own errors have let two in. `fast` only."""
    caption_dropout: float = Field(0.1, ge=0, le=1)
    image_dropout: float = Field(0.1, ge=0, le=1)
    """The share of windows that lose their masked and previous grids."""
    condition_noise: float = Field(0, ge=0)
    """The most noise on known cells, so that errors do not build up over a long video. `fast` only."""


class TrainConfig(_Settings):
    """Everything that decides what a run learns, and how it is run."""

    base: str
    """A Stable Diffusion folder, Hub id or single file; a grid checkpoint; "starter"; or "scratch"."""
    vae: str | None = None
    """With `base: scratch`: a trained VAE's folder or Hub id, in whose latents the new model learns."""
    recipe: Literal["fast", "paper", "warp"] = "fast"
    seed: NonNegativeInt = 0
    width: PositiveInt | None = None
    """Of a frame. By default a grid fills the base's own image size. For the warp network, of a square crop."""
    height: PositiveInt | None = None
    grid: PositiveInt | None = Field(None, ge=2, le=8)
    """Cells along a key grid's side. 4 draws 16 consecutive frames, with no interpolation."""
    fps: PositiveFloat | None = None
    held_cells: Literal[1, 2] | None = None
    """Key frames that each next key grid holds. 2 carries motion on better; 1 draws a third fewer key grids."""
    previous_grid: bool = True
    """Whether a window sees the window before it."""
    first_cell_first: bool | None = None
    """Draw a video's first frame alone, then the rest of its key grid around it. By default, as the base does."""
    freeze: Literal["nothing", "convolutions", "attention"] = "nothing"
    lora_rank: NonNegativeInt = 0
    """0 trains every weight."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    decay_share: float = Field(0, ge=0, le=1)
    """The final share of a stage over which its learning rate falls to zero."""
    ema_decay: float = Field(0.999, ge=0, lt=1)
    """0 keeps no average."""
    presets: dict[Literal["default", "turbo"], dict[str, int | float | str]] = {}
    """Sampling settings for the checkpoint to store. They win over measured ones."""
    sampler: dict[str, Any] = {}
    """Settings of the `fast` recipe's key scheduler, a `DPMSolverMultistepScheduler`."""
    betas: list[Annotated[float, Field(gt=0, lt=1)]] | None = Field(None, min_length=2, max_length=2)
    """The first and last beta of a linear noise schedule, which a `fast` key UNet learns in place of its base's."""
    hold_back_endings: bool = True
    """With fewer than 20 clips, keep the ends of a few out of training, to measure on."""
    calibration_gaps: NonNegativeInt = 8
    """Gaps between key frames on which in-betweens are measured at the end; 0 stores the untested default."""
    judge: str | None = None
    """The DINOv2 that measures them: a folder or Hub id, or "none" to compare pixels. By default, evaluation's."""
    sample_prompts: list[str] = []
    """For the samples on the way and on the card. By default, training captions."""
    card_samples: NonNegativeInt = 3
    """How many captions the card samples, if there are no `sample_prompts`."""
    stages: dict[Literal["vae", "text", "still", "key", "interpolation", "turbo", "warp"], Budget]
    """`vae`, `text` and `still` build a base from scratch, and run only then. `turbo` is off at 0 steps."""

    micro_batch_size: PositiveInt | None = None
    """The most examples in one pass; gradients accumulate up to `batch_size`."""
    gradient_checkpointing: bool = False
    mixed_precision: Literal["auto", "no", "fp16", "bf16"] = "auto"
    compile: bool = False
    save_every: PositiveInt = 500
    """Steps from one save to the next. Each also measures the held-back loss, and leaves a snapshot."""
    snapshots: NonNegativeInt = 3
    """How many of each stage's snapshots are kept. `fast` only."""
    sample_every: NonNegativeInt = 2000
    """Steps from one sample video to the next; 0 for none."""

    @property
    def distils(self) -> bool:
        return "turbo" in self.stages and self.stages["turbo"].steps > 0

    def stage(self, network: str) -> Budget:
        return self.stages["interpolation" if network in ("fine", "next_key") else network]  # type: ignore[index]


def merge(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in override.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if nested else value
    return merged


def _parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from error


def read_settings(file: Path) -> dict[str, Any]:
    settings = _parse_yaml(file.read_bytes(), file) or {}
    if not isinstance(settings, dict):
        raise ValueError(f"{file} must hold `name: value` settings.")
    return settings


def parse_setting(text: str) -> dict[str, Any]:
    """From `a.b=1` to `{"a": {"b": 1}}`."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"A setting is NAME=VALUE, not {text!r}.")
    return reduce(lambda inner, key: {key: inner}, reversed(name.split(".")), _parse_yaml(value, text))


def build_config(presets: list[str], *overrides: dict[str, Any]) -> TrainConfig:
    """The named presets and then `overrides`, later ones winning. `every_stage` sets all stages but `turbo`."""
    settings: dict[str, Any] = {}
    for layer in [*(read_settings(PRESETS / f"{name}.yaml") for name in presets), *overrides]:
        every = {name: layer.get("every_stage", {}) for name in settings.get("stages") or () if name != "turbo"}
        settings = merge(merge(settings, {"stages": every}), layer)
    settings.pop("every_stage", None)
    try:
        return TrainConfig(**settings)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}" for fault in error.errors())
        raise ValueError(f"Bad training settings. {'; '.join(faults)}.") from None
