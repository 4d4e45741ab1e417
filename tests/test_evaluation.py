import json
import random
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import pytest
import scipy
import torch
from conftest import skip_outside_ci
from miniatures import SMALL, base_parts, moving_square
from PIL import ImageFilter
from transformers import CLIPConfig, CLIPModel, Dinov2Config, Dinov2Model, SiglipConfig, SiglipModel

from diffusers_gridvid import read_video, write_video
from diffusers_gridvid.data.sources import find_clips
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.baselines import cross_fade, minterpolate
from diffusers_gridvid.evaluation.networks import Networks
from diffusers_gridvid.evaluation.protocols import PROTOCOLS
from diffusers_gridvid.evaluation.scoring import Scored, as_video, score_video
from diffusers_gridvid.evaluation.statistics import InceptionScore, Moments, frechet_distance
from diffusers_gridvid.evaluation.totals import Totals
from diffusers_gridvid.sprites.takes import Take
from diffusers_gridvid.sprites.world import SpriteWorld

VISION = {**SMALL, "image_size": 224, "patch_size": 56}
NO_NETWORKS = ["--dino", "none", "--clip", "none", "--siglip", "none"]


def test_the_frechet_distance_agrees_with_scipy():
    rng, moments = np.random.default_rng(0), (Moments(), Moments())
    sets = [rng.normal(size=(200, 8)) @ rng.normal(size=(8, 8)) + shift for shift in (0, 1)]
    for rows, sums in zip(sets, moments, strict=True):
        for batch in torch.from_numpy(rows).split(7):
            sums.add(batch)
    one, other = (np.cov(rows.T) for rows in sets)
    expected = ((sets[0].mean(0) - sets[1].mean(0)) ** 2).sum() + np.trace(
        one + other - 2 * scipy.linalg.sqrtm(one @ other).real
    )
    assert frechet_distance(*moments) == pytest.approx(expected)


def test_the_inception_score_agrees_with_scipy():
    logits, score = torch.randn(50, 11, generator=torch.Generator().manual_seed(0)), InceptionScore()
    for batch in logits.split(7):
        score.add(batch)
    chances = scipy.special.softmax(logits.double().numpy(), axis=1)
    assert score.value == pytest.approx(np.exp(np.mean([scipy.stats.entropy(row, chances.mean(0)) for row in chances])))


def test_streamed_scores_equal_whole_ones():
    frames = random.Random(0).sample(moving_square(35), 35)
    scores = score_video(iter(frames), "", Networks()).scores
    assert (scores["motion"], scores["flicker"]) == pytest.approx(
        (pixels.motion(as_video(frames)), pixels.flicker(as_video(frames)))
    )


def test_drift_follows_the_backdrop_and_not_the_subject():
    early, late = as_video(moving_square(40)).split(20)
    assert pixels.colour_drift(early, late) == 0
    assert pixels.colour_drift(early, late + 0.1) == pytest.approx(25.5, abs=0.01)


def test_minterpolate_follows_motion_that_a_cross_fade_smears(sprite_folder):
    world = SpriteWorld.from_folder(sprite_folder)
    take = Take(next(iter(world.tiles)), "left", "snow")
    frames = [world.render(take, frame) for frame in range(10)]
    faded, followed = (as_video(method(frames[::3], 3))[1::3] for method in (cross_fade, minterpolate))
    assert pixels.psnr(followed, as_video(frames[1:9:3])) > pixels.psnr(faded, as_video(frames[1:9:3]))


