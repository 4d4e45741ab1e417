"""Loads LoRAs and textual inversions as people download them, so that each has its effect or is refused."""

import os
import warnings
from pathlib import Path
from typing import Any

import torch
from diffusers import DiffusionPipeline, UNet2DConditionModel
from diffusers.utils import convert_unet_state_dict_to_peft
from safetensors import SafetensorError
from safetensors.torch import load_file

from .parts import is_xl, safetensors_only

Weights = dict[str, torch.Tensor]
_LORA_PARTS = ("unet.", "text_encoder.", "text_encoder_2.")


def add_lora(
    pipe: DiffusionPipeline,
    unets: list[UNet2DConditionModel],
    source: str | os.PathLike[str] | Weights,
    strength: float,
    **options: Any,
) -> None:
    """Add a LoRA to `unets`, beside those that they have. With the key UNet, the text encoders get their part too."""
    title = "The LoRA" if isinstance(source, dict) else os.fspath(source)
    loaded = {name for names in pipe.get_list_adapters().values() for name in names}
    name = options.pop("adapter_name", None) or next(f"lora{n}" for n in range(999) if f"lora{n}" not in loaded)
    weights, alphas, metadata = _read_lora(pipe, source, title, options)
    layers = {key.removeprefix("unet."): weight for key, weight in weights.items() if key.startswith("unet.")}
    texts = [part for part in ("text_encoder", "text_encoder_2") if any(key.startswith(f"{part}.") for key in weights)]
    if unets[0] is not pipe.unet:  # All roles share the text encoders.
        texts = []
    if not layers and not texts:
        raise ValueError(f"{title} holds nothing for this UNet.")
    if misfit := _find_misfit(layers, unets[0]) or next((part for part in texts if part not in pipe.components), None):
        raise ValueError(f"{title} was made for another kind of model: its {misfit} fits nothing in this one.")

    shared = {"adapter_name": name, "metadata": metadata, "_pipeline": pipe}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # peft warns of every second adapter.
        try:
            for part in texts:
                pipe.load_lora_into_text_encoder(weights, alphas, pipe.components[part], prefix=part, **shared)
        except (RuntimeError, ValueError) as error:
            pipe.delete_adapters(name)
            raise ValueError(
                f"{title} was made for another kind of model: it does not fit the text encoder."
            ) from error
        for unet in unets if layers else ():
            pipe.load_lora_into_unet(weights, alphas, unet, **shared)
    for model in (*unets, *(pipe.components[part] for part in texts)):
        for layer in (module for module in model.modules() if hasattr(module, "lora_A")):
            layer.set_adapter(list(model.peft_config))  # Loading leaves only the newest active.
            layer.set_scale(name, strength)


def _read_lora(
    pipe: DiffusionPipeline, source: str | os.PathLike[str] | Weights, title: str, options: dict[str, Any]
) -> tuple[Weights, dict[str, float] | None, dict[str, Any] | None]:
    """Its weights under diffusers' names, whether it has those or kohya's; its alphas; and its metadata."""
    if not isinstance(source, dict) and Path(source).is_file():
        safetensors_only(source)
    if is_xl(pipe.unet):  # Needed to read SDXL's own names for its blocks.
        options["unet_config"] = pipe.unet.config
    try:
        weights, alphas, metadata = pipe.lora_state_dict(
            dict(source) if isinstance(source, dict) else title,
            use_safetensors=True,
            return_lora_metadata=True,
            **options,
        )
    except (SafetensorError, ValueError, KeyError) as error:
        raise ValueError(f"{title} is not a LoRA in diffusers' or kohya's format.") from error
    if not any(key.startswith(_LORA_PARTS) for key in weights):  # As a UNet saves its own.
        weights = {f"unet.{key}": weight for key, weight in weights.items()}
        metadata = metadata and {f"unet.{key}": value for key, value in metadata.items()}
    return weights, alphas, metadata


def _find_misfit(layers: Weights, unet: UNet2DConditionModel) -> str | None:
    """The first of a LoRA's weights for which `unet` has no layer of its width."""
    modules = dict(unet.named_modules())
    for key, weight in (convert_unet_state_dict_to_peft(layers) if layers else {}).items():
        layer, _, kind = key.partition(".lora_")
        own = getattr(modules.get(layer), "weight", None)
        axis = {"A.weight": 1, "B.weight": 0}.get(kind)
        if own is None or (axis is not None and own.shape[axis] != weight.shape[axis]):
            return layer
    return None


def add_embedding(pipe: DiffusionPipeline, file: str | os.PathLike[str], token: str | None) -> str:
    """Load a textual inversion, and return its token."""
    try:
        tensors = load_file(safetensors_only(file))
    except SafetensorError as error:
        raise ValueError(f"{file} is damaged, or is not a safetensors file.") from error
    # diffusers' files name their one tensor after the token. Civitai's go by the name of the file.
    named = len(tensors) == 1 and not tensors.keys() & {"emb_params", "clip_l", "clip_g"}
    token = token or (next(iter(tensors)) if named else Path(file).stem.lower())
    encoders = [(pipe.tokenizer, pipe.text_encoder)]
    if is_xl(pipe.unet):
        encoders.append((pipe.tokenizer_2, pipe.text_encoder_2))
    vectors = [tensors[key] for key in ("clip_l", "clip_g") if key in tensors] or list(tensors.values())
    if [vector.shape[-1] for vector in vectors] != [encoder.config.hidden_size for _, encoder in encoders]:
        raise ValueError(f"{file} is not a textual inversion for this family of models.")
    if token in pipe.tokenizer.get_vocab():
        raise ValueError(f"The token {token!r} of {file} is taken. Rename the file.")
    for vector, (tokenizer, encoder) in zip(vectors, encoders, strict=True):
        pipe.load_textual_inversion({token: vector}, tokenizer=tokenizer, text_encoder=encoder)
    return token
