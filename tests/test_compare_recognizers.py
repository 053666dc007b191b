"""Which recogniser each row of ``compare``'s table is said to read or to be trained with."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from fiqa_lab.config.catalogue import published_checksums
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.core.provenance.run_record import Recipe, RunRecord
from fiqa_lab.papers.layout import TableLayout
from fiqa_lab.papers.plain_text import markdown_table
from fiqa_lab.store.files import packaged_folder
from tests.made_up_studies import study
from tests.test_compare_marks import layout_of

SAMPLES = Path(__file__).parent / "formats"
SWIFT = sha256(packaged_folder("checkpoints") / "swift.ckpt")
FIRST = "1" * 64
SECOND = "2" * 64


def rows_of(run, *words):
    printed = run("compare", "overwrite=true", *words)
    table = pd.read_csv("comparison/table.csv").fillna("").query("dataset != 'mean'")
    return printed, {
        row.scorer: (row.scorer_recognizer, row.same_recognizer) for row in table.itertuples()
    }


def test_real_scorers_in_every_output(run, monkeypatch, tmp_path):
    shutil.copytree(SAMPLES / "inputs", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("fiqa_lab.commands.eval._write_report", lambda *_: None)  # for speed
    shutil.copy(packaged_folder("checkpoints") / "tiny.ckpt", "other.ckpt")
    data = "dataset=folder", "dataset.root=patterns", "aligner=none"
    run(
        *("train", "model=diffiqa_r", *data, "dataset.split=train", "model.epochs=1"),
        *("model.epoch_size=8", "recognizer=tiny", "scorer=norm", "out=m"),
        *("scorer.norm.recognizer=checkpoint", "recognizer.checkpoint.weights=other.ckpt"),
    )
    run(
        *("eval", *data, "dataset.split=test", "recognizer=tiny", "erc.starting_fnmr=0.3"),
        *("erc.resamples=0", "erc.shuffles=0", "scorer=[norm,swift,swift_v1,diffiqa_r,random]"),
        *("scorer.diffiqa_r.weights=m/model.ckpt", "out=s"),
    )
    shutil.rmtree("m")  # the study alone must do
    printed, rows = rows_of(run, "input=s", "names.mobilefacenet=MFN", "names.tiny=Tiny")
    assert rows == {
        "norm": ("reads Tiny", True),
        "swift": ("trained with edgeface, MFN and the scorer lightqnet", False),
        "swift_v1": ("trained with MFN", False),
        "diffiqa_r": ("trained with Tiny", True),  # "checkpoint" has the same weights
        "random": ("", False),
    }
    files = "table.md", "table.tex", "report.html", "figures/erc.svg", "figures/ranking.svg"
    for text in (printed, *(Path("comparison", name).read_text() for name in files)):
        assert "reads Tiny" in text and "trained with MFN" in text
    table, _, legend = Path("comparison/table.md").read_text().partition("Each value")
    assert table.count("§") == 2 and "§ marks" in legend


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_stored_studies(release, run, monkeypatch, tmp_path):
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr("fiqa_lab.papers.score_results.ScoreResults.save_figures", lambda *_: {})
    shutil.copytree(SAMPLES / release, tmp_path, dirs_exist_ok=True)
    expected = {
        "norm": ("reads tiny", True),
        "spread": ("", False),
        "student": ("trained with tiny", True),
    }
    assert rows_of(run, "input=studies")[1] == expected
    shutil.rmtree("models")
    if release == "0.3.0":  # only its checkpoints say
        expected["student"] = ("recogniser unknown", False)
    assert rows_of(run, "input=studies")[1] == expected


def recognizer(name, weights):
    return {f"recognizer.{name}": Fingerprint("recognizer", name, files={"weights": weights})}


def recipe(model="sdd", backbone="recognizer", start=None, teacher=None, teachers_recognizer=None):
    """The recipe of a training with the recogniser onnx, whose weights are ``FIRST``."""
    files = {"start": start} if start else {}
    parts = {"model": Fingerprint("model", model, {"backbone": backbone}, files)}
    parts |= recognizer("onnx", FIRST)
    settings = {"recognizers": ["onnx"], "scorers": []}
    if teacher is not None:
        parts["scorer.t"] = Fingerprint("scorer", "t", files=teacher)
        settings["scorers"] = ["t"]
    if teachers_recognizer:
        parts |= recognizer(teachers_recognizer, SECOND)
        settings["scorer.t.recognizer"] = teachers_recognizer
    return Recipe(RunRecord(parts, "", [], settings), "", "").to_json()


def made_up(column, weights, *, trained=None, kind="utility", file="f" * 64, probe=""):
    """A study of the scorer s, with a recogniser of this name and these weights."""
    stored = study("east", column, {"s": 0.5})
    results = stored.results
    parts = {"scorer.s": Fingerprint("scorer", "s", files={"weights": file} if file else {})}
    parts |= recognizer(probe, SECOND) | recognizer(column, weights)
    results.about["record"] = RunRecord(parts, "east", [], {}).to_json()
    results.about["scorers"]["s"]["recipe"] = trained
    results.kinds["s"] = kind
    results.tables["summary"]["probe"] = probe
    return stored


@pytest.mark.parametrize(
    ("column", "weights", "scorer", "words", "is_marked"),
    [
        ("onnx", FIRST, {"trained": recipe()}, "trained with onnx", True),
        ("onnx", SECOND, {"trained": recipe()}, "trained with another onnx", False),
        ("renamed", FIRST, {"trained": recipe()}, "trained with renamed", True),
        ("b", SECOND, {"trained": recipe()}, "trained with onnx", False),
        (
            *("b", SECOND, {"trained": recipe(teacher={}, teachers_recognizer="b")}),
            *("trained with onnx and b", True),
        ),
        (
            *("mobilefacenet", SECOND, {"trained": recipe(teacher={"weights": SWIFT})}),
            *("trained with onnx, edgeface and mobilefacenet", True),
        ),
        (
            *("b", SECOND, {"trained": recipe(teacher={"weights": "e" * 64}, start="d" * 32)}),
            *("trained with onnx, the scorer t and an earlier checkpoint", False),
        ),
        (
            *("onnx", FIRST, {"trained": recipe("crfiqa", {"name": "iresnet"})}),
            *("trained with a recogniser of its own", False),
        ),
        ("onnx", FIRST, {"trained": recipe("rankiqa", {}), "kind": "perceptual"}, "", False),
        (
            "onnx",
            FIRST,
            {"trained": recipe("rankiqa"), "kind": "perceptual"},
            "trained with onnx",
            True,
        ),
        ("a", FIRST, {}, "recogniser unknown", False),  # weights from elsewhere
        ("a", FIRST, {"file": FIRST}, "reads a", True),  # which are the recogniser's too
        ("a", FIRST, {"kind": "perceptual"}, "", False),
        ("a", FIRST, {"kind": "external", "file": None}, "", False),
        ("a", FIRST, {"probe": "b", "trained": recipe("ddpm", {})}, "reads b", False),
    ],
)
def test_only_what_is_known_is_said(column, weights, scorer, words, is_marked):
    layout = layout_of([made_up(column, weights, **scorer)])
    (row,) = layout.to_frame().itertuples()
    assert (row.scorer_recognizer, row.same_recognizer) == (words, is_marked)
    assert markdown_table(layout, False).count("§") == 2 * is_marked  # in the cell and the legend


@pytest.mark.parametrize(
    ("checksum", "path", "scorer", "words"),
    [
        ("f" * 64, "copy.pb", {}, "published weights; recogniser unknown"),
        ("e" * 64, None, {}, "recogniser unknown"),
        (None, None, {}, "published weights; recogniser unknown"),
        (None, "mine.pth", {}, "recogniser unknown"),
        (None, None, {"trained": recipe()}, "trained with a"),
        (None, None, {"probe": "b"}, "published weights; reads b"),
        (None, None, {"kind": "perceptual"}, "published weights"),
    ],
)
def test_published_weights_are_named_where_the_record_proves_them(checksum, path, scorer, words):
    stored = made_up("a", FIRST, **scorer)
    stored.settings["scorer.s.weights"] = path
    layout = TableLayout(layout_of([stored]).board, {}, {"s": checksum})
    assert layout.sections[0].rows[0].use == words


def test_only_other_peoples_weights_count_as_published():
    published = published_checksums("scorer")
    assert published["lightqnet"].startswith("057b8ea2") and published["sdd"] is None
    assert not {"swift", "pfe", "norm"} & published.keys()


def test_a_scorer_that_follows_the_column_and_one_that_does_not():
    def described(probe_in_a):
        studies = [made_up("a", FIRST, probe=probe_in_a), made_up("b", SECOND, probe="b")]
        (row,) = layout_of(studies).sections[0].rows
        return row.use, ["§" in cell.marks for cell in row.cells[:2]]

    assert described("a") == ("reads each column's recogniser", [True, True])
    assert described("b") == ("reads b", [False, True])
