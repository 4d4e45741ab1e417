"""Us beside diffusers' own video pipelines, at published size with random weights and 256x256 frames.

python benchmarks/peers.py [CASE ...] [--whole]

Every case is a real run of its pipeline, in a process of its own, with the same dtype, decoder and memory format.
Unless --whole is given (the default on a GPU), each network really runs just once for each shape of input. Later
calls get that result back and are charged that time, so the figures are timed steps, multiplied.

Working memory is the most that torch had allocated, above the weights. Several cases also plot it, to memory.png.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from itertools import accumulate

import torch
from common import SD15_UNET, clock, meter, random_model, random_unet, report, seeded, shared_parts, text_encoder
from diffusers import (
    AnimateDiffPipeline,
    AutoencoderTiny,
    DDIMScheduler,
    MotionAdapter,
    StableDiffusionPipeline,
    TextToVideoSDPipeline,
    TextToVideoZeroPipeline,
    UNet3DConditionModel,
    UNetMotionModel,
)
from PIL import Image, ImageDraw
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from diffusers_gridvid import STARTER, GridText2VideoPipeline
from diffusers_gridvid.attention import tile_attention
from diffusers_gridvid.devices import best_device, best_dtype
from diffusers_gridvid.training.networks import window_scheduler

DEVICE = best_device()
DTYPE = best_dtype(DEVICE)
UNCHECKED = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
SIZE = {"height": 256, "width": 256}
CPU_ATTENTION = {  # torch counts attention only on a GPU.
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)
}


def parts(tiny=False):
    shared = shared_parts(DTYPE)
    if tiny:
        shared["vae"] = random_model(AutoencoderTiny, DTYPE)
    return shared


def ours(frames=28, recipe="fast", tiny=False, **options):
    """With the starter's step counts, the only ones whose quality has been measured."""
    starter = GridText2VideoPipeline.load_config(STARTER)["grid_config"]
    config = {"presets": starter["presets"], "held_cells": starter["held_cells"]}
    config = {"fast": config, "paper": {"recipe": "paper", "width": 254, "height": 254}, "stock": None}[recipe]
    shared = parts(tiny)
    if config:
        shared |= {
            "interpolation_unet": random_unet(DTYPE, wide=True),
            "interpolation_scheduler": window_scheduler(shared["scheduler"]),
        }
    if recipe == "paper":
        shared["interpolation_unet"].class_embedding = None
    pipe = GridText2VideoPipeline(**shared, unet=random_unet(DTYPE), grid_config=config)
    return pipe, frames, lambda: pipe.stream("a fox", frames, generator=seeded(), **options)


def animatediff(frames=16, steps=25, guidance=7.5, tiny=False):
    unet = random_model(lambda: UNetMotionModel(**SD15_UNET), DTYPE)
    adapter = MotionAdapter(block_out_channels=(32,))  # The UNet has its own. FreeNoise reads a limit from this one.
    pipe = AnimateDiffPipeline(**parts(tiny), unet=unet, motion_adapter=adapter.to(DTYPE))
    if frames > 32:
        pipe.enable_free_noise()
    options = {"num_frames": frames, "num_inference_steps": steps, "guidance_scale": guidance, "decode_chunk_size": 1}
    return pipe, frames, lambda: pipe("a fox", **SIZE, **options).frames[0]


def modelscope(frames=16):
    unet = random_model(UNet3DConditionModel, DTYPE)
    pipe = TextToVideoSDPipeline(**{**parts(), "text_encoder": text_encoder(DTYPE, 1024, 23)}, unet=unet)
    pipe.vae.enable_slicing()
    return pipe, frames, lambda: pipe("a fox", **SIZE, num_frames=frames, num_inference_steps=25).frames[0]


def text2video_zero():
    shared = parts()
    shared["scheduler"] = DDIMScheduler.from_config(shared["scheduler"].config, clip_sample=False)
    pipe = TextToVideoZeroPipeline(**shared, unet=random_unet(DTYPE), **UNCHECKED)
    pipe.vae.enable_slicing()
    return pipe, 8, lambda: pipe("a fox").images


def one_image():
    pipe = StableDiffusionPipeline(**parts(), unet=random_unet(DTYPE), **UNCHECKED)
    return pipe, 1, lambda: pipe("a fox", num_inference_steps=25).images


