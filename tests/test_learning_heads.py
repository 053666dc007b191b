"""The methods that put a head on the recogniser's feature map learn a planted fault."""

import cv2
import numpy as np
import pytest
import torch
from planted import SIZE, PlantedBackbone, PlantedRecognizer
from torch.nn.functional import normalize

import fiqa_lab
from fiqa_lab.models.magface import MagFace
from fiqa_lab.models.shared.settings import Architecture
from fiqa_lab.nets.network import BACKBONES, Network
from fiqa_lab.recognizers.recognizer import FromWeights

SHORT = "model.views=0", "model.epoch_size=400"


class PoolingBackbone(PlantedBackbone):
    """The planted backbone, cut as EdgeFace is: after a normalisation, unless the cut is moved."""

    def __init__(self, before_pooling=False):
        super().__init__()
        self.before_pooling = before_pooling

    def trunk(self, x):
        maps = self.body(x)
        return maps if self.before_pooling else self.end[:-1](maps)

    def tail(self, features):
        return self.end(features) if self.before_pooling else self.end[-1](features)


@pytest.fixture
def like_edgeface(monkeypatch):
    """Gives ``recognizer=planted`` a ``PoolingBackbone``, which counts as a built-in one."""
    monkeypatch.setitem(BACKBONES, "pooling", PoolingBackbone)
    network = Network({"name": "pooling"}, {"size": SIZE})
    network.load_state_dict(PlantedRecognizer().network.state_dict())
    monkeypatch.setattr(PlantedRecognizer, "network", network.eval())


def test_sdd_learns_the_fault(planted):
    assert planted.learnt("sdd") > 0.6


def test_crfiqa_learns_the_fault(planted):
    assert planted.learnt("crfiqa") > 0.6


def test_faceqnet_learns_the_fault(planted):
    assert planted.learnt("faceqnet", *SHORT) > 0.45


def test_pcnet_learns_the_fault(planted):
    assert planted.learnt("pcnet", *SHORT) > 0.6


def test_pfe_learns_the_fault(planted, like_edgeface):
    # It gets about 0.6, and 0.2 if its head reads the normalised vector.
    assert planted.learnt("pfe", "model.views=0", "model.epoch_size=800") > 0.4


def test_rankiqa_learns_to_rank_noise(planted):
    """It learns its own distortions, not the fault. The patterns are too smooth to show blur."""
    weights = planted.train("rankiqa", "model.epoch_size=20", "model.validation_size=4")
    clean = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in planted.test["path"][:40]]
    noise = np.random.default_rng(0).normal(0, 40, (SIZE, SIZE, 3))
    noisy = [(image + noise).clip(0, 255).astype(np.uint8) for image in clean]
    assessor = fiqa_lab.Assessor.load(
        "scorer=rankiqa", f"scorer.rankiqa.weights={weights}", "aligner=none"
    )
    scores = np.array([assessor.assess(image).score for image in clean + noisy])
    of_clean, of_noisy = scores.reshape(2, -1)
    assert np.mean(of_clean > of_noisy) > 0.8


def test_magface_learns_the_fault_as_the_norm_of_an_unharmed_embedding(planted, like_edgeface):
    weights = planted.train("magface", "model.epochs=6")
    scorer = "scorer=magface", f"scorer.magface.weights={weights}"
    assert planted.agreement(*scorer) > 0.35  # about 0.5, and 0.15 without the length layer

    faces = planted.test_faces()
    _, before = PlantedRecognizer().embed(faces)
    _, after = FromWeights(weights).embed(faces)
    torch.testing.assert_close(normalize(after), normalize(before), atol=1e-4, rtol=0)
    scores = fiqa_lab.score(list(planted.test["path"]), "aligner=none", *scorer)["score"]
    assert after.norm(dim=1).tolist() == pytest.approx(list(scores), rel=1e-3)

    again = Architecture(head={"name": "norm"}, start=str(weights), tune=0)
    continued = MagFace.build_network(again, None, None, length_layer=True)
    assert continued(faces).tolist() == pytest.approx(list(scores), rel=1e-3)
    assert all(parameter.requires_grad for parameter in continued.length_layer.parameters())
