"""Train a checkpoint on captioned clips. Run the same command again to resume."""

import argparse
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import shared
from .shared import COUNT, number

if TYPE_CHECKING:
    from ..training.setup import Dataset

_DIRECT = (
    "base",
    "vae",
    "first_cell_first",
    "recipe",
    "seed",
    "width",
    "height",
    "grid",
    "fps",
    "lora_rank",
    "freeze",
    "previous_grid",
    "mixed_precision",
    "sample_prompts",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a folder of clips, a table, a tar, a Parquet file, sprites, or sprites:FOLDER")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--base", help="a Stable Diffusion folder, Hub id or .safetensors file; starter; or scratch (the default)"
    )
    parser.add_argument("--vae", help="with --base scratch: a trained VAE, such as stabilityai/sd-vae-ft-mse")
    parser.add_argument(
        "--recipe",
        choices=["fast", "paper", "warp"],
        help="default: fast. warp trains the warp network, on uncaptioned clips",
    )
    parser.add_argument("--caption", metavar="TEXT", help="for all clips that have none")
    parser.add_argument(
        "--captioner",
        metavar="MODEL",
        help="write a .txt beside each uncaptioned clip, with a model such as HuggingFaceTB/SmolVLM-256M-Instruct",
    )
    parser.add_argument(
        "--sample-prompt", dest="sample_prompts", action="append", metavar="TEXT", help="for samples; may be repeated"
    )
    parser.add_argument("--dry-run", action="store_true", help="report on the data and the cost, and train nothing")
    parser.add_argument("--seed", type=shared.SEED)
    parser.add_argument("--steps", type=COUNT, help="for each network")
    parser.add_argument("--batch-size", type=COUNT, help="for each network, over all processes")
    parser.add_argument("--learning-rate", type=number(float, 1e-12), help="for each network")
    parser.add_argument("--lora-rank", type=number(int, 0), help="0 trains every weight")
    parser.add_argument("--turbo-steps", type=COUNT, help="also distil a turbo preset, for this many steps")
    parser.add_argument("--width", type=COUNT, help="of a frame (default: the clips' usual shape, at the base's area)")
    parser.add_argument("--height", type=COUNT)
    parser.add_argument("--fps", type=shared.FPS, help="the rate at which clips are sampled")
    parser.add_argument("--grid", type=number(int, 2, 8), help="4 draws 16 frames in one grid, with no interpolation")
    parser.add_argument("--freeze", choices=["convolutions", "attention"])
    parser.add_argument("--no-previous-grid", dest="previous_grid", action="store_false", default=None)
    parser.add_argument(
        "--first-cell-first",
        action=argparse.BooleanOptionalAction,
        help="draw a video's first frame alone, and the rest of its key grid around it",
    )
    parser.add_argument("--mixed-precision", choices=["auto", "no", "fp16", "bf16"])
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="NETWORK", help="train just these; key alone makes a working model"
    )
    parser.add_argument("--config", type=shared.existing, metavar="FILE", help="YAML settings; flags win over them")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="such as stages.key.steps=500")


def run(args: argparse.Namespace) -> None:
    from ..locate import locate
    from ..training.config import merge, parse_setting, read_settings

    flags = {name: getattr(args, name) for name in _DIRECT if getattr(args, name) is not None}
    if args.turbo_steps:
        flags["stages"] = {"turbo": {"steps": args.turbo_steps}}
    budget = {name: getattr(args, name) for name in ("steps", "batch_size", "learning_rate") if getattr(args, name)}
    layers: list[dict[str, Any]] = [read_settings(args.config) if args.config else {}, {"every_stage": budget}, flags]
    layers += map(parse_setting, args.set)
    settings = reduce(merge, layers)
    trains_warp, base = settings.get("recipe") == "warp", settings.get("base", "scratch")
    if trains_warp and (args.dry_run or args.only):
        raise ValueError("--recipe warp trains one network, and takes neither --dry-run nor --only.")
    if (args.caption is not None or args.captioner) and (trains_warp or args.data.partition(":")[0] == "sprites"):
        raise ValueError("--caption and --captioner are for your own clips, and the warp network reads no captions.")
    if base != "scratch" and not trains_warp:
        locate(str(base))
    shared.import_libraries()

    from ..training import launch

    if trains_warp:
        return launch.train_warp(Path(args.data), args.output, layers)
    return launch.train(_dataset(args, layers), args.output, layers, only=args.only, dry=args.dry_run)


def _dataset(args: argparse.Namespace, layers: list[dict[str, Any]]) -> Dataset:
    """Takes the sprite world's own setting out of `layers`."""
    from ..sprites.dataset import SPRITE_CLIPS, sprite_dataset
    from ..training.setup import Dataset

    counts = [layer.pop("sprite_clips") for layer in layers if "sprite_clips" in layer]
    kind, _, folder = args.data.partition(":")
    if kind == "sprites":
        return sprite_dataset(Path(folder) if folder else None, counts[-1] if counts else SPRITE_CLIPS)
    return Dataset.from_path(Path(args.data), args.caption, args.captioner)
