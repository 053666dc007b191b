"""Every model through train, save, load and score; and what makes training reliable."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fiqa_lab
from fiqa_lab import config
from fiqa_lab.models.model import Model
from fiqa_lab.nets.engine import to_onnx


@pytest.fixture
def train(people):
    def words(model, *more):
        preset = config.load("model", model)["presets"][
            "paper" if "preset=paper" in more else "laptop"
        ]
        small = {
            "epochs": 1,
            "epoch_size": 2 if model == "rankiqa" else 8,
            "imagenet": "null",
            "views": 1,
            "validation_size": 4,
        }
        return (
            *(
                "train",
                f"model={model}",
                "dataset=folder",
                f"dataset.root={people}",
                "dataset.split=train",
            ),
            *(
                "recognizer=tiny",
                f"out={model}",
                *(f"model.{k}={v}" for k, v in small.items() if k in preset),
                *more,
            ),
        )

    return words


def weights(folder):
    return torch.load(f"{folder}/model.ckpt", weights_only=True)["state_dict"]


class _NoDoublesOnDevices(torch.overrides.TorchFunctionMode):
    """Apple's GPU refuses float64, so none may be sent to a device or made on one."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        places = [(kwargs or {}).get("device"), *(args if function is torch.Tensor.to else ())]
        if any(isinstance(place, torch.device) for place in places):
            assert getattr(result, "dtype", None) != torch.float64, function
        return result


@pytest.mark.parametrize("model", config.choices("model"))
def test_train_save_load_and_score(model, train, run, mlflow, people, parts):
    teacher = ["scorer=serfiq"] if model in ("diffiqa_r", "ediffiqa") else []
    with _NoDoublesOnDevices():
        printed = run(*train(model, *teacher))
    saved = torch.load(f"{model}/model.ckpt", weights_only=True)
    assert saved["fiqa_lab_format"] == 3 and saved["provenance"]["validation_people"] == 2
    assert (
        b".png" not in Path(f"{model}/model.ckpt").read_bytes()
        and not Path(model, "unfinished").exists()
    )
    (tracked,) = mlflow.runs()
    assert tracked.info.status == "FINISHED" and tracked.info.run_id == saved["run_id"]
    assert {"model.ckpt", "config.yaml"} <= {a.path for a in mlflow.list_artifacts(saved["run_id"])}
    assert "val/auc_n" in tracked.data.metrics or model in ("ddpm", "tiny", "froq")
    assert "train/loss" in tracked.data.metrics or model == "froq"

    best = tracked.data.metrics
    is_useful = best.get("best/auc_n", 0) < 1
    if model == "ddpm":
        steps = "best/psnr_t4", "best/psnr_t50"
        is_useful = all(best[f"{step}/restored"] > best[f"{step}/input"] for step in steps)
    assert ("Use it with" in printed) == is_useful
    use = printed.splitlines()[-1].split(": ")[1].split()
    use = {
        "ddpm": [*use, "recognizer=tiny", "scorer.diffiqa.repeats=1"],
        "tiny": [*use, "scorer=norm"],
    }.get(model, use)
    images = [people / f"p{person}/0.png" for person in (6, 7, 8)]
    scores = fiqa_lab.score(images, *use)["score"]
    assert np.isfinite(scores).all() and scores.nunique() == 3
    assert list(fiqa_lab.score(images[::-1], *use, batch_size=1)["score"]) == pytest.approx(
        list(scores)[::-1], rel=1e-4, abs=1e-5
    )
    if model in ("crfiqa", "magface"):
        recognizer = parts(
            "recognizer=checkpoint", f"recognizer.checkpoint.weights={model}/model.ckpt"
        ).recognizer("checkpoint")
        assert (
            recognizer.embed(torch.rand(2, 3, 112, 112))[1].shape == (2, 128)
            and recognizer.native == "mtcnn"
        )


@pytest.mark.parametrize("model", ["sdd", "crfiqa", "magface", "pcnet", "pfe", "faceqnet"])
def test_the_paper_preset_takes_a_step(model, train, run):
    own = ["model.backbone={backbone:{name:iresnet,depth:18},preprocess:{size:112}}"] * (
        model in ("crfiqa", "magface")
    )
    run(
        *train(
            model,
            "preset=paper",
            "model.batch_size=4",
            "model.epoch_size=4",
            "validation.max_images=4",
            *own,
        )
    )
    assert all(value.isfinite().all() for value in weights(model).values())


