"""Checks what a newcomer sees first: the demo's page, and what it prints."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fiqa_lab import config
from fiqa_lab.builder.records import has_default_settings
from fiqa_lab.core.reasons import REASONS
from fiqa_lab.report import faces
from fiqa_lab.report.demo import demo_notice, print_next_step
from fiqa_lab.report.page import write_report
from fiqa_lab.report.study_report import study_answer
from fiqa_lab.studies.privacy.sharing import for_sharing
from fiqa_lab.studies.results import Results
from tests.test_browser import page  # noqa: F401

NOTICE = "This is a demo on a few faces: 160 images of 10 people, under simulated conditions."
#: Lists the words, in the demo's opening and under any face, that take more than one line or that
#: stick out of their figure or of the screen.
BROKEN_WORDS = """() => {
  const broken = [];
  for (const part of document.querySelectorAll('#demo, .faces')) {
    const texts = document.createTreeWalker(part, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[^\\s-]+/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      const room = texts.currentNode.parentElement.closest('figure, body').getBoundingClientRect();
      const lines = range.getClientRects();
      if (lines.length > 1 || lines[0].right > room.right + 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


def one_line(text):
    return " ".join(text.split())


def test_the_first_screen_and_the_terminal_give_the_tour(run, people, request):
    printed = run("eval", "out=demo")
    assert one_line(printed).startswith(NOTICE)
    assert len(printed.splitlines()) < 20 and printed.isascii()
    assert not re.search("FMR|FNMR|AUC|Note:|tested|significant", printed)
    summary = pd.read_csv("demo/summary.csv").query("limit == 0.2 and attribute == 'all'")
    assert summary.set_index("scorer").at["swift", "auc_n"] < 1

    page = request.getfixturevalue("page")  # noqa: F811 (skips the rest without a browser)
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(Path("demo/report.html").resolve().as_uri())
    opening = page.locator("#demo")
    box = opening.bounding_box()
    assert box["y"] < 50 and box["y"] + box["height"] <= 800 and NOTICE in opening.inner_text()

    # The faces have the table's scores, in order, and each is blamed for the fault that it has.
    scores = pd.read_csv("demo/scores.csv").query("scorer == 'swift'").set_index("image")["score"]
    visible = {"dark": "too dark", "blurred": "blurred", "distant": "little detail"}
    seen = []
    for figure in opening.locator("figure").all():
        name = figure.locator("img").get_attribute("alt")
        person, condition = re.fullmatch(r"person_(\d)/(\w+)_\d", name).groups()
        score, *reasons = figure.inner_text().strip().splitlines()
        assert int(person) < 3  # the photographs in the public domain
        assert float(score.replace("−", "-")) == pytest.approx(scores[name], abs=0.0051)
        if condition == "clean":
            assert reasons[0] == ("head turned" if person == "2" else "no fault found")
        else:
            assert visible[condition] in reasons
        seen.append(scores[name])
    assert len(seen) == 8 and seen == sorted(seen, reverse=True)

    # The sentence reads the curve's table, and is the same in both places.
    curve = pd.read_csv("demo/erc.csv").query("scorer == 'swift' and attribute == 'all'")
    rates = [100 * curve["fnmr"][curve["discard"] <= share].iloc[-1] for share in (0, 0.2, 0.4)]
    sentence = opening.locator(".curve p").inner_text()
    numbers = [float(number) for number in re.findall(r"([\d.]+)%", sentence)]
    assert numbers == pytest.approx([rates[0], rates[1], 20, rates[2], 40], abs=0.051)
    assert sentence in one_line(printed)

    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate(BROKEN_WORDS) == []
    order = [".notice", ".faces", ".curve p", ".curve img", "pre"]
    tops = [opening.locator(part).bounding_box()["y"] for part in order]
    assert tops == sorted(tops)

    # Both end with one command, which works.
    _, *words = shlex.split(printed.splitlines()[-1])
    assert opening.inner_text().strip().endswith(" ".join(words))
    assert words[:2] == ["-m", "fiqa_lab"]
    shutil.copytree(people / "p0", "photos")
    assert "4 ok" in run(*words[2:])


def test_another_study_says_that_it_is_a_demo_and_gives_its_own_answer(run, mlflow):
    printed = one_line(run("eval", "scorer=norm", "groups=[]", "erc.resamples=0", "out=own"))
    results = Results.load(Path("own"))
    Path("copy").mkdir()
    write_report(for_sharing(results), Path("copy"), {}, None)  # as a server gets it
    assert printed.startswith(NOTICE) and "AUC_N" in printed
    for folder in ("own", "copy"):
        body = Path(folder, "report.html").read_text().partition("<body>")[2]
        assert one_line(re.sub("<.*?>", "", body)).startswith(NOTICE)
        assert 'id="answer"' in body and "best to worst" not in body
        assert "no fault found" not in body  # no scorer looked for any
    answer = study_answer(results)
    assert answer.subject in printed and all(heading in printed for heading in answer.sections)
    (parent,) = [run for run in mlflow.runs() if "mlflow.parentRunId" not in run.data.tags]
    assert parent.data.tags["mlflow.note.content"].startswith(NOTICE)


def test_a_demo_that_an_earlier_release_stored_is_known_as_one():
    folder = Path(shutil.copytree(Path(__file__).parent / "formats/4/study", "stored"))
    assert demo_notice(Results.load(folder)) == ""
    content = json.loads((folder / "study.json").read_text())
    content["about"]["settings"]["dataset.name"] = "demo"
    (folder / "study.json").write_text(json.dumps(content))
    assert demo_notice(Results.load(folder)).startswith("This is a demo")


@pytest.mark.parametrize(
    "words, is_default",
    [
        ("out=x seed=3 cache=false mlflow.experiment=y dataset=demo recognizer=tiny", True),
        ("experiment=bias recognizer=tiny", False),
        ("report.faces=false", False),
        ("scorer.serfiq.rate=0.1", False),
        ("dataset.max_images=50", False),
    ],
)
def test_only_a_run_that_asks_nothing_gets_the_tour(words, is_default):
    assert has_default_settings("eval", config.compose("eval", words.split())) == is_default


def test_the_next_command_works_without_activating_the_environment(monkeypatch, tmp_path, capsys):
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.touch(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    for path, typed in ((tmp_path, ".venv/bin/python"), (python.parent, "python")):
        monkeypatch.setenv("PATH", str(path))
        print_next_step()
        assert capsys.readouterr().out.splitlines()[-1].split()[0] == typed


@pytest.mark.parametrize(
    "scores, written",
    [
        ([0.256, -6.85], ["0.26", "−6.85"]),
        ([0.99993, 0.99921], ["0.999930", "0.999210"]),
        ([2410.7, 980.2], ["2411", "980"]),
        ([3e-12, 1e-12], ["3e-12", "1e-12"]),
        ([0.5, 0.5], ["0.5", "0.5"]),
    ],
)
def test_faces_get_scores_that_differ_and_reasons_in_plain_words(scores, written):
    rows = pd.DataFrame({"image": ["a", "b"], "score": scores, "reasons": ["", "pose;own_fault"]})
    portraits = faces.portraits_of(rows, np.zeros((2, 8, 8, 3), np.uint8))
    assert [portrait.score for portrait in portraits] == written
    assert portraits[0].reasons == ["no fault found"]
    assert portraits[1].reasons == ["head turned", "own fault"]
    assert set(faces.REASON_WORDS) >= set(REASONS)
