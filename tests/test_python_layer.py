"""``embed``, ``train``, ``evaluate`` and ``load_study`` against the commands, and the notebook."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient
from PIL import Image

import fiqa_lab
from fiqa_lab import UserError, config
from fiqa_lab.config.keywords import as_overrides
from fiqa_lab.launch.transcript import Transcript
from fiqa_lab.report.wrapping import print_wrapped
from fiqa_lab.store import checkpoint

PROJECT = Path(__file__).parents[1]
FORMATS = PROJECT / "tests/formats"
STORED_STUDIES = sorted(
    str(path.parent.relative_to(FORMATS)) for path in FORMATS.rglob("study.json")
)
CONSTANT_SCORER = """
from fiqa_lab.scorers.random import Random

class Mine(Random):
    def __call__(self, faces):
        return 0 * super().__call__(faces) + {value}
"""


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(PROJECT)}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr[-5000:]
    return done


def test_the_names_are_listed_without_being_imported():
    listed, loaded = python(
        "-c", "import sys, fiqa_lab; print(*dir(fiqa_lab)); print(*sys.modules)"
    ).stdout.splitlines()
    assert {"embed", "erc", "train", "evaluate", "load_study", "score"} <= set(listed.split())
    assert [name for name in listed.split() if not name.startswith("__")] == fiqa_lab.__all__
    heavy = "numpy", "fiqa_lab.api", "fiqa_lab.assessor", "fiqa_lab.core"
    assert not [name for name in loaded.split() if name.startswith(heavy)]
    assert fiqa_lab.__all__ == sorted(fiqa_lab.PUBLIC)
    source = Path(fiqa_lab.__file__).read_text()
    for name, module in fiqa_lab.PUBLIC.items():  # Type checkers read the imports.
        [line] = [line for line in source.splitlines() if f"from fiqa_lab.{module} import" in line]
        assert getattr(fiqa_lab, name).__name__ in line.replace(",", "").split()


def test_keywords_mean_what_the_words_do():
    folder = Path("it's 2024_01, [new]")
    keywords = {
        "dataset": {"name": "folder", "root": folder},
        "scorer": {"norm": {}, "sdd": {"weights": folder / "a.ckpt"}},
        "erc": {"limits": np.array([0.1, 0.5]), "fmr": 1e-5, "convention": ("fixed", "refit")},
        "groups": ["sex*race", "age, stated"],
        "report.faces": False,
        "seed": np.int64(3),
        "out": "study",
    }
    cfg = config.configure("eval", as_overrides([], keywords)).cfg
    assert (cfg.dataset.name, cfg.dataset.root) == ("folder", str(folder))
    assert list(cfg.scorer) == ["norm", "sdd"] and cfg.scorer.sdd.weights == f"{folder}/a.ckpt"
    assert (cfg.erc.limits, cfg.erc.fmr, cfg.seed) == ([0.1, 0.5], 1e-5, 3)
    assert cfg.groups == ["sex*race", "age, stated"] and cfg.report.faces is False


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fiqa_lab.train("people"), "not of the form key=value"),
        (lambda: fiqa_lab.train(seed=range(2)), r"seed=\[0,1\] asks for a grid"),
        (lambda: fiqa_lab.evaluate(dataset=["lfw", "cfp"]), "in a loop"),
        (lambda: fiqa_lab.evaluate(scorer="swiftt"), "Did you mean 'swift'"),
        (lambda: fiqa_lab.evaluate("trainer.num_nodes=2"), "one machine"),
        (lambda: fiqa_lab.embed([b""], scorer="norm"), "takes no scorer"),
        (lambda: fiqa_lab.embed([b""], "trainer.devices=2"), "one device"),
        (lambda: fiqa_lab.embed([b""], recognizer="tiny"), "unreadable"),
        (lambda: fiqa_lab.load_study("nowhere"), "no folder"),
        (lambda: fiqa_lab.load_study(FORMATS / "5"), "demo, shared_copy, study"),
    ],
)
def test_a_mistake_raises_with_its_cause(call, cause):
    with pytest.raises(UserError, match=cause):
        call()


def test_embed_keeps_a_row_for_each_input(people):
    path = people / "p0/0.png"
    pixels = np.array(Image.open(path))
    images = [path, b"no image", np.zeros_like(pixels), pixels[..., ::-1]]
    vectors = fiqa_lab.embed(images, recognizer="tiny", order="bgr")
    table = fiqa_lab.score(images, scorer="norm", recognizer="tiny", order="bgr")
    assert vectors.names == table["image"].tolist()
    assert vectors.status.tolist() == table["status"].tolist()
    assert np.isnan(vectors.embeddings).all(1).tolist() == [False, True, True, False]
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(table["score"], rel=1e-4, nan_ok=True)
    assert "1 unreadable, 1 no_face" in repr(vectors)


def test_evaluate_and_erc_give_the_commands_tables(people, run, capsys):
    shutil.copytree(people, "people")
    shutil.copy("people/p0/0.png", "people/p0/copy.png")
    Path("people/p1/broken.png").write_bytes(b"no image")
    words = ["dataset=folder", "dataset.root=people", "recognizer=tiny", "erc.starting_fnmr=0.6"]
    words += ["erc.resamples=40", "pairs.max_per_identity=3"]
    study = fiqa_lab.evaluate(*words, scorer=["swift"], out=Path("from_python"))
    assert not capsys.readouterr().out
    printed = run("eval", *words, "scorer=swift", "out=from_command")
    of_command = fiqa_lab.load_study("from_command")
    assert list(study.tables) == list(of_command.tables)
    for name, table in study.tables.items():
        pd.testing.assert_frame_equal(table, of_command.tables[name])
    assert str(study.answer) in printed
    again = fiqa_lab.evaluate(*words, scorer="swift", out="from_python", verbose=True)
    assert "done already" in capsys.readouterr().out and again.folder == study.folder

    vectors = fiqa_lab.embed("people", recognizer="tiny", cache=True)
    curve = fiqa_lab.erc(
        embeddings=vectors.embeddings,
        identities=[Path(name).parent.name for name in vectors.names],
        quality=fiqa_lab.score("people", cache=True)["score"],
        starting_fnmr=0.6,
        max_per_identity=3,
        resamples=40,
    )
    row = study.tables["summary"].query("attribute == 'all' and limit == 0.2").iloc[0]
    expected = row[["auc_n", "auc_n_low", "auc_n_high"]].tolist()
    assert [curve.auc_n, *curve.interval] == pytest.approx(expected, nan_ok=True)
    points = study.tables["erc"].query("attribute == 'all'")
    assert curve.table.to_numpy() == pytest.approx(points[curve.table.columns].to_numpy())


def test_a_program_keeps_its_state_and_gets_the_commands_model(people, run, capsys):
    done = python(PROJECT / "tests/callers_program.py", f"people={people}")
    assert not [line for line in done.stdout.splitlines() if "[fiqa_lab][WARNING]" not in line]

    words = ["dataset=folder", f"dataset.root={people}", "dataset.split=train", "recognizer=tiny"]
    words += ["model.epochs=1"]
    printed = run("train", *words, "out=from_command")
    model = fiqa_lab.train(*words, out="from_python")  # It finds the program's model finished.
    ours = checkpoint.read(model.checkpoint)
    theirs = checkpoint.read(Path("from_command/model.ckpt"))
    torch.testing.assert_close(ours["state_dict"], theirs["state_dict"])
    assert ours["reference"] == theirs["reference"]  # the held-out faces' scores
    assert f"auc_n: {model.metrics['auc_n']:.3f}".replace("nan", "undefined") in printed
    assert model.notes and all(note in done.stdout for note in model.notes)
    assert fiqa_lab.score(people / "p8", *model.overrides)["score"].notna().all()


def test_several_devices_run_in_a_process_of_their_own(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)
    with pytest.raises(UserError, match="^dataset.root.*nowhere"):
        fiqa_lab.evaluate(
            dataset={"name": "folder", "root": "nowhere"},
            recognizer="tiny",
            trainer={"devices": 2, "accelerator": "cpu"},
        )


def test_a_notebooks_class_is_never_served_from_an_earlier_edit(monkeypatch):
    ran = []
    monkeypatch.setattr("fiqa_lab.launch.from_python.carry_out", ran.append)
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    for target in ("mine.Scorer", "__main__.Scorer"):
        with pytest.raises(UserError, match="no folder"):
            fiqa_lab.evaluate(scorer={"norm": {"_target_": target}})
    assert [(run.options.cache, run.options.reuse) for run in ran] == [(True, True), (False, False)]


def test_score_follows_the_edits_of_a_notebooks_class(monkeypatch):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    settings = ["scorer=random", "scorer.random._target_=__main__.Mine", "aligner=none"]
    for value in (1, 2):
        exec(CONSTANT_SCORER.format(value=value), vars(notebook))
        table = fiqa_lab.score(np.zeros((112, 112, 3), np.uint8), *settings, cache=True)
        assert table["score"].tolist() == [value]


def test_the_users_own_printing_shows_and_the_notes_are_kept(capsys, monkeypatch):
    transcript = Transcript(sys.stdout, verbose=False)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", transcript)
        print_wrapped("word " * 50, "Note: ")
        print_wrapped("Epoch 1")
        print("Note: mine")
    assert capsys.readouterr().out == "Note: mine\n"
    assert transcript.notes() == [" ".join(["word"] * 50)]


@pytest.mark.parametrize("name", STORED_STUDIES)
def test_every_stored_study_opens(name):
    study = fiqa_lab.load_study(FORMATS / name)
    stored = pd.read_csv(FORMATS / name / "summary.csv")
    assert study.tables["summary"]["auc_n"].tolist() == pytest.approx(stored["auc_n"], nan_ok=True)
    study.tables["summary"].drop(columns="auc_n", inplace=True)  # The answer does not mind.
    assert study.answer.subject and study.answer.subject.split()[0] in str(study.answer)
    assert str(study.folder.name) in repr(study) and "<p>" in study._repr_html_()


def test_the_notebook_runs(mlflow, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(PROJECT / "examples/first_study.ipynb", nbformat.NO_CONVERT)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    NotebookClient(notebook, timeout=600).execute()
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert any("image/png" in data for data in shown)
    assert any("AUC_N" in data.get("text/html", "") for data in shown)
