"""Editing: what is carried from the key frames, the kinds of editor, and the command."""

from itertools import islice

import av
import numpy as np
import pytest
from diffusers import StableDiffusionInstructPix2PixPipeline, UNet2DConditionModel
from miniatures import base_parts, grid_pipeline, moving_square, same, seeded, stock_pipeline
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from test_video import count_calls

from diffusers_gridvid import read_video, write_video
from diffusers_gridvid.drawers.edit import edit_frames, plan_edit
from diffusers_gridvid.drawers.editors import Editor
from diffusers_gridvid.engine.frames import stack_frames, to_images, to_signal
from diffusers_gridvid.evaluation.pixels import flicker, psnr
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.pipelines.bundle import default_warp

QUICK = {"editor_kwargs": {"num_inference_steps": 2}, "key_every": 2}


@pytest.fixture(scope="module")
def warp():
    return default_warp()


@pytest.fixture(scope="module")
def editor_folder(tmp_path_factory):
    parts, folder = base_parts(), tmp_path_factory.mktemp("editor")
    parts["unet"] = UNet2DConditionModel.from_config({**parts["unet"].config, "_use_default_values": []}, in_channels=8)
    StableDiffusionInstructPix2PixPipeline(**parts, safety_checker=None, feature_extractor=None).save_pretrained(folder)
    return folder


def pan(places, size=(70, 46)):
    """Views of one smooth, random landscape, each `places` pixels along it."""
    coarse = np.random.default_rng(0).integers(30, 225, (9, 60, 3), np.uint8)
    landscape = Image.fromarray(coarse).resize((360, 54), Image.Resampling.BICUBIC)
    return [landscape.crop((x, 0, x + size[0], size[1])) for x in places]


def score(frames, truth):
    return psnr(as_video(frames), as_video(truth))


@pytest.mark.parametrize("recipe", ["fast", "paper", "stock"])
def test_any_checkpoint_edits_at_the_sources_size_with_none_of_its_unets(recipe):
    pipe, clip = grid_pipeline(recipe), pan(range(3), (45, 31))
    calls = count_calls(pipe)
    assert same(pipe.edit(iter(clip), editor=lambda grid: grid).frames[0], clip) and not calls


def test_a_small_grid_still_gives_the_sources_fine_detail(pipe):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (46, 70, 3), np.uint8))
    clip, sizes = [Image.blend(frame, noise, 0.3) for frame in pan(range(4))], []
    frames = pipe.edit(clip, editor=lambda grid: sizes.append(grid.size) or ImageOps.invert(grid), editor_size=40)
    assert sizes == [(48, 32)] and score(frames.frames[0], list(map(ImageOps.invert, clip))) > 40


def test_real_footage_against_each_frame_edited_alone(warp, shared):
    clip = [frame.reduce(3) for frame in islice(read_video(shared / "clips/dog_play.mp4"), 48, 55)]
    functions = {
        36: lambda image: image.point(lambda level: 160 * (level / 255) ** 1.6),
        24: lambda image: ImageOps.posterize(image.filter(ImageFilter.GaussianBlur(1)), 3),
    }
    for least, function in functions.items():
        assert score(list(edit_frames(clip, Editor(function), warp))[1:-1], list(map(function, clip[1:-1]))) > least


def test_an_editor_that_varies_does_not_flicker(warp):
    rng, clip = np.random.default_rng(0), pan([0] * 5 + [1] * 5)

    def vary(image):
        return Image.fromarray((np.asarray(image) + rng.normal(0, 8, (*image.size[::-1], 3))).clip(0, 255).astype("B"))

    ours, alone = list(edit_frames(clip, Editor(vary), warp)), list(map(vary, clip))
    assert 0 < flicker(as_video(ours)) < flicker(as_video(alone)) / 3


