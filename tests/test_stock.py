import sys

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DiffusionPipeline, LCMScheduler, TextToVideoZeroPipeline
from miniatures import base_parts, grid_pipeline, same, seeded
from PIL import Image
from test_in_betweens import photographs

from diffusers_gridvid import CUSTOM_PIPELINE, read_video
from diffusers_gridvid.drawers.camera import Camera, Pose, move_view


def test_key_frames_agree_with_text2video_zero(monkeypatch):
    ours, parts = grid_pipeline("stock"), base_parts()
    parts["scheduler"] = DDIMScheduler.from_config(parts["scheduler"].config, clip_sample=False, set_alpha_to_one=False)
    theirs = TextToVideoZeroPipeline(
        **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
    )
    call = ours._start_call("a cat", {"generator": seeded()})
    renoise = torch.cat([call.noise(("key", frame)) for frame in (9, 18)])
    monkeypatch.setattr(sys.modules[type(theirs).__module__], "randn_tensor", lambda *args, **options: renoise)
    shared = {
        "latents": torch.randn(1, 4, 8, 8, generator=seeded(1)),
        "output_type": "latent",
        "num_inference_steps": 50,
        "guidance_scale": 7.5,
    }
    expected = theirs("a cat", 3, motion_field_strength_x=64, motion_field_strength_y=0, **shared).images
    drawn = ours("a cat", 19, camera="pan right", camera_hold=0, generator=seeded(), **shared).frames[0, :, ::9]
    assert torch.allclose(drawn.transpose(0, 1), expected, atol=1e-3 * expected.abs().max())


def test_a_stock_folder_loads_through_diffusers_and_is_left_as_it_was(stock_folder):
    pipe = DiffusionPipeline.from_pretrained(stock_folder, custom_pipeline=CUSTOM_PIPELINE, trust_remote_code=True)
    options = {"num_inference_steps": 3, "width": 32, "height": 48}
    long = pipe({0: "a cat", 18: "a dog"}, 31, generator=seeded(), **options).frames[0]
    assert long[-1].size == (32, 48) and same(long[:5], pipe("a cat", 5, generator=seeded(), **options).frames[0])
    assert len(pipe("a cat", 14, loop=True, **options).frames[0]) == 14
    assert not any(module._forward_pre_hooks for module in pipe.unet.modules())


@pytest.mark.parametrize(
    ("text", "pose"),
    [
        ("pan left", (-0.5, 0, 1)),
        (" Tilt-Down 0.5", (0, 0.25, 1)),
        ("zoom_in:2", (0, 0, 2)),
        ("zoom out 4", (0, 0, 0.25)),
        ("tilt up and pan right 2", (1, -0.5, 1)),
        ("zoom in 2, pan left 0.5", (-0.18034, 0, 2)),
    ],
)
def test_camera_paths(text, pose):
    camera = Camera.parse(text)
    assert camera.pose(36) == camera.pose(10**9 + 36, 10**9) == pytest.approx(pose, abs=1e-5)
    assert Camera.parse(text, period=72).pose(72) == Pose()
    early, late = camera.pose(10), camera.pose(36, 10)
    assert (early.x + late.x / early.zoom, early.zoom * late.zoom) == pytest.approx(pose[::2], abs=1e-5)


@pytest.mark.parametrize(("camera", "most"), [("pan right", 400), ("zoom in", 250), ("still", 100)])
def test_unet_calls_for_28_frames_at_50_guided_steps(camera, most):
    pipe, batches = grid_pipeline("stock", presets={}, width=16, height=16), []
    pipe.unet.conv_in.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    assert len(pipe("a cat", camera=camera).frames[0]) == 28 and sum(batches) == most


def test_a_fast_pan_carries_the_users_picture_along_unworn():
    picture = photographs((128, 32))[0]
    frames = grid_pipeline("stock")("a cat", 19, image=picture, camera="pan right 2.25").frames[0]
    assert same(frames[:1], [picture])
    for number in (4, 9, 18):  # 4 pixels a frame. The last 8 of what was seen blend into what is new.
        kept = np.asarray(picture)[:, 4 * number : -8]
        assert np.abs(np.asarray(frames[number], int)[:, : kept.shape[1]] - kept).mean() < (2 if number % 9 else 0.01)


def test_a_zoom_in_draws_new_detail_and_never_turns_back():
    pipe, picture = grid_pipeline("stock"), Image.new("RGB", (64, 64), "grey")
    one, other = (pipe(text, 10, image=picture, camera="zoom in", generator=seeded()).frames[0] for text in "ab")
    assert np.asarray(one[9]).std() > 1 and not same(one[9:], other[9:])
    assert Camera.parse("zoom in").pose(720).zoom == 2**10


def test_the_command_takes_a_size_a_picture_and_several_moves(gridvid, stock_folder):
    common = "generate", "a", "--model", stock_folder, "--frames", 2, "--steps", 2, "--camera", "zoom in, pan left 0.5"
    photographs((128, 32))[0].save("wide.png")
    assert "camera motion" in gridvid(*common, "--width", 48, "--height", 24, "-o", "sized")
    assert "to fit" not in gridvid(*common, "--image", "wide.png", "-o", "wide")
    assert [next(read_video(name)).size for name in ("sized", "wide")] == [(48, 24), (128, 32)]
    assert "multiples of 8" in gridvid(*common, "--width", 50, fails=True)


def test_a_pan_moves_the_picture_the_other_way():
    picture = torch.arange(8.0).expand(1, 1, 8, 8)
    moved, seen = move_view(picture, Pose(x=0.25), "nearest")
    assert moved[0, 0, 0].tolist() == [2, 3, 4, 5, 6, 7, 7, 6] and np.array_equal(
        seen[0, 0, 0], [True] * 6 + [False] * 2
    )


def test_an_lcm_scheduler_is_kept(monkeypatch):
    pipe, steps, step = grid_pipeline("stock"), [], LCMScheduler.step
    pipe.scheduler = LCMScheduler.from_config(pipe.scheduler.config)

    def record(self, output, timestep, sample, generator=None):
        result = step(self, output, timestep, sample, generator)
        steps.append(timestep == self.timesteps[self.step_index - 1])
        return result

    monkeypatch.setattr(LCMScheduler, "step", record)
    assert len(pipe("a cat", 10, num_inference_steps=16, interpolation_steps=4, in_betweens="mixed").frames[0]) == 10
    assert steps and all(steps)
