"""Score a checkpoint, or a folder of captioned videos. Run the same command again to resume."""

import argparse
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from . import shared
from .shared import COUNT, existing

if TYPE_CHECKING:
    from ..data.clip import Clip
    from ..engine.settings import GridConfig
    from ..evaluation.evaluate import Team
    from ..evaluation.protocols import Suite

_SPRITE_PROMPTS, _PAIRS = 200, 100
_NETWORKS = {
    "dino": "DINOv2: a folder, or REPO@REVISION",
    "siglip": "SigLIP, for agreement with the text: a folder, or REPO@REVISION",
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
        "--in-betweens",
        nargs="+",
        default=[],
        choices=["diffusion", "mixed", "warp"],
        help="the kinds to compare on the references; the first also draws the videos (default: the checkpoint's own)",
    )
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
    if is_folder and (args.prompts or args.sprites or args.in_betweens):
        raise ValueError(f"{target} is a folder of videos, so --prompts, --sprites and --in-betweens do not apply.")
    shared.import_libraries()

    from ..evaluation.comparison import write_comparison
    from ..evaluation.output import claim_output
    from ..media.files import locked

    team = _join_team(args)
    if team.rank == 0:
        claim_output(args.output)
    with locked(args.output) if team.rank == 0 else nullcontext():
        team.wait()
        if not args.against:
            _score(args, is_folder, team)
        elif team.rank == 0:
            print(write_comparison(target, args.against, args.output, args.count or _PAIRS))


def _join_team(args: argparse.Namespace) -> Team:
    """Under `accelerate launch`, each process also takes its own device."""
    from accelerate import PartialState

    from ..devices import best_device
    from ..evaluation.evaluate import Team

    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Team()
    # One process may have far more left to do than another, as after a resume.
    state = PartialState(cpu=args.device == "cpu" or best_device().type == "cpu", timeout=timedelta(days=7))
    args.device = state.device.type if state.device.type == "cpu" else str(state.device)
    return Team(state.process_index, state.num_processes, state.wait_for_everyone)


def _score(args: argparse.Namespace, is_folder: bool, team: Team) -> None:
    import torch

    from ..data.framing import without_bars
    from ..data.sources import find_clips
    from ..devices import best_device
    from ..evaluation.evaluate import Evaluation
    from ..evaluation.networks import Networks
    from ..evaluation.protocols import PROTOCOLS
    from ..evaluation.report import as_text

    def references() -> Iterable[Clip]:
        clips = evaluation.usable(find_clips(args.reference, default_caption="")) if args.reference else ()
        if is_folder:
            return clips
        # As training sees them. Scores are kept by identity, so that must tell the two apart.
        return (replace(without_bars(clip), identity=f"{clip.identity} without bars") for clip in clips)

    def load_networks() -> Networks:
        chosen = {name: getattr(args, name) for name in _NETWORKS if getattr(args, name)}
        # SigLIP's config inherits two token ids that it never uses, and transformers warns of them.
        logging.getLogger("transformers.configuration_utils").setLevel(logging.ERROR)
        return Networks.load(chosen, torch.device(args.device or best_device()))

    name = Path(args.target).resolve().name if Path(args.target).exists() else args.target
    evaluation = Evaluation(args.output, Networks(), name, team)
    if args.reference and not next(iter(references()), None):
        raise ValueError(f"--reference {args.reference} holds no videos.")
    if is_folder:
        frames = args.frames or (PROTOCOLS[args.protocol].frames if args.protocol else None)
        evaluation.networks = load_networks()
        results, judge_metrics = evaluation.score_folder(Path(args.target), references, frames, args.count), {}
    else:
        pipe = shared.load(args, args.target)
        suite = _choose_suite(args, pipe.grid_config, references)
        evaluation.networks = load_networks()
        results = evaluation.score_checkpoint(pipe, suite, {"preset": args.preset}, args.in_betweens)
        judge_metrics = dict(suite.judge_metrics)
    if results:
        print(as_text(results, judge_metrics))
        print(args.output / "report.html")


def _choose_suite(args: argparse.Namespace, grid: GridConfig, references: Callable[[], Iterable[Clip]]) -> Suite:
    """The prompts that were given, or else the references' captions, or else a sprite checkpoint's own world."""
    from ..data.tables import read_prompts
    from ..evaluation.protocols import PROTOCOLS, Protocol, Suite
    from ..sprites.scoring import sprite_suite
    from ..sprites.world import SpriteWorld

    protocol = PROTOCOLS.get(args.protocol, Protocol())
    frames = args.frames or protocol.frames
    prompts = read_prompts(args.prompts) if args.prompts else [clip.caption for clip in references() if clip.caption]
    if prompts:
        return Suite(protocol.expand(prompts)[: args.count], frames, references)
    if not grid.domain or args.protocol:
        raise ValueError("Say what to draw: give --prompts, or a --reference with captions.")
    world = SpriteWorld.from_folder(args.sprites) if args.sprites else SpriteWorld.from_emoji()
    suite = sprite_suite(world, args.count or _SPRITE_PROMPTS, frames, grid.size, has_in_betweens=grid.stride > 1)
    return replace(suite, references=references, is_rendered=False) if args.reference else suite
