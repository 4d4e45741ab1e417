"""Turns a tab's form into an order to draw, or into a refusal that names the control and says what to do."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ...media.images import describe_fit, fit_frame
from ...media.read import read_image, read_video
from ..serving import MAX_PROMPT_LENGTH, MAX_SEED, MAX_SERVED_FRAMES

UPLOADS = {"image": "First frame", "last_image": "Last frame", "video": "Clip to continue"}
"""The pipeline's arguments, and their controls."""
MAX_CLIP_PIXELS = 4096 * 2160
OTHER_MODELS = "For other subjects, start the demo with --model and a Stable Diffusion checkpoint, or one you trained."
_EDITOR_STEPS = 20


class Refusal(Exception):
    """Its text is for the visitor, and starts with a control's label."""


@dataclass(frozen=True)
class Order:
    """One call of the pipeline. It is plain data, since ZeroGPU draws in another process."""

    method: str
    arguments: dict[str, Any]
    total: int
    fps: float | Fraction
    seed: int = 0
    notes: list[str] = field(default_factory=list)
    clip: str | None = None
    """The file that is slowed or edited. Its sound is kept."""


@contextmanager
def refusing(text: str) -> Iterator[None]:
    """The libraries' own words name arguments, networks and paths on the server."""
    try:
        yield
    except ValueError as error:
        raise Refusal(text) from error


def order_video(
    pipe: Any,
    prompt: str,
    count: int,
    seed: str = "",
    *,
    loop: bool = False,
    camera: list[str] | None = None,
    speed: float = 1,
    **uploads: str | None,
) -> Order:
    """`uploads` are files for the keys of `UPLOADS`. `count` new frames follow a clip."""
    files = {name: file for name, file in uploads.items() if file}
    _check_text("Prompt", prompt, "say what your upload shows, and how it moves" if files else "describe a video")
    if {"image", "video"} <= files.keys():
        raise Refusal("First frame: a video starts from a picture or from a clip. Remove one of the two.")
    if loop and "last_image" in files:
        raise Refusal("Loop: a loop ends on its first frame. Untick it, or remove the Last frame.")
    least = 4 if loop or "last_image" in files else 1
    if not isinstance(count, int) or not least <= count <= MAX_SERVED_FRAMES:
        raise Refusal(f"Frames: choose a whole number from {least} to {MAX_SERVED_FRAMES}.")

    number, grid = _read_seed(seed), pipe.grid_config
    notes = [f"Seed {number}.", *_describe_prompt(pipe, prompt, None if files else number)]
    arguments: dict[str, Any] = {"prompt": prompt, "loop": loop, "camera": _read_camera(camera, speed)}
    for name, file in files.items():
        frames = _read_clip(UPLOADS[name], file, grid.fps) if name == "video" else iter([_read_picture(name, file)])
        first = next(frames)
        fitted = [fit_frame(first, grid.size), *(fit_frame(frame, grid.size) for frame in frames)]
        arguments[name] = fitted if name == "video" else fitted[0]
        notes += filter(None, [describe_fit(UPLOADS[name], first.size, grid.size)])
    if given := len(arguments.get("video", ())):
        notes.append(f"Your clip gives the first {given} frames, and {count} new ones follow.")
    if files:
        notes.append("If the prompt names something that your upload does not show, one turns into the other.")
    return Order("stream", {**arguments, "num_frames": given + count}, given + count, grid.fps, number, notes)


def order_slow_motion(pipe: Any, clip: str | None, factor: int) -> Order:
    count, rate = _measure_clip(clip)
    if count < 2:
        raise Refusal("Clip: this is a single picture. Upload a video with at least two frames.")
    return Order("stream_interpolate", {"factor": factor}, (count - 1) * factor + 1, rate, clip=clip)


def order_edit(pipe: Any, clip: str | None, instruction: str, seed: str = "") -> Order:
    _check_text("Instruction", instruction, "say what to change")
    number, (count, rate) = _read_seed(seed), _measure_clip(clip)
    arguments = {"instruction": instruction, "editor_kwargs": {"num_inference_steps": _EDITOR_STEPS}}
    return Order("stream_edit", arguments, count, rate, number, [f"Seed {number}."], clip)


def _check_text(label: str, text: str | None, advice: str) -> None:
    if not text or not text.strip():
        raise Refusal(f"{label}: {advice}.")
    if len(text) > MAX_PROMPT_LENGTH:
        raise Refusal(f"{label}: shorten it to {MAX_PROMPT_LENGTH:,} characters.")


def _read_seed(text: str | None) -> int:
    if not (text := (text or "").strip()):
        return secrets.randbelow(MAX_SEED)
    if not text.isdecimal() or len(text) > len(str(MAX_SEED)) or int(text) > MAX_SEED:
        raise Refusal(f"Seed: type a whole number from 0 to {MAX_SEED}, or leave it empty for a random one.")
    return int(text)


def _read_camera(moves: list[str] | None, speed: float) -> str | None:
    if moves is None:
        return None
    if len({move.split()[0] for move in moves}) < len(moves):
        raise Refusal("Camera: two of the moves are opposites. Tick at most one pan, one tilt and one zoom.")
    return ", ".join(f"{move} {speed:g}" for move in moves) or "still"


def _describe_prompt(pipe: Any, prompt: str, seed: int | None) -> list[str]:
    """What a closed-domain model makes of `prompt`. Without an upload, `seed` picks what the prompt leaves out."""
    if not pipe.domain:
        return []
    with refusing(f"Prompt: name one of this model's subjects: {', '.join(pipe.domain.subjects)}. {OTHER_MODELS}"):
        reading = pipe.read_prompt(prompt, None if seed is None else torch.Generator().manual_seed(seed))
    if reading is None:
        return []
    unknown = ", ".join(f"“{words}”" for words in reading.unknown_words)
    return [f"Drawn as “{reading.caption}”.", *[f"This model cannot draw {unknown}. {OTHER_MODELS}"] * bool(unknown)]


def _read_picture(name: str, file: str) -> Image.Image:
    with refusing(f"{UPLOADS[name]}: this file is damaged, or is not a picture. Upload a PNG, JPEG or WebP."):
        return read_image(Path(file))


def _read_clip(label: str, file: str, fps: float | None = None) -> Iterator[Image.Image]:
    with refusing(f"{label}: this file is damaged, or is not a video. Upload an MP4, MOV, WebM or GIF."):
        video = read_video(file, fps)
        for number, frame in enumerate(video):
            if frame.width * frame.height > MAX_CLIP_PIXELS:
                raise Refusal(f"{label}: it is {frame.width}x{frame.height}. Upload one of at most 4K.")
            if number == MAX_SERVED_FRAMES:
                raise Refusal(f"{label}: it is too long. Trim it to {int(number / (video.fps or 1))} seconds.")
            yield frame


def _measure_clip(file: str | None) -> tuple[int, Fraction]:
    """Its frames and its rate. It is read through, so that damage shows before anything is drawn."""
    if not file:
        raise Refusal("Clip: upload a video, or pick an example.")
    count = sum(1 for _ in _read_clip("Clip", file))
    return count, read_video(file).rate or Fraction(12)
