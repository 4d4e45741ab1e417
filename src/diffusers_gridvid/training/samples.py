"""Sample videos from a network while it trains."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..engine.frames import format_pixels, to_signal
from ..media.sheets import contact_sheet
from ..media.write import write_video
from .examples import Examples


@torch.no_grad()
def cell_images(pipe: Any, stored: torch.Tensor) -> list[Image.Image]:
    """What the cache stores, as frames."""
    if stored.dtype == torch.uint8:
        return format_pixels(to_signal(stored), "pil")
    canvas = pipe.make_codec()
    return [format_pixels(canvas.decode(cell[None]), "pil")[0] for cell in stored]


def write_sample(pipe: Any, examples: Examples, folder: Path, name: str, accelerator: Any, step: int) -> None:
    """A key UNet draws key frames for a training caption. A wide one fills the gap between two true frames."""
    if name in ("next_key", "turbo"):  # These make sense only inside the finished checkpoint.
        return
    example = examples.take(examples.patterns[0], random.Random(0))
    options = {"generator": torch.Generator().manual_seed(0), "prompt": example.caption}
    pipe.set_progress_bar_config(disable=True)
    grid = pipe.grid_config
    with accelerator.autocast():
        if name == "key":
            frames, fps = pipe.key_stage(**options).frames[0], max(grid.fps / grid.planner.stride, 1)
        else:
            ends = cell_images(pipe, example.cells[[0, -1]])
            frames, fps = (
                pipe.interpolate(ends, example.step.frames[-1], find_cuts=False, **options).frames[0],
                grid.fps,
            )
    write_video(frames, folder / f"{name}-{step:06d}.mp4", fps, overwrite=True)
    for tracker in accelerator.trackers:
        tracker.writer.add_image(f"{name}/sample", np.asarray(contact_sheet([("", frames)])), step, dataformats="HWC")
