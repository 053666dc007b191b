"""A ``ddpm`` training of release 0.3.0 still scores, and the same command says why it differs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import fiqa_lab

SAMPLES = Path(__file__).parent / "formats"
#: The command that made the samples.
TRAIN = (
    *("train", "model=ddpm", "dataset=folder", "dataset.root=patterns", "dataset.split=train"),
    *("recognizer=tiny", "aligner=none", "model.widths=[8]", "model.epochs=2"),
    *("model.epoch_size=2", "model.batch_size=2", "model.validation_size=2"),
)


@pytest.fixture(autouse=True)
def samples(tmp_path):
    for folder in ("inputs", "ddpm_0.3.0"):
        shutil.copytree(SAMPLES / folder, tmp_path, dirs_exist_ok=True)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_its_checkpoint_gives_the_scores_that_it_gave():
    scorer = "scorer=diffiqa", "scorer.diffiqa.weights=finished/model.ckpt"
    now = fiqa_lab.score(
        "patterns/p9", *scorer, "scorer.diffiqa.repeats=1", "recognizer=tiny", "aligner=none"
    )
    assert list(now["score"]) == pytest.approx(list(pd.read_csv("scores.csv")["score"]), abs=1e-4)


@pytest.mark.parametrize("out", ["finished", "killed"])
def test_the_same_command_names_the_difference_and_changes_nothing(out, refused):
    before = contents(out)
    words = *TRAIN, f"out={out}", "reuse=true"
    message = refused(*words)
    assert "model.relative_loss was false, and is now true" in message
    assert "overwrite=true" in message
    # With the earlier loss, the settings are the same. The rest cannot be compared.
    message = refused(*words, "model.relative_loss=false")
    assert "release 0.3.0 recorded a recogniser" in message and "overwrite=true" in message
    assert contents(out) == before


def test_a_killed_training_starts_afresh_on_request(run, monkeypatch):
    monkeypatch.setattr("fiqa_lab.models.ddpm.CHECKED_STEPS", (2,))
    monkeypatch.setattr("fiqa_lab.models.ddpm.CHECKED_FACES", 2)
    printed = run(*TRAIN, "out=killed", "overwrite=true")
    assert "Epoch 1/2" in printed and "Resuming" not in printed
    assert Path("killed/model.ckpt").exists() and not Path("killed/unfinished").exists()
