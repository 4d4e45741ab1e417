"""The three pipelines for SDXL bases (3.5). Only their components and text encoders differ from the SD ones."""

from typing import Any

import torch
from diffusers import (
    AutoencoderKL,
    AutoencoderTiny,
    ControlNetModel,
    SchedulerMixin,
    StableDiffusionXLInstructPix2PixPipeline,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from transformers import (
    CLIPTextModel,
    CLIPTextModelWithProjection,
    CLIPTokenizer,
    CLIPVisionModelWithProjection,
    ImageProcessingMixin,
)

from ..engine.conditions import Text
from .base import GridPipeline
from .components import GRID_COMPONENTS, GRID_UNETS
from .stages import KeyStage, WindowStage
from .video import VideoPipeline


class XLPipeline(GridPipeline):
    """What all three do differently."""

    def embed(self, prompts: list[str], clip_skip: int | None = None, **options: Any) -> Text:
        states, _, pooled, _ = StableDiffusionXLPipeline.encode_prompt(
            self,
            prompts,
            device=self._execution_device,
            do_classifier_free_guidance=False,
            clip_skip=clip_skip,
            **options,
        )
        return Text(states, pooled)

    def _ready_vae(self) -> AutoencoderKL:
        if self.vae.dtype == torch.float16 and self.vae.config.force_upcast:
            self.vae.float()  # SDXL's own VAE overflows in float16.
        return self.vae

    def _register_grid_config(self, stored: dict[str, Any] | None, trained: bool = True) -> None:
        if stored and stored.get("format") == 1:  # It was trained and sampled with the empty prompt encoded.
            self.register_to_config(force_zeros_for_empty_prompt=False)
        super()._register_grid_config(stored, trained)


class KeyGridXLPipeline(KeyStage, XLPipeline, StableDiffusionXLPipeline):
    """`KeyGridPipeline` for SDXL."""

    _optional_components = ["feature_extractor", "image_encoder", "controlnet"]

    def __init__(
        self,
        vae: AutoencoderKL | AutoencoderTiny,
        text_encoder: CLIPTextModel,
        text_encoder_2: CLIPTextModelWithProjection,
        tokenizer: CLIPTokenizer,
        tokenizer_2: CLIPTokenizer,
        unet: UNet2DConditionModel,
        scheduler: SchedulerMixin,
        image_encoder: CLIPVisionModelWithProjection | None = None,
        feature_extractor: ImageProcessingMixin | None = None,
        controlnet: ControlNetModel | None = None,
        force_zeros_for_empty_prompt: bool = True,
        grid_config: dict | None = None,
    ) -> None:
        parts = vae, text_encoder, text_encoder_2, tokenizer, tokenizer_2, unet, scheduler
        super().__init__(*parts, image_encoder, feature_extractor, force_zeros_for_empty_prompt, add_watermarker=False)
        self.register_modules(controlnet=controlnet)
        self._register_grid_config(grid_config)


class GridXLInterpolationPipeline(WindowStage, XLPipeline, StableDiffusionXLInstructPix2PixPipeline):
    """`GridInterpolationPipeline` for SDXL."""

    def __init__(
        self,
        vae: AutoencoderKL | AutoencoderTiny,
        text_encoder: CLIPTextModel,
        text_encoder_2: CLIPTextModelWithProjection,
        tokenizer: CLIPTokenizer,
        tokenizer_2: CLIPTokenizer,
        unet: UNet2DConditionModel,
        scheduler: SchedulerMixin,
        force_zeros_for_empty_prompt: bool = True,
        grid_config: dict | None = None,
    ) -> None:
        parts = vae, text_encoder, text_encoder_2, tokenizer, tokenizer_2, unet, scheduler
        super().__init__(*parts, force_zeros_for_empty_prompt, add_watermarker=False)
        self._register_grid_config(grid_config)


class GridXLText2VideoPipeline(VideoPipeline, XLPipeline, StableDiffusionXLPipeline):
    """`GridText2VideoPipeline` for SDXL."""

    model_cpu_offload_seq = "text_encoder->text_encoder_2->image_encoder->vae->unet"
    _optional_components = GRID_COMPONENTS
    _lora_loadable_modules = ["unet", "text_encoder", "text_encoder_2", *GRID_UNETS]
    key_stage_class, interpolation_stage_class = KeyGridXLPipeline, GridXLInterpolationPipeline

    def __init__(
        self,
        vae: AutoencoderKL | AutoencoderTiny,
        text_encoder: CLIPTextModel,
        text_encoder_2: CLIPTextModelWithProjection,
        tokenizer: CLIPTokenizer,
        tokenizer_2: CLIPTokenizer,
        unet: UNet2DConditionModel,
        scheduler: SchedulerMixin,
        interpolation_unet: UNet2DConditionModel | None = None,
        interpolation_scheduler: SchedulerMixin | None = None,
        fine_unet: UNet2DConditionModel | None = None,
        next_key_unet: UNet2DConditionModel | None = None,
        turbo_unet: UNet2DConditionModel | None = None,
        controlnet: ControlNetModel | None = None,
        image_encoder: CLIPVisionModelWithProjection | None = None,
        feature_extractor: ImageProcessingMixin | None = None,
        force_zeros_for_empty_prompt: bool = True,
        grid_config: dict | None = None,
    ) -> None:
        parts = vae, text_encoder, text_encoder_2, tokenizer, tokenizer_2, unet, scheduler
        super().__init__(*parts, image_encoder, feature_extractor, force_zeros_for_empty_prompt, add_watermarker=False)
        self.register_modules(
            interpolation_unet=interpolation_unet,
            interpolation_scheduler=interpolation_scheduler,
            fine_unet=fine_unet,
            next_key_unet=next_key_unet,
            turbo_unet=turbo_unet,
            controlnet=controlnet,
        )
        self._finish_init(grid_config)
