"""LightQNet: the authors' published model, and the recipe that trains one."""

import math
import shutil
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from planted import small_backbone

import fiqa_lab
from fiqa_lab import config
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats.released import part_description
from fiqa_lab.models import lightqnet
from fiqa_lab.store import checkpoint

PUBLISHED = "weights/lightqnet-dm100.pb"
ONE_STEP = "model.epochs=1", "model.epoch_size=8", "model.validation_size=4"


@pytest.fixture
def reference(shared):
    """The reference crops' paths, and the scores that OpenCV gave them with the published file."""
    table = pd.read_csv(shared / "expected/lightqnet.csv")
    return [shared / "expected/crops" / name for name in table["crop"]], list(table["lightqnet"])


def photograph_of(crop, shared):
    return shared / "data/lfw/images" / crop.stem[:-5] / f"{crop.stem}.jpg"


def test_the_published_model_is_the_default_and_gives_the_reference_scores(shared, reference):
    crops, expected = reference
    assert sha256(shared / PUBLISHED) == config.load("scorer", "lightqnet")["source"]["sha256"]
    scores = fiqa_lab.score(crops, "scorer=lightqnet", "aligner=none")["score"]
    assert list(scores) == pytest.approx(expected, abs=0.002)
    # From the whole photographs too, which checks the crop.
    photos = [photograph_of(crop, shared) for crop in crops]
    scores = fiqa_lab.score(photos, "scorer=lightqnet")["score"]
    assert list(scores) == pytest.approx(expected, abs=0.01)


def test_the_published_model_exports_and_gates(shared, reference, run):
    crops, expected = reference
    run("export", "scorer=lightqnet")
    session = onnxruntime.InferenceSession("scorer.onnx")
    faces = np.stack([cv2.imread(str(crop), cv2.IMREAD_COLOR_RGB) for crop in crops])
    assert list(session.run(None, {"faces": faces})[0]) == pytest.approx(expected, abs=0.002)

    Path("photos").mkdir()
    photos = [shutil.copy(photograph_of(crop, shared), "photos") for crop in crops]
    run("calibrate", "scorer=lightqnet", "input=photos", "target.discard=0.25", "out=gate.json")
    assert "MS-Celeb-1M" in run("export", "calibration=gate.json", "out=gate.zip")
    for gate in ("gate.json", "gate.zip"):
        assessor = fiqa_lab.Assessor.load(gate)
        scores = [assessor.assess(photo).score for photo in photos]
        assert scores == pytest.approx(expected, abs=0.01)


def test_old_calibrations_are_not_outdated_by_the_published_layout(shared, parts):
    builder = parts("scorer=[lightqnet,swift]")
    built = [builder.built_part(builder.scorer(name, None)) for name in ("lightqnet", "swift")]
    # Neither scorer had layouts in the releases that stored these descriptions.
    assert part_description(built[0]).keys() == part_description(built[1]).keys()
    assert built[0].fingerprint.settings.keys() == built[1].fingerprint.settings.keys()


def field(number, content):
    """Returns a field of a protocol buffer that holds up to 16,383 bytes."""
    return bytes([number << 3 | 2, len(content) & 127 | 128, len(content) >> 7]) + content


def constant(name, values):
    """Returns a TensorFlow graph of one constant."""
    shape = b"".join(field(2, bytes([8, side])) for side in values.shape)
    data = field(4 if values.size > 1 else 5, values.astype("<f4").tobytes())
    tensor = b"\x08\x01" + field(2, shape) + data
    attribute = field(1, b"value") + field(2, field(8, tensor))
    return field(1, field(1, name.encode()) + field(2, b"Const") + field(5, attribute))


def test_a_frozen_graphs_weights_get_pytorchs_names_and_axes(refused, people):
    kernel = np.arange(120.0).reshape(2, 3, 4, 5)  # height, width, inputs, outputs
    graph = constant("Net/Conv/weights", kernel) + constant("Net/End/biases", np.array([0.5]))
    Path("renamed.bin").write_bytes(graph)
    weights = checkpoint.read(Path("renamed.bin"))
    assert weights.keys() == {"Net.Conv.conv.weight", "Net.End.bias"}
    assert weights["Net.Conv.conv.weight"].tolist() == np.einsum("hwio->oihw", kernel).tolist()
    assert weights["Net.End.bias"].tolist() == [0.5]

    Path("cut.pb").write_bytes(graph[:200])
    words = "score", f"input={people}/p0", "scorer=lightqnet", "aligner=none"
    assert "damaged" in refused(*words, "scorer.lightqnet.weights=cut.pb")
    other_network = refused(*words, "scorer.lightqnet.weights=renamed.bin")
    assert "does not hold the weights of lightqnet" in other_network
    assert "published weights of any scorer" in refused(
        "train", "model=lightqnet", "model.start=renamed.bin"
    )


