"""`gridvid train --dry-run`: what a run would use and cost, without doing it."""

import random
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import psutil
import torch
from accelerate import Accelerator
from PIL import Image
from tqdm.auto import tqdm

from ..data.cache import read_shots
from ..data.clip import Clip, Rejection
from ..data.prepare import shortfall, too_short
from ..engine.frames import stack_frames
from ..media.files import replacing
from ..media.read import VideoError
from ..media.sheets import contact_sheet
from .examples import Pattern, patterns_by_network
from .run import Run
from .setup import Setup

_SHEET_ROWS = 3  # For each network.


def dry_run(setup: Setup, sheet: Path, accelerator: Accelerator) -> None:
    """Decodes every clip, then times a real pass of each network on a few of them in a temporary folder."""
    grid = setup.grid
    patterns = {name: listed[0] for name, listed in patterns_by_network(setup.recipe).items()}
    spans = setup.spans
    usable, totals, rows, trial = Counter[str](), Counter[str](), [], list[Clip]()
    began = time.perf_counter()
    for clip in tqdm(setup.clips(), "reading", unit=" clips", mininterval=1):
        try:
            if isinstance(clip, Rejection):
                raise VideoError(clip.name, clip.reason)
            lengths = [sum(1 for _ in shot) for shot in read_shots(clip, grid.size, grid.fps)]
        except VideoError as error:
            tqdm.write(f"Rejected {clip.name}: {error.reason}")
            totals["rejected"] += 1
            continue
        totals.update(clips=1, shots=len(lengths), frames=sum(lengths))
        if short := shortfall(clip, lengths, spans, grid.fps):
            tqdm.write(short)
        served = [
            name for name, p in patterns.items() if p.span.met_by(max(lengths), clip.spacing, clip.opens, clip.only)
        ]
        if wanted := [name for name in served if usable[name] < _SHEET_ROWS]:
            frames = _longest_shot(setup, clip, lengths)
            rows += [(f"{name}: {clip.caption}", _example(clip, frames, patterns[name])) for name in wanted]
            trial.append(_held(clip, frames))
        usable.update(served)
    reading = time.perf_counter() - began
    if not totals["clips"]:
        raise ValueError(f"There is no usable clip: {totals['rejected']} were rejected, each for the reason above.")

    print(f"\n{totals['clips']:,} usable clips, {totals['rejected']:,} rejected.")
    print(
        f"{totals['shots']:,} shots and {totals['frames']:,} frames of {grid.width}x{grid.height} at {grid.fps:g} fps."
    )
    for name, pattern in patterns.items():
        print(f"  {name}: {usable[name]:,} clips" if usable[name] else f"  {too_short(name, pattern.span, grid.fps)}")
    if rows:
        with replacing(sheet) as draft:
            contact_sheet(sorted(rows, key=lambda row: row[0])).save(draft)
        print(f"Training examples: {sheet}")
    if all(usable[name] for name in patterns):
        _estimate(replace(setup, clips=lambda: trial), totals["frames"], reading, accelerator)


def _longest_shot(setup: Setup, clip: Clip, lengths: list[int]) -> list[Image.Image]:
    """Its start: enough for any example."""
    grid = setup.grid
    shot = next(islice(read_shots(clip, grid.size, grid.fps), lengths.index(max(lengths)), None))
    return list(islice(shot, 2 * grid.cells * grid.stride))


def _held(clip: Clip, frames: list[Image.Image]) -> Clip:
    return replace(clip, read=lambda fps: frames, may_cut=False)


def _example(clip: Clip, frames: list[Image.Image], pattern: Pattern) -> list[Image.Image]:
    offsets = [frame // clip.spacing for frame in pattern.step.frames]
    start = random.Random(clip.name).randrange(len(frames) - offsets[-1]) if clip.opens == "anywhere" else 0
    return [frames[start + offset] for offset in offsets]


def _estimate(setup: Setup, frames: int, reading: float, accelerator: Accelerator) -> None:
    grid, cuda, process = setup.grid, accelerator.device.type == "cuda", psutil.Process()
    seconds, disk, memory = {"reading clips": reading}, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        run = Run(setup, Path(folder), accelerator)
        for trainer in run.trainers():
            batches = trainer.draw(0)[:1]
            for _ in range(2):  # The first pass allocates and tunes.
                began = time.perf_counter()
                trainer.advance(batches)
            seconds[trainer.path.stem] = (time.perf_counter() - began) * trainer.passes * trainer.stage.steps
            trained = sum(weight.numel() for weight in trainer.weights.values())
            disk += 4 * (4 * trained + sum(weight.numel() for weight in trainer.task.parameters()))
            memory = max(memory, torch.cuda.max_memory_allocated() if cuda else process.memory_info().rss)
            del trainer
        pixels = stack_frames(list(next(iter(setup.clips())).read(grid.fps))[:4])  # type: ignore[union-attr]
        began = time.perf_counter()
        stored = run.data.training.cache.encode(pixels)
        seconds["encoding"] = (time.perf_counter() - began) / len(pixels) * frames
    disk += frames * (stored[0].nbytes + pixels[0].nbytes * setup.builds_base)
    print(f"Estimates, from one timed pass of each network on this {accelerator.device.type} device:")
    print(f"  disk: {disk / 1e9:.2f} GB for the cache, the training state and the checkpoint")
    print(f"  memory: {memory / 1e9:.1f} GB")
    parts = ", ".join(f"{name} {tqdm.format_interval(value)}" for name, value in seconds.items())
    print(f"  time: {tqdm.format_interval(sum(seconds.values()))} ({parts})")
