"""What only a GPU can show. Run these with `pytest -m "gpu or real_weights"`."""

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from conftest import ROOT
from miniatures import moving_square
from PIL import ImageOps
from safetensors.torch import load_file

from diffusers_gridvid import load_pipeline, read_video, write_video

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


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("feature", ["image", "continue", "loop", "turbo", "slow motion", "edit", "stock"])
def test_each_feature_gives_what_the_cpu_does(feature, offload):
    prompt, source = "a crab moving right underwater", ROOT / "still_base" if feature == "stock" else "starter"
    reference = load_pipeline(source, device="cpu", dtype=torch.float32)
    clip = reference(prompt, 10, generator=torch.Generator().manual_seed(1)).frames[0]

    def use(pipe):
        options = {"generator": torch.Generator().manual_seed(0), "output_type": "np"}
        if feature == "slow motion":
            return pipe.interpolate([frame.resize((1000, 562)) for frame in clip[:4]], 3, **options).frames[0]
        if feature == "edit":
            return pipe.edit(clip, editor=ImageOps.invert, **options).frames[0]
        inputs = {"image": {"image": clip[0]}, "continue": {"video": clip}, "loop": {"loop": True}}
        return pipe(prompt, 19, **{**inputs, "turbo": {"preset": "turbo"}}.get(feature, {}), **options).frames[0]

    assert decibels(use(load_pipeline(source, offload=offload)), use(reference)) > 30


@pytest.fixture
def train_here(gridvid):
    """A few steps, with a save and a sample on the way."""

    def run(data, *settings):
        AcceleratorState._reset_state(True)  # It keeps the first precision that it is given.
        often = ["--set", "save_every=6", "--set", "sample_every=6", "--set", "card_samples=1", "--set", "judge=none"]
        gridvid("train", data, "-o", "model", "--steps", 12, "--batch-size", 4, *often, *settings)

    yield run
    AcceleratorState._reset_state(True)


def assert_learnt(folder, base):
    trained, before = (load_file(path / "diffusion_pytorch_model.safetensors") for path in (folder, base))
    assert all(weight.isfinite().all() for weight in trained.values())
    assert any((trained[name].float() - before[name].float()).abs().max() > 1e-3 for name in before)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
    "settings",
    [["--turbo-steps", 4], ["--lora-rank", 4, "--set", "optimizer=adamw"], ["--recipe", "paper", "--fps", 12]],
    ids=["muon", "lora", "paper"],
)
def test_training(gridvid, train_here, clip_folder, tmp_path, precision, settings):
    train_here(clip_folder, "--base", ROOT / "still_base", "--mixed-precision", precision, *settings)
    assert_learnt(tmp_path / "model/unet", ROOT / "still_base/unet")
    gridvid("generate", "a square on red", "--model", "model", "--frames", 10, "-o", "out.mp4")
    assert all(np.asarray(frame).std() > 1 for frame in read_video(tmp_path / "out.mp4"))


@pytest.mark.parametrize("compiled", [False, True])
def test_training_on_sprites(train_here, sprite_folder, tmp_path, compiled):
    settings = ["--only", "key", "--set", "sprite_clips=84", "--set", f"compile={compiled}"]
    train_here(f"sprites:{sprite_folder}", "--base", ROOT / "still_base", *settings)
    assert_learnt(tmp_path / "model/unet", ROOT / "still_base/unet")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_training_the_warp_network(train_here, tmp_path, precision):
    write_video(moving_square(20, (320, 256)), tmp_path / "footage/square.mp4")
    train_here("footage", "--recipe", "warp", "--mixed-precision", precision)
    assert_learnt(tmp_path / "model", ROOT / "src/diffusers_gridvid/warp")
