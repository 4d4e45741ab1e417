"""The three pipelines for Stable Diffusion 1.x and 2.x bases. diffusers reads their components from the signatures.

`StableDiffusionPipeline` would change the settings of a scheduler that it was given, so ours is registered after.
"""

from diffusers import (
    AutoencoderKL,
    AutoencoderTiny,
    ControlNetModel,
    SchedulerMixin,
    StableDiffusionInstructPix2PixPipeline,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from transformers import CLIPTextModel, CLIPTokenizer, CLIPVisionModelWithProjection, ImageProcessingMixin

from .components import GRID_COMPONENTS, GRID_UNETS
from .parts import is_xl
from .stages import KeyStage, WindowStage
from .video import VideoPipeline


class KeyGridPipeline(KeyStage, StableDiffusionPipeline):
    """Draws a key grid from a prompt."""

    _optional_components = ["safety_checker", "feature_extractor", "image_encoder", "controlnet"]

    def __init__(
        self,
        vae: AutoencoderKL | AutoencoderTiny,
        text_encoder: CLIPTextModel,
        tokenizer: CLIPTokenizer,
        unet: UNet2DConditionModel,
        scheduler: SchedulerMixin,
        safety_checker: StableDiffusionSafetyChecker | None = None,
        feature_extractor: ImageProcessingMixin | None = None,
        image_encoder: CLIPVisionModelWithProjection | None = None,
        controlnet: ControlNetModel | None = None,
        requires_safety_checker: bool = False,
        grid_config: dict | None = None,
    ) -> None:
        parts = vae, text_encoder, tokenizer, unet, None, safety_checker, feature_extractor, image_encoder
        super().__init__(*parts, requires_safety_checker)
        self.register_modules(scheduler=scheduler, controlnet=controlnet)
        self._register_grid_config(grid_config)


class GridInterpolationPipeline(WindowStage, StableDiffusionInstructPix2PixPipeline):
    """Draws the frames between two given ones."""

    _optional_components = ["safety_checker", "feature_extractor", "image_encoder"]

    def __init__(
        self,
        vae: AutoencoderKL | AutoencoderTiny,
        text_encoder: CLIPTextModel,
        tokenizer: CLIPTokenizer,
        unet: UNet2DConditionModel,
        scheduler: SchedulerMixin,
        safety_checker: StableDiffusionSafetyChecker | None = None,
        feature_extractor: ImageProcessingMixin | None = None,
        image_encoder: CLIPVisionModelWithProjection | None = None,
        requires_safety_checker: bool = False,
        grid_config: dict | None = None,
    ) -> None:
        parts = vae, text_encoder, tokenizer, unet, scheduler, safety_checker, feature_extractor, image_encoder
        super().__init__(*parts, requires_safety_checker)
        self._register_grid_config(grid_config)


class GridText2VideoPipeline(VideoPipeline, StableDiffusionPipeline):
    """Text to video of any length: key grids from `unet`, and the frames between from `interpolation_unet` or the warp.

    A `paper` checkpoint adds `fine_unet` and `next_key_unet`, and a distilled one `turbo_unet`.
    """

    # The VAE comes before the UNets so that decoding a frame does not evict the UNet that draws the next.
    model_cpu_offload_seq = "text_encoder->image_encoder->vae->unet"
    _optional_components = [*GRID_COMPONENTS, "safety_checker"]
    _lora_loadable_modules = ["unet", "text_encoder", *GRID_UNETS]
    key_stage_class, interpolation_stage_class = KeyGridPipeline, GridInterpolationPipeline

    def __init__(
        self,
        vae: AutoencoderKL | AutoencoderTiny,
        text_encoder: CLIPTextModel,
        tokenizer: CLIPTokenizer,
        unet: UNet2DConditionModel,
        scheduler: SchedulerMixin,
        interpolation_unet: UNet2DConditionModel | None = None,
        interpolation_scheduler: SchedulerMixin | None = None,
        fine_unet: UNet2DConditionModel | None = None,
        next_key_unet: UNet2DConditionModel | None = None,
        turbo_unet: UNet2DConditionModel | None = None,
        controlnet: ControlNetModel | None = None,
        image_encoder: CLIPVisionModelWithProjection | None = None,
        safety_checker: StableDiffusionSafetyChecker | None = None,
        feature_extractor: ImageProcessingMixin | None = None,
        requires_safety_checker: bool = False,
        grid_config: dict | None = None,
    ) -> None:
        if is_xl(unet):
            raise ValueError("This is an SDXL checkpoint: load it with GridXLText2VideoPipeline.")
        parts = vae, text_encoder, tokenizer, unet, None, safety_checker, feature_extractor, image_encoder
        super().__init__(*parts, requires_safety_checker)
        self.register_modules(
            scheduler=scheduler,
            interpolation_unet=interpolation_unet,
            interpolation_scheduler=interpolation_scheduler,
            fine_unet=fine_unet,
            next_key_unet=next_key_unet,
            turbo_unet=turbo_unet,
            controlnet=controlnet,
        )
        self._finish_init(grid_config)
