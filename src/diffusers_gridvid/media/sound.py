"""One video's sound, laid under another's picture: copied where it can be, and else stretched and encoded."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .decode import explaining_damage, open_video, pull_ready

if TYPE_CHECKING:
    from av import AudioFrame
    from av.filter import Graph


class _SoundFormat(NamedTuple):
    encoder: str
    copies: tuple[str, ...]
    lead_in: float
    """How many seconds of sound from before the first frame the container can hide. Decoders warm up on them."""


SOUND_FORMATS = {
    ".mp4": _SoundFormat("aac", ("aac", "mp3", "ac3", "eac3", "alac", "flac", "opus"), 0.1),
    ".webm": _SoundFormat("libopus", ("opus", "vorbis"), 0.0),
}
_SAMPLE_RATE = 48000  # Opus takes no other.
_TEMPO_LEAD = 0.02  # atempo runs early by up to half its window, which a stretch of 16 would make 0.3 s.
_OVERHANG = 1.0  # Cameras stop the sound a little after the picture.


class Sound(NamedTuple):
    """The sound of the file at `path`, whose first frame shows at `start` seconds, made `stretch` times as long."""

    path: Path
    start: float
    stretch: float

    @classmethod
    def find(cls, path: Path, stretch: float = 1) -> "Sound | None":
        """`None` for a silent video, an animation or a folder."""
        import av

        if not 1 <= stretch <= 16:
            raise ValueError(f"Sound can be stretched by 1 to 16, not by {stretch}.")
        if path.is_dir() or path.suffix.lower() in (".gif", ".webp", ".apng"):
            return None
        with explaining_damage(path), av.open(str(path.resolve())) as container:
            if container.streams.best("audio") is None:
                return None
            pictured = any(not s.disposition & av.stream.Disposition.attached_pic for s in container.streams.video)
            start = next(open_video(path.resolve(), path).frames(False)).time if pictured else 0.0
        return cls(path.resolve(), start, stretch)

    def add_to(self, output: Any, source: Any, suffix: str, length: float) -> Iterator[Any]:
        """Add a stream to `output`, and return its packets for a picture of `length` seconds. `source` is `path`."""
        track, form = source.streams.best("audio"), SOUND_FORMATS[suffix]
        if self.stretch == 1 and track.codec_context.codec.canonical_name in form.copies:
            return self._copy(source.demux(track), output.add_stream_from_template(track, opaque=True), form, length)
        channels = track.codec_context.layout.nb_channels
        layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(channels, "stereo")
        stream = output.add_stream(form.encoder, _SAMPLE_RATE, layout=layout)
        stream.bit_rate = 96_000 * stream.codec_context.layout.nb_channels
        return _encode_sound(self._stretched(source.demux(track), layout), stream, length)

    def _copy(self, packets: Iterator[Any], stream: Any, form: _SoundFormat, length: float) -> Iterator[Any]:
        overhang = []
        for packet in packets:
            if packet.pts is None:
                continue
            packet.pts = packet.dts = packet.pts - round(self.start / packet.time_base)
            packet.stream, time = stream, packet.pts * packet.time_base
            if time > length + _OVERHANG:  # The picture is only a part of the source, so its sound stops with it.
                return
            if time >= length:
                overhang.append(packet)
            elif time + (packet.duration or 0) * packet.time_base > -form.lead_in:
                yield packet
        yield from overhang

    def _stretched(self, packets: Iterator[Any], layout: str) -> Iterator["AudioFrame"]:
        """From the first frame of the picture on, and then silence without end."""
        frames = _decode_sound(packets)
        if (first := next(frames, None)) is None:
            return
        graph, start = self._filters(first, layout), self.start - _TEMPO_LEAD * (1 - 1 / self.stretch)
        for frame in chain([first], frames):
            if frame.time is not None:
                pts = round((frame.time - start) * first.sample_rate)
                frame.time_base, frame.pts = Fraction(1, first.sample_rate), pts
            graph.push(frame)
            yield from pull_ready(graph)
        graph.push(None)
        yield from pull_ready(graph)

    def _filters(self, first: "AudioFrame", layout: str) -> "Graph":
        from av.filter import Graph

        graph, stages = Graph(), math.ceil(math.log2(self.stretch))  # One atempo slows by 2 at most.
        graph.link_nodes(
            graph.add_abuffer(first, time_base=Fraction(1, first.sample_rate)),
            graph.add("aresample", "async=1:first_pts=0:min_hard_comp=0.02"),  # Pads and trims by the times.
            graph.add("aformat", f"sample_fmts=flt:sample_rates={_SAMPLE_RATE}:channel_layouts={layout}"),
            graph.add("apad"),
            *(graph.add("atempo", str(max(self.stretch ** (-1 / stages), 0.5))) for _ in range(stages)),
            graph.add("abuffersink"),
        ).configure()
        return graph


def _decode_sound(packets: Iterator[Any]) -> Iterator["AudioFrame"]:
    import av

    for packet in packets:
        with suppress(av.InvalidDataError):  # A recording may start in the middle of one. It becomes silence.
            yield from packet.decode()


def _encode_sound(frames: Iterator["AudioFrame"], stream: Any, length: float) -> Iterator[Any]:
    import av

    done, total = 0, round(length * _SAMPLE_RATE)
    for frame in frames:
        if done + frame.samples > total:
            kept = frame.to_ndarray()[:, : (total - done) * frame.layout.nb_channels]
            frame = av.AudioFrame.from_ndarray(kept, "flt", frame.layout.name)
        frame.sample_rate, frame.time_base, frame.pts = _SAMPLE_RATE, Fraction(1, _SAMPLE_RATE), done
        yield from stream.encode(frame)
        done += frame.samples
        if done == total:
            break
    yield from stream.encode(None)
