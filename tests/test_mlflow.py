"""What a person finds on MLflow's pages."""

import math
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient, pyfunc, register_model
from mlflow.exceptions import MlflowException

import fiqa_lab
from fiqa_lab.errors import UserError
from fiqa_lab.report import drawing
from fiqa_lab.store.tracking import MlflowTracker


@pytest.fixture
def data(people):
    return "dataset=folder", f"dataset.root={people}", "recognizer=tiny"


def test_an_ablation_and_a_degradation_can_be_told_apart(run, mlflow, data):
    words = "eval", *data, "scorer=[serfiq,random]", "erc.resamples=0", "scorer.serfiq.passes=4"
    run(*words, "scorer.serfiq.rate=0.1,0.4", "out=o", "--multirun")
    run(*words, "degradation=mild", "seed=2", "out=d")
    runs = [each for each in mlflow.runs() if each.data.params.get("scorer") == "serfiq"]
    assert len({each.info.run_name for each in runs}) == 3
    degraded, usual, low = (each.data.params for each in runs)
    assert {key for key in usual if usual[key] != low[key]} == {"scorer.serfiq.rate"}
    assert degraded["dataset_hash"] != usual["dataset_hash"] and degraded["seed"] == "2"
    assert "ripple" in degraded["degradation.conditions"]
    (used,) = mlflow.get_run(runs[0].info.run_id).inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == (
        degraded["dataset"],
        degraded["dataset_hash"],
    )
    chance = next(each for each in mlflow.runs() if each.data.params.get("scorer") == "random")
    assert "scorer.serfiq.rate" not in chance.data.params


def test_every_value_on_a_page_is_as_labelled(run, mlflow, data, monkeypatch):
    monkeypatch.setattr(drawing, "VECTOR_FORMATS", ("pdf", "svg"))
    printed = run("eval", *data, "scorer=norm", "groups=[team]", "erc.starting_fnmr=0.3", "out=o")
    child, parent = mlflow.runs()
    shown = {name: x for name, x in child.data.metrics.items() if not math.isnan(x)}
    stepped = [n for n in shown if len(mlflow.get_metric_history(child.info.run_id, n)) > 1]
    assert stepped == ["erc_normalised/fixed/0.2"] and len(shown) < 40
    curve = pd.read_csv("o/erc.csv").query("attribute == 'all' and discard <= 0.2")["fnmr"]
    assert shown[stepped[0]] == pytest.approx(curve.iloc[-1] / curve.iloc[0])
    rates = pd.read_csv("o/fairness.csv").query("group == 'a' and measure == 'discarded'")
    rates = rates.set_index("discard")["value"]
    assert shown["by_team/a/at_discard/0.2/discarded"] == rates[0.2]
    whole = mlflow.get_metric_history(child.info.run_id, "by_team/a/deployed/discarded")
    assert [point.value for point in whole[:-1]] == list(rates)

    assert f"{parent.info.run_id}/artifacts/report.html" in child.data.tags["mlflow.note.content"]
    assert "Does it help recognition?" in parent.data.tags["mlflow.note.content"]
    assert f"/#/experiments/{parent.info.experiment_id}/runs" in printed
    figures = {path.name for path in Path("o/figures").glob("erc*")}
    assert figures == {f"erc_tiny_native_fixed.{kind}" for kind in ("png", "pdf", "svg")}


def test_a_trained_model_is_registered_and_scores(run, mlflow, data, people):
    run("train", *data, "model.epochs=1", "model.epoch_size=8", "out=m")
    version = register_model(f"runs:/{mlflow.runs()[0].info.run_id}/model", "gate").version
    paths = [people / "p0/0.png", people / "p1/1.png"]
    expected = list(fiqa_lab.score(paths, "scorer=sdd", "scorer.sdd.weights=m/model.ckpt")["score"])
    Path("m/model.ckpt").unlink()
    model = pyfunc.load_model(f"models:/gate/{version}")
    for images in (paths, pd.DataFrame({"image": [path.read_bytes() for path in paths]})):
        assert list(model.predict(images)["score"]) == pytest.approx(expected)


def test_a_refusal_is_not_called_a_deletion(mlflow, monkeypatch):
    mlflow.delete_experiment(mlflow.create_experiment("gone"))
    with pytest.raises(UserError, match="'gone' is deleted"):
        MlflowTracker(experiment="gone")

    def forbidden(*_):
        raise MlflowException("no", error_code=1004)

    monkeypatch.setattr(MlflowClient, "create_experiment", forbidden)
    with pytest.raises(UserError, match=r"refused to create .*PERMISSION_DENIED"):
        MlflowTracker(experiment="new")
