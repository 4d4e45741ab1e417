from fractions import Fraction

import av
import numpy as np
import pytest
from miniatures import moving_square

from diffusers_gridvid import read_video, write_video

RATE = 48000


def clip_with_beep(path, codec, picture_at=0, sound_at=0):
    """Two seconds of picture, with 1000 Hz from 1 to 1.25 s after its first frame."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 12, width=32, height=32)
        audio = container.add_stream(codec, RATE, layout="mono")
        for number, image in enumerate(moving_square(24)):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = number + round(picture_at * 12), Fraction(1, 12)
            container.mux(video.encode(frame))
        times = np.arange(round(sound_at * RATE), round((picture_at + 2) * RATE)) / RATE - picture_at
        wave = 0.5 * np.sin(2000 * np.pi * times) * ((times >= 1) & (times < 1.25))
        frame = av.AudioFrame.from_ndarray(wave[None].astype("float32"), "flt", "mono")
        frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), round(sound_at * RATE)
        container.mux([*audio.encode(frame), *audio.encode(None), *video.encode(None)])
    return path


def heard(path):
    """When the beep starts and stops and the sound ends, from the first frame of the picture, and the pitch."""
    with av.open(path) as container:
        start = next(container.decode(video=0)).time
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    wave = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    loud = np.flatnonzero(np.abs(wave) > 0.2)
    times = np.array([loud[0], loud[-1], len(wave)]) / RATE + frames[0].time - start
    return times, np.abs(np.fft.rfft(wave)).argmax() * RATE / len(wave)


def packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


@pytest.mark.parametrize(
    ("source", "codec", "output"),
    [
        ("a.mp4", "aac", "b.mp4"),
        ("a.ts", "aac", "b.mp4"),
        ("a.mkv", "libopus", "b.webm"),
        ("a.mov", "pcm_s16le", "b.webm"),
    ],
)
@pytest.mark.parametrize("offsets", [(0, 0), (0.5, 0), (0, 0.5), (10, 10.05)])
@pytest.mark.parametrize("stretch", [1, 3])
def test_sound_stays_in_sync(source, codec, output, offsets, stretch, tmp_path):
    source = clip_with_beep(tmp_path / source, codec, *offsets)
    path = write_video(moving_square(24 * stretch), tmp_path / output, 12, sound=source, stretch=stretch)
    times, pitch = heard(path)
    assert times / stretch == pytest.approx([1, 1.25, 2], abs=0.03) and pitch == pytest.approx(1000, abs=10)
    assert len(list(read_video(path))) == 24 * stretch


@pytest.mark.parametrize("stretch", [2, 5, 16])
def test_long_stretches_keep_time_and_pitch(stretch, tmp_path):
    source = clip_with_beep(tmp_path / "a.mp4", "aac")
    times, pitch = heard(write_video(moving_square(3 * stretch), tmp_path / "b.mp4", 2, sound=source, stretch=stretch))
    assert times / stretch == pytest.approx([1, 1.25, 1.5], abs=0.025) and pitch == pytest.approx(1000, abs=10)


@pytest.mark.parametrize(("source", "codec", "output"), [("a.mp4", "aac", "b.mp4"), ("a.mkv", "libopus", "b.webm")])
def test_sound_of_the_same_length_is_copied(source, codec, output, tmp_path):
    source = clip_with_beep(tmp_path / source, codec)
    assert packets(write_video(moving_square(60), tmp_path / output, 30, sound=source)) == packets(source)


def test_only_lost_sound_gets_a_line(tmp_path, caplog):
    write_video(moving_square(2), tmp_path / "a.gif", sound=write_video(moving_square(2), tmp_path / "silent.mp4"))
    write_video(moving_square(2), tmp_path / "b.gif", sound=clip_with_beep(tmp_path / "a.mp4", "aac"))
    assert len(caplog.messages) == 1 and "b.gif cannot hold sound" in caplog.messages[0]
