"""What diffusers checks of each of its own pipelines."""

import inspect

import accelerate
import numpy as np
import pytest
import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    EulerAncestralDiscreteScheduler,
    LCMScheduler,
    PNDMScheduler,
    UniPCMultistepScheduler,
)
from diffusers.callbacks import SDCFGCutoffCallback
from miniatures import base_parts, grid_pipeline, moving_square, safety_parts, seeded, stock_pipeline
from test_video import count_calls

from diffusers_gridvid import GridText2VideoPipeline, GridXLText2VideoPipeline, KeyGridPipeline, write_video
from diffusers_gridvid.pipelines.parts import LATENT_SCALE_KEY

KINDS = {
    "fast": grid_pipeline,
    "paper": lambda: grid_pipeline("paper"),
    "stock": lambda: grid_pipeline("stock"),
    "xl": lambda: grid_pipeline(xl=True),
    "key": lambda: grid_pipeline().key_stage,
    "interpolation": lambda: grid_pipeline().interpolation_stage,
    "xl key": lambda: grid_pipeline(xl=True).key_stage,
    "xl interpolation": lambda: grid_pipeline("paper", xl=True).interpolation_stage,
}


@pytest.fixture(params=KINDS)
def each(request):
    return KINDS[request.param]()


def draw(pipe, prompt="a cat", **options):
    if "Interpolation" in type(pipe).__name__:
        options |= dict(zip(("image", "last_image"), moving_square(2), strict=True))
    elif hasattr(pipe, "stream"):
        options["num_frames"] = 4
    output = pipe(prompt, **{"generator": seeded(), "output_type": "np", **options})
    return output[-1] if options.get("return_dict") is False else output.frames


def test_shapes_and_tuples(each):
    side = each.grid_config.width
    frames = draw(each, ["a", "b"], num_videos_per_prompt=2)
    assert frames.shape == (4, 4, side, side, 3) and frames.min() >= 0 and frames.max() <= 1
    assert not np.allclose(frames[0], frames[1])
    assert np.array_equal(draw(each), draw(each, return_dict=False))


def test_output_types_agree(pipe):
    array = draw(pipe)
    assert np.array_equal(draw(pipe, output_type="pt").permute(0, 1, 3, 4, 2), array)
    assert np.array_equal(np.stack(draw(pipe, output_type="pil")[0]), (array[0] * 255).round())
    assert draw(pipe, output_type="latent").shape == (1, 4, 4, 4, 4)


def test_a_batch_item_equals_a_solo_run(each):
    batch = draw(each, ["a cat", "a dog"], generator=[seeded(0), seeded(1)], negative_prompt=["x", "y"])
    assert np.allclose(batch[0], draw(each, negative_prompt="x")[0], atol=2e-3)
    assert np.allclose(batch[1], draw(each, "a dog", generator=seeded(1), negative_prompt="y")[0], atol=2e-3)


def test_saving_keeps_the_output_and_the_components(each, tmp_path):
    each.save_pretrained(tmp_path)
    loaded = type(each).from_pretrained(tmp_path)
    assert type(loaded) is type(each) and np.allclose(draw(each), draw(loaded), atol=1e-3)
    settings = {"grid_config", "requires_safety_checker", "force_zeros_for_empty_prompt"}
    assert set(loaded.components) == set(inspect.signature(type(each)).parameters) - settings
    assert all((loaded.components[name] is None) == (part is None) for name, part in each.components.items())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_half_precision_and_variants(recipe, dtype, tmp_path):
    pipe = grid_pipeline(recipe).to(dtype=dtype)
    assert np.isfinite(draw(pipe)).all()
    pipe.save_pretrained(tmp_path, variant="half")
    assert all(".half." in file.name for file in tmp_path.rglob("*.safetensors"))
    for asked in (None, dtype):
        parts = type(pipe).from_pretrained(tmp_path, variant="half", dtype=asked).components.values()
        assert {part.dtype for part in parts if isinstance(part, torch.nn.Module)} == {asked or torch.float32}


def test_guidance_and_negative_prompts_take_effect(each):
    unguided = {"guidance_scale": 1, "interpolation_guidance_scale": 1, "image_guidance_scale": 1}
    plain, guided = draw(each, **unguided), draw(each, guidance_scale=5)
    assert not np.allclose(plain, guided)
    assert not np.allclose(guided, draw(each, guidance_scale=5, negative_prompt="blur"))
    assert np.array_equal(plain, draw(each, **unguided, negative_prompt="blur"))


@pytest.mark.parametrize("kind", ["fast", "key", "stock"])
def test_prompt_embeds_equal_the_prompt(kind):
    pipe = KINDS[kind]()
    embeds, negative = pipe.encode_prompt("a cat", "cpu", 1, True, "blur")
    assert np.allclose(
        draw(pipe, negative_prompt="blur"), draw(pipe, None, prompt_embeds=embeds, negative_prompt_embeds=negative)
    )


