"""The manual's commands, run as written, and the structure that it promises.

Blocks marked ``sh`` and ``python`` are run. Those marked ``bash`` need data that we lack, and are
only parsed.
"""

import ast
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from fiqa_lab import config
from fiqa_lab.nets.engine import to_onnx

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *PROJECT.glob("docs/*.md"), *PROJECT.glob("checkpoints/*.md")]
FLOW = "metrics nets store data faces recognizers scorers pipeline models studies report commands"


@pytest.fixture
def users_files(people, parts):
    shutil.copytree(people, "people")
    shutil.copytree(people / "p0", "photos")
    rows = [(f"people/p{p}/{n}.png", p, "fm"[p % 2]) for p in range(9) for n in range(4)]
    faces = pd.DataFrame(rows, columns=["image", "identity", "sex"])
    faces.assign(split=["train"] * 24 + ["test"] * 12).to_csv("faces.csv", index=False)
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
        for variables, line in re.findall(r"^(.*?)\S*python -m fiqa_lab (.*)", block, re.MULTILINE):
            for name, value in re.findall(r"(\w+)=(\S+)", variables):
                monkeypatch.setenv(name, value)
            command, *words = shlex.split(line, comments=True)
            if language == "bash":
                config.compose(
                    command, [config.prepare(w) for w in words if "," not in w and w[0] != "-"]
                )
                continue
            if command in ("eval", "train", "calibrate") and "recognizer=" not in line:
                words.append("recognizer=tiny")  # in place of the download of ArcFace
            printed = run(command, *words)
            assert re.search(
                "Report: |Wrote |Use it with|To examine it|Apply it with| MB |scorer=", printed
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


def test_imports_follow_the_flow():
    order = FLOW.split()
    for rank, folder in enumerate(order):
        for file in (PROJECT / "fiqa_lab" / folder).glob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("fiqa_lab."):
                    assert node.module.split(".")[1] not in order[rank + 1 :], (file, node.module)


def test_the_bundled_models_are_small():
    sizes = {file.stem: file.stat().st_size for file in PROJECT.glob("checkpoints/*.ckpt")}
    assert sizes["swift"] <= 2e6 and sizes["tiny"] <= 3e6
