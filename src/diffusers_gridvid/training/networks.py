"""From a base's UNet to one that is ready to train, and from a stage's state to finished weights."""

from pathlib import Path

import torch
from diffusers import DDIMScheduler, SchedulerMixin, UNet2DConditionModel
from diffusers.training_utils import cast_training_params

from .config import TrainConfig
from .state import trained_weights

COMPONENTS = {"key": "unet", **{name: f"{name}_unet" for name in ("interpolation", "fine", "next_key", "turbo")}}
# A low-rank update cannot read new input channels or switch to a new objective, so these train in full.
_FULLY_TRAINED = ("conv_in", "conv_out", "class_embedding")


def window_scheduler(base: SchedulerMixin) -> DDIMScheduler:
    """v-prediction from pure noise (Lin et al., 2023), so that even one step gives a picture."""
    names = ("num_train_timesteps", "beta_start", "beta_end", "beta_schedule")
    return DDIMScheduler(
        **{name: base.config[name] for name in names},
        prediction_type="v_prediction",
        rescale_betas_zero_snr=True,
        timestep_spacing="trailing",
        clip_sample=False,
    )


def choose_trainable(unet: UNet2DConditionModel, config: TrainConfig) -> None:
    """Leave gradients on just the weights that this run trains, adding a LoRA if it asks for one."""
    widened = unet.config.in_channels > unet.config.out_channels

    def is_frozen(name: str, module: torch.nn.Module) -> bool:
        if config.freeze == "attention" or ".attentions." in name:
            return config.freeze == "attention" and ".attentions." in name
        convolution = isinstance(module, torch.nn.Conv2d) and not (widened and name == "conv_in")
        return config.freeze == "convolutions" and convolution

    modules = {name: module for name, module in unet.named_modules() if not is_frozen(name, module)}
    unet.requires_grad_(False)
    if config.lora_rank:
        from peft import LoraConfig

        layers = (name for name, module in modules.items() if isinstance(module, torch.nn.Linear | torch.nn.Conv2d))
        targets = [name for name in layers if name not in _FULLY_TRAINED]
        unet.add_adapter(LoraConfig(r=config.lora_rank, lora_alpha=config.lora_rank, target_modules=targets))
        modules = {name: module for name, module in modules.items() if name in _FULLY_TRAINED}
    for module in modules.values():
        for weight in module.parameters(recurse=False):
            weight.requires_grad_(True)
    cast_training_params(unet)
    if not unet.conv_in.weight.requires_grad:
        # On a CPU, torch 2.13 crashes in the backward pass of a channels-last group norm whose input needs no gradient.
        unet.conv_in.register_forward_hook(lambda module, inputs, output: output.requires_grad_())


def cast_frozen(unet: UNet2DConditionModel, dtype: torch.dtype) -> None:
    """Store in `dtype` the frozen weights that autocast would cast at every step anyway, and the rest in float32.

    On a CPU, autocast leaves a norm's input as it is, and a norm fails on an input that is wider than its weights.
    """
    for module in unet.modules():
        is_cast = isinstance(module, torch.nn.Linear | torch.nn.Conv2d)
        for weight in module.parameters(recurse=False):
            weight.data = weight.data.to(dtype if is_cast and not weight.requires_grad else torch.float32)


def merge_trained(unet: UNet2DConditionModel, path: Path) -> UNet2DConditionModel:
    """A stage's starting UNet, made a plain one with the weights of the state at `path`."""
    load_trained(unet, path, "unet")
    if hasattr(unet, "peft_config"):
        unet.fuse_lora()
        unet.unload_lora()
    return unet


def load_trained(module: torch.nn.Module, path: Path, attribute: str) -> None:
    """Give `module`, which its task held as `attribute`, the weights of the state at `path`, if there is one."""
    if path.exists():
        prefix = f"{attribute}."
        weights = {key.removeprefix(prefix): w for key, w in trained_weights(path).items() if key.startswith(prefix)}
        if strays := module.load_state_dict(weights, strict=False).unexpected_keys:
            raise ValueError(f"{path} does not fit this base: it has weights for {strays[0]}.")
