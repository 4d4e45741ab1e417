"""Refuses components that do not belong together, as far as their configs show it. They would draw noise."""

import os

from diffusers import DiffusionPipeline, UNet2DConditionModel

LATENT_SCALE_KEY = "_grid_latent_scale"
"""Training records the VAE's scaling factor under this key of each UNet's config. A stock UNet has none."""
WINDOW_UNETS = ("interpolation_unet", "fine_unet", "next_key_unet")
_SD_LATENT_SCALE, _XL_LATENT_SCALE, _XL_SAMPLE_SIZE = 0.18215, 0.13025, 128


def safetensors_only(file: str | os.PathLike[str]) -> str:
    if not os.fspath(file).lower().endswith(".safetensors"):
        raise ValueError(f"{file} is not a .safetensors file. Pickled weights can run code, so they are refused.")
    return os.fspath(file)


def is_xl(unet: UNet2DConditionModel) -> bool:
    return unet.config.addition_embed_type == "text_time"


def check_parts(pipe: DiffusionPipeline) -> None:
    """Runs at each call, since a component can be swapped by assignment."""
    parts = {name: part for name, part in pipe.components.items() if part is not None}
    text_width = sum(part.config.hidden_size for name, part in parts.items() if name.startswith("text_encoder"))
    unets = {name: part for name, part in parts.items() if name.endswith("unet")}
    for name, unet in unets.items():
        if unet.config.cross_attention_dim != text_width:
            raise ValueError(
                f"The {name} reads text {unet.config.cross_attention_dim} wide, and the text encoder writes it "
                f"{text_width} wide: they are from different families."
            )
        if not _shares_latents(unet, pipe.vae.config.latent_channels, pipe.vae.config.scaling_factor):
            raise ValueError(f"The {name} was trained in the latents of another family's VAE than this one.")
        if name in WINDOW_UNETS:
            _check_window_unet(name, unet, pipe.unet)


def _shares_latents(unet: UNet2DConditionModel, channels: int, scale: float) -> bool:
    if unet.config.out_channels != channels:
        return False
    if LATENT_SCALE_KEY in unet.config:
        return unet.config[LATENT_SCALE_KEY] == scale
    if is_xl(unet):  # SD's scale is also the default, which small test models keep.
        return scale != _SD_LATENT_SCALE or unet.config.sample_size != _XL_SAMPLE_SIZE
    return scale != _XL_LATENT_SCALE


def _check_window_unet(name: str, unet: UNet2DConditionModel, key_unet: UNet2DConditionModel) -> None:
    if unet.config.in_channels != 3 * unet.config.out_channels:
        raise ValueError(f"The {name} has no inputs for a masked and a previous grid: it is not an interpolation UNet.")
    if LATENT_SCALE_KEY in unet.config and LATENT_SCALE_KEY not in key_unet.config:
        raise ValueError(
            "The unet was never trained on grids, so it cannot be this checkpoint's key UNet. Load its own checkpoint "
            "as a stock one, or train on it with `gridvid train --base`."
        )
