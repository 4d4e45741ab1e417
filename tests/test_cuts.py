from itertools import islice

import numpy as np
import pytest
from miniatures import moving_square
from PIL import Image, ImageEnhance

from diffusers_gridvid import read_video
from diffusers_gridvid.media.cuts import mark_cuts


def cuts(frames):
    return list(np.flatnonzero([cut for _, cut in mark_cuts(frames)]))


@pytest.fixture(scope="module")
def clips(shared):
    return {path.stem: [f.resize((64, 64)) for f in read_video(path, 12)] for path in shared.glob("clips/*.mp4")}


@pytest.mark.parametrize(("stride", "repeats"), [(3, 1), (4, 1), (3, 3), (4, 8)])
def test_slow_rates_have_no_cuts_even_when_their_frames_are_repeated(clips, stride, repeats):
    for name, frames in clips.items():
        assert not cuts(frame for frame in frames[::stride] for _ in range(repeats)), name


@pytest.mark.parametrize("flash", [[1.0], [0.7, 0.7], [1.0, 0.6, 0.3]])
def test_a_flash_is_no_cut(clips, flash):
    for name, frames in clips.items():
        lit = [Image.blend(frames[8 + n], Image.new("RGB", (64, 64), "white"), x) for n, x in enumerate(flash)]
        assert not cuts(frames[:8] + lit + frames[8 + len(flash) : 20]), name


def test_a_light_that_goes_out_is_no_cut(clips):
    for name, frames in clips.items():
        assert not cuts(frames[:8] + [ImageEnhance.Brightness(f).enhance(0.5) for f in frames[8:16]]), name


def test_the_cuts_of_a_film(shared):
    frames = islice(read_video(shared / "footage" / "videos" / "blender_01.mp4"), 240)
    assert cuts(frames) == [52, 122, 158, 221]  # Model-labelled.


def test_cuts_at_the_ends_and_beside_each_other():
    red, blue, green = (moving_square(3, colour=colour) for colour in ("red", "blue", "green"))
    assert cuts([red[0], *blue, *blue, green[0], *red, *red, blue[0]]) == [1, 7, 8, 14]
