"""Turn a prompt, or a file of prompts, into video."""

import argparse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import batch, shared
from .shared import COUNT, existing, number

if TYPE_CHECKING:
    from ..engine.stream import FrameStream
    from ..pipelines.video import VideoPipeline

_FRAMES, _MORE_FRAMES = 28, 36


def add_arguments(parser: argparse.ArgumentParser) -> None:
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument("prompt", nargs="?", help='such as "a fox moving left in the snow"')
    prompts.add_argument(
        "--prompts", type=existing, metavar="FILE", help="one prompt a line, or a table; -o is then a folder of mp4s"
    )
    shared.add_drawing_arguments(parser)
    parser.add_argument("--frames", type=COUNT, help=f"in all (default: {_FRAMES}, or {_MORE_FRAMES} more than given)")
    parser.add_argument(
        "--in-betweens",
        choices=["diffusion", "mixed", "warp"],
        help="what draws the frames between key frames (default: the checkpoint's choice)",
    )
    parser.add_argument(
        "--smooth", type=number(int, 1, 8), metavar="N", help="warp to N times the frames, at N times the rate"
    )
    parser.add_argument("--negative-prompt")
    parser.add_argument("--steps", type=number(int, 1, 1000), help="denoising steps a key grid")
    parser.add_argument("--guidance", type=number(float, 0), help="the key grid's guidance scale")
    parser.add_argument(
        "--prompt-at", nargs=2, action="append", default=[], metavar=("FRAME", "PROMPT"), help="change the prompt"
    )
    start, end = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    start.add_argument("--image", type=existing, help="the first frame")
    start.add_argument("--continue-from", type=existing, metavar="VIDEO", help="a video to go on from")
    start.add_argument(
        "--key-grid",
        type=existing,
        metavar="IMAGE",
        help="the first key grid, such as a retouched preview. With no prompt, any 2x2 picture to animate by warping",
    )
    end.add_argument("--last-image", type=existing, help="the last frame")
    end.add_argument("--loop", action="store_true", help="make the last frame lead back into the first")
    end.add_argument(
        "--preview", action="store_true", help="write only the key grid, as a PNG; its seed gives its video"
    )
    stock = parser.add_argument_group("for a stock checkpoint")
    stock.add_argument("--camera", metavar="MOVES", help='such as "pan left" or "zoom in, tilt up 0.5"')
    for side in ("--width", "--height"):
        stock.add_argument(side, type=number(int, 8, 4096), help="default: the base's own, at the shape of any --image")
    add_ons = parser.add_argument_group("add-ons for the key stage, as safetensors")
    add_ons.add_argument("--embedding", type=existing, action="append", default=[], help="a textual inversion")
    add_ons.add_argument("--ip-adapter", type=existing, metavar="FILE", help="with an image_encoder folder beside it")
    add_ons.add_argument("--ip-adapter-image", type=existing, metavar="IMAGE")
    add_ons.add_argument("--controlnet", metavar="MODEL", help="a folder or Hub id")
    add_ons.add_argument("--control", type=existing, metavar="FRAMES", help="a folder or video, one image a key frame")


def run(args: argparse.Namespace) -> None:
    if args.prompt is None and not args.prompts and (not args.key_grid or args.in_betweens not in (None, "warp")):
        raise ValueError("Give a prompt or --prompts. Only --key-grid with warped in-betweens needs none.")
    if args.prompt is None and not args.prompts and (args.prompt_at or args.last_image):
        raise ValueError("--prompt-at and --last-image need a prompt.")
    for one, other in (("ip_adapter", "ip_adapter_image"), ("controlnet", "control")):
        if (getattr(args, one) is None) != (getattr(args, other) is None):
            raise ValueError(f"--{one} and --{other} go together.".replace("_", "-"))
    if not all(frame.isdecimal() and int(frame) for frame, _ in args.prompt_at):
        raise ValueError("--prompt-at takes a frame number above 0, then a prompt.")
    if args.preview and (args.prompts or args.continue_from or args.key_grid):
        raise ValueError(
            "--preview draws the first key grid of one prompt: not with --prompts, --continue-from or --key-grid."
        )
    inputs = [args.image, args.last_image, args.continue_from, args.key_grid, args.ip_adapter_image, args.control]
    if args.prompts:
        batch.draw_all(args, inputs, partial(_start_batch, args))
    elif args.preview:
        _run_preview(args, inputs)
    else:
        output = shared.choose_output(args, args.key_grid.stem if args.prompt is None else args.prompt, inputs)
        pipe, options = _prepare(args)
        shared.save(_stream(args, pipe, options, args.prompt), output, _rate(args, pipe), args.overwrite)


