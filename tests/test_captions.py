"""Caption files, prompt files and folder layouts. No clip is decoded here, so empty files stand in for videos."""

import io
import tarfile

import pytest

from diffusers_gridvid.data.clip import Clip
from diffusers_gridvid.data.sources import find_clips, find_uncaptioned
from diffusers_gridvid.data.tables import read_prompts


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def found(data, *default):
    items = find_clips(data, *default)
    return {item.name: item.caption if isinstance(item, Clip) else f"! {item.reason}" for item in items}


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "id,name,captions\n1,2.mp4,a fox\n2,1.mp4,a hen\n"},
        {"a.csv": "id,name,captions\n2,Fox,a fox\n1,Hen,a hen\n"},
        {"a.csv": "name,prompts\n2,a fox\n1,a hen\n"},
        {"a.csv": "Captions\n\nVideo ID;Name;Caption (EN)\n2;Fox;a fox\n1;Hen;a hen\n"},
        {"a.tsv": "name\tnegative_prompt\ttext_prompt\n2\tblur\ta fox\n1\tblur\ta hen\n"},
        {"a.jsonl": '{"id": 2, "name": "x", "captions": ["a fox", "red"]}\n{"name": "1.mp4", "prompts": "a hen"}'},
        {"a.json": '[{"media_path": "v/2.mp4", "caption": "a fox"}, {"media_path": "v/1.mp4", "caption": "a hen"}]'},
        {"captions.json": '{"2.mp4": "a fox", "1.mp4": {"caption": "a hen"}}', "notes.json": '{"made": 2024}'},
        {"v/2.json": '{"name": "2.mp4", "caption": "a fox"}', "v/1.caption": "a hen"},
        {"videos.txt": "v/2.mp4\nv/1.mp4\n", "prompt.txt": "a fox\na hen"},
        {"Videos.txt": "\ufeff.\\v\\2.mp4\r\nv/1.mp4\r\n", "prompts.txt": "a fox\r\n\r\na hen\r\n\r\n"},
        {"v/2.txt": "a fox", "v/1.txt": "a hen"},
        {"a.csv": "file,text\n2.mp4,a fox\n1.mp4,\n", "v/1.txt": "a hen"},
    ],
)
def test_each_layout_gives_each_clip_its_own_caption(files, tmp_path):
    lay_out(tmp_path, {"v/1.mp4": "", "v/2.mp4": "", **files})
    assert found(tmp_path) == {"v/2.mp4": "a fox", "v/1.mp4": "a hen"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "id,name,label\n1,Fox,a fox\n"}, "needs a column of captions"),
        ({"a.csv": "file,short_caption,long_caption\n1,a,b\n"}, "short_caption, long_caption could be"),
        ({"videos.txt": "1.mp4\n2.mp4", "prompt.txt": "a fox"}, "lists 2 files, but prompt.txt has 1"),
        ({"videos.txt": "1.mp4", "prompt.txt": "a fox", "captions.txt": "a hen"}, "several lists"),
        ({"2.mp4": ""}, r"\(2 found\).*--caption TEXT.*--captioner MODEL"),
    ],
)
def test_unclear_captions_are_refused_in_one_message(files, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        next(find_clips(lay_out(tmp_path, {"1.mp4": "", **files})))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.json", '[\n"a fox, red",\n"",\n"a hen"\n]'),
        ("p.JSON", '{"name": "pets", "prompts": ["a fox, red", "a hen"]}'),
        ("p.json", '{"data": [{"name": "x", "prompt_en": "a fox, red"}, {"text": "a hen"}]}'),
        ("p.jsonl", '"a fox, red"\n{"prompt": "a hen"}'),
        ("p.csv", 'name,prompts\nx,"a fox, red"\ny,a hen\n'),
        ("p.csv", 'Prompts,,\n,,\nid,name,captions\n1,x,"a fox, red"\n2,y,a hen\n'),
        ("p.csv", 'Prompts\n"a fox, red"\na hen\n'),
        ("p.csv", "prompt\na fox, red\na hen\n"),
        ("p.tsv", "id\tprompt\n1\ta fox, red\n2\ta hen\n"),
        ("p.txt", "\ufeffa fox,  red\r\n\r\n a hen"),
    ],
)
def test_each_kind_of_prompt_file(name, text, tmp_path):
    assert read_prompts(lay_out(tmp_path, {name: text}) / name) == ["a fox, red", "a hen"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.yaml", "- a fox", "Save them as"),
        ("p.json", '["a fox",]', "not valid JSON"),
        ("p.json", '["a fox", 3]', "item 2"),
        ("p.csv", "name,idea\nx,a fox", "needs a column"),
    ],
)
def test_unclear_prompt_files_are_refused(name, text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_prompts(lay_out(tmp_path, {name: text}) / name)


@pytest.mark.parametrize("given", [".", "data/train/OpenVid-1M.csv"])
def test_a_partial_download_of_openvid(given, tmp_path):
    table = "video,caption,aesthetic score\n" + "".join(f"{n}.mp4,clip {n},5\n" for n in range(3000))
    lay_out(tmp_path, {"data/train/OpenVid-1M.csv": table, "data/train/OpenVidHD.csv": table, "video/77.mp4": ""})
    items = list(find_clips(tmp_path / given))
    assert [item.caption for item in items if isinstance(item, Clip)] == ["clip 77"]
    assert len(items) == 12 and items[-1].name.endswith("and 2,969 more")


def test_no_file_vanishes_unnamed(tmp_path):
    names = ["a.mp4", "b.mp4", "c.braw", "part0.zip", "frames/1.png", "LICENSE", "README.md"]
    lay_out(tmp_path, {**dict.fromkeys(names, ""), "t.csv": "file,text\na.mp4,a fox\n"})
    members = {"x.1.mp4": b"", "x.1.txt": b"one", "x.2.mp4": b"", "y.braw": b""}
    with tarfile.open(tmp_path / "s.tar", "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    everything = found(tmp_path)
    assert everything.keys() == {*names[:5], "s.tar/x.1.mp4", "s.tar/x.2.mp4", "s.tar/y"}
    assert [caption for caption in everything.values() if caption[0] != "!"] == ["a fox", "one"]
    assert found(tmp_path / "t.csv") == {"a.mp4": "a fox", "b.mp4": "! not listed in t.csv."}


def test_a_table_that_is_not_read_says_why(tmp_path):
    lay_out(tmp_path, {"a.mp4": "", "a.txt": "a fox", "logs/loss.csv": "step,loss\n1,2\n", "captions.json": "[{},]"})
    items = found(tmp_path)
    assert items["a.mp4"] == "a fox" and "not valid JSON" in items["captions.json"]
    assert "needs a column of captions" in items["logs/loss.csv"]


def test_a_default_caption_serves_only_the_uncaptioned(tmp_path):
    lay_out(tmp_path, {"a.mp4": "", "b.mp4": "", "c.mp4": "", "t.csv": "file,text\na.mp4,a fox\nb.mp4,\n"})
    assert found(tmp_path, "my dog") == {"a.mp4": "a fox", "b.mp4": "my dog", "c.mp4": "my dog"}
    assert list(find_uncaptioned(tmp_path)) == [tmp_path / "b.mp4", tmp_path / "c.mp4"]
    for file in find_uncaptioned(tmp_path):
        file.with_suffix(".txt").write_text("written")
    assert found(tmp_path) == {"a.mp4": "a fox", "b.mp4": "written", "c.mp4": "written"}
