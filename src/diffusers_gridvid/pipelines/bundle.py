"""Joins `grid/` and `pipelines/` into the one file that a checkpoint carries.

diffusers cannot load sub-packages from a repo, and two repos' files of one name share one module. So the file is
flat, and named after its content.
"""

import ast
import hashlib
import re
from graphlib import TopologicalSorter
from pathlib import Path

_BUNDLE_NAME = re.compile(r"gridvid_[0-9a-f]{12}")
_CARRIED = ("grid/[!_]*", "media/images", "media/cuts", "engine/[!_]*", "pipelines/[!_]*")


def join_modules(files: list[Path]) -> str:
    """One module that does what `files` do, each after those it imports."""
    bodies, imports, futures, owners = {}, {}, set(), dict[str, Path]()
    for file in files:
        source = file.read_text(encoding="utf-8")
        lines, tree = source.splitlines(keepends=True), ast.parse(source)
        imports[file] = list[Path]()
        for node in ast.walk(tree):
            if not isinstance(node, ast.ImportFrom) or not (node.level or node.module == "__future__"):
                continue
            if node not in tree.body or not node.module or any(name.asname for name in node.names):
                raise ValueError(f"{file.name}, line {node.lineno}: a bundle takes only plain, top-level imports.")
            if node.level:
                imports[file].append(file.parents[node.level - 1] / f"{node.module.replace('.', '/')}.py")
                if imports[file][-1] not in files:
                    raise ValueError(f"{file.name} imports {node.module}, which a checkpoint does not carry.")
            else:
                futures.add(ast.unparse(node) + "\n")
            for number in range(node.lineno - 1, node.end_lineno or node.lineno):
                lines[number] = ""
        for name in _defined_names(tree):
            if owners.setdefault(name, file) != file:
                raise ValueError(f"{name} is defined in both {owners[name].name} and {file.name}.")
        bodies[file] = f"\n\n# {'=' * 20} {file.parent.name}/{file.name} {'=' * 20}\n{''.join(lines)}"
    header = "# diffusers-gridvid (Apache-2.0): its inference modules, joined when this checkpoint was saved.\n"
    return "".join([header, *sorted(futures), *map(bodies.__getitem__, TopologicalSorter(imports).static_order())])


def _defined_names(tree: ast.Module) -> list[str]:
    names = []
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names += [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return names


def write_bundle(folder: Path, class_name: str) -> str:
    """Write the bundle and `pipeline.py`, remove older bundles, and return the bundle's module name."""
    here = Path(__file__)
    if _BUNDLE_NAME.fullmatch(here.stem):
        source = here.read_text(encoding="utf-8")
    else:
        source = join_modules(sorted(file for part in _CARRIED for file in here.parents[1].glob(f"{part}.py")))
    name = f"gridvid_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    (folder / f"{name}.py").write_text(source, encoding="utf-8")
    # With `custom_pipeline`, diffusers wants a file that shows exactly one pipeline class.
    (folder / "pipeline.py").write_text(f"from .{name} import {class_name}  # noqa: F401\n", encoding="utf-8")
    for file in folder.glob("gridvid_*.py"):
        if _BUNDLE_NAME.fullmatch(file.stem) and file.stem != name:
            file.unlink()
    return name
