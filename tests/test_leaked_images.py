"""A figure that a teacher or starting weights have flattered never loses its caution."""

from pathlib import Path

import pandas as pd
import pytest

import fiqa_lab
from fiqa_lab.report.leaked_images import LEAKED_IMAGES, leak_caution
from fiqa_lab.store import checkpoint
from tests.planted import IMAGES_PER_PERSON


def test_a_reused_training_and_a_ranking_repeat_the_caution(planted, run):
    words = "model=sdd", "dataset=folder", f"dataset.root={planted.root}", "dataset.split=test"
    words += "recognizer=planted", "aligner=none", "model.epochs=1", "model.epoch_size=32"
    words += ("validation.people=0.2",)  # which is 3 of the 15
    first = fiqa_lab.train(*words, "out=first")
    assert not any("too good" in note for note in first.notes)

    words += (f"model.start={first.checkpoint}",)
    caution = f"were trained on {3 * IMAGES_PER_PERSON} of the held-out images"
    printed = " ".join(run("train", *words, "seed=[0,1]", "out=g").split())
    assert caution in printed.partition("The trainings, on the people held out")[2]
    (note,) = pd.read_csv("g/ranking.csv")["note"]
    assert caution in note and "2 of its 2 trainings" in note

    stored = checkpoint.read(Path("g/seed_1/model.ckpt"))
    reused = fiqa_lab.train(*words, "seed=1", "out=g/seed_1")
    assert reused.run_id == stored["run_id"]
    assert sum(caution in note for note in reused.notes) == 1

    # An older checkpoint has no count, but says whether fiqa_lab trained what it builds on.
    clean = checkpoint.read(first.checkpoint)
    for content in (stored, clean):
        del content["provenance"][LEAKED_IMAGES]
    assert "may have been trained on the held-out images" in leak_caution(stored)
    assert leak_caution(clean) is None


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("formats/**/model.ckpt")))
def test_stored_checkpoints_claim_no_count(path):
    assert "were trained on" not in (leak_caution(checkpoint.read(path)) or "")
