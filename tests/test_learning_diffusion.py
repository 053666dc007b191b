"""The default presets of DifFIQA's family learn, and take the teacher that the manual names."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from planted import SIZE

from fiqa_lab import config
from fiqa_lab.builder.method import build_method
from fiqa_lab.builder.parts import Builder
from fiqa_lab.models import ddpm
from fiqa_lab.store import checkpoint


def test_ddpm_learns_to_restore_better_than_doing_nothing(run, monkeypatch):
    """The images are small and smooth, so that a third of the preset's steps is enough."""
    monkeypatch.setattr(ddpm, "FACE_SIZE", SIZE)
    rng = np.random.default_rng(0)
    for number in range(100):
        folder = Path("smooth", f"person_{number // 5}")
        folder.mkdir(parents=True, exist_ok=True)
        corners = Image.fromarray(rng.integers(40, 216, (2, 2, 3), np.uint8))
        corners.resize((SIZE, SIZE)).save(folder / f"{number}.png")
    data = "dataset=folder", "dataset.root=smooth", "aligner=none", "recognizer=tiny"
    run("train", "model=ddpm", *data, "model.epochs=1", "out=ddpm")

    figures = checkpoint.read(Path("ddpm/model.ckpt"))["held_out"]
    for step in (4, 50):  # DifFIQA restores from step 4.
        assert figures[f"psnr_t{step}/restored"] > figures[f"psnr_t{step}/input"] + 0.5


def test_diffiqa_r_learns_the_fault(planted):
    assert planted.learnt("diffiqa_r") > 0.8


def test_ediffiqa_learns_the_fault(planted):
    """With each face in its own centre, and the error on the labels' own scale, it reaches 0.73."""
    assert planted.learnt("ediffiqa") > 0.8


def untrained_ediffiqa(planted, *words):
    data = "dataset=folder", f"dataset.root={planted.root}", "dataset.split=train"
    words = "model=ediffiqa", *data, "recognizer=planted", "aligner=none", *words
    checked = config.configure("train", config.parse_overrides(words))
    builder = Builder(checked.cfg)
    return build_method(builder, None).model_for(builder.dataset(), checked.options)


@pytest.mark.filterwarnings("ignore:predict returned None")
def test_a_face_is_no_part_of_its_centre_even_if_it_is_its_persons_only_labelled_one(planted):
    model = untrained_ediffiqa(planted, "model.label_images=40", "model.views=1")
    examples = model.examples
    rows = np.flatnonzero(model.usable)
    assert len(rows) == 40 and not examples.clean[rows].all()
    for row, centre in zip(rows, model.centres_of(torch.from_numpy(rows)), strict=True):
        others = [
            examples.embeddings[image]
            for image in np.flatnonzero(examples.clean)
            if examples.person[image] == examples.person[row] and image != examples.source[row]
        ]
        assert centre.numpy() == pytest.approx(np.sum(others, axis=0), abs=1e-4)


@pytest.mark.parametrize("model", ["diffiqa_r", "ediffiqa"])
@pytest.mark.parametrize(
    ("words", "teacher"),
    [
        ("", "mirror"),
        ("scorer.mirror.recognizer=tiny", "mirror"),
        ("scorer=serfiq", "serfiq"),
        ("scorer=diffiqa", "diffiqa"),
        ("scorer.diffiqa.weights=ddpm.ckpt", "diffiqa"),
        ("model.repeats=3", "diffiqa"),
        ("preset=paper", "diffiqa"),
    ],
)
def test_the_teacher(model, words, teacher):
    cfg = config.compose("train", [f"model={model}", "dataset=folder", *words.split()])
    assert config.selected(cfg, "scorer") == [teacher]
    assert "default_teacher" not in config.model_settings(cfg)


def test_a_training_that_predates_a_setting_had_its_default(planted):
    words = "model.epochs=1", "model.epoch_size=32", "model.label_images=40", "reuse=true"
    weights = planted.train("ediffiqa", *words, "model.relative_loss=false")
    content = torch.load(weights, weights_only=True)
    del content["record"]["parts"]["model"]["settings"]["relative_loss"]
    torch.save(content, weights)
    planted.train("ediffiqa", *words, "model.relative_loss=false")
    assert torch.load(weights, weights_only=True)["run_id"] == content["run_id"]
