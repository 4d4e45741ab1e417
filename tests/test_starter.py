"""The shipped weights, and everything that is written to be pasted."""

import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import skip_outside_ci
from diffusers import DiffusionPipeline
from diffusers.utils import export_to_video
from miniatures import grid_pipeline, seeded
from PIL import Image
from test_video import count_calls

from diffusers_gridvid import CUSTOM_PIPELINE, STARTER, load_pipeline, read_video, write_video
from diffusers_gridvid.hub.cards import render_card
from diffusers_gridvid.hub.facts import Facts
from diffusers_gridvid.pipelines.base import UnknownWordsWarning
from diffusers_gridvid.sprites.judge import SpriteJudge, is_steady, verdict
from diffusers_gridvid.sprites.takes import sprite_takes

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def starter():
    return load_pipeline(dtype=torch.float32)  # So that a seed draws the same videos on every CPU.


def test_it_fits_the_package_and_loads_in_one_dtype():
    sizes = [file.stat().st_size for file in Path(STARTER).rglob("*") if file.is_file()]
    assert sum(sizes) <= 32e6 and max(sizes) <= 15e6
    pipe = DiffusionPipeline.from_pretrained(STARTER, custom_pipeline=CUSTOM_PIPELINE, trust_remote_code=True)
    assert {part.dtype for part in pipe.components.values() if isinstance(part, torch.nn.Module)} == {torch.float32}
    assert (pipe.grid_config.size, pipe.grid_config.fps) == ((128, 128), 12)


@pytest.mark.parametrize(("preset", "most"), [("default", 56), ("turbo", 16)])
def test_its_budget_of_unet_calls(preset, most):
    pipe = load_pipeline()
    calls = count_calls(pipe)
    pipe("a fox", 28, preset=preset, output_type="latent")
    assert 13 <= calls.total() <= most


def test_it_draws_what_is_asked(starter, emoji_world):
    takes, judge = list(sprite_takes(emoji_world.tiles, 20)), SpriteJudge(emoji_world)
    watched = [judge.watch(video) for video in starter([take.caption() for take in takes], generator=seeded()).frames]
    for name, least in (("subject", 19), ("motion", 19), ("scene", 20)):
        right = [getattr(verdict(seen), name) == getattr(take, name) for seen, take in zip(watched, takes, strict=True)]
        assert sum(right) >= least
    assert sum(map(is_steady, watched)) >= 18


def test_a_new_subject_is_drawn_and_the_same_one_keeps_its_place(starter, emoji_world):
    def keys_after(prompt):
        prompts = {0: "a fox moving left in the snow", 18: prompt}
        videos = starter(prompts, 37, num_videos_per_prompt=4, in_betweens="warp", generator=seeded()).frames
        return [[judge.sight(frame) for frame in video[9::9]] for video in videos]

    judge = SpriteJudge(emoji_world)
    assert sum(seen.subject == "frog" for keys in keys_after("a frog bouncing at night") for seen in keys[1:]) >= 11
    assert all(abs(keys[1].x - keys[0].x) <= 8 for keys in keys_after("a fox moving down"))


@pytest.mark.parametrize("prompt", ["a fox moving left in the snow", "a crab bouncing underwater"])
def test_twelve_seeds_give_at_least_eight_different_videos(starter, emoji_world, prompt):
    judge, different = SpriteJudge(emoji_world), []
    for keys in starter.key_grid(prompt, num_videos_per_prompt=12, generator=list(map(seeded, range(12)))).frames:
        path = np.array([(seen.x, seen.y, seen.size) for seen in map(judge.sight, keys)])
        if all(np.abs(path - other).max() >= 12 for other in different):
            different.append(path)
    assert len(different) >= 8


def test_the_seed_picks_what_a_prompt_leaves_out(starter, emoji_world):
    videos = starter("Kitten!", num_videos_per_prompt=4, generator=seeded()).frames
    subjects, motions, scenes = zip(*map(SpriteJudge(emoji_world), videos), strict=True)
    assert set(subjects) == {"cat"} and None not in scenes and len(set(scenes)) > 1 and len(set(motions) - {None}) > 1


def test_it_refuses_what_it_cannot_draw(starter):
    with pytest.raises(ValueError, match=r"apple, balloon.*gridvid train"):
        starter("an astronaut riding a horse")
    noise = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    with pytest.raises(ValueError, match="cannot represent"):
        starter("a fox", image=Image.fromarray(noise))
    with pytest.raises(ValueError, match="cannot represent"):
        starter.interpolate(
            [starter("a fox", 1).frames[0][0]] * 12 + [Image.fromarray(noise)], 2, in_betweens="diffusion"
        )


