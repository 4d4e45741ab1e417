import io
import json
import os
import random
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from accelerate import Accelerator
from miniatures import base_parts, moving_square

from diffusers_gridvid import write_video
from diffusers_gridvid.data.clip import Clip, Rejection
from diffusers_gridvid.data.prepare import prepare
from diffusers_gridvid.data.shots import Span
from diffusers_gridvid.data.sources import find_clips
from diffusers_gridvid.drawers.recipes import Recipe
from diffusers_gridvid.engine.domain import Domain
from diffusers_gridvid.engine.settings import GridConfig
from diffusers_gridvid.grid.layout import Layout
from diffusers_gridvid.sprites.takes import Take
from diffusers_gridvid.sprites.vocabulary import MOTIONS, SCENES, SUBJECTS, declare_domain
from diffusers_gridvid.training.examples import Examples, patterns_by_network

GRID = GridConfig(width=32, height=32)


def captions(data):
    return {item.name: item.caption if isinstance(item, Clip) else f"! {item.reason}" for item in find_clips(data)}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", 'file_name,text\nsub/007.mp4,"a fox, red"\n'),
        ("METADATA.CSV", "\ufeffMy clips;;\r\n\r\n File Name ;TEXT;\r\n;;\r\nSUB\\007.MP4;a fox, red;\r\n"),
        ("metadata.jsonl", '\n{"file_name": "sub/007.mp4", "text": "a fox,  red"}\n'),
        ("results_2M.csv", 'videoid,name,page_dir\n007,"a fox, red",sub\n'),
        ("OpenVid-1M.tsv", "video\tcaption\tfps\n007.mp4\ta fox, red\t30\n"),
        ("VideoUFO.csv", 'ID,Topic,Detailed_Caption,Brief_Caption\n007,x,long,"a fox, red"\n'),
        ("sub/007.txt", "\ufeffa fox,\r\nred\r\n"),
    ],
)
def test_every_layout_of_captions(name, text, tmp_path):
    write_video(moving_square(2), tmp_path / "sub" / "007.mp4")
    (tmp_path / "sub" / "._007.mp4").touch()
    (tmp_path / name).write_bytes(text.encode())
    assert captions(tmp_path) == {"sub/007.mp4": "a fox, red"}


def test_bad_rows_are_named(tmp_path):
    for name in ("a/x", "b/x", "blank", "stray", "good"):
        write_video(moving_square(2), tmp_path / f"{name}.mp4")
    (tmp_path / "metadata.csv").write_text("file_name,text\nx,two\ngone.mp4,hi\nblank.mp4,\na/x.mp4,one, two\ngood,a\n")
    found = captions(tmp_path)
    assert "2 files" in found["x"] and "no such file" in found["gone.mp4"] and "Quote" in found["metadata.csv, line 5"]
    assert found["blank.mp4"] == found["stray.mp4"] == "! it has no caption."
    (tmp_path / "metadata.csv").write_bytes("file_name,text\nx,été".encode("cp1252"))
    with pytest.raises(ValueError, match="not UTF-8"):
        captions(tmp_path)


def test_webdataset(clip_folder, tmp_path):
    video = (clip_folder / "red.mp4").read_bytes()
    members = {
        "0.mp4": video,
        "0.txt": b"one",
        "1.json": json.dumps({"caption": "two"}).encode(),
        "1.mp4": video,
        "2.mp4": video,
    }
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    assert list(captions(tmp_path).values()) == ["one", "two", "! it has no caption."]
    assert len(list(next(find_clips(tmp_path)).read(6))) == 33


@pytest.mark.parametrize(
    ("role", "spacing", "second", "count"), [("key", 9, 4, 8), ("inter1", 3, 3, 7), ("inter2", 1, 3, 7)]
)
def test_the_authors_parquet(role, spacing, second, count, tmp_path):
    def grid(first):
        cells = [torch.full((3, 254, 254), first + n) for n in range(4)]
        return Layout(2, 254, 254, 2).pack(cells).clamp(min=0).byte().permute(1, 2, 0).numpy().tobytes()

    row = {
        "input_image": b"",
        "condition_image": grid(0),
        "edit_prompt": "Fill in the blanks, a fox",
        "output_image": grid(second),
    }
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / f"sd15_256_2x2_{role}_0.parquet")
    (clip,) = find_clips(tmp_path)
    assert (clip.caption, clip.spacing) == ("a fox", spacing)
    assert [np.unique(frame).tolist() for frame in clip.read(3)] == [[n] for n in range(count)]


