"""Serve a web page that generates video, slows clips down and edits them."""

import argparse
from pathlib import Path

from . import shared

DEFAULT_EDITOR = "timbrooks/instruct-pix2pix"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="starter", help="a checkpoint's folder or Hub id")
    parser.add_argument(
        "--editor",
        nargs="?",
        const=DEFAULT_EDITOR,
        metavar="MODEL",
        help=f"turn on the Edit tab, with an image editor's folder or Hub id (alone: {DEFAULT_EDITOR})",
    )
    parser.add_argument("--host", default="127.0.0.1", help="the default lets only this machine in")
    parser.add_argument("--port", type=shared.number(int, 1, 65535), help="default: the first free one from 7860")
    shared.add_device_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from ..devices import find_device
    from ..drawers.editors import load_editor
    from ..hub.app import LAUNCH, build_app
    from ..hub.facts import Facts
    from ..locate import locate

    pipe = shared.load(args)
    editor = load_editor(args.editor, find_device(args.device), pipe.unet.dtype, args.offload) if args.editor else None
    app = build_app(pipe, Facts.load(Path(locate(args.model))).prompts, editor)
    app.launch(server_name=args.host, server_port=args.port, share=False, **LAUNCH)
