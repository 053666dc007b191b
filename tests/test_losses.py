"""Each loss and label against a slow, obvious version or a case worked on paper."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance

from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.models import (
    crfiqa,
    ddpm,
    ediffiqa,
    faceqnet,
    magface,
    pcnet,
    pfe,
    rankiqa,
    sdd,
    swift,
    tiny,
)
from fiqa_lab.models.loading import EpochOrder, SeededSamples, balancing_probabilities
from fiqa_lab.nets.architectures import unet

T = torch.tensor
COSINES = T([[0.8, 0.1, -0.2], [0.3, -0.4, 0.5], [-0.3, -0.1, 0.6]])
PERSON = T([0, 1, 2])


def cross_entropy(row, own, logit):
    logits = [64 * (logit if k == own else x) for k, x in enumerate(row)]
    return math.log(sum(map(math.exp, logits))) - logits[own]


@pytest.mark.parametrize("sizes", [(1, 24), (5, 24), (24, 24), (7, 3)])
def test_wasserstein_matches_scipy(sizes):
    u, v = (np.random.default_rng(n).normal(size=(4, n)) for n in sizes)
    assert sdd.wasserstein(u, v + 0.3) == pytest.approx(list(map(wasserstein_distance, u, v + 0.3)))


def test_sdd_labels():
    rng = np.random.default_rng(0)
    person = rng.permutation([0, 0, 0, 1, 1, 2, 3, 3, 3, 3])
    unit = unit_length(rng.normal(size=(4, 6))[person] + rng.normal(size=(10, 6)))
    distances = np.full(10, np.nan)
    for i in np.flatnonzero(person != 2):
        mates = (person == person[i]) & (np.arange(10) != i)
        distances[i] = wasserstein_distance(
            unit[mates] @ unit[i], unit[person != person[i]] @ unit[i]
        )
    expected = (
        100 * (distances - np.nanmin(distances)) / (np.nanmax(distances) - np.nanmin(distances))
    )
    assert sdd.sdd_labels(unit, person, 24, 2, rng) == pytest.approx(expected, nan_ok=True)
    sampled = sdd.sdd_labels(unit, person, 5, 300, rng)
    assert np.corrcoef(sampled[person != 2], expected[person != 2])[0, 1] > 0.95


def test_crfiqa():
    targets = [0.8 / 1.1, -0.4 / 1.5, 0.6 / 0.9]  # the last has only negative rivals
    assert crfiqa.certainty_ratio(COSINES, PERSON).tolist() == pytest.approx(targets)
    assert crfiqa.certainty_ratio(COSINES, PERSON, shifted=False)[0] == pytest.approx(8)
    assert not crfiqa.certainty_ratio(COSINES.clone().requires_grad_(), PERSON).requires_grad
    quality = [0.5, 0.9, 0.6]
    total = 0
    for own, (row, q, target) in enumerate(zip(COSINES.tolist(), quality, targets, strict=True)):
        gap = abs(q - target)
        total += cross_entropy(row, own, math.cos(math.acos(row[own]) + 0.5)) + 10 * (
            gap**2 if gap < 0.5 else gap - 0.25
        )
    assert crfiqa.crfiqa_loss(T(quality), T(targets), COSINES, PERSON, 0.5, 10) == pytest.approx(
        total / 3, rel=1e-5
    )


def test_carpms_running_label_is_each_images_mean_ratio():
    running = crfiqa.RunningLabel(4)
    running.update(T([0, 1, 2]), T([0.2, 0.9, -0.4]))
    assert running.mean.tolist() == pytest.approx([0.2, 0.9, -0.4, 0])
    running.update(T([2, 0]), T([0.6, 0.4]))
    running.update(T([3, 0]), T([0.7, 0.9]))
    assert running.mean.tolist() == pytest.approx([0.5, 0.9, (0 + 0.6) / 2, 0.7])


def test_magface():
    norms = T([30.0, 5, 90], requires_grad=True)
    total = 0
    for own, (row, a) in enumerate(zip(COSINES.tolist(), (30, 10, 90), strict=True)):
        logit = (
            math.cos(math.acos(row[own]) + 0.45 + 0.35 * (a - 10) / 100)
            if row[own] > 0
            else row[own]
        )
        total += cross_entropy(row, own, logit) + 35 * (a / 110**2 + 1 / a)
    loss = magface.magface_loss(norms, COSINES, PERSON, (10, 110), (0.45, 0.8), 35)
    assert loss.item() == pytest.approx(total / 3, rel=1e-5)
    loss.backward()
    assert norms.grad.sign().tolist() == [-1, 0, 1]  # an easy face grows, and a hard one shrinks


def test_ranking():
    scores = 10 * torch.randn(2, 4, 6)
    pairs = product(range(4), range(2), range(2), range(6), range(6))
    expected = (
        sum(max(0, 10 - (scores[i, d, a] - scores[j, d, b])) for d, i, j, a, b in pairs if a < b)
        / 48
    )
    assert rankiqa.ranking_loss(scores, 10).item() == pytest.approx(float(expected), rel=1e-5)


def test_the_diffusion_input():
    one = torch.ones(2, 1, 1, 1)
    found = ddpm.corrupt(unet.noise_schedule(), one, -one, T([0, 99]), 2 * one).flatten()
    blends = (1, 1 - 2 * math.sin(math.pi * 99 / 200))
    levels = (0.99995872, 0.97209274)
    assert found.tolist() == pytest.approx(
        [a**0.5 * x + 2 * (1 - a) ** 0.5 for x, a in zip(blends, levels, strict=True)], abs=1e-4
    )


def test_ediffiqa():
    embeddings = np.array([[1, 0], [3, 2], [9, 9], [5, 5.0]])
    centres = ediffiqa.class_centres(
        embeddings, np.array([0, 0, 0, 1]), np.array([0.9, 0.8, 0.1, 0.7]), 0.7, 2
    )
    assert centres[0].tolist() == [2, 1] and np.isnan(centres[1]).all()
    # Cosines 0.6 to the centre and 0.8 to the teacher: the target is 0.9 - 0.2.
    loss = ediffiqa.ediffiqa_loss(T([0.4]), T([[3.0, 4]]), T([0.9]), T([[1.0, 0]]), T([[0, 2.0]]))
    assert loss.item() == pytest.approx(0.5 * 0.3 + 0.5 * 0.2)


def test_faceqnet_labels():
    unit = np.array([[1, 0], [0.6, 0.8], [0, 1], [1, 0], [0.8, 0.6]])
    person = np.array([0, 0, 0, 1, 0])
    source = np.array([0, 1, 2, 3, 1])
    labels = faceqnet.similarity_to_best(unit, person, source, np.array([1, 5, 2, np.nan, np.nan]))
    assert labels == pytest.approx([0.6, np.nan, 0.8, np.nan, np.nan], nan_ok=True)


def test_pairwise_losses():
    assert pcnet.pcnet_loss(T([[0.9, 0.4], [0.2, 0.7]]), T([0.5, 0.5])).item() == pytest.approx(
        (0.01 + 0.09) / 2
    )

    a = torch.randn(3, 4)
    b = torch.randn(3, 4)
    variance = torch.rand(3, 2, 4) + 0.1
    likelihood = (
        torch.distributions.Normal(b, variance.sum(1).sqrt()).log_prob(a).sum(1).mean().item()
    )
    assert pfe.mutual_likelihood_loss(a, b, variance.log()).item() == pytest.approx(
        -2 * likelihood - 4 * math.log(2 * math.pi), rel=1e-5
    )


def test_imitation():
    loss = tiny.imitation_loss(T([[2.0, 0], [3, 4]]), T([[1.0, 0], [0, 1]]), relations=10)
    assert loss.item() == pytest.approx(0.1 + 10 * 2 * 0.36 / 4)


def test_swifts_cost_loss():
    logarithms = T([[1.0, 2]]).log()
    costs = T([[0.0, 4]])
    loss = swift.cost_loss(logarithms, costs, T([[0.2, 1]]))
    assert loss.item() == pytest.approx(0.2 * 1 + (2 - 4 + 4 * math.log(4 / 2)))


def test_each_epoch_and_process_draws_its_own_but_repeatably():
    def epoch(number, rank=0, processes=1):
        return list(EpochOrder(np.arange(10, 20), 10, 0, rank, processes, epoch=number))

    assert epoch(1) == epoch(1) != epoch(2)
    assert sorted(epoch(1, 0, 2) + epoch(1, 1, 2)) == epoch(1) and {
        key[2] for key in epoch(1)
    } == set(range(10, 20))
    samples = SeededSamples(lambda row, rng: {"draw": rng.random()}, seed=0)

    def draws(number, workers):
        return [
            x["draw"].item()
            for x in torch.utils.data.DataLoader(
                samples, sampler=epoch(number), num_workers=workers
            )
        ]

    assert draws(1, 2) == draws(1, 0) and len({*draws(1, 2), *draws(2, 2)}) == 20
    assert balancing_probabilities(np.array([0, 0, 0, 1.0])) == pytest.approx([1 / 6] * 3 + [1 / 2])
