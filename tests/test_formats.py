"""What users stored at each released format must still open. Never regenerate these samples."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import fiqa_lab
from fiqa_lab.errors import UserError
from fiqa_lab.studies.results import Results

SAMPLES = Path(__file__).parent / "formats/1"


def test_a_study_folder(run, mlflow):
    summary = Results.load(SAMPLES / "study").tables["summary"]
    assert list(summary["auc_n"]) == pytest.approx([1, 0.875])  # the worked example
    run("log", SAMPLES / "study")
    assert mlflow.runs()[0].data.metrics["auc_n/fixed/0.3"] == pytest.approx(0.875)


def test_a_calibration(people):
    table = fiqa_lab.score(people, scorer="random", calibration=SAMPLES / "calibration.json")
    threshold = json.loads((SAMPLES / "calibration.json").read_text())["threshold"]
    assert table["accept"].equals(table["score"] >= threshold) and table["percentile"].notna().all()


def test_a_checkpoint(portraits):
    words = (
        "scorer=diffiqa",
        f"scorer.diffiqa.weights={SAMPLES}/ddpm.ckpt",
        "scorer.diffiqa.repeats=1",
    )
    assert 0.8 < fiqa_lab.score(portraits[0], *words, recognizer="tiny")["score"].item() < 1


def test_a_newer_format_is_named_as_such(refused, people):
    torch.save({"fiqa_lab_format": 2}, "new.ckpt")
    Path("new.json").write_text('{"format": 99}')
    assert "newer" in refused("score", f"input={people}", "scorer.swift.weights=new.ckpt")
    assert "newer" in refused("score", f"input={people}", "calibration=new.json")
    shutil.copy("new.json", "study.json")
    with pytest.raises(UserError, match="newer"):
        Results.load(Path())
