"""Where to run, and in which precision."""

import torch


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 is much faster on the CPUs that have it, and much slower on the rest."""
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def find_device(name: str | torch.device | None) -> torch.device:
    """The one that is named, or else the best."""
    try:
        return torch.empty(0, device=name or best_device()).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"There is no device {name!r} here.") from error