def test_spoilt_footage_scores_worse(shared):
    networks = Networks.load({"clip": "none", "siglip": "none"}, torch.device("cpu"))
    if not networks.dino:
        skip_outside_ci(networks.missing["dino"])
    clips = [list(islice(read_video(path, 12), 16)) for path in sorted(shared.glob("clips/*.mp4"))[2:7]]
    spoilers = {
        "true": list,
        "shuffled": lambda frames: random.Random(0).sample(frames, 16),
        "frozen": lambda frames: frames[:1] * 16,
        "blurred": lambda frames: [frame.filter(ImageFilter.GaussianBlur(4)) for frame in frames],
    }
    totals = {name: Totals() for name in spoilers}
    for name, spoil in spoilers.items():
        for clip in clips:
            totals[name].add(score_video(spoil(clip), "", networks))
    true, shuffled, frozen, blurred = (each.summary(networks, totals["true"]).scores for each in totals.values())
    assert (
        shuffled["flicker"] > 2 * true["flicker"]
        and shuffled["dino_change_distance"] > true["dino_change_distance"] + 1
    )
    assert frozen["motion"] == 0 and frozen["dino_change_distance"] > true["dino_change_distance"] + 1
    assert (
        blurred["sharpness"] < true["sharpness"] / 2
        and blurred["dino_frame_distance"] > true["dino_frame_distance"] + 1
    )


def test_mis_captioned_footage_scores_worse(shared, tmp_path):
    """With a miniature CLIP that has been fitted to these very clips."""
    clips = list(islice(find_clips(shared / "clips"), 4))
    captions, videos = [clip.caption for clip in clips], [list(islice(clip.read(12), 4)) for clip in clips]
    save_miniature_clip(tmp_path)
    networks = Networks.load({"clip": str(tmp_path), "dino": "none", "siglip": "none"}, torch.device("cpu"))
    clip = networks.clip
    text = clip.tokenizer(captions, padding=True, truncation=True, return_tensors="pt")
    optimizer = torch.optim.Adam(clip.model.float().parameters(), 2e-3)
    pictures = torch.cat([clip._inputs(as_video(video[:1])) for video in videos])
    for _ in range(60):
        optimizer.zero_grad()
        clip.model(**text, pixel_values=pictures, return_loss=True).loss.backward()
        optimizer.step()
    for video, right, wrong in zip(videos, captions, captions[::-1], strict=True):
        true, spoilt = (score_video(video, caption, networks).scores["clipsim"] for caption in (right, wrong))
        assert true > spoilt + 0.1


def save_miniature_clip(folder):
    parts = base_parts()
    torch.manual_seed(0)
    CLIPModel(CLIPConfig(text_config=parts["text_encoder"].config.to_dict(), vision_config=VISION)).save_pretrained(
        folder
    )
    parts["tokenizer"].save_pretrained(folder)


