from fractions import Fraction
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from test_media import encode

from diffusers_gridvid import read_video, write_video
from diffusers_gridvid.media.retime import Between, TimedFrame, retime

RATES = st.sampled_from([3, 12, 24, 25, Fraction(30000, 1001), 60])
FACTORS = st.integers(2, 16)


def dot(x, colour="navy"):
    image = Image.new("RGB", (256, 32), colour)
    ImageDraw.Draw(image).rectangle([2 * x, 8, 2 * x + 7, 15], fill="white")
    return image


def places(plan):
    """Where the dot is in each output frame."""

    def place(image):
        return np.asarray(image)[12, :, 2].argmax() / 2

    return [
        place(item.before) + item.share * (place(item.after) - place(item.before))
        if isinstance(item, Between)
        else place(item)
        for item in plan
    ]


def timed(numbers, rate):
    """The dot moves one place a frame, and only `numbers` are stored, with times rounded as containers do."""
    durations = np.diff([*numbers, numbers[-1] + 1]) / float(rate)
    return [TimedFrame(dot(n), round(n / float(rate), 3), d) for n, d in zip(numbers, durations, strict=True)]


@settings(max_examples=40)
@given(st.integers(1, 9), FACTORS)
def test_plain_frames_are_kept_and_evenly_filled(length, factor):
    frames = [dot(x) for x in range(length)]
    plan = list(retime(iter(frames), factor))
    assert plan[::factor] == frames
    assert places(plan) == pytest.approx(np.arange((length - 1) * factor + 1) / factor)


@settings(max_examples=60)
@given(st.lists(st.integers(1, 4), max_size=8), RATES, FACTORS)
def test_uneven_frames_land_on_their_times(gaps, rate, factor):
    numbers = np.cumsum([0, *gaps])
    frames = timed(numbers, rate)
    plan = list(retime(frames, factor, rate=rate))
    assert [plan[number * factor] for number in numbers] == [frame.image for frame in frames]
    assert places(plan) == pytest.approx(np.arange(numbers[-1] * factor + 1) / factor)


@settings(max_examples=60)
@given(st.integers(1, 9), RATES, RATES, st.integers(1, 3))
def test_a_new_rate_keeps_the_length(length, rate, fps, factor):
    plan = list(retime(timed(range(length), rate), factor, fps, rate=rate))
    assert abs(len(plan) - length * factor * fps / rate) < 1
    expected = np.minimum(np.arange(len(plan)) * float(rate / fps) / factor, length - 1)
    assert places(plan) == pytest.approx(expected, abs=0.002 * rate)


def test_doubling_rounded_times_redraws_no_given_frame():
    frames = timed(range(100), Fraction(30000, 1001))
    assert list(retime(frames, fps=Fraction(60000, 1001)))[::2] == [frame.image for frame in frames]


@settings(max_examples=40)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=8), st.integers(2, 4))
def test_motion_is_spread_over_repeats(runs, factor):
    starts = np.cumsum([0, *runs])
    frames = [dot(start) for start, run in zip(starts, [*runs, 1], strict=True) for _ in range(run)]
    assert places(retime(frames, factor)) == pytest.approx(np.arange(starts[-1] * factor + 1) / factor)


def test_a_hold_stays_a_hold():
    expected = [0, 0.5, *[1] * 47, 1.5, 2]
    assert places(retime([dot(0), *[dot(1)] * 24, dot(2)], 2)) == expected
    unstored = [TimedFrame(dot(0), 0, 1 / 24), TimedFrame(dot(1), 1 / 24, 1), TimedFrame(dot(2), 25 / 24, 1 / 24)]
    assert places(retime(unstored, 2)) == expected


def test_a_cursor_over_a_cartoon_is_no_repeat():
    frames = [dot(4 * (number // 2)).resize((1920, 1080)) for number in range(5)]
    for number, frame in enumerate(frames):
        ImageDraw.Draw(frame).rectangle([900 + 3 * number, 900, 908 + 3 * number, 912], fill="white")
    assert list(retime(frames, 2))[::2] == frames


def test_nothing_is_drawn_across_a_cut():
    frames = [dot(x, colour) for colour in ("navy", "darkorange") for x in range(3)]
    assert list(retime(frames, 3))[6:10] == [frames[2]] * 3 + [frames[3]]


def test_an_endless_video_is_planned_lazily():
    numbers = count()
    assert len(list(islice(retime((dot(0) for _ in numbers), 2), 100))) == 100 and next(numbers) < 80


@pytest.mark.parametrize("options", [{}, {"factor": 17}, {"factor": 2.5}, {"fps": 30}, {"factor": 2, "fps": 0}])
def test_what_cannot_be_planned_is_refused_at_once(options):
    with pytest.raises(ValueError, match=r"factor|rate"):
        retime([dot(0)], **options)


def test_most_repeated_fields_of_telecined_film_are_found(shared, tmp_path):
    film = [np.asarray(frame) for frame in islice(read_video(shared / "clips" / "dog_play.mp4"), 0, 24, 2)]
    fields = [frame for number, frame in enumerate(film) for _ in range(2 + number % 2)]
    woven = np.stack(fields[::2])
    woven[:, ::2] = np.stack(fields[1::2])[:, ::2]
    path = encode(tmp_path / "a.mkv", "libx264", map(Image.fromarray, woven), "yuv420p", 30, x264opts="bff=1:qp=8")
    gaps = {id(item.before) for item in list(retime(read_video(path), 8)) if isinstance(item, Between)}
    assert len(film) - 1 <= len(gaps) < (len(film) + len(fields)) / 2


def test_real_repeats_are_found_through_codec_noise_and_real_frames_are_kept(shared, tmp_path):
    for name in ("dog_play", "flower_opening", "cartoon_bird"):
        frames = list(islice(read_video(shared / "clips" / f"{name}.mp4"), 40))
        assert list(retime(frames, 2))[::2] == frames, name
    frames = list(islice(read_video(shared / "clips" / "dog_play.mp4"), 0, 40, 2))
    video = read_video(write_video((frame for frame in frames for _ in range(2)), tmp_path / "twos.mp4", 24))
    assert [item.share for item in retime(video, 2) if isinstance(item, Between)][:57] == [0.25, 0.5, 0.75] * 19
