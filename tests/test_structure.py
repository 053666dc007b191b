"""The structure that docs/architecture.md promises."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = Path(__file__).parents[1]
FLOW = """core formats components metrics nets store data detectors recognizers scorers pipeline
models studies report papers builder commands"""
CONFIG = {"hydra", "omegaconf", "fiqa_lab.config"}


def imports(folder):
    for file in (PROJECT / "fiqa_lab" / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, [*node.module.split("."), a.name]) for a in node.names)


def test_imports_follow_the_flow_and_config_stops_at_the_builder():
    order = FLOW.split()
    for rank, folder in enumerate(order):
        for file, (top, *below) in imports(folder):
            if (file.name, below) == ("assessor.py", ["formats", "bundle"]):  # Assessor.load
                continue
            module = f"{top}.{below[0]}" if top == "fiqa_lab" and below else top
            assert module.removeprefix("fiqa_lab.") not in order[rank + 1 :], (file, module)
            is_options = below[:2] == ["config", "options"]
            assert folder in ("builder", "commands") or is_options or module not in CONFIG, (
                file,
                module,
            )


def test_whatever_is_imported_is_declared():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    providers = packages_distributions()
    for file, (top, *_) in imports(""):
        if top not in (*sys.stdlib_module_names, "fiqa_lab"):
            assert declared & set(map(canonicalize_name, providers[top])), (file, top)
    assert "scikit-image" in declared  # the demo reads its photographs


def test_the_bundled_models_are_small():
    sizes = {file.stem: file.stat().st_size for file in PROJECT.glob("checkpoints/*.ckpt")}
    assert sizes["swift"] <= 2e6 and sizes["tiny"] <= 3e6
