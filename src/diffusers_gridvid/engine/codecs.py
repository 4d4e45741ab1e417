"""How frames become cells, and cells the latents that a UNet sees.

Pixels run from -1 to 1, and everything is float32 outside the networks. A grid's cells are `(N, B, C, h, w)`, and
which of them are known is `(N, B)`.
"""

from typing import TYPE_CHECKING

import torch

from ..grid.layout import Layout, prefill, whiten
from .upsampling import folded_upsampling

if TYPE_CHECKING:  # It brings transformers' models with it, which commands that only warp should not wait for.
    from diffusers import AutoencoderKL


def check_finite(tensor: torch.Tensor, network: str) -> torch.Tensor:
    if not tensor.isfinite().all():
        raise FloatingPointError(
            f"The {network} produced NaN or infinite values. Load the model with dtype=torch.float32 (--dtype "
            "float32) or bfloat16, or lower the guidance. If float32 fails too, the weights are damaged."
        )
    return tensor


def latent_factor(vae: "AutoencoderKL") -> int:
    """Pixels along the side of one latent."""
    return 2 ** (len(vae.config.block_out_channels) - 1)


class Codec:
    """A cell is one frame's scaled latent, and a grid is cells side by side. `layout` is the grid's, in pixels."""

    cells_are_latents = True

    def __init__(self, vae: "AutoencoderKL", layout: Layout, device: torch.device) -> None:
        self.vae, self.layout, self.device = vae, layout, device
        self.factor = factor = latent_factor(vae)
        self._dtype, self._scale = vae.dtype, vae.config.scaling_factor
        encoded = (layout.height, layout.width) if self.cells_are_latents else layout.canvas
        if any(side % factor for side in encoded):
            raise ValueError(
                f"Frames of {layout.width}x{layout.height} do not fit this VAE: width and height must be multiples of "
                f"{factor}."
            )
        self.grid_shape = (vae.config.latent_channels, layout.canvas[0] // factor, layout.canvas[1] // factor)
        self._latent_layout = Layout(layout.side, layout.height // factor, layout.width // factor)

    def encode(self, pixels: torch.Tensor) -> torch.Tensor:
        pixels = pixels.to(self.device, self._dtype, memory_format=torch.channels_last)
        encoded = self.vae.encode(pixels)  # A tiny autoencoder gives latents, and no distribution.
        return (encoded.latents if hasattr(encoded, "latents") else encoded.latent_dist.mode()).float() * self._scale

    def decode(self, latents: torch.Tensor) -> torch.Tensor:
        latents = (latents / self._scale).to(self.device, self._dtype, memory_format=torch.channels_last)
        with folded_upsampling(self.vae):
            return check_finite(self.vae.decode(latents).sample.float(), "VAE").clamp(-1, 1)

    def to_cell(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.encode(pixels)

    def to_pixels(self, cell: torch.Tensor) -> torch.Tensor:
        return self.decode(cell)

    def to_grid(self, cells: torch.Tensor) -> torch.Tensor:
        """The latents that a UNet denoises. One cell alone is a grid too."""
        return cells[0] if len(cells) == 1 else self._latent_layout.pack(cells)

    def from_grid(self, latents: torch.Tensor) -> list[torch.Tensor]:
        return self._latent_layout.unpack(latents)

    def to_condition(self, cells: torch.Tensor) -> torch.Tensor:
        """A grid as the extra channels of an interpolation UNet."""
        return self.to_grid(cells)

    def blank_out(self, cells: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        """The cells of a masked grid."""
        return prefill(cells, known)

    def known_latents(self, known: torch.Tensor) -> torch.Tensor:
        """The mask `(B, 1, h, w)` of a grid's latents that lie in known cells."""
        size = self._latent_layout.height, self._latent_layout.width
        return self.to_grid(known[..., None, None, None].expand(-1, -1, 1, *size).float()).bool()

    def round_trip_psnr(self, pixels: torch.Tensor) -> float:
        """Of the image that the VAE reconstructs worst."""
        error = (self.decode(self.encode(pixels)) - pixels.to(self.device)) / 2
        return -10 * error.square().mean((1, 2, 3)).max().log10().item()


class PaperCodec(Codec):
    """A cell is a frame's pixels, and grids pass through the VAE whole, gutters and all."""

    cells_are_latents = False

    def to_cell(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels.to(self.device)

    def to_pixels(self, cell: torch.Tensor) -> torch.Tensor:
        return cell

    def to_grid(self, cells: torch.Tensor) -> torch.Tensor:
        return self.encode(self.layout.pack(cells))

    def from_grid(self, latents: torch.Tensor) -> list[torch.Tensor]:
        return self.layout.unpack(self.decode(latents))

    def to_condition(self, cells: torch.Tensor) -> torch.Tensor:
        return self.to_grid(cells) / self._scale  # InstructPix2Pix takes its conditions unscaled.

    def blank_out(self, cells: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        return whiten(cells, known)

    def known_latents(self, known: torch.Tensor) -> torch.Tensor:
        """None: every latent of a grid that is encoded whole depends on all its cells."""
        return known.new_zeros(known.shape[1], 1, *self.grid_shape[1:])
