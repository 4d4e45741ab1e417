"""Two ways to fill in frames without a network: a cross-fade, and FFmpeg's motion-compensated `minterpolate`.

From n RGB frames, each gives `(n - 1) * factor + 1`, with the given ones unchanged.
"""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise

import numpy as np
from PIL import Image

# Its best settings. Cut detection is off, since it takes frames that are far apart for cuts and repeats them.
MINTERPOLATE_SETTINGS = "mi_mode=mci:mc_mode=aobmc:vsbmc=1:scd=none"
MINTERPOLATE_LEAST_SIDE = 32  # Two of its blocks.


def cross_fade(frames: Sequence[Image.Image], factor: int) -> list[Image.Image]:
    faded = [Image.blend(one, other, step / factor) for one, other in pairwise(frames) for step in range(factor)]
    return [*faded, frames[-1]]


def minterpolate(frames: Sequence[Image.Image], factor: int) -> list[Image.Image]:
    import av.filter

    graph, (width, height) = av.filter.Graph(), frames[0].size
    if min(width, height) < MINTERPOLATE_LEAST_SIDE:
        raise ValueError(f"minterpolate needs frames of at least {MINTERPOLATE_LEAST_SIDE} pixels a side.")
    source = graph.add_buffer(width=width, height=height, format="yuv444p", time_base=Fraction(1))  # type: ignore[arg-type]
    motion = graph.add("minterpolate", f"fps={factor}:{MINTERPOLATE_SETTINGS}")
    graph.link_nodes(source, motion, graph.add("buffersink")).configure()
    output = []
    for number, image in enumerate([*frames, frames[-1], frames[-1]]):  # The filter never yields its last two gaps.
        frame = av.VideoFrame.from_ndarray(np.asarray(image), format="rgb24").reformat(format="yuv444p")
        frame.pts, frame.time_base = number, Fraction(1)
        graph.push(frame)
        with suppress(av.BlockingIOError):
            while True:
                output.append(graph.pull().to_image())  # type: ignore[union-attr]
    output = [*output[: (len(frames) - 1) * factor], frames[-1]]
    output[::factor] = frames  # They would otherwise pay for the trip through YUV.
    return output
