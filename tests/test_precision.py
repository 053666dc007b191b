"""The precision in which networks run, as far as a CPU can show it. See also ``test_gpu.py``."""

import pytest
import torch

import fiqa_lab
from fiqa_lab.models import froq
from fiqa_lab.models import model as base_model
from fiqa_lab.models.shared.classifier import Classifier
from fiqa_lab.process.arithmetic import full_precision
from fiqa_lab.scorers.learned import Learned

BACKENDS = torch.backends
FULL_PRECISION = {"conv": "ieee", "matmul": "ieee", "repeatable": True, "mixed": False}


def settings():
    """Returns the settings of PyTorch that decide how a GPU would compute now."""
    return {
        "conv": BACKENDS.cudnn.conv.fp32_precision,
        "matmul": BACKENDS.cuda.matmul.fp32_precision,
        "repeatable": BACKENDS.cudnn.deterministic and not BACKENDS.cudnn.benchmark,
        "mixed": torch.is_autocast_enabled("cpu"),
    }


@pytest.fixture
def settings_during(monkeypatch):
    """Watches a function, and returns a list that gets the ``settings`` at each of its calls."""

    def watch(owner, name):
        seen = []
        function = getattr(owner, name)

        def watched(*args):
            seen.append(settings())
            return function(*args)

        monkeypatch.setattr(owner, name, watched)
        return seen

    return watch


@pytest.fixture
def train(run, people):
    data = "dataset=folder", f"dataset.root={people}", "dataset.split=train", "recognizer=tiny"
    return lambda *words: run("train", *data, "trainer.accelerator=cpu", *words)


@pytest.mark.parametrize(
    ("owner", "setting", "value"),
    [
        (BACKENDS, "fp32_precision", "tf32"),
        (BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
        (BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        (BACKENDS.cuda.matmul, "allow_tf32", True),
        (BACKENDS.cudnn, "allow_tf32", False),
        (BACKENDS.cudnn, "benchmark", True),
    ],
)
def test_scoring_overrules_the_callers_settings_and_puts_them_back(
    owner, setting, value, portraits, fresh_cache, settings_during, monkeypatch
):
    monkeypatch.setattr("fiqa_lab.pipeline.score_run.may_stay_on_cpu", lambda trainer: False)
    seen = settings_during(Learned, "__call__")
    default = getattr(owner, setting)
    with full_precision():  # Leaving this block undoes the side effects of the change below.
        BACKENDS.cudnn.allow_tf32 = True
        BACKENDS.cudnn.deterministic = False
        setattr(owner, setting, value)
        try:
            with torch.autocast("cpu"):
                before = settings()
                fiqa_lab.score(portraits[:2], cache=True)  # With the cache, it takes a GPU's path.
                assert settings() == before and getattr(owner, setting) == value
        finally:
            setattr(owner, setting, default)
    assert seen[-1] == FULL_PRECISION


def test_the_older_switches_can_still_be_read():
    """Lightning and users' own scorers read them, and PyTorch raises an error if they disagree."""
    with full_precision():
        assert not BACKENDS.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "highest"
    assert BACKENDS.cudnn.allow_tf32


def test_froqs_labels_and_held_out_scores_are_computed_as_scoring_would(train, settings_during):
    while_labelling = settings_during(froq, "pseudo_label")
    while_measuring = settings_during(base_model, "held_out_figures")
    train("model=froq", "model.label_images=4", "cache=false")
    assert while_labelling == [FULL_PRECISION] * 4
    assert while_measuring == [FULL_PRECISION]


@pytest.mark.parametrize("model", ["crfiqa", "magface"])
def test_a_classifiers_cosines_stay_in_32_bits(model, train, monkeypatch):
    types = set()
    classify = Classifier.classify

    def watched(classifier, batch):
        result = classify(classifier, batch)
        types.add((torch.is_autocast_enabled("cpu"), result.cosines.dtype))
        return result

    monkeypatch.setattr(Classifier, "classify", watched)
    one_step = "model.epochs=1", "model.epoch_size=2", "model.batch_size=2"
    train(f"model={model}", "trainer.precision=bf16-mixed", *one_step)
    assert types == {(True, torch.float32)}
