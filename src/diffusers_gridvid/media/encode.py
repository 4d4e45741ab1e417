"""Encoding frames so that the file plays at every moment, and finishing it for browsers."""

import heapq
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .retime import TimedFrame
from .sound import Sound


class _VideoFormat(NamedTuple):
    encoder: str
    options: dict[str, str]
    while_writing: dict[str, str] = {}
    """The container's options that put each frame on disk, whole, as soon as it is encoded."""
    when_large: dict[str, str] = {}
    """Options for frames above 720p, where encoding would take as long as drawing. They cost size, not quality."""
    max_fps: float = 1000


VIDEO_FORMATS = {
    ".mp4": _VideoFormat(
        "libx264",
        # Without cpu-independent, the same frames sometimes encode differently, so a seed gives two files.
        {"crf": "16", "preset": "veryfast", "x264-params": "cpu-independent=1"},
        while_writing={"movflags": "+frag_every_frame+delay_moov+default_base_moof"},
        when_large={"crf": "18", "preset": "superfast"},
    ),
    ".webm": _VideoFormat(
        "libvpx-vp9",
        {"crf": "20", "b": "0", "cpu-used": "5", "row-mt": "1", "lag-in-frames": "8"},
        while_writing={"cluster_size_limit": "0"},
        when_large={"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"},
    ),
    # Browsers play a GIF's delay under 20 ms, and a WebP's under 11 ms, as 100 ms.
    ".gif": _VideoFormat("gif", {"global_palette": "0"}, max_fps=50),
    ".webp": _VideoFormat("libwebp_anim", {"quality": "90"}, while_writing={"loop": "0"}, max_fps=90),
}
_BT709, _LIMITED_RANGE = 1, 1
_TICKS_A_FRAME = 20  # A frame of a video whose rate varies may start between two of the usual ones.


def encode_frames(frames: Iterator[TimedFrame], path: Path, size: tuple[int, int], rate: Fraction) -> None:
    """If this fails or is killed, `path` holds the frames so far. Only WebP's encoder keeps them until it is closed."""
    import av
    from av.video.reformatter import VideoReformatter

    form = VIDEO_FORMATS[path.suffix.lower()]
    container = av.open(str(path.absolute()), "w", container_options={**form.while_writing, "flush_packets": "1"})
    options = form.options | (form.when_large if size[0] * size[1] > 1280 * 720 else {})
    stream: Any = container.add_stream(form.encoder, rate, options)
    context = stream.codec_context
    context.width, context.height = size
    context.time_base = tick = 1 / (rate * _TICKS_A_FRAME)
    durations: dict[int, int] = {}
    # H.264 cannot halve the chroma of an odd size, and keeping the size matters more than playing everywhere.
    odd = form.encoder == "libx264" and (size[0] % 2 or size[1] % 2)
    context.pix_fmt = {"gif": "pal8", "libwebp_anim": "bgra"}.get(form.encoder, "yuv444p" if odd else "yuv420p")
    colours: dict[str, Any] = {}
    if context.pix_fmt.startswith("yuv"):  # Converted and tagged, or browsers guess and the colours shift.
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        context.color_range = _LIMITED_RANGE
        colours = {"dst_colorspace": "itu709", "dst_color_range": _LIMITED_RANGE}
    reformatter, whole_bytes, disk_failed = VideoReformatter(), 0, False

    def mux(frame: Any) -> None:
        nonlocal whole_bytes, disk_failed
        for packet in stream.encode(frame):
            packet.duration = durations.pop(packet.pts, _TICKS_A_FRAME)  # Or a GIF's last frame is never shown.
            try:
                container.mux(packet)
            except OSError:
                disk_failed = True
                raise
            whole_bytes = path.stat().st_size

    try:
        try:
            pts = -1
            for image, time, duration in frames:
                if form.encoder == "gif":
                    frame = av.VideoFrame.from_ndarray(_palettise(image), format="pal8")
                else:
                    rgb = av.VideoFrame.from_numpy_buffer(np.asarray(image), format="rgb24")
                    frame = reformatter.reformat(rgb, format=context.pix_fmt, **colours)
                pts = max(_to_ticks(time, rate), pts + 1)
                frame.pts, frame.time_base, durations[pts] = pts, tick, max(_to_ticks(duration, rate), 1)
                mux(frame)
        finally:
            if not disk_failed:
                mux(None)
    finally:
        try:
            container.close()
        except OSError:
            disk_failed = True
            raise
        finally:
            if disk_failed:  # Players give up on a file that ends in half a frame.
                with suppress(OSError):
                    os.truncate(path, whole_bytes)


def finish_video(picture: Path, path: Path, sound: Sound | None, length: float, comment: str | None) -> None:
    """Copy `picture` into the usual form of its container, with its index first, and `sound` under it."""
    import av

    suffix = path.suffix.lower()
    options = {"movflags": "+faststart"} if suffix == ".mp4" else {}
    with ExitStack() as stack:
        source = stack.enter_context(av.open(str(picture.absolute())))
        output = stack.enter_context(av.open(str(path.absolute()), "w", container_options=options))
        if comment:
            output.metadata["comment"] = comment
        stream = output.add_stream_from_template(source.streams.video[0], opaque=True)

        def pictures() -> Iterator[Any]:
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    yield packet

        sounds = sound.add_to(output, stack.enter_context(av.open(str(sound.path))), suffix, length) if sound else ()
        for packet in heapq.merge(pictures(), sounds, key=lambda packet: packet.pts * packet.time_base):
            output.mux(packet)


def _to_ticks(seconds: float, rate: Fraction) -> int:
    """Containers round times to the millisecond, so one that near a whole frame is taken for it."""
    frames = seconds * rate
    if abs(frames - round(frames)) < 0.0011 * rate:
        frames = round(frames)
    return round(frames * _TICKS_A_FRAME)


def _palettise(image: Image.Image) -> Any:
    """Indices, and a palette of the frame's own in ARGB."""
    indexed = image.quantize(256)
    palette = np.full((256, 4), 255, np.uint8)
    colours = np.array(indexed.getpalette(), np.uint8).reshape(-1, 3)
    palette[: len(colours), 1:] = colours
    return np.asarray(indexed), palette
