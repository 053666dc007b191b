"""A user's own Model subclass and classifier, as the manual shows them, and their mistakes."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import fiqa_lab
from fiqa_lab import models
from fiqa_lab.models.checks.loss import BroadcastWatch

PROJECT = Path(__file__).parents[1]
MANUAL = (PROJECT / "docs/extending.md").read_text()
HEADER = """
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from fiqa_lab.models import Model

def labels(examples):
    return examples.unit[:, 0]

def one_missing(examples):
    values = labels(examples).copy()
    values[np.flatnonzero(~examples.held_out)[0]] = np.nan
    return values
"""


@pytest.fixture
def train(planted, monkeypatch, tmp_path):
    """Saves the manual's files, and gives the words that train a model on the generated people."""
    shutil.copytree(planted.conf, "my_conf")
    for name, text in re.findall(r"file=(\S+)\n(.*?)```", MANUAL, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FIQA_LAB_CONF", "my_conf")

    def words(model, yaml=None, code=""):
        if yaml:
            Path(f"my_conf/model/{model}.yaml").write_text(yaml)
            Path("theirs.py").write_text(HEADER + code)
        data = "dataset=folder", f"dataset.root={planted.root}", "dataset.split=train"
        return "train", f"model={model}", *data, "recognizer=planted", "aligner=none", "out=m"

    yield words
    for module in ("theirs", "central", "paired", "softmax"):
        sys.modules.pop(module, None)


def test_the_manuals_subclass_learns_resumes_scores_and_exports(
    train, run, killed, planted, mlflow
):
    run(*train("paired"), "out=unbroken")
    noise_loss = mlflow.runs()[0].data.metrics["val/noise_loss"]
    assert noise_loss < 0.8 / 12  # a head that learnt nothing would have 1 / 12, the variance
    killed(*train("paired"))
    assert "Resuming" in run(*train("paired"))
    saved, unbroken = (torch.load(f"{out}/model.ckpt")["state_dict"] for out in ("m", "unbroken"))
    torch.testing.assert_close(saved, unbroken, atol=0, rtol=0)
    assert {key.split(".")[0] for key in saved} == {"backbone", "head"}

    Path("paired.py").unlink()
    del sys.modules["paired"]
    use = "scorer=paired", "scorer.paired.weights=m/model.ckpt"
    assert planted.agreement(*use) > 0.7
    run("export", *use)
    crops = (planted.test_faces()[:5].permute(0, 2, 3, 1) * 255).round().byte().numpy()
    exported = onnxruntime.InferenceSession("scorer.onnx").run(None, {"faces": crops})[0]
    assert exported == pytest.approx(fiqa_lab.score(crops, *use, aligner="none")["score"], abs=1e-4)


def test_the_manuals_subclass_learns_in_two_processes_and_mixed_precision(
    train, planted, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", f".:{PROJECT}:{PROJECT / 'tests'}")
    hardware = "trainer.devices=2", "trainer.accelerator=cpu", "trainer.precision=bf16-mixed"
    command = [sys.executable, "-m", "fiqa_lab", *train("paired"), *hardware, "model.epochs=2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert planted.agreement("scorer=paired", "scorer.paired.weights=m/model.ckpt") > 0.5


def test_what_the_manual_tells_users_to_import_is_in_the_api_reference():
    reference = (PROJECT / "docs/site/api.rst").read_text()
    assert not [name for name in models.__all__ if f":: fiqa_lab.models.{name}" not in reference]


def module(forward, arguments="x", constructor="self", base="nn.Module"):
    return f"""
class Mine({base}):
    def __init__({constructor}):
        super().__init__()
        self.layer = nn.Conv2d(3, 4, 8, 8)
        self.linear = nn.Linear(64, 2)
    def forward(self, {arguments}):
        return {forward}
"""


def backbone(forward):
    return "labeller: theirs.labels\nbackbone: theirs.Mine", module(forward)


def head(forward, arguments="features, embedding", constructor="self, features, embedding"):
    return "labeller: theirs.labels\nhead: theirs.Mine", module(forward, arguments, constructor)


def criterion(expression):
    return "labeller: theirs.labels\nloss: theirs.mine", f"mine = lambda scores, y: {expression}"


def labeller(expression):
    return "labeller: theirs.mine", f"mine = lambda examples: {expression}"


def subclass(loss, sample=None, yaml="labeller: theirs.labels", body=""):
    code = f"""
class Mine(Model):
    {body}
    def loss(self, batch):
        scores = self.network(batch.faces)
        return {loss}
"""
    if sample:
        code += f"""
    def sample(self, row, rng):
        face = self.augmented_crop(row, rng)
        return {sample}
"""
    return f"_target_: theirs.Mine\nepochs: 1\nepoch_size: 32\n{yaml}", code


FINE = "F.mse_loss(scores, batch.label)"
ITS_LINE = r'theirs\.py", line \d+.*\n.*'


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (head("self.linear(embedding)"), r"head theirs.Mine returned a tensor of shape \[3, 2\]"),
        (head("embedding.mean()"), r"shape \[\].*one score for each face"),
        (head("embedding[:, 0], embedding"), "type tuple"),
        (head("embedding.argmax(1)"), "type int64"),
        (head("embedding[:, 0].detach()"), "without a gradient"),
        (head("(-embedding.abs()).log()[:, 0]"), "NaN or infinite"),
        (head("self.linear(features)"), f"(?s)cannot be multiplied.*{ITS_LINE}self.linear"),
        (head("x[:, 0]", arguments="x"), "its two arguments"),
        (head("embedding", constructor="self, width"), "constructor is given two sizes"),
        (backbone("self.layer(x), x"), "backbone theirs.Mine returned a value of type tuple"),
        (backbone("self.layer(x).mean((2, 3)).squeeze()"), r"shape \[4\].*\[1, 3, 112, 112\]"),
        (backbone("self.layer(x).flatten(0, 1)"), r"shape \[12, 14, 14\]"),
        (backbone("self.layre(x)"), f"(?s)AttributeError.*{ITS_LINE}layre"),
        (criterion("F.mse_loss(scores[:, None], y)"), f"(?s)broadcasts.*{ITS_LINE}mse_loss"),
        (criterion("(scores - y.unsqueeze(1)).abs().mean()"), "broadcasts"),
        (criterion("(scores - y).abs().mean().item()"), "type float"),
        (criterion("(scores > y).float().mean()"), "no gradient"),
        (criterion("scores - why"), f"(?s)NameError.*{ITS_LINE}why"),
        (("labeller: theirs.mine", "def mine(): pass"), "examples as its first argument"),
        (("labeller: theirs.labels", "1 / 0"), f"(?s)ZeroDivisionError.*{ITS_LINE}1 / 0"),
        (("labeller: theirs.labels", "def (:"), r'theirs\.py", line \d+'),
        (("_target_: theirs.Mine", "class Mine(Model): pass"), "needs a method loss"),
    ],
)
def test_mistakes_that_are_named_before_any_work(mistake, message, train, refused, fresh_cache):
    printed = refused(*train("wrong", *mistake))
    assert re.search(message, printed) and "ONNX" not in printed
    assert not (fresh_cache / "results").exists()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (labeller("labels(examples)[1:]"), r"shape \[399\].*each of the 400 examples"),
        (labeller("None"), "returned None"),
        (labeller("examples.names"), "cannot be read as numbers"),
        (labeller("labels(examples) * np.nan"), "NaN, which means no label, to every"),
        (labeller("np.where(examples.person, examples.person, np.inf)"), "infinite labels to 8 "),
        (labeller("np.ones(len(examples))"), "do not vary"),
        (labeller("open('absent.csv')"), f"(?s)FileNotFoundError.*{ITS_LINE}absent"),
        (subclass(FINE, yaml="labeller: theirs.one_missing"), "to 1 of the 400.*\n.*needs_labels"),
        (
            subclass(
                "(scores - batch.label).square().nanmean()", yaml="labeller: theirs.one_missing"
            ),
            "to 1 of the 400",
        ),
        (subclass(FINE, yaml=""), "has no labeller"),
        (subclass("(scores - batch.label).square()"), r"shape \[32\].*scalar"),
        (subclass(f"{FINE}.detach()"), "no gradient"),
        (subclass("F.l1_loss(scores[:, None], batch.label)"), f"(?s)broadcasts.*{ITS_LINE}l1_loss"),
        (subclass("(-1 - scores.abs()).log().mean()"), "before any weight has changed"),
        (subclass("(0 * scores).sqrt().mean()"), "its gradient is not"),
        (subclass("batch.extra['mate']"), f"(?s)KeyError: 'mate'.*{ITS_LINE}batch.extra"),
        (subclass(FINE, body="def __init__(self, inputs): pass"), r"super\(\).__init__\(inputs\)"),
        (subclass(FINE, "face"), "dictionary with the key 'image'"),
        (subclass(FINE, "{'image': face / 255}"), "type float64.*RGB bytes"),
        (subclass(FINE, "{'image': face.transpose(2, 0, 1)}"), r"shape \[3, 32, 32\]"),
        (subclass(FINE, "{'image': face, 'name': 'x'}"), "type str as 'name'"),
        (subclass(FINE, "{'image': face, 'x': np.ones(row)}"), "same keys and shapes"),
        (subclass(FINE, "{'image': face[99]}"), f"(?s)IndexError.*{ITS_LINE}99"),
    ],
)
def test_mistakes_that_are_named_before_the_first_step(mistake, message, train, refused):
    printed = refused(*train("wrong", *mistake))
    assert re.search(message, printed) and "model.lr" not in printed