def test_a_killed_run_resumes_into_the_same_run_and_the_same_model(
    train, run, refused, mlflow, monkeypatch
):
    words = train("sdd", "model.epochs=3", "model.batch_size=4")
    monkeypatch.setattr(
        Model, "is_scorer", False
    )  # so that the best epoch is the one of least loss
    run(*words, "out=unbroken")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        step = Model.training_step

        def interrupted(self, *args):
            if self.current_epoch == 1:
                raise KeyboardInterrupt
            return step(self, *args)

        patch.setattr(
            Model, "training_step", lambda self, batch, index: interrupted(self, batch, index)
        )
        run(*words)
    killed = mlflow.runs()[0]
    assert killed.info.status == "KILLED"
    assert "other settings (seed" in refused(*words, "seed=1")
    printed = run(*words)
    assert "Epoch 1/" not in printed and "Epoch 2/" in printed
    assert len(mlflow.runs()) == 2 and mlflow.get_run(killed.info.run_id).info.status == "FINISHED"
    losses = [
        [m.value for m in mlflow.get_metric_history(r.info.run_id, "val/loss") if m.step <= 3]
        for r in mlflow.runs()
    ]
    assert losses[0] == losses[1] and len(losses[0]) == 3
    torch.testing.assert_close(weights("sdd"), weights("unbroken"), atol=0, rtol=0)
    assert "exists already" in refused(*words)


def test_the_best_epoch_is_kept_and_labels_are_saved(train, run, mlflow, people):
    shutil.copytree(people, "set")
    for number in (1, 2, 3):
        Path(f"set/p0/{number}.png").unlink()
    assert "1 people have one image" in run(
        *train("sdd", "model.epochs=4", "model.head_lr=0.01", "dataset.root=set")
    )
    (tracked,) = mlflow.runs()
    points = mlflow.get_metric_history(tracked.info.run_id, "val/auc_n")
    history = [point.value for point in points if point.step <= 4]
    assert len(history) == 4 and tracked.data.metrics["best/auc_n"] == pytest.approx(min(history))
    labels = pd.read_csv("sdd/labels.csv")
    assert list(labels["image"][labels["label"].isna()]) == ["p0/0.png"]
    assert (labels.groupby(labels["image"].str[:2])["split"].nunique() == 1).all() and Path(
        "sdd/labels.png"
    ).exists()


def test_eval_refuses_training_images_by_their_content(train, run, refused, people):
    run(*train("sdd"))
    shutil.copytree(people, "set")
    Path("set/p0").rename("set/renamed")
    words = (
        "eval",
        "dataset=folder",
        "dataset.root=set",
        "recognizer=tiny",
        "scorer=sdd",
        "scorer.sdd.weights=sdd/model.ckpt",
    )
    message = refused(*words)
    assert "trained on 24 of these 36" in message and "dataset.split=test" in message
    assert "Report:" in run(*words, "dataset.split=test", "erc.resamples=0")
    assert "holds a sdd model" in refused(
        "score", "input=set", "scorer=crfiqa", "scorer.crfiqa.weights=sdd/model.ckpt"
    )


def test_a_loss_that_is_not_finite_stops_the_run(train, refused, mlflow):
    assert "The loss became" in refused(*train("pfe", "model.lr=1e30", "model.batch_size=2"))
    assert mlflow.runs()[0].info.status == "FAILED" and not Path("pfe/model.ckpt").exists()


def test_rankiqa_is_fine_tuned_on_opinions(train, run, people):
    run(*train("rankiqa"))
    Path("mos.csv").write_text(
        "image;dmos\n"
        + "".join(f"p{p}/{n}.png;{40 + 10 * n},5\n" for p in range(6) for n in range(4))
    )
    run(*train("rankiqa", "model.opinions=mos.csv", "model.start=rankiqa/model.ckpt", "out=tuned"))
    assert set(pd.read_csv("tuned/labels.csv")["label"]) == {-40.5, -50.5, -60.5, -70.5}
    assert pd.read_json("tuned/labels.json", typ="series")["recognizer"] == "tiny"
    assert (
        -90
        < fiqa_lab.score(
            people / "p7/0.png", "scorer=rankiqa", "scorer.rankiqa.weights=tuned/model.ckpt"
        )["score"].item()
        < -20
    )


def test_a_model_for_an_onnx_recogniser_stands_alone(train, run, parts, people):
    backbone = parts().recognizer("tiny").network.backbone
    Path("mine.onnx").write_bytes(
        to_onnx(
            backbone, torch.rand(2, 3, 112, 112), input_names=["x"], dynamic_axes={"x": {0: "n"}}
        )
    )
    run(*train("sdd", "recognizer=onnx", "recognizer.onnx.weights=mine.onnx"))
    Path("mine.onnx").unlink()
    use = ("scorer=sdd", "scorer.sdd.weights=sdd/model.ckpt")
    assert fiqa_lab.score(people / "p7", *use)["score"].nunique() == 4
    assert "Wrote scorer.onnx" in run("export", *use)