def test_training_can_start_from_the_published_model(shared, reference, planted):
    crops, expected = reference
    shutil.copy(shared / PUBLISHED, "start.pb")
    unchanged = "model.lr=0", "model.freeze_norm=true", "model.half=false", "model.batch_size=2"
    weights = planted.train("lightqnet", "model.start=start.pb", *ONE_STEP, *unchanged)
    words = "scorer=lightqnet", f"scorer.lightqnet.weights={weights}", "aligner=none"
    assert list(fiqa_lab.score(crops, *words)["score"]) == pytest.approx(expected, abs=0.002)
    assert "MS-Celeb-1M" in checkpoint.read(weights)["terms"]["its starting weights"]


def test_the_published_model_can_teach(shared, planted):
    weights = planted.train("diffiqa_r", "scorer=lightqnet", "model.label_images=40", *ONE_STEP)
    assert "MS-Celeb-1M" in checkpoint.read(weights)["terms"]["scorer lightqnet"]
    labels = pd.read_csv("diffiqa_r/labels.csv").dropna()
    images = [planted.root / name for name in labels["image"]]
    scores = fiqa_lab.score(images, "scorer=lightqnet", "aligner=none")["score"]
    assert np.corrcoef(labels["label"], scores)[0, 1] > 0.9


def test_a_scorer_can_replace_the_teacher(planted, refused):
    small = small_backbone("lightqnet")
    weights = planted.train("lightqnet", "scorer=norm", *small, *ONE_STEP)
    assert checkpoint.read(weights)["provenance"]["teachers"] == ["norm"]
    assert pd.read_csv("lightqnet/labels.csv")["label"].between(0, 1).all()
    assert "needs a teacher" in refused("train", "model=lightqnet", "model.equalize=sex")


@pytest.mark.parametrize(
    ("words", "teachers"),
    [([], []), (["scorer=swift"], ["swift"]), (["scorer.norm.recognizer=tiny"], ["norm"])],
)
def test_a_scorer_teaches_only_if_it_is_named_or_given_a_setting(words, teachers):
    cfg = config.compose("train", ["model=lightqnet", *words])
    assert config.selected(cfg, "scorer") == teachers


def test_the_pair_loss_is_the_cross_entropy_of_each_pairs_lower_score():
    torch.manual_seed(0)
    logits = torch.randn(2, 3)
    labels = torch.rand(2, 3, 3)
    labels = (labels + labels.mT) / 2
    source = torch.tensor([[0, 1, 2], [3, 4, 3]])  # the second person has only two images
    losses = []
    for person in range(2):
        for a, b in combinations(range(3), 2):
            if source[person, a] != source[person, b]:
                score = logits[person, [a, b]].sigmoid().min().item()
                label = labels[person, a, b].item()
                losses.append(-label * math.log(score) - (1 - label) * math.log(1 - score))
    is_pair = source[:, :, None] != source[:, None, :]
    assert lightqnet.pair_loss(logits, labels, is_pair).item() == pytest.approx(np.mean(losses))


def test_distillation_is_a_kl_divergence_that_leaves_the_teacher_alone():
    logits = torch.tensor([0.3, -1.0, 2.0], requires_grad=True)
    targets = torch.tensor([0.9, 0.2, math.nan], requires_grad=True)
    loss = lightqnet.distillation_loss(logits, targets)
    coin = torch.distributions.Bernoulli
    expected = torch.distributions.kl_divergence(coin(targets[:2]), coin(logits=logits[:2]))
    assert loss.item() == pytest.approx(expected.sum().item() / 3, rel=1e-4)
    loss.backward()
    assert targets.grad is None and logits.grad[2] == 0


def test_the_label_is_the_same_whatever_the_scale_of_the_recognisers_cosines():
    rng = np.random.default_rng(0)
    mated = np.linspace(0.35, 0.85, 101)  # a tenth lies below the authors' threshold
    non_mated = np.concatenate([noise := rng.normal(0, 0.07, 100), -noise])
    assert lightqnet.label_scale(mated, non_mated, 0.1) == pytest.approx((0.4, 1 / 16))
    squeezed = lightqnet.label_scale(0.5 + mated / 2, 0.5 + non_mated / 2, 0.1)
    assert squeezed == pytest.approx((0.7, 1 / 32))
    assert lightqnet.label_scale(mated, non_mated, 0.1, 0.5, 0.02) == (0.5, 0.02)
    with pytest.raises(fiqa_lab.errors.UserError, match="different people"):
        lightqnet.label_scale(mated, non_mated + 0.5, 0.1)