CASES = {
    "default": ours,
    "default-128": lambda: ours(128),
    "8-steps": lambda: ours(num_inference_steps=16, interpolation_steps=8),
    "paper": lambda: ours(recipe="paper"),
    "turbo": lambda: ours(preset="turbo", tiny=True),
    "animatediff": animatediff,
    "freenoise-128": lambda: animatediff(128),
    "modelscope": modelscope,
    "modelscope-64": lambda: modelscope(64),
    "lightning": lambda: animatediff(steps=4, guidance=1, tiny=True),
    "sd-image-512": one_image,
    "stock-512": lambda: ours(recipe="stock"),
    "text2video-zero-512": text2video_zero,
}
CURVES = {
    "Ours": ("royalblue", ["default", "default-128"]),
    "AnimateDiff, with FreeNoise": ("firebrick", ["animatediff", "freenoise-128"]),
    "ModelScope": ("darkorange", ["modelscope", "modelscope-64"]),
}


class Ledger:
    """Stands in front of each network's `forward`."""

    def __init__(self, pipe, whole):
        self.whole, self.totals, self.known = whole, Counter(), {}
        networks = {name: part for name, part in pipe.components.items() if name.endswith("unet") and part}
        for unet in networks.values():
            tile_attention(unet)
        for name, network in {**networks, "encoder": pipe.vae.encoder, "decoder": pipe.vae.decoder}.items():
            network.forward = self._metered(name, network.forward)

    def _metered(self, name, forward):
        def call(*args, **keywords):
            key = name, (args[0] if args else keywords["sample"]).shape
            began, first = clock(), key not in self.known
            if first:
                with (
                    FakeTensorMode(allow_non_fake_inputs=True),
                    FlopCounterMode(display=False, custom_mapping=CPU_ATTENTION) as counter,
                ):
                    forward(*args, **keywords)
                for _ in range(2):  # Time it warm, unless it is so long that warming up cannot matter.
                    start = clock()
                    self.known[key] = forward(*args, **keywords), counter.get_total_flops(), clock() - start
                    if clock() - start > 60:
                        break
            output, flops, seconds = self.known[key]
            if self.whole and not first:
                output, seconds = forward(*args, **keywords), clock() - began
            self.totals.update(spent=clock() - began, charged=seconds, flops=flops)
            return output

        return call


def most_allocated(trace):
    """In MiB. The resident set would also count what the C allocator keeps for later, which varies from run to run."""
    events = sorted(
        (e.start_ns(), e.nbytes()) for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"
    )
    return max(accumulate(change for _, change in events)) / 2**20


def plot(results):
    """The paper's Figure 8."""
    picture, top = Image.new("RGB", (620, 300), "white"), 1.15 * max(r["working_mib"] for r in results.values())
    pen = ImageDraw.Draw(picture)
    pen.line([(30, 30), (30, 265), (600, 265)], "black")
    pen.text((30, 8), "Working memory above the weights, in MiB, against frames", "black", font_size=13)
    for frames in range(0, 129, 16):
        pen.text((30 + 4 * frames, 272), str(frames), "black", anchor="mt", font_size=12)
    for row, (label, (colour, cases)) in enumerate(CURVES.items()):
        runs = [results[case] for case in cases if case in results]
        points = [(30 + 4 * run["frames"], 265 - 235 * run["working_mib"] / top) for run in runs]
        pen.text((45, 35 + 16 * row), label, colour, font_size=13)
        pen.line(points, colour, 2)
        for run, (x, y) in zip(runs, points, strict=True):
            pen.circle((x, y), 3, colour)
            pen.text((x + 6, y - 3), f"{run['working_mib']:,.0f}", colour, anchor="ls", font_size=12)
    picture.save("memory.png")


def measure(name, whole):
    pipe, count, run = CASES[name]()
    pipe.to(DEVICE).set_progress_bar_config(disable=True)
    ledger, first = Ledger(pipe, whole), None
    on_cpu = DEVICE.type == "cpu"
    with torch.profiler.profile(profile_memory=True) if on_cpu else nullcontext() as trace, meter() as reading:
        began = clock()
        for _ in run():
            first = first or clock() - began - ledger.totals["spent"] + ledger.totals["charged"]
    outside = reading.seconds - ledger.totals["spent"]
    total = outside + ledger.totals["charged"]
    report(
        name,
        frames=count,
        seconds_a_frame=total / count,
        first_frame_seconds=first,
        tflop_a_frame=ledger.totals["flops"] / count / 1e12,
        working_mib=most_allocated(trace) if on_cpu else reading.peak - reading.start,
        peak_mib=reading.peak,
        outside_share=outside / total,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--whole", action="store_true", default=DEVICE.type != "cpu")
    args = parser.parse_args()
    if len(args.cases) == 1:
        measure(args.cases[0], args.whole)
    else:
        results = {}
        for case in args.cases:
            line = subprocess.check_output([sys.executable, __file__, case, *["--whole"] * args.whole], text=True)
            print(line, end="", flush=True)
            results[case] = json.loads(line)
        plot(results)
