"""Grid adapters: what a LoRA run learnt, in one file that turns any checkpoint of its base's family into a video model.

A run's snapshots have the same form, but fit only the base that they name.
"""

import copy
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from diffusers import DDIMScheduler, DiffusionPipeline, DPMSolverMultistepScheduler, UNet2DConditionModel
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from ..engine.settings import GridConfig
from ..grid.steps import WINDOW_ROLES
from .add_ons import Weights
from .parts import LATENT_SCALE_KEY, WINDOW_UNETS, is_xl, safetensors_only

ADAPTER_FORMAT, ADAPTER_FILE = 1, "adapter.safetensors"
CHANGE_SUFFIX = ".change"
_ADAPTER_KEY = "gridvid_adapter"
_ADAPTER_SCHEDULERS = {"scheduler": DPMSolverMultistepScheduler, "interpolation_scheduler": DDIMScheduler}


@dataclass(frozen=True)
class GridAdapter:
    """The settings in an adapter's file.

    Its tensors are named `COMPONENT/WEIGHT`. Each pair of `lora_A` and `lora_B` is multiplied and added to its layer,
    one that ends in `.change` is added to its weight, and any other replaces its weight.
    """

    grid_config: dict[str, Any]
    family: dict[str, Any]
    """`describe_family` of the base."""
    schedulers: dict[str, dict[str, Any]] = field(default_factory=dict)
    base: str | None = None
    """An adapter names only a Hub id. A snapshot may name a path."""
    is_snapshot: bool = False
    format: int = ADAPTER_FORMAT

    def save(self, file: Path, unets: dict[str, Weights]) -> None:
        tensors = {f"{name}/{key}": w.half().contiguous() for name in unets for key, w in unets[name].items()}
        save_file(tensors, file, {_ADAPTER_KEY: json.dumps(asdict(self))})

    @classmethod
    def read(cls, file: str | os.PathLike[str]) -> "GridAdapter | None":
        """`None` for any other safetensors file."""
        try:
            with safe_open(safetensors_only(file), "pt") as tensors:
                stored = json.loads((tensors.metadata() or {}).get(_ADAPTER_KEY, "null"))
        except SafetensorError as error:
            raise ValueError(f"{file} is damaged, or is not a safetensors file.") from error
        if stored and stored["format"] > ADAPTER_FORMAT:
            raise ValueError(f"{file} was written by a newer diffusers-gridvid. Upgrade to load it.")
        return cls(**stored) if stored else None


def describe_family(pipe: DiffusionPipeline) -> dict[str, Any]:
    """What all fine-tunes of one base have in common."""
    return {
        "text width": pipe.unet.config.cross_attention_dim,
        "UNet widths": list(pipe.unet.config.block_out_channels),
        "input channels": pipe.unet.config.in_channels,
        "latent scale": pipe.vae.config.scaling_factor,
        "prediction": pipe.scheduler.config.get("prediction_type", "epsilon"),
    }


def find_adapter(source: str | os.PathLike[str], **hub_options: Any) -> Path:
    """From its file, a folder that holds it, or a Hub id."""
    path = Path(source).expanduser()
    if path.is_file() or (path := path / ADAPTER_FILE).is_file():
        return path
    missing = FileNotFoundError(f"No adapter at {str(source)!r}: it is no file, or folder or repo with {ADAPTER_FILE}.")
    if Path(source).exists() or os.fspath(source).endswith(".safetensors"):
        raise missing
    try:
        return Path(hf_hub_download(os.fspath(source), ADAPTER_FILE, **hub_options))
    except (OSError, ValueError) as error:
        raise missing from error


@torch.no_grad()
def apply_adapter(pipe: DiffusionPipeline, file: Path, onto_own_base: bool = False) -> None:
    """Merge the adapter into `pipe`, which is left as it was if the two do not fit."""
    if (adapter := GridAdapter.read(file)) is None:
        raise ValueError(f"{file} is not a grid adapter. If it is a LoRA, load it as one (--lora).")
    if not onto_own_base:
        _check_host(pipe, adapter, file)
    grid, own_family = GridConfig.read(adapter.grid_config), describe_family(pipe)
    for name, value in adapter.family.items():
        if own_family[name] != value:
            raise ValueError(
                f"{file} was made for another family of models: its {name} is {value}, and this one's is "
                f"{own_family[name]}."
            )
    by_unet: dict[str, Weights] = {}
    for key, tensor in load_file(file).items():
        name, _, weight = key.partition("/")
        by_unet.setdefault(name, {})[weight] = tensor

    unets = {"unet": pipe.unet}
    for name in by_unet.keys() & WINDOW_UNETS:
        own = getattr(pipe, name) if pipe.grid_config.recipe == grid.recipe else None
        unets[name] = own or _plain_copy(pipe.unet)
        if own is None:
            widen(unets[name], labelled=any(key.startswith("class_embedding.") for key in by_unet[name]))
    for name, weights in by_unet.items():
        if misfit := _find_adapter_misfit(weights, unets.get(name, pipe.unet)):
            raise ValueError(f"{file} was made for another family of models: its {misfit} fits nothing in this one.")
    for name in sorted(by_unet, key=lambda name: name == "turbo_unet"):
        if name == "turbo_unet":  # It was distilled from the finished key UNet.
            unets[name] = _plain_copy(pipe.unet)
        _merge_weights(by_unet[name], unets[name])
        unets[name].register_to_config(**{LATENT_SCALE_KEY: pipe.vae.config.scaling_factor})

    schedulers = {name: _ADAPTER_SCHEDULERS[name].from_config(config) for name, config in adapter.schedulers.items()}
    pipe.register_modules(**dict.fromkeys((*WINDOW_UNETS, "turbo_unet")) | unets, **schedulers)
    if is_xl(pipe.unet):  # Training drops a caption by encoding the empty one.
        pipe.register_to_config(force_zeros_for_empty_prompt=False)
    pipe._finish_init({**asdict(grid), "own_warp": pipe.grid_config.own_warp})


