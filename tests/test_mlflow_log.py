"""The command ``log`` leaves an experiment with one whole copy of a study."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from fiqa_lab.commands import log
from fiqa_lab.report import logging_once, mlflow_runs
from fiqa_lab.store.tracking import MlflowTracker
from fiqa_lab.studies.results import Results

FORMATS = Path(__file__).parent / "formats"
WITH_RUN_ID = FORMATS / "0.4.0/studies/train_seed_0"


def parents(client):
    return [each for each in client.runs() if "scorer" not in each.data.params]


def outage(*_):
    raise MlflowException("gone")


@pytest.mark.parametrize("sample", ["1/study", "4/study", WITH_RUN_ID])
def test_a_study_is_logged_once_wherever_it_lies(sample, run, mlflow):
    assert "Logged" in run("log", FORMATS / sample)
    count = len(mlflow.runs())
    (parent,) = parents(mlflow)
    printed = run("log", shutil.copytree(FORMATS / sample, "copy"))
    assert "already logged" in printed and f"/runs/{parent.info.run_id}" in printed
    assert len(mlflow.runs()) == count
    assert "Logged" in run("log", "copy", "another")
    mlflow.delete_run(parent.info.run_id)
    assert "Logged" in run("log", "copy") and len(parents(mlflow)) == 1


def test_old_studies_that_differ_only_in_their_results_are_both_logged(run, mlflow):
    summary = Path(shutil.copytree(FORMATS / "1/study", "other"), "summary.csv")
    summary.write_text(summary.read_text().replace("0.875", "0.75"))
    run("log", FORMATS / "1/study")
    assert "Logged" in run("log", "other") and len(parents(mlflow)) == 2


@pytest.mark.parametrize(("sample", "other"), [("4/study", "3/study"), ("2/study", "3/study")])
def test_an_earlier_releases_run_is_known(sample, other, run, mlflow):
    """Those releases logged a study's settings and files, but no checksum."""
    results = Results.load(FORMATS / sample)
    old = mlflow.create_run(MlflowTracker().experiment, tags={"fiqa_lab.format": 2}).info.run_id
    params = {"study": "quality", "dataset_hash": results.about["data"]["hash"]}
    for key, value in (results.about["settings"] | params).items():
        mlflow.log_param(old, key, value)
    mlflow.log_artifacts(old, FORMATS / sample)
    mlflow.set_terminated(old)
    assert old in run("log", FORMATS / sample) and len(mlflow.runs()) == 1
    assert "Logged" in run("log", FORMATS / other)


def test_after_eval_and_after_outages(run, refused, mlflow, monkeypatch):
    shutil.copytree(FORMATS / "inputs/patterns", "patterns")
    monkeypatch.setattr("fiqa_lab.commands.eval._write_report", lambda *_: None)  # for speed
    words = "eval", "dataset=folder", "dataset.root=patterns", "recognizer=tiny", "aligner=none"
    words += "scorer=[norm,random]", "erc.resamples=0"
    with monkeypatch.context() as patch:
        patch.setattr(mlflow_runs, "log_metrics", outage)
        assert "Log them later" in refused(*words, "out=o")
        assert "failed" in refused("log", "o", "another")
    (original,) = parents(mlflow)

    run("log", "o", "another")
    there = mlflow.search_runs([MlflowTracker(experiment="another").experiment])
    assert [each.info.status for each in there] == ["FINISHED"] * 3
    assert parents(mlflow)[0].info.status == "FAILED"
    assert original.info.run_id in run("log", "o")
    assert [each.info.status for each in mlflow.runs()] == ["FINISHED"] * 3

    run(*words, "out=again")
    assert "already logged" in run("log", "again") and len(mlflow.runs()) == 6


def test_two_at_once(mlflow, capsys):
    with ThreadPoolExecutor() as pool:
        list(pool.map(log.run, [[str(FORMATS / "4/study")]] * 2))
    assert len(mlflow.runs()) == 2 and capsys.readouterr().out.count("already logged") == 1


@pytest.mark.parametrize("overtaken_before", ["log_study", "log_into_run"])
def test_two_machines_at_once(overtaken_before, run, mlflow, monkeypatch):
    """They share no lock, and the second logs all of the study while the first is at work."""
    monkeypatch.setattr(MlflowTracker, "turn", lambda _: nullcontext())
    step = getattr(logging_once, overtaken_before)

    def overtaken(*arguments):
        monkeypatch.setattr(logging_once, overtaken_before, step)
        log.run([str(FORMATS / "4/study")])
        step(*arguments)

    monkeypatch.setattr(logging_once, overtaken_before, overtaken)
    printed = run("log", FORMATS / "4/study")
    assert [each.info.status for each in mlflow.runs()] == ["FINISHED"] * 2
    assert printed.count(parents(mlflow)[0].info.run_id) == 2


@pytest.mark.parametrize("threshold", [20, 37])
def test_a_users_threshold_has_metrics_of_its_own(threshold, run, mlflow, monkeypatch):
    """The scores are 0 to 99, so the first threshold discards just what the study's 20% does."""
    monkeypatch.setattr("fiqa_lab.commands.eval._write_report", lambda *_: None)  # for speed
    rows = [f"{n}.jpg,{n},{'b' if n % 3 and n < 60 else 'a'}" for n in range(100)]
    Path("log.csv").write_text("\n".join(["image,score,site", *rows]))
    table = pd.read_csv("log.csv")
    words = "dataset=scores", "dataset.path=log.csv", "groups=[site]", "erc.resamples=0"
    run("eval", *words, f"threshold={threshold}", "out=o")
    child, parent = mlflow.runs()
    assert parent.info.run_name.startswith(f"threshold {threshold} | Quality study")
    shown = child.data.metrics
    assert shown["at_calibration/quality_threshold"] == threshold
    for lowest, at, ending in (
        (threshold, "at_calibration", "calibration"),
        (20, "at_discard/0.2", "0.2"),
    ):
        rates = (table["score"] < lowest).groupby(table["site"]).mean()
        assert shown[f"{at}/discarded"] == pytest.approx(lowest / 100)
        assert shown[f"by_site/b/{at}/discarded"] == pytest.approx(rates["b"])
        assert shown[f"by_site/b/discard_ratio/{ending}"] == pytest.approx(rates["b"] / rates["a"])
    curve = mlflow.get_metric_history(child.info.run_id, "deployed/discarded")
    assert [point.step for point in curve] == [*range(0, 501, 50), 1000]
    means = table.groupby("site")["score"].mean()
    shift = (means["b"] - means["a"]) / table["score"].std()
    assert shown["by_site/b/score_shift_sd"] == pytest.approx(shift, rel=0.01)


def test_a_data_set_that_another_machine_brings_at_the_same_time(run, mlflow, monkeypatch):
    log_inputs = MlflowClient.log_inputs

    def refused_once(*_):
        monkeypatch.setattr(MlflowClient, "log_inputs", log_inputs)
        outage()

    monkeypatch.setattr(MlflowClient, "log_inputs", refused_once)
    run("log", FORMATS / "4/study")
    assert [len(each.inputs.dataset_inputs) for each in mlflow.runs()] == [1, 1]
