"""What only the real models can show. They are several gigabytes, so these run only when asked for:

pytest -m "gpu or real_weights"
"""

import pytest
from diffusers import DiffusionPipeline
from miniatures import seeded

from diffusers_gridvid import load_pipeline, read_video, write_video
from diffusers_gridvid.devices import best_device
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.networks import DEFAULT_SOURCES, ClipNetwork
from diffusers_gridvid.evaluation.scoring import as_video

pytestmark = pytest.mark.real_weights
SD, EDITOR = "stable-diffusion-v1-5/stable-diffusion-v1-5", "timbrooks/instruct-pix2pix"
PROMPT = "a photo of a lighthouse by the sea"
SENSELESS = ["random noise", "a blank picture", "abstract coloured blobs", "a photo of a cat on a sofa"]


def reachable(repo):
    try:
        DiffusionPipeline.load_config(repo)
    except OSError:
        pytest.skip(f"{repo} cannot be downloaded")
    return repo


@pytest.fixture(scope="module")
def clip():
    try:
        return ClipNetwork(DEFAULT_SOURCES["clip"], best_device())
    except OSError:
        pytest.skip("CLIP cannot be downloaded")


@pytest.fixture(scope="module")
def lighthouse(clip):
    return load_pipeline(reachable(SD))(PROMPT, 28, camera="zoom in", generator=seeded()).frames[0]


def assert_shows(clip, frames, caption):
    """In every frame, so that a black or senseless in-between fails."""
    video = as_video(list(frames))
    right = clip.similarity(video, caption)
    assert video.std((2, 3)).min() > 0.03 and right.min() > 0.22
    assert all((right > clip.similarity(video, wrong)).all() for wrong in SENSELESS)


def test_a_stock_checkpoint_draws_its_prompt_and_moves(clip, lighthouse):
    assert_shows(clip, lighthouse, PROMPT)
    assert pixels.motion(as_video(lighthouse)) > 0.2


def test_an_edit_follows_its_instruction(clip, lighthouse):
    edited = load_pipeline().edit(lighthouse[:10], "make it night", editor=reachable(EDITOR), generator=seeded())
    assert_shows(clip, edited.frames[0], f"{PROMPT} at night")
    assert as_video(edited.frames[0]).mean() < 0.8 * as_video(lighthouse[:10]).mean()


@pytest.mark.usefixtures("train")
def test_the_default_recipe_leaves_an_adapter_that_draws_its_clip(clip, lighthouse, gridvid):
    write_video(lighthouse, "clips/lighthouse.mp4")
    budget = "--steps", 200, "--batch-size", 4, "--set", "sample_every=200", "--set", "calibration_gaps=2"
    gridvid("train", "clips", "--caption", PROMPT, "--base", SD, "-o", "model", *budget)
    gridvid("generate", PROMPT, "--model", SD, "--adapter", "model", "--seed", 0, "-o", "out.mp4")
    assert_shows(clip, read_video("out.mp4"), PROMPT)
