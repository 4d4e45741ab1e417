"""`generate --prompts`: one video a prompt, in a folder that reruns and other processes can share.

A video's name comes from its prompt alone, and it gets that name only once whole. Its comment tag records the settings
that drew it, so the record can neither be lost nor outlive the video.
"""

import argparse
import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from . import shared

RECORD_FORMAT = 1
_RECORD_KEY = "diffusers-gridvid"
# Every other argument counts as a setting, so that a new one cannot be forgotten.
_NOT_SETTINGS = {"command", "run", "until_exit", "prompts", "output", "overwrite", "device", "offload", "compile"}
_MAY_NAME_FILES = {"model", "adapter", "controlnet", "lora"}


class Video(NamedTuple):
    path: Path
    prompt: str
    repeat: int
    """How often the prompt came before."""


Draw = Callable[[str, int], tuple[Iterable[Any], float]]
"""From a prompt and its repeat to the frames and their rate."""


def draw_all(args: argparse.Namespace, inputs: list[Path | None], start: Callable[[list[str]], Draw]) -> None:
    """Draw the videos that are missing. `start` gets their prompts, and is called only if there are any."""
    from ..media.files import BusyError, claim, sweep
    from ..media.write import check_free

    folder = args.output or Path(f"{args.prompts.stem}-videos")
    if folder.is_file():
        raise ValueError(f"With --prompts, -o names a folder, but {folder} is a file.")
    # `accelerate launch` starts one process a GPU, and numbers them.
    videos = _name_videos(args.prompts, folder)[int(os.getenv("RANK", "0")) :: int(os.getenv("WORLD_SIZE", "1"))]
    settings = _settings(args)
    waiting = [video for video in videos if _is_to_draw(video, settings, args.overwrite)]
    for video in waiting:
        shared.check_not_input(video.path, inputs)
    print(f"{len(waiting)} of {len(videos)} videos to draw in {folder}", flush=True)
    sweep(folder)
    if not waiting:
        return
    check_free(waiting[0].path, overwrite=True)
    draw = start([video.prompt for video in waiting])

    def finish(video: Video, wait: bool) -> bool:
        try:
            with claim(video.path, wait):
                if _is_to_draw(video, settings, args.overwrite):  # Another run may have drawn it by now.
                    _write(video, settings, *draw(video.prompt, video.repeat))
        except BusyError:
            return False
        return True

    for video in [video for video in waiting if not finish(video, wait=False)]:
        finish(video, wait=True)  # The run that had it may be killed.


def _name_videos(prompts: Path, folder: Path) -> list[Video]:
    from ..data.tables import read_prompts

    seen, videos = Counter[str](), []
    for prompt in read_prompts(prompts):
        seen[prompt] += 1
        digest = hashlib.sha256(f"{seen[prompt]} {prompt}".encode()).hexdigest()[:8]
        videos.append(Video(folder / f"{shared.slug(prompt)}-{digest}.mp4", prompt, seen[prompt] - 1))
    return videos


def _write(video: Video, settings: dict[str, str], frames: Iterable[Any], fps: float) -> None:
    from ..media.files import replacing
    from ..media.write import write_video

    record = json.dumps({_RECORD_KEY: RECORD_FORMAT, "settings": settings})
    with replacing(video.path) as draft:
        write_video(frames, draft, fps, comment=record)
        # As `evaluate` and `train` read captions. One that is there may have been corrected.
        if not (caption := video.path.with_suffix(".txt")).exists():
            with replacing(caption) as text:
                text.write_text(video.prompt, encoding="utf-8")
    print(video.path, flush=True)


def _is_to_draw(video: Video, settings: dict[str, str], overwrite: bool) -> bool:
    """False if these settings drew it. Raises where it can be neither kept nor replaced."""
    if not video.path.exists():
        return True
    recorded, caption = _recorded_settings(video.path), video.path.with_suffix(".txt")
    # Videos of 0.2.0 have no record but their captions.
    if recorded is None and not (caption.is_file() and caption.read_bytes() == video.prompt.encode()):
        raise FileExistsError(f"{video.path} was not drawn by this command. Move it, or choose another folder with -o.")
    if overwrite or recorded == settings:
        return overwrite
    if recorded is None:
        reason = "does not record the settings that drew it"
    else:
        changed = sorted({name for name, _ in recorded.items() ^ settings.items()})
        reason = f"was drawn with another {', '.join('--' + name.replace('_', '-') for name in changed)}"
    raise FileExistsError(f"{video.path} {reason}. Choose another folder with -o, or pass --overwrite to draw again.")


def _recorded_settings(path: Path) -> dict[str, str] | None:
    import av

    try:
        with av.open(str(path.absolute())) as container:
            record = json.loads(container.metadata["comment"])
        version = record[_RECORD_KEY]
    except av.FFmpegError, ValueError, KeyError, TypeError:
        return None
    if version > RECORD_FORMAT:
        raise ValueError(f"{path} was written by a newer diffusers-gridvid. Upgrade to go on with its folder.")
    return record["settings"]


def _settings(args: argparse.Namespace) -> dict[str, str]:
    """A digest of each setting that is given. A posted video then tells no paths or words of the user's."""
    from ..locate import locate

    def contents(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [contents(name, item) for item in value]
        if isinstance(value, Path):
            return _digest_files(value)
        if name in _MAY_NAME_FILES and isinstance(value, str):
            role, source, strength = shared.parse_lora(value)  # A model's name is such a source alone.
            if (path := Path(source).expanduser()).exists():
                return [role, _digest_files(path), strength]
        return value

    given = {**vars(args), "model": locate(args.model)}
    if args.adapter and Path(args.adapter).is_dir():  # Of a run's folder, only this file counts.
        given["adapter"] = str(Path(args.adapter, "adapter.safetensors"))
    return {
        name: hashlib.sha256(repr(contents(name, value)).encode()).hexdigest()[:12]
        for name, value in given.items()
        if name not in _NOT_SETTINGS and value is not None and value is not False and value != []
    }


def _digest_files(path: Path) -> list[str]:
    """Of a file or a folder. Only a checkpoint's components count, and not its card, samples or training state."""
    tops = [path]
    if (index := path / "model_index.json").is_file():
        tops = [index, *(path / name for name in json.loads(index.read_bytes()))]
    digests = []
    for file in sorted(file for top in tops for file in (top, *top.rglob("[!.]*")) if file.is_file()):
        with file.open("rb") as opened:
            digests.append(hashlib.file_digest(opened, "sha256").hexdigest())
    return digests
