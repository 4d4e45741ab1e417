"""The composite's own behaviour: lengths, streaming, given frames and add-ons."""

import gc
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from diffusers import ControlNetModel, StableDiffusionInstructPix2PixPipeline
from miniatures import VISION, grid_pipeline, image_processor, moving_square, same, seeded
from PIL import Image, ImageOps
from safetensors.torch import save_file
from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

from diffusers_gridvid import GridInterpolationPipeline, KeyGridPipeline
from diffusers_gridvid.engine.frames import Frame
from diffusers_gridvid.media.cuts import mark_cuts


def video(pipe, prompt="a cat", count=10, **options):
    return pipe(prompt, count, generator=seeded(), **options).frames[0]


def count_calls(pipe):
    calls = Counter()
    for name, part in pipe.components.items():
        if name.endswith("unet") and part is not None:
            part.conv_in.register_forward_hook(lambda _, args, out, name=name: calls.update({name: len(out)}))
    return calls


@pytest.mark.parametrize("config", [{}, {"held_cells": 2}, {"recipe": "paper"}, {"side": 4}, {"width": 64}])
def test_a_short_video_is_the_start_of_a_long_one(config):
    pipe = grid_pipeline(**config)
    long = list(islice(pipe.stream("a cat", None, generator=seeded()), 40))
    assert {frame.size for frame in long} == {pipe.grid_config.size}
    for count in (1, 2, 29):
        assert same(video(pipe, count=count), long[:count])


def test_a_stream_forgets_old_frames(pipe):
    stream, held = pipe.stream("a cat", None, output_type="latent"), []
    for _ in range(2):
        assert len(list(islice(stream, 54))) == 54
        held.append(sum(type(thing) is Frame for thing in gc.get_objects()))
    assert held[0] == held[1] < 25


def test_streams_side_by_side_share_nothing(pipe):
    pairs = list(zip(pipe.stream("a cat", 10, generator=seeded()), pipe.stream("a dog", 10), strict=True))
    assert same([cat for cat, _ in pairs], video(pipe))


def test_the_paper_preset_makes_the_papers_calls():
    pipe = grid_pipeline("paper")
    pipe.scheduler = pipe.interpolation_scheduler = grid_pipeline().scheduler  # PNDM would add one call a grid.
    calls = count_calls(pipe)
    video(pipe, count=4, preset="paper")
    assert calls == {"unet": 2 * 80, "interpolation_unet": 3 * 20, "fine_unet": 3 * 20}


def test_guidance_on_part_of_the_steps(pipe):
    calls = count_calls(pipe)
    video(pipe, count=1, num_inference_steps=8, guidance_share=0.25)
    assert calls == {"unet": 10}


def test_three_way_guidance_agrees_with_instruct_pix2pix():
    stage, (first, last) = grid_pipeline("paper").interpolation_stage, moving_square(2, (30, 30))
    inputs, noise, results = [], torch.randn(1, 4, 8, 8, generator=seeded()), []
    hook = stage.unet.conv_in.register_forward_hook(lambda _, args, out: inputs.append(args[0][:, 4:]))
    settings = {"num_inference_steps": 3, "guidance_scale": 5, "image_guidance_scale": 2, "latents": noise}
    settings["callback_on_step_end"] = lambda *args: results.append(args[3]["latents"]) or args[3]
    stage("a cat", image=first, last_image=last, **settings)
    ours, condition = results[-1], inputs[0][-1:]
    hook.remove()

    class Wide(StableDiffusionInstructPix2PixPipeline):
        def prepare_image_latents(self, *args):
            return torch.cat([condition, condition, torch.zeros_like(condition)])

    Wide(**stage.components, requires_safety_checker=False)(
        "Fill in the blanks, a cat", Image.new("RGB", (64, 64)), **settings
    )
    assert torch.allclose(ours, results[-1], atol=1e-3)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_key_frames_pass_through_interpolation_unchanged(recipe):
    pipe = grid_pipeline(recipe)
    preview = pipe.key_grid("a cat", generator=seeded())
    assert same(video(pipe, count=28)[::9], preview.frames[0])
    retouched = video(pipe, count=30, key_grid=ImageOps.invert(preview.images[0]))
    assert same(retouched[::9], [ImageOps.invert(frame) for frame in preview.frames[0]])


def test_given_frames_come_back_as_given_and_steer_the_rest(pipe):
    clip = moving_square(12)
    frames = video(pipe, count=20, image=clip[0], last_image=clip[-1])
    assert len(frames) == 20 and same([frames[0], frames[-1]], [clip[0], clip[-1]])
    assert not same(frames[1:-1], video(pipe, count=20, image=clip[0], last_image=clip[5])[1:-1])
    continued = video(pipe, count=20, video=iter(clip))
    assert len(continued) == 20 and same(continued[:12], clip)
    assert len(video(pipe, count=23, loop=True)) == 23


