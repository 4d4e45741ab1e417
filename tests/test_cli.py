import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from miniatures import grid_pipeline, moving_square, same, stock_pipeline
from PIL import Image

from diffusers_gridvid import read_video, write_video


@pytest.fixture
def generate(gridvid, checkpoint):
    return lambda *arguments, **options: gridvid("generate", "--model", checkpoint, *arguments, **options)


def frames(path):
    return list(read_video(path))


def test_the_printed_seed_draws_the_same_video_under_a_free_name(generate):
    seed, path = re.fullmatch(r"seed (\d+)\n(.*)\n", generate("A cat!", "--frames", 3, "--fps", 8)).groups()
    assert (path, read_video(path).fps) == ("a-cat.mp4", 8)
    assert generate("A cat!", "--frames", 3, "--fps", 8, "--seed", seed).endswith("a-cat-2.mp4\n")
    assert same(frames(path), frames("a-cat-2.mp4"))
    assert "--overwrite" in generate("a cat", "-o", path, fails=True)
    generate("a cat", "-o", path, "--frames", 2, "--overwrite")
    assert len(frames(path)) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--frames", "0"], "whole number"),
        (["--fps", "nan"], "not a number"),
        (["-o", "file/a.mp4"], "Cannot write"),
        (["-o", "a.avi"], "use .mp4"),
        (["--model", "nowhere"], "No model"),
        (["--image", "file"], "as an image"),
        (["--image", "missing.png"], "no file"),
        (["--loop", "--last-image", "file"], "not allowed with"),
        (["--controlnet", "x"], "go together"),
        (["--device", "cuda:99"], "no device"),
        (["--embedding", "file"], "Pickled"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(generate, tmp_path, arguments, message):
    (tmp_path / "file").touch()
    assert message in generate("a cat", *arguments, fails=True)
    assert [file.name for file in tmp_path.iterdir()] == ["file"]


def test_help_and_mistakes_never_import_torch(python):
    python(
        "import sys; sys.modules['torch'] = None\nfrom diffusers_gridvid.cli import main\n"
        "assert main(['generate', 'a fox', '--model', 'nowhere']) == main(['generate', 'a fox', '-o', 'a.avi']) == 1\n"
        "main(['--help'])",
        package=True,
    )


def test_ctrl_c_leaves_a_playable_video(checkpoint, tmp_path):
    arguments = ["generate", "a cat", "--model", checkpoint, "--frames", "100000", "-o", "long.mp4"]
    with subprocess.Popen(
        [sys.executable, "-m", "diffusers_gridvid.cli", *arguments],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while not (tmp_path / "long-partial.mp4").exists() and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and frames(tmp_path / "long-partial.mp4")


def test_inputs_go_in_and_are_never_overwritten(generate, gridvid, checkpoint):
    write_video(moving_square(8), "in.mp4", fps=24)
    generate("a cat", "--continue-from", "in.mp4", "-o", "more.mp4", "--prompt-at", 20, "a dog")
    assert len(frames("more.mp4")) == 4 + 36
    gridvid("interpolate", "in.mp4", "--factor", 2, "--model", checkpoint, "-o", "slow.mp4")
    assert (len(frames("slow.mp4")), read_video("slow.mp4").fps) == (15, 24)
    os.symlink("in.mp4", "link.mp4")  # noqa: PTH211
    for command in (["interpolate", "in.mp4"], ["edit", "in.mp4", "x"], ["generate", "a", "--continue-from", "in.mp4"]):
        assert "never overwritten" in gridvid(*command, "-o", "link.mp4", "--overwrite", fails=True)


def test_edit_keeps_the_count_and_the_rate(gridvid, checkpoint):
    editor = stock_pipeline()
    editor.unet = type(editor.unet).from_config({**editor.unet.config, "_use_default_values": []}, in_channels=8)
    editor.save_pretrained("editor")
    write_video(moving_square(14), "in.mp4", fps=30)
    gridvid(
        "edit",
        "in.mp4",
        "make it night",
        "--editor",
        "editor",
        "--editor-steps",
        2,
        "--model",
        checkpoint,
        "-o",
        "out.mp4",
    )
    assert (len(frames("out.mp4")), read_video("out.mp4").fps) == (14, 30)


def test_a_preview_is_its_seeds_key_grid(generate):
    generate("a cat", "--preview", "--seed", 5, "-o", "grid.png")
    generate("a cat", "--seed", 5, "--frames", 10, "-o", "seeded")
    generate("a cat", "--key-grid", "grid.png", "--frames", 10, "-o", "given")
    assert same([np.asarray(Image.open("grid.png"))[:32, 32:]] * 2, [frames("seeded")[9], frames("given")[9]])


def test_a_file_of_prompts_skips_finished_videos(generate, tmp_path):
    (tmp_path / "prompts.txt").write_bytes("\ufeffa cat\r\n\r\n../a dog\r\na cat\r\n".encode())
    arguments = "--prompts", "prompts.txt", "--frames", 1, "-o", "out"
    assert "3 of 3" in generate(*arguments)
    next(tmp_path.glob("out/a-dog-*.mp4")).unlink()
    assert "1 of 3" in generate(*arguments)
    assert sorted(file.read_text() for file in tmp_path.glob("out/*.txt")) == ["../a dog", "a cat", "a cat"]


def test_a_stock_checkpoint_says_what_it_gives(gridvid, stock_folder):
    assert "camera motion" in gridvid(
        "generate", "a", "--model", stock_folder, "--frames", 2, "--steps", 2, "--camera", "zoom in"
    )


def test_nan_never_becomes_black_frames(gridvid, tmp_path):
    pipe = grid_pipeline()
    pipe.vae.decoder.conv_out.bias.data.fill_(float("nan"))
    pipe.save_pretrained("broken")
    assert "--dtype float32" in gridvid("generate", "a cat", "--model", "broken", fails=True)
    assert not list(tmp_path.glob("*.mp4"))
