"""What reaches the user: notes, plug-ins' warnings, and commands to copy."""

import ast
import os
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab.api import scoring
from fiqa_lab.errors import UserError
from fiqa_lab.store.weights import WeightsSource

PLUG_IN = """
import logging, warnings
import numpy as np
from fiqa_lab.scorers.scorer import Scorer

warnings.warn("said on import")

class Talker(Scorer):
    def __init__(self):
        warnings.warn("said when built", stacklevel=2)
        self.notes = ("A note from the start.",)

    def __call__(self, faces):
        warnings.warn("said when scoring", stacklevel=2)
        logging.getLogger(__name__).warning("logged when scoring")
        self.notes = (self.notes[0], "A note from scoring.")
        np.empty(0).sum() / 0.0
        logging.getLogger("timm.models").warning("a dependency logs")
        return faces.pixels.mean((1, 2, 3))
"""
WARNINGS = "said on import", "said when built", "said when scoring", "invalid value encountered"
NOTES = "A note from the start.", "A note from scoring."


@pytest.fixture
def talker(monkeypatch, tmp_path, portraits):
    """A scorer of the user's that warns in every way, and ``face.png``."""
    Path("talker.py").write_text(PLUG_IN)
    Path("conf/scorer").mkdir(parents=True)
    Path("conf/scorer/talker.yaml").write_text(
        "# @package scorer.talker\nabout: Talks\n_target_: talker.Talker\naligner: null\n"
    )
    Image.fromarray(portraits[0]).save("face.png")
    monkeypatch.setenv("FIQA_LAB_CONF", "conf")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("talker", None)


def test_the_command_line_shows_a_plug_ins_words_and_no_others(talker):
    words = [sys.executable, "-m", "fiqa_lab", "score", "input=face.png", "scorer=talker"]
    done = subprocess.run([*words, "cache=false"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = (*WARNINGS, "logged when scoring")
    assert all(text in done.stderr for text in expected)
    lines = [line for line in done.stderr.splitlines() if line and not line.startswith("  ")]
    assert [line for line in lines if not any(text in line for text in expected)] == []
    assert all(note in done.stdout for note in NOTES)


def test_python_shows_a_plug_ins_words_and_no_others(talker, caplog):
    with warnings.catch_warnings(record=True, action="always") as shown:
        fiqa_lab.score("face.png", scorer="talker", cache=True)
    found = {str(warning.message).removesuffix(" in scalar divide") for warning in shown}
    assert found == set(WARNINGS)
    assert set(caplog.messages) - {"a dependency logs"} == {"logged when scoring", *NOTES}


def test_an_assessor_gives_its_scorers_notes(talker, caplog):
    with pytest.warns(Warning):
        fiqa_lab.Assessor.load(scorer="talker")
    assert NOTES[0] in caplog.messages


def test_a_program_that_makes_errors_of_warnings_gets_none_from_dependencies(portraits):
    scoring._LAST.clear()
    with warnings.catch_warnings(action="error"):
        assert fiqa_lab.score(portraits[1], cache=True)["status"].item() == "ok"


def test_every_library_that_is_imported_is_known_as_a_dependency():
    from fiqa_lab.process.dependency_warnings import NOT_THE_USERS

    modules = set()
    for file in Path(fiqa_lab.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    assert {module.partition(".")[0] for module in modules} <= NOT_THE_USERS


def test_score_says_that_a_files_scores_may_run_the_other_way(run, people):
    Path("theirs.csv").write_text("image,brisque\n0.png,30\n1.png,40\n9.png,50\n")
    words = f"input={people / 'p0'}", "scorer=file", "scorer.file.path=theirs.csv"
    printed = " ".join(run("score", *words).split())
    assert "lower_is_better=[brisque]" in printed and "match no image in use: 1" in printed


def as_the_shell_splits(command):
    """The words after ``python -m fiqa_lab``, from a real shell."""
    arguments = command.partition("python -m fiqa_lab")[2]
    output = subprocess.check_output(f"printf '%s\\n' {arguments}", shell=True, text=True)
    return output.splitlines()


@pytest.mark.skipif(os.name != "posix", reason="quotes are a POSIX shell's")
def test_the_export_that_serve_advises_runs_as_printed(run, refused, people):
    path = "Ann's gates/front door.json"
    run("calibrate", f"input={people / 'p0'}", "target.discard=0.25", f"out={path}")
    run(*as_the_shell_splits(refused("serve", f"calibration={path}").strip()))
    assert fiqa_lab.Assessor.load("gate.zip").describe()["threshold"] is not None


def test_the_advice_to_train_quotes_a_models_name():
    with pytest.raises(UserError) as error:
        WeightsSource(["a.ckpt"], train="Ann's model").check(None, "scorer.mine.weights")
    assert shlex.split(str(error.value).partition("fiqa_lab ")[2]) == ["train", "model=Ann's model"]
