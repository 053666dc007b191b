"""Other people's scorers and trainable methods. The manual's examples run in test_docs.py."""

import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import fiqa_lab

MANUAL = (Path(__file__).parents[1] / "docs/extending.md").read_text()
OWN = """
from typing import Literal
import numpy as np
import torch
from torch import nn
from fiqa_lab.models.model import Model
from fiqa_lab.nets.backbone import Backbone
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Scorer

seen = []

class Echo(Scorer):
    output_names = ("score", "width")
    def __init__(self, step, start, kind, table=None, rate=1):
        self.rate = rate
        seen.append((step, start, kind, table))
    def __call__(self, faces):
        widths = [(s.face.box[2] - s.face.box[0]) / s.photo.shape[1] for s in faces.shots]
        return {"width": np.array(widths), "score": faces.tensor.std((1, 2, 3))}

class Head(nn.Linear):
    def __init__(self, features, embedding):
        super().__init__(embedding, 1)
    def forward(self, features, embedding):
        return super().forward(embedding)

class Grouped(Model):
    def __init__(self, inputs, way: Literal["up", "down"] = "up"):
        super().__init__(inputs)
    def loss(self, batch):
        seen.extend(zip(batch.row.tolist(), batch.groups["team"].tolist(), batch.person.tolist()))
        return (self.network(batch.faces) - batch.embedding.norm(dim=1)).square().mean()

class Body(Backbone):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(3, 4, 16, 16)
        nn.init.normal_(self.layer.weight, generator=torch.Generator().manual_seed(0))
    def trunk(self, x):
        return self.layer(x)
    def tail(self, features):
        return features.flatten(1)

class Matcher(Recognizer):
    def __init__(self):
        super().__init__(Network(Body(), {"size": 64}))

class FixedBatch(nn.Module):
    def forward(self, x):
        return torch.stack([image.mean((1, 2)) for image in x])
"""