@pytest.mark.parametrize(
    ("prompt", "unknown"),
    [
        ("a dog running on a beach", ("running", "beach")),
        ("a fox not moving", ("not moving",)),
        ("a cat and a dog, going up", ("dog",)),
        ("The kitten moves to the left at night!", ()),
    ],
)
def test_it_says_what_it_draws_and_which_words_it_cannot(starter, prompt, unknown, recwarn):
    generator = seeded()
    reading = starter.read_prompt(prompt, generator)
    drawn = starter.key_grid(prompt, generator=generator, preset="turbo").images
    said = [str(warning.message) for warning in recwarn if warning.category is UnknownWordsWarning]
    assert reading.unknown_words == unknown and said == ([reading.note] if unknown else [])
    assert drawn == starter.key_grid(reading.caption, generator=seeded(), preset="turbo").images


def test_the_command_says_so_too(gridvid):
    printed = gridvid("generate", "a dog running on a beach", "--frames", 1, "--preset", "turbo")
    assert re.search(r'cannot draw "running", "beach", so it draws "a dog .*gridvid train', printed)


def test_every_compatible_scheduler_draws_the_picture_or_is_refused():
    pipe, refused = load_pipeline(), set()
    config, compatibles = pipe.scheduler.config, pipe.scheduler.compatibles

    prompt = "a fox moving left in the snow"
    first = pipe(prompt, 1, generator=seeded()).frames[0][0]  # So that every sampler has the same fox to draw.

    def draw():
        return pipe.key_grid(prompt, image=first, generator=seeded(), output_type="np").images

    expected = draw()
    for kind, options in [*((kind, {}) for kind in compatibles), (type(pipe.scheduler), {"use_karras_sigmas": True})]:
        try:
            pipe.scheduler = kind.from_config(config, **options)
        except ImportError, NotImplementedError:  # diffusers itself says why it cannot make this one.
            continue
        try:
            drawn = draw()
        except ValueError as error:
            assert "Use DDIM" in str(error)
            refused.add(kind.__name__.removesuffix("Scheduler"))
        else:  # A smudge has other colours altogether.
            colours = [np.sort(image.reshape(-1, 3), axis=0) for image in (drawn, expected)]
            assert np.abs(colours[0] - colours[1]).mean() < 0.03, kind
    assert refused <= {"EDMEuler", "HeunDiscrete", "KDPM2Discrete", "KDPM2AncestralDiscrete", "DPMSolverSDE"}


def test_diffusers_own_export_works_after_a_plain_install(starter, tmp_path):
    if not find_spec("imageio_ffmpeg"):
        skip_outside_ci("imageio is not installed")
    export_to_video(starter("a fox", 2, preset="turbo").frames[0], str(tmp_path / "fox.mp4"))
    assert len(list(read_video(tmp_path / "fox.mp4"))) == 2


@pytest.mark.parametrize("colour", ["black", "white"])
def test_it_takes_its_own_clip_once_faded(starter, colour, tmp_path):
    for scene in ("in the snow", "at night", "in a meadow"):
        frame = starter(f"a crab {scene}", 1, generator=seeded()).frames[0][0]
        fade = [Image.blend(Image.new("RGB", frame.size, colour), frame, share) for share in (0, 0.15, 0.4, 0.65, 0.9)]
        for faded in read_video(write_video(fade, tmp_path / "fade.mp4", overwrite=True)):
            starter.stream("a crab", image=faded).close()


def test_it_refuses_real_footage(starter, shared):
    for path in shared.glob("clips/*.mp4"):
        with pytest.raises(ValueError, match="cannot represent"):
            starter.stream_interpolate(read_video(path), in_betweens="diffusion")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_the_examples_run_as_pasted(example, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    if example.stem == "sdxl":  # The one that the starter cannot serve.
        grid_pipeline(xl=True).save_pretrained("miniature")
        sys.argv.append("miniature")
    if example.stem == "grid_4x4":
        request.getfixturevalue("emoji_world")
    runpy.run_path(str(example))
    videos = [file for file in tmp_path.iterdir() if file.suffix not in (".png", "")]
    assert videos and all(len(list(read_video(video))) >= 19 for video in videos)


def test_the_readmes_snippet_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(snippet, {})
    assert len(list(read_video("fox.mp4"))) == 28


def test_the_starters_card_is_current_and_its_snippet_runs(starter, tmp_path, monkeypatch):
    card = (ROOT / "model_cards" / "starter" / "README.md").read_text()
    assert card == render_card(starter, Facts.load(Path(STARTER)))
    starter.save_pretrained(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert (tmp_path / "video.mp4").exists()
