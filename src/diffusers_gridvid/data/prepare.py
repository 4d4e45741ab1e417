"""From a source of clips to indexes of cached shots."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import Accelerator
from diffusers import AutoencoderKL
from tqdm.auto import tqdm

from ..engine.codecs import Codec, check_finite
from ..engine.frames import to_signal
from ..engine.settings import GridConfig
from ..grid.layout import Layout
from ..media.read import VideoError
from .cache import FrameCache
from .clip import Clip, Rejection
from .shots import ShotIndex, Span

HOLD_BACK_EVERY, HOLD_BACK_MOST = 20, 32


@dataclass
class Prepared:
    training: ShotIndex
    held_back: ShotIndex
    """Every 20th clip, up to 32, which training never sees."""
    clips: int = 0
    rejected: int = 0

    def require(self, spans: Mapping[str, Span], fps: float) -> None:
        for name, span in spans.items():
            if not self.training.count(span):
                raise ValueError(too_short(name, span, fps))


def too_short(network: str, span: Span, fps: float) -> str:
    frames = (span.count - 1) * span.stride + 1
    return (
        f"No clip can train the {network} network: it needs {frames} frames without a scene cut, which is "
        f"{frames / fps:.1f} s at {fps:g} fps. Use longer clips, or a higher --fps."
    )


def latent_cache(
    folder: Path, grid: GridConfig, vae: AutoencoderKL, autocast: Callable[[], torch.autocast]
) -> FrameCache:
    codec = Codec(vae, Layout(1, grid.height, grid.width), vae.device)
    digest = hashlib.sha256(repr(vae.config.scaling_factor).encode())
    for weight in vae.state_dict().values():
        digest.update(weight.float().contiguous().numpy(force=True).tobytes())

    @torch.no_grad()
    def encode(frames: torch.Tensor) -> torch.Tensor:
        with autocast():
            return check_finite(codec.encode(to_signal(frames)), "VAE").to("cpu", torch.float16)

    return FrameCache(folder, grid.size, grid.fps, encode, digest.hexdigest())


def prepare(
    clips: Callable[[], Iterable[Clip | Rejection]],
    folder: Path,
    grid: GridConfig,
    vae: AutoencoderKL | None,
    accelerator: Accelerator,
) -> Prepared:
    """Cache each clip's latents, or its pixels if `vae` is `None`. A clip that cannot be used is named and skipped."""
    bf16 = accelerator.mixed_precision == "bf16"  # Some VAEs overflow in fp16.
    if vae is None:
        cache = FrameCache(folder, grid.size, grid.fps)
    else:
        cache = latent_cache(folder, grid, vae, lambda: torch.autocast(vae.device.type, torch.bfloat16, bf16))
    rank, ranks, quiet = accelerator.process_index, accelerator.num_processes, not accelerator.is_main_process
    if ranks > 1:  # Share out the encoding. The pass below then finds it done.
        for clip in tqdm(clips(), "encoding", unit=" clips", disable=quiet, mininterval=1):
            if zlib.crc32(clip.name.encode()) % ranks == rank:
                _store(cache, clip)
        accelerator.wait_for_everyone()

    prepared = Prepared(ShotIndex(cache, rank, ranks), ShotIndex(cache))
    for clip in tqdm(clips(), "pixels" if vae is None else "latents", unit=" clips", disable=quiet, mininterval=1):
        lengths = _store(cache, clip)
        if isinstance(lengths, Rejection):
            prepared.rejected += 1
            if not quiet:
                tqdm.write(f"Skipped {lengths.name}: {lengths.reason}")
        elif isinstance(clip, Clip):
            prepared.clips += 1
            held = prepared.clips % HOLD_BACK_EVERY == 0 and prepared.clips <= HOLD_BACK_EVERY * HOLD_BACK_MOST
            (prepared.held_back if held else prepared.training).add(clip, lengths)
    if not prepared.clips:
        raise ValueError(f"There is no usable clip: {prepared.rejected} were rejected, each for the reason above.")
    return prepared


def _store(cache: FrameCache, clip: Clip | Rejection) -> list[int] | Rejection:
    try:
        return clip if isinstance(clip, Rejection) else cache.store(clip)
    except VideoError as error:
        return Rejection(clip.name, error.reason)
