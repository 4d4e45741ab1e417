"""Runs visitors' orders one at a time, in the background, where they can be watched and stopped."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import gradio as gr
from PIL import Image

from ...media.write import write_video
from .drawing import Drawn, KeyGrid
from .orders import Order, Refusal

Draw = Callable[[Order, Path], Generator[Drawn, None, None]]
_REFRESH_SECONDS = 0.4


@dataclass
class Visitor:
    """A visitor's last press of any button. Only the job that it started may go on.

    The browser times each press, since a Cancel can reach the server before the Generate that it is meant for.
    """

    pressed_at: float = 0
    button: str = ""

    def press(self, button: str, time: float) -> None:
        if time >= self.pressed_at:
            self.pressed_at, self.button = time, button


class Job:
    """One order on its way to a video. The worker writes the fields, and the page reads them."""

    def __init__(self, make_order: Callable[[], Order]) -> None:
        self._make_order = make_order
        self._folder = tempfile.TemporaryDirectory()  # It goes with the job.
        self._stop_file = Path(self._folder.name, "stop")
        self.order: Order | None = None
        self.started = self.ended = False
        self.count = 0
        self.newest: Image.Image | None = None
        self.key_grid: Image.Image | None = None
        self.video: Path | None = None
        self.problem = ""

    @property
    def stopped(self) -> bool:
        return self._stop_file.exists()

    def stop(self) -> None:
        self._stop_file.touch()

    def prepare(self) -> None:
        try:
            self.order = self._make_order()
        except Refusal as refusal:
            self.problem = str(refusal)

    def run(self, order: Order, draw: Draw) -> None:
        """However the drawing ends, the video holds every frame that was counted."""
        self.started = True
        frames = self._frames(order, draw)
        if (first := next(frames, None)) is not None:
            path, stretch = Path(self._folder.name, "video.mp4"), order.arguments.get("factor", 1)
            self.video = write_video(chain([first], frames), path, order.fps, sound=order.clip, stretch=stretch)

    def fail(self, error: BaseException) -> None:
        logging.getLogger(__name__).error("A video failed.", exc_info=error)
        advice = "The server could not finish this video. Try again, with fewer frames or a smaller clip."
        self.problem = error.message if isinstance(error, gr.Error) else advice  # Such as ZeroGPU's quota.

    def _frames(self, order: Order, draw: Draw) -> Iterator[Image.Image]:
        try:
            with closing(draw(order, self._stop_file)) as results:
                for result in results:
                    if isinstance(result, Refusal):
                        self.problem = str(result)
                    elif isinstance(result, KeyGrid):
                        self.key_grid = result.image
                    else:
                        self.count, self.newest = self.count + 1, result
                        yield result
                    if self.stopped:
                        return
        except Exception as error:
            self.fail(error)


class Worker:
    """Visitors take turns at the one pipeline, and share nothing else."""

    def __init__(self, draw: Draw) -> None:
        self._draw, self._thread = draw, ThreadPoolExecutor(1)

    async def watch(self, job: Job, is_wanted: Callable[[], bool]) -> AsyncIterator[Job]:
        """Run `job`, and yield it a few times a second. It stops once it is not wanted, or nobody watches."""
        await asyncio.to_thread(job.prepare)  # A refusal need not wait for its turn.
        if not is_wanted():
            job.stop()
        elif job.order:
            # ZeroGPU finds the visitor, whose quota it spends, in the context.
            turn = self._thread.submit(copy_context().run, job.run, job.order, self._draw)
            try:
                while not turn.done():
                    yield job
                    await asyncio.sleep(_REFRESH_SECONDS)
                    if not is_wanted():
                        job.stop()
                        turn.cancel()
            finally:
                if not turn.done():
                    job.stop()
                    turn.cancel()
            if not turn.cancelled() and (error := turn.exception()):
                job.fail(error)
        job.ended = True
        yield job
