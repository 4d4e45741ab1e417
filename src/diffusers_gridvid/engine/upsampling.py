"""A cheaper way through a VAE decoder's upsampling layers, with the same result.

Each doubles a picture by repeating its pixels, and then convolves it by 3x3. Every output sees only 2x2 different
inputs, so one transposed convolution with summed weights does both in 4/9 of the arithmetic.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch.nn import functional

_FEWEST_CHANNELS = 256  # In narrower layers, summing the weights costs what it saves.


@contextmanager
def folded_upsampling(vae: torch.nn.Module) -> Iterator[None]:
    """Only on a CPU, where its gain has been measured. The VAE is left as it was."""
    layers = [layer for name, layer in vae.named_modules() if name.endswith(".upsamplers.0") and _gains(layer)]
    for layer in layers:
        layer.forward = partial(_upsample, layer.conv)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _gains(layer: torch.nn.Module) -> bool:
    conv = layer.conv
    if type(conv) is not torch.nn.Conv2d or "forward" in vars(layer):  # A LoRA or a hook has wrapped it.
        return False
    return conv.weight.is_cpu and conv.in_channels >= _FEWEST_CHANNELS


def _upsample(conv: torch.nn.Conv2d, picture: torch.Tensor) -> torch.Tensor:
    taps = functional.pad(conv.weight.flip(2, 3).transpose(0, 1).float(), [1] * 4)
    rows = taps[:, :, 1:] + taps[:, :, :-1]
    kernel = (rows[..., 1:] + rows[..., :-1]).to(picture.dtype, memory_format=torch.channels_last)
    return functional.conv_transpose2d(picture, kernel, conv.bias, stride=2, padding=1)