@pytest.fixture
def own(people, monkeypatch, tmp_path):
    """Writes a YAML beside the manual's plug-ins and the above, and gives a training's words."""

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    for name, text in (*re.findall(r"file=(\S+)\n(.*?)```", MANUAL, re.DOTALL), ("own.py", OWN)):
        write(name, text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FIQA_LAB_CONF", "my_conf")

    def train(name="model/central", text=None):
        if text:
            write(f"my_conf/{name}.yaml", text)
        data = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "out=m"
        return "train", f"model={name.split('/')[1]}", *data

    yield train
    for module in ("own", "central"):
        sys.modules.pop(module, None)


def scores_and_export(name, run, portraits, *words):
    use = f"scorer={name}", f"scorer.{name}.weights=m/model.ckpt", *words
    crops = np.stack([photo[44:156, 44:156] for photo in portraits[:5]])
    scores = fiqa_lab.score(crops, *use, aligner="none")["score"]
    run("export", *use)
    session = onnxruntime.InferenceSession("scorer.onnx")
    if session.get_inputs()[0].shape[1] == 112:
        assert session.run(None, {"faces": crops})[0] == pytest.approx(scores, abs=1e-4)
    assert scores.nunique() == 5


def test_the_manuals_method_resumes_logs_and_runs_no_unnamed_class(
    own, run, refused, killed, mlflow, portraits, capsys
):
    words = *own(), "model.batch_size=8", "model.power=1", "model.loss.weight=2"
    run(*words, "out=unbroken")
    killed(*words)
    capsys.readouterr()
    assert "Epoch 1/" not in run(*words)
    saved, unbroken = (torch.load(f"{folder}/model.ckpt") for folder in ("m", "unbroken"))
    torch.testing.assert_close(saved["state_dict"], unbroken["state_dict"], atol=0, rtol=0)
    tracked, _ = mlflow.runs()
    assert tracked.data.params["power"] == "1" and "val/auc_n" in tracked.data.metrics
    scores_and_export("central", run, portraits)

    saved["architecture"]["backbone"] = {"name": "os.system", "command": "touch ran"}
    torch.save(saved, "m/model.ckpt")
    message = refused("export", "scorer=central", "scorer.central.weights=m/model.ckpt", "out=x")
    assert "must be named in a model's YAML" in message and not Path("ran").exists()


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_a_timm_backbone_with_a_loss_class_and_our_labeller(backbone, own, run, portraits):
    text = f"backbone: {backbone}\nlabeller: fiqa_lab.models.sdd.SddLabeller\nsamples: 5\n"
    run(*own("model/mine", text + "loss: torch.nn.HuberLoss\nepochs: 1"), "model.batch_size=8")
    scores_and_export("mine", run, portraits)


def test_a_whole_method_gets_the_groups_of_views_too(own, run, refused, mlflow, portraits):
    words = own("model/mine", "_target_: own.Grouped\nhead: own.Head\nviews: 1\nepochs: 1")
    assert "Choose from: down, up" in refused(*words, "model.way=left")
    run(*words, "groups=[team]", "validation.people=0.6", "model.batch_size=4")
    rows, teams, persons = np.array(sys.modules["own"].seen).T
    assert rows.max() >= 36 and (teams == persons % 2).all() and (persons == rows % 36 // 4).all()
    assert {"val/team/sqfr", "val/team/mdg", "val/pauc"} <= mlflow.runs()[0].data.metrics.keys()
    scores_and_export("mine", run, portraits)


def test_a_model_can_start_from_a_recognisers_own_backbone(own, run, portraits):
    text = "# @package recognizer.mine\nabout: x\n_target_: own.Matcher\nnative: mtcnn"
    own("recognizer/mine", text)
    run(*own("model/sdd"), "recognizer=mine", "model.accumulate=2")
    scores_and_export("sdd", run, portraits)


@pytest.mark.parametrize(
    "text, message",
    [
        ("epochs: 1", "needs a labeller"),
        ("_target_: own.Head", "subclass of"),
        ("labeller: central.centrality\nhead: null", "needs a model.head"),
        ("labeller: central.centrlity", "Cannot import central.centrlity"),
        ("labeller: central.centrality\npowr: 2", "Did you mean 'power'"),
        ("labeller: central.centrality\npower: high", "model.power must be a number"),
        ("labeller: central.centrality\nloss: mse", "Choose from: l1, l2, smooth_l1"),
        ("labeller: central.centrality\nloss: central.cautious", "weight"),
        ("labeller: central.centrality\nbackbone: {_target_: central.Convolutions, w: 1}", "width"),
        ("labeller: central.centrality\nbackbone: own.FixedBatch", "free batch size"),
    ],
)
def test_bad_settings_are_refused_before_any_work(text, message, own, refused, fresh_cache):
    assert message in refused(*own("model/mine", text))
    assert not (fresh_cache / "results").exists()


def test_options_that_the_code_has_are_accepted(own, run):
    words = *own("model/sdd"), "model.epochs=1", "model.epoch_size=8"
    run(*words, "out=first")
    run(*words, "model.start=first/model.ckpt", "model.lr=0", "model.head_lr=1e-12")
    first, second = (torch.load(f"{folder}/model.ckpt")["state_dict"] for folder in ("first", "m"))
    torch.testing.assert_close(first, second)
    run(
        *words,
        "model=swift",
        "model.imagenet=null",
        "model.views=0",
        "model.balanced=true",
        "out=s",
    )


def test_a_scorers_settings_arrive_as_typed_and_its_outputs_by_name(own, run, people):
    head = "# @package scorer.echo\nabout: x\n_target_: own.Echo\n"
    own("scorer/echo", head + "step: 0.5\nstart: null\nkind: soft\ntable: null")
    words = "scorer=echo", "scorer.echo.start=5", "scorer.echo.table=my files/a, (1).csv"
    for _ in range(2):
        run("score", f"input={people}", *words, "faces=all", "overwrite=true")
    assert sys.modules["own"].seen[0] == (0.5, 5, "soft", "my files/a, (1).csv")
    table = pd.read_csv("scores.csv")
    widths = list((table["x2"] - table["x1"]) / 200)
    assert list(table["echo.width"]) == pytest.approx(widths, abs=1e-3)
    result = fiqa_lab.Assessor.load(*words).assess(people / "p0/0.png")
    assert result.outputs == {"width": pytest.approx((result.box[2] - result.box[0]) / 200)}
    run("eval", *own()[2:], *words, "erc.resamples=0")
    assert set(pd.read_csv("m/summary.csv")["scorer"]) == {"echo", "echo.width"}
