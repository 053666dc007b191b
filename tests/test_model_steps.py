"""A step of every model and preset, in every precision, on the CPU and on a real or fake GPU.

The presets keep their own losses, heads and optimisers. The batches are small, and so are the
largest networks: ``test_gpu.py`` trains those at their full size.
"""

import pytest
import torch

from fiqa_lab import config
from fiqa_lab.errors import UserError
from fiqa_lab.nets.network import Network
from tests.fake_cuda import HAS_REAL_GPU, real_or_fake_cuda
from tests.short_trainings import (
    PRECISIONS,
    TRAINED_MODELS,
    PreparedTraining,
    short_training,
    shrink_large_networks,
)

PRESETS = [
    (model, preset) for model in TRAINED_MODELS for preset in config.load("model", model)["presets"]
]
#: How far a loss may lie from the CPU's in 32 bits, as a share of it.
LOSS_TOLERANCE = 0.05
#: The least cosine between a gradient and the CPU's in 32 bits. With four faces in a batch, batch
#: norm magnifies the rounding of ``bf16-mixed``, and the deepest untrained network gets 0.85.
LEAST_COSINE = 0.8


def dot(first, second):
    """Returns the dot product of two gradients, which hold a tensor under each name."""
    return sum(float(first[name].flatten() @ second[name].flatten()) for name in first)


def assert_alike(found, expected, case):
    assert found.losses == pytest.approx(expected.losses, rel=LOSS_TOLERANCE), case
    assert [name for name, value in found.gradients.items() if value is None] == [], case
    length = dot(found.gradients, found.gradients) ** 0.5
    expected_length = dot(expected.gradients, expected.gradients) ** 0.5
    assert length == pytest.approx(expected_length, rel=0.3), case
    cosine = dot(found.gradients, expected.gradients) / (length * expected_length)
    assert cosine > LEAST_COSINE, case
    # A bias that batch norm cancels has no gradient but rounding, and so may stay as it is.
    unmoved = found.gradients.keys() - found.moved
    assert found.moved and all(found.gradients[name].ndim == 1 for name in unmoved), case


@pytest.mark.parametrize(("model", "preset"), PRESETS)
def test_a_step_is_alike_on_every_device_and_in_every_precision(model, preset, people, monkeypatch):
    if HAS_REAL_GPU:  # It would draw other masks than the CPU does from the same seed.
        for dropout in ("dropout", "feature_dropout"):
            monkeypatch.setattr(torch._VF, dropout, lambda x, *args: x)
    smaller = shrink_large_networks(monkeypatch, model)
    words = short_training(model, people, *smaller, preset=preset, steps=1, batch_size=4)
    training = PreparedTraining(*words)
    if model in ("diffiqa_r", "ediffiqa") and preset == "paper":
        # An absolute error's gradient flips if rounding takes a score past its label, in 0..1.
        training.model.network.offset += 3
    expected = training.run("cpu", "32")
    assert_alike(training.run("cpu", "bf16-mixed"), expected, "bf16-mixed on the CPU")
    # ``16-mixed`` would skip steps until it had found a factor on the loss that does not overflow.
    scale = 16 / max(float(gradient.abs().max()) for gradient in expected.gradients.values())
    with real_or_fake_cuda():
        for precision in PRECISIONS:
            assert_alike(training.run("gpu", precision, scale), expected, f"{precision} on a GPU")


def test_steps_that_overflow_on_purpose_do_not_stop_a_training(people):
    def steps(count):
        training = PreparedTraining(*short_training("crfiqa", people, steps=count, batch_size=2))
        with real_or_fake_cuda():
            return training.run("gpu", "16-mixed")

    first = steps(1)
    assert not first.moved and not all(value.isfinite().all() for value in first.gradients.values())
    assert steps(20).moved


def test_an_overflow_in_half_precision_is_named(people):
    training = PreparedTraining(*short_training("pcnet", people, steps=1, batch_size=2))
    training.start["network.backbone.widen.0.weight"] *= 1e6
    with real_or_fake_cuda():
        assert training.run("gpu", "bf16-mixed").moved
        with pytest.raises(UserError, match="try trainer.precision=bf16-mixed"):
            training.run("gpu", "16-mixed")


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_mixed_precision_does_not_round_scores_that_lie_close_together(half, parts):
    """In bfloat16, the numbers near 80 lie 0.5 apart."""
    tiny = parts().recognizer("tiny").network
    torch.manual_seed(0)
    network = Network(tiny.backbone, tiny.preprocess.settings, {"name": "linear"}, 0.1, 80).eval()
    faces = torch.rand(8, 3, 112, 112)
    faces *= torch.linspace(0.1, 1, 8).view(-1, 1, 1, 1)
    expected = network(faces).detach()
    with real_or_fake_cuda() as gpu, torch.autocast("cuda", half):
        found = network.to(gpu)(faces.to(gpu)).detach().cpu()
    assert (found - expected).abs().max() < 0.3 * expected.std()
