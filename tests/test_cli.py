import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from miniatures import grid_pipeline, moving_square, same
from PIL import Image
from test_files import file_size_limit

from diffusers_gridvid import read_video, write_video
from diffusers_gridvid.media.files import claim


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


def test_nothing_is_printed_after_the_progress_bar(checkpoint, tmp_path):
    command = [sys.executable, "-m", "diffusers_gridvid.cli", "generate", "a cat", "--model", checkpoint, "--frames=2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.splitlines()[-1].startswith("100%")


def test_a_closed_terminal_leaves_a_playable_video(checkpoint, tmp_path):
    arguments = ["generate", "a cat", "--model", checkpoint, "--frames", "100000", "-o", "long.mp4"]
    with subprocess.Popen(
        [sys.executable, "-m", "diffusers_gridvid.cli", *arguments],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "long-partial.mp4").exists() and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGHUP)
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


def test_a_file_of_prompts_never_takes_other_settings_for_its_own(generate, checkpoint, tmp_path):
    (tmp_path / "prompts.txt").write_text("a cat")
    moving_square(1)[0].save("first.png")
    arguments = "--prompts", "prompts.txt", "--image", "first.png", "--frames", 1, "-o", "out"
    generate(*arguments)
    assert "another --frames, --seed." in generate(*arguments, "--frames", 2, "--seed", 0, fails=True)
    shutil.copytree(checkpoint, "copy")
    assert "0 of 1" in generate(*arguments, "--model", "copy", "--device", "cpu")
    with open("copy/scheduler/scheduler_config.json", "a") as config:  # noqa: PTH123
        config.write(" ")
    moving_square(1, colour="red")[0].save("first.png")
    assert "another --image, --model." in generate(*arguments, "--model", "copy", fails=True)
    generate(*arguments, "--overwrite")
    assert "0 of 1" in generate(*arguments)


def test_a_file_of_prompts_replaces_only_its_own_videos(generate, tmp_path):
    (tmp_path / "prompts.txt").write_text("a cat")
    arguments = "--prompts", "prompts.txt", "--frames", 2, "-o", "out", "--overwrite"
    video = tmp_path / generate(*arguments).split()[-1]
    assert "never overwritten" in generate(*arguments, "--continue-from", video, fails=True)
    write_video(moving_square(3), video, overwrite=True)  # As 0.2.0 left it: with a caption, and no record.
    assert "does not record" in generate(*arguments[:-1], fails=True)
    generate(*arguments)
    video.with_suffix(".txt").write_text("my cat")
    generate(*arguments)
    assert video.with_suffix(".txt").read_text() == "my cat"
    write_video(moving_square(3), video, overwrite=True)
    assert "not drawn by this command" in generate(*arguments, fails=True) and len(frames(video)) == 3


def test_launched_processes_share_the_prompts_out(generate, tmp_path, monkeypatch):
    (tmp_path / "prompts.txt").write_text("a cat\na dog\na cat")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, total in (("1", 1), ("0", 3)):
        monkeypatch.setenv("RANK", rank)
        generate("--prompts", "prompts.txt", "--frames", 1, "-o", "out")
        assert len(list(tmp_path.glob("out/*.mp4"))) == total


def test_what_another_run_is_drawing_is_left_to_it(generate, tmp_path):
    (tmp_path / "prompts.txt").write_text("a cat\na dog")
    arguments = "--prompts", "prompts.txt", "--frames", 1
    generate(*arguments, "-o", "theirs")
    cat, claimed = next(tmp_path.glob("theirs/a-cat-*.mp4")), threading.Event()

    def other_run():
        with claim(tmp_path / "a-cat.mp4"), claim(tmp_path / "out" / cat.name) as path:
            claimed.set()
            while not list(tmp_path.glob("out/a-dog-*.mp4")):
                time.sleep(0.02)
            cat.rename(path)

    threading.Thread(target=other_run, daemon=True).start()
    claimed.wait()
    assert generate("a cat", "--frames", 1).endswith("a-cat-2.mp4\n")
    printed = generate(*arguments, "-o", "out")
    assert "a-dog" in printed and "a-cat" not in printed and len(list(tmp_path.glob("out/*.mp4"))) == 2


def test_one_line_says_what_is_cropped_or_shrunk(generate):
    write_video(moving_square(30, (128, 64)), "wide.mp4")
    moving_square(1, (16, 16))[0].save("small.png")
    printed = generate("a cat", "--continue-from", "wide.mp4", "--last-image", "small.png", "--frames", 34)
    assert printed.splitlines()[:-2] == ["wide.mp4 is 128x64, and is shrunk and cropped to its centre to fit 32x32."]


def test_redrawn_footage_says_so_too_and_warped_footage_is_never_cropped(gridvid, checkpoint, pipe):
    write_video(moving_square(2, (128, 64)), "wide.mp4")
    slow = ["interpolate", "wide.mp4", "--model", checkpoint]
    assert "wide.mp4 is 128x64, and is shrunk" in gridvid(*slow, "--in-betweens", "diffusion")
    assert "shrunk" not in gridvid(*slow)
    with pytest.warns(UserWarning, match="128x64, and is shrunk and cropped"):
        pipe("a cat", 2, image=moving_square(1, (128, 64))[0])


def test_a_full_disk_is_one_line(generate):
    with file_size_limit(3000):
        assert "the disk is full" in generate("a cat", "--frames", 10, fails=True)
    assert generate("a cat", "--frames", 10).endswith("a-cat.mp4\n")


def test_nan_never_becomes_black_frames(gridvid, tmp_path):
    pipe = grid_pipeline()
    pipe.vae.decoder.conv_out.bias.data.fill_(float("nan"))
    pipe.save_pretrained("broken")
    assert "--dtype float32" in gridvid("generate", "a cat", "--model", "broken", fails=True)
    assert not list(tmp_path.glob("*.mp4"))
