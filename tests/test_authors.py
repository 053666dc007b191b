"""Official files against the outputs of the authors' own classes, on weights filled by a rule.

The deep networks take minutes, and run with FIQA_LAB_TEST_LARGE=1, which also takes all twelve
faces in place of two.
"""

import json
import os
import zlib
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from pytorch_lightning.callbacks import ModelCheckpoint

from fiqa_lab.nets.architectures import unet
from fiqa_lab.nets.architectures.retinaface import RetinaFaceNet
from fiqa_lab.nets.engine import to_onnx, to_tensor
from fiqa_lab.scorers.scorer import Faces
from fiqa_lab.store import checkpoint

LARGE = bool(os.environ.get("FIQA_LAB_TEST_LARGE"))
large = pytest.mark.skipif(not LARGE, reason="takes minutes: set FIQA_LAB_TEST_LARGE=1")


def filled(key, shape):
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    u = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
    if key.endswith("running_var"):
        values = (1 + 0.5 * u) * (0.001 if key.endswith("features.running_var") else 1)
    elif key.endswith(("running_mean", "bias")):
        values = 0.1 * u
    elif len(shape) == 1 or key.endswith(".g"):
        values = 0.6 + 0.2 * u
    else:
        values = u * np.sqrt(3 / np.prod(shape[1:]))
    return torch.from_numpy(values.astype("f4"))


@pytest.fixture
def authors(shared):
    """Saves a network's file as its authors do; gives the crops, and their outputs for them."""

    def saved(name):
        record = json.loads((shared / f"expected/authors/{name}.json").read_text())
        content = {key: filled(key, shape) for key, shape in record["keys"]}
        if inside := record["wrapper"]["tensors_under"]:
            content = {inside: content, "epoch": 25}
        if name.startswith("adaface"):
            content["callbacks"] = {ModelCheckpoint: {"best_model_score": torch.tensor(0.9)}}
            content["lr_schedulers"] = [{"milestones": Counter([12, 20])}]
        torch.save(content, "weights.pth", _use_new_zipfile_serialization="vggface2" not in name)
        images = record["images"][: None if LARGE else 2]
        crops = np.stack([Image.open(shared / "expected/crops" / image) for image in images])
        return crops, {key: np.array(value) for key, value in record["outputs"].items()}

    yield saved
    Path("weights.pth").unlink(missing_ok=True)  # hundreds of megabytes


def assert_same(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected[: len(found)], rtol=tolerance, atol=tolerance)


def assert_same_embeddings(found, expected):
    assert_same(found.norm(dim=1), expected["embedding_norm"])
    assert_same(found[:, :16], expected["embedding_first_16"])


@pytest.mark.parametrize(
    "file, name",
    [
        ("ediffiqa_t", "ediffiqa"),
        ("ediffiqa_s", "ediffiqa"),
        ("magface_r18_dp", "magface"),
        ("crfiqa_s", "crfiqa"),
        ("sdd", "sdd"),
        pytest.param("ediffiqa_m", "ediffiqa", marks=large),
        pytest.param("ediffiqa_l", "ediffiqa", marks=large),
        pytest.param("magface_r100_ddp", "magface", marks=large),
        pytest.param("crfiqa_l", "crfiqa", marks=large),
        pytest.param("diffiqa_r", "diffiqa_r", marks=large),
    ],
)
def test_scorers(file, name, authors, parts):
    crops, expected = authors(file)
    scorer = parts(f"scorer={name}", f"scorer.{name}.weights=weights.pth").scorer(name, None)
    found = scorer.network(to_tensor(crops, "cpu"))
    assert_same(found, expected["score"])
    if file == "ediffiqa_t":  # its scores differ by less than that tolerance
        assert found.numpy() == pytest.approx(expected["score"][: len(found)], rel=1e-3)
    if LARGE:
        assert_same(scorer(Faces(crops))["score"], expected["score"])


