import io
import json
import os
import signal
from fractions import Fraction

import av
import numpy as np
import pytest
from miniatures import moving_square, same
from PIL import Image
from test_files import file_size_limit

from diffusers_gridvid import read_video, write_video
from diffusers_gridvid.media.read import VideoError, read_image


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


def noise(count):
    return list(np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8))


def encode(path, codec, pictures, pix_fmt, rate=12, times=None, **options):
    pictures = list(pictures)
    width, height = pictures[0].size
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, options, pix_fmt=pix_fmt, width=width, height=height)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.asarray(picture.convert("RGBA")), "rgba")
            frame.pts, frame.time_base = times[number] if times else number, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.webm", "a.gif", "a.webp", "frames"])
def test_a_killed_write_plays_and_never_looks_finished(name, tmp_path):
    def killed():
        yield from noise(60)
        os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        try:
            write_video(killed(), tmp_path / name)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    left = [len(list(read_video(file))) for file in tmp_path.glob("[!.]*")]
    assert not left if name == "a.webp" else left[0] >= 40
    assert len(list(read_video(write_video(noise(3), tmp_path / name)))) == 3
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["a.mp4", "a.webm", "a.gif", "a.webp", "frames"])
@pytest.mark.parametrize("room", [100, 20_000])
def test_on_a_full_disk_what_is_left_plays(name, room, tmp_path):
    frames = [*noise(60), *[np.zeros((1, 1, 3), np.uint8)] * (name == "frames")]  # No PNG is too large, so it ends so.
    with pytest.raises((OSError, ValueError)) as failure, file_size_limit(room):
        write_video(frames, tmp_path / name)
    left = [len(list(read_video(file))) for file in tmp_path.iterdir()]
    assert len(left) == len(getattr(failure.value, "__notes__", ())) == (room > 100 and name != "a.webp")
    assert all(left) and not (tmp_path / name).exists()


def test_only_our_own_frames_are_replaced(tmp_path):
    folder = write_video(noise(3), tmp_path / "frames")
    (folder / ".DS_Store").touch()
    write_video(noise(2), folder, overwrite=True)
    assert sorted(file.name for file in folder.iterdir()) == [".DS_Store", "000000.png", "000001.png"]
    (folder / "000001.png").rename(folder / "20240131.png")
    with pytest.raises(FileExistsError, match="20240131"):
        write_video(noise(2), folder, overwrite=True)


@pytest.mark.parametrize(("dtype", "white"), [("int64", 255), ("uint16", 65535), ("float16", 1), ("float64", 1)])
def test_each_type_has_its_range(dtype, white, tmp_path):
    levels = noise(1)[0]
    frame = (levels.astype(float) * white / 255).astype(dtype)
    assert np.array_equal(next(read_video(write_video([frame], tmp_path / "frames"))), levels)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("float32", 0, 255), ("float32", -1, 1), ("uint16", 0, 255), ("int32", 0, 1023)]
)
def test_another_range_is_refused(dtype, low, high, tmp_path):
    with pytest.raises(ValueError, match=f"from {low} to {high}"):
        write_video([np.linspace(low, high, 48).reshape(4, 4, 3).astype(dtype)], tmp_path / "a.mp4")


