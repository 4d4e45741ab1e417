"""Stable Diffusion's own classes at a size that trains on a CPU: what `--base scratch` starts from."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from diffusers import AutoencoderKL, DPMSolverMultistepScheduler, UNet2DConditionModel
from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from ..engine.codecs import latent_factor

_TOKENS, _TEXT_WIDTH = 77, 64


def miniature_vae() -> AutoencoderKL:
    """SD's geometry (8x, 4 channels), narrow where pixels are many."""
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=(16, 32, 96, 128),
        norm_num_groups=1,
        mid_block_add_attention=False,
        sample_size=128,
        scaling_factor=1.0,
        force_upcast=False,
    )
    # Training reads only the mean. Pin the variance near zero for tools that sample from the posterior.
    vae.quant_conv.weight.data[4:] = 0
    vae.quant_conv.bias.data[4:] = -12
    return vae


def borrowed_vae(name: str) -> AutoencoderKL:
    """A trained VAE of SD's geometry, from its own folder or Hub repo or from a whole checkpoint's folder."""
    subfolder = "vae" if Path(name, "vae").is_dir() else None
    try:
        vae = AutoencoderKL.from_pretrained(name, subfolder=subfolder, use_safetensors=True)
    except OSError as error:
        raise FileNotFoundError(f"No VAE at {name!r}: it is not a folder with one, or a Hub repo in reach.") from error
    if (vae.config.latent_channels, latent_factor(vae)) != (4, 8):
        raise ValueError(f"{name} does not have Stable Diffusion's latents: 4 channels for every 8x8 pixels.")
    return vae


def miniature_tokenizer(captions: Iterable[str]) -> CLIPTokenizer:
    """Byte-pair merges learnt from `captions`, over every byte, so that no text is ever unknown."""
    alphabet = sorted(ByteLevel.alphabet())
    symbols = [*alphabet, *(f"{symbol}</w>" for symbol in alphabet), "<|startoftext|>", "<|endoftext|>"]
    blank = CLIPTokenizer(vocab={symbol: index for index, symbol in enumerate(symbols)}, merges=[])
    learnt = blank.train_new_from_iterator(captions, vocab_size=4096, show_progress=False)
    # Training keeps only the word endings that it met, so take just its merges.
    merges = [tuple(pair) for pair in json.loads(learnt.backend_tokenizer.to_str())["model"]["merges"]]
    tokens = dict.fromkeys([*symbols, *("".join(pair) for pair in merges)])
    return CLIPTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=merges, model_max_length=_TOKENS)


def miniature_text_encoder(tokenizer: CLIPTokenizer) -> CLIPTextModel:
    special = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=_TEXT_WIDTH,
        intermediate_size=2 * _TEXT_WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=_TOKENS,
        **special,
    )
    return CLIPTextModel(config)


def miniature_unet() -> UNet2DConditionModel:
    """Attention only in the middle. The pooled prompt scales and shifts every block, which learns far sooner."""
    unet = UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(48, 96, 176),
        layers_per_block=1,
        down_block_types=["DownBlock2D"] * 3,
        up_block_types=["UpBlock2D"] * 3,
        cross_attention_dim=_TEXT_WIDTH,
        attention_head_dim=4,
        use_linear_projection=True,
        norm_num_groups=2,
        time_embedding_dim=160,
        resnet_time_scale_shift="scale_shift",
        addition_embed_type="text",
        addition_embed_type_num_heads=4,
    )
    for name, weight in unet.named_parameters():  # Every block starts as the identity.
        if ".conv2." in name or ".proj_out." in name or name.startswith("conv_out."):
            weight.data.zero_()
    return unet


def miniature_base(captions: Iterable[str], vae: AutoencoderKL | None = None) -> dict[str, Any]:
    """The components of an untrained text-to-image pipeline."""
    vae, tokenizer = vae or miniature_vae(), miniature_tokenizer(captions)
    scheduler = DPMSolverMultistepScheduler(
        beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction", timestep_spacing="trailing", steps_offset=1
    )
    return {
        "vae": vae,
        "tokenizer": tokenizer,
        "text_encoder": miniature_text_encoder(tokenizer),
        "unet": miniature_unet(),
        "scheduler": scheduler,
    }
