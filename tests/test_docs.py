"""Checks the manual: its commands work as written, and its links lead somewhere.

What happens to a fenced block depends on the words after its opening backticks:

- ``sh`` and ``python``: the block is run.
- ``bash``: the block needs data or a download that we lack, so its settings are only parsed.
- ``file=NAME`` after the language: the block is saved under that name, for later blocks to use.
- ``text output``: the block shows what the previous command prints, and is compared with that.
"""

import re
import shlex
import shutil
from pathlib import Path

import cv2
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps

from fiqa_lab import config
from fiqa_lab.config import grid
from fiqa_lab.nets.engine import to_onnx

PROJECT = Path(__file__).parents[1]
#: The pages whose commands are run. The experiments' commands take hours, and are left out.
PAGES = [PROJECT / "README.md", *PROJECT.glob("docs/*.md"), *PROJECT.glob("checkpoints/*.md")]
LINKED_PAGES = [*PAGES, PROJECT / "CHANGELOG.md", *PROJECT.glob("experiments/**/*.md")]

OPEN_VIDEO = cv2.VideoCapture
BLOCK = re.compile(r"```(?P<language>\w+) ?(?P<mark>.*)\n(?P<text>(?s:.*?))```")
#: Each command prints one of these when it succeeds.
SUCCESS = "Report: |Wrote |Use it with|To examine it|Apply it with| MB |scorer=|Jobs: "


def page_name(page):
    return page.relative_to(PROJECT).as_posix()


@pytest.fixture
def users_files(people, parts):
    """Makes the files that the manual's commands name, in the test's working folder."""
    shutil.copytree(people, "people")
    shutil.copytree(people / "p0", "photos")
    rows = [(f"people/p{p}/{n}.png", p, "fm"[p % 2]) for p in range(9) for n in range(4)]
    faces = pd.DataFrame(rows, columns=["image", "identity", "sex"])
    faces.assign(split=["train"] * 24 + ["test"] * 12).to_csv("faces.csv", index=False)
    for path in Path("people").glob("*/*.png"):
        copy = Path("visitors", *path.parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        ImageOps.mirror(Image.open(path)).save(copy)
    Path("comparisons.csv").write_text("a,b,mated,similarity\nx,y,1,.9\nx,z,0,.4\nz,w,1,.3\n")
    Path("quality.csv").write_text("image,theirs\nx,1\ny,2\nz,0\nw,3\n")
    backbone = parts().recognizer("tiny").network.backbone
    example = torch.rand(2, 3, 112, 112)
    graph = to_onnx(backbone, example, input_names=["x"], dynamic_axes={"x": {0: "n"}})
    Path("mine.onnx").write_bytes(graph)


def parse_only(command, words):
    """Checks that a command's settings exist, without running it."""
    if command in ("grid", "serve"):  # these take no Hydra overrides
        return
    lists = grid.settings_if_grid(command, config.parse_overrides(words), False)
    if lists:
        words = list(map(str, grid.jobs(command, lists)[0].overrides))
    overrides = []
    for word in words:
        is_sweep = "," in word and "[" not in word
        if not is_sweep and not word.startswith("-"):
            overrides.append(word)
    config.compose(command, overrides)


def wording(text):
    """Returns a text without its numbers and white space, which vary between machines."""
    return re.sub(r"[\d.\s]", "", text)


@pytest.mark.parametrize("page", sorted(PAGES), ids=page_name)
def test_commands(page, users_files, run, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    # The manual's camera plays the numbered photographs, and never opens this machine's.
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: OPEN_VIDEO("photos/%d.png", cv2.CAP_IMAGES))
    printed = ""
    for language, mark, text in BLOCK.findall(page.read_text()):
        if mark == "output":
            for shown in re.split(r"\n|\.\.\.", text):  # three dots stand for what is left out
                assert wording(shown) in wording(printed), shown
            continue
        if mark.startswith("file="):
            file = Path(mark.removeprefix("file="))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        elif language == "python":
            exec(text, {})
        for folder in re.findall(r"FIQA_LAB_CONF=(\S+)", text):
            monkeypatch.setenv("FIQA_LAB_CONF", folder)
        for line in re.findall(r"python -m fiqa_lab (.*)", text):
            command, *words = shlex.split(line, comments=True)
            if language == "bash":
                parse_only(command, words)
                continue
            if command in ("eval", "train", "calibrate") and "recognizer=" not in line:
                words.append("recognizer=tiny")  # in place of the download of ArcFace
            printed = run(command, *words)
            assert re.search(SUCCESS, printed)


def prose(page):
    """Returns a page's text without its fenced blocks."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """Returns the anchors that a git host gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(LINKED_PAGES), ids=page_name)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if anchor and target.is_dir():
            target = target / "README.md"
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_api_reference_has_every_public_name():
    reference = (PROJECT / "docs/site/api.rst").read_text()
    public_names = re.findall(r"`(fiqa_lab\.[\w.]+)", prose(PROJECT / "docs/python.md"))
    documented = re.findall(r"^\.\. auto\w+:: ([\w.]+)", reference, re.MULTILINE)
    assert public_names and not set(public_names) - set(documented)


def test_a_model_may_be_trained_and_measured_on_the_demo(run):
    assert "prove nothing" in " ".join(run("train", "out=train").split())
    assert "exempt" in run(
        "eval", "scorer=sdd", "scorer.sdd.weights=train/model.ckpt", "erc.resamples=0"
    )


@pytest.mark.parametrize("group", ["scorer", "recognizer", "dataset", "model"])
def test_every_name_is_in_the_manual(group):
    manual = "".join(page.read_text() for page in PAGES)
    assert not [name for name in config.choices(group) if f"`{name}`" not in manual]