def write_classifier(path, side, classes):
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 13]> '
        f"g (float[1, 3, 16, {side}, {side}] video) => (float[1, {classes}] logits) {{"
        "means = ReduceMean <axes = [3, 4]> (video) flat = Flatten (means) logits = MatMul (flat, weights) }"
    )
    weights = np.random.default_rng(0).normal(size=(48, classes)).astype(np.float32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.save(graph, path)


def test_every_metric_runs_on_miniature_networks(gridvid, checkpoint, clip_folder):
    save_miniature_clip("clip")
    text = base_parts()["text_encoder"].config.vocab_size
    SiglipModel(SiglipConfig(text_config={**SMALL, "vocab_size": text}, vision_config=VISION)).save_pretrained("siglip")
    base_parts()["tokenizer"].save_pretrained("siglip")
    Dinov2Model(Dinov2Config(**VISION)).save_pretrained("dino")
    write_classifier("i3d.onnx", 224, 400)
    write_classifier("c3d.onnx", 112, 101)
    arguments = [
        "evaluate",
        checkpoint,
        "--reference",
        clip_folder,
        "--frames",
        32,
        "--count",
        2,
        "--dino",
        "dino",
        "--clip",
        "clip",
        "--siglip",
        "siglip",
    ]
    gridvid(*arguments, "--i3d", "i3d.onnx", "--c3d", "c3d.onnx")
    results = json.loads(Path("evaluation/results.json").read_text())
    assert (
        not results["not_run"]
        and {"fvd", "block_fvd_16", "clipsim", "fine_perceptual_minterpolate"} <= results["scores"].keys()
    )
    drawn = {file: file.stat().st_mtime_ns for file in Path("evaluation").rglob("*.mp4")}
    assert "Block-FVD: no i3d" in gridvid(*arguments)
    assert drawn == {file: file.stat().st_mtime_ns for file in Path("evaluation").rglob("*.mp4")}
    write_classifier("other.onnx", 224, 600)
    assert "600 logits, not 400" in gridvid(*arguments, "--i3d", "other.onnx", fails=True)


def test_block_fvd_averages_over_places_and_names_short_references():
    """Two sets that hold the same blocks in opposite orders. Pooled, their distance would be 0."""
    generator, drawn, real = torch.Generator().manual_seed(0), Totals(), Totals()
    for _ in range(20):
        block = torch.randn(1, 4, generator=generator)
        drawn.add(Scored({}, {"blocks": torch.cat([block, block + 1, block + 3])}))
        real.add(Scored({}, {"blocks": torch.cat([block + 3, block + 1, block])}))
    real.add(Scored({}, {}))
    summary = drawn.summary(Networks(i3d=object()), real)
    assert (summary.scores["fvd"], summary.scores["block_fvd_16"]) == pytest.approx((36, 24), abs=1e-3)
    assert "FVD leaves out 1 of 21 references, which are under 16 frames." in summary.notes


def test_siglip_finds_each_real_clips_caption(shared):
    networks = Networks.load({"clip": "none", "dino": "none"}, torch.device("cpu"))
    if not networks.siglip:
        skip_outside_ci(networks.missing["siglip"])
    clips, right, wrong = list(islice(find_clips(shared / "clips"), 3)), Totals(), Totals()
    scored = [score_video(islice(clip.read(12), 3), clip.caption, networks) for clip in clips]
    for own, other in zip(scored, scored[1:] + scored[:1], strict=True):
        right.add(own)
        wrong.add(Scored({}, {**own.features, "caption": other.features["caption"]}))
    assert right.own_scores(wrong)["nearest_own_caption"] == 1 and wrong.own_scores(right)["nearest_own_caption"] == 0
    assert right.own_scores(wrong)["nearest_by_chance"] == 1 / 3


@pytest.mark.parametrize("fill", [cross_fade, minterpolate])
@pytest.mark.parametrize("factor", [2, 3])
def test_baselines_keep_the_given_frames(fill, factor):
    given = moving_square(3, (49, 33))
    filled = fill(given, factor)
    assert len(filled) == 2 * factor + 1 and filled[::factor] == given


def test_the_papers_protocols():
    classes = [str(number) for number in range(101)]
    assert (
        len(PROTOCOLS["ucf-101-fvd"].expand(classes)) == 2048
        and PROTOCOLS["ucf-101-is"].expand(classes).count("7") == 20
    )
    with pytest.raises(ValueError, match="2,990"):
        PROTOCOLS["msr-vtt"].expand(classes)


def test_the_pages_keep_captions_as_text_and_save_answers(gridvid, browser, tmp_path):
    caption = '</script><img src=x onerror="document.title=1"> & more'
    for folder, count in (("ours", 12), ("theirs", 24)):
        write_video(moving_square(count), tmp_path / folder / "a.webm").with_suffix(".txt").write_text(caption)
    gridvid("evaluate", "ours", *NO_NETWORKS)
    gridvid("evaluate", "ours", "--against", "theirs")
    page = browser.new_page()
    for name in ("report.html", "compare.html"):
        page.goto((tmp_path / "evaluation" / name).as_uri())
        page.locator("video").first.scroll_into_view_if_needed()
        page.wait_for_function("document.querySelector('video').currentTime > 0")
        assert caption in page.inner_text("body") and "ours" not in page.locator("video").first.get_attribute("src")
    left = "ours" if page.evaluate("document.querySelector('video').duration") < 1.5 else "theirs"
    page.get_by_label("A", exact=True).first.check()
    page.reload()
    with page.expect_download() as download:
        page.click("#save")
    answers = json.loads(download.value.path().read_text())["answers"]
    assert answers == [{"caption": caption, "question": "text_matching", "winner": left}]
