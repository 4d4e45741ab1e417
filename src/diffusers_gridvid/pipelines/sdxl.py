"""The three pipelines for SDXL bases (3.5). Only their components and text encoders differ from the SD ones."""

from typing import Any

import torch
from diffusers import (
    DiffusionPipeline,
    StableDiffusionMixin,
    StableDiffusionXLInstructPix2PixPipeline,
    StableDiffusionXLPipeline,
)
from diffusers.loaders import IPAdapterMixin, StableDiffusionXLLoraLoaderMixin, TextualInversionLoaderMixin

from ..engine.codecs import Codec
from .interpolation import WindowStage
from .key_grid import KeyStage
from .text import Text
from .video import GridVideo


class XLParts:
    """What all three do differently."""

    vae: Any
    encode_prompt: Any
    _execution_device: Any

    def embed(self, prompts: list[str]) -> Text:
        states, _, pooled, _ = self.encode_prompt(
            prompts, device=self._execution_device, do_classifier_free_guidance=False
        )
        return Text(states, pooled)

    def make_codec(self) -> Codec:
        if self.vae.dtype == torch.float16 and self.vae.config.force_upcast:
            self.vae.float()  # SDXL's own VAE overflows in float16.
        return super().make_codec()  # type: ignore[misc]


class KeyGridXLPipeline(XLParts, KeyStage, StableDiffusionXLPipeline):
    """`KeyGridPipeline` for SDXL."""

    _optional_components = ["feature_extractor", "image_encoder", "controlnet"]

    def __init__(
        self,
        vae: Any,
        text_encoder: Any,
        text_encoder_2: Any,
        tokenizer: Any,
        tokenizer_2: Any,
        unet: Any,
        scheduler: Any,
        image_encoder: Any = None,
        feature_extractor: Any = None,
        controlnet: Any = None,
        force_zeros_for_empty_prompt: bool = True,
        grid_config: dict | None = None,
    ) -> None:
        parts = vae, text_encoder, text_encoder_2, tokenizer, tokenizer_2, unet, scheduler
        StableDiffusionXLPipeline.__init__(
            self, *parts, image_encoder, feature_extractor, force_zeros_for_empty_prompt, False
        )
        self.register_modules(controlnet=controlnet)
        self._register_grid_config(grid_config)


class GridXLInterpolationPipeline(XLParts, WindowStage, StableDiffusionXLInstructPix2PixPipeline):
    """`GridInterpolationPipeline` for SDXL."""

    def __init__(
        self,
        vae: Any,
        text_encoder: Any,
        text_encoder_2: Any,
        tokenizer: Any,
        tokenizer_2: Any,
        unet: Any,
        scheduler: Any,
        force_zeros_for_empty_prompt: bool = True,
        grid_config: dict | None = None,
    ) -> None:
        parts = vae, text_encoder, text_encoder_2, tokenizer, tokenizer_2, unet, scheduler
        StableDiffusionXLInstructPix2PixPipeline.__init__(self, *parts, force_zeros_for_empty_prompt, False)
        self._register_grid_config(grid_config)


class GridXLText2VideoPipeline(
    XLParts,
    GridVideo,
    DiffusionPipeline,
    StableDiffusionMixin,
    TextualInversionLoaderMixin,
    StableDiffusionXLLoraLoaderMixin,
    IPAdapterMixin,
):
    """`GridText2VideoPipeline` for SDXL."""

    model_cpu_offload_seq = "text_encoder->text_encoder_2->image_encoder->vae->unet"
    _optional_components = GridVideo.OPTIONAL_COMPONENTS
    _lora_loadable_modules = [
        "unet",
        "text_encoder",
        "text_encoder_2",
        "interpolation_unet",
        "fine_unet",
        "next_key_unet",
    ]
    _key_class, _window_class = KeyGridXLPipeline, GridXLInterpolationPipeline

    def __init__(
        self,
        vae: Any,
        text_encoder: Any,
        text_encoder_2: Any,
        tokenizer: Any,
        tokenizer_2: Any,
        unet: Any,
        scheduler: Any,
        interpolation_unet: Any = None,
        interpolation_scheduler: Any = None,
        fine_unet: Any = None,
        next_key_unet: Any = None,
        turbo_unet: Any = None,
        controlnet: Any = None,
        image_encoder: Any = None,
        feature_extractor: Any = None,
        force_zeros_for_empty_prompt: bool = True,
        grid_config: dict | None = None,
    ) -> None:
        arguments = dict(locals())
        DiffusionPipeline.__init__(self)
        self._register(arguments)
