"""The interpolation stage (3.2): a 12-channel UNet fills a window's blank cells."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import StableDiffusionInstructPix2PixPipeline

from ..engine.codecs import Cells, Codec, MaskedCells
from ..engine.settings import PAPER_PREFIX
from ..grid.steps import WINDOW_ROLES, Step, window
from .denoise import Branch, Denoiser, start_scheduler, three_way_guidance
from .job import Job, Prompts
from .stage import GridOutput, GridStage
from .text import Text


class WindowStage(GridStage):
    """The interpolation stage's logic, for SD and SDXL alike."""

    def _register_grid_config(self, stored: dict[str, Any] | None, trained: bool = True) -> None:
        if self.unet.config.in_channels != 3 * self.unet.config.out_channels:
            raise ValueError(
                "This is not an interpolation UNet. From a whole checkpoint, use pipe.interpolation_stage."
            )
        super()._register_grid_config(stored, trained)

    def __call__(
        self,
        prompt: Prompts = None,
        *,
        image: Any,
        last_image: Any,
        previous: Sequence[Any] = (),
        role: str = "coarse",
        output_type: str = "pil",
        return_dict: bool = True,
        **options: Any,
    ) -> GridOutput | tuple[Any, Any]:
        """Draw one window between `image` and `last_image`: two frames, or one if `role` is "half".

        `previous` is the previous window's four frames. `options` are the fields of `Sampling` and `Options`.
        """
        roles = WINDOW_ROLES[: 2 if self.grid_config.recipe == "paper" else 3]
        if role not in roles:
            raise ValueError(f"role must be one of {', '.join(roles)}, not {role!r}.")
        if len(previous) not in (0, 4):
            raise ValueError(f"previous must hold the previous window's four frames, not {len(previous)}.")
        options.setdefault("interpolation_steps", options.pop("num_inference_steps", None))
        options.setdefault("interpolation_guidance_scale", options.pop("guidance_scale", None))
        job = self._start_job("" if prompt is None and options.get("prompt_embeds") is None else prompt, options)
        step = window(9 if previous else 0, 3 if role == "coarse" else 1, 2 if role == "half" else 3)
        given = {**dict(zip(step.previous, previous, strict=True)), step.frames[0]: image, step.frames[-1]: last_image}
        return self._draw_alone(job, step, given, output_type, return_dict)

    def draw(self, job: Job, canvas: Codec, step: Step, cells: MaskedCells, previous: Cells) -> list[torch.Tensor]:
        sampling, paper = job.sampling, job.config.recipe == "paper"
        scheduler = start_scheduler(self.scheduler, sampling.interpolation_steps, job.device)
        noise, generators = job.start(step, canvas.grid_shape)
        condition = canvas.condition(cells, previous if job.config.previous_grid or not step.known else ())

        def add_role(keywords: dict[str, Any], branches: list[Branch]) -> None:
            # Prefill hides which cells are known. A label tells the UNet, and costs no pass of the text encoder.
            role = WINDOW_ROLES.index(step.role)
            keywords["class_labels"] = torch.full((len(keywords["sample"]),), role, device=job.device)

        denoiser = Denoiser(
            job,
            self.unet,
            job.text(step.start, PAPER_PREFIX * paper),
            three_way_guidance(sampling.interpolation_guidance_scale, sampling.image_guidance_scale, condition),
            add_ons=[] if paper else [add_role],
        )
        return canvas.from_grid(denoiser.run(scheduler, noise * scheduler.init_noise_sigma, generators))


class GridInterpolationPipeline(WindowStage, StableDiffusionInstructPix2PixPipeline):
    """Draws the frames between two given ones."""

    _optional_components = ["safety_checker", "feature_extractor", "image_encoder"]

    def __init__(
        self,
        vae: Any,
        text_encoder: Any,
        tokenizer: Any,
        unet: Any,
        scheduler: Any,
        safety_checker: Any = None,
        feature_extractor: Any = None,
        image_encoder: Any = None,
        requires_safety_checker: bool = False,
        grid_config: dict | None = None,
    ) -> None:
        parts = vae, text_encoder, tokenizer, unet, scheduler, safety_checker, feature_extractor, image_encoder
        StableDiffusionInstructPix2PixPipeline.__init__(self, *parts, requires_safety_checker)
        self._register_grid_config(grid_config)

    def embed(self, prompts: list[str]) -> Text:
        return Text(self._encode_prompt(prompts, self._execution_device, 1, False))