def test_images_are_fitted_as_a_viewer_shows_them(pipe, tmp_path):
    upright = Image.new("RGB", (64, 128), "red")
    upright.paste("blue", (0, 64, 64, 128))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    for image in (Image.open(tmp_path / "turned.png"), upright.convert("P"), np.asarray(upright) / 255):
        (frame,) = video(pipe, count=1, image=image)
        assert (frame.getpixel((16, 2)), frame.getpixel((16, 29))) == ((255, 0, 0), (0, 0, 255))
    assert video(pipe, count=1, image=Image.new("RGBA", (9, 9)))[0].getpixel((0, 0)) == (255, 255, 255)
    assert video(pipe, count=1, image=Image.new("I;16", (9, 9), 257 * 100))[0].getpixel((0, 0)) == (100, 100, 100)


def test_a_prompt_takes_over_at_its_frame(pipe):
    plain, changed = video(pipe, count=20), video(pipe, {0: "a cat", 18: "a dog"}, 20)
    assert same(plain[:10], changed[:10]) and not same(plain[18:19], changed[18:19])


@pytest.mark.parametrize("factor", [2, 3, 4, 6, 8, 9])
def test_slow_motion_keeps_the_originals(pipe, factor):
    clip = moving_square(3)
    frames = pipe.interpolate(clip, factor, in_betweens="diffusion").frames[0]
    assert len(frames) == 2 * factor + 1 and same(frames[::factor], clip)


def test_slow_motion_lingers_before_a_cut(pipe):
    clip = moving_square(3) + moving_square(3, colour="orange")
    assert same(pipe.interpolate(clip, 3, in_betweens="diffusion").frames[0][6:10], [clip[2]] * 3 + [clip[3]])


def test_cuts_are_found_between_real_clips_and_not_inside_them(shared):
    from diffusers_gridvid import read_video
    from diffusers_gridvid.media.images import fit_frame

    clips = [[fit_frame(f, (64, 64)) for f in read_video(path, 12)] for path in sorted(shared.glob("clips/*.mp4"))]
    marks = [cut for _, cut in mark_cuts(frame for clip in clips for frame in clip)]
    assert list(np.flatnonzero(marks)) == list(np.cumsum([len(clip) for clip in clips])[:-1])


@pytest.mark.parametrize("role", ["key", "coarse", "fine"])
def test_a_lora_reaches_only_its_role(role, tmp_path):
    pipe = grid_pipeline("paper")
    name = "unet.mid_block.attentions.0.transformer_blocks.0.attn1.to_v"
    weights = {f"{name}.lora_A.weight": torch.randn(2, 16), f"{name}.lora_B.weight": torch.randn(16, 2)}
    save_file(weights, tmp_path / "lora.safetensors")
    before = video(pipe, count=4, output_type="np")
    pipe.load_role_lora(role, tmp_path / "lora.safetensors")
    changed = [
        not same([one], [other]) for one, other in zip(before, video(pipe, count=4, output_type="np"), strict=True)
    ]
    assert changed == [role == "key", True, True, role != "fine"]


def test_textual_inversion(pipe):
    before = video(pipe, "a <toy>", 1)
    pipe.load_textual_inversion({"<toy>": torch.randn(2, 16)})
    assert not same(before, video(pipe, "a <toy>", 1))


def test_ip_adapter():
    encoder = CLIPVisionModelWithProjection(CLIPVisionConfig(**VISION)).eval()
    pipe = grid_pipeline(parts={"image_encoder": encoder, "feature_extractor": image_processor()})
    projection = {
        "proj.weight": torch.randn(64, 16),
        "proj.bias": torch.zeros(64),
        "norm.weight": torch.ones(16),
        "norm.bias": torch.zeros(16),
    }
    adapter = {f"1.to_{kind}_ip.weight": torch.randn(16, 16) for kind in "kv"}
    pipe.load_ip_adapter({"image_proj": projection, "ip_adapter": adapter}, None, None, image_encoder_folder=None)
    red, blue = (video(pipe, ip_adapter_image=Image.new("RGB", (8, 8), c), guidance_share=0.5) for c in ("red", "blue"))
    assert not same(red, blue)


def test_controlnet_takes_one_image_a_key_frame(pipe):
    controlnet = ControlNetModel.from_unet(pipe.unet, conditioning_embedding_out_channels=(4, 4, 4, 4))
    for weight in controlnet.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=seeded())
    pipe.register_modules(controlnet=controlnet)
    controls = moving_square(5)
    one, other = (
        video(pipe, count=37, control_images=[*controls[:4], last])
        for last in (controls[4], ImageOps.invert(controls[4]))
    )
    assert same(one[:28], other[:28]) and not same(one[36:], other[36:])
    with pytest.raises(ValueError, match="one image a key frame: 5, not 4"):
        video(pipe, count=37, control_images=controls[:4])


