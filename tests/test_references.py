"""Detections, embeddings and scores against other people's code."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

from fiqa_lab.core.detection.face import Face
from fiqa_lab.nets.engine import to_onnx
from fiqa_lab.scorers.scorer import Faces


@pytest.mark.parametrize(
    "name, like, pixels",
    [("retinaface", "retinaface", 1), ("mtcnn", "mtcnn", 1), ("scrfd", "retinaface", 10)],
)
def test_detections(name, like, pixels, shared, parts):
    expected = pd.read_csv(shared / "expected/detections.csv").query("detector == @like")
    images = [
        np.array(Image.open(shared / "data/lfw/images" / image)) for image in expected["image"]
    ]
    aligner = parts(*["aligner.mtcnn.quick=false"] * (name == "mtcnn")).aligner(name)
    faces = np.stack([found[0].row for found in aligner.detector(images)])
    assert np.abs(np.delete(faces, 4, 1) - expected.iloc[:, 2:].to_numpy()).max() < pixels
    if name == "retinaface":
        for image, face, path in zip(images, faces, expected["image"], strict=True):
            crop = np.array(
                Image.open(shared / "expected/crops" / path.split("/")[1].replace(".jpg", ".png"))
            )
            assert np.abs(aligner.crop(image, Face(face), 112).astype(int) - crop).mean() < 1


def test_embeddings(shared, reference_crops, parts):
    crops, scores = reference_crops
    expected = pd.read_csv(shared / "expected/mobilefacenet_embeddings.csv", index_col=0).loc[
        scores["crop"]
    ]
    assert (
        np.abs(Faces(crops, parts().recognizer("mobilefacenet")).embeddings.numpy() - expected).max(
            axis=None
        )
        < 1e-3
    )


@pytest.mark.parametrize(
    "name, sign, tolerance",
    [
        ("norm", 1, 0.01),
        ("serfiq", 1, 0.01),
        ("faceqan", 1, 0.025),
        ("brisque", -1, 0.5),
        ("niqe", -1, 0.1),
    ],
)
def test_scores(name, sign, tolerance, reference_crops, parts):
    crops, expected = reference_crops
    scorer = parts(f"scorer={name}").scorer(name, "mobilefacenet")
    assert sign * np.asarray(scorer(Faces(crops, scorer.recognizer))) == pytest.approx(
        expected[name], abs=tolerance
    )


@pytest.mark.parametrize("opset_and_batch", ["free", "fixed"])
def test_an_onnx_file_gives_embeddings_dropout_and_gradients(
    opset_and_batch, reference_crops, parts
):
    crops, expected = reference_crops
    backbone = parts().recognizer("mobilefacenet").network.backbone
    axes = {"x": {0: "n"}} if opset_and_batch == "free" else None
    with open("mine.onnx", "wb") as file:
        file.write(
            to_onnx(backbone, torch.rand(1, 3, 112, 112), input_names=["x"], dynamic_axes=axes)
        )
    chosen = parts(
        *("recognizer=onnx", "recognizer.onnx.weights=mine.onnx", "scorer=[norm,serfiq,faceqan]"),
        *(
            "recognizer.onnx.mean=[123.675,116.28,103.53]",
            "recognizer.onnx.std=[58.395,57.12,57.375]",
        ),
    )
    for name, tolerance in (("norm", 0.01), ("serfiq", 0.01), ("faceqan", 0.025)):
        scorer = chosen.scorer(name, "onnx")
        assert scorer(Faces(crops[:2], scorer.recognizer)).numpy() == pytest.approx(
            expected[name][:2], abs=tolerance
        )


def test_facenet_matches_facenet_pytorch(shared, parts):
    from facenet_pytorch import InceptionResnetV1

    theirs = InceptionResnetV1().eval()
    theirs.load_state_dict(torch.load(shared / "weights/facenet-casia-webface.pt"))
    x = torch.rand(2, 3, 160, 160)
    ours = parts().recognizer("facenet_casia").embed(x)[1]
    torch.testing.assert_close(
        ours / ours.norm(dim=1, keepdim=True), theirs((255 * x - 127.5) / 128), atol=1e-4, rtol=0
    )


def test_lfw_accuracy(shared, run):
    run(
        *("eval", "dataset=lfw", f"dataset.root={shared}/data/lfw", "pairs=official", "out=lfw"),
        *("recognizer=mobilefacenet", "aligner=retinaface", "scorer=norm", "erc.resamples=0"),
    )
    row = pd.read_csv("lfw/verification.csv").iloc[0]
    print("accuracy", row["accuracy"])
    assert row["accuracy"] >= 0.991 and (row["mated"], row["non_mated"]) == (2100, 2100)


def test_edgeface_matches_its_onnx_export(shared, reference_crops, parts):
    crops, _ = reference_crops
    x = (crops.transpose(0, 3, 1, 2).astype("f4") - 127.5) / 127.5
    session = onnxruntime.InferenceSession(shared / "weights/edgeface_xs.onnx")
    found = Faces(crops, parts().recognizer("edgeface")).embeddings.numpy()
    assert found == pytest.approx(session.run(None, {"input": x})[0], abs=1e-3)
