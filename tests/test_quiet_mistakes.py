"""Mistakes in a user's method or call that raise no error by themselves, or a puzzling one."""

import numpy as np
import pytest
import torch
from test_own_methods import FINE, backbone, head, subclass, train  # noqa: F401
from torch import nn

import fiqa_lab
from fiqa_lab import config
from fiqa_lab.commands.train import model_cautions
from fiqa_lab.config.keywords import as_overrides
from fiqa_lab.core.provenance.differences import cause_and_names, changed_value_lines
from fiqa_lab.core.provenance.run_record import data_differences
from fiqa_lab.models.checks.network import require_working_head
from fiqa_lab.models.checks.parameters import check_optimised
from fiqa_lab.models.ddpm import Ddpm
from fiqa_lab.nets.network import Network
from fiqa_lab.pipeline import disk_array
from fiqa_lab.pipeline.read_only import ReadOnlyArrays

# ruff: noqa: F811
SHORT = "model.epochs=1", "model.epoch_size=32"


def labeller_that(statement):
    code = f"def mine(examples):\n    {statement}\n    return labels(examples)"
    return "labeller: theirs.mine", code


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("e = examples.embeddings; e -= e.mean(0)", "Change a copy"),
        ("torch.from_numpy(examples.embeddings).add_(1)", "changed examples.embeddings"),
        ("torch.from_numpy(examples.held_out).fill_(False)", "changed examples.held_out"),
    ],
)
def test_a_labeller_cannot_change_the_examples(statement, message, train, refused):
    assert message in refused(*train("wrong", *labeller_that(statement)))


