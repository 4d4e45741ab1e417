import base64
import io
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from conftest import RELEASE, ROOT, skip_outside_ci
from huggingface_hub import ModelCard
from miniatures import grid_pipeline
from mock_hub import TOKEN, Repo
from starlette.testclient import TestClient

from diffusers_gridvid import read_video
from diffusers_gridvid.hub.cards import is_untouched, write_card
from diffusers_gridvid.hub.facts import Facts
from diffusers_gridvid.hub.record import RECORD, list_files
from diffusers_gridvid.hub.server import create_app

AWKWARD = 'a "cat": <b>big</b> {{ 7*7 }} ``` [x](y)\n---\n# it\'s \\'


@pytest.fixture
def stock_repo(hub, stock_folder):
    hub.repos["owner/sd"] = Repo(True, {name: file.read_bytes() for name, file in list_files(stock_folder).items()})


@pytest.fixture
def model(checkpoint, tmp_path):
    """A folder as training leaves it."""
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    facts = Facts("3 clips from <mine>", {"key": 5}, [AWKWARD], "some/base", "creativeml-openrail-m")
    facts.save(folder)
    write_card(grid_pipeline(), facts, folder)
    (folder / "training").mkdir()
    (folder / "training" / "key.safetensors").write_text("optimiser state")
    (folder / ".env").write_text(TOKEN)
    return folder


def snippet(card):
    return re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]


HEADLINE = """
from PIL import Image

pipe = DiffusionPipeline.from_pretrained("owner/sd", custom_pipeline="owner/video", trust_remote_code=True)
assert len(pipe("a lake", 3, camera="zoom in", num_inference_steps=2).frames[0]) == 3
slow = pipe.interpolate([Image.new("RGB", (50, 34), (level,) * 3) for level in (100, 110)], 4).frames[0]
assert [frame.size for frame in slow] == [(50, 34)] * 5
"""


def assert_runs_on(python_version, files):
    """No newer syntax, and no annotation that names what is defined only later."""
    target = "py" + python_version.replace(".", "")
    check = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", f"--target-version={target}", "-"]
    for name, content in files:
        if name.endswith(".py"):
            done = subprocess.run(check, input=content, capture_output=True)
            assert done.returncode == 0, f"{name}: {done.stdout.decode()[:2000]}"


def test_publish_then_load_without_the_package(gridvid, hub, model, python, stock_repo, tmp_path):
    gridvid("publish", model, "owner/video", "--space")
    repo = hub.repos["owner/video"]
    assert repo.private and repo.commits == 1 and "unet/diffusion_pytorch_model.fp16.safetensors" in repo.files
    assert not any(name.startswith(("training", ".")) for name in repo.files)
    assert not any(secret.encode() in content for content in repo.files.values() for secret in (str(tmp_path), TOKEN))
    card = ModelCard(repo.files["README.md"].decode())
    assert card.data.widget == [{"text": AWKWARD, "output": {"url": "samples/0.mp4"}}]
    facts = card.data.pipeline_tag, card.data.library_name, card.data.base_model, card.data.license
    assert facts == ("text-to-video", "diffusers", "some/base", "creativeml-openrail-m") and "<mine>" not in card.text
    assert len(list(read_video(io.BytesIO(repo.files["samples/0.mp4"])))) == 28

    space = hub.repos["spaces/owner/video"]
    settings = ModelCard(space.files["README.md"].decode()).data
    assert (settings.models, settings.python_version, space.hardware) == (["owner/video"], "3.12", "zero-a10g")
    assert space.private
    assert_runs_on(settings.python_version, [*repo.files.items(), *space.files.items()])
    (tmp_path / "app.py").write_bytes(space.files["app.py"].replace(b"import spaces\n", b""))
    served = "import app; assert app.build_app(app.load_remote(model), ['a']).blocks"

    halved = "DiffusionPipeline.from_pretrained(model, trust_remote_code=True, variant='fp16')('a', 2)"
    python(f"{snippet(card.text)}\n{halved}\n{served}\n{HEADLINE}")
    assert len(list(read_video(tmp_path / "video.mp4"))) == 28
    assert '"variant": "fp16"' in card.text and "variant" not in (model / "README.md").read_text()
    offline = "import diffusers_gridvid as g; print(type(g.GridText2VideoPipeline.from_pretrained('owner/video')))"
    assert "diffusers_gridvid" in python(offline, package=True, HF_HUB_OFFLINE="1")


