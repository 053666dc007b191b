"""Each trainable method's default preset learns a fault that was planted in generated images.

A model's test is called ``test_MODEL_learns...``, and is in a file ``test_learning*.py``.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from planted import PlantedRecognizer
from scipy.stats import spearmanr
from torch.nn.functional import normalize

from fiqa_lab import config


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