@torch.no_grad()
def widen(unet: UNet2DConditionModel, labelled: bool) -> None:
    """Add inputs for the masked and previous grids (3.2), and role labels. They start at zero, changing nothing."""
    old = unet.conv_in
    like = {"device": old.weight.device, "dtype": old.weight.dtype}
    unet.conv_in = torch.nn.Conv2d(3 * old.in_channels, old.out_channels, old.kernel_size, padding=old.padding, **like)
    unet.conv_in.weight.zero_()[:, : old.in_channels] = old.weight
    unet.conv_in.bias.copy_(old.bias)
    unet.register_to_config(in_channels=3 * old.in_channels)
    if labelled:
        labels = torch.zeros(len(WINDOW_ROLES), unet.time_embedding.linear_2.out_features, **like)
        unet.class_embedding = torch.nn.Embedding.from_pretrained(labels, freeze=False)
        unet.register_to_config(num_class_embeds=len(WINDOW_ROLES))
    # diffusers rebuilds these from their defaults when it loads a config that lists them as untouched.
    untouched = set(unet.config.get("_use_default_values", ())) - {"in_channels", "num_class_embeds"}
    unet.register_to_config(_use_default_values=sorted(untouched))


def _check_host(pipe: DiffusionPipeline, adapter: GridAdapter, file: Path) -> None:
    if adapter.is_snapshot:
        raise ValueError(f"{file} is a snapshot, which fits only its own base. Load it as the model (--model).")
    if pipe.recipe.draws_grids:
        raise ValueError("An adapter goes on a still-image checkpoint (--model), and this one already draws video.")
    if hasattr(pipe.unet, "_hf_hook") or pipe.unet.encoder_hid_proj is not None:
        raise ValueError("An adapter copies the UNet, so load it before offloading and before any IP-Adapter.")


def _plain_copy(unet: UNet2DConditionModel) -> UNet2DConditionModel:
    """Without the user's LoRAs, so that it makes no difference which was loaded first."""
    plain = copy.deepcopy(unet)
    if hasattr(plain, "peft_config"):
        plain.unload_lora()
        plain._hf_peft_config_loaded = False
    return plain


def _own_weights(unet: UNet2DConditionModel) -> Weights:
    """By the names that they have when no LoRA wraps their layers."""
    return {name.replace(".base_layer.", "."): weight for name, weight in unet.named_parameters()}


def _find_adapter_misfit(weights: Weights, unet: UNet2DConditionModel) -> str | None:
    own = _own_weights(unet)
    for key, tensor in weights.items():
        name, shape = key.removesuffix(CHANGE_SUFFIX), tensor.shape
        if ".lora_" in key:
            layer = key.partition(".lora_")[0]
            name = f"{layer}.weight"
            shape = torch.Size([len(weights[f"{layer}.lora_B"]), *weights[f"{layer}.lora_A"].shape[1:]])
        if name not in own or own[name].shape != shape:
            return name
    return None


def _merge_weights(weights: Weights, unet: UNet2DConditionModel) -> None:
    own = _own_weights(unet)
    for key, stored in weights.items():
        tensor = stored.to(unet.device, torch.float32)
        if key.endswith(".lora_A"):
            layer = key.removesuffix(".lora_A")
            weight, up = own[f"{layer}.weight"], weights[f"{layer}.lora_B"].to(tensor)
            weight += (up.flatten(1) @ tensor.flatten(1)).view(weight.shape)
        elif key.endswith(CHANGE_SUFFIX):
            own[key.removesuffix(CHANGE_SUFFIX)] += tensor
        elif not key.endswith(".lora_B"):
            own[key].copy_(tensor)
