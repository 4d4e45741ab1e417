"""What only a GPU can show. Run these with `pytest -m "gpu or real_weights"`."""

import numpy as np
import pytest
import torch
from conftest import ROOT
from safetensors.torch import load_file

from diffusers_gridvid import load_pipeline, read_video

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")]


def draw(pipe, **options):
    generator = torch.Generator().manual_seed(0)
    return pipe("a fox moving left in the snow", 19, generator=generator, output_type="np", **options).frames[0]


def decibels(video, truth):
    return -10 * np.log10(np.mean((video - truth) ** 2) + 1e-10)


@pytest.fixture(scope="module")
def on_cpu():
    return draw(load_pipeline(device="cpu", dtype=torch.float32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_each_dtype_draws_what_the_cpu_does(on_cpu, dtype):
    assert decibels(draw(load_pipeline(device="cuda", dtype=dtype)), on_cpu) > 30


def test_offloading_keeps_the_video_and_frees_the_gpu(on_cpu):
    pipe = load_pipeline(offload=True)
    assert decibels(draw(pipe), on_cpu) > 30
    assert {unet.device.type for unet in pipe.unets} == {"cpu"}


def test_sequential_offloading_keeps_the_video(on_cpu):
    pipe = load_pipeline(device="cpu", dtype=torch.float16)
    pipe.enable_sequential_cpu_offload()
    assert decibels(draw(pipe), on_cpu) > 30


def test_compiling_keeps_the_video(on_cpu):
    pipe = load_pipeline()
    pipe.compile_blocks()
    assert decibels(draw(pipe), on_cpu) > 30


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("settings", [[], ["--lora-rank", 4, "--set", "optimizer=adamw"]], ids=["muon", "lora"])
def test_training(gridvid, clip_folder, tmp_path, precision, settings):
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(True)  # It keeps the first precision that it is given.
    budget = ["--steps", 12, "--batch-size", 4, "--mixed-precision", precision, "--set", "card_samples=1"]
    gridvid("train", clip_folder, "--base", ROOT / "still_base", "-o", "model", *budget, *settings)
    trained = load_file(tmp_path / "model/unet/diffusion_pytorch_model.safetensors")
    base = load_file(ROOT / "still_base/unet/diffusion_pytorch_model.safetensors")
    assert all(weight.isfinite().all() for weight in trained.values())
    assert any((trained[name].float() - base[name].float()).abs().max() > 1e-3 for name in base)
    gridvid("generate", "a square on red", "--model", "model", "--frames", 10, "-o", "out.mp4")
    assert all(np.asarray(frame).std() > 1 for frame in read_video(tmp_path / "out.mp4"))
