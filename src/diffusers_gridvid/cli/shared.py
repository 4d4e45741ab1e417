"""Arguments and steps that several commands have in common."""

import argparse
import atexit
import gc
import math
import os
import re
import secrets
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from fractions import Fraction
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..engine.warp import WarpModel


def number(kind: type, least: float, most: float = math.inf) -> Callable[[str], Any]:
    """An argparse type for a finite number in a range."""

    def parse(text: str) -> Any:
        try:
            if least <= (value := kind(text)) <= most and value != math.inf:
                return value
        except ValueError:
            pass
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number {limits}")

    return parse


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no file or folder {text}")
    return Path(text)


COUNT, SEED, FPS = number(int, 1), number(int, 0, 2**63 - 1), number(float, 0.01, 1000)


STILLS_FPS = 12
"""The rate of a folder of images, which has none of its own."""


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu, cuda:1 or mps (default: the best there is)")
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16", "float16"], help="default: the fastest on the device"
    )
    parser.add_argument("--offload", action="store_true", help="keep only the network in use on the GPU")
    parser.add_argument("--compile", action="store_true", help="apply torch.compile to the UNets' blocks")


def add_drawing_arguments(parser: argparse.ArgumentParser) -> None:
    """For the commands that write a video."""
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="an .mp4, .webm, .gif or .webp file, or a folder for PNGs (default: a free name)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.add_argument(
        "--model",
        default="starter",
        help="a checkpoint's folder or Hub id, or a snapshot (default: the starter, which draws sprites). A stock "
        "Stable Diffusion checkpoint gives camera motion and morphing only; real action needs `gridvid train`",
    )
    parser.add_argument("--seed", type=SEED, help="default: a random one, which is printed")
    parser.add_argument("--fps", type=FPS, help="the rate at which the output plays")
    parser.add_argument(
        "--preset", choices=["default", "turbo", "paper"], default="default", help="if the checkpoint has it"
    )
    parser.add_argument(
        "--adapter", help="a grid adapter's file, folder or Hub id, which makes a still-image --model draw video"
    )
    parser.add_argument("--warp", metavar="MODEL", help="your own warp network's folder or Hub id")
    parser.add_argument("--window-steps", type=number(int, 1, 1000), help="denoising steps a window")
    parser.add_argument(
        "--lora",
        action="append",
        default=[],
        metavar="[ROLE=]LORA[:STRENGTH]",
        help="a safetensors LoRA for the key UNet, or for the role coarse, fine or next_key. Repeat it for several",
    )
    add_device_arguments(parser)


def add_footage_arguments(parser: argparse.ArgumentParser) -> None:
    """For the commands that make a video from the user's own."""
    parser.add_argument(
        "--in-betweens",
        choices=["warp", "mixed", "diffusion"],
        default="warp",
        help="warp works on any footage, at its own size. The others use --model's interpolation UNet, at its size",
    )
    parser.add_argument("--prompt", default="", help="what the result shows, for the interpolation UNet")
    add_drawing_arguments(parser)


@cache
def import_libraries(module: str = "..loading", libraries: tuple[str, ...] = ("diffusers", "transformers")) -> None:
    """Import `module` with torch and `libraries`, leaving one progress bar: the video's."""
    atexit.register(_mute_teardown)  # Before the libraries register theirs, so that it runs after those.
    gc.disable()  # They make millions of objects that never die. Scanning those is a third of a short command's time.
    # They warn of every cast, and of the torchvision that we never use.
    chatter = {"diffusers": "models.modeling_utils", "transformers": "utils.import_utils"}
    for library in libraries:
        logging = import_module(library).utils.logging
        logging.disable_progress_bar()
        logging.get_logger(f"{library}.{chatter[library]}").setLevel("ERROR")
    import_module(module, __package__)
    gc.freeze()
    gc.enable()


