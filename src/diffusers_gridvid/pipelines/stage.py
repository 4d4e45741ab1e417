"""What the two stages share. To the executor a stage is `draw`; to a user it is a pipeline that draws one grid."""

from dataclasses import dataclass
from typing import Any

import torch
from diffusers.utils import BaseOutput

from ..engine.codecs import Cells, Codec, MaskedCells
from ..engine.frames import format_pixels
from ..grid.steps import Step
from .checkpoint import GridCheckpoint, check_output_type
from .job import Job, Prompts
from .text import Text


@dataclass
class GridOutput(BaseOutput):
    """`images` has one whole grid a prompt. `frames` has the grid's cells, laid out as a video's frames are."""

    images: Any
    frames: Any


def format_video(frames: list[Any], output_type: str) -> Any:
    """From one batch a frame to diffusers' layout for video."""
    if output_type == "pil":
        return [list(video) for video in zip(*frames, strict=True)]
    video = torch.stack([torch.as_tensor(frame) for frame in frames], dim=2 if output_type == "latent" else 1)
    return video.numpy() if output_type == "np" else video


class GridStage(GridCheckpoint):
    scheduler: Any
    maybe_free_model_hooks: Any

    def embed(self, prompts: list[str]) -> Text:
        raise NotImplementedError

    def draw(self, job: Job, canvas: Codec, step: Step, cells: MaskedCells, previous: Cells) -> list[torch.Tensor]:
        """All cells of the grid for `step`. Only those in `step.new` count."""
        raise NotImplementedError

    def _start_job(self, prompt: Prompts, options: dict[str, Any]) -> Job:
        options.setdefault("num_videos_per_prompt", options.pop("num_images_per_prompt", None))
        return Job(self, self.grid_config, self.embed, prompt, **options)

    @torch.no_grad()
    def _draw_alone(
        self, job: Job, step: Step, given: dict[int, Any], output_type: str, return_dict: bool
    ) -> GridOutput | tuple[Any, Any]:
        """`given` maps frame numbers to images."""
        check_output_type(output_type, job.config)
        canvas = self.make_codec()
        for image in given.values():
            self.check_footage(image)
        pixels = {frame: job.load_pixels(image) for frame, image in given.items()}
        known = {frame: canvas.to_cell(image) for frame, image in pixels.items()}
        drawn = self.draw(job, canvas, step, [known.get(f) for f in step.frames], [known[f] for f in step.previous])
        cells = [known.get(frame, cell) for frame, cell in zip(step.frames, drawn, strict=True)]
        if output_type == "latent":
            images, frames = canvas.to_grid(cells), cells
        else:
            frames = [
                pixels[frame] if frame in pixels else self.screen(canvas.to_pixels(cell))
                for frame, cell in zip(step.frames, cells, strict=True)
            ]
            images = format_pixels(job.config.layout.pack(frames), output_type)
            frames = [format_pixels(frame, output_type) for frame in frames]
        self.maybe_free_model_hooks()
        output = GridOutput(images, format_video(frames, output_type))
        return output if return_dict else output.to_tuple()
