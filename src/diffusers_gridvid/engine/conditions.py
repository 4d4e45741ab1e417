"""What a UNet is shown beside its noisy latents. Training and inference both turn it into arguments here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..grid.steps import Step


class Text(NamedTuple):
    """Encoded prompts."""

    states: torch.Tensor
    pooled: torch.Tensor | None = None
    """SDXL only."""

    @classmethod
    def join(cls, texts: Sequence["Text"]) -> "Text":
        pooled = [text.pooled for text in texts if text.pooled is not None]
        return cls(torch.cat([text.states for text in texts]), torch.cat(pooled) if pooled else None)

    def repeat(self, times: int) -> "Text":
        """Each prompt `times` in a row."""
        pooled = None if self.pooled is None else self.pooled.repeat_interleave(times, dim=0)
        return Text(self.states.repeat_interleave(times, dim=0), pooled)


class Conditions(NamedTuple):
    """What a batch of grids knows of other frames."""

    held: torch.Tensor | None = None
    """The mask of where the UNet sees `clean` latents in place of noisy ones."""
    clean: torch.Tensor | None = None
    channels: torch.Tensor | None = None
    """They follow the noisy latents."""
    labels: torch.Tensor | None = None

    def tile(self, times: int) -> "Conditions":
        """The whole batch `times` over."""
        return Conditions(*(None if part is None else torch.cat([part] * times) for part in self))

    def drop_channels(self, dropped: torch.Tensor) -> "Conditions":
        """Zeros for the grids that `dropped` marks, as image guidance needs."""
        if self.channels is None:
            return self
        return self._replace(channels=self.channels.masked_fill(dropped.view(-1, 1, 1, 1), 0))


def known_cells(steps: Sequence[Step], device: torch.device) -> torch.Tensor:
    """`(N, B)`, for one step a grid."""
    cells = range(len(steps[0].frames))
    return torch.tensor([[cell in step.known for step in steps] for cell in cells], device=device)


def unet_arguments(
    noisy: torch.Tensor, text: Text, conditions: Conditions, factor: int, dtype: torch.dtype
) -> dict[str, Any]:
    """All but the timestep. `factor` is the pixels along a latent's side."""
    sample = noisy
    if conditions.held is not None and conditions.clean is not None:
        sample = torch.where(conditions.held, conditions.clean, sample)
    if conditions.channels is not None:
        sample = torch.cat([sample, conditions.channels], dim=1)
    added = {}
    if text.pooled is not None:
        size = [side * factor for side in noisy.shape[2:]]
        sizes = noisy.new_tensor([*size, 0, 0, *size]).expand(len(noisy), -1)  # Original, crop corner, target.
        added = {"text_embeds": text.pooled.to(dtype), "time_ids": sizes.to(dtype)}
    return {
        "sample": sample.to(dtype, memory_format=torch.channels_last),
        "encoder_hidden_states": text.states.to(dtype),
        "added_cond_kwargs": added,
        "class_labels": conditions.labels,
    }
