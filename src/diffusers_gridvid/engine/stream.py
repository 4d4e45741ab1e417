"""A video as its caller gets it: frames as they are ready, in the form that was asked for."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from diffusers.utils import BaseOutput
from PIL import Image

from .call import Call, Interrupted
from .frames import Batch, Frame, Videos, format_pixels, format_videos


@dataclass
class GridVideoOutput(BaseOutput):
    """`frames` is `[video][frame]` for "pil", `(B, F, H, W, C)` for "np", `(B, F, C, H, W)` for "pt" and
    `(B, C, F, h, w)` for "latent"."""

    frames: Videos


class FrameStream(Iterator[Image.Image | Any]):
    """Yields each frame of a single video, or that frame of every video. `total` is only for the progress bar."""

    def __init__(self, call: Call, frames: Iterator[Frame], total: int | None) -> None:
        self._call = call
        self._batches = _deliver(call, frames, total)

    def __next__(self) -> Image.Image | Any:
        batch = next(self._batches)
        return batch[0] if self._call.request.single else batch

    def close(self) -> None:
        self._batches.close()

    def gather(self, return_dict: bool = True) -> GridVideoOutput | Any:
        """All remaining frames, as whole videos. Without `return_dict` they come in a tuple."""
        batches = list(self._batches)  # A callback may have stopped the first grid, and left none.
        frames = format_videos(batches, self._call.options.output_type) if batches else [[]]
        return GridVideoOutput(frames) if return_dict else (frames,)


def shown_pixels(call: Call, frame: Frame) -> torch.Tensor:
    """Black where the base's safety checker flags a drawn frame."""
    pixels, checker = frame.pixels, getattr(call.pipe, "safety_checker", None)
    if frame.given or checker is None:
        return pixels
    _, flags = call.pipe.run_safety_checker(pixels.clone(), pixels.device, checker.dtype)
    return pixels.masked_fill(torch.tensor(flags, device=pixels.device).view(-1, 1, 1, 1), -1)


@torch.no_grad()
def _deliver(call: Call, frames: Iterator[Frame], total: int | None) -> Generator[Batch, None, None]:
    output_type = call.options.output_type
    try:
        with call.pipe.progress_bar(total=total or float("inf")) as bar:
            for frame in frames:
                batch = frame.cell if output_type == "latent" else format_pixels(shown_pixels(call, frame), output_type)
                bar.update()
                yield batch
    except Interrupted:
        return
    finally:
        call.pipe.maybe_free_model_hooks()
