"""What users stored at each released format must still open. Never regenerate these samples."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import fiqa_lab
from fiqa_lab.errors import UserError
from fiqa_lab.store.ownership import load_verified_record
from fiqa_lab.studies.privacy.sharing import for_sharing
from fiqa_lab.studies.results import Results

SAMPLES = Path(__file__).parent / "formats/1"


def test_the_manual_lists_the_number_of_every_format():
    words_for = {
        "study.FORMAT": "A study's folder",
        "calibration.FORMAT": "A calibration",
        "bundle.FORMAT": "A bundle",
        "training.FORMAT": "`unfinished/`",
        "training.LABELS_FORMAT": "`labels.json`",
        "mlflow_run.FORMAT": "An MLflow run",
        "checkpoint.FORMAT": "checkpoint",
        "score_table.FORMAT": "A table of scores",
        "folder.FORMAT": "`.fiqa_lab.json`",
        "grid_job.FORMAT": "`.grid.json`",
    }
    package = Path(fiqa_lab.__file__).parent
    manual = (package.parent / "docs/configuration.md").read_text()
    rows = re.findall(r"^\| (.+) \| (\d+) \|$", manual.partition("## Stored formats")[2], re.M)
    numbers = {
        f"{path.stem}.{name}": [number]
        for path in (package / "formats").glob("*.py")
        for name, number in re.findall(r"^(\w*FORMAT) = (\d+)", path.read_text(), re.M)
    }
    listed = {
        constant: [number for text, number in rows if words in text]
        for constant, words in words_for.items()
    }
    assert listed == numbers and len(rows) == len(numbers)


def test_a_study_folder(run, mlflow):
    summary = Results.load(SAMPLES / "study").tables["summary"]
    assert list(summary["auc_n"]) == pytest.approx([1, 0.875])  # the worked example
    run("log", SAMPLES / "study")
    assert mlflow.runs()[0].data.metrics["auc_n/fixed/0.3"] == pytest.approx(0.875)


def test_a_calibration(people):
    table = fiqa_lab.score(people, scorer="random", calibration=SAMPLES / "calibration.json")
    threshold = json.loads((SAMPLES / "calibration.json").read_text())["threshold"]
    assert table["accept"].equals(table["score"] >= threshold) and table["percentile"].notna().all()


@pytest.mark.parametrize("scorer", ["swift", "norm", "serfiq", "faceqan_quick", "grafiqs"])
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_calibrations_scorer_keeps_its_scale_and_its_decisions(version, scorer):
    """A stored threshold means the same only while its scorer gives the scores that it gave."""
    samples = SAMPLES.with_name(version) / "scores"
    stored = pd.read_csv(samples / f"{scorer}.csv")
    now = fiqa_lab.score(
        SAMPLES.parent / "inputs/patterns", calibration=samples / f"{scorer}.json", aligner="none"
    )
    tolerance = 0.02 * stored["score"].std()
    assert list(now["image"]) == list(stored["image"])
    assert list(now["score"]) == pytest.approx(list(stored["score"]), abs=tolerance)

    threshold = json.loads((samples / f"{scorer}.json").read_text())["threshold"]
    is_clear = (stored["score"] - threshold).abs() > tolerance
    assert set(stored["accept"][is_clear]) == {True, False}
    assert now["accept"][is_clear].equals(stored["accept"][is_clear])


def test_a_checkpoint(portraits):
    words = (
        "scorer=diffiqa",
        f"scorer.diffiqa.weights={SAMPLES}/ddpm.ckpt",
        "scorer.diffiqa.repeats=1",
    )
    assert 0.8 < fiqa_lab.score(portraits[0], *words, recognizer="tiny")["score"].item() < 1


def test_a_newer_format_is_named_as_such(refused, people):
    torch.save({"fiqa_lab_format": 99}, "new.ckpt")
    Path("new.json").write_text('{"format": 99}')
    assert "newer" in refused("score", f"input={people}", "scorer.swift.weights=new.ckpt")
    assert "newer" in refused("score", f"input={people}", "calibration=new.json")
    shutil.copy("new.json", "study.json")
    with pytest.raises(UserError, match="newer"):
        Results.load(Path())


def test_format_1_gains_what_format_2_added():
    results = Results.load(SAMPLES / "named_study")
    rows = results.tables["fairness"].query("attribute == 'all' and measure == 'discarded'")
    assert rows["achieved"].equals(rows["value"]) and "Surname8" in results.notes[0]
    assert "Surname" not in " ".join(for_sharing(results).notes)


def test_format_2(run, mlflow, people):
    samples = SAMPLES.with_name("2")
    run("log", samples / "study")
    first = mlflow.get_metric_history(mlflow.runs()[0].info.run_id, "deployed/discarded")[0]
    assert first.value == 0.25  # one of four has no score
    assert "summary.csv" in load_verified_record(samples / "study").files
    table = fiqa_lab.score(people, scorer="random", calibration=samples / "calibration.json")
    threshold = json.loads((samples / "calibration.json").read_text())["threshold"]
    assert table["accept"].equals(table["score"] >= threshold)


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_killed_trainings_folder_is_known(version, refused, people):
    shutil.copytree(SAMPLES.with_name(version) / "unfinished", "m/unfinished")
    Path("m/unfinished/last.ckpt").touch()
    words = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "out=m"
    words += "model.tune=12", "model.lr=1e-4", "model.head_lr=5e-5"  # that release's preset
    changed = re.search(r"unfinished run with other settings \((.*)\)", refused("train", *words))[1]
    assert changed == "dataset.root, model.epochs"


def test_format_3(run, mlflow):
    results = Results.load(folder := SAMPLES.with_name("3") / "study")
    gaps = results.tables["gaps"].query("discard == 0.2").set_index("group")
    assert list(gaps["rate"]) == [0.4, 0] and set(gaps["verdict"]) == {"shown"}
    assert results.about["margin"] == 1.25
    run("log", folder)
    assert mlflow.runs()[0].data.metrics["by_site/b/discard_ratio/0.2"] == 0


def test_format_4(run, mlflow):
    results = Results.load(folder := SAMPLES.with_name("4") / "study")
    assert len(results.tables["resamples"]) == 20 and results.about["settings"]["erc.fmr"] == 0.2
    run("log", folder)
    child = mlflow.runs()[0].data
    assert child.metrics["fnmr"] == 3 / 8 and child.params["dataset"] == "sample"
