"""What the composite does, for SD and SDXL alike. Each method chooses a plan and streams it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, repeat, starmap
from operator import length_hint
from typing import Any

from PIL import Image

from ..engine.codecs import Codec
from ..engine.settings import check_count
from ..media.cuts import mark_cuts, split_at
from ..media.images import fit_frame
from .checkpoint import check_output_type
from .composite import Composite
from .editing import edit_key_frames, prepare_editor
from .job import Job, Prompts
from .request import check_request, unpack_key_grid
from .stock import StockCodec
from .stream import FrameStream, GridVideoOutput

MAX_HELD_FRAMES = 100_000
_CHECK_EVERY = 12


def _fit_each(given: Any, size: tuple[int, int]) -> Any:
    """Early, so that a large picture is scaled once, and not again for each use."""
    if isinstance(given, list):
        return [fit_frame(picture, size) for picture in given]
    return None if given is None else fit_frame(given, size)


class GridVideo(Composite):
    """In every method, `options` are the fields of `Sampling` and `Options`."""

    def __call__(
        self,
        prompt: Prompts = None,
        num_frames: int = 28,
        *,
        output_type: str = "pil",
        return_dict: bool = True,
        **options: Any,
    ) -> GridVideoOutput | tuple[Any]:
        """Draw whole videos. Takes all that `stream` does."""
        check_count("num_frames (use `stream` for more)", num_frames, MAX_HELD_FRAMES)
        return self.stream(prompt, num_frames, output_type=output_type, **options).gather(return_dict)

    def stream(
        self,
        prompt: Prompts = None,
        num_frames: int | None = 28,
        *,
        image: Any = None,
        last_image: Any = None,
        video: Iterable[Any] | None = None,
        key_grid: Any = None,
        loop: bool = False,
        output_type: str = "pil",
        **options: Any,
    ) -> FrameStream:
        """Yield frames in order as they are ready, in constant memory. With `num_frames=None` there is no end.

        For a list of prompts, or several videos a prompt, each item holds that frame of every video.

        Args:
            prompt: A string, a list with one a video, or a dict from frame numbers to the prompts that start there.
            num_frames: All frames, given ones included.
            image: The first frame.
            last_image: The last frame.
            video: Frames to continue. They come first in the output.
            key_grid: The first key grid as one image, such as a retouched result of `key_grid`.
            loop: Make the last frame lead back into the first.
        """
        job = self._start_job(prompt, output_type, options)
        job.settle_prompts(choose=all(given is None for given in (image, last_image, video, key_grid)))
        check_request(job, num_frames, image, last_image, video, key_grid, loop)
        image, last_image = (_fit_each(given, job.config.size) for given in (image, last_image))
        start = () if image is None else [image]
        key_frames = [] if key_grid is None else unpack_key_grid(key_grid, job.config.layout)
        for picture in (image, last_image, *key_frames):
            self.check_footage(picture)
        plan = job.config.planner.video(
            num_frames,
            start=start if video is None else self._read(video, job),
            key_frames=key_frames,
            last=last_image,
            loop=loop,
            changes=job.changes,
        )
        canvas = self._canvas(job, period=num_frames if loop else None)
        return FrameStream(job, canvas, plan, output_type, num_frames, num_frames)

    def interpolate(
        self, video: Iterable[Any], factor: int = 3, *, return_dict: bool = True, **rest: Any
    ) -> GridVideoOutput | tuple[Any]:
        """Slow motion: `stream_interpolate`, gathered."""
        return self.stream_interpolate(video, factor, **rest).gather(return_dict)

    def stream_interpolate(
        self,
        video: Iterable[Any],
        factor: int = 3,
        *,
        prompt: Prompts = "",
        find_cuts: bool = True,
        output_type: str = "pil",
        **options: Any,
    ) -> FrameStream:
        """Yield `(n - 1) * factor + 1` evenly spaced frames. The originals are fitted to size but not redrawn.

        Nothing is drawn across a scene cut. Turn `find_cuts` off for frames that are far apart, such as key frames.
        """
        job = self._start_job(prompt, output_type, options)
        factors = sorted(set(job.config.planner.gaps) - {1})
        if not factors or job.config.recipe == "stock":
            raise ValueError("Slow motion needs a trained interpolation stage, and this checkpoint has none.")
        if factor not in factors:
            raise ValueError(f"This checkpoint slows video by {', '.join(map(str, factors))}, not by {factor!r}.")
        total = max((length_hint(video) - 1) * factor + 1, 0)
        frames = self._read(video, job)
        plan = job.config.planner.slow_motion(
            mark_cuts(frames) if find_cuts else zip(frames, repeat(False)), int(factor)
        )
        return FrameStream(job, self._canvas(job), plan, output_type, total)

    def edit(
        self,
        video: Iterable[Any],
        instruction: str | None = None,
        *,
        return_dict: bool = True,
        **rest: Any,
    ) -> GridVideoOutput | tuple[Any]:
        """Edit a video: `stream_edit`, gathered."""
        return self.stream_edit(video, instruction, **rest).gather(return_dict)

    def stream_edit(
        self,
        video: Iterable[Any],
        instruction: str | None = None,
        *,
        editor: Any = None,
        editor_kwargs: dict[str, Any] | None = None,
        prompt: Prompts = "",
        output_type: str = "pil",
        **options: Any,
    ) -> FrameStream:
        """Yield as many frames as `video` has: its key frames edited as grids, and the rest drawn between them.

        Args:
            instruction: What to change, for an editor that is a pipeline.
            editor: An InstructPix2Pix pipeline, its Hub id or folder, or any function from an image to an image.
                By default, timbrooks/instruct-pix2pix.
            editor_kwargs: More arguments for each call of the editor.
            prompt: Describes the edited video to the interpolation stage.
        """
        job = self._start_job(prompt, output_type, options)
        total, frames, canvas = length_hint(video), self._read(video, job), self._canvas(job, still=True)
        if isinstance(canvas, StockCodec):
            frames = canvas.follow(frames)
        editor = prepare_editor(editor, instruction, job, editor_kwargs or {})
        shots = split_at(mark_cuts(frames))
        plan = job.config.planner.redraw(shots, partial(edit_key_frames, editor=editor, layout=job.config.layout))
        return FrameStream(job, canvas, plan, output_type, total)

    def _start_job(self, prompt: Prompts, output_type: str, options: dict[str, Any]) -> Job:
        check_output_type(output_type, self.grid_config)
        return Job(self, self.grid_config, self.key_stage.embed, prompt, **options)

    def _read(self, video: Iterable[Any], job: Job) -> Iterator[Image.Image]:
        """`video`'s frames at the checkpoint's size. The first is checked now, before any work."""
        if isinstance(video, str | Image.Image) or not isinstance(video, Iterable):
            raise TypeError("A video is an iterable of frames. For a file, pass read_video(path).")

        def fit(number: int, frame: Any) -> Image.Image:
            fitted = fit_frame(frame, job.config.size)
            if number % _CHECK_EVERY == 0:  # The first frame alone may be a blank that the clip fades in from.
                self.check_footage(fitted)
            return fitted

        frames = starmap(fit, enumerate(video))
        if (first := next(frames, None)) is None:
            raise ValueError("The video has no frames.")
        return chain([first], frames)

    def _canvas(self, job: Job, **camera: Any) -> Codec:
        canvas = self.make_codec()
        return StockCodec(canvas.vae, job, **camera) if job.config.recipe == "stock" else canvas