@pytest.mark.parametrize(
    "file, name",
    [
        ("adaface_ir_18", "adaface"),
        ("vggface2_senet50", "vggface2"),
        ("magface_r18_dp", "checkpoint"),
        pytest.param("crfiqa_s", "checkpoint", marks=large),
        pytest.param("adaface_ir_50", "adaface", marks=large),
        pytest.param("adaface_ir_101", "adaface", marks=large),
        pytest.param("arcface_r100", "arcface_r100", marks=large),
    ],
)
def test_recognisers(file, name, authors, parts):
    crops, expected = authors(file)
    words = f"recognizer={name}", f"recognizer.{name}.weights=weights.pth"
    network = parts(*words).recognizer(name).network
    crops = [cv2.resize(crop, (network.size, network.size)) for crop in crops]
    assert_same_embeddings(network(to_tensor(crops, "cpu")), expected)


@large
def test_arcface_as_its_authors_export_it(authors, parts, monkeypatch):
    crops, expected = authors("arcface_r50_onnx")
    words = "recognizer=arcface_r100", "recognizer.arcface_r100.weights=weights.pth"
    backbone = parts(*words).recognizer("arcface_r100").network.backbone
    monkeypatch.setattr("fiqa_lab.nets.engine.OPSET", 11)
    model = onnx.load_from_string(to_onnx(backbone, torch.zeros(1, 3, 112, 112)))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "None"
    onnx.save(model, "weights.pth")
    recognizer = parts("recognizer=arcface", "recognizer.arcface.weights=weights.pth")
    found = recognizer.recognizer("arcface").embed(to_tensor(crops, "cpu"))[1]
    assert_same_embeddings(found, expected)


@pytest.mark.parametrize("stage", [2, *(pytest.param(n, marks=large) for n in (0, 1, 3, 4))])
def test_grafiqs(stage, authors, parts):
    crops, expected = authors("grafiqs_iresnet50")
    words = "recognizer=arcface_r100", "recognizer.arcface_r100.weights=weights.pth"
    chosen = parts(*words, "scorer=grafiqs", f"scorer.grafiqs.stage={stage}")
    found = chosen.scorer("grafiqs", "arcface_r100")(Faces(crops))
    assert_same(-found, expected["image_block1_block2_block3_block4"][:, stage])


def test_retinaface_with_the_resnet_body(authors):
    crops, expected = authors("retinaface_r50")
    net = RetinaFaceNet("resnet50")
    path = Path("weights.pth")
    checkpoint.load_strictly(
        net, checkpoint.published_state_dict(checkpoint.read(path)), path, "RetinaFace"
    )
    rows = net(255 * to_tensor(crops, "cpu"))
    assert rows.shape[1] == expected["anchors"]
    assert_same(rows.mean(1), expected["mean_over_anchors_of_score_box4_landmarks10"])
    assert_same(rows[:, -1], expected["last_anchor"])


@large
def test_diffiqas_unet_noising_and_restoration(authors, parts):
    crops, expected = authors("diffiqa_unet")
    scorer = parts("scorer=diffiqa", "scorer.diffiqa.weights=weights.pth").scorer("diffiqa", "tiny")
    x = 2 * to_tensor(crops[:3], "cpu") - 1
    draws = [np.random.RandomState(i).standard_normal((1, 3, 112, 112)) for i in range(5)]
    noise = torch.from_numpy(np.stack(draws)).float()
    predicted = scorer.unet(x, torch.full((3,), 4))
    assert_same(predicted[..., ::16, ::16], expected["unet_at_t4_first_3_images_every_16th_pixel"])
    noisy = scorer.schedule.add_noise(x[:1], noise[0], torch.tensor([5]))
    assert_same(noisy[0, :, ::16, ::16], expected["noisy_image0_every_16th_pixel"])
    restored = unet.restore(scorer.unet, scorer.schedule, noisy, 4, noise[1:])
    assert_same(restored[0, :, ::16, ::16], expected["restored_image0_every_16th_pixel"], 2e-3)
