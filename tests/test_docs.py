"""The manual's commands, run as written.

Blocks marked ``sh`` and ``python`` are run. Those marked ``bash`` need data that we lack, and are
only parsed.
"""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps

from fiqa_lab import config
from fiqa_lab.config import grid
from fiqa_lab.config.overrides import prepared
from fiqa_lab.nets.engine import to_onnx

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *PROJECT.glob("docs/*.md"), *PROJECT.glob("checkpoints/*.md")]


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
