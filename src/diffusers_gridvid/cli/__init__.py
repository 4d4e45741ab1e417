"""The `gridvid` command. Each command's module imports the heavy libraries only once its arguments are good."""

import argparse
import errno
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from .. import __version__
from . import demo, edit, evaluate, generate, interpolate, publish, train

_EXTRAS = {
    "pydantic": "train",
    "peft": "train",
    "pyarrow": "train",
    "tensorboard": "train",
    "gradio": "demo",
    "onnxruntime": "evaluate",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="gridvid", description="Text to video with grid diffusion.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (generate, interpolate, edit, train, evaluate, publish, demo):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    _stop_gently()
    if argv is None:  # The process is ours, so no caller will want peft afterwards.
        _skip_unused_peft(args)
    try:
        with ExitStack() as args.until_exit:  # Holds the names that the command claims.
            args.run(args)
    except KeyboardInterrupt:
        return _fail("stopped.", 130)
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get(error.name or "")):
            raise
        return _fail(f'{error.name} is missing. In the project\'s folder, run: pip install ".[{extra}]"')
    except Exception as error:
        if os.environ.get("GRIDVID_TRACEBACK"):
            raise
        if full := _full_disk(error):
            return _fail(f"the disk is full ({full.lower()}). Free some space, and run the same command again.")
        if not isinstance(error, ValueError | OSError | FloatingPointError):
            raise
        return _fail(" ".join(str(error).split()))
    return 0


def _skip_unused_peft(args: argparse.Namespace) -> None:
    """diffusers imports peft if it can, and peft much of transformers: seconds, which only a LoRA has any use for."""
    if getattr(args, "lora", None) == [] and not getattr(args, "adapter", None):
        sys.modules.setdefault("peft", None)  # type: ignore[arg-type]


def _stop_gently() -> None:
    """Treat `kill` and a closed terminal like Ctrl-C, so that files are closed. Under `nohup` nothing stops."""
    for name in ("SIGTERM", "SIGHUP"):
        if (stop := getattr(signal, name, None)) and signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, _interrupt_once)


def _interrupt_once(stop: int, frame: object) -> NoReturn:
    signal.signal(stop, lambda *_: None)  # A terminal and its shell each send one, and the second would cut in.
    raise KeyboardInterrupt


def _full_disk(error: BaseException | None) -> str | None:
    """The system's words for it, if that is what lies behind `error`. safetensors and torch keep only the words."""
    while error:
        for words in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            if words in str(error):
                return words
        error = error.__cause__ or error.__context__
    return None


def _fail(message: str, status: int = 1) -> int:
    print(f"gridvid: {message}", file=sys.stderr)
    return status
