"""Score a checkpoint, or a folder of captioned videos. Run the same command again to resume."""

import argparse
from dataclasses import replace
from pathlib import Path

from . import shared
from .shared import COUNT, existing

_NETWORKS = {
    "dino": "DINOv2: a folder, or REPO@REVISION",
    "clip": "CLIP ViT-B/32, for CLIPSIM: a folder, or REPO@REVISION",
    "i3d": "Kinetics-400 I3D, for FVD: an ONNX file, or REPO@REVISION:FILE",
    "c3d": "UCF-101 C3D, for IS: an ONNX file, or REPO@REVISION:FILE",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", help="a checkpoint (a folder, a Hub id or starter), or a folder of captioned videos")
    parser.add_argument("-o", "--output", type=Path, default=Path("evaluation"), metavar="DIR")
    parser.add_argument("--prompts", type=existing, metavar="FILE", help="default: the reference's captions")
    parser.add_argument("--reference", type=existing, metavar="DATA", help="real videos to compare with")
    parser.add_argument("--protocol", choices=["msr-vtt", "msr-vtt-64", "msr-vtt-128", "ucf-101-fvd", "ucf-101-is"])
    parser.add_argument("--frames", type=COUNT, help="a video (default: 28 for a checkpoint, all for a folder)")
    parser.add_argument("--count", type=COUNT, help="the most videos to score")
    parser.add_argument("--preset", choices=["default", "turbo", "paper"], default="default")
    parser.add_argument(
        "--sprites", type=existing, metavar="FOLDER", help="the pictures of a checkpoint's own sprite world"
    )
    parser.add_argument("--against", type=existing, metavar="FOLDER", help="write a blind side-by-side page instead")
    for name, about in _NETWORKS.items():
        parser.add_argument(f"--{name}", metavar="SOURCE", help=f"{about}; or none")
    shared.add_device_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ..locate import locate

    target = Path(args.target)
    is_folder = args.target != "starter" and target.is_dir() and not (target / "model_index.json").exists()
    if not is_folder:
        locate(args.target)
    if args.against and not is_folder:
        raise ValueError("--against compares two folders of videos.")
    if is_folder and args.output.resolve().is_relative_to(target.resolve()):
        raise ValueError(f"The output must lie outside {target}, or its videos would be scored too.")
    shared.import_libraries()

    from ..data.clip import Clip
    from ..data.sources import find_clips
    from ..data.tables import read_prompts
    from ..evaluation.evaluate import Evaluation, claim_output
    from ..evaluation.networks import Networks
    from ..evaluation.protocols import PROTOCOLS, Protocol
    from ..evaluation.report import write_comparison
    from ..loading import best_device
    from ..sprites.world import SpriteWorld

    claim_output(args.output)
    if args.against:
        print(write_comparison(target, args.against, args.output, args.count or 100))
        return
    protocol = PROTOCOLS.get(args.protocol, Protocol())
    protocol = replace(protocol, frames=args.frames or protocol.frames)
    prompts = read_prompts(args.prompts) if args.prompts else None
    if prompts is None and args.reference and not is_folder:
        prompts = [clip.caption for clip in find_clips(args.reference) if isinstance(clip, Clip)]
    pipe = None if is_folder else shared.load(args, args.target)
    world = None
    if pipe is not None and not prompts:
        if not pipe.grid_config.domain or args.protocol:
            raise ValueError("Say what to draw: give --prompts, or a --reference with captions.")
        world = SpriteWorld.from_folder(args.sprites) if args.sprites else SpriteWorld.from_emoji()
    chosen = {name: getattr(args, name) for name in _NETWORKS if getattr(args, name)}
    networks = Networks.load(chosen, pipe._execution_device if pipe else best_device())
    evaluation = Evaluation(args.output, networks, args.reference, args.count)
    if pipe is None:
        results = evaluation.score_folder(target, protocol.frames if args.frames or args.protocol else None)
    else:
        results = evaluation.score_checkpoint(pipe, prompts or None, protocol, world, preset=args.preset)
    for name, value in results["scores"].items():
        print(f"{name:32} {value:.4g}")
    for name, reason in results["not_run"].items():
        print(f"{name:32} not run: {reason}")
    print(args.output / "report.html")