def test_each_stage_alone(gridvid, hub, model, python, tmp_path):
    for stage in ("key", "interpolation"):
        gridvid("publish", model, f"owner/{stage}", "--stage", stage, "--public")
    assert not any(repo.private or "interpolation_unet/config.json" in repo.files for repo in hub.repos.values())
    python("\n".join(snippet(repo.files["README.md"].decode()) for repo in hub.repos.values()))
    assert (tmp_path / "key-grid.png").exists() and (tmp_path / "window.png").exists()


def test_an_adapter_alone(gridvid, hub, model, python, stock_repo, train, tmp_path):
    assert "has no adapter" in gridvid("publish", model, "owner/motion", "--adapter-only", fails=True)
    train("--lora-rank", 2, "--only", "key")
    replace(Facts.load(tmp_path / "out"), base_model="owner/sd").save(tmp_path / "out")
    gridvid("publish", "out", "owner/motion", "--adapter-only", "--prompt", "a cat")
    files = hub.repos["owner/motion"].files
    assert [name for name in files if name.endswith((".safetensors", ".mp4"))] == [
        "adapter.safetensors",
        "samples/0.mp4",
    ]
    card = ModelCard(files["README.md"].decode())
    assert card.data.base_model_relation == "adapter"
    python(snippet(card.text))
    assert [frame.size for frame in read_video(tmp_path / "video.mp4")] == [(32, 32)] * 28
    assert "holds an adapter" in gridvid("publish", "out", "owner/motion", fails=True)
    assert "whole checkpoint" in gridvid("publish", "out", "owner/sd", "--adapter-only", fails=True)


def test_an_edited_card_is_kept_unless_asked(gridvid, hub, model):
    readme = model / "README.md"
    readme.write_text(readme.read_text().replace("## Limits", "## My limits"))
    write_card(grid_pipeline(), Facts(), model)
    gridvid("publish", model, "owner/video")
    files = hub.repos["owner/video"].files
    assert b"## My limits" in files["README.md"] and b'model = "owner/video"' in files["README.md"]
    files.update({"README.md": b"Written on the Hub.", "gridvid_000000000000.py": b"", "notes.md": b"mine"})
    gridvid("publish", model, "owner/video")
    assert (
        files["README.md"] == b"Written on the Hub." and "notes.md" in files and "gridvid_000000000000.py" not in files
    )
    gridvid("publish", model, "owner/video", "--overwrite-card")
    assert is_untouched(files["README.md"].decode())


def test_failures_are_one_line_and_running_again_finishes(gridvid, hub, model, monkeypatch):
    assert "refused other/video (403)" in gridvid("publish", model, "other/video", fails=True)
    hub.drop_commits = True
    assert "Run the same command again" in gridvid("publish", model, "owner/video", fails=True)
    assert not hub.repos["owner/video"].files
    hub.drop_commits = False
    gridvid("publish", model, "owner/video", "--public")
    assert hub.repos["owner/video"].commits == 1
    assert "is public" in gridvid("publish", model, "owner/video", fails=True)
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "(401)" in gridvid("publish", model, "owner/video", fails=True)
    monkeypatch.delenv("HF_TOKEN")
    assert "no Hub token" in gridvid("publish", model, "owner/video", fails=True)


HANDLER = """
import pytest
from handler import EndpointHandler

assert __import__("server").EndpointHandler is EndpointHandler
handler = EndpointHandler(".")
for bad in ([], {}, {"inputs": "x" * 1001}, *({"inputs": "a", "parameters": p} for p in (
    [1], {"num_frames": 601}, {"num_frames": "3"}, {"seed": -1}, {"image": "a.png"}, {"preset": "best"}))):
    with pytest.raises(ValueError):
        handler(bad)
print(handler({"inputs": "a cat", "parameters": {"num_frames": 3, "seed": 1}})["video"])
"""


