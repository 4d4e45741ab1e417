"""Loading any checkpoint with the class, device and dtype that suit it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from diffusers import ControlNetModel, DiffusionPipeline, UNet2DConditionModel
from safetensors import safe_open

from .attention import tile_attention
from .devices import best_dtype, find_device
from .locate import locate, no_model
from .pipelines.adapter import GridAdapter, apply_adapter
from .pipelines.parts import safetensors_only
from .pipelines.sd import GridText2VideoPipeline
from .pipelines.sdxl import GridXLText2VideoPipeline
from .pipelines.video import VideoPipeline

Dtypes = torch.dtype | dict[str, torch.dtype]


def load_pipeline(
    model: str | Path = "starter",
    *,
    device: str | torch.device | None = None,
    dtype: Dtypes | None = None,
    offload: bool = False,
    adapter: str | Path | None = None,
) -> VideoPipeline:
    """The composite pipeline for "starter", a folder, a Hub id, a single safetensors file or a snapshot.

    No remote code runs. `adapter` is for `load_grid_adapter`.
    """
    name = locate(model)
    device = find_device(device)
    if offload and device.type == "cpu":
        raise ValueError("Offloading moves networks between the CPU and a GPU, and there is no GPU in use.")
    dtype = dtype or best_dtype(device)
    pipe = _load_file(Path(name), dtype) if Path(name).is_file() else _load_folder(name, dtype)
    if adapter:
        pipe.load_grid_adapter(adapter)
    if (device.type, dtype) == ("cpu", torch.bfloat16):
        for unet in pipe.unets:
            tile_attention(unet)
    if offload:
        pipe.enable_model_cpu_offload(device=device)
        return pipe
    return pipe.to(device, silence_dtype_warnings=True)


def load_unet(model: str | Path, component: str, dtype: torch.dtype) -> UNet2DConditionModel:
    """One of a checkpoint's UNets, on the CPU, without the rest of it."""
    name = locate(model)
    if Path(name).is_file():
        return getattr(_load_file(Path(name), dtype), component)
    load = partial(UNet2DConditionModel.from_pretrained, name, subfolder=component, dtype=dtype, use_safetensors=True)
    return _load_best_variant(load, name, dtype)


def attach_add_ons(pipe: VideoPipeline, ip_adapter: Path | None, controlnet: str | None) -> None:
    if ip_adapter:
        pipe.load_ip_adapter(str(Path(safetensors_only(ip_adapter)).parent), subfolder="", weight_name=ip_adapter.name)
    if controlnet:
        model = ControlNetModel.from_pretrained(controlnet, dtype=pipe.unet.dtype, use_safetensors=True)
        pipe.register_modules(controlnet=model.to(pipe.device))
    pipe.maybe_free_model_hooks()  # With offloading, this gives the new components their hooks.


def _load_folder(name: str, dtype: Dtypes) -> VideoPipeline:
    try:
        index = DiffusionPipeline.load_config(name)
    except OSError as error:
        raise no_model(name) from error
    pipeline = GridXLText2VideoPipeline if "text_encoder_2" in index else GridText2VideoPipeline
    unet_dtype = dtype.get("unet", dtype["default"]) if isinstance(dtype, dict) else dtype
    return _load_best_variant(partial(pipeline.from_pretrained, name, dtype=dtype), name, unet_dtype)


def _load_best_variant[Loaded](load: Callable[..., Loaded], name: str, dtype: torch.dtype) -> Loaded:
    """The fp16 files are half the download, and some checkpoints have no others."""
    if Path(name).exists():
        weights = [file.name for file in Path(name).glob("unet/*.safetensors")]
        return load(variant="fp16" if weights and all(".fp16" in file for file in weights) else None)
    if dtype != torch.float32:
        with suppress(OSError, ValueError):  # The repo has none. Any other fault shows again below.
            return load(variant="fp16")
    try:
        return load()
    except OSError:
        with suppress(OSError, ValueError):
            return load(variant="fp16")
        raise


def _load_file(file: Path, dtype: Dtypes) -> VideoPipeline:
    if adapter := GridAdapter.read(file):
        if adapter.base is None:
            raise ValueError(
                f"{file} is an adapter. Pass it as --adapter, and the checkpoint that it goes on as --model."
            )
        base = locate(adapter.base)
        pipe = _load_file(Path(base), dtype) if Path(base).is_file() else _load_folder(base, dtype)
        apply_adapter(pipe, file, onto_own_base=True)
        return pipe
    with safe_open(file, "pt") as tensors:
        xl = any(key.startswith("conditioner.embedders.1.") for key in tensors.keys())  # noqa: SIM118 (not a dict)
    pipeline = GridXLText2VideoPipeline if xl else GridText2VideoPipeline
    return pipeline.from_single_file(file, dtype=dtype["default"] if isinstance(dtype, dict) else dtype)
