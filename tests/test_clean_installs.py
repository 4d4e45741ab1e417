"""Runs what `publish` uploads from its own files and requirements, where this package is not installed."""

import base64
import io
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
from conftest import skip_outside_ci
from huggingface_hub import ModelCard
from huggingface_hub.utils import httpx
from mock_hub import serve_hub
from playwright.sync_api import expect

from diffusers_gridvid import read_video

pytestmark = pytest.mark.integration


@pytest.fixture
def published(gridvid, monkeypatch, tmp_path):
    for hub in serve_hub(monkeypatch, tmp_path):
        gridvid("publish", "starter", "owner/video", "--space", "--prompt", "a fox moving left in the snow")
        monkeypatch.delenv("PYTHONPATH", raising=False)
        yield hub.repos


def install(repo, folder, *provided, host_python=sys.executable):
    """`provided` is what the host installs beside the repo's requirements. Returns the new environment's Python."""
    for name, content in repo.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    python = folder.with_name("venv") / "bin" / "python"
    subprocess.run([host_python, "-m", "venv", python.parents[1]], check=True)
    pip = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "-r", folder / "requirements.txt", *provided], check=True)
    assert subprocess.run([python, "-c", "import diffusers_gridvid"], capture_output=True).returncode
    return python


@contextmanager
def serving(command, folder, port_variable):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, process = (
        f"http://127.0.0.1:{port}",
        subprocess.Popen(command, cwd=folder, env={**os.environ, port_variable: str(port)}),
    )
    try:
        for _ in range(300):
            assert process.poll() is None, "The server ended."
            with suppress(httpx.TransportError):
                httpx.get(url)
                break
            time.sleep(1)
        yield url
    finally:
        process.kill()
        process.wait()


def test_the_endpoint_starts_and_serves(published, tmp_path):
    python = install(published["owner/video"], folder := tmp_path / "repository")
    command = [python, "-m", "uvicorn", "--factory", "server:create_app", "--app-dir", folder]
    with serving(command, tmp_path, "UVICORN_PORT") as url:
        assert httpx.get(f"{url}/health").status_code == 200
        reply = httpx.post(url, json={"inputs": "a fox", "parameters": {"num_frames": 4}}, timeout=300).json()
    assert len(list(read_video(io.BytesIO(base64.b64decode(reply["video"]))))) == 4


def test_the_space_starts_and_serves(published, browser, tmp_path):
    space = published["spaces/owner/video"]
    settings = ModelCard(space.files["README.md"].decode()).data
    if not (host_python := shutil.which(f"python{settings.python_version}")):
        skip_outside_ci(f"python{settings.python_version} is not on PATH")
    provided = f"gradio=={settings.sdk_version}", "spaces"
    python = install(space, folder := tmp_path / "space", *provided, host_python=host_python)
    with serving([python, "app.py"], folder, "GRADIO_SERVER_PORT") as url:
        page = browser.new_page()
        page.route("**/*", lambda route: route.continue_() if route.request.url.startswith(url) else route.abort())
        page.goto(url)
        page.get_by_label("number input for Frames").fill("4")
        page.get_by_role("button", name="Generate", exact=True).click()
        expect(page.get_by_text("Done: 4 frames.")).to_be_visible(timeout=300_000)
        page.get_by_role("tab", name="Slow motion").click()
        page.get_by_role("button", name="bouncing-ball").click()
        expect(page.locator(".file-preview:visible")).to_be_visible()
        page.get_by_role("button", name="Slow down").click()
        expect(page.get_by_text("Done: 61 frames.")).to_be_visible(timeout=300_000)
