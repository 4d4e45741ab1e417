"""Sample videos from a network while it trains."""

import random
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from PIL import Image

from ..engine.frames import to_images, to_signal
from ..media.sheets import contact_sheet
from ..media.write import write_video
from ..pipelines.base import GridPipeline
from ..pipelines.stages import OneGridPipeline
from .examples import Examples


@torch.no_grad()
def cell_images(pipe: GridPipeline, stored: torch.Tensor) -> list[Image.Image]:
    """What the cache stores, as frames."""
    if stored.dtype == torch.uint8:
        return to_images(to_signal(stored))
    codec = pipe.make_codec()
    return [to_images(codec.decode(cell[None]))[0] for cell in stored]


def write_sample(
    pipe: OneGridPipeline,
    examples: Examples,
    prompts: list[str],
    folder: Path,
    name: str,
    accelerator: Accelerator,
    step: int,
) -> None:
    """A key UNet draws key frames for `prompts` or a caption. A wide one fills a window between two true frames."""
    if name in ("next_key", "turbo"):  # These make sense only inside the finished checkpoint.
        return
    example, ends, rows = examples.take(examples.patterns[0], random.Random(0)), {}, []
    pipe.set_progress_bar_config(disable=True)
    if name != "key":
        first, last = cell_images(pipe, example.cells[[0, -1]])
        ends, prompts = {"image": first, "last_image": last, "role": example.step.role}, []
    fps = max(pipe.grid_config.fps / example.step.frames[1], 1)
    for number, prompt in enumerate(prompts or [example.caption]):
        with accelerator.autocast():
            rows.append((prompt, pipe(prompt, generator=torch.Generator().manual_seed(number), **ends).frames[0]))
        write_video(rows[-1][1], folder / f"{name}-{step:06d}-{number}.mp4", fps, overwrite=True)
    for tracker in accelerator.trackers:
        tracker.writer.add_image(f"{name}/sample", np.asarray(contact_sheet(rows)), step, dataformats="HWC")
