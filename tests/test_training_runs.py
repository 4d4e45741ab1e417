"""A run's folder over time: locks, reruns, kills, what the card claims, and what can be used on the way."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from miniatures import moving_square, seeded
from training_runs import QUICK, SMALL, changed, weights

from diffusers_gridvid import WarpModel, load_pipeline, write_video
from diffusers_gridvid.hub.facts import Facts
from diffusers_gridvid.media.files import is_scratch
from diffusers_gridvid.training import finish, state
from diffusers_gridvid.training.calibration import Score, choose_candidate
from diffusers_gridvid.training.folder import claim_output
from diffusers_gridvid.training.state import State
from diffusers_gridvid.training.trainer import Trainer

OUT = Path("out")


def checkpoint_files():
    return {file: file.read_bytes() for file in OUT.rglob("*") if file.is_file() and "training" not in file.parts}


def test_a_rerun_trains_or_says_why_not_and_the_card_states_what_was_seen(train, clip_folder):
    data = shutil.copytree(clip_folder, Path("data"))
    train(data=data)
    assert "key has had 2 steps" in train("--steps", 1, data=data)
    assert Facts.load(OUT).steps == {"key": 2, "interpolation": 2} and Facts.load(OUT).data == "4 clips from data"

    before = checkpoint_files()
    (data / "red.txt").write_text("another caption")
    printed = train(data=data)
    assert "have not seen the change" in printed and "--steps 3" in printed and "Done" not in printed
    for suffix in (".mp4", ".txt"):
        shutil.copy(data / f"blue{suffix}", data / f"more{suffix}")
    train(data=data)
    assert checkpoint_files() == before

    assert "Done" in train("--steps", 3, "--only", "key", data=data)
    assert Facts.load(OUT).steps == {"key": 3, "interpolation": 2}
    assert Facts.load(OUT).data == (
        "key saw 4 clips from data up to step 2, then 5 clips from data up to step 3; "
        "interpolation saw 4 clips from data up to step 2"
    )


def test_a_rerun_that_is_stopped_or_fills_the_disk_keeps_the_checkpoint(train, monkeypatch):
    train("--only", "key")
    before = checkpoint_files()

    def stop(*arguments):
        raise KeyboardInterrupt

    def fill(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(finish, "inherit_from_base", stop)
    assert "stopped" in train("--only", "key", "--steps", 3, fails=True)
    monkeypatch.setattr(state, "save_file", fill)
    assert "the disk is full" in train(fails=True)
    assert checkpoint_files() == before and not any(map(is_scratch, OUT.rglob("*")))


def test_what_a_killed_run_left_is_cleared_away(train):
    for folder in (OUT, OUT / "training", OUT / "training/snapshots"):
        (folder / ".a.0.gridvid-draft/new").mkdir(parents=True)
        (folder / ".a.0.gridvid-draft/new/a").write_text("half")
        (folder / ".a.0.gridvid-lock").touch()
    train("--only", "key", "--set", "snapshots=0")
    assert not any(map(is_scratch, OUT.rglob("*")))


def test_two_runs_share_a_folder_only_for_different_networks(train):
    train("--only", "key")
    record = json.loads((OUT / "training/run.json").read_text())
    with ThreadPoolExecutor(1) as other, ExitStack() as held:  # Locks keep threads apart as they do processes.
        other.submit(held.enter_context, claim_output(OUT, record, ["key"])).result()
        try:
            assert "Another process is training" in train(fails=True)
            assert "Done" in train("--only", "interpolation")
        finally:
            other.submit(held.close).result()
    assert load_pipeline(OUT).interpolation_unet is not None


def test_the_key_stage_alone_is_a_model_and_its_snapshots_load(train, monkeypatch):
    run = Trainer.run

    def stop_at_the_windows(trainer):
        if trainer.path.stem == "interpolation":
            raise KeyboardInterrupt
        run(trainer)

    monkeypatch.setattr(Trainer, "run", stop_at_the_windows)
    settings = "--set", "save_every=1", "--set", "snapshots=2", "--set", "sample_every=3"
    train("--steps", 3, *settings, "--sample-prompt", "one", "--sample-prompt", "two", fails=True)
    assert Facts.load(OUT).prompts == ["one", "two"] and len(list(OUT.glob("training/samples/key-*.mp4"))) == 2
    snapshots = sorted(OUT.glob("training/snapshots/*"))
    assert [file.stem for file in snapshots] == ["key-000002", "key-000003"]
    earlier, last, model = (
        load_pipeline(source, dtype=torch.float32)("a cat", 11, generator=seeded(), output_type="pt").frames
        for source in (*snapshots, OUT)
    )
    assert (last - model).abs().mean() < (earlier - model).abs().mean() / 5
    assert load_pipeline(OUT).sampling().in_betweens == "warp"


def test_every_diffusion_stage_logs_a_held_back_loss_at_fixed_noise(train, stock_folder):
    scratch = "--base", "scratch", "--vae", stock_folder / "vae", "--set", "optimizer=adamw", "--set", "snapshots=0"
    train("--learning-rate", 1e-12, "--turbo-steps", 1, "--set", "stages.turbo.learning_rate=1.0e-12", *scratch)
    for stage in ("still", "key", "interpolation", "turbo"):
        (_, first), (_, last) = State.load(OUT / f"training/{stage}.safetensors", ()).curves["held back"]
        assert first > 0 and last == pytest.approx(first, rel=1e-4)
        assert (OUT / f"training/{stage}-loss.png").exists()


def test_windows_that_pulse_or_burn_lose_to_steady_ones_and_to_the_warp():
    warp, blurred, good, burnt = Score(0.3, 1, 0), Score(0.4, 1, 0), Score(0.21, 2, 1), Score(0.1, 9, 1)
    assert choose_candidate([blurred, burnt, good, Score(0.2, 1, 0)], warp) == 2
    assert [score.beats(warp) for score in (blurred, good, burnt, Score(0.1, 1, 5))] == [False, True, False, False]


def test_a_run_of_the_first_release_resumes(train, release, python, clip_folder, stock_folder):
    command = "import sys; from diffusers_gridvid.cli import main; sys.exit(main(sys.argv[1:]))"
    arguments = "train", clip_folder, "-o", OUT, "--base", stock_folder, *QUICK
    python(command, *arguments, package=True, PYTHONPATH=str(release / "src"))
    before = weights(OUT)
    assert "Not trained again" in train(size=[]) and not changed(weights(OUT), before)
    train("--steps", 3, size=[])
    assert changed(weights(OUT), before) and load_pipeline(OUT).grid_config.size == (64, 64)
    assert "not recorded up to step 2, then 4 clips" in Facts.load(OUT).data


def test_a_sprite_run_of_the_first_release_goes_on_drawing_as_it_learnt_to(
    train, release, python, sprite_folder, stock_folder
):
    command = "import sys; from diffusers_gridvid.cli import main; sys.exit(main(sys.argv[1:]))"
    data, few = f"sprites:{sprite_folder}", ("--set", "sprite_clips=12")
    arguments = "train", data, "-o", OUT, "--base", stock_folder, *QUICK, *few
    python(command, *arguments, package=True, PYTHONPATH=str(release / "src"))
    before, noise = weights(OUT), load_pipeline(OUT).scheduler.alphas_cumprod
    train("--steps", 3, *few, data=data, size=[])
    pipe = load_pipeline(OUT)
    assert changed(weights(OUT), before) and not pipe.grid_config.first_cell_first
    assert pipe.scheduler.alphas_cumprod.equal(noise)


def test_the_warp_recipe_keeps_the_same_promises(train, gridvid):
    write_video(moving_square(9, (64, 64)), Path("footage/a.mp4"))

    def warp(*arguments, output=OUT, **options):
        budget = "--steps", 1, "--batch-size", 2, "--width", 64, "--mixed-precision", "no"
        return gridvid("train", "footage", "--recipe", "warp", "-o", output, *budget, *arguments, **options)

    Path("mine").mkdir()
    Path("mine/config.json").write_text("mine")
    assert "not a training run" in warp(output="mine", fails=True)
    assert "Done" in warp() and WarpModel.from_pretrained(OUT)
    assert "recipe was 'warp'" in train(*SMALL, fails=True)
    write_video(moving_square(9, (64, 64), "red"), Path("footage/b.mp4"))
    assert "have not seen the change" in warp() and "2 videos" not in (OUT / "README.md").read_text()
    warp("--steps", 2)
    assert "up to step 1, then 2 videos" in (OUT / "README.md").read_text()