def test_the_cache_is_reused_only_while_nothing_changed(clip_folder, tmp_path):
    data, vae, encoded = shutil.copytree(clip_folder, tmp_path / "data"), base_parts()["vae"], []
    vae.encoder.register_forward_hook(lambda _, args, out: encoded.append(len(out)))

    def frames_encoded(grid=GRID):
        encoded.clear()
        prepare(lambda: find_clips(data), tmp_path / "cache", grid, vae, Accelerator())
        return sum(encoded)

    assert [frames_encoded(), frames_encoded()] == [4 * 66, 0]
    (data / "red.txt").write_text("another caption")
    next((tmp_path / "cache").rglob("*.json")).unlink()  # As if killed before that clip was done.
    assert frames_encoded() == 66
    before = (data / "red.mp4").stat()
    (data / "red.mp4").write_bytes((data / "red.mp4").read_bytes())
    os.utime(data / "red.mp4", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert frames_encoded() == 66
    assert frames_encoded(GridConfig(width=32, height=32, fps=6)) == 4 * 33
    assert frames_encoded(GridConfig(width=16, height=16)) == 4 * 66
    vae.encoder.conv_in.bias.data += 1
    assert frames_encoded() == 4 * 66


def test_no_example_spans_a_cut_and_short_clips_serve_what_they_can(tmp_path, capsys):
    frames = moving_square(30, colour=(0, 0, 0)) + moving_square(8, colour=(200, 200, 200))
    clips = [Clip("cut", "a cut", "", lambda fps: frames), Rejection("lost", "no reason.")]
    shots = prepare(lambda: clips, tmp_path, GRID, None, Accelerator()).training
    assert "Skipped lost: no reason." in capsys.readouterr().out
    assert (shots.count(Span(9, 4)), shots.count(Span(1, 4))) == (1, 2)
    examples, rng = Examples(shots, patterns_by_network(Recipe.of(GRID))["interpolation"]), random.Random(0)
    corners = [torch.cat([e.previous, e.cells])[:, 0, -1, -1].unique().tolist() for e in examples.draw(200, rng)[0]]
    assert {tuple(corner) for corner in corners} == {(0,), (200,)}


def test_held_back_clips_are_never_drawn(tmp_path):
    clips = [Clip(str(n), str(n), str(n), lambda fps: moving_square(1)) for n in range(1, 41)]
    data, rng = prepare(lambda: clips, tmp_path, GRID, None, Accelerator()), random.Random(0)
    training, held = (
        {index.pick(Span(1, 1), rng).caption for _ in range(500)} for index in (data.training, data.held_back)
    )
    assert held == {"20", "40"} and len(training) == 38 and not held & training


def test_every_caption_is_its_own_reading():
    domain = declare_domain(list(SUBJECTS))
    for subject, motion, scene in zip(SUBJECTS, [*MOTIONS] * 4, [*SCENES] * 4, strict=False):
        caption = Take(subject, motion, scene).caption()
        assert Domain(domain).read(caption).caption == caption


@pytest.mark.parametrize(
    ("prompt", "reading"),
    [
        ("In the SNOW, leftwards: a majestic Fox!", "a fox moving left in the snow"),
        ("two puppies run from left to right", "a dog moving right"),
        ("a donut, under the sea", "a doughnut underwater"),
        ("🚀 blasting off into space", "a rocket moving up at night"),
        ("a jack-o'-lantern hopping up and down", "a pumpkin bouncing"),
        ("a snowy field at night, with a crab", "a crab at night"),
        ("a water melon getting smaller", "a watermelon shrinking"),
        ("a scarf and a catalogue", ""),
    ],
)
def test_ordinary_phrasing(prompt, reading):
    assert Domain(declare_domain(list(SUBJECTS))).read(prompt).caption == reading
