"""The real default, a LoRA under AdamW, and the adapter that it leaves."""

import copy
from pathlib import Path

import pytest
import torch
from conftest import ROOT
from diffusers import AutoencoderKL, DDIMScheduler
from miniatures import base_parts, seeded, stock_pipeline
from peft import LoraConfig
from peft.utils import get_peft_model_state_dict
from safetensors.torch import save_file
from training_runs import changed, weights

from diffusers_gridvid import load_pipeline
from diffusers_gridvid.training import launch

LORA = "--lora-rank", 2, "--set", "optimizer=adamw", "--learning-rate", 0.02
ADAPTER = "out/adapter.safetensors"


def load(model, **options):
    return load_pipeline(model, dtype=torch.float32, **options)


def draw(pipe, **options):
    return pipe("a cat", 5, generator=seeded(), output_type="pt", interpolation_steps=1, **options).frames


def test_an_adapter_is_its_run_on_the_base_and_the_same_change_on_a_fine_tune(train, stock_folder):
    train(*LORA, "--turbo-steps", 1)
    merged, adapted = load("out"), load(stock_folder, adapter="out")
    assert adapted.grid_config == merged.grid_config
    for preset in ("default", "turbo"):
        assert (draw(adapted, preset=preset) - draw(merged, preset=preset)).abs().mean() < 0.005

    tuned = stock_pipeline()
    for weight in tuned.unet.parameters():
        weight.data += 0.05
    tuned.save_pretrained("tuned")
    other = load("tuned", adapter=ADAPTER)
    for name in ("unet", "interpolation_unet", "turbo_unet"):
        one, two = (pipe.components[name].state_dict() for pipe in (other, merged))
        for key in ("conv_in.bias", "conv_out.weight", "mid_block.resnets.0.conv1.weight"):
            assert torch.allclose(one[key], two[key] + 0.05, atol=1e-3)
    other.save_pretrained("saved")
    assert torch.allclose(draw(load("saved")), draw(other), atol=1e-4)

    styled = copy.deepcopy(base_parts()["unet"])
    styled.add_adapter(LoraConfig(r=2, target_modules=["conv1", "conv_in"], init_lora_weights=False))
    style, first = get_peft_model_state_dict(styled), load(stock_folder)
    first.load_role_lora("key", style)
    first.load_grid_adapter(ADAPTER)
    adapted.load_role_lora("key", style)
    assert torch.allclose(draw(first), draw(adapted), atol=1e-4) and (draw(first) - draw(merged)).abs().mean() > 0.01


def test_an_adapter_refuses_what_it_does_not_fit(train, stock_folder):
    train(*LORA, "--only", "key")
    stock_pipeline(scheduler=DDIMScheduler(prediction_type="v_prediction")).save_pretrained("velocity")
    stock_pipeline(xl=True).save_pretrained("xl")
    for model, adapter, reason in (
        ("velocity", ADAPTER, "another family.*prediction"),
        ("xl", ADAPTER, "another family"),
        ("out", ADAPTER, "already draws video"),
        (stock_folder, "out/training/snapshots/key-000002.safetensors", "is a snapshot"),
        (stock_folder, "out/unet/diffusion_pytorch_model.safetensors", "not a grid adapter"),
        (ADAPTER, None, "Pass it as --adapter"),
    ):
        with pytest.raises(ValueError, match=reason):
            load(model, adapter=adapter)
    assert str(stock_folder).encode() not in Path(ADAPTER).read_bytes()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_lora_trains_and_samples_in_half_precision(train, precision, monkeypatch):
    make, decode, autocasts = launch._accelerator, AutoencoderKL.decode, []

    def with_autocast(*arguments):  # accelerate sets these up for fp16 only on a GPU.
        accelerator = make(*arguments)
        accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu", init_scale=16)
        return accelerator

    if precision == "fp16":
        monkeypatch.setattr(launch, "_accelerator", with_autocast)
    spy = lambda vae, latents: autocasts.append(torch.is_autocast_enabled("cpu")) or decode(vae, latents)  # noqa: E731
    monkeypatch.setattr(AutoencoderKL, "decode", spy)
    settings = "--set", "sample_every=2", "--set", "hold_back_endings=false", "--set", "gradient_checkpointing=true"
    train(*LORA, *settings, "--mixed-precision", precision, "--only", "key", base=ROOT / "still_base")
    assert all(weight.isfinite().all() for weight in weights("out").values())
    assert "mid_block.resnets.0.conv1.weight" in changed(weights("out"), weights(ROOT / "still_base"))
    assert autocasts and any(autocasts) == (precision == "bf16")


def test_an_sd_2_base_with_only_fp16_files(train, tmp_path):
    unet = base_parts()["unet"]
    unet = type(unet).from_config(unet.config, use_linear_projection=True, upcast_attention=True)
    scheduler = DDIMScheduler(prediction_type="v_prediction", clip_sample=False, steps_offset=1)
    stock_pipeline(unet=unet, scheduler=scheduler).to(torch.float16).save_pretrained("base", variant="fp16")
    train(*LORA, base="base")
    pipe = load("base", adapter=ADAPTER)
    assert pipe.scheduler.config.prediction_type == "v_prediction" and draw(pipe).isfinite().all()
    save_file({"cond_stage_model.model.positional_embedding": torch.zeros(1)}, "v2.safetensors")
    assert "is an SD 2.x file" in train(base="v2.safetensors", fails=True)
