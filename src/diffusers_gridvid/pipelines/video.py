"""The composite pipeline, for SD and SDXL alike. Each method checks its request, chooses a plan, and streams it."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from itertools import chain, islice, repeat
from operator import length_hint
from typing import Any

from PIL import Image

from ..drawers.edit import edit_frames, edit_in_grids
from ..drawers.editors import AnyEditor, load_editor, prepare_editor
from ..drawers.slow_motion import draw_betweens
from ..drawers.warp import WarpDrawer
from ..engine.call import Call
from ..engine.executor import execute
from ..engine.frames import Frame, Picture, Video, stack_frames, to_images, to_signal, unpack_image
from ..engine.inputs import as_frames, as_image, as_images
from ..engine.request import Prompts
from ..engine.settings import LONGEST_WARP, check_count
from ..engine.stream import FrameStream, GridVideoOutput
from ..engine.warp import WarpModel
from ..grid.gutters import find_cells
from ..grid.plans import Planner, animate
from ..grid.steps import KEY_STRIDE, Plan
from ..media.cuts import mark_cuts, split_at
from ..media.retime import retime
from .components import CompositeParts
from .stages import Pictures

MAX_HELD_FRAMES = 100_000
MAX_SMOOTH = 8
_ONE_GRID_FRAMES = 3 * KEY_STRIDE + 1
_CHECK_EVERY = 12


class VideoPipeline(CompositeParts):
    """In every method, `options` are the fields of `Sampling` and `Options`."""

    def __call__(
        self, prompt: Prompts = None, num_frames: int = _ONE_GRID_FRAMES, *, return_dict: bool = True, **options: Any
    ) -> GridVideoOutput | Any:
        """Draw whole videos. Takes all that `stream` does."""
        check_count("num_frames (use `stream` for more)", num_frames, MAX_HELD_FRAMES)
        return self.stream(prompt, num_frames, **options).gather(return_dict)

    def stream(
        self,
        prompt: Prompts = None,
        num_frames: int | None = _ONE_GRID_FRAMES,
        *,
        image: Pictures | None = None,
        last_image: Pictures | None = None,
        video: Video | None = None,
        key_grid: Picture | None = None,
        loop: bool = False,
        smooth: int = 1,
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
            key_grid: The first key grid as one image, such as a retouched result of `key_grid`. With warped
                in-betweens it may be any 2x2 picture, and needs no prompt.
            loop: Make the last frame lead back into the first.
            smooth: Give this many times `num_frames`, by warping, to play at as many times the rate.
        """
        check_count("smooth", smooth, MAX_SMOOTH)
        starts = {"image": image, "video": video, "key_grid": key_grid}
        endings = {"last_image": last_image, "loop": loop or None}
        _check_ends(num_frames, starts, endings)
        if key_grid is not None and self.only_warps(prompt, num_frames, last_image=last_image, loop=loop, **options):
            return self._animate(prompt, as_image(key_grid), num_frames, loop, smooth, options)

        if image is not None and not (options.get("width") or options.get("height")):
            options["width"], options["height"] = self.recipe.size_for(as_images(image)[0].size)
        call = self._start_call(prompt, options, **starts, **endings)
        self._settle_prompts(call, by_seed=all(given is None for given in (*starts.values(), last_image)))
        call.request = replace(call.request, period=num_frames if loop else None)
        _check_controls(call, num_frames)
        start: Iterable[Frame] = () if image is None else [self._check_footage(call.given(image))]
        if video is not None:
            start = map(call.given, self._read(call, as_frames(video, call.request.config.fps)))
        plan = self._planner(call).video(
            num_frames,
            start=start,
            key_frames=() if key_grid is None else self._key_frames(call, as_image(key_grid)),
            last=None if last_image is None else self._check_footage(call.given(last_image)),
            loop=loop,
            changes=call.request.changes,
        )
        return self._stream_video(call, self._execute(call, plan), num_frames, loop, smooth)

    def interpolate(
        self, video: Video, factor: int = 3, *, return_dict: bool = True, **rest: Any
    ) -> GridVideoOutput | Any:
        """Slow motion: `stream_interpolate`, gathered."""
        return self.stream_interpolate(video, factor, **rest).gather(return_dict)

    def stream_interpolate(
        self,
        video: Video,
        factor: int = 3,
        *,
        fps: float | None = None,
        find_cuts: bool = True,
        find_repeats: bool = True,
        in_betweens: str = "warp",
        prompt: Prompts = "",
        **options: Any,
    ) -> FrameStream:
        """Yield `video` `factor` times slower, at its own size. `n` even frames become `(n - 1) * factor + 1`.

        Args:
            fps: The rate of the result, for a video that has a rate of its own. With `factor=1` its length stays.
            find_cuts: Draw nothing across a scene cut. Turn it off for frames that are far apart, such as key frames.
            find_repeats: Spread motion over frames that only repeat the one before, as in a cartoon on twos.
            in_betweens: "diffusion" and "mixed" use the interpolation UNet, at the checkpoint's size.
            prompt: Describes the video to that UNet.
        """
        call = self._start_on_footage(prompt, in_betweens, options)
        if in_betweens == "warp":
            moments = retime(as_frames(video), factor, fps, find_cuts=find_cuts, find_repeats=find_repeats)
            return _stream_images(call, draw_betweens(moments, self._ready_warp(call)), None)
        if fps:
            raise ValueError("Only warped in-betweens can reach a new frame rate. Leave fps out, and give a factor.")
        planner, video = self._planner(call), as_frames(video)
        if factor not in (factors := sorted(set(planner.gaps) - {1})):
            raise ValueError(f"This checkpoint slows video by {', '.join(map(str, factors))}, not by {factor!r}.")
        total, images = max((length_hint(video) - 1) * factor + 1, 0), self._read(call, video)
        marked = mark_cuts(images) if find_cuts else zip(images, repeat(False))
        plan = planner.slow_motion(((call.given(image), cut) for image, cut in marked), int(factor))
        return FrameStream(call, self._execute(call, plan), total)

    def edit(
        self, video: Video, instruction: str | None = None, *, return_dict: bool = True, **rest: Any
    ) -> GridVideoOutput | Any:
        """Edit a video: `stream_edit`, gathered."""
        return self.stream_edit(video, instruction, **rest).gather(return_dict)

    def stream_edit(
        self,
        video: Video,
        instruction: str | None = None,
        *,
        editor: AnyEditor = None,
        editor_kwargs: dict[str, Any] | None = None,
        editor_size: int | None = None,
        key_every: int | None = None,
        in_betweens: str = "warp",
        prompt: Prompts = "",
        **options: Any,
    ) -> FrameStream:
        """Yield each frame of `video`, at its own size. Key frames are edited as grids, and the rest follow them.

        Args:
            instruction: What to change, for an editor that is a pipeline.
            editor: A diffusers pipeline that edits images, its Hub id or folder, or any function from an image to an
                image. By default, timbrooks/instruct-pix2pix.
            editor_kwargs: More arguments for each call of the editor.
            editor_size: A grid has as many pixels as a square of this side. By default, the editor's own.
            key_every: Frames between key frames. By default 9, and fewer where the motion calls for it.
            in_betweens: "diffusion" and "mixed" redraw them with the interpolation UNet, at the checkpoint's size.
            prompt: Describes the edited video to that UNet.
        """
        call, video = self._start_on_footage(prompt, in_betweens, options), as_frames(video)
        if in_betweens != "warp" and (key_every or editor_size):
            raise ValueError("The interpolation UNet has its own stride and size. Leave key_every and editor_size out.")
        total = length_hint(video)
        images = map(as_image, video) if in_betweens == "warp" else self._read(call, video)
        if not callable(editor):
            editor = load_editor(editor, call.device, self.unet.dtype, offload=hasattr(self.unet, "_hf_hook"))
        ready = prepare_editor(editor, instruction, editor_kwargs or {}, call.request.seeds[0], editor_size)
        if in_betweens == "warp":
            return _stream_images(call, edit_frames(images, ready, self._ready_warp(call), key_every), total)
        plan = self._planner(call).redraw(
            split_at(mark_cuts(images)), lambda keys: map(call.given, edit_in_grids(keys, ready, self.recipe.layout))
        )
        return FrameStream(call, self._execute(call, plan), total)

    def only_warps(self, prompt: Prompts, num_frames: int | None, **options: Any) -> bool:
        """Whether `stream`, with these arguments, animates its `key_grid` as it is, with no UNet to go on from it."""
        given = {name: value for name, value in options.items() if value is not None}
        if "last_image" in given:
            return False
        if prompt is None and "prompt_embeds" not in given:
            return given.get("in_betweens", "warp") == "warp"
        in_betweens = given.get("in_betweens") or self.sampling(given.get("preset", "default")).in_betweens
        return in_betweens == "warp" and not given.get("loop") and num_frames in range(_ONE_GRID_FRAMES + 1)

    def _start_on_footage(self, prompt: Prompts, in_betweens: str, options: dict[str, Any]) -> Call:
        if self.interpolation_unet is None and in_betweens != "warp":
            raise ValueError("Redrawing footage needs an interpolation UNet, and this checkpoint has none.")
        if options.get("camera"):
            raise ValueError("Footage keeps its own motion, so it takes no camera.")
        return self._start_call(prompt, {**options, "in_betweens": in_betweens})

    def _ready_warp(self, call: Call) -> WarpModel:
        return self.warp.copy_to(call.device, self.unet.dtype)

    def _planner(self, call: Call) -> Planner:
        return self.recipe.make_planner(call.sampling.in_betweens)

    def _execute(self, call: Call, plan: Plan[Frame]) -> Iterator[Frame]:
        # Taking the first steps now makes a plan that cannot work fail before the caller opens an output file.
        plan = chain(list(islice(plan, 3)), plan)
        drawers = self.recipe.make_drawers(call, self._networks(call.options.preset))
        if LONGEST_WARP[call.sampling.in_betweens]:
            drawers["warp"] = self.recipe.make_warp_drawer(call, self._ready_warp(call))
        return execute(plan, drawers, self._planner(call).reach)

    def _stream_video(
        self, call: Call, frames: Iterator[Frame], num_frames: int | None, loop: bool, smooth: int
    ) -> FrameStream:
        frames = islice(frames, num_frames)
        if smooth > 1:
            frames = WarpDrawer(self._ready_warp(call)).smooth(frames, smooth, loop)
        return FrameStream(call, frames, num_frames and num_frames * smooth)

    def _animate(
        self,
        prompt: Prompts,
        grid: Image.Image,
        num_frames: int | None,
        loop: bool,
        smooth: int,
        options: dict[str, Any],
    ) -> FrameStream:
        """A 2x2 picture at its cells' own size. With a prompt, this is the start of the video that would follow."""
        if num_frames is None:
            raise ValueError("A key grid alone makes no endless video. Give num_frames, or a prompt to go on with.")
        alone = prompt is None and options.get("prompt_embeds") is None
        call = self._start_call("" if alone else prompt, {**options, "in_betweens": "warp"})
        pixels, layout = to_signal(stack_frames([grid]))[0], self.recipe.layout
        is_preview = not alone and layout.side == 2 and pixels.shape[1:] == layout.canvas
        cells = [call.given_pixels(cell) for cell in (layout.unpack(pixels) if is_preview else find_cells(pixels))]
        if loop:
            plan = animate([*cells, cells[0]], num_frames)
        else:
            plan = animate(cells, (num_frames if alone else _ONE_GRID_FRAMES) - 1)
        frames = execute(plan, {"warp": WarpDrawer(self._ready_warp(call))}, KEY_STRIDE)
        return self._stream_video(call, frames, num_frames, loop, smooth)

    def _key_frames(self, call: Call, grid: Image.Image) -> list[Frame]:
        height, width = call.codec.layout.canvas
        if abs(grid.width / grid.height - width / height) > 0.02:
            raise ValueError(f"key_grid must have the shape of {width}x{height}, not {grid.width}x{grid.height}.")
        return [self._check_footage(call.given(cell)) for cell in to_images(unpack_image(grid, call.codec.layout))]

    def _read(self, call: Call, video: Iterable[Picture]) -> Iterator[Image.Image]:
        """`video`'s frames at the checkpoint's size. The first is checked now, before any work."""

        def fit() -> Iterator[Image.Image]:
            for number, picture in enumerate(video):
                image = call.fit(as_image(picture))
                if number % _CHECK_EVERY == 0:  # The first frame alone may be a blank that the clip fades in from.
                    self._check_footage(call.given(image))
                yield image

        images = fit()
        if (first := next(images, None)) is None:
            raise ValueError("The video has no frames.")
        return chain([first], images)


