"""Us beside diffusers' own video pipelines, at published size with random weights and 256x256 frames.

python benchmarks/peers.py [CASE ...] [--once | --whole | --flops] [--videos N]

With no case, it runs the three headline rows and their two peers. Our settings are whatever `gridvid train --base SD`
starts from.

Every case is a real run of its pipeline, in a process of its own, with the same dtype, decoder and memory format.
With --once, the default on a CPU, each UNet and VAE is timed just once for each shape of input. Later calls get that
result back and are charged that time, so the figures are timed steps, multiplied. The warp network always runs.
With --whole, the default on a GPU, the pipeline runs untouched: once to warm up, then three times for the median.
With --flops nothing is timed, and only the warp network and the text encoder run.

Working memory is the most that torch had allocated, above the weights. The long cases also plot it, to memory.png.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter, deque
from contextlib import nullcontext
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch
from accelerate import Accelerator
from common import SD15_UNET, clock, meter, random_model, random_unet, report, seeded, shared_parts, text_encoder
from diffusers import (
    AnimateDiffPipeline,
    AutoencoderTiny,
    DDIMScheduler,
    MotionAdapter,
    TextToVideoSDPipeline,
    TextToVideoZeroPipeline,
    UNet3DConditionModel,
    UNetMotionModel,
)
from PIL import Image, ImageDraw
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from diffusers_gridvid import GridText2VideoPipeline, WarpModel
from diffusers_gridvid.attention import tile_attention
from diffusers_gridvid.devices import best_device, best_dtype
from diffusers_gridvid.engine.upsampling import folded_upsampling
from diffusers_gridvid.training import setup
from diffusers_gridvid.training.networks import window_scheduler
from diffusers_gridvid.training.run import Run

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


def ours(frames=28, recipe="fast", networks=("key", "interpolation"), tiny=False, **options):
    """With the geometry and presets that a run on this base stores, once it has trained `networks`."""
    shared = {**parts(tiny), "unet": random_unet(DTYPE)}
    pipe = GridText2VideoPipeline(**shared)
    if recipe != "stock":
        with patch.object(setup, "load_base", return_value=pipe):  # This base is on no disk.
            settled = setup.make_setup(setup.Dataset("none", lambda *_: ()), [{"base": "SD", "recipe": recipe}])
        grid = Run(settled, Path(), Accelerator()).grid_for(networks)
        if "interpolation" in networks:
            shared["interpolation_unet"] = random_unet(DTYPE, wide=True)
            shared["interpolation_scheduler"] = window_scheduler(shared["scheduler"])
        if recipe == "paper":
            shared["interpolation_unet"].class_embedding = None
        pipe = GridText2VideoPipeline(**shared, grid_config=asdict(grid))
    return pipe, frames, lambda prompts: pipe.stream(prompts, frames, generator=seeded(), **options)


def animatediff(frames=16, steps=25, guidance=7.5, tiny=False):
    unet = random_model(lambda: UNetMotionModel(**SD15_UNET), DTYPE)
    adapter = MotionAdapter(block_out_channels=(32,))  # The UNet has its own. FreeNoise reads a limit from this one.
    pipe = AnimateDiffPipeline(**parts(tiny), unet=unet, motion_adapter=adapter.to(DTYPE))
    if frames > 32:
        pipe.enable_free_noise()
    options = {"num_frames": frames, "num_inference_steps": steps, "guidance_scale": guidance, "decode_chunk_size": 1}
    return pipe, frames, lambda prompts: pipe(prompts, **SIZE, **options).frames[0]


def modelscope(frames=16):
    unet = random_model(UNet3DConditionModel, DTYPE)
    pipe = TextToVideoSDPipeline(**{**parts(), "text_encoder": text_encoder(DTYPE, 1024, 23)}, unet=unet)
    pipe.vae.enable_slicing()
    return pipe, frames, lambda prompts: pipe(prompts, **SIZE, num_frames=frames, num_inference_steps=25).frames[0]


def text2video_zero():
    shared = parts()
    shared["scheduler"] = DDIMScheduler.from_config(shared["scheduler"].config, clip_sample=False)
    pipe = TextToVideoZeroPipeline(**shared, unet=random_unet(DTYPE), **UNCHECKED)
    pipe.vae.enable_slicing()
    return pipe, 8, lambda prompts: pipe(prompts).images


CASES = {
    "default": ours,
    "key-and-warp": lambda: ours(networks=["key"]),
    "four-steps": lambda: ours(networks=["key", "turbo"], tiny=True, preset="turbo"),
    "animatediff": animatediff,
    "lightning": lambda: animatediff(steps=4, guidance=1, tiny=True),
    "stock-512": lambda: ours(recipe="stock"),
    "text2video-zero-512": text2video_zero,
    "paper": lambda: ours(recipe="paper"),
    "default-128": lambda: ours(128),
    "freenoise-128": lambda: animatediff(128),
    "modelscope": modelscope,
    "modelscope-64": lambda: modelscope(64),
}
HEADLINE = list(CASES)[:5]
PEERS = {
    "default": "animatediff",
    "key-and-warp": "animatediff",
    "four-steps": "lightning",
    "stock-512": "text2video-zero-512",
    "default-128": "freenoise-128",
}
CURVES = {
    "Ours": ("royalblue", ["default", "default-128"]),
    "AnimateDiff, with FreeNoise": ("firebrick", ["animatediff", "freenoise-128"]),
    "ModelScope": ("darkorange", ["modelscope", "modelscope-64"]),
}


def count_flops(function, *args, **keywords):
    with FlopCounterMode(display=False, custom_mapping=CPU_ATTENTION) as counter:
        output = function(*args, **keywords)
    return output, counter.get_total_flops()


class Ledger:
    """Stands in front of each network."""

    def __init__(self, pipe, mode):
        self.mode, self.totals, self.known = mode, Counter(), {}
        networks = {name: part for name, part in pipe.components.items() if name.endswith("unet") and part}
        for unet in networks.values():
            tile_attention(unet)
        for name, network in {**networks, "encoder": pipe.vae.encoder, "decoder": pipe.vae.decoder}.items():
            network.forward = self._metered(name, network.forward)
        for name in ("match", "refine"):
            setattr(WarpModel, name, self._counted(name, getattr(WarpModel, name)))

    def _metered(self, name, forward):
        def call(*args, **keywords):
            key = name, (args[0] if args else keywords["sample"]).shape
            began = clock()
            if key not in self.known:
                self.known[key] = self._measure(forward, args, keywords)
            output, flops, seconds = self.known[key]
            if name == "decoder":  # The warp network does no work between two frames that are the same.
                output = output + 0.1 * torch.randn_like(output)
            self.totals.update(spent=clock() - began, charged=seconds, flops=flops)
            self.totals["unet_calls"] += key[1][0] * name.endswith("unet")
            return output

        return call

    def _measure(self, forward, args, keywords):
        with FakeTensorMode(allow_non_fake_inputs=True):
            fake, flops = count_flops(forward, *args, **keywords)
        if self.mode == "flops":
            zeros = tree_map_only(torch.Tensor, lambda x: torch.zeros(x.shape, dtype=DTYPE, device=DEVICE), fake)
            return zeros, flops, 0
        for _ in range(2):  # Time it warm, unless it is so long that warming up cannot matter.
            start = clock()
            output, seconds = forward(*args, **keywords), clock() - start
            if seconds > 60:
                break
        return output, flops, seconds

    def _counted(self, name, method):
        def call(*args):
            if name not in self.known:  # All frames have one size.
                began = clock()
                _, self.known[name] = count_flops(method, *args)
                self.totals.update(spent=clock() - began)
            self.totals.update(flops=self.known[name], warp_flops=self.known[name])
            return method(*args)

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
            # Peers begin at nearly one point, so their labels take turns above and below it.
            place, anchor = (x - 6, "rt" if row % 2 else "rb") if run is runs[0] else (x + 6, "lb")
            pen.text((place, y), f"{run['working_mib']:,.0f}", colour, anchor=anchor, font_size=12)
    picture.save("memory.png")


def time_whole(name, pipe, count, run, videos):
    readings = []
    for _ in range(4):
        with folded_upsampling(pipe.vae), meter() as reading:
            deque(run(["a fox"] * videos), maxlen=0)
        readings.append(reading)
    seconds = median(reading.seconds for reading in readings[1:]) / (count * videos)
    figures = {"milliseconds_a_frame": 1000 * seconds, "working_mib": reading.peak - reading.start}
    report(name, frames=count, videos=videos, **figures)


def time_by_calls(name, pipe, count, run, mode):
    ledger, first = Ledger(pipe, mode), None
    totals, traced = ledger.totals, DEVICE.type == "cpu" and mode != "flops"
    tracer = torch.profiler.profile(profile_memory=True) if traced else nullcontext()
    with tracer as trace, folded_upsampling(pipe.vae), meter() as reading:
        began = clock()
        for _ in run("a fox"):
            first = first or clock() - began - totals["spent"] + totals["charged"]
    outside = reading.seconds - totals["spent"]
    seconds = outside + totals["charged"]
    figures = {"tflop_a_frame": totals["flops"] / count / 1e12, "warp_share": totals["warp_flops"] / totals["flops"]}
    if mode != "flops":
        figures |= {
            "seconds_a_frame": seconds / count,
            "first_frame_seconds": first,
            "working_mib": most_allocated(trace) if traced else reading.peak - reading.start,
            "warp_and_outside_share": outside / seconds,
        }
    report(name, frames=count, unet_calls=totals["unet_calls"], **figures)


def compare(cases, mode, videos):
    results = {}
    for case in cases:
        line = subprocess.check_output([sys.executable, __file__, case, f"--{mode}", f"--videos={videos}"], text=True)
        print(line, end="", flush=True)
        results[case] = json.loads(line)
    for case, peer in PEERS.items():
        if case in results and peer in results:
            units = [unit for unit in results[case] if unit.endswith("_a_frame")]
            report(f"{peer} over {case}", **{unit: results[peer][unit] / results[case][unit] for unit in units})
    if "default-128" in results and mode != "flops":
        plot(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=HEADLINE, help=", ".join(CASES))
    for mode in ("once", "whole", "flops"):
        parser.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode)
    parser.add_argument("--videos", type=int, default=1, help="in one call, with --whole")
    parser.set_defaults(mode="once" if DEVICE.type == "cpu" else "whole")
    args = parser.parse_args()
    if len(args.cases) > 1:
        compare(args.cases, args.mode, args.videos)
    else:
        (name,) = args.cases
        pipe, count, run = CASES[name]()
        pipe.to(DEVICE).set_progress_bar_config(disable=True)
        if args.mode == "whole":
            time_whole(name, pipe, count, run, args.videos)
        else:
            time_by_calls(name, pipe, count, run, args.mode)
