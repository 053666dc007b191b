"""PreFIQs and FROQ against plain transcriptions, and CARPM-FIQA's label in a real training."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F
from torch.nn.utils import prune

from fiqa_lab.models import crfiqa, froq
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.recognizers.samples import sample_faces
from fiqa_lab.scorers.scorer import Faces


@pytest.fixture
def training(people):
    return "train", "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "out=model"


def test_prefiqs_equals_pytorchs_global_pruning(parts):
    scorer = parts("scorer=prefiqs", "scorer.prefiqs.share=0.4").scorer("prefiqs", "tiny")
    faces = Faces(sample_faces(112)[:3], scorer.recognizer)
    whole = scorer.recognizer.network
    thinned = copy.deepcopy(whole)
    layers = [m for m in thinned.modules() if isinstance(m, torch.nn.Conv2d | torch.nn.Linear)]
    prune.global_unstructured([(m, "weight") for m in layers], prune.L1Unstructured, amount=0.4)
    cosine = F.cosine_similarity(whole(faces.tensor), thinned(faces.tensor))
    expected = (1 - (2 - 2 * cosine).sqrt() / 2).numpy()
    assert scorer(faces).numpy() == pytest.approx(expected, abs=2e-3)
    assert scorer.as_network()(faces.tensor).numpy() == pytest.approx(expected, abs=2e-3)
    assert "breaks it" in scorer.notes[0]


def test_prefiqs_prunes_no_more_than_a_compact_network_bears(parts, shared):
    (note,) = parts("scorer=prefiqs").scorer("prefiqs", "mobilefacenet").notes
    assert note == "PreFIQs prunes 20% of mobilefacenet's weights."


def test_froqs_label_is_the_mean_of_three_cosines(parts):
    recognizer = parts().recognizer("tiny")
    x = to_tensor(sample_faces(112)[:1], "cpu")
    noise = torch.randn(2, 3, 112, 112)

    def cosine(image):  # in -1..1
        return F.cosine_similarity(*(recognizer.network(v) for v in (x, (image + 1) / 2))).item()

    occluded = []
    for top in range(0, 112, 14):
        for left in range(0, 112, 14):
            image = 2 * x - 1
            image[..., top : top + 14, left : left + 14] = -1
            occluded.append(cosine(image))
    noisy = [cosine(0.999 * (2 * x - 1) + 0.001 * draw) for draw in noise]
    expected = np.mean([cosine(2 * x.flip(3) - 1), np.mean(noisy), np.mean(occluded)])
    assert froq.pseudo_label(recognizer, x, noise) == pytest.approx(expected, abs=1e-5)


def test_froq_keeps_the_layers_that_add_up_to_the_label():
    rng = np.random.default_rng(0)
    a, b, junk = rng.random((3, 400))
    norms = 5 + np.column_stack([junk, b, np.ones(400), -2 * a - b, 2 * a])
    assert froq.choose_layers(norms, 2 * a + b, 10) == [4, 1]
    assert froq.choose_layers(norms, 2 * a + b, 1) == [4]


def test_froq_scores_by_the_norms_of_the_unchanged_recogniser(training, run, refused, parts):
    printed = run(*training, "model=froq", "model.label_images=8")
    labels = pd.read_csv("model/labels.csv").dropna()
    assert list(labels["split"]) == ["train"] * 8
    scorer = parts("scorer=froq", "scorer.froq.weights=model/model.ckpt").scorer("froq", None)
    layers = scorer.network.head.layers
    network = parts().recognizer("tiny").network
    norms = []
    for name in layers:
        module = network.backbone.get_submodule(name)
        module.register_forward_hook(lambda _, __, out: norms.append(out.square().sum().sqrt()))
    faces = Faces(sample_faces(112)[:1])
    network(faces.tensor)
    assert scorer(faces)["score"].item() == pytest.approx(np.mean(norms), rel=1e-4)
    assert layers[0] in printed
    assert "Unknown setting" in refused(*training, "model=froq", "model.lr=0.1", "out=other")


def test_carpm_regresses_on_the_mean_of_each_images_ratios(training, run, monkeypatch):
    ratios = {}
    labels = {}
    classified = crfiqa.CrFiqa.classify
    loss = crfiqa.crfiqa_loss
    batches = []

    def watched_loss(quality, label, cosines, person, *constants):
        now = crfiqa.certainty_ratio(cosines, person)
        for row, ratio, target in zip(batches[-1].row.tolist(), now, label, strict=True):
            ratios.setdefault(row, []).append(ratio.item())
            labels[row] = target.item()
        return loss(quality, label, cosines, person, *constants)

    monkeypatch.setattr(
        crfiqa.CrFiqa, "classify", lambda *a: batches.append(a[1]) or classified(*a)
    )
    monkeypatch.setattr(crfiqa, "crfiqa_loss", watched_loss)
    small = "model.epochs=3", "model.epoch_size=null", "model.views=0", "model.batch_size=4"
    run(*training, "model=crfiqa", "model.running_label=true", "model.degrade=1", *small)
    positive = [row for row, seen in ratios.items() if min(seen) > 0 and len(seen) == 3]
    assert len(positive) > 10 and max(np.ptp(ratios[row]) for row in positive) > 0.05
    for row in positive:
        assert labels[row] == pytest.approx(np.mean(ratios[row]), abs=1e-5)
