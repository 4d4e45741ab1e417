import json
import shutil

import numpy as np
import pytest
from miniatures import grid_pipeline, seeded

from diffusers_gridvid import GridText2VideoPipeline
from diffusers_gridvid.pipelines.bundle import join_modules

WITHOUT_THE_PACKAGE = """
import numpy as np, torch
from diffusers import DiffusionPipeline

def load(folder, **options):
    return DiffusionPipeline.from_pretrained(folder, trust_remote_code=True, **options)

def draw(pipe):
    return pipe("a cat", 4, generator=torch.Generator().manual_seed(0), output_type="np").frames

expected = np.load("expected.npy")
pipes = [load("one"), *(load("one", custom_pipeline=name) for name in ("one", "pipeline", "one/pipeline.py"))]
other = load("other", custom_pipeline="other")
pipes[0].save_pretrained("again")
for pipe in [*pipes, load("again")]:
    assert np.allclose(draw(pipe), expected, atol=1e-3)
assert [pipe.stream.__globals__["MAX_HELD_FRAMES"] for pipe in (pipes[1], other)] == [100_000, 7]
assert load("xl", custom_pipeline="xl")("a cat", 2).frames[0][1].size == (32, 32)
assert load("stock", custom_pipeline="one")("a cat", 1, num_inference_steps=2).frames[0][0].size == (64, 64)
"""


def test_a_saved_checkpoint_runs_without_the_package_beside_another_version(checkpoint, stock_folder, tmp_path, python):
    for source, name in ((checkpoint, "one"), (checkpoint, "other"), (stock_folder, "stock")):
        shutil.copytree(source, tmp_path / name)
    (bundle,) = (tmp_path / "other").glob("gridvid_*.py")
    for file in (bundle, bundle.with_name("pipeline.py"), bundle.with_name("model_index.json")):
        file.write_text(file.read_text().replace("= 100_000", "= 7").replace(bundle.stem, "gridvid_000000000000"))
    bundle.rename(bundle.with_stem("gridvid_000000000000"))
    grid_pipeline(xl=True).save_pretrained(tmp_path / "xl")
    np.save(tmp_path / "expected.npy", grid_pipeline()("a cat", 4, generator=seeded(), output_type="np").frames)
    python(WITHOUT_THE_PACKAGE)
    assert [file.name for file in (tmp_path / "again").glob("gridvid_*.py")] == [
        next(checkpoint.glob("gridvid_*")).name
    ]


def test_saving_again_removes_old_code_and_local_paths(checkpoint, tmp_path):
    (tmp_path / "gridvid_0123456789ab.py").touch()
    GridText2VideoPipeline.from_pretrained(checkpoint).save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("gridvid_*.py"))) == 1
    assert not any(str(checkpoint) in file.read_text() for file in tmp_path.rglob("*.json"))


def test_a_newer_format_is_refused(checkpoint, tmp_path):
    index = shutil.copytree(checkpoint, tmp_path / "copy") / "model_index.json"
    config = json.loads(index.read_text())
    config["grid_config"]["format"] += 1
    index.write_text(json.dumps(config))
    with pytest.raises(ValueError, match="newer"):
        GridText2VideoPipeline.from_pretrained(index.parent)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def x(): ...", "defined in both"),
        ("from .a import x as y", "plain, top-level"),
        ("def f():\n    from .a import x", "plain, top-level"),
        ("from .c import x", "does not carry"),
    ],
)
def test_the_bundler_refuses_what_would_break(source, message, tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    (tmp_path / "b.py").write_text(source)
    with pytest.raises(ValueError, match=message):
        join_modules(sorted(tmp_path.glob("*.py")))


def test_the_bundler_orders_modules(tmp_path):
    (tmp_path / "a.py").write_text("from .b import (\n    x,\n)\ny = x + 1\n")
    (tmp_path / "b.py").write_text("x = 1\n")
    names = {}
    exec(join_modules(sorted(tmp_path.glob("*.py"))), names)
    assert names["y"] == 2