def _prepare(args: argparse.Namespace) -> tuple[VideoPipeline, dict[str, Any]]:
    """The pipeline with its add-ons, and the keywords that do not change from prompt to prompt."""
    from ..media.read import read_image, read_video

    names = ("image", "last_image", "key_grid", "ip_adapter_image")
    options: dict[str, Any] = {name: read_image(getattr(args, name)) for name in names if getattr(args, name)}
    if args.control:
        options["control_images"] = list(read_video(args.control))
    pictures = {getattr(args, name): options[name] for name in ("image", "last_image") if name in options}
    if args.continue_from:
        pictures[args.continue_from] = next(read_video(args.continue_from))
    if args.control:
        pictures[args.control] = options["control_images"][0]
    pipe = shared.load(args)
    size = pipe.recipe.resized(args.width, args.height).config.size
    if args.image and not (args.width or args.height):
        size = pipe.recipe.size_for(options["image"].size)
    for path, picture in pictures.items():
        shared.say_fit(path, picture.size, size)
    choices = {name: getattr(args, name) for name in ("preset", "in_betweens", "loop", "last_image")}
    only_warps = args.key_grid and pipe.only_warps(
        "" if args.prompts else args.prompt, args.frames or _FRAMES, **choices
    )
    if only_warps and (args.lora or args.embedding or args.ip_adapter or args.controlnet):
        raise ValueError("This key grid is only warped, so no add-on can change it.")
    if args.key_grid and not only_warps:
        shared.say_fit(args.key_grid, options["key_grid"].size, pipe.recipe.layout.canvas[::-1])

    from ..loading import attach_add_ons

    for file in args.embedding:
        print(f"{file} answers to the word {pipe.load_embedding(file)}")
    attach_add_ons(pipe, args.ip_adapter, args.controlnet)
    if not pipe.recipe.draws_grids and not only_warps:
        print("This checkpoint was never trained on video: expect camera motion and morphing, not action.")
    settings = {
        "negative_prompt": args.negative_prompt,
        "num_inference_steps": args.steps,
        "guidance_scale": args.guidance,
        "in_betweens": args.in_betweens,
    }
    return pipe, {**options, **settings, "camera": args.camera, "width": args.width, "height": args.height}


def _stream(
    args: argparse.Namespace, pipe: VideoPipeline, options: dict[str, Any], prompt: str | None, repeat: int = 0
) -> FrameStream:
    from ..media.read import read_video

    fps, count, video = args.fps or pipe.grid_config.fps, args.frames or _FRAMES, None
    if args.continue_from:
        video = read_video(args.continue_from, fps)
        given = sum(1 for _ in read_video(args.continue_from, fps))  # Also finds a damaged file before any work.
        count = args.frames or given + _MORE_FRAMES
        if count <= given:
            raise ValueError(f"--frames {count} counts the {given} given frames too, and leaves none to draw.")
    prompts = None if prompt is None else {0: prompt, **{int(frame): text for frame, text in args.prompt_at}}
    options = {**options, **shared.drawing_options(args, repeat)}
    with _saying_unknown_words():
        return pipe.stream(prompts, count, video=video, loop=args.loop, smooth=args.smooth or 1, **options)


def _rate(args: argparse.Namespace, pipe: VideoPipeline) -> float:
    return (args.fps or pipe.grid_config.fps) * (args.smooth or 1)


@contextmanager
def _saying_unknown_words() -> Iterator[None]:
    """The pipeline's warnings as plain lines, without the file and line that Python would add."""
    from ..pipelines.base import UnknownWordsWarning

    with warnings.catch_warnings(record=True, action="always", category=UnknownWordsWarning) as caught:
        yield
    for warning in caught:
        print(warning.message, flush=True)


def _run_preview(args: argparse.Namespace, inputs: list[Path | None]) -> None:
    from ..media.files import replacing
    from ..media.write import check_free

    output = args.output or shared.free_name(args, f"{shared.slug(args.prompt)}.png")
    if output.suffix.lower() != ".png":
        raise ValueError("--preview writes a .png file.")
    shared.check_not_input(output, inputs)
    check_free(output, args.overwrite)
    pipe, options = _prepare(args)
    with _saying_unknown_words():
        grid = pipe.key_grid(args.prompt, **options, **shared.drawing_options(args)).images[0]
    with replacing(output) as draft:
        check_free(output, args.overwrite)  # Again, since another command may have written it by now.
        grid.save(draft)
    print(output)


def _start_batch(args: argparse.Namespace, prompts: list[str]) -> batch.Draw:
    pipe, options = _prepare(args)
    for prompt in prompts:
        pipe.check_prompt(prompt)
    return lambda prompt, repeat: (_stream(args, pipe, options, prompt, repeat), _rate(args, pipe))
