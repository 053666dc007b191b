"""Each trainable method's default preset learns a fault that was planted in generated images.

A model's test is called ``test_MODEL_learns...``, and is in a file ``test_learning*.py``.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from planted import PlantedRecognizer, as_faces, small_backbone
from scipy.stats import spearmanr
from torch.nn.functional import cosine_similarity, normalize

from fiqa_lab import config
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.layouts import open_network

#: The body of the bundled recogniser stands in for ImageNet's weights, which would be downloaded.
PRETRAINED = f"model.start={packaged_folder('checkpoints') / 'tiny.ckpt'}"


@pytest.mark.parametrize("model", config.choices("model"))
def test_every_model_has_a_test_of_its_learning(model):
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_learning*.py"))
    assert re.search(rf"^def test_{model}_learns", tests, re.MULTILINE)


def mean_similarities(embeddings, identity):
    """Returns each image's mean cosine with its person's other images, and with other people's."""
    unit = normalize(embeddings).numpy()
    cosines = unit @ unit.T
    same = identity.to_numpy()[:, None] == identity.to_numpy()
    return cosines.mean(1, where=same & ~np.eye(len(unit), dtype=bool)), cosines.mean(
        1, where=~same
    )


def test_the_fault_moves_the_embedding_and_leaves_no_trace_in_its_norm(planted):
    _, embeddings = PlantedRecognizer().embed(planted.test_faces())
    mated, non_mated = mean_similarities(embeddings, planted.test["identity"])
    assert mated.mean() > non_mated.mean() + 0.3
    assert spearmanr(mated, planted.test["strength"]).statistic < -0.7
    assert abs(planted.agreement("scorer=norm", "recognizer=planted")) < 0.2


def test_froq_learns_the_fault(planted):
    assert planted.learnt("froq", "model.label_images=100") > 0.25


def test_lightqnet_learns_the_fault(planted):
    shorter = "model.epoch_size=1200", "model.validation_size=8"
    assert planted.learnt("lightqnet", *small_backbone("lightqnet"), PRETRAINED, *shorter) > 0.5


def test_swift_learns_the_fault(planted):
    shorter = "model.views=1", "model.epochs=1", "model.epoch_size=3200"
    assert planted.learnt("swift", *small_backbone("swift"), *shorter) > 0.5


def test_tiny_learns_to_tell_people_apart(planted):
    shorter = "model.views=0", "model.epochs=1", "model.epoch_size=3200", "model.batch_size=32"
    weights = planted.train("tiny", *small_backbone("tiny"), PRETRAINED, *shorter)
    student, _ = open_network(weights, [], "tiny")
    mated, non_mated = mean_similarities(student(planted.test_faces()), planted.test["identity"])
    assert mated.mean() > non_mated.mean() + 0.25
    # So few people do not teach a stranger's direction, so that is checked on the training people.
    seen = as_faces(sorted(planted.root.glob("train_*/*.png")))
    _, of_teacher = PlantedRecognizer().embed(seen)
    assert cosine_similarity(student(seen), of_teacher).mean() > 0.25  # It is 0 before training.
