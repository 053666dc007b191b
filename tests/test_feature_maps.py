"""A new head reads the feature map before any pooling. Old heads and SER-FIQ keep their input."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

import fiqa_lab
from fiqa_lab.models.shared.settings import Architecture
from fiqa_lab.models.shared.unpooled import with_unpooled_maps
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.engine import Engine, to_onnx
from fiqa_lab.nets.network import Network, cut_before_pooling
from fiqa_lab.recognizers.onnx_file import OnnxRecognizer
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store import checkpoint

SAMPLES = Path(__file__).parent / "formats"
MAP_HEAD = {"name": "map", "dropout": 0.5}


def timm(model, size=64):
    return {"name": "timm", "model": model, "size": size}


@pytest.mark.parametrize(
    ("backbone", "size", "pooled_shape", "map_shape"),
    [
        ({"name": "edgeface"}, 112, [192], [192, 3, 3]),
        ({"name": "facenet"}, 160, [1792], [1792, 3, 3]),
        (timm("test_resnet"), 64, [96], [96, 2, 2]),
        (timm("test_vit"), 64, [64], [17, 64]),  # 16 patches and the class token
        (timm("crossvit_9_240", 240), 240, [384], [384]),  # It ends in two maps.
    ],
)
def test_the_cut_moves_the_features_but_not_the_embedding(backbone, size, pooled_shape, map_shape):
    pooled = Network(backbone, {"size": size}).eval()
    unpooled = Network(cut_before_pooling(backbone), {"size": size}).eval()
    unpooled.load_state_dict(pooled.state_dict())
    faces = torch.rand(2, 3, size, size)
    with torch.no_grad():
        vectors, expected = pooled.embed(faces)
        maps, embeddings = unpooled.embed(faces)
    assert list(vectors.shape[1:]) == pooled_shape and list(maps.shape[1:]) == map_shape
    assert torch.equal(embeddings, expected)


def test_only_a_network_with_a_head_gets_the_map():
    recognizer = Recognizer(Network({"name": "edgeface"}, {"size": 112}))
    with_head = starting_network(Architecture(head=MAP_HEAD), recognizer, None)
    without_head = starting_network(Architecture(head=None), recognizer, None)  # as in FROQ
    assert with_head.widths() == (192 * 3 * 3, 512)
    assert without_head.widths() == recognizer.network.widths() == (192, 512)


@pytest.mark.parametrize(("version", "before_pooling"), [(2, False), (3, True)])
def test_a_stored_model_keeps_its_cut_and_its_scores(version, before_pooling):
    path = SAMPLES / f"checkpoint/{version}.ckpt"
    assert checkpoint.read(path)["architecture"]["backbone"]["before_pooling"] is before_pooling
    stored = pd.read_csv(path.with_suffix(".csv"))
    words = "scorer=sdd", f"scorer.sdd.weights={path}", "aligner=none"
    scores = fiqa_lab.score(SAMPLES / "inputs/patterns", *words)["score"]
    assert list(scores) == pytest.approx(list(stored["score"]), abs=0.01 * stored["score"].std())


def test_an_old_head_trains_on_with_its_input_and_a_new_one_gets_the_map():
    path = SAMPLES / "checkpoint/2.ckpt"
    old = checkpoint.rebuild_network(checkpoint.read(path), path, None)
    continued = starting_network(Architecture(head=MAP_HEAD, start=str(path)), None, None)
    torch.testing.assert_close(continued.state_dict(), old.state_dict())
    other_head = Architecture(head={"name": "uncertainty"}, start=str(path))
    assert starting_network(other_head, None, None).widths()[0] == 4 * old.widths()[0]


@pytest.mark.parametrize(
    ("backbone", "map_shape"),
    [
        (timm("test_convnext"), [64, 2, 2]),  # A layer with weights follows its pooling.
        (timm("test_efficientnet"), [256, 2, 2]),  # It also pools inside its blocks.
    ],
)
def test_a_head_on_an_onnx_recogniser_gets_the_map(backbone, map_shape):
    body = Network(backbone, {"size": 64})
    original = nn.Sequential(body, nn.Linear(body.widths()[1], 32)).eval()
    faces = torch.rand(2, 3, 64, 64)
    graph = to_onnx(original, faces, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    Path("mine.onnx").write_bytes(graph)
    recognizer = OnnxRecognizer(Path("mine.onnx"), mean=0, std=255)
    with torch.no_grad():
        for parameter in recognizer.network.parameters():
            parameter *= 1.01  # as if it were fine-tuned, so that the graph's weights are outdated
    network = starting_network(Architecture(head=MAP_HEAD), recognizer, None)
    stored = Network(**network.spec).eval()
    stored.load_state_dict(network.state_dict())
    maps, embeddings = stored.embed(faces)
    assert list(maps.shape[1:]) == map_shape
    assert recognizer.network.widths()[0] == map_shape[0]
    torch.testing.assert_close(embeddings, recognizer.network(faces))
    torch.testing.assert_close(Engine(stored, 64)(faces)[0], stored(faces))  # Scoring exports it.


def test_a_recogniser_gives_swifts_labeller_its_unpooled_map():
    pooling = Recognizer(Network({"name": "edgeface"}, {"size": 112}).eval())
    faces = torch.rand(2, 3, 112, 112, generator=torch.manual_seed(0)) * 255
    pooled, embeddings = pooling.embed(faces)
    maps, same_embeddings = with_unpooled_maps(pooling).embed(faces)
    assert maps[0].numel() == 9 * pooled[0].numel()
    torch.testing.assert_close(same_embeddings, embeddings)
