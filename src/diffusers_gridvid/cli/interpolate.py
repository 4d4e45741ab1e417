"""Slow a video down, or raise its frame rate, by drawing new frames between its own."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING

from . import shared

if TYPE_CHECKING:
    from PIL import Image

    from ..media.read import VideoFrames

_FACTOR = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("video", type=shared.existing, help="a video file, or a folder of numbered images")
    parser.add_argument(
        "--factor",
        type=shared.number(int, 2, 16),
        help=f"how many times slower (default: {_FACTOR}; with --fps alone, the length stays and the rate changes)",
    )
    parser.add_argument("--keep-repeats", action="store_true", help="do not spread motion over repeated frames")
    shared.add_footage_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ..media.read import read_video

    factor = args.factor or (1 if args.fps else _FACTOR)
    output = shared.choose_output(args, f"{args.video.stem} {'slow' if factor > 1 else 'smooth'}", [args.video])
    video = read_video(args.video)
    # A folder of images has no rate to change, so there --fps only says how fast the result plays.
    retimed_fps = args.fps if video.rate or factor == 1 else None
    if args.in_betweens == "warp" and args.model == "starter" and not (args.lora or args.adapter):
        frames = _warp_alone(args, video, factor, retimed_fps)
    else:
        options = {"fps": retimed_fps, "prompt": args.prompt, "find_repeats": not args.keep_repeats}
        frames = shared.load_for_footage(args).stream_interpolate(
            video, factor, in_betweens=args.in_betweens, **options, **shared.drawing_options(args)
        )
    shared.save(frames, output, args.fps or video.rate or shared.STILLS_FPS, args.overwrite, args.video, stretch=factor)


def _warp_alone(args: argparse.Namespace, video: VideoFrames, factor: int, fps: float | None) -> Iterable[Image.Image]:
    """With no pipeline, which would take longer to load than a short clip takes to draw."""
    from tqdm import tqdm

    from ..media.retime import retime

    plan = retime(video, factor, fps, find_repeats=not args.keep_repeats)
    warp = shared.load_warp(args)

    from ..drawers.slow_motion import draw_betweens

    return tqdm(draw_betweens(plan, warp), unit=" frames")
