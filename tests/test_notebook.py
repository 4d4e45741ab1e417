"""The training notebook, on a miniature base and a mock Hub."""

import json
import re
import shlex
from pathlib import Path

import pytest
from conftest import ROOT
from training_runs import QUICK

from diffusers_gridvid import load_pipeline, read_video
from diffusers_gridvid.hub.facts import Facts

# In a process of its own, since diffusers settles which Hub to ask when it is imported.
HALF_PRECISION = "import torch, diffusers_gridvid; diffusers_gridvid.load_pipeline('owner/whole', dtype=torch.float16)"


@pytest.mark.usefixtures("train")
def test_the_notebook_goes_from_clips_to_a_published_adapter(gridvid, hub, python, clip_folder, stock_folder):
    """Interactive cells install, log in or show a file. They are not run, but that file must be there."""
    names, shown = {}, []
    budget = shlex.join(map(str, [*QUICK, "--lora-rank", 2]))
    for cell in json.loads((ROOT / "examples" / "train.ipynb").read_text())["cells"]:
        source, tags = "".join(cell["source"]), cell["metadata"].get("tags", [])
        if "interactive" in tags:
            shown += [Path(eval(path, names)) for path in re.findall(r'(?:Image|Video)\((f?"[^"]*")', source)]
        elif source.startswith("!gridvid"):
            gridvid(*shlex.split(eval(f"f{source!r}", names))[1:])
        elif cell["cell_type"] == "code":
            exec(source, names)
        if "parameters" in tags:
            names.update(CLIPS=str(clip_folder), BASE=str(stock_folder), REPO="owner/adapter", BUDGET=budget)
    assert len(shown) == 3 and all(map(Path.exists, shown)) and len(list(read_video("video.mp4"))) == 28

    files = hub.repos["owner/adapter"].files
    assert [name for name in files if name.endswith((".safetensors", ".mp4"))] == [
        "adapter.safetensors",
        "samples/0.mp4",
    ]
    assert load_pipeline(stock_folder, adapter="owner/adapter").grid_config == load_pipeline("my-model").grid_config
    assert Facts.load(Path("my-model")).prompts == [names["PROMPT"]]

    gridvid("publish", "my-model", "owner/whole")
    python(HALF_PRECISION, package=True)
    downloaded = Path("home").glob("hub/*whole/snapshots/*/unet/*.safetensors")
    assert [file.name for file in downloaded] == ["diffusion_pytorch_model.fp16.safetensors"]
