"""Training a small VAE from scratch."""

import random

import torch
from diffusers import AutoencoderKL

from ...data.shots import ShotIndex, Span
from ...engine.frames import to_signal
from ..trainer import Batch, Task

_CROP = 64
_WHOLE_FRAMES_FROM = 0.9


class AutoencoderTask(Task):
    """Reconstruction from noised latents, so that the decoder forgives a UNet's small errors."""

    def __init__(self, vae: AutoencoderKL, shots: ShotIndex) -> None:
        super().__init__()
        self.vae, self.shots = vae, shots

    def draw(self, size: int, rng: random.Random, progress: float) -> Batch:
        shots = [self.shots.pick(Span(1, 1), rng) for _ in range(size)]
        frames = [self.shots.read(shot, [rng.randrange(shot.length)])[0] for shot in shots]
        # Crops are cheaper, but group norms see other statistics in them, so the stage ends on whole frames.
        if progress < _WHOLE_FRAMES_FROM:
            frames = [_busy_crop(frame, rng) for frame in frames]
        else:
            frames = frames[: (size + 1) // 2]
        pixels = to_signal(torch.stack(frames))
        generator = torch.Generator().manual_seed(rng.getrandbits(63))
        shape = (len(pixels), self.vae.config.latent_channels, pixels.shape[2] // 8, pixels.shape[3] // 8)
        levels = 0.15 * torch.rand(len(pixels), 1, 1, 1, generator=generator)
        return {"pixels": pixels, "noise": levels * torch.randn(shape, generator=generator)}

    def forward(self, pixels: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        latents = self.vae.encode(pixels).latent_dist.mean.float()
        spread, centre = torch.std_mean(latents, (0, 2, 3), keepdim=True)
        error = self.vae.decode(latents + spread * noise).sample.float() - pixels
        standard = (centre.square() + (spread - 1).square()).mean()  # Unit latents need no scaling factor.
        return error.abs().mean() + error.square().mean().sqrt() + 0.01 * standard


def _busy_crop(frame: torch.Tensor, rng: random.Random) -> torch.Tensor:
    """The most detailed of three crops. They keep to the latent lattice, as whole frames do."""
    height, width = (min(_CROP, side) for side in frame.shape[1:])
    corners = [
        (rng.randrange(0, frame.shape[1] - height + 1, 8), rng.randrange(0, frame.shape[2] - width + 1, 8))
        for _ in range(3)
    ]
    crops = [frame[:, top : top + height, left : left + width] for top, left in corners]
    return max(crops, key=lambda crop: crop.float().diff().abs().sum().item())
