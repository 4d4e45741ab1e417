"""Readies whichever scheduler the user has set for one grid."""

import copy

import torch
from diffusers import SchedulerMixin
from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import retrieve_timesteps

_PURE_NOISE_SIGMA = 1000  # Stable Diffusion's schedule starts at 15, and a cosine one at 20,000.
_SCHEDULER_ADVICE = "Use DDIM, DPM-Solver, Euler or UniPC."


def start_scheduler(
    scheduler: SchedulerMixin,
    steps: int,
    device: torch.device,
    timesteps: list[int] | None = None,
    sigmas: list[float] | None = None,
) -> SchedulerMixin:
    """A private copy with its timesteps set, so that streams that run side by side share no state."""
    scheduler, name = copy.deepcopy(scheduler), type(scheduler).__name__
    if not hasattr(scheduler, "alphas_cumprod"):
        raise ValueError(f"{name} is for models that are trained on another kind of noise. {_SCHEDULER_ADVICE}")
    if scheduler.config.get("clip_sample"):
        # The default of DDIM and DDPM, which is for pixels. Stable Diffusion's own pipeline turns it off too.
        scheduler.register_to_config(clip_sample=False)
    retrieve_timesteps(scheduler, steps, device, timesteps, sigmas)
    if scheduler.order > 1 and scheduler.init_noise_sigma > _PURE_NOISE_SIGMA:
        raise ValueError(f"{name} overshoots on this checkpoint, which starts from pure noise. {_SCHEDULER_ADVICE}")
    return scheduler


def go_to_step(scheduler: SchedulerMixin, index: int) -> None:
    """A scheduler that counts its steps would look its place up by timestep, and Karras sigmas can repeat one."""
    if hasattr(scheduler, "set_begin_index"):
        scheduler.set_begin_index(index)
        scheduler._step_index = None