def test_prompt_embeds_for_sdxl_and_the_paper():
    xl, paper = KINDS["xl"](), KINDS["paper"]()
    embeds, _, pooled, _ = xl.encode_prompt("a cat")
    assert np.allclose(draw(xl), draw(xl, None, prompt_embeds=embeds, pooled_prompt_embeds=pooled))
    plain, prefixed = paper.encode_prompt(["a cat", "Fill in the blanks, a cat"], "cpu", 1, False)[0].split(1)
    assert np.allclose(
        draw(paper), draw(paper, None, prompt_embeds=plain, interpolation_prompt_embeds=prefixed), atol=1e-3
    )


def test_callbacks_get_their_tensors_and_can_change_them(pipe):
    def blank(pipe, index, timestep, tensors):
        assert set(tensors) == set(pipe._callback_tensor_inputs)
        return {"latents": tensors["latents"] * (index < pipe.num_timesteps - 1)}

    names = pipe._callback_tensor_inputs
    assert not draw(
        pipe, output_type="latent", callback_on_step_end=blank, callback_on_step_end_tensor_inputs=names
    ).any()
    muted = {"callback_on_step_end": lambda *args: {"prompt_embeds": args[3]["prompt_embeds"] * 0}}
    assert not np.allclose(draw(pipe), draw(pipe, **muted, callback_on_step_end_tensor_inputs=["prompt_embeds"]))


def test_an_interrupt_returns_the_finished_frames(pipe):
    steps = []

    def stop(pipe, index, timestep, tensors):
        steps.append(index)
        pipe._interrupt = len(steps) == 5
        return tensors

    assert len(pipe("a cat", 28, callback_on_step_end=stop).frames[0]) == 4


@pytest.mark.parametrize(
    "scheduler", [DDIMScheduler, EulerAncestralDiscreteScheduler, LCMScheduler, PNDMScheduler, UniPCMultistepScheduler]
)
def test_scheduler_swaps(pipe, scheduler):
    before = draw(pipe, num_inference_steps=4)
    pipe.scheduler = scheduler.from_config(pipe.scheduler.config)
    after = draw(pipe, num_inference_steps=4)
    assert not np.array_equal(before, after) and np.array_equal(after, draw(pipe, num_inference_steps=4))


@pytest.mark.parametrize("offload", ["enable_model_cpu_offload", "enable_sequential_cpu_offload"])
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_offloading_keeps_the_output(recipe, offload, monkeypatch):
    pipe = grid_pipeline(recipe)
    before = draw(pipe)
    # diffusers names the device "cpu:0", on which accelerate fails. Only that name is changed here.
    offload_to = accelerate.cpu_offload
    monkeypatch.setattr(accelerate, "cpu_offload", lambda model, device, **rest: offload_to(model, device.type, **rest))
    getattr(pipe, offload)(device="cuda" if torch.cuda.is_available() else "cpu")
    assert all(hasattr(unet, "_hf_hook") for unet in pipe.unets)
    assert np.allclose(before, draw(pipe), atol=2e-2 if torch.cuda.is_available() else 1e-3)


def test_offloading_evicts_one_unet_before_the_next(pipe, monkeypatch):
    pipe.enable_model_cpu_offload(device="cpu")
    events = []
    monkeypatch.setattr(pipe, "maybe_free_model_hooks", lambda: events.append("free"))
    pipe.unet.conv_in.register_forward_hook(lambda *_: events.append("key"))
    pipe.interpolation_unet.conv_in.register_forward_hook(lambda *_: events.append("window"))
    pipe("a cat", 2)
    assert events == ["free", "key", "key", "free", "window", "window", "free"]


@pytest.mark.parametrize("flagged", [True, False])
def test_the_safety_checker_is_kept_and_applied(flagged, tmp_path):
    pipe = grid_pipeline(parts=safety_parts(flagged))
    pipe.save_pretrained(tmp_path)
    loaded = type(pipe).from_pretrained(tmp_path)
    assert draw(loaded).any() != flagged and draw(loaded.key_stage).any() != flagged


def test_the_parents_leave_our_schedulers_alone(pipe):
    pipe.scheduler = DDIMScheduler(steps_offset=0, clip_sample=True)
    config = pipe.key_stage.scheduler.config
    assert (config.steps_offset, config.clip_sample) == (0, True)


def test_an_interrupt_ends_only_its_own_call(pipe):
    def stop(pipe, index, timestep, tensors):
        pipe._interrupt = True

    stream = pipe.stream("a cat", 10)
    next(stream)
    assert (
        pipe("a dog", callback_on_step_end=stop).frames == pipe.key_grid("a", callback_on_step_end=stop).frames == [[]]
    )
    assert len(list(stream)) == 9