FRAME = Image.new("RGB", (32, 32))


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("fast", {"num_frames": 0}, "num_frames"),
        ("fast", {"num_frames": 2.5}, "whole number"),
        ("fast", {"num_frames": None, "loop": True}, "needs num_frames"),
        ("fast", {"image": FRAME, "video": [FRAME]}, "image and video cannot"),
        ("fast", {"last_image": FRAME, "loop": True}, "last_image and loop cannot"),
        ("fast", {"video": [FRAME] * 28}, "leaves none to draw"),
        ("fast", {"video": []}, "no frames"),
        ("fast", {"video": 3}, "a path, or an iterable"),
        ("fast", {"loop": True, "num_frames": 2}, "at least 4"),
        ("fast", {"image": FRAME, "last_image": FRAME, "num_frames": 1}, "at least 4"),
        ("fast", {"key_grid": FRAME, "last_image": FRAME}, "at least 31"),
        ("fast", {"preset": "turbo"}, "no turbo preset"),
        ("fast", {"preset": "best"}, "no best preset"),
        ("fast", {"preset": "paper"}, "no paper preset"),
        ("fast", {"in_betweens": "fade"}, "one of diffusion, mixed, warp"),
        ("fast", {"smooth": 0}, "smooth"),
        ("fast", {"guidance_scale": float("nan")}, "guidance_scale"),
        ("fast", {"width": 64}, "no other size"),
        ("fast", {"camera": "pan left"}, "stock checkpoints"),
        ("fast", {"frames": 3}, "no argument 'frames'"),
        ("fast", {"generator": [seeded(), seeded()]}, "2 generators"),
        ("paper", {"image": FRAME}, "not trained for image"),
        ("paper", {"output_type": "latent"}, "no latents"),
        ("stock", {"video": [FRAME]}, "not trained for video"),
        ("stock", {"camera": "roll"}, "camera must be one of"),
        ("stock", {"camera": "pan left, pan right"}, "at most one pan"),
    ],
)
def test_bad_requests_fail_before_any_work(recipe, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        grid_pipeline(recipe).stream("a cat", **options)


def test_nan_is_an_error_that_names_the_remedy(pipe):
    pipe.interpolation_unet.conv_out.bias.data.fill_(float("nan"))
    with pytest.raises(FloatingPointError, match="float32"):
        video(pipe)


def test_the_stages_load_alone(checkpoint):
    assert KeyGridPipeline.from_pretrained(checkpoint)("a cat").images[0].size == (64, 64)
    with pytest.raises(ValueError, match="interpolation_stage"):
        GridInterpolationPipeline.from_pretrained(checkpoint)


def test_the_first_cell_is_drawn_alone_and_then_held():
    pipe, inputs = grid_pipeline(first_cell_first=True, width=64), []
    pipe.unet.conv_in.register_forward_hook(lambda _, args, out: inputs.append(args[0][-1]))
    latents = pipe("a cat", 1, generator=seeded(), output_type="latent").frames[0, :, 0]
    assert [sample.shape[1:] for sample in inputs] == [(4, 8)] * 2 + [(8, 16)] * 2
    assert all(torch.equal(sample[:, :4, :8], latents) for sample in inputs[2:])
    assert same(video(pipe, count=28)[::9], pipe.key_grid("a cat", generator=seeded()).frames[0])


@pytest.mark.parametrize(("alone", "expected"), [(True, [4] * 6 + [8] * 2), (False, [8] * 2)])
def test_only_a_lone_first_cell_takes_more_steps(alone, expected):
    pipe, heights = grid_pipeline(first_cell_first=alone), []
    pipe.unet.conv_in.register_forward_hook(lambda _, args, out: heights.append(args[0].shape[2]))
    pipe.key_grid("a cat", first_cell_factor=3)
    assert heights == expected
    for bad in (0, 1.5):
        with pytest.raises(ValueError, match="first_cell_factor must be a whole number"):
            pipe.key_grid("a cat", first_cell_factor=bad)


@pytest.mark.parametrize(("recipe", "side"), [("fast", 64), ("paper", 62)])
def test_cells_survive_sds_real_vae_up_to_their_edges(sd_vae, recipe, side):
    codec = grid_pipeline(recipe, parts={"vae": sd_vae}, width=side, height=side).make_codec()
    colours = torch.rand(4, 3, 3, 3, generator=seeded()) * 1.4 - 0.6
    pixels = torch.nn.functional.interpolate(colours, side, mode="bilinear")[:, None]
    with torch.no_grad():
        latents = codec.to_grid(torch.stack([codec.to_cell(picture) for picture in pixels]))
        errors = (torch.stack([codec.to_pixels(cell) for cell in codec.from_grid(latents)]) - pixels).abs()
    assert 0.4 < latents.std() < 1.5  # Unscaled, it would be five times that.
    assert errors.mean() < 0.05 and max(errors[..., edge].mean() for edge in (0, -1)) < 0.12
