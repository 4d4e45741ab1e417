import json

import av
import numpy as np
import pytest
from miniatures import moving_square
from PIL import Image

from diffusers_gridvid import read_video, write_video
from diffusers_gridvid.media.read import VideoError


def test_every_form_of_video(shared):
    for name, expected in json.loads((shared / "video-forms" / "expected.json").read_bytes()).items():
        path = shared / "video-forms" / name
        if expected == "error":
            with pytest.raises(VideoError, match=name):
                list(read_video(path))
            continue
        frames = list(read_video(path))
        assert (len(frames), frames[0].size) == (expected["frames"], (expected["width"], expected["height"])), name
        corner = np.asarray(frames[0])[4:12, 4:12].mean((0, 1))
        assert np.abs(corner - expected["top_left_rgb"]).max() <= expected["tolerance"], name
        resampled = list(read_video(path, fps=20))
        assert len(resampled) == round(expected["duration"] * 20), name
        if times := expected.get("frame_times"):
            on_screen = np.searchsorted(times, np.arange(len(resampled)) / 20 + 0.002) - 1
            assert resampled == [frames[index] for index in on_screen], name


@pytest.mark.parametrize("name", ["a.mp4", "a.webm", "a.gif", "a.webp", "frames", "a: b.MP4"])
@pytest.mark.parametrize("fps", [8, 24])
def test_size_rate_and_colour_survive(name, fps, tmp_path):
    frames = moving_square(24, (254, 126), (200, 40, 40))
    video = read_video(write_video(iter(frames), tmp_path / name, fps))
    back = list(video)
    assert len(back) == 24 and back[0].size == (254, 126)
    assert video.fps == (None if name == "frames" else pytest.approx(fps, rel=0.01))
    assert np.abs(np.subtract(back[-1].getpixel((100, 100)), (200, 40, 40))).max() <= 4


def test_mp4_is_tagged_for_browsers(tmp_path):
    with av.open(write_video(moving_square(2), tmp_path / "a.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.colorspace, codec.color_range) == ("h264", "yuv420p", 1, 1)


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_odd_sizes_and_arrays(suffix, tmp_path):
    frames = [np.full((33, 31, 3), 200, np.uint8), np.full((33, 31, 3), 200 / 255)]
    assert np.abs(np.stack(list(read_video(write_video(frames, tmp_path / f"a{suffix}")))) - 200.0).max() <= 2


def interrupted():
    yield from moving_square(5, (128, 32))
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["a.mp4", "a.webm", "a.gif", "a.webp", "frames"])
def test_an_interruption_loses_nothing(name, tmp_path):
    path = tmp_path / name
    with pytest.raises(KeyboardInterrupt, match=r"finished frames are in .*-partial"):
        write_video(interrupted(), path)
    write_video(moving_square(3, (128, 32)), path)
    with pytest.raises(FileExistsError):
        write_video(moving_square(2), path)
    with pytest.raises(KeyboardInterrupt):
        write_video(interrupted(), path, overwrite=True)
    assert sorted(len(list(read_video(file))) for file in tmp_path.iterdir()) == [3, 5, 5]
    assert len(list(read_video(write_video(moving_square(2, (128, 32)), path, overwrite=True)))) == 2


def test_a_folder_of_other_files_is_never_replaced(tmp_path):
    Image.new("RGB", (1, 1)).save(tmp_path / "holiday.png")
    with pytest.raises(FileExistsError, match="other files"):
        write_video(moving_square(1), tmp_path, overwrite=True)


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = write_video(moving_square(3), tmp_path / "a.mp4")
    assert b"VideoHandler" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(list(read_video(path))) == 3
