"""`gridvid evaluate` as a user runs it: what it counts, what it reuses, and what it leaves alone."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from miniatures import moving_square
from PIL import ImageOps

from diffusers_gridvid import read_video, write_video

NO_NETWORKS = ["--dino", "none", "--clip", "none", "--siglip", "none"]


def results(folder="evaluation"):
    return json.loads(Path(folder, "results.json").read_text())


def write_set(folder, captions, colour="red", count=4):
    for number, caption in enumerate(captions):
        path = write_video(moving_square(count + number, colour=colour), Path(folder, f"{number}.mp4"))
        path.with_suffix(".txt").write_text(caption)


def test_no_evaluations_videos_count_as_references(gridvid, checkpoint):
    write_set("real", ["one", "two"])
    for output in ("real/first", "real/first", "real/second"):
        gridvid("evaluate", checkpoint, "--reference", "real", "--frames", 4, "-o", output, *NO_NETWORKS)
        assert (results(output)["settings"]["count"], results(output)["settings"]["reference_count"]) == (2, 2)


def test_a_checkpoints_references_lose_their_bars_as_training_clips_do(gridvid, checkpoint):
    scores = []
    for folder, bar in (("plain", 0), ("barred", 24)):
        frames = [ImageOps.expand(frame, (bar, 0)) for frame in moving_square(4, (48, 64))]
        write_video(frames, Path(folder, "clip.mp4")).with_suffix(".txt").write_text("a square")
        gridvid("evaluate", checkpoint, "--reference", folder, "--frames", 4, *NO_NETWORKS)
        scores.append(results()["reference_scores"]["motion"])
    assert scores[1] == pytest.approx(scores[0], rel=0.05)


def test_videos_are_drawn_again_only_after_a_change(gridvid, checkpoint):
    Path("prompts.txt").write_text("a fox")

    def video(model):
        gridvid("evaluate", model, "--prompts", "prompts.txt", "--frames", 1, *NO_NETWORKS)
        return results()["videos"][0]["video"]

    first, config = video(checkpoint), shutil.copytree(checkpoint, Path("copy")) / "scheduler/scheduler_config.json"
    assert video("copy") == first
    config.write_text(json.dumps({**json.loads(config.read_text()), "beta_end": 0.03}))
    assert video("copy") != first


@pytest.mark.parametrize("name", ["results.json", "report.html", "scores/exam.csv"])
def test_a_strangers_files_are_left_alone(gridvid, name):
    write_set("videos", ["one"])
    Path("evaluation/scores").mkdir(parents=True)
    Path("evaluation", name).write_text('{"format": 1}')
    assert "Choose an empty or new folder" in gridvid("evaluate", "videos", *NO_NETWORKS, fails=True)
    assert Path("evaluation", name).read_text() == '{"format": 1}'


def test_references_that_the_model_refuses_cost_only_their_own_scores(gridvid, shared):
    Path("prompts.txt").write_text("a fox")
    Path("real").mkdir()
    shutil.copy(shared / "clips/stream_rocks.mp4", "real")
    Path("real/broken.mp4").write_text("no video")
    report = gridvid("evaluate", "starter", "--prompts", "prompts.txt", "--reference", "real", *NO_NETWORKS)
    assert "Evaluation of starter" in report and "Skipped broken.mp4" in report
    assert "sharpness" in results()["reference_scores"]
    assert "in_betweens" in results()["not_run"]


def test_kinds_of_in_betweens_are_compared(gridvid, checkpoint):
    write_set("real", ["one"], count=28)
    arguments = ["evaluate", checkpoint, "--reference", "real", "--frames", 4, *NO_NETWORKS]
    gridvid(*arguments)
    own = results()
    report = gridvid(*arguments, "--in-betweens", "warp", "mixed", "diffusion")
    scores = results()["scores"]
    assert ["Diffusion", "Mixed", "Warp", "Cross-fade"] in [line.split()[:4] for line in report.splitlines()]
    assert results()["videos"][0]["video"] != own["videos"][0]["video"]
    assert scores["whole_psnr_diffusion"] == pytest.approx(own["scores"]["whole_psnr_model"])
    # The miniature's UNet is random, and the warp only moves true pixels.
    assert scores["whole_colour_warp"] < scores["whole_colour_diffusion"]
    assert scores["fine_psnr_mixed"] == pytest.approx(scores["fine_psnr_warp"], abs=0.05)  # Only paths differ.


def test_an_evaluation_of_the_first_release_opens(gridvid):
    old = shutil.copytree(Path(__file__).parent / "evaluation-format-1", Path("old"))
    rows = results(old)["videos"]
    gridvid("evaluate", "old/videos", *NO_NETWORKS)  # That release decoded colours a little differently.
    assert [(row["caption"], row["scores"]["motion"]) for row in results()["videos"]] == [
        (row["caption"], pytest.approx(row["scores"]["motion"], rel=0.05)) for row in rows
    ]
    kept = {file: file.read_bytes() for part in ("videos", "scores") for file in (old / part).rglob("*.*")}
    gridvid("evaluate", "starter", "--count", 1, "--frames", 4, "-o", old, *NO_NETWORKS)
    assert all(file.read_bytes() == content for file, content in kept.items())


def test_two_evaluations_are_compared_by_what_they_drew(gridvid):
    for name, colour in (("a", "red"), ("b", "blue")):
        write_set(f"{name}-set", ["one"], colour)
        gridvid("evaluate", f"{name}-set", "-o", name, *NO_NETWORKS)
        write_set(f"{name}/videos/rendered-clips", ["one"], "green")
    gridvid("evaluate", "a/videos", "--against", "b")
    corners = [next(read_video(file)).getpixel((0, -1)) for file in Path("evaluation/videos").rglob("*.mp4")]
    assert sorted(corner.index(max(corner)) for corner in corners) == [0, 2]


def test_repeated_and_retyped_captions_are_paired_and_the_rest_named(gridvid):
    write_set("a", ["A fox.", "A fox.", "a hen"])
    write_set("b", ["a fox", "a  FOX!", "a red hen"], "blue")
    report = gridvid("evaluate", "a", "--against", "b")
    assert "no partner for 'a hen'" in report and "no partner for 'a red hen'" in report
    assert Path("evaluation/compare.html").read_text().count("<video") == 4


def test_answers_outlive_a_rerun_and_a_second_tab(gridvid, browser, tmp_path):
    write_set("a", ["one"])
    write_set("b", ["one"], "blue")
    gridvid("evaluate", "a", "--against", "b")
    context = browser.new_context(viewport={"width": 320, "height": 640})
    tabs = [context.new_page(), context.new_page()]
    for tab in tabs:
        tab.goto((tmp_path / "evaluation/compare.html").as_uri())
    for number, tab in enumerate(tabs):
        tab.get_by_label("Tie").nth(number).check()
    for folder in "ab":
        write_video(moving_square(3), f"{folder}/-1.mp4").with_suffix(".txt").write_text("a new first pair")
    gridvid("evaluate", "a", "--against", "b")
    tab.reload()
    assert tab.inner_text("#count") == "2 of 8 answered" and tab.get_by_label("Tie").nth(4).is_checked()
    left, right = (tab.locator("video").nth(place).bounding_box() for place in (0, 1))
    assert left["y"] == right["y"] and right["x"] + right["width"] <= 320
    assert "compare-2.html" in gridvid("evaluate", "a", "--against", "a")


def test_processes_share_the_prompts_out(gridvid, checkpoint):
    write_set("real", ["one", "two", "three"])
    arguments = ["evaluate", str(checkpoint), "--reference", "real", "--frames", "4", *NO_NETWORKS]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    done = subprocess.run([*launch, "-m", "diffusers_gridvid.cli", *arguments], capture_output=True, text=True)
    assert done.stdout.count("Evaluation of") == 1 and "drawing: 100%" in done.stderr, done.stderr[-2000:]
    assert "2/2" in done.stderr and "3/3" not in done.stderr.partition("scoring")[0]
    gridvid(*arguments, "-o", "alone")
    assert results()["scores"] == pytest.approx(results("alone")["scores"], rel=0.02)
