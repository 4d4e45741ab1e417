"""Real diffusers and transformers components, tiny and with random weights."""

import copy
from functools import cache

import numpy as np
import torch
from diffusers import (
    AutoencoderKL,
    DPMSolverMultistepScheduler,
    PNDMScheduler,
    StableDiffusionPipeline,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from PIL import Image, ImageDraw
from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

from diffusers_gridvid import GridText2VideoPipeline, GridXLText2VideoPipeline
from diffusers_gridvid.pipelines.adapter import widen
from diffusers_gridvid.training.miniature import miniature_tokenizer
from diffusers_gridvid.training.networks import window_scheduler

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = {**SMALL, "image_size": 32, "patch_size": 16, "projection_dim": 16}
QUICK = {"default": {"num_inference_steps": 2, "interpolation_steps": 1, "guidance_scale": 3.0}}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@cache
def _base(xl):
    torch.manual_seed(0)
    tokenizer = miniature_tokenizer([])
    special = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    text = CLIPTextConfig(vocab_size=len(tokenizer), projection_dim=16, **SMALL, **special)
    extra = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 40,
    }
    parts = {
        "vae": AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[4] * 4,
            norm_num_groups=2,
            scaling_factor=0.18215,
        ),
        "text_encoder": CLIPTextModel(text).eval(),
        "tokenizer": tokenizer,
        "unet": UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(8, 16),
            layers_per_block=1,
            down_block_types=["DownBlock2D", "DownBlock2D"],
            up_block_types=["UpBlock2D", "UpBlock2D"],
            cross_attention_dim=32 if xl else 16,
            attention_head_dim=2,
            norm_num_groups=2,
            **(extra if xl else {}),
        ).eval(),
        "scheduler": PNDMScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", skip_prk_steps=True, steps_offset=1
        ),
    }
    if xl:
        parts |= {"text_encoder_2": CLIPTextModelWithProjection(text).eval(), "tokenizer_2": copy.deepcopy(tokenizer)}
    return parts


def base_parts(xl=False):
    """Like SD 1.5: an epsilon UNet, PNDM, and a VAE scaled by 0.18215."""
    return copy.deepcopy(_base(xl))


def stock_pipeline(xl=False, **parts):
    if xl:
        return StableDiffusionXLPipeline(**base_parts(xl))
    unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    return StableDiffusionPipeline(**{**base_parts(), **unchecked, **parts})


def wide_unet(unet, labelled, seed=0):
    unet = copy.deepcopy(unet)
    widen(unet, labelled)
    for weight in (unet.conv_in.weight, *([unet.class_embedding.weight] if labelled else [])):
        weight.data += 0.1 * torch.randn(weight.shape, generator=seeded(seed))
    return unet


def grid_pipeline(recipe="fast", xl=False, parts=None, **config):
    base = base_parts(xl)
    if recipe == "fast":
        base["interpolation_scheduler"] = window_scheduler(base["scheduler"])
        base["scheduler"] = DPMSolverMultistepScheduler.from_config(base["scheduler"].config)
    names = {"fast": ["interpolation"], "paper": ["interpolation", "fine", "next_key"], "stock": []}[recipe]
    if config.get("side", 2) == 2:
        base |= {f"{name}_unet": wide_unet(base["unet"], recipe == "fast", seed) for seed, name in enumerate(names)}
    side = {"fast": 32, "paper": 30, "stock": 64}[recipe]
    config = {"recipe": recipe, "width": side, "height": side, "presets": QUICK, **config}
    pipe = (GridXLText2VideoPipeline if xl else GridText2VideoPipeline)(**{**base, **(parts or {})}, grid_config=config)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def image_processor():
    return CLIPImageProcessorPil(size=32, crop_size=32)


def safety_parts(flags_everything):
    checker = StableDiffusionSafetyChecker(CLIPConfig(text_config=SMALL, vision_config=VISION, projection_dim=16))
    checker.concept_embeds_weights.data.fill_(-2 if flags_everything else 2)
    return {"safety_checker": checker.eval(), "feature_extractor": image_processor()}


def moving_square(count, size=(32, 32), colour=(30, 90, 160)):
    frames = [Image.new("RGB", size, colour) for _ in range(count)]
    for index, frame in enumerate(frames):
        left = index * size[0] / 64 % size[0]
        ImageDraw.Draw(frame).rectangle([left, 8, left + 6, 14], fill="white")
    return frames


def same(one, other):
    return np.array_equal(np.stack(one), np.stack(other))
