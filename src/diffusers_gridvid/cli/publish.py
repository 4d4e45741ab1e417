"""Upload a checkpoint, its code, samples and a card to the Hub in one commit."""

import argparse
from pathlib import Path

from . import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint's folder, or starter")
    parser.add_argument("repo", help="OWNER/NAME on the Hub")
    parser.add_argument("--public", action="store_true", help="repos are private unless this is given")
    parser.add_argument("--dry-run", action="store_true", help="write the repo to the folder -o, and upload nothing")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR")
    parser.add_argument("--stage", choices=["key", "interpolation"], help="publish one stage alone")
    parser.add_argument("--prompt", action="append", default=[], help="for a sample on the card; may be repeated")
    parser.add_argument("--license", help="the card's licence, such as apache-2.0 (default: the base's)")
    parser.add_argument("--overwrite-card", action="store_true", help="replace a card that someone edited")
    parser.add_argument("--space", nargs="?", const="", metavar="REPO", help="also upload the demo, as a Space")
    parser.add_argument("--device", help="where to render the samples (default: the best there is)")


def run(args: argparse.Namespace) -> None:
    from ..hub.remote import Destination
    from ..locate import locate

    if args.dry_run != (args.output is not None):
        raise ValueError("--dry-run and -o DIR go together.")
    if args.stage and args.space is not None:
        raise ValueError("The demo needs the whole checkpoint, so --space and --stage cannot be used together.")
    folder = Path(locate(args.model))
    if not folder.is_dir():
        raise FileNotFoundError(f"{args.model} is not a checkpoint's folder.")
    model = Destination(args.repo, "model", args.public, args.output)
    space = None
    if args.space is not None:
        beside = args.output and args.output.with_name(f"{args.output.name}-space")
        space = Destination(args.space or args.repo, "space", args.public, beside)
    shared.import_libraries()

    from ..hub.publish import publish_model, publish_space

    options = {"prompts": args.prompt, "licence": args.license, "overwrite_card": args.overwrite_card}
    prompts = publish_model(folder, model, kind=args.stage or "composite", device=args.device, **options)
    print(model.address)
    if space:
        publish_space(model.repo, space, prompts, args.overwrite_card)
        print(space.address)
        if not args.public:
            print("The model is private: add a token that can read it to the Space's secrets, as HF_TOKEN.")