@pytest.mark.parametrize(
    ("loss", "body", "learnt_from"),
    [
        (FINE, "needs_labels = True", 319),
        ("F.mse_loss(scores[batch.label > -2], batch.label[batch.label > -2])", "", 320),
    ],
)
def test_both_remedies_for_missing_labels_work(loss, body, learnt_from, train, run):
    mirrored = "{'image': face[:, ::-1]}"  # a view that PyTorch would refuse
    mine = subclass(loss, mirrored, "labeller: theirs.one_missing", body)
    assert f"learns from {learnt_from} images" in run(
        *train("right", *mine), "model.epoch_size=320"
    )


def test_a_loss_may_compare_all_pairs_on_purpose():
    scores, labels = torch.rand(2, 4)
    with BroadcastWatch():
        assert (scores[:, None] - scores).shape == (scores[:, None] - labels[None]).shape == (4, 4)
        assert (torch.rand(4, 4) / scores[:, None] / labels).shape == (4, 4)


SOFTMAX = """
_target_: softmax.Softmax
head: null
backbone: {backbone: planted.PlantedBackbone, preprocess: {size: 32}}
"""


@pytest.mark.parametrize("model", ["my_crfiqa", "softmax"])
def test_a_users_classifier_serves_as_a_recogniser(model, train, run, planted):
    printed = run(*train(model, SOFTMAX if model == "softmax" else None), "model.epochs=1")
    assert "recognizer=checkpoint recognizer.checkpoint.weights=m/model.ckpt" in printed
    use = "recognizer=checkpoint", "recognizer.checkpoint.weights=m/model.ckpt"
    data = "dataset=folder", f"dataset.root={planted.root}", "dataset.split=test", "aligner=none"
    scores = fiqa_lab.score(list(planted.test["path"][:4]), "scorer=norm", "aligner=none", *use)
    if model == "softmax":  # The norms are those of the user's own class, with the saved weights.
        network = sys.modules["planted"].PlantedBackbone().eval()
        weights = torch.load("m/model.ckpt")["state_dict"]
        network.load_state_dict({key[len("backbone.") :]: weights[key] for key in weights})
        norms = network(2 * planted.test_faces()[:4] - 1).norm(dim=1)
        assert list(scores["score"]) == pytest.approx(norms.tolist(), rel=1e-4)
        run("eval", *data, *use, "scorer=[serfiq,grafiqs]", "erc.resamples=0", "out=study")
        assert set(pd.read_csv("study/summary.csv")["scorer"]) == {"serfiq", "grafiqs"}
        with pytest.raises(fiqa_lab.UserError, match="Use it as recognizer=checkpoint"):
            planted.agreement("scorer=softmax", "scorer.softmax.weights=m/model.ckpt")
    run(*train("sdd"), *use, "model.epochs=1", "model.epoch_size=32", "out=taught")
    assert np.isfinite(planted.agreement("scorer=sdd", "scorer.sdd.weights=taught/model.ckpt"))


def test_a_checkpoint_is_a_recogniser_only_if_the_users_own_files_say_so(
    train, run, refused, planted
):
    run(*train("mine", *subclass(FINE)))
    words = "score", f"input={planted.root}/test_0", "scorer=norm", "aligner=none"
    words += "recognizer=checkpoint", "recognizer.checkpoint.weights=m/model.ckpt"
    assert "learns_to_recognize = True" in refused(*words)
    sys.modules["theirs"].Mine.learns_to_recognize = True
    assert "Wrote" in run(*words, "out=accepted.csv")

    Path("stranger.py").write_text("open('ran', 'w')\nclass Net: pass")
    saved = torch.load("m/model.ckpt")
    torch.save(saved | {"model": "stranger.Net"}, "m/model.ckpt")
    assert "needs its YAML file in FIQA_LAB_CONF" in refused(*words)
    saved["architecture"]["backbone"] = {"name": "stranger.Net"}
    torch.save(saved, "m/model.ckpt")
    assert "must be named in a model's YAML" in refused(*words) and not Path("ran").exists()