def test_a_fast_webp_is_read_at_its_rate_and_never_written(tmp_path):
    first, *rest = moving_square(3, (128, 32))
    first.save(tmp_path / "a.webp", save_all=True, append_images=rest, duration=8)
    assert read_video(tmp_path / "a.webp").fps == 125
    with pytest.raises(ValueError, match="at most 90 fps"):
        write_video(rest, tmp_path / "b.webp", 120)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [("a.avi", "png", "rgba"), ("a.mov", "prores_ks", "yuva444p10le"), ("a.webm", "libvpx-vp9", "yuva420p")],
)
def test_alpha_lies_over_white(name, codec, pix_fmt, tmp_path):
    path = encode(tmp_path / name, codec, [Image.new("RGBA", (64, 64), (0, 0, 0, 64))] * 2, pix_fmt)
    assert np.abs(np.stack(list(read_video(path))) - 191.0).max() <= 2


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.m2ts", "a.3gp"])
def test_times_and_the_exact_rate(name, tmp_path):
    rate = Fraction(30000, 1001)
    path = encode(tmp_path / name, "libx264", moving_square(40, (64, 64)), "yuv420p", rate)
    video = read_video(path)
    assert video.rate == rate
    assert [frame.time for frame in video.timed()] == pytest.approx(np.arange(40) / float(rate), abs=0.001)
    assert list(read_video(path, video.fps)) == list(read_video(path))
    assert read_video(write_video(noise(9), tmp_path / "b.mp4", float(rate))).rate == rate


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_rate_that_drops_halfway(name, tmp_path):
    times = [*range(12), *range(12, 48, 4)]
    video = read_video(encode(tmp_path / name, "libx264", moving_square(21, (64, 64)), "yuv420p", 12, times))
    frames = list(video.timed())
    assert video.rate == 12 and [frame.time * 12 for frame in frames] == pytest.approx(times, abs=0.02)
    assert [frame.duration * 12 for frame in frames[:-1]] == pytest.approx(np.diff(times), abs=0.02)


def test_dv_states_no_mean_rate(tmp_path):
    with av.open(tmp_path / "a.dv", "w") as container:
        stream = container.add_stream("dvvideo", 25, width=720, height=576)
        container.mux([*stream.encode(av.VideoFrame.solid(720, 576)), *stream.encode(None)])
    assert read_video(tmp_path / "a.dv").fps == 25


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_large_frames_keep_their_colours(suffix, tmp_path):
    frames = moving_square(3, (1280, 800), (200, 40, 40))
    back = list(read_video(write_video(frames, tmp_path / f"a{suffix}")))
    assert len(back) == 3 and np.abs(np.subtract(back[-1].getpixel((100, 100)), (200, 40, 40))).max() <= 2


def test_each_field_is_a_moment_of_its_own(tmp_path):
    moments = np.zeros((8, 64, 64), np.uint8)
    for number, moment in enumerate(moments):
        moment[:, 7 * number : 7 * number + 7] = 255
    woven = moments[::2].copy()
    woven[:, ::2] = moments[1::2, ::2]  # The bottom field comes first.
    path = encode(tmp_path / "a.mkv", "libx264", map(Image.fromarray, woven), "yuv420p", 25, x264opts="bff=1")
    fields = list(read_video(path).timed())
    assert [field.time for field in fields] == pytest.approx(np.arange(8) / 50)
    assert np.abs(np.stack([field.image for field in fields])[..., 0] - moments.astype(float)).mean() < 6
    assert list(read_video(path)) == [field.image for field in fields[::2]]


def test_colours_do_not_drift_through_reads_and_writes(tmp_path):
    frames = original = [Image.linear_gradient("L").convert("RGB")] * 2
    for number in range(4):
        frames = list(read_video(write_video(frames, tmp_path / f"{number}.mp4")))
    assert abs(np.mean(frames[0]) - np.mean(original[0])) < 0.3


@pytest.mark.parametrize("suffix", ["gif", "webp", "apng"])
def test_an_animation_cut_anywhere_is_a_video_error(suffix):
    first, *rest = (Image.fromarray(frame[:8, :8]) for frame in noise(3))
    first.save(whole := io.BytesIO(), suffix.removeprefix("a"), save_all=True, append_images=rest, duration=80)
    for length in range(1, whole.tell() - 30, 7):
        cut = io.BytesIO(whole.getvalue()[:length])
        cut.name = f"cut.{suffix}"
        try:
            frames = list(read_video(cut))
        except VideoError:
            continue
        assert suffix == "gif" and same(frames, [first, *rest][: len(frames)])  # It was cut between two frames.


def test_files_from_apple_devices(tmp_path):
    folder = write_video(noise(2), tmp_path / "frames")
    (folder / "._000000.png").write_bytes(bytes(64))
    assert len(list(read_video(folder))) == 2
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    for read in (read_image, read_video):
        with pytest.raises(ValueError, match="Export it as JPEG"):
            read(tmp_path / "IMG_1.HEIC")
