"""A training's page in MLflow, and its logged model."""

import base64
import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from mlflow import pyfunc
from mlflow.pyfunc import scoring_server
from PIL import Image

import fiqa_lab
from fiqa_lab.models import model as model_module
from fiqa_lab.store.files import packaged_folder

TRAIN = (
    *("train", "dataset=folder", "dataset.root=patterns", "recognizer=tiny", "aligner=none"),
    *("model.epochs=3", "model.epoch_size=8", "out=m"),
)


@pytest.fixture
def scripted(monkeypatch):
    """Gives the epochs the figures that the test lists, and the saved model its best AUC_N."""
    shutil.copytree(Path(__file__).parent / "formats/inputs/patterns", "patterns")
    measure = model_module.Model.evaluate_held_out

    def script(*figures):
        def evaluate(model):
            is_training = model._trainer and model.trainer.validating
            best = min(figures, key=lambda each: each["auc_n"])
            return measure(model)[0], figures[model.current_epoch] if is_training else best

        monkeypatch.setattr(model_module.Model, "evaluate_held_out", evaluate)

    return script


@pytest.mark.parametrize(("resumed", "kept"), [(False, 2), (True, 1)])
def test_every_value_is_the_kept_epochs(resumed, kept, scripted, run, killed, mlflow):
    figures = [{"auc_n": 0.75, "pauc": 0.25} for _ in range(3)]
    figures[kept - 1] = {"auc_n": 0.5, "pauc": math.nan}
    scripted(*figures)
    if resumed:
        killed(*TRAIN)
    printed = run(*TRAIN)
    (tracked,) = mlflow.runs()
    shown = tracked.data.metrics
    assert shown["best/epoch"] == kept and shown["val/auc_n"] == shown["best/auc_n"] == 0.5
    assert math.isnan(shown["val/pauc"]) and "best/pauc" not in shown
    for name in ("val/auc_n", "val/loss", "train/loss"):
        curve = {p.step: p.value for p in mlflow.get_metric_history(tracked.info.run_id, name)}
        assert list(curve)[:3] == [1, 2, 3] and shown[name] == curve[kept] != curve[3]
    assert f"Kept epoch {kept} of 3" in printed
    assert tracked.data.tags["mlflow.note.content"].startswith(f"**Kept epoch {kept} of 3.**")

    (output,) = tracked.outputs.model_outputs
    logged = mlflow.get_logged_model(output.model_id)
    assert logged.name == f"sdd_seed0_{tracked.info.run_id[:6]}" and logged.model_uri in printed
    assert logged.params == tracked.data.params
    assert {m.key: m.value for m in logged.metrics} == {
        name: value for name, value in shown.items() if name.startswith("best/")
    }
    assert {m.dataset_digest for m in logged.metrics} == {tracked.data.params["dataset_hash"]}


@pytest.mark.parametrize(
    ("setting", "words", "val_auc_n"),
    [
        ("limit_val_batches=0", "epoch 3 of 3.** No validation", None),
        ("check_val_every_n_epoch=2", "epoch 2 of 3", 0.5),
        ("max_steps=2", "epoch 2 of 2", 0.5),
    ],
)
def test_other_schedules(setting, words, val_auc_n, scripted, run, mlflow):
    scripted({"auc_n": 0.75}, {"auc_n": 0.5}, {"auc_n": 0.25})
    run(*TRAIN, f"+trainer.{setting}")
    (tracked,) = mlflow.runs()
    assert words in tracked.data.tags["mlflow.note.content"]
    assert tracked.data.metrics.get("val/auc_n") == val_auc_n


@pytest.mark.parametrize(("auc_n", "leaked"), [(0.5, 0), (1.25, 7)])
def test_descriptions_give_the_terminals_cautions(
    auc_n, leaked, scripted, run, mlflow, monkeypatch
):
    scripted({"auc_n": auc_n})
    monkeypatch.setattr("fiqa_lab.commands.train.count_leaked_images", lambda *_: leaked)
    printed = " ".join(run(*TRAIN, "model.epochs=1").split())
    (tracked,) = mlflow.runs()
    logged = mlflow.get_logged_model(tracked.outputs.model_outputs[0].model_id)
    for text in (
        printed,
        *(tags["mlflow.note.content"] for tags in (tracked.data.tags, logged.tags)),
    ):
        assert "held out. That is enough to choose an epoch, but not to trust" in text
        assert ("trained on 7 of the held-out images" in text) == bool(leaked)
        assert ("did not beat chance" in text) == (auc_n > 1)


@pytest.fixture
def model(monkeypatch):
    """The bundled scorer, saved just as every release has logged its models."""
    monkeypatch.setattr(os, "environ", os.environ.copy())  # MLflow's server sets a variable
    weights = packaged_folder("checkpoints") / "swift.ckpt"
    pyfunc.save_model("saved", "fiqa_lab.mlflow_model", str(weights), pip_requirements=[])
    loaded = pyfunc.load_model("saved")
    loaded._model_impl.overrides += ("aligner=mtcnn",)  # its own detector is a download
    return loaded


def test_a_served_model_takes_base64_and_opens_no_path(model, people):
    client = TestClient(scoring_server.init(model))
    path = people / "p0/0.png"
    expected = pytest.approx(fiqa_lab.score(path, aligner="mtcnn")["score"].item(), abs=1e-4)

    def requests(text):
        for body in (
            {"inputs": [text]},
            {"inputs": text},
            {"inputs": {"image": [text]}},
            {"inputs": {"image": text}},
            {"instances": [{"image": text, "who": "a"}]},
            {"dataframe_records": [{"image": text}]},
            {"dataframe_split": {"columns": ["who", "image"], "data": [["a", text]]}},
        ):
            yield client.post("/invocations", json=body)
        table = pd.DataFrame({"image": [text]}).to_csv(index=False)
        yield client.post("/invocations", content=table, headers={"Content-Type": "text/csv"})

    text = base64.b64encode(path.read_bytes()).decode()
    for answer in requests(text):
        assert answer.status_code == 200, (answer.request.content[:40], answer.text[-300:])
        content = answer.json()
        (row,) = content["predictions"] if isinstance(content, dict) else content
        assert row["score"] == expected
    Path("list.txt").write_text(str(path))
    for named in (path, path.parent, "list.txt"):
        for answer in requests(str(named)):
            assert answer.status_code == 400 and "opens no paths" in answer.text

    Image.new("RGB", (99, 99)).save("blank.png")
    shutil.copy(path, "A" * 64)  # a file whose name is also base64
    texts = [base64.encodebytes(Path("blank.png").read_bytes()).decode(), "A" * 64]
    answer = client.post("/invocations", json={"inputs": [*texts, f"data:image/png;base64,{text}"]})
    rows = json.loads(answer.text, parse_constant=pytest.fail)["predictions"]
    assert [row["status"] for row in rows] == ["no_face", "unreadable", "ok"]
    assert [row["score"] for row in rows] == [None, None, expected]


def test_a_program_may_still_pass_whatever_score_takes(model, people):
    path = people / "p0/0.png"
    expected = pytest.approx(fiqa_lab.score(path, aligner="mtcnn")["score"].item(), abs=1e-4)
    pixels = np.array(Image.open(path))
    text = base64.b64encode(path.read_bytes()).decode()
    for images in (str(path.parent), [path], pixels, pixels[None], {"image": [pixels]}, [text]):
        assert model.predict(images)["score"][0] == expected