def test_detail_that_a_real_vae_garbles_comes_back_but_what_is_painted_stays(warp, shared, sd_vae):
    codec = grid_pipeline(parts={"vae": sd_vae}).make_codec()
    clip = [next(read_video(shared / "clips/dog_play.mp4")).crop((40, 60, 104, 124))]

    def redraw(grid):
        (image,) = to_images(codec.decode(codec.encode(to_signal(stack_frames([grid])))))
        ImageDraw.Draw(image).circle((50, 50), 6, "magenta")
        return image

    (plain,), (restored,) = (edit_frames(clip, Editor(redraw, 128, redraws), warp) for redraws in (False, True))
    before, after = (score([frame.crop((0, 0, 64, 32))], [clip[0].crop((0, 0, 64, 32))]) for frame in (plain, restored))
    assert after > before + 3 and restored.getpixel((50, 50)) == pytest.approx((255, 0, 255), abs=20)


def test_what_is_painted_on_a_blank_sky_stays_while_something_passes(warp):
    clip = [Image.new("RGB", (96, 64), "skyblue") for _ in range(7)]
    for number, frame in enumerate(clip):
        frame.paste(pan([0], (30, 30))[0], (20 + 3 * number, 30))

    def add_moons(grid):
        for centre in ((50, 14), (96 + 50, 14)):
            ImageDraw.Draw(grid).circle(centre, 6, "white")
        return grid

    skies = [frame.crop((0, 0, 96, 24)) for frame in edit_frames(clip, Editor(add_moons), warp, key_every=6)]
    assert score(skies[1:-1], skies[:1] * 5) > 40


def test_key_frames_come_sooner_where_new_ground_shows(warp):
    def gaps(clip, key_every=None):
        return [len(gap) for shot in plan_edit(clip, Editor(None), warp, key_every)[1] for gap in shot]

    fast = pan(range(0, 33, 3))
    assert gaps(pan([0] * 11)) == [1, 9, 1] and gaps(fast) == [1, 3, 3, 3, 1] and gaps(fast, 7) == [1, 7, 3]
    assert gaps(moving_square(6) + moving_square(6, colour="orange"), 4) == [1, 4, 1] * 2


def test_an_endless_video_is_read_only_a_few_gaps_ahead(warp):
    frame, numbers = pan([0])[0], iter(range(10**9))
    edited = edit_frames((frame for _ in numbers), Editor(ImageOps.invert), warp)
    assert len(list(islice(edited, 100))) == 100 and next(numbers) < 140


@pytest.mark.parametrize("count", [1, 10, 44])
def test_the_papers_way_redraws_between_edited_key_frames(pipe, count):
    clip, calls = moving_square(count), count_calls(pipe)
    frames = pipe.edit(iter(clip), editor=ImageOps.invert, in_betweens="diffusion").frames[0]
    assert len(frames) == count and same(frames[::9] + frames[-1:], [ImageOps.invert(f) for f in clip[::9] + clip[-1:]])
    assert bool(calls) == (count > 1)


def test_an_editors_colour_drift_between_grids_is_taken_out(pipe):
    gains = iter((20, 50))
    editor = lambda image: Image.fromarray(np.asarray(image) + np.uint8(next(gains)))  # noqa: E731
    frames = pipe.edit([Image.new("RGB", (32, 32), (90, 90, 90))] * 46, editor=editor).frames[0]
    assert {frame.getpixel((0, 0)) for frame in frames} == {(110, 110, 110)}


def test_a_grid_that_the_editors_safety_checker_blacks_out_spoils_no_other(pipe):
    results = iter(("black", "grey"))
    frames = pipe.edit(moving_square(1) * 46, editor=lambda grid: Image.new("RGB", grid.size, next(results))).frames[0]
    assert [frame.getpixel((0, 0))[0] for frame in frames[::9]] == [0, 0, 0, 0, 128, 128]