def _stream_images(call: Call, images: Iterator[Image.Image], total: int | None) -> FrameStream:
    return FrameStream(call, (call.given_pixels(to_signal(stack_frames([image]))) for image in images), total)


def _check_ends(num_frames: int | None, starts: dict[str, Any], endings: dict[str, Any]) -> None:
    """A video has at most one start and one ending, and room to draw between them."""
    for group in (starts, endings):
        if len(names := [name for name, value in group.items() if value is not None]) > 1:
            raise ValueError(f"{' and '.join(names)} cannot be used together.")
        if names and group is endings and num_frames is None:
            raise ValueError(f"{names[0]} needs num_frames: an endless video has no last frame.")
    if num_frames is not None:
        check_count("num_frames", num_frames)
        video = starts["video"]
        if isinstance(video, Sized) and not isinstance(video, str) and len(video) >= num_frames:
            raise ValueError(f"num_frames={num_frames} counts the {len(video)} given frames, and leaves none to draw.")


def _check_controls(call: Call, num_frames: int | None) -> None:
    controls, needed = call.options.control_images, ((num_frames or 1) - 1) // call.request.config.stride + 1
    if controls is not None and len(controls) < needed:
        raise ValueError(f"control_images needs one image a key frame: {needed}, not {len(controls)}.")