def test_what_a_labeller_may_change_does_not_reach_the_training(train, recwarn):
    arrays = "person source clean has_mate held_out dataset_number embeddings unit"
    meddling = (
        f"assert not any(getattr(examples, a).flags.writeable for a in {arrays.split()}); "
        "assert not examples.fault_strengths.flags.writeable; "
        "[examples.crops.photo(row).fill(0) for row in range(len(examples))]; "
        "examples.embeddings_of(0).fill(0); torch.from_numpy(examples.unit).sum(); "
        "examples.person = np.zeros(len(examples), int)"
    )
    yaml, code = labeller_that(meddling)
    meddled = fiqa_lab.train(*train("meddles", yaml, code)[1:], *SHORT)
    plain = fiqa_lab.train(*train("plain", "labeller: theirs.labels", code)[1:], *SHORT, out="p")
    assert meddled.metrics == plain.metrics
    weights = [torch.load(model.checkpoint)["state_dict"] for model in (meddled, plain)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert not [warning for warning in recwarn if "not writable" in str(warning.message)]


def test_an_array_on_disk_is_read_only_too(monkeypatch):
    monkeypatch.setattr(disk_array, "WINDOW_BYTES", 64)
    arrays = ReadOnlyArrays()
    array = arrays.protect("unit", disk_array.stacked([np.ones((50, 4))], (50, 4)))
    assert array.pages is not None and array[np.arange(3)].flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        array[3][:] = 0
    with pytest.raises(fiqa_lab.UserError, match=r"examples\.unit"), arrays.watching("It"):
        torch.from_numpy(array).zero_()


@pytest.mark.parametrize(
    "mistake",
    [
        head("embedding.softmax(0)[:, 0]"),
        head("embedding[:, 0] / embedding.abs().max()"),
        backbone("self.layer(x - x.mean(0)).mean((2, 3))"),
    ],
)
def test_a_network_that_mixes_the_faces_of_a_batch_is_refused(mistake, train, refused):
    assert "one output alone, and another in a batch" in refused(*train("wrong", *mistake))


@pytest.mark.parametrize("mixes", [False, True])
def test_a_head_that_starts_at_zero_is_checked_and_left_as_it_was(mixes):
    class Head(nn.Sequential):
        def __init__(self, features, embedding):
            super().__init__(nn.BatchNorm1d(embedding), nn.Dropout(), nn.Linear(embedding, 1))
            nn.init.zeros_(self[2].weight)

        def forward(self, features, embedding):
            return super().forward(embedding - mixes * embedding.mean(0))

    layers = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Flatten())
    network = Network(layers, {"size": 16}, {"name": "my.Head"}, own_classes=lambda _: Head)
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    random_state = torch.get_rng_state()
    if mixes:
        with pytest.raises(fiqa_lab.UserError, match="another in a batch"):
            require_working_head(network)
    else:
        require_working_head(network)
    torch.testing.assert_close(dict(network.state_dict()), before, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_layer_in_a_plain_list_is_named(train, refused):
    body = "def __init__(self, inputs): super().__init__(inputs); self.heads = [nn.Linear(1, 1)]"
    mine = subclass(f"{FINE} + self.heads[0](scores[:, None]).mean()", body=body)
    printed = refused(*train("wrong", *mine))
    assert "self.heads[0].weight" in printed and "nn.ModuleList" in printed


def test_fixed_networks_need_no_optimiser():
    model = nn.Linear(1, 1)
    model.teachers = {"a": nn.Linear(1, 1).eval(), "b": nn.Linear(1, 1).requires_grad_(False)}
    model.unused = [nn.Linear(1, 1), model]
    model.teachers["a"](model.teachers["b"](model(torch.ones(1)))).backward()
    assert check_optimised(model, [torch.optim.SGD(model.parameters())]) is None
    assert "optimiser: self.bias." in check_optimised(model, [torch.optim.SGD([model.weight])])


def test_a_failed_export_gives_its_cause_and_no_graph(train, capfd):
    mine = backbone("F.adaptive_avg_pool2d(self.layer(x), 4)")
    with pytest.raises(fiqa_lab.UserError, match="divides that of its input") as error:
        fiqa_lab.train(*train("wrong", *mine)[1:])
    assert "pull request" not in str(error.value) and "%" not in str(error.value)
    assert "graph" not in "".join(capfd.readouterr())


def test_the_notes_count_the_missing_labels(train):
    code = "mine = lambda e: np.where(np.cumsum(~e.held_out) <= 3, labels(e), np.nan) + "
    code += "np.where(e.held_out, np.nan, 0)"
    model = fiqa_lab.train(*train("few", "labeller: theirs.mine", code)[1:], *SHORT)
    assert "to 397 of the 400 examples. That leaves 3 with a label" in " ".join(model.notes)


@pytest.mark.parametrize(("restored", "has_failed"), [(19.0, True), (np.nan, True), (21.0, False)])
def test_a_diffusion_model_that_makes_faces_worse_gets_a_caution(restored, has_failed):
    figures = {"psnr_t4/input": 20.0, "psnr_t4/restored": restored}
    saved = {"provenance": {"validation_people": 0, "figures_on_training_faces": figures}}
    cautions = " ".join(model_cautions(saved | {"held_out": {}}, Ddpm))
    assert ("Do not use this model" in cautions) == has_failed


def test_other_data_is_explained():
    differences = data_differences(("a", ["image"]), ("b", ["image"]))
    assert cause_and_names(differences) == "other data"
    assert "Images were added, removed, renamed or edited" in changed_value_lines(differences)
    differences = data_differences(("a", ["image"]), ("b", ["image", "sex"]))
    assert "had the columns image, and now has image, sex" in changed_value_lines(differences)


@pytest.mark.parametrize("baseline", [["norm"], {"norm": {}}])
def test_a_scorer_that_is_given_twice_is_told_the_form_that_works(baseline):
    overrides = "scorer=sdd", "scorer.sdd.weights=a.ckpt"
    with pytest.raises(fiqa_lab.UserError, match=r"(?s)given twice.*scorer=\['sdd', 'norm'\]"):
        fiqa_lab.evaluate(*overrides, scorer=baseline)
    cfg = config.configure("eval", as_overrides(overrides, {"scorer": ["sdd", "norm"]})).cfg
    assert list(cfg.scorer) == ["sdd", "norm"] and cfg.scorer.sdd.weights == "a.ckpt"


def test_one_model_does_not_replace_another_in_a_study():
    with pytest.raises(fiqa_lab.UserError, match="'a:sdd', 'b:sdd'"):
        fiqa_lab.evaluate("scorer=sdd", "scorer.sdd.weights=a.ckpt", "scorer.sdd.weights=b.ckpt")


@pytest.mark.parametrize(
    "text", ["nan", "1e3", "007", "True", "null", "a, b (c)", "[draft]", "it's", "", "${x}", "é/1"]
)
def test_a_python_string_for_a_text_setting_stays_text(text, train):
    train("mine", "labeller: theirs.labels\nhow: ok\npower: 2")
    settings = {"how": text, "power": "3", "in_python_only": "1e3", "names": ["nan", "1"]}
    model = config.configure("train", as_overrides(["model=mine"], {"model": settings})).cfg.model
    assert (model.how, model.power, model.in_python_only) == (text, 3, "1e3")
    assert list(model.names) == ["nan", "1"]


def test_other_strings_are_read_as_on_the_command_line():
    settings = {"scorer": "[serfiq]", "seed": "1", "calibration": "null", "components": "true"}
    settings["scorer.serfiq.passes"] = "5"
    words = [f"{key}={value}" for key, value in settings.items()]
    assert list(map(str, as_overrides([], settings))) == words
