"""Edit a video with an image editor, or by hand. Its key frames are edited as grids, and the rest follow them."""

import argparse
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import shared

if TYPE_CHECKING:
    from PIL import Image

    from ..media.read import VideoFrames
    from ..media.retime import TimedFrame


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", type=shared.existing, help="a video file, or a folder of numbered images")
    parser.add_argument("instruction", nargs="?", help='such as "make it night"')
    parser.add_argument(
        "--editor", help="a diffusers image-editing pipeline's folder or Hub id (default: timbrooks/instruct-pix2pix)"
    )
    parser.add_argument("--editor-steps", type=shared.number(int, 1, 1000), default=20)
    parser.add_argument("--editor-guidance", type=shared.number(float, 0), help="default: the editor's own")
    parser.add_argument("--editor-image-guidance", type=shared.number(float, 0), help="for InstructPix2Pix")
    parser.add_argument("--editor-strength", type=shared.number(float, 0, 1), help="for image-to-image (default: 0.5)")
    parser.add_argument(
        "--editor-size",
        type=shared.number(int, 32, 8192),
        metavar="SIDE",
        help="a grid has as many pixels as a square of this side (default: the editor's own; by hand, at most 2048)",
    )
    parser.add_argument(
        "--key-every",
        type=shared.number(int, 1, 48),
        metavar="N",
        help="frames between key frames (default: 9, and fewer where motion or newly seen ground calls for it)",
    )
    parser.add_argument("--write-grids", type=Path, metavar="FOLDER", help="only write the key grids, to retouch")
    parser.add_argument("--from-grids", type=shared.existing, metavar="FOLDER", help="finish from retouched key grids")
    shared.add_footage_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ..media.read import read_video

    _check_arguments(args)
    if args.write_grids:
        _write_grids(args, read_video(args.video))
        return
    title = f"{args.video.stem} {args.instruction or 'edited'}"
    output = shared.choose_output(args, title, [args.video, args.from_grids])
    video, edit = read_video(args.video), partial(_follow_source if args.in_betweens == "warp" else _redraw, args)
    if video.rate and not args.fps:
        shared.save(_at_their_times(video, edit), output, video.rate, args.overwrite, sound=args.video)
        return
    if video.rate:
        print("--fps changes the video's length, so its sound is left out.")
    shared.save(edit(video), output, args.fps or shared.STILLS_FPS, args.overwrite)


def _check_arguments(args: argparse.Namespace) -> None:
    if sum(map(bool, (args.instruction, args.write_grids, args.from_grids))) != 1:
        raise ValueError("Give one of an instruction, --write-grids and --from-grids.")
    if not args.instruction and (args.editor or args.in_betweens != "warp"):
        raise ValueError("Editing by hand takes no --editor and no --in-betweens.")
    if args.from_grids and (args.key_every or args.editor_size):
        raise ValueError("The grids have their key frames and size already. Give these options with --write-grids.")
    if args.in_betweens == "warp" and (args.lora or args.adapter):
        raise ValueError("--lora and --adapter change --model, which only --in-betweens diffusion and mixed use.")


def _write_grids(args: argparse.Namespace, video: VideoFrames) -> None:
    from tqdm import tqdm

    folder = args.write_grids
    if folder.is_file() or any(folder.glob("[!.]*")):  # Not even with --overwrite: retouching is hours of work.
        raise FileExistsError(f"{folder} is not an empty folder. Choose another for the grids.")
    warp = shared.load_warp(args)

    from ..drawers.by_hand import write_key_grids

    grids = write_key_grids(tqdm(video, unit=" frames"), folder, warp, args.key_every, args.editor_size)
    print(f"{folder} has {grids} grid(s). Retouch them, then run again with --from-grids in place of --write-grids.")


def _follow_source(args: argparse.Namespace, frames: Iterable[Image.Image]) -> Iterable[Image.Image]:
    """With no checkpoint: only the warp network, and the editor if there is one."""
    from tqdm import tqdm

    warp = shared.load_warp(args)

    from ..drawers.by_hand import finish_from_grids
    from ..drawers.edit import edit_frames
    from ..drawers.editors import load_editor, prepare_editor
    from ..engine.request import draw_seed

    if args.from_grids:
        return tqdm(finish_from_grids(frames, args.from_grids, warp), unit=" frames")
    shared.import_libraries("..drawers.editors")
    pipe = load_editor(args.editor, warp.device, warp.dtype, args.offload)
    seed = draw_seed(shared.drawing_options(args)["generator"])
    editor = prepare_editor(pipe, args.instruction, _editor_settings(args), seed, args.editor_size)
    return tqdm(edit_frames(frames, editor, warp, args.key_every), unit=" frames")


def _redraw(args: argparse.Namespace, frames: Iterable[Image.Image]) -> Iterable[Image.Image]:
    options = {name: getattr(args, name) for name in ("editor", "editor_size", "key_every", "in_betweens", "prompt")}
    return shared.load_for_footage(args).stream_edit(
        frames, args.instruction, editor_kwargs=_editor_settings(args), **options, **shared.drawing_options(args)
    )


def _editor_settings(args: argparse.Namespace) -> dict[str, Any]:
    settings = {
        "num_inference_steps": args.editor_steps,
        "guidance_scale": args.editor_guidance,
        "image_guidance_scale": args.editor_image_guidance,
        "strength": args.editor_strength,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _at_their_times(
    video: VideoFrames, edit: Callable[[Iterable[Image.Image]], Iterable[Image.Image]]
) -> Iterator[TimedFrame]:
    """Each edited frame at its source's time, so that a rate that varies stays in step with the sound."""
    waiting: deque[TimedFrame] = deque()

    def images() -> Iterator[Image.Image]:
        for frame in video.timed(fields=False):
            waiting.append(frame)
            yield frame.image

    return (waiting.popleft()._replace(image=image) for image in edit(images()))
