"""The key stage (3.1): an ordinary Stable Diffusion UNet draws key frames as one image."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from diffusers import StableDiffusionPipeline

from ..engine.codecs import Cells, Codec, MaskedCells
from ..grid.steps import Step
from .denoise import Branch, Denoiser, start_scheduler, text_guidance
from .job import Job, Prompts
from .stage import GridOutput, GridStage
from .text import Text


class KeyStage(GridStage):
    """The key stage's logic, for SD and SDXL alike."""

    controlnet: Any
    prepare_ip_adapter_image_embeds: Any

    def __call__(
        self,
        prompt: Prompts = None,
        *,
        image: Any = None,
        last_image: Any = None,
        output_type: str = "pil",
        return_dict: bool = True,
        **options: Any,
    ) -> GridOutput | tuple[Any, Any]:
        """Draw one key grid: with the same generator, the very one that the composite opens its video on.

        `image` fills the first cell and `last_image` the last. `options` are the fields of `Sampling` and `Options`.
        """
        job = self._start_job(prompt, options)
        job.settle_prompts(choose=image is None)
        if job.config.recipe == "stock":
            raise ValueError("A stock checkpoint was not trained to draw key grids: it draws each frame whole.")
        if job.config.recipe == "paper" and not (image is None and last_image is None):
            raise ValueError("A paper checkpoint was not trained to draw a key grid around given frames.")
        if image is None and last_image is not None:
            raise ValueError("A key grid takes last_image only together with image.")
        planner = job.config.planner
        frames = tuple(cell * planner.stride for cell in range(planner.cells))
        given = {frame: shown for frame, shown in ((0, image), (frames[-1], last_image)) if shown is not None}
        known, new = (tuple(c for c, f in enumerate(frames) if (f in given) == side) for side in (True, False))
        return self._draw_alone(job, Step("key", frames, known, new), given, output_type, return_dict)

    def draw(self, job: Job, canvas: Codec, step: Step, cells: MaskedCells, previous: Cells) -> list[torch.Tensor]:
        sampling = job.sampling
        scheduler = start_scheduler(self.scheduler, sampling.num_inference_steps, job.device)
        noise, generators = job.start(step, canvas.grid_shape)
        denoiser = Denoiser(
            job,
            self.unet,
            job.text(step.start),
            text_guidance(sampling.guidance_scale),
            sampling.guidance_share,
            canvas.hold(cells) if step.known else None,
            self._add_ons(job, step),
        )
        return canvas.from_grid(denoiser.run(scheduler, noise * scheduler.init_noise_sigma, generators))

    def _add_ons(self, job: Job, step: Step) -> list[Callable[[dict[str, Any], list[Branch]], None]]:
        options, add_ons = job.options, []
        if options.control_images is not None:
            last = len(options.control_images) - 1  # A grid may run past the video's end.
            picks = (min(round(frame / job.config.planner.stride), last) for frame in step.frames)
            cells = [job.load_pixels(options.control_images[pick]) for pick in picks]
            control = job.config.layout.pack(cells) / 2 + 0.5
            add_ons.append(partial(self._add_control, control, options.controlnet_conditioning_scale))
        if options.ip_adapter_image is not None or options.ip_adapter_image_embeds is not None:
            guided = job.sampling.guidance_scale > 1
            embeds = self.prepare_ip_adapter_image_embeds(
                options.ip_adapter_image, options.ip_adapter_image_embeds, job.device, job.batch, guided
            )
            add_ons.append(partial(_add_image_prompt, embeds))
        return add_ons  # type: ignore[return-value]

    def _add_control(self, grid: torch.Tensor, scale: float, keywords: dict[str, Any], branches: list[Branch]) -> None:
        shared = {name: keywords[name] for name in ("sample", "timestep", "encoder_hidden_states", "added_cond_kwargs")}
        grid = grid.repeat(len(branches), 1, 1, 1).to(keywords["sample"].dtype)
        down, mid = self.controlnet(**shared, controlnet_cond=grid, conditioning_scale=scale, return_dict=False)
        keywords.update(down_block_additional_residuals=down, mid_block_additional_residual=mid)


def _add_image_prompt(embeds: list[torch.Tensor], keywords: dict[str, Any], branches: list[Branch]) -> None:
    # The negative half comes first, and an unguided step leaves it out.
    keywords["added_cond_kwargs"]["image_embeds"] = [embed[-len(keywords["sample"]) :] for embed in embeds]


class KeyGridPipeline(KeyStage, StableDiffusionPipeline):
    """Draws a key grid from a prompt."""

    _optional_components = ["safety_checker", "feature_extractor", "image_encoder", "controlnet"]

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
        controlnet: Any = None,
        requires_safety_checker: bool = False,
        grid_config: dict | None = None,
    ) -> None:
        # The parent would change the settings of a scheduler that it was given.
        parts = vae, text_encoder, tokenizer, unet, None, safety_checker, feature_extractor, image_encoder
        StableDiffusionPipeline.__init__(self, *parts, requires_safety_checker)
        self.register_modules(scheduler=scheduler, controlnet=controlnet)
        self._register_grid_config(grid_config)

    def embed(self, prompts: list[str]) -> Text:
        return Text(self.encode_prompt(prompts, self._execution_device, 1, False)[0])
