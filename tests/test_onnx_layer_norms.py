"""ONNX recognisers with layer norms convert to PyTorch, and give a head their unpooled map."""

from pathlib import Path

import pytest
import timm
import torch
from torch import nn

import fiqa_lab
from fiqa_lab.models.shared.settings import Architecture
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.engine import to_onnx
from fiqa_lab.recognizers.onnx_file import OnnxRecognizer
from fiqa_lab.store import checkpoint

SIZE = 32
MAP_HEAD = Architecture(head={"name": "map"})


class TokensOfComputedShape(nn.Module):
    """ONNX cannot infer the width that this network's layer norm gets.

    It numbers its tokens by a cumulative sum, as EdgeFace does.
    """

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 8, 8)
        self.norm = nn.LayerNorm(8)
        self.last = nn.Linear(8, 6)

    def forward_features(self, x):
        maps = self.patches(x)
        tokens = self.norm(maps.reshape(maps.shape[0], maps.shape[1], -1).permute(0, 2, 1))
        return tokens + torch.ones_like(tokens).cumsum(1)

    def forward(self, x):
        return self.last(self.forward_features(x).mean(1))


def recognizer_from(module):
    example = torch.rand(2, 3, SIZE, SIZE)
    graph = to_onnx(module.eval(), example, input_names=["x"], dynamic_axes={"x": {0: "n"}})
    Path("mine.onnx").write_bytes(graph)
    return OnnxRecognizer(Path("mine.onnx"), mean=0.0, std=255.0)


@pytest.mark.parametrize(
    "make",
    [
        TokensOfComputedShape,
        lambda: timm.create_model("test_vit", img_size=SIZE, patch_size=8, num_classes=6),
        lambda: timm.create_model("test_convnext", patch_size=1, num_classes=6),
    ],
    ids=["computed shape", "vit", "convnext"],
)
def test_a_head_gets_the_map_of_the_original_network(make):
    original = make()
    recognizer = recognizer_from(original)
    faces = torch.rand(3, 3, SIZE, SIZE)
    maps, embeddings = starting_network(MAP_HEAD, recognizer, None).embed(faces)
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(maps, original.forward_features(faces), **close)
    torch.testing.assert_close(embeddings, original(faces), **close)
    # SER-FIQ's dropout stays where onnxruntime has it, after the pooling.
    torch.testing.assert_close(recognizer.network.embed(faces), recognizer.embed(faces), **close)


def test_a_network_that_could_not_score_is_refused_before_it_is_trained():
    original = TokensOfComputedShape()
    original.norm = nn.LayerNorm(8, bias=False)  # It converts, but then does not export again.
    with pytest.raises(fiqa_lab.UserError, match="does not export to ONNX"):
        starting_network(MAP_HEAD, recognizer_from(original), None)


def test_a_map_that_is_only_flattened_keeps_its_cut_and_so_its_trainings_fingerprints():
    layers = nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 6)
    recognizer = recognizer_from(nn.Sequential(*layers))
    network = starting_network(MAP_HEAD, recognizer, None)
    assert network.widths() == recognizer.network.widths() and not network.backbone.before_pooling


def test_edgefaces_file_serves_serfiq_and_training(shared, people, run):
    words = "recognizer=onnx", f"recognizer.onnx.weights={shared}/weights/edgeface_xs.onnx"
    words += "recognizer.onnx.mean=127.5", "recognizer.onnx.std=127.5", "aligner=none"
    scores = fiqa_lab.score(people / "p0", "scorer=serfiq", *words)["score"]
    expected = fiqa_lab.score(people / "p0", "scorer=serfiq", "recognizer=edgeface", "aligner=none")
    assert list(scores) == pytest.approx(list(expected["score"]), abs=1e-3)

    data = "dataset=folder", f"dataset.root={people}"
    quick = "model.epochs=1", "model.epoch_size=8"
    run("train", "model=sdd", *data, *words, *quick, "out=m")
    assert checkpoint.read(Path("m/model.ckpt"))["state_dict"]["head.3.weight"].numel() == 192 * 9

    trained = "scorer=sdd", "scorer.sdd.weights=m/model.ckpt", "aligner=none"
    alone = fiqa_lab.score(people / "p0", *trained, batch_size=1)["score"]
    in_threes = fiqa_lab.score(people / "p0", *trained, batch_size=3)["score"]
    assert alone.nunique() > 1 and list(alone) == pytest.approx(list(in_threes), abs=1e-3)
