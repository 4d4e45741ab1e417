"""Checkpoints of format 1, as the first release wrote them, draw the same frames from the same seed.

A stock checkpoint opens on the same frame. Its camera has since learnt to do more for less.
"""

import json
from pathlib import Path

import numpy as np

from diffusers_gridvid import load_pipeline

DRAW = """
import torch
from PIL import ImageOps
from diffusers_gridvid import load_pipeline

def draw(starter):
    def frames(method, *arguments, **options):
        return method(*arguments, generator=torch.Generator().manual_seed(1), output_type="np", **options).frames

    names = {"starter": starter, **{name: name for name in ("fast", "paper", "stock", "xl")}}
    pipes = {name: load_pipeline(folder, device="cpu", dtype=torch.float32) for name, folder in names.items()}
    drawn = {name: frames(pipe, "a fox", 1 if name == "stock" else 4) for name, pipe in pipes.items()}
    clip = pipes["fast"]("a cat", 11, generator=torch.Generator().manual_seed(2)).frames[0]
    drawn["loop"] = frames(pipes["fast"], {0: "a cat", 9: "a dog"}, 35, loop=True, image=clip[0])
    drawn["slow"] = frames(pipes["fast"].interpolate, clip[:3], 4, image_guidance_scale=2, **BY_DIFFUSION)
    drawn["next key"] = frames(pipes["paper"], "a cat", 30, video=(clip * 3)[:28])
    drawn["edit"] = frames(pipes["paper"].edit, clip[:5], editor=ImageOps.invert, **BY_DIFFUSION)
    return drawn
"""
SAVE_AND_DRAW = """
import numpy as np, sys, diffusers_gridvid
from miniatures import grid_pipeline

assert diffusers_gridvid.__file__.startswith(sys.argv[1])
for name in ("fast", "paper", "stock"):
    grid_pipeline(name).save_pretrained(name)
grid_pipeline(xl=True).save_pretrained("xl")
BY_DIFFUSION = {}
np.savez("drawn.npz", **draw("starter"))
"""


def test_format_1_draws_what_the_release_drew(release, python, tmp_path, monkeypatch):
    paths = f"{release / 'src'}:{release / 'tests'}"
    python(DRAW + SAVE_AND_DRAW, release, package=True, PYTHONPATH=paths)
    monkeypatch.chdir(tmp_path)
    names = {"BY_DIFFUSION": {"in_betweens": "diffusion"}}
    exec(DRAW, names)
    then, now = np.load("drawn.npz"), names["draw"](release / "src/diffusers_gridvid/starter")
    assert {name: np.abs(then[name] - now[name]).max() < 1 / 255 for name in then} == dict.fromkeys(now, True)

    load_pipeline("fast").save_pretrained("again")
    formats = [
        json.loads(Path(name, "model_index.json").read_text())["grid_config"]["format"] for name in ("fast", "again")
    ]
    assert formats == [1, 3]
