"""Readies whichever scheduler the user has set for one grid."""

import copy

import torch
from diffusers import SchedulerMixin
from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import retrieve_timesteps


def start_scheduler(
    scheduler: SchedulerMixin,
    steps: int,
    device: torch.device,
    timesteps: list[int] | None = None,
    sigmas: list[float] | None = None,
) -> SchedulerMixin:
    """A private copy with its timesteps set, so that streams that run side by side share no state."""
    scheduler = copy.deepcopy(scheduler)
    if scheduler.config.get("clip_sample"):
        # The default of DDIM and DDPM, which is for pixels. Stable Diffusion's own pipeline turns it off too.
        scheduler.register_to_config(clip_sample=False)
    retrieve_timesteps(scheduler, steps, device, timesteps, sigmas)
    return scheduler
