"""Upload a checkpoint, its code, samples and a card to the Hub in one commit."""

import argparse
from pathlib import Path

from . import shared
from .demo import DEFAULT_EDITOR


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint's folder, or starter")
    parser.add_argument("repo", help="OWNER/NAME on the Hub")
    parser.add_argument("--public", action="store_true", help="repos are private unless this is given")
    parser.add_argument("--dry-run", action="store_true", help="write the repo to the folder -o, and upload nothing")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--stage", choices=["key", "interpolation"], help="publish one stage alone")
    part.add_argument("--adapter-only", action="store_true", help="publish a LoRA run's adapter, and no other weights")
    parser.add_argument("--prompt", action="append", default=[], help="for a sample on the card; may be repeated")
    parser.add_argument("--license", help="the card's licence, such as apache-2.0 (default: the base's)")
    parser.add_argument("--overwrite-card", action="store_true", help="replace a card that someone edited")
    parser.add_argument("--space", nargs="?", const="", metavar="REPO", help="also upload the demo, as a Space")
    parser.add_argument(
        "--space-hardware",
        default="zero-a10g",
        metavar="NAME",
        help="for a new Space, such as cpu-basic (default: zero-a10g, the Hub's name for ZeroGPU)",
    )
    parser.add_argument("--editor", nargs="?", const=DEFAULT_EDITOR, metavar="REPO", help="for the Space's Edit tab")
    parser.add_argument("--device", help="where to render the samples (default: the best there is)")


def run(args: argparse.Namespace) -> None:
    from ..hub.remote import Destination
    from ..locate import locate

    if args.dry_run != (args.output is not None):
        raise ValueError("--dry-run and -o DIR go together.")
    kind = "adapter" if args.adapter_only else args.stage or "composite"
    if kind != "composite" and args.space is not None:
        raise ValueError(
            "The demo needs the whole checkpoint, so --space goes with neither --stage nor --adapter-only."
        )
    if args.editor and (args.space is None or Path(args.editor).exists()):
        raise ValueError("--editor goes with --space, and names a repo on the Hub.")
    folder = Path(locate(args.model))
    if not folder.is_dir():
        raise FileNotFoundError(f"{args.model} is not a checkpoint's folder.")
    if args.output and args.output.resolve() == folder.resolve():
        raise ValueError(f"{args.output} is the checkpoint itself. Choose a new folder.")
    model = Destination(args.repo, "model", args.public, args.output)
    space = None
    if args.space is not None:
        beside = args.output and Path(f"{args.output.resolve()}-space")
        space = Destination(args.space or args.repo, "space", args.public, beside, args.space_hardware)
    shared.import_libraries()

    from ..hub.publish import publish_model, publish_space

    options = {"prompts": args.prompt, "licence": args.license, "overwrite_card": args.overwrite_card}
    prompts = publish_model(folder, model, kind=kind, device=args.device, **options)
    print(model.address)
    if space:
        publish_space(model.repo, space, prompts, args.overwrite_card, args.editor)
        print(space.address)
        if not args.public:
            print("The model is private: add a token that can read it to the Space's secrets, as HF_TOKEN.")
