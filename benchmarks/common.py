"""What the benchmarks share: components at their published sizes with random weights, and meters."""

import ctypes
import json
import platform
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import torch
from accelerate import init_empty_weights
from diffusers import AutoencoderKL, DPMSolverMultistepScheduler, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

from diffusers_gridvid.cli.shared import import_libraries
from diffusers_gridvid.devices import best_device, best_dtype
from diffusers_gridvid.training.miniature import miniature_tokenizer

import_libraries()
MIXED_PRECISION = "bf16" if best_dtype(best_device()) == torch.bfloat16 else "no"
STILL_BASE = Path(__file__).parents[1] / "still_base"
SD15_UNET = {"sample_size": 64, "cross_attention_dim": 768}
SDXL_UNET = {
    "sample_size": 128,
    "block_out_channels": (320, 640, 1280),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
    "transformer_layers_per_block": (1, 2, 10),
    "attention_head_dim": (5, 10, 20),
    "cross_attention_dim": 2048,
    "use_linear_projection": True,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816,
}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random_model(build, dtype):
    """Tiles one block of random numbers over the weights, which is far quicker than drawing each."""
    with init_empty_weights():
        model = build()
    block = (0.02 * torch.randn(1 << 20, generator=seeded())).to(dtype)
    weights = {
        name: block.repeat(-(-w.numel() // len(block)))[: w.numel()].view(w.shape).clone()
        for name, w in model.named_parameters()
    }
    model.load_state_dict(weights, strict=False, assign=True)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return torch.nn.Module.to(model, dtype).eval()  # Buffers too.


def text_encoder(dtype, width=768, layers=12, kind=CLIPTextModel):
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "projection_dim": width}
    return random_model(
        lambda: kind(CLIPTextConfig(**sizes, num_hidden_layers=layers, num_attention_heads=width // 64)), dtype
    )


def shared_parts(dtype, xl=False):
    """Everything of SD 1.5 or SDXL but its UNet."""
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    parts = {
        "vae": random_model(
            lambda: AutoencoderKL(**blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2), dtype
        ),
        "text_encoder": text_encoder(dtype),
        "tokenizer": miniature_tokenizer([]),
        "scheduler": DPMSolverMultistepScheduler(
            beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1
        ),
    }
    if xl:
        parts |= {
            "text_encoder_2": text_encoder(dtype, 1280, 32, CLIPTextModelWithProjection),
            "tokenizer_2": parts["tokenizer"],
        }
    return parts


def random_unet(dtype, xl=False, wide=False):
    extra = {"in_channels": 12, "num_class_embeds": 3} if wide else {}
    return random_model(lambda: UNet2DConditionModel(**(SDXL_UNET if xl else SD15_UNET), **extra), dtype)


def clock():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def meter(process=None):
    """Seconds, and memory in MiB: at the start, and at its peak. On a CPU that is the resident set, polled."""
    cuda, stop = torch.cuda.is_available() and process is None, threading.Event()
    process = process or psutil.Process()

    def used():
        return (torch.cuda.max_memory_allocated() if cuda else process.memory_info().rss) / 2**20

    def poll():
        while not stop.wait(0.01):
            try:
                reading.peak = max(reading.peak, used())
            except psutil.Error:
                return

    if cuda:
        torch.cuda.reset_peak_memory_stats()
    elif platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # Or memory that was freed earlier would hide what is used now.
    reading = SimpleNamespace(start=used(), peak=used())
    if not cuda:
        threading.Thread(target=poll, daemon=True).start()
    began = clock()
    yield reading
    reading.seconds = clock() - began
    stop.set()
    if cuda:
        reading.peak = used()


def gridvid(*arguments, **options):
    """Run the command in a process of its own, and meter it."""
    command = [sys.executable, "-m", "diffusers_gridvid.cli", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    with meter(process) as reading:
        reading.status = process.wait()
    return reading


def report(name, **figures):
    print(
        json.dumps({"case": name, **{k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}}),
        flush=True,
    )