def _mute_teardown() -> None:
    """Frozen objects are never freed, and Triton would list its own as leaks. Freeing them all takes about a second."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def load(args: argparse.Namespace, model: str | None = None) -> Any:
    """The pipeline that the arguments ask for."""
    from ..locate import locate

    name = locate(model or args.model)

    import_libraries()

    import torch

    from ..loading import load_pipeline

    if not args.device and "LOCAL_RANK" in os.environ and torch.accelerator.is_available():  # `accelerate launch`
        torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count())
    dtype = getattr(torch, args.dtype) if args.dtype else None
    pipe = load_pipeline(
        name, device=args.device, dtype=dtype, offload=args.offload, adapter=getattr(args, "adapter", None)
    )
    if getattr(args, "warp", None):
        pipe.load_warp(args.warp)
    for lora in getattr(args, "lora", ()):
        role, source, strength = parse_lora(lora)
        if role in ("coarse", "fine") and _warps_all(args, pipe):
            raise ValueError(f"Warped in-betweens use no {role} UNet, so its LoRA would do nothing.")
        pipe.load_role_lora(role, source, strength)
    if args.compile:
        pipe.compile_blocks()
    return pipe


def load_warp(args: argparse.Namespace) -> WarpModel:
    """The warp network alone, on the device and in the dtype that the arguments ask for."""
    import_libraries("..pipelines.bundle", ("diffusers",))

    import torch

    from ..devices import best_dtype, find_device
    from ..engine.warp import WarpModel
    from ..pipelines.bundle import default_warp

    device = find_device(args.device)
    warp = WarpModel.from_pretrained(args.warp, use_safetensors=True) if args.warp else default_warp()
    return warp.copy_to(device, getattr(torch, args.dtype) if args.dtype else best_dtype(device))


def parse_lora(text: str) -> tuple[str, str, float]:
    """The role, the file or Hub id, and the strength in `[ROLE=]LORA[:STRENGTH]`."""
    found = re.fullmatch(r"(?:(key|coarse|fine|next_key)=)?(.*?)(?::(-?\d*\.?\d+))?", text, re.DOTALL)
    assert found  # Every part is optional.
    return found[1] or "key", found[2], float(found[3] or 1)


def _warps_all(args: argparse.Namespace, pipe: Any) -> bool:
    return "in_betweens" in args and (args.in_betweens or pipe.sampling(args.preset).in_betweens) == "warp"


def drawing_options(args: argparse.Namespace, offset: int = 0) -> dict[str, Any]:
    """Keywords for a pipeline. Settles the seed, and prints it."""
    import torch

    seed = secrets.randbelow(2**31) if args.seed is None else args.seed + offset
    print(f"seed {seed}", flush=True)
    return {
        "generator": torch.Generator().manual_seed(seed),
        "preset": args.preset,
        "interpolation_steps": args.window_steps,
    }


def slug(text: str) -> str:
    return "-".join(re.findall(r"\w+", text.lower())).encode()[:60].decode(errors="ignore").strip("-") or "video"


def choose_output(args: argparse.Namespace, title: str, inputs: Iterable[Path | None]) -> Path:
    """The file to write, checked before any work starts."""
    from ..media.write import check_destination

    output = args.output or free_name(args, f"{slug(title)}.mp4")
    check_not_input(output, inputs)
    check_destination(output, args.fps, args.overwrite)
    return output


def free_name(args: argparse.Namespace, name: str) -> Path:
    """A name like `name` in the working directory, which no other command can take until this one ends."""
    from ..media.files import claim_free_name
    from ..media.write import check_free

    check_free(Path(name), overwrite=True)
    return args.until_exit.enter_context(claim_free_name(Path(name)))


def check_not_input(output: Path, inputs: Iterable[Path | None]) -> None:
    for source in inputs:
        if not source or not output.exists():
            continue
        if any(map(output.samefile, (source, *source.resolve().parents))) or source.samefile(output.parent):
            raise ValueError(f"{output} would replace the input {source}, and an input is never overwritten.")


def load_for_footage(args: argparse.Namespace) -> Any:
    """The pipeline for `args.video`. Unless its frames are only warped, they get the checkpoint's size."""
    from ..media.read import read_video

    pipe = load(args)
    if args.in_betweens != "warp":
        say_fit(args.video, next(read_video(args.video)).size, pipe.grid_config.size)
    return pipe


def say_fit(name: Path, own_size: tuple[int, int], size: tuple[int, int]) -> None:
    """One line, if a picture or a clip is cropped or shrunk to `size`."""
    from ..media.images import FitWarning, describe_fit

    warnings.simplefilter("ignore", FitWarning)  # The pipeline's own line, which cannot name the file.
    if line := describe_fit(name, own_size, size):
        print(line, flush=True)


def save(
    frames: Iterable[Any],
    output: Path,
    fps: float | Fraction,
    overwrite: bool,
    sound: Path | None = None,
    stretch: float = 1,
) -> None:
    from ..media.write import write_video

    try:
        written = write_video(frames, output, fps, overwrite, sound=sound, stretch=stretch)
    except BaseException as error:
        with suppress(OSError):  # The terminal may be gone.
            for note in getattr(error, "__notes__", ()):
                print(note, flush=True)
        raise
    print(written, flush=True)