def test_pipelines_as_editors(pipe, editor_folder):
    def edit(instruction, editor):
        return pipe.edit(pan(range(3)), instruction, editor=editor, generator=seeded(), **QUICK).frames[0]

    loaded = StableDiffusionInstructPix2PixPipeline.from_pretrained(editor_folder)
    night = edit("make it night", editor_folder)
    assert same(night, edit("make it night", loaded)) and not same(night, edit("add snow", loaded))
    for text_to_image in (stock_pipeline(), stock_pipeline(xl=True)):
        assert [frame.size for frame in edit("at night", text_to_image)] == [(70, 46)] * 3
    with pytest.raises(ValueError, match="takes no strength"):
        pipe.edit(night, "x", editor=loaded, editor_kwargs={"strength": 0.3})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"video": []}, "no frames"),
        ({"video": pan([0]) + moving_square(1)}, "one size"),
        ({"key_every": 0}, "key_every"),
        ({"key_every": 3, "in_betweens": "mixed"}, "own stride"),
        ({"camera": "pan left"}, "no camera"),
    ],
)
def test_bad_edits(pipe, options, message):
    with pytest.raises(ValueError, match=message):
        pipe.edit(**{"video": moving_square(2), "editor": ImageOps.invert, **options})


@pytest.mark.parametrize("name", ["with_audio.mp4", "variable_rate.mp4"])
def test_the_command_keeps_size_times_and_sound_and_loads_no_checkpoint(gridvid, shared, editor_folder, name):
    def facts(path):
        with av.open(path) as file:
            sound = [bytes(packet) for packet in file.demux(audio=0)][-20:] if file.streams.audio else None
        return [(f.image.size, round(f.time, 3), round(f.duration, 3)) for f in read_video(path).timed()], sound

    source, quick = shared / "video-forms" / name, ("--editor-steps", 1, "--key-every", 12, "--dtype", "float32")
    gridvid("edit", source, "make it night", "--editor", editor_folder, *quick, "--model", "absent", "-o", "out.mp4")
    assert facts("out.mp4") == facts(source)


def test_the_command_redraws_with_a_checkpoint_if_asked(gridvid, checkpoint, editor_folder):
    write_video(pan(range(5)), "in.mp4", fps=30)
    options = "--editor", editor_folder, "--editor-steps", 1, "--model", checkpoint, "--in-betweens", "diffusion"
    gridvid("edit", "in.mp4", "make it night", *options, "-o", "out.mp4")
    assert [frame.size for frame in read_video("out.mp4")] == [(32, 32)] * 5 and read_video("out.mp4").fps == 30


def test_a_mark_painted_by_hand_stays_on_what_moves(gridvid):
    places = [0, 1, 4, 7, 8]  # Not at an even pace, so only the source's own motion finds them.
    write_video(pan(places), "clip")
    gridvid("edit", "clip", "--write-grids", "grids", "--key-every", 4)
    grid = Image.open("grids/grid-0000.png")
    for x in (40, 70 + 40 - places[-1]):
        ImageDraw.Draw(grid).circle((x, 20), 4, "magenta")
    grid.save("grids/grid-0000.png")
    assert "not an empty folder" in gridvid("edit", "clip", "--write-grids", "grids", "--overwrite", fails=True)
    gridvid("edit", "clip", "--from-grids", "grids", "-o", "out")
    for frame, source, place in zip(read_video("out"), pan(places), places, strict=True):
        marked = np.argwhere(np.abs(np.asarray(frame, int) - (255, 0, 255)).sum(2) < 80)
        assert len(marked) > 30 and marked.mean(0) == pytest.approx((20, 40 - place), abs=1)
        assert score([frame.crop((0, 0, 20, 46))], [source.crop((0, 0, 20, 46))]) > 40

    for name, other in (("later", pan(range(50, 55))), ("shorter", pan(places[:4])), ("longer", pan([*places, 9]))):
        write_video(other, name)
        assert "another video" in gridvid("edit", name, "--from-grids", "grids", fails=True)
    assert "Give one of" in gridvid("edit", "clip", fails=True)


def test_a_command_that_only_warps_imports_no_pipeline_and_no_text_model(python, tmp_path):
    write_video(pan([0, 1]), tmp_path / "clip")
    code = "import sys, diffusers_gridvid.cli as cli; assert not cli.main(); print(*sys.modules)"
    imported = python(code, "edit", "clip", "--write-grids", "grids", package=True).split()
    assert not {"transformers.modeling_utils", "diffusers.pipelines.pipeline_utils"} & set(imported)
