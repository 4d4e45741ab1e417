"""Each clip's frames or latents, computed once and kept on disk."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file

from ..engine.frames import stack_frames
from ..media.cuts import mark_cuts, split_at
from ..media.files import replacing
from ..media.images import fit_frame
from .clip import Clip

CACHE_FORMAT = 1
MAX_SHOT_FRAMES = 600  # Longer shots are split, which bounds memory whatever the clip's length.
_ENCODE_BATCH = 12


def read_shots(clip: Clip, size: tuple[int, int], fps: float) -> Iterator[Iterator[Image.Image]]:
    """The clip's frames at `size` and `fps`, in runs that hold no scene cut."""
    frames = (fit_frame(frame, size) for frame in clip.read(fps))
    for shot in split_at(mark_cuts(frames)) if clip.may_cut else [frames]:
        yield from split_at((frame, index % MAX_SHOT_FRAMES == 0) for index, frame in enumerate(shot))


@dataclass(frozen=True)
class FrameCache:
    """One safetensors file a shot, and one JSON file a clip that is written last and marks it as complete."""

    folder: Path
    size: tuple[int, int]
    fps: float
    encode: Callable[[torch.Tensor], torch.Tensor] = torch.Tensor.contiguous
    """From `(F, C, H, W)` in uint8 to what is stored."""
    encoder_identity: str = "pixels"

    def key(self, clip: Clip) -> str:
        facts = (CACHE_FORMAT, clip.identity, clip.spacing, self.size, float(self.fps), self.encoder_identity)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    def store(self, clip: Clip) -> list[int]:
        """The length of each of the clip's shots. Decodes and encodes the clip unless that was done before."""
        key = self.key(clip)
        manifest = self._path(key, ".json")
        if manifest.exists():
            return json.loads(manifest.read_text())["shots"]
        manifest.parent.mkdir(parents=True, exist_ok=True)
        lengths = []
        for number, shot in enumerate(read_shots(clip, self.size, self.fps)):
            parts = [self.encode(stack_frames(frames)) for frames in batched(shot, _ENCODE_BATCH, strict=False)]
            with replacing(self._path(key, f"-{number}.safetensors")) as draft:
                save_file({"cells": torch.cat(parts).contiguous()}, draft)
            lengths.append(sum(map(len, parts)))
        with replacing(manifest) as draft:
            draft.write_text(json.dumps({"format": CACHE_FORMAT, "shots": lengths}))
        return lengths

    def read(self, key: str, shot: int, indices: Sequence[int]) -> torch.Tensor:
        with safe_open(self._path(key, f"-{shot}.safetensors"), "pt") as file:
            stored = file.get_slice("cells")
            cells = torch.stack([stored[index] for index in indices])
        return cells.float() if cells.is_floating_point() else cells

    def _path(self, key: str, ending: str) -> Path:
        return self.folder / key[:2] / f"{key}{ending}"
