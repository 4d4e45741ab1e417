import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from accelerate.state import AcceleratorState
from diffusers import AutoencoderKL
from huggingface_hub import constants
from hypothesis import settings
from miniatures import grid_pipeline, moving_square, stock_pipeline
from mock_hub import serve_hub
from PIL import Image, ImageDraw
from training_runs import QUICK, SMALL

from diffusers_gridvid import write_video
from diffusers_gridvid.cli import main
from diffusers_gridvid.sprites.world import SpriteWorld

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
ROOT = Path(__file__).parents[1]
RELEASE = "0d3ad09"

# An environment may ask to wait for ever, but httpcore2 2.19 overflows on a timeout of over 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(constants.HF_HUB_ETAG_TIMEOUT)


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def pipe():
    return grid_pipeline()


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    grid_pipeline().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def stock_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    stock_pipeline().save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: creativeml-openrail-m\n---\nA base.")
    return folder


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    """Four captioned clips, long enough for every role of both recipes at 12 fps."""
    folder = tmp_path_factory.mktemp("clips")
    for name in ("red", "green", "blue", "olive"):
        write_video(moving_square(66, (48, 32), name), folder / f"{name}.mp4")
        (folder / f"{name}.txt").write_text(f"a square on {name}")
    return folder


@pytest.fixture(scope="session")
def sprite_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sprites")
    for name, corners, colour in (("kite", 4, "red"), ("tent", 3, "yellow"), ("nut", 6, "purple")):
        sprite = Image.new("RGBA", (64, 64))
        ImageDraw.Draw(sprite).regular_polygon((32, 32, 30), corners, fill=colour, outline="black")
        sprite.save(folder / f"{name}.png")
    return folder


@pytest.fixture(scope="session")
def emoji_world():
    try:
        return SpriteWorld.from_emoji()
    except FileNotFoundError:
        skip_outside_ci("Noto Color Emoji is not installed")


@pytest.fixture(scope="session")
def shared():
    if not (ROOT.parent / "shared" / "video-forms").is_dir():
        skip_outside_ci("the sample videos are not beside the checkout")
    return ROOT.parent / "shared"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The source of the first release, with its own starter. `release / "src"` on PYTHONPATH runs it."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE, "src", "tests"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        skip_outside_ci("this checkout does not hold the first release's commit")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="session")
def sd_vae():
    """Stable Diffusion's real VAE, for what the miniature one may hide."""
    try:
        return AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse", use_safetensors=True)
    except OSError:
        skip_outside_ci("stabilityai/sd-vae-ft-mse cannot be downloaded")


@pytest.fixture
def gridvid(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. Returns what it printed, or the error if `fails`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        capsys.readouterr()
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        return err.strip().splitlines()[-1] if fails else out

    return run


@pytest.fixture
def train(gridvid, clip_folder, stock_folder):
    def run(*arguments, output="out", data=clip_folder, base=stock_folder, size=SMALL, **options):
        AcceleratorState._reset_state(True)
        return gridvid("train", data, "-o", output, "--base", base, *QUICK, *size, *arguments, **options)

    yield run
    AcceleratorState._reset_state(True)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    yield from serve_hub(monkeypatch, tmp_path)


@pytest.fixture
def python(tmp_path):
    """Runs code in a new process with an empty module cache, by default where this package cannot be imported."""

    def run(code, *arguments, package=False, cwd=tmp_path, **environment):
        block = "" if package else "import sys; sys.modules['diffusers_gridvid'] = None\n"
        env = {**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules"), **environment}
        command = [sys.executable, "-c", block + code, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    return run


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        skip_outside_ci("chromium is not on PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()
