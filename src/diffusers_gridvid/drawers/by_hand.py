"""Editing by hand: a video's key grids are written to a folder, and the video is finished from the retouched ones.

`key-frames.json` beside them records which frames they hold, since another device or warp network may choose others.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from pathlib import Path

from PIL import Image, ImageChops, ImageStat

from ..engine.frames import to_images, unpack_image
from ..engine.warp import WarpModel
from ..grid.layout import Layout
from ..media.read import read_image
from .edit import Gap, Moment, follow_key_frames, pack_images, plan_edit
from .editors import FUNCTION_SIZE, Editor

GRIDS_FORMAT = 1
_RECORD = "key-frames.json"
_THUMBNAIL = (4, 4)
_ANOTHER_VIDEO = "The grids in {} were made from another video."


def write_key_grids(
    frames: Iterable[Image.Image], folder: Path, warp: WarpModel, key_every: int | None, size: int | None
) -> int:
    """Four key frames a PNG, in order. Returns how many grids there are."""
    layout, shots = plan_edit(frames, Editor(lambda grid: grid, size or FUNCTION_SIZE), warp, key_every)
    keys = ((len(gap), gap[-1].cell) for gap in chain.from_iterable(shots))
    folder.mkdir(parents=True, exist_ok=True)
    record = []
    for number in count():
        if not (group := list(islice(keys, 4))):
            break
        pack_images([cell for _, cell in group], layout).save(_grid_file(folder, number))
        record += [[length, _thumbnail(cell).tobytes().hex()] for length, cell in group]
    facts = {"format": GRIDS_FORMAT, "width": layout.width, "height": layout.height, "gaps": record}
    (folder / _RECORD).write_text(json.dumps(facts), encoding="utf-8")
    return number


def finish_from_grids(frames: Iterable[Image.Image], folder: Path, warp: WarpModel) -> Iterator[Image.Image]:
    """`frames`, following the grids in `folder`. Those may have been scaled."""
    if not (folder / _RECORD).is_file():
        raise FileNotFoundError(f"{folder} has no {_RECORD}. Write its grids with --write-grids.")
    facts = json.loads((folder / _RECORD).read_bytes())
    if facts["format"] > GRIDS_FORMAT:
        raise ValueError(f"{folder} was written by a newer diffusers-gridvid. Upgrade to finish it.")
    layout = Layout(2, facts["height"], facts["width"])
    files = [_grid_file(folder, number) for number in range(-(-len(facts["gaps"]) // 4))]
    for file in files:
        width, height = read_image(file).size
        if abs(width / height * layout.height / layout.width - 1) > 0.02:
            raise ValueError(f"{file} must keep the shape of {2 * layout.width}x{2 * layout.height}. Do not crop it.")
    cells = (cell for file in files for cell in to_images(unpack_image(read_image(file), layout)))
    gaps = _recorded_gaps((Moment.of(frame, layout) for frame in frames), facts["gaps"], folder)
    return follow_key_frames(gaps, lambda keys: (next(cells) for _ in keys), warp)


def _recorded_gaps(moments: Iterator[Moment], record: list[tuple[int, str]], folder: Path) -> Iterator[Gap]:
    for length, thumbnail in record:
        gap, expected = list(islice(moments, length)), Image.frombytes("RGB", _THUMBNAIL, bytes.fromhex(thumbnail))
        # Not a digest: two versions of a decoder may round differently.
        if len(gap) < length or max(ImageStat.Stat(ImageChops.difference(_thumbnail(gap[-1].cell), expected)).rms) > 3:
            raise ValueError(_ANOTHER_VIDEO.format(folder))
        yield gap
    if next(moments, None):
        raise ValueError(_ANOTHER_VIDEO.format(folder))


def _grid_file(folder: Path, number: int) -> Path:
    return folder / f"grid-{number:04d}.png"


def _thumbnail(cell: Image.Image) -> Image.Image:
    return cell.resize(_THUMBNAIL, Image.Resampling.BOX)
