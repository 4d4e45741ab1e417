"""The shipped warp network, slow motion with it, and its training."""

import json
import random
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from miniatures import moving_square
from PIL import Image, ImageDraw

import diffusers_gridvid
from diffusers_gridvid import WarpModel, read_video, write_video
from diffusers_gridvid.engine.frames import stack_frames, to_images, to_signal
from diffusers_gridvid.engine.warp_motion import correlate, pixel_size, pull, push
from diffusers_gridvid.evaluation.pixels import psnr, sharpness
from diffusers_gridvid.media.retime import TimedFrame
from diffusers_gridvid.pipelines.bundle import default_warp
from diffusers_gridvid.training.tasks.warp_scenes import SceneMaker

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients(request):
    with torch.set_grad_enabled("training" in request.node.name):
        yield


@pytest.fixture(scope="module")
def warp():
    return default_warp()


def wall(size=(400, 300)):
    """Discs of many colours and sizes."""
    rng, image = random.Random(0), Image.new("RGB", size, "grey")
    for _ in range(size[0] * size[1] // 150):
        colour = tuple(rng.randrange(256) for _ in range(3))
        ImageDraw.Draw(image).circle((rng.randrange(size[0]), rng.randrange(size[1])), rng.uniform(2, 9), colour)
    return image


def pan(offsets, size=(150, 99)):
    return [wall().crop((x, 40, x + size[0], 40 + size[1])) for x in offsets]


def decibels(drawn, truth):
    return psnr(stack_frames(drawn) / 255, stack_frames(truth) / 255)


def test_it_fits_the_package():
    folder = Path(diffusers_gridvid.__file__).parent / "warp"
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 8e6


def test_its_folder_has_a_format_and_a_newer_one_is_refused(tmp_path):
    default_warp().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["format"] == 1
    (tmp_path / "config.json").write_text(json.dumps({**config, "format": 2}))
    with pytest.raises(ValueError, match="newer"):
        WarpModel.from_pretrained(tmp_path)


def test_correlation_has_a_channel_for_each_shift():
    own, other = torch.randn(2, 2, 5, 9, 11, generator=torch.Generator().manual_seed(0))
    scores, padded = correlate(own, other, 2), torch.nn.functional.pad(other, [2] * 4)
    for shift in range(25):
        y, x = divmod(shift, 5)
        assert torch.allclose(scores[:, shift], (own * padded[..., y : y + 9, x : x + 11]).sum(1), atol=1e-5)


def test_pushing_shares_a_pixel_out_and_pulling_fetches_it_back():
    dot = torch.zeros(1, 1, 6, 8)
    dot[..., 2, 3] = 1
    motion = (torch.tensor([1.25, -1]).view(1, 2, 1, 1) * pixel_size(dot)).expand(1, 2, 6, 8)
    pushed = push(dot, motion)
    assert torch.allclose(pushed[0, 0, 1, 4:6], torch.tensor([0.75, 0.25])) and pushed.sum() == pytest.approx(1)
    assert pull(pushed, motion)[0, 0, 2, 3] == pytest.approx(0.75**2 + 0.25**2)


@pytest.mark.parametrize("size", [(1, 1), (7, 130), (53, 37)])
def test_any_size_and_the_ends_come_back(warp, size):
    first, last = torch.rand(2, 2, 3, *size) * 2 - 1
    assert warp(first, last, 0.3).shape == first.shape
    assert torch.allclose(warp(first, last, 0.0), first, atol=1e-3)
    assert torch.allclose(warp(first, last, 1.0), last, atol=1e-3)
    assert torch.equal(warp(first, first, 0.5), first)


@pytest.mark.parametrize("working_pixels", [None, 80 * 56], ids=["whole", "looked at smaller"])
def test_a_pan_is_followed_and_stays_sharp(working_pixels):
    warp = default_warp()
    if working_pixels:
        warp.register_to_config(working_pixels=working_pixels)
    first, truth, last = to_signal(stack_frames(pan([20, 25, 35]))).split(1)
    drawn = warp(first, last, 1 / 3)
    assert psnr(drawn / 2, truth / 2) > 29 > psnr(first.lerp(last, 1 / 3) / 2, truth / 2) + 10
    assert sharpness(drawn) > 0.93 * sharpness(truth)
    to_first, to_last = (way / pixel_size(first) for way in warp.motion(first, last, 1 / 3))
    assert to_first[0, 0].median() == pytest.approx(5, abs=0.25)
    assert to_last[0, 0].median() == pytest.approx(-10, abs=0.25)


def test_thin_lettering_stays_whole_over_a_fast_pan(warp):
    frames = [frame.point(lambda level: level // 2) for frame in pan([20, 32, 44])]
    ink = Image.new("L", frames[0].size)
    ImageDraw.Draw(ink).text((8, 40), "00:12:45 Finish line", 255, font_size=14)
    for frame in frames:
        frame.paste("white", mask=ink)
    first, truth, last = to_signal(stack_frames(frames)).split(1)
    errors = (warp(first, last, 0.5) - truth).abs().mean(1)[0] * 127.5
    assert errors[np.asarray(ink) > 200].mean() < 12 and errors.mean() < 5


def test_frames_past_the_limit_are_refused_at_once(warp):
    huge = torch.zeros(1, 3, 1, 1).expand(1, 3, 9000, 9000)
    with pytest.raises(ValueError, match="limit is 8K"):
        warp(huge, huge, 0.5)


def test_slow_motion_keeps_the_size_and_the_given_frames(pipe):
    clip = pan([0, 10, 20])
    slow = pipe.interpolate(clip, 5).frames[0]
    assert len(slow) == 11 and slow[::5] == clip
    assert decibels(slow, pan(range(0, 21, 2))) > 33


@pytest.mark.parametrize("given", [(0, 2, 4, 6, 8), (0, 3, 6, 8, 12)], ids=["even", "uneven"])
def test_motion_that_speeds_up_is_drawn_on_its_curve(pipe, given):
    truth = pan([time * (time + 1) // 2 for time in range(13)])
    slow = pipe.interpolate([TimedFrame(truth[time], time / 24, 1 / 24) for time in given], 1, fps=24).frames[0]
    inner = [time for time in range(given[1], given[3]) if time not in given]
    first, last = to_signal(stack_frames([truth[given[1]], truth[given[2]]])).split(1)
    straight = default_warp()(first, last, 1 / (given[2] - given[1]))
    assert decibels([slow[time] for time in inner], [truth[time] for time in inner]) > 33
    assert decibels(to_images(straight), [truth[inner[0]]]) < 30


def test_a_sudden_stop_does_not_overshoot(pipe):
    slow = pipe.interpolate(pan([0, 20, 22, 24]), 2).frames[0]
    assert decibels([slow[3]], pan([21])) > 33


def test_motion_before_a_pause_does_not_bend_what_follows(pipe):
    clip = [
        TimedFrame(frame, time / 12, 1 / 12) for frame, time in zip(pan([0, 2, 14, 40]), (0, 1, 30, 31), strict=True)
    ]
    assert decibels([pipe.interpolate(clip, 2).frames[0][59]], pan([8])) > 33


def test_repeated_frames_do_not_stutter(pipe):
    on_twos = pan([0, 0, 8, 8, 16, 16, 24, 24])
    assert decibels(pipe.interpolate(on_twos, 2).frames[0][:13], pan(range(0, 25, 2))) > 33


def test_the_command_slows_picture_and_sound_alike(gridvid, shared):
    gridvid("interpolate", shared / "video-forms/with_audio.mp4", "--factor", 2, "-o", "slow.mp4")
    with av.open("slow.mp4") as slow:
        lengths = [float(stream.duration * stream.time_base) for stream in slow.streams]
    assert lengths == pytest.approx([71 / 12] * 2, abs=0.03) and read_video("slow.mp4").fps == 12


def test_a_new_rate_keeps_the_length_and_follows_the_frames_times(gridvid, shared):
    gridvid("interpolate", shared / "video-forms/variable_rate.mp4", "--fps", 24, "-o", "even")
    bands = np.stack([np.asarray(frame.convert("L"))[30:34] for frame in read_video("even")])
    lefts = (bands.mean(1) > 170).argmax(1)  # The white square moves 2 pixels a source frame.
    times = np.arange(len(bands)) / 24
    assert len(bands) == 72
    assert np.abs(lefts - (8 + 2 * np.minimum(np.where(times < 1, 24 * times, 18 + 6 * times), 35))).max() <= 1


def test_a_scenes_motion_is_its_true_motion():
    textures = to_signal(stack_frames([wall((96, 96)).resize((192, 192))] * 8))
    scenes = SceneMaker(0, torch.device("cpu")).render(textures, torch.full((8,), 0.25), 96)
    first, between, last = scenes.frames.unbind(1)
    for end, share in ((first, -0.25), (last, 0.75)):
        still, slower, exact, faster = (
            (pull(end, scale * share * scenes.motion[:, 1], "bicubic") - between).abs().mean()
            for scale in (0, 0.95, 1, 1.05)
        )
        assert exact < min(still / 2, slower, faster)


def test_training_on_uncaptioned_clips_gives_a_network_to_use(gridvid, tmp_path):
    write_video(pan(range(0, 60, 5)), "clips/pan.mp4")
    wall().save("clips/wall.jpg")
    Path("clips/credits.csv").write_text("file,credit,licence\npan.mp4,<b>A camera club</b>,CC0 1.0\n")
    gridvid("train", "clips", "--recipe", "warp", "--steps", 2, "--batch-size", 2, "--width", 64, "-o", "mine")
    mine, shipped = WarpModel.from_pretrained("mine").state_dict(), default_warp().state_dict()
    changes = [(mine[name] - shipped[name]).abs().max() for name in shipped]
    assert 1e-4 < max(changes) < 0.02
    card = Path("mine/README.md").read_text()
    assert "2 steps" in card and "A camera club" in card and "<b>" not in card
    write_video(moving_square(3), "in.mp4")
    gridvid("interpolate", "in.mp4", "--warp", "mine", "-o", "out.mp4")
    assert len(list(read_video("out.mp4"))) == 7


def test_training_that_began_without_the_overlay_finder_goes_on_without_it(gridvid, monkeypatch):
    write_video(pan(range(0, 60, 5)), "clips/pan.mp4")
    command = "train", "clips", "--recipe", "warp", "--batch-size", 2, "--width", 64, "-o", "mine"
    with monkeypatch.context() as patch:
        patch.setattr("diffusers_gridvid.training.warp_run.default_warp", WarpModel)
        gridvid(*command, "--steps", 1)
    gridvid(*command, "--steps", 2)
    config = json.loads(Path("mine/config.json").read_text())
    assert config.pop("finds_overlays") is False
    Path("mine/config.json").write_text(json.dumps(config))  # As 0.3.0 wrote it.
    first, last = to_signal(stack_frames(pan([0, 4]))).split(1)
    assert WarpModel.from_pretrained("mine")(first, last, 0.5).shape == first.shape
