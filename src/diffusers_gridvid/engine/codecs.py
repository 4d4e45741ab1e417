"""How frames become cells, and cells a UNet's inputs. Training and inference both build conditions here."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion_instruct_pix2pix import retrieve_latents

from ..grid.layout import Layout, prefill, whiten
from .settings import GridConfig

Cells = Sequence[torch.Tensor]
MaskedCells = Sequence[torch.Tensor | None]


def check_finite(tensor: torch.Tensor, network: str) -> torch.Tensor:
    if not tensor.isfinite().all():
        raise FloatingPointError(
            f"The {network} produced NaN or infinite values. Load the model with dtype=torch.float32 (--dtype "
            "float32) or bfloat16, or lower the guidance. If float32 fails too, the weights are damaged."
        )
    return tensor


class Codec:
    """The `fast` recipe: a cell is one frame's scaled latent, `(B, C, h, w)`, and a grid is cells side by side.

    Pixels run from -1 to 1. Everything is float32 outside the networks.
    """

    def __init__(self, vae: Any, config: GridConfig, device: torch.device) -> None:
        self.vae, self.config, self.device = vae, config, device
        self._dtype, self._scale = vae.dtype, vae.config.scaling_factor
        factor = 2 ** (len(vae.config.block_out_channels) - 1)
        height, width = config.canvas
        tile = factor * (config.side if config.recipe == "fast" else 1)
        if height % tile or width % tile:
            raise ValueError(f"Frames of {config.width}x{config.height} do not fit this VAE's {factor}-pixel latents.")
        self.grid_shape = (vae.config.latent_channels, height // factor, width // factor)
        self.layout = Layout(config.side, config.height // factor, config.width // factor)

    def encode(self, pixels: torch.Tensor) -> torch.Tensor:
        pixels = pixels.to(self.device, self._dtype, memory_format=torch.channels_last)
        return retrieve_latents(self.vae.encode(pixels), sample_mode="argmax").float() * self._scale

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        latents = (latents / self._scale).to(self.device, self._dtype, memory_format=torch.channels_last)
        return check_finite(self.vae.decode(latents).sample.float(), "VAE").clamp(-1, 1)

    def to_cell(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.encode(pixels)

    def to_pixels(self, cell: torch.Tensor, frame: int = 0) -> torch.Tensor:
        return self.decode(cell)

    def to_grid(self, cells: Cells) -> torch.Tensor:
        """The latents that a UNet denoises."""
        return self.layout.pack(cells)

    def from_grid(self, latents: torch.Tensor) -> list[torch.Tensor]:
        return self.layout.unpack(latents)

    def condition(self, cells: MaskedCells, previous: Cells) -> torch.Tensor:
        """A window's eight extra channels: the masked grid, then the previous grid or zeros."""
        masked = self._condition_grid(self._mask(cells, previous))
        shown = self._condition_grid(previous) if previous else torch.zeros_like(masked)
        return torch.cat([masked, shown], dim=1)

    def hold(self, cells: MaskedCells) -> tuple[torch.Tensor, torch.Tensor]:
        """A key grid with its known cells clean, and the mask that is true on them."""
        like = next(cell for cell in cells if cell is not None)
        clean = self.layout.pack([torch.zeros_like(like) if cell is None else cell for cell in cells])
        return clean, self.layout.pack([torch.full_like(like[:, :1], cell is not None) for cell in cells]).bool()

    def _mask(self, cells: MaskedCells, previous: Cells) -> Cells:
        return prefill(cells)

    def _condition_grid(self, cells: Cells) -> torch.Tensor:
        return self.to_grid(cells)


class PaperCodec(Codec):
    """The `paper` recipe: a cell is a frame's pixels, and grids pass through the VAE whole, gutters and all."""

    def to_cell(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels.to(self.device)

    def to_pixels(self, cell: torch.Tensor, frame: int = 0) -> torch.Tensor:
        return cell

    def to_grid(self, cells: Cells) -> torch.Tensor:
        return self.encode(self.config.layout.pack(cells))

    def from_grid(self, latents: torch.Tensor) -> list[torch.Tensor]:
        return self.config.layout.unpack(self.decode(latents))

    def _mask(self, cells: MaskedCells, previous: Cells) -> Cells:
        # A next key grid knows no cell, so its masked grid is one constant image.
        return whiten(cells, next(cell for cell in (*cells, *previous) if cell is not None))

    def _condition_grid(self, cells: Cells) -> torch.Tensor:
        return self.to_grid(cells) / self._scale  # InstructPix2Pix takes its conditions unscaled.


def make_codec(vae: Any, config: GridConfig, device: torch.device) -> Codec:
    return (PaperCodec if config.recipe == "paper" else Codec)(vae, config, device)


def round_trip_psnr(canvas: Codec, pixels: torch.Tensor) -> float:
    """Of the image that the VAE reconstructs worst."""
    error = (canvas.decode(canvas.encode(pixels)) - pixels.to(canvas.device)) / 2
    return -10 * error.square().mean((1, 2, 3)).max().log10().item()
