"""Joins the inference modules, and the warp network's weights, into the one file that a checkpoint carries.

diffusers cannot load sub-packages from a repo, and two repos' files of one name share one module. So the file is
flat, and named after its content. For `custom_pipeline` it fetches nothing but code, so the weights are inside too.
"""

import ast
import base64
import hashlib
import json
import re
from collections.abc import Iterator
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import safetensors.torch

from ..engine.warp import WarpModel

_BUNDLE_NAME = re.compile(r"gridvid_[0-9a-f]{12}")
_WARP_BANNER = "\n\n# The warp network: its config, and its safetensors file in base64.\n"
_carried_warp: tuple[str, str] | None = None
"""A bundle sets this on its last line."""


def default_warp() -> WarpModel:
    """The one that ships in the package or, in a bundle, the one that its checkpoint was saved with."""
    if _carried_warp is None:
        return WarpModel.from_pretrained(Path(__file__).parents[1] / "warp", use_safetensors=True)
    config, weights = _carried_warp
    model = WarpModel.from_config(json.loads(config))
    model.load_state_dict(safetensors.torch.load(base64.b64decode(weights)))
    return model.eval()


def write_bundle(folder: Path, class_name: str, warp: WarpModel | None = None) -> str:
    """Write the bundle and `pipeline.py`, remove older bundles, and return the bundle's module name."""
    source = _own_code()
    if warp is not None:
        config = json.dumps({key: value for key, value in warp.config.items() if key[0] != "_"}, sort_keys=True)
        weights = safetensors.torch.save({name: weight.contiguous() for name, weight in warp.state_dict().items()})
        source += f"{_WARP_BANNER}_carried_warp = {config!r}, {base64.b64encode(weights).decode()!r}\n"
    name = f"gridvid_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    (folder / f"{name}.py").write_text(source, encoding="utf-8")
    # With `custom_pipeline`, diffusers wants a file that shows exactly one pipeline class.
    (folder / "pipeline.py").write_text(f"from .{name} import {class_name}  # noqa: F401\n", encoding="utf-8")
    for file in folder.glob("gridvid_*.py"):
        if _BUNDLE_NAME.fullmatch(file.stem) and file.stem != name:
            file.unlink()
    return name


@cache
def _own_code() -> str:
    here = Path(__file__)
    if _BUNDLE_NAME.fullmatch(here.stem):
        return here.read_text(encoding="utf-8").partition(_WARP_BANNER)[0]
    source = join_modules([here.with_name("sd.py"), here.with_name("sdxl.py")])
    # diffusers asks for every package that starts a line with its import. Only reading a video file needs av.
    return re.sub(r"^( +)(?=(import|from) av\b)", r"\1pass; ", source, flags=re.MULTILINE)


def join_modules(entries: list[Path]) -> str:
    """One module that does what `entries` do, after all the modules that they import relatively."""
    bodies: dict[Path, str] = {}
    imports: dict[Path, list[Path]] = {}
    owners: dict[str, str] = {}
    waiting = list(entries)
    while waiting:
        if (file := waiting.pop(0)) in bodies:
            continue
        source = file.read_text(encoding="utf-8")
        lines, tree, imports[file] = source.splitlines(keepends=True), ast.parse(source), []
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                imports[file].append(_imported_file(file, node, tree))
                for number in range(node.lineno - 1, node.end_lineno or node.lineno):
                    lines[number] = ""
        title = f"{file.parent.name}/{file.name}"
        for name, owner in _bound_names(tree, title):
            if owners.setdefault(name, owner) != owner:
                raise ValueError(f"{name} is defined in both {owners[name]} and {owner}.")
        bodies[file] = f"\n\n# {'=' * 20} {title} {'=' * 20}\n{''.join(lines)}"
        waiting += imports[file]
    header = "# diffusers-gridvid (Apache-2.0): its inference modules, joined when this checkpoint was saved.\n"
    return "".join([header, *(bodies[file] for file in TopologicalSorter(imports).static_order())])


def _imported_file(file: Path, node: ast.ImportFrom, tree: ast.Module) -> Path:
    renamed = any(name.asname not in (None, name.name) for name in node.names)
    if node not in tree.body or not node.module or renamed:
        raise ValueError(f"{file.name}, line {node.lineno}: a bundle takes only plain, top-level imports.")
    imported = file.parents[node.level - 1] / f"{node.module.replace('.', '/')}.py"
    if not imported.exists():
        raise ValueError(f"{file.name} imports {node.module}, which a checkpoint does not carry.")
    return imported


def _bound_names(tree: ast.Module, title: str) -> Iterator[tuple[str, str]]:
    """Each top-level name, and the file or library that it comes from."""
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, title
        elif isinstance(node, ast.TypeAlias):
            yield node.name.id, title
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from ((name.id, title) for name in ast.walk(target) if isinstance(name, ast.Name))
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((name.asname or name.name, str(node.module).partition(".")[0]) for name in node.names)
