"""The manual's commands, run as written, and the structure that it promises.

Blocks marked ``sh`` and ``python`` are run. Those marked ``bash`` need data that we lack, and are
only parsed.
"""

import ast
import re
import shlex
import shutil
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pandas as pd
import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image, ImageOps

from fiqa_lab import config
from fiqa_lab.config import grid
from fiqa_lab.config.overrides import prepared
from fiqa_lab.nets.engine import to_onnx

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *PROJECT.glob("docs/*.md"), *PROJECT.glob("checkpoints/*.md")]
FLOW = """core formats components metrics nets store data detectors recognizers scorers pipeline
models studies report papers builder commands"""
CONFIG = {"hydra", "omegaconf", "fiqa_lab.config"}


@pytest.fixture
def users_files(people, parts):
    shutil.copytree(people, "people")
    shutil.copytree(people / "p0", "photos")
    rows = [(f"people/p{p}/{n}.png", p, "fm"[p % 2]) for p in range(9) for n in range(4)]
    faces = pd.DataFrame(rows, columns=["image", "identity", "sex"])
    faces.assign(split=["train"] * 24 + ["test"] * 12).to_csv("faces.csv", index=False)
    for path in Path("people").glob("*/*.png"):
        (copy := Path("visitors", *path.parts[1:])).parent.mkdir(parents=True, exist_ok=True)
        ImageOps.mirror(Image.open(path)).save(copy)
    Path("comparisons.csv").write_text("a,b,mated,similarity\nx,y,1,.9\nx,z,0,.4\nz,w,1,.3\n")
    Path("quality.csv").write_text("image,theirs\nx,1\ny,2\nz,0\nw,3\n")
    backbone, names = parts().recognizer("tiny").network.backbone, {"input_names": ["x"]}
    graph = to_onnx(backbone, torch.rand(2, 3, 112, 112), **names, dynamic_axes={"x": {0: "n"}})
    Path("mine.onnx").write_bytes(graph)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_commands_and_links(page, users_files, run, monkeypatch, tmp_path):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    monkeypatch.syspath_prepend(tmp_path)
    for language, file, block in re.findall(r"```(\w+)(?: file=(\S+))?\n(.*?)```", text, re.DOTALL):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(block)
        elif language == "python":
            exec(block, {})
        for name, value in re.findall(r"(FIQA_LAB_CONF)=(\S+)", block):
            monkeypatch.setenv(name, value)
        for line in re.findall(r"python -m fiqa_lab (.*)", block):
            command, *words = shlex.split(line, comments=True)
            if language == "bash" and command in ("grid", "serve"):
                continue
            if language == "bash" and (lists := grid.from_words(command, words, False)):
                words = grid.jobs(command, lists)[0].words
            if language == "bash":
                config.compose(
                    command,
                    prepared([w for w in words if ("," not in w or "[" in w) and w[0] != "-"]),
                )
                continue
            if command in ("eval", "train", "calibrate") and "recognizer=" not in line:
                words.append("recognizer=tiny")  # in place of the download of ArcFace
            printed = run(command, *words)
            assert re.search(
                "Report: |Wrote |Use it with|To examine it|Apply it with| MB |scorer=|Jobs: ",
                printed,
            )


def test_the_demo_runs_with_nothing_and_says_what_it_is(run):
    for command in ("eval", "train"):
        assert "prove nothing" in " ".join(run(command, f"out={command}").split())
    summary = pd.read_csv("eval/summary.csv").query("limit == 0.2")
    assert set(summary["attribute"]) == {"all", "condition"}
    assert summary.query("group == 'all'").set_index("scorer").at["swift", "auc_n"] < 1
    assert "exempt" in run(
        "eval", "scorer=sdd", "scorer.sdd.weights=train/model.ckpt", "erc.resamples=0"
    )


@pytest.mark.parametrize("group", ["scorer", "recognizer", "dataset", "model"])
def test_every_name_is_in_the_manual(group):
    manual = "".join(page.read_text() for page in PAGES)
    assert not [name for name in config.choices(group) if f"`{name}`" not in manual]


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
