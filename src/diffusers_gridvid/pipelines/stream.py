"""A plan being run: frames as they are ready, in the form that the caller asked for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import torch
from diffusers.utils import BaseOutput

from ..engine.codecs import Cells, Codec, MaskedCells
from ..engine.frames import format_pixels
from ..grid.steps import Plan, Step
from .executor import execute
from .job import Interrupted, Job
from .stage import format_video


@dataclass
class GridVideoOutput(BaseOutput):
    """`frames` is `[video][frame]` for "pil", `(B, F, H, W, C)` for "np", `(B, F, C, H, W)` for "pt" and
    `(B, C, F, h, w)` for "latent"."""

    frames: Any


class FrameStream(Iterator[Any]):
    """Ends after `stop` frames, or with the plan. `total` is only for the progress bar."""

    def __init__(
        self, job: Job, canvas: Codec, plan: Plan, output_type: str, total: int | None, stop: int | None = None
    ) -> None:
        self._single, self._output_type = job.single, output_type
        # Taking the first steps now makes a plan that cannot work fail before the caller opens an output file.
        self._batches = _run_plan(job, canvas, chain(list(islice(plan, 3)), plan), output_type, total, stop)

    def __next__(self) -> Any:
        batch = next(self._batches)
        return batch[0] if self._single else batch

    def close(self) -> None:
        self._batches.close()

    def gather(self, return_dict: bool = True) -> GridVideoOutput | tuple[Any]:
        """All remaining frames, as whole videos."""
        batches = list(self._batches)
        frames = format_video(batches, self._output_type) if batches else [[]]  # A callback may stop the first grid.
        return GridVideoOutput(frames) if return_dict else (frames,)


@torch.no_grad()
def _run_plan(job: Job, canvas: Codec, plan: Plan, output_type: str, total: int | None, stop: int | None) -> Any:
    pipe, resident = job.pipe, None
    stage_for = cache(partial(pipe.stage_for, job))

    def draw(step: Step, cells: MaskedCells, previous: Cells) -> Cells:
        nonlocal resident
        stage = stage_for(step.role)
        if stage.unet is not resident and hasattr(stage.unet, "_hf_hook"):
            pipe.maybe_free_model_hooks()  # An offload hook evicts only the model before its own.
        resident = stage.unet
        return stage.draw(job, canvas, step, cells, previous)

    try:
        with pipe.progress_bar(total=total or float("inf")) as bar, suppress(Interrupted):
            for number, frame in enumerate(islice(execute(plan, canvas, job.load_pixels, draw), stop)):
                if output_type == "latent":
                    output = frame.as_cell(canvas)
                else:
                    given = frame.pixels
                    pixels = pipe.screen(canvas.to_pixels(frame.as_cell(canvas), number)) if given is None else given
                    output = format_pixels(pixels, output_type)
                bar.update()
                yield output
    finally:
        pipe.maybe_free_model_hooks()
