"""Loading any checkpoint with the class, device and dtype that suit it."""

from pathlib import Path

import torch
from diffusers import ControlNetModel, DiffusionPipeline
from safetensors import safe_open

from .attention import tile_attention
from .devices import best_dtype, find_device
from .locate import locate, no_model
from .pipelines.parts import safetensors_only
from .pipelines.sd import GridText2VideoPipeline
from .pipelines.sdxl import GridXLText2VideoPipeline
from .pipelines.video import VideoPipeline


def load_pipeline(
    model: str | Path = "starter",
    *,
    device: str | torch.device | None = None,
    dtype: torch.dtype | dict[str, torch.dtype] | None = None,
    offload: bool = False,
) -> VideoPipeline:
    """The composite pipeline for "starter", a folder, a Hub id or a single safetensors file. No remote code runs."""
    name = locate(model)
    device = find_device(device)
    if offload and device.type == "cpu":
        raise ValueError("Offloading moves networks between the CPU and a GPU, and there is no GPU in use.")
    dtype = dtype or best_dtype(device)
    if Path(name).is_file():
        pipe = _load_single_file(Path(name), dtype["default"] if isinstance(dtype, dict) else dtype)
    else:
        try:
            index = DiffusionPipeline.load_config(name)
        except OSError as error:
            raise no_model(model) from error
        pipeline = GridXLText2VideoPipeline if "text_encoder_2" in index else GridText2VideoPipeline
        pipe = pipeline.from_pretrained(name, dtype=dtype)
    if (device.type, dtype) == ("cpu", torch.bfloat16):
        for unet in pipe.unets:
            tile_attention(unet)
    if offload:
        pipe.enable_model_cpu_offload(device=device)
        return pipe
    return pipe.to(device, silence_dtype_warnings=True)


def attach_add_ons(pipe: VideoPipeline, ip_adapter: Path | None, controlnet: str | None) -> None:
    if ip_adapter:
        pipe.load_ip_adapter(str(Path(safetensors_only(ip_adapter)).parent), subfolder="", weight_name=ip_adapter.name)
    if controlnet:
        model = ControlNetModel.from_pretrained(controlnet, dtype=pipe.unet.dtype, use_safetensors=True)
        pipe.register_modules(controlnet=model.to(pipe.device))
    pipe.maybe_free_model_hooks()  # With offloading, this gives the new components their hooks.


def _load_single_file(file: Path, dtype: torch.dtype) -> VideoPipeline:
    with safe_open(safetensors_only(file), "pt") as tensors:
        xl = any(key.startswith("conditioner.embedders.1.") for key in tensors.keys())  # noqa: SIM118 (not a dict)
    return (GridXLText2VideoPipeline if xl else GridText2VideoPipeline).from_single_file(file, dtype=dtype)