def test_diffusers_own_callback_turns_guidance_off(pipe):
    calls = count_calls(pipe)
    pipe("a cat", 1, num_inference_steps=4, callback_on_step_end=SDCFGCutoffCallback(cutoff_step_ratio=0.25))
    assert calls == {"unet": 6}


@pytest.mark.parametrize("xl", [False, True])
def test_from_pipe_shares_components_and_leaves_their_dtype(xl):
    ours, stock = (
        GridXLText2VideoPipeline if xl else GridText2VideoPipeline,
        stock_pipeline(xl).to(dtype=torch.bfloat16),
    )
    pipe = ours.from_pipe(stock)
    assert pipe.unet is stock.unet and stock.unet.dtype == torch.bfloat16 and pipe.grid_config.recipe == "stock"
    assert draw(pipe, num_inference_steps=2).shape == (1, 4, 64, 64, 3)
    trained = grid_pipeline(xl=xl)
    assert np.array_equal(draw(ours.from_pipe(trained)), draw(trained))
    assert np.array_equal(draw(type(trained.key_stage).from_pipe(trained)), draw(trained.key_stage))
    assert type(stock).from_pipe(trained).unet is trained.unet


@pytest.mark.parametrize(
    "options",
    [
        {"guidance_rescale": 0.7},
        {"xl": True, "clip_skip": 1},
        {"timesteps": [900, 300]},
        {"xl": True},  # Which forces zeros for the empty prompt.
        {"xl": True, "negative_prompt": "blur", "prompt_2": "a dog", "negative_prompt_2": "fog"},
    ],
    ids=str,
)
def test_a_key_grid_takes_its_parents_arguments_as_its_parent_does(options):
    options = dict(options)
    stage = grid_pipeline(xl=options.pop("xl", False)).key_stage
    parent = type(stock_pipeline("XL" in type(stage).__name__)).from_pipe(stage)
    options |= {"latents": torch.randn(1, 4, 8, 8, generator=seeded()), "output_type": "latent", "guidance_scale": 5}
    ours, theirs = (pipe("a cat", num_inference_steps=2, **options).images for pipe in (stage, parent))
    assert torch.allclose(ours, theirs, atol=1e-3)


def test_clip_skip_takes_an_earlier_layers_states(pipe):
    encoder, ids = pipe.text_encoder, pipe.tokenizer("a cat", padding="max_length", return_tensors="pt").input_ids
    embeds = encoder.final_layer_norm(encoder(ids, output_hidden_states=True).hidden_states[-2])
    assert np.allclose(draw(pipe, clip_skip=1), draw(pipe, None, prompt_embeds=embeds), atol=1e-4)
    assert not np.allclose(draw(pipe, clip_skip=1), draw(pipe), atol=1e-4)


def test_the_stages_run_their_parents_checks():
    with pytest.raises(ValueError, match="pooled_prompt_embeds"):
        KINDS["xl key"]()(prompt_embeds=torch.zeros(1, 77, 32))
    embeds = {"prompt_embeds": torch.zeros(1, 77, 16), "negative_prompt_embeds": torch.zeros(1, 7, 16)}
    for kind in ("key", "interpolation"):
        with pytest.raises(ValueError, match="same shape"):
            draw(KINDS[kind](), None, **embeds)


def test_pictures_and_videos_may_be_paths_or_tensors(pipe, tmp_path):
    clip = moving_square(3)
    folder, tensor = write_video(clip, tmp_path / "clip"), torch.from_numpy(np.stack(clip))
    clip[0].save(tmp_path / "first.png")
    for image in (tmp_path / "first.png", str(tmp_path / "first.png"), tensor[0], tensor[:1].permute(0, 3, 1, 2) / 255):
        assert np.array_equal(draw(pipe, image=image), draw(pipe, image=clip[0]))
    for video in (folder, str(folder), tensor, tensor / 255):
        assert np.array_equal(draw(pipe, video=video), draw(pipe, video=clip))


def test_parts_that_do_not_belong_together_are_refused(pipe):
    def vae(**config):
        return AutoencoderKL.from_config({**pipe.vae.config, "_use_default_values": [], **config})

    for parts, message in [
        ({"vae": vae(scaling_factor=0.13025)}, "another family's VAE"),
        ({"vae": vae(latent_channels=16)}, "another family's VAE"),
        ({"interpolation_unet": base_parts()["unet"]}, "not an interpolation UNet"),
        ({"interpolation_unet": KINDS["xl"]().interpolation_unet}, "different families"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw(grid_pipeline(parts=parts))
    for unet in pipe.unets:  # As training does.
        unet.register_to_config(**{LATENT_SCALE_KEY: 0.18215})
    with pytest.raises(ValueError, match="another family's VAE"):
        draw(KeyGridPipeline.from_pipe(pipe, vae=vae(scaling_factor=1.0)))
    pipe.unet = base_parts()["unet"]
    with pytest.raises(ValueError, match="never trained on grids"):
        draw(pipe)
