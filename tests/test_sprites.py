"""The sprite world: its takes, its training clips and its judge."""

import random
from dataclasses import replace
from itertools import product

import pytest
from PIL import Image

from diffusers_gridvid.data.shots import Span
from diffusers_gridvid.sprites.backdrops import backdrop
from diffusers_gridvid.sprites.dataset import sprite_dataset
from diffusers_gridvid.sprites.excerpts import _keys_of_a_wrap, training_clips
from diffusers_gridvid.sprites.judge import SpriteJudge, is_steady, verdict
from diffusers_gridvid.sprites.takes import HEADINGS, Take, is_held_out, opening_take, openings, sprite_takes
from diffusers_gridvid.sprites.vocabulary import MOTIONS, SCENES
from diffusers_gridvid.sprites.world import SpriteWorld
from diffusers_gridvid.training.setup import make_setup


@pytest.fixture(scope="module")
def world(sprite_folder):
    return SpriteWorld.from_folder(sprite_folder)


@pytest.fixture(scope="module")
def judge(world):
    return SpriteJudge(world)


@pytest.mark.parametrize("motion", MOTIONS)
def test_a_motion_opens_in_many_ways_stays_in_view_and_never_stops(motion):
    takes = openings(motion)
    assert len({(take.x, take.y) for take in takes}) >= 15
    assert len({take.size for take in takes}) > 1 and len({take.pace for take in takes}) > 1
    assert len({take.pose(0) for take in takes}) == len(takes)
    for take in takes:
        assert take.pose(0) == (take.x, take.y, take.size)
        for x, y, size in map(take.pose, range(28)):
            assert 0.3 <= size / 128 <= 0.75 and all(size / 2 <= place <= 128 - size / 2 for place in (x, y))
        assert all(take.pose(frame) != take.pose(frame + 1) for frame in range(1000, 1060))


def test_held_out_combinations_are_never_trained_on(world):
    unseen = {Take(*triple).caption() for triple in product(world.tiles, MOTIONS, SCENES) if is_held_out(*triple)}
    assert unseen and not unseen & {clip.caption for clip in training_clips(world, 2000)}


@pytest.mark.parametrize("motion", HEADINGS)
def test_a_wrap_is_shown_from_whole_to_whole(motion):
    for take in openings(motion):
        whole = [take.is_whole(9 * key) for key in _keys_of_a_wrap(take)]
        assert whole[:2] == whole[-2:] == [True, True] and whole[2:-2] and not any(whole[2:-2])


def test_a_key_grid_never_sees_a_bounce_fall_without_a_rebound(world):
    def serving(span):
        clips = (clip for clip in training_clips(world, 2000) if clip.spacing < 9)
        return {clip.caption for clip in clips if span.met_by(7, clip.spacing, clip.opens, clip.only)}

    bridges, windows = (" ".join(serving(Span(3, 4, use))) for use in ("key", "window"))
    assert "left" in bridges and "bouncing" in windows and "bouncing" not in bridges


@pytest.mark.parametrize("motion", MOTIONS)
def test_the_judge_reads_true_clips_of_every_size_and_pace(world, judge, motion):
    rng = random.Random(0)
    for kind in {(take.size, take.pace): take for take in openings(motion)}.values():
        take = replace(kind, subject=rng.choice(list(world.tiles)), scene=rng.choice(list(SCENES)))
        watched = judge.watch([world.render(take, frame) for frame in range(28)])
        assert verdict(watched) == (take.subject, take.motion, take.scene) and is_steady(watched)


def test_the_judge_fails_frozen_strange_and_empty_clips(world, judge):
    (take,) = sprite_takes(world.tiles, 1)
    stranger = SpriteWorld({take.subject: Image.new("RGBA", (8, 8), "cyan")})
    assert judge([world.render(take, 0)] * 28).motion is None
    assert judge([stranger.render(take, frame) for frame in range(28)]).subject is None
    assert judge([backdrop(take.scene)] * 28).subject is None


@pytest.mark.parametrize("motion", MOTIONS)
@pytest.mark.parametrize("hop", [{"x": 8}, {"y": 8}, {"size": 16}], ids=str)
def test_a_path_that_hops_by_one_latent_pixel_is_not_steady(world, judge, motion, hop):
    take = opening_take(next(iter(world.tiles)), motion, "snow", random.Random(0))
    watched = judge.watch([world.render(take, frame) for frame in range(28)])
    hopped = [seen._replace(**{name: getattr(seen, name) + by for name, by in hop.items()}) for seen in watched]
    assert is_steady(watched) and not is_steady(watched[:14] + hopped[14:])


def test_a_distilled_sprite_model_is_left_the_steps_that_it_learnt(sprite_folder):
    data, distil = sprite_dataset(sprite_folder), {"stages": {"turbo": {"steps": 1}}}
    own = {"turbo": {"num_inference_steps": 2}}
    assert make_setup(data).grid.presets["turbo"]["num_inference_steps"] == 6
    assert "turbo" not in make_setup(data, [distil]).grid.presets
    assert make_setup(data, [distil, {"presets": own}]).grid.presets["turbo"] == own["turbo"]
