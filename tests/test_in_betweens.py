"""The warp in generation: the three kinds of in-betweens, any 2x2 picture, smoothing, and a user's own network."""

import io
from itertools import islice

import numpy as np
import pytest
import torch
from miniatures import grid_pipeline, same, seeded
from PIL import Image, ImageDraw
from test_video import count_calls, video

from diffusers_gridvid import GridText2VideoPipeline, WarpModel, read_video
from diffusers_gridvid.engine.frames import stack_frames, to_images, to_signal
from diffusers_gridvid.grid.gutters import find_cells


def photographs(size=(70, 46)):
    coarse = np.random.default_rng(0).integers(40, 215, (4, 6, 8, 3), np.uint8)
    return [Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC) for picture in coarse]


def sheet(cells, gutter=0, margin=0, colour="white"):
    width, height = cells[0].size
    picture = Image.new("RGB", (2 * (width + margin) + gutter, 2 * (height + margin) + gutter), colour)
    for index, cell in enumerate(cells):
        picture.paste(cell, (margin + index % 2 * (width + gutter), margin + index // 2 * (height + gutter)))
    return picture


def warped(model, first, last, time):
    with torch.no_grad():
        return to_images(model(*to_signal(stack_frames([first, last])).split(1), time).clamp(-1, 1))[0]


@pytest.mark.parametrize("recipe", ["fast", "paper", "stock"])
def test_each_kind_keeps_the_key_frames_and_draws_only_its_own_windows(recipe):
    pipe, videos, costs = grid_pipeline(recipe), {}, []
    calls = count_calls(pipe)
    for kind in ("diffusion", "mixed", "warp"):
        videos[kind] = video(pipe, in_betweens=kind, camera="still" if recipe == "stock" else None)
        costs.append(calls.total())
        calls.clear()
    diffusion, mixed, warp = videos.values()
    assert same(diffusion[::9], warp[::9]) and same(diffusion[::3], mixed[::3]) and costs[0] > costs[1] > costs[2]
    for frames, end, between in ((mixed, 3, 1), (warp, 9, 2)):
        expected = warped(pipe.warp, frames[0], frames[end], between / end)
        assert np.abs(np.asarray(frames[between], int) - expected).mean() < 1


def test_a_preset_stores_the_kind_and_the_others_follow_it():
    pipe = grid_pipeline(presets={"default": {"in_betweens": "mixed"}, "turbo": {"num_inference_steps": 2}})
    assert pipe.sampling().in_betweens == pipe.sampling("turbo").in_betweens == "mixed"
    assert grid_pipeline().sampling().in_betweens == grid_pipeline("paper").sampling().in_betweens == "diffusion"


def test_a_checkpoint_with_only_a_key_unet_warps(pipe, tmp_path):
    grid_pipeline(parts={"interpolation_unet": None, "interpolation_scheduler": None}).save_pretrained(tmp_path)
    key_only = GridText2VideoPipeline.from_pretrained(tmp_path)
    assert same(video(key_only, count=14, loop=True), video(pipe, count=14, loop=True, in_betweens="warp"))
    with pytest.raises(ValueError, match="no interpolation UNet"):
        video(key_only, in_betweens="mixed")


@pytest.mark.parametrize(
    ("gutter", "margin", "colour"), [(0, 0, "white"), (4, 0, "black"), (7, 11, "white"), (0, 5, "red")]
)
def test_any_2x2_picture_is_animated_at_its_cells_size(pipe, gutter, margin, colour):
    cells, calls = photographs(), count_calls(pipe)
    pipe.vae.encoder = pipe.vae.decoder = None
    frames = pipe(key_grid=sheet(cells, gutter, margin, colour), num_frames=7, in_betweens="warp").frames[0]
    assert same(frames[::2], cells) and same([frames[3]], [warped(pipe.warp, *cells[1:3], 0.5)]) and not calls


def test_a_compressed_sheet_is_trimmed_and_a_plain_background_is_not(pipe):
    def size(picture):
        return next(pipe.stream(key_grid=picture, in_betweens="warp")).size

    sheet(photographs(), 6, 9).save(jpeg := io.BytesIO(), "JPEG", quality=85)
    assert size(Image.open(jpeg)) == pytest.approx((70, 46), abs=2)
    sprites = [Image.new("RGB", (64, 64), "white") for _ in range(4)]
    for index, sprite in enumerate(sprites):
        ImageDraw.Draw(sprite).circle((20 + 8 * index, 32), 10, "red")
    assert size(sheet(sprites)) == size(sheet(sprites, 3, 3, "black")) == (64, 64)


@pytest.mark.parametrize("recipe", ["fast", "paper", "stock"])
def test_a_picture_loops_and_a_prompt_keeps_its_stride(recipe):
    pipe, cells = grid_pipeline(recipe), photographs()
    looped = pipe(key_grid=sheet(cells), num_frames=8, loop=True).frames[0]
    assert same(looped[::2], cells) and same(looped[7:], [warped(pipe.warp, cells[3], cells[0], 0.5)])
    assert same(video(pipe, key_grid=sheet(cells), in_betweens="warp")[::9], cells[:2])


def test_smoothing_doubles_the_frames(pipe):
    plain, smooth = video(pipe, count=5, loop=True), video(pipe, count=5, loop=True, smooth=2)
    assert len(smooth) == 10 and same(smooth[::2], plain)
    assert np.abs(np.asarray(smooth[-1], int) - warped(pipe.warp, plain[-1], plain[0], 0.5)).mean() < 1
    assert len(video(pipe, count=1, smooth=2)) == 2


WITHOUT_THE_PACKAGE = """
import numpy as np, sys, torch
from diffusers import DiffusionPipeline

def draw(model, **options):
    pipe = DiffusionPipeline.from_pretrained(model, trust_remote_code=True, **options)
    return pipe(key_grid="sheet.png", num_frames=7, output_type="np").frames

assert np.array_equal(draw("saved"), np.load("expected.npy"))
assert np.array_equal(draw(sys.argv[1], custom_pipeline="saved"), np.load("expected.npy"))
"""


def test_a_users_own_warp_is_used_and_travels_with_the_checkpoint(pipe, stock_folder, tmp_path, python):
    def draw(pipe):
        return pipe(key_grid=tmp_path / "sheet.png", num_frames=7, output_type="np").frames

    sheet(photographs()).save(tmp_path / "sheet.png")
    shipped, own = draw(pipe), WarpModel.from_config(pipe.warp.config)
    for weight in own.parameters():
        weight.data += 0.02 * torch.randn(weight.shape, generator=seeded())
    own.save_pretrained(tmp_path / "own")
    pipe.load_warp(tmp_path / "own")
    np.save(tmp_path / "expected.npy", expected := draw(pipe))
    pipe.save_pretrained(tmp_path / "saved")
    assert not np.allclose(shipped, expected)
    assert np.array_equal(draw(GridText2VideoPipeline.from_pretrained(tmp_path / "saved")), expected)
    python(WITHOUT_THE_PACKAGE, stock_folder)


def test_the_command_animates_a_picture_with_no_prompt_and_smooths_it(gridvid, checkpoint, tmp_path):
    sheet(photographs(), 4).save(tmp_path / "sheet.png")
    printed = gridvid("generate", "--model", checkpoint, "--key-grid", "sheet.png", "--frames", 7, "--smooth", 2)
    clip = read_video("sheet.mp4")
    assert (clip.fps, [frame.size for frame in clip]) == (24, [(70, 46)] * 14) and "to fit" not in printed
    assert "Give a prompt" in gridvid("generate", "--key-grid", "sheet.png", "--in-betweens", "mixed", fails=True)


def test_real_skies_and_walls_are_not_taken_for_borders(shared):
    for path in shared.glob("clips/*.mp4"):
        cells = [frame.resize((320, 180)) for frame in islice(read_video(path, 12), 4)]
        for border in ((0, 0, "white"), (6, 10, "white"), (4, 0, "black")):
            sheet(cells, *border).save(jpeg := io.BytesIO(), "JPEG", quality=88)
            found = find_cells(to_signal(stack_frames([Image.open(jpeg)]))[0])
            assert found[0].shape[1:] == pytest.approx((180, 320), abs=2), (path.name, border)
