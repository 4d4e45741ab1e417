"""Copies a finished sprite run into the repository: python tools/ship_starter.py RUN [NOTE ...]

If the run built a still-image base, that replaces still_base/.

The UNets and the VAE are stored in float16, to fit the package. The text encoder stays in float32, because that is
the only way for a load with no `dtype` to give every component the same one.
"""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import torch
from diffusers import StableDiffusionPipeline

from diffusers_gridvid import STARTER, GridText2VideoPipeline
from diffusers_gridvid.hub.facts import Facts

ROOT, RUN = Path(__file__).parents[1], Path(sys.argv[1])
PROMPTS = [
    "a fox moving left in the snow",
    "a crab bouncing underwater",
    "a butterfly growing in a meadow",
    "a rocket moving up at night",
    "a pizza shrinking at sunset",
    "a turtle moving right in the desert",
]


def store(pipeline, source, target):
    pipe = pipeline.from_pretrained(source, dtype=torch.float32)
    for name, part in pipe.components.items():
        if name.endswith(("unet", "vae")) and part is not None:
            part.half()
    shutil.rmtree(target, ignore_errors=True)
    pipe.save_pretrained(target)
    for code in target.glob("*.py"):  # The package is the code here.
        code.unlink()
    for file in target.rglob("*.json"):
        config = {
            key: value for key, value in json.loads(file.read_bytes()).items() if not key.endswith("name_or_path")
        }
        if file.name == "model_index.json":
            config["_class_name"] = pipeline.__name__
        file.write_text(json.dumps(config, indent=2) + "\n")


facts = Facts.load(RUN)
store(GridText2VideoPipeline, RUN, Path(STARTER))
if (RUN / "training" / "base").exists():
    store(StableDiffusionPipeline, RUN / "training" / "base", ROOT / "still_base")
data = f"{facts.data} (by Google, under the SIL Open Font License 1.1)"
replace(facts, data=data, prompts=PROMPTS, licence="apache-2.0", notes=[*facts.notes, *sys.argv[2:]]).save(
    Path(STARTER)
)