def test_a_dry_run_writes_a_repo_whose_handler_serves(gridvid, model, python, tmp_path):
    gridvid("publish", model, "owner/video", "--dry-run", "-o", "repo")
    (tmp_path / "repo" / "notes.txt").write_text("mine")
    assert "notes.txt" in gridvid("publish", model, "owner/video", "--dry-run", "-o", "repo", fails=True)
    assert len(list(read_video(io.BytesIO(base64.b64decode(python(HANDLER, cwd=tmp_path / "repo")))))) == 3


def test_the_server_answers_and_refuses(checkpoint):
    client = TestClient(create_app(checkpoint))
    assert client.get("/health").status_code == 200
    assert client.post("/", json={"inputs": "a", "parameters": {"num_frames": 2}}).json()["num_frames"] == 2
    assert [client.post("/", content=body).status_code for body in (b"{", b"{}", b" " * 200_000)] == [400, 400, 413]


def test_a_dry_run_that_was_cut_short_runs_again(gridvid, model, monkeypatch, tmp_path):
    command, rename = ("publish", model, "owner/video", "--dry-run", "-o", "repo", "--space"), os.replace

    def die_at_the_vae(source, target):
        if "/repo/vae/" in os.path.abspath(target):  # noqa: PTH100
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", die_at_the_vae)
        gridvid(*command, fails=True)
    repo = tmp_path / "repo"
    assert (repo / "handler.py").exists() and not (repo / "model_index.json").exists()
    (draft := repo / ".x.00000000.gridvid-draft").mkdir()
    (draft / "half").write_text("as kill -9 leaves it")
    gridvid(*command)
    assert (repo / "model_index.json").exists() and (tmp_path / "repo-space" / "app.py").exists() and not draft.exists()


def test_only_our_own_samples_are_replaced_or_removed(pipe, tmp_path):
    write_card(pipe, Facts(prompts=["a", "b", "c"]), tmp_path)
    mine = [tmp_path / "samples" / name for name in ("0.mp4", "7.mp4", "holiday.mov")]
    for file in mine:
        file.write_text("mine")
    write_card(pipe, Facts(prompts=["d"]), tmp_path)
    assert all(file.read_text() == "mine" for file in mine)
    assert {file.name for file in (tmp_path / "samples").iterdir()} == {"0.mp4", "0-2.mp4", "7.mp4", "holiday.mov"}
    assert ModelCard.load(tmp_path / "README.md").data.widget == [{"text": "d", "output": {"url": "samples/0-2.mp4"}}]


def test_only_our_own_files_on_the_hub_are_replaced_or_removed(gridvid, hub, model):
    gridvid("publish", model, "owner/video", "--prompt", "a", "--prompt", "b")
    files = hub.repos["owner/video"].files
    mine = dict.fromkeys(("samples/0.mp4", "samples/holiday.mov", "unet/notes.md", "handler.py"), b"mine")
    files.update(mine)
    assert "handler.py" in gridvid("publish", model, "owner/video")
    assert mine.items() <= files.items() and "samples/1.mp4" not in files
    assert b"samples/0-2.mp4" in files["README.md"] and "samples/0-2.mp4" in files


@pytest.mark.parametrize("edit", ["", "My own words."])
def test_the_first_releases_card_is_the_record_of_its_samples(pipe, tmp_path, edit):
    archive = subprocess.run(["git", "archive", f"{RELEASE}:model_cards/starter"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        skip_outside_ci("this checkout does not hold the first release's commit")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    readme, samples = tmp_path / "README.md", tmp_path / "samples"
    readme.write_text(card := readme.read_text() + edit)
    (samples / "6.mp4").write_text("mine")
    write_card(pipe, Facts(prompts=["a"]), tmp_path)
    assert (readme.read_text() == card) == bool(edit) and (tmp_path / RECORD).exists()
    assert (samples / "6.mp4").read_text() == "mine" and len(list(samples.iterdir())) == (7 if edit else 2)
    assert next(read_video(samples / "0.mp4")).size == (32, 32)
