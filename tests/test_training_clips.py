"""Clips as people have them: with no captions, of any shape, between black bars, or too short."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from miniatures import SMALL, VISION, moving_square
from PIL import Image, ImageOps
from transformers import BertTokenizer, BlipConfig, BlipForConditionalGeneration, BlipImageProcessorPil, BlipProcessor

from diffusers_gridvid import load_pipeline, write_video
from diffusers_gridvid.data.clip import Clip
from diffusers_gridvid.data.framing import without_bars
from diffusers_gridvid.data.prepare import prepare
from diffusers_gridvid.data.shots import Span
from diffusers_gridvid.engine.settings import GridConfig
from diffusers_gridvid.hub.facts import Facts


def test_raw_clips_keep_their_shape_and_short_ones_are_named(train):
    wide = [ImageOps.expand(frame, (0, 28)) for frame in moving_square(30, (128, 72))]
    write_video(wide, Path("raw/wide.mp4"))
    write_video(wide[:2], Path("raw/blink.mp4"))
    assert "--caption TEXT" in train(data="raw", fails=True)
    for mode in ("--dry-run", "--only=key"):
        printed = train(mode, "--caption", "my square", "--set", "card_samples=1", data="raw", size=[])
        assert "blink.mp4 is too short" in printed and "wide.mp4 is too short" not in printed
        assert "is shrunk and cropped to its centre to fit 80x48" in printed and "Presets: fast, then small" in printed
    assert load_pipeline("out").grid_config.size == (80, 48)
    assert (Facts.load(Path("out")).prompts, Facts.load(Path("out")).data) == (["my square"], "1 clips from raw")


@pytest.mark.parametrize(
    ("border", "size"),
    [((0, 12), (64, 48)), ((20, 0), (64, 48)), ((0, 12, 0, 0), (64, 60)), (12, (88, 72)), (0, (64, 48))],
    ids=["letterbox", "pillarbox", "night sky", "subject on black", "none"],
)
def test_only_bars_are_cropped(border, size):
    frames = [ImageOps.expand(frame, border) for frame in moving_square(3, (64, 48))]
    fading_in = [Image.new("RGB", frames[0].size), *frames]
    assert {frame.size for frame in without_bars(Clip("a", "a", "", lambda fps: fading_in)).read(12)} == {size}


def test_with_few_clips_their_endings_are_held_back(tmp_path):
    frames = [Image.new("RGB", (8, 8), (level,) * 3) for level in range(150)]
    clips = [Clip("a", "a", "", lambda fps: frames, may_cut=False)]
    data = prepare(lambda: clips, tmp_path, GridConfig(width=8, height=8), None, Accelerator(), keep=28)
    levels = []
    for index in (data.training, data.held_back):
        shot = index.pick(Span(1, 1), random.Random(0))
        levels.append(np.unique(index.read(shot, range(shot.length))).tolist())
    assert levels == [list(range(122)), list(range(122, 150))]


def test_a_captioner_writes_only_the_missing_captions(train):
    torch.manual_seed(0)
    tokenizer = BertTokenizer(vocab={w: i for i, w in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cat"])})
    text = {**SMALL, "vocab_size": 6, "bos_token_id": 2, "sep_token_id": 3, "encoder_hidden_size": 16}
    model = BlipForConditionalGeneration(BlipConfig(text_config=text, vision_config=VISION))
    model.text_decoder.cls.predictions.bias.data[5] = 9
    model.save_pretrained("captioner")
    BlipProcessor(BlipImageProcessorPil(size={"height": 32, "width": 32}), tokenizer).save_pretrained("captioner")
    for name in "ab":
        write_video(moving_square(4), Path(f"raw/{name}.mp4"))
    Path("raw/a.txt").write_text("mine")
    assert "cannot be loaded as an image captioner" in train("--dry-run", "--captioner", "raw", data="raw", fails=True)
    assert "2 usable clips" in train("--dry-run", "--captioner", "captioner", data="raw")
    assert Path("raw/a.txt").read_text() == "mine" and Path("raw/b.txt").read_text().startswith("cat cat")
