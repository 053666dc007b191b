"""The baseline scorer ``mirror``, against a slow obvious version."""

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageOps


def one_by_one(network, crop):
    """Mirrors with Pillow, embeds each picture alone in PyTorch, and takes the cosine by hand."""
    vectors = []
    for picture in (Image.fromarray(crop), ImageOps.mirror(Image.fromarray(crop))):
        pixels = torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 255
        vectors.append(network(pixels)[0].detach().numpy())
    plain, mirrored = vectors
    return plain @ mirrored / np.sqrt((plain @ plain) * (mirrored @ mirrored))


def test_mirror_and_its_export_equal_the_obvious_version(parts, run, shots):
    scorer = parts("scorer=mirror").scorer("mirror", "tiny")
    size = (scorer.size, scorer.size)
    crops = np.stack([Image.fromarray(images[0]).resize(size) for images in shots[:4]])
    crops[0] = np.maximum(crops[0], crops[0, :, ::-1])  # a symmetric picture

    scores = scorer.outputs_for_crops(crops, ())["score"]
    expected = [one_by_one(scorer.recognizer.network, crop) for crop in crops]
    assert scores == pytest.approx(expected, abs=1e-4)
    assert scores[0] == pytest.approx(1, abs=1e-5)
    assert scores[1:].max() < 0.99

    run("export", "scorer=mirror", "recognizer=tiny", "out=mirror.onnx")
    session = onnxruntime.InferenceSession("mirror.onnx")
    exported = session.run(None, {session.get_inputs()[0].name: crops})[0]
    assert exported == pytest.approx(expected, abs=1e-4)
