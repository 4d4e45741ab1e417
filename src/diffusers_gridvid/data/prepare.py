"""From a source of clips to indexes of cached shots."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    """What training never sees: every 20th clip, up to 32, or else the ends of a few."""
    clips: int = 0
    rejected: int = 0
    trained_clips: int = 0
    """Those that are neither held back whole nor too short."""
    digest: str = ""
    """Changes with any clip or caption, and with what is held back."""

    def require(self, spans: Mapping[str, Span], fps: float) -> None:
        for name, span in spans.items():
            if not self.training.count(span):
                raise ValueError(too_short(name, span, fps))


def too_short(network: str, span: Span, fps: float) -> str:
    return (
        f"No clip can train the {network} network: it needs {frames_in(span)} frames without a scene cut, which is "
        f"{frames_in(span) / fps:.1f} s at {fps:g} fps. Use longer clips, or a higher --fps."
    )


def frames_in(span: Span) -> int:
    return (span.count - 1) * span.stride + 1


def shortfall(clip: Clip, lengths: list[int], spans: Sequence[Span], fps: float) -> str | None:
    """A line that names the clip, if it is too short for every one of `spans` that shows motion."""
    moving = [span for span in spans if span.count > 1]
    if not moving or any(span.met_by(max(lengths), clip.spacing, clip.opens, clip.only) for span in moving):
        return None
    return (
        f"{clip.name} is too short to train any video network: it has {max(lengths)} frame(s) without a scene cut at "
        f"{fps:g} fps, and the least of use is {min(map(frames_in, moving))}."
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
    spans: Sequence[Span] = (),
    keep: int | None = None,
) -> Prepared:
    """Cache each clip's latents, or its pixels if `vae` is `None`. A clip that cannot be used is named and skipped.

    Args:
        spans: All that training will ask for. A clip that meets none is named.
        keep: With too few clips to hold one back, hold back the ends of shots, but leave each this many frames.
    """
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

    prepared, digest = Prepared(ShotIndex(cache, rank, ranks), ShotIndex(cache)), hashlib.sha256()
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
            digest.update(ascii((clip.identity, clip.caption)).encode())
            short = shortfall(clip, lengths, spans, grid.fps)
            prepared.trained_clips += not (held or short)
            if short and not quiet:
                tqdm.write(short)
    if not prepared.clips:
        raise ValueError(f"There is no usable clip: {prepared.rejected} were rejected, each for the reason above.")
    if keep and prepared.clips < HOLD_BACK_EVERY:
        prepared.training.give_endings(prepared.held_back, keep)
        digest.update(f"held back {prepared.held_back.count(Span(1, 1))}".encode())
    prepared.digest = digest.hexdigest()
    return prepared


def _store(cache: FrameCache, clip: Clip | Rejection) -> list[int] | Rejection:
    try:
        return clip if isinstance(clip, Rejection) else cache.store(clip)
    except VideoError as error:
        return Rejection(clip.name, error.reason)
