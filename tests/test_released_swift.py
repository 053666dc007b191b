"""A Swift that a user trained with release 0.3.0 still scores, and its YAML file still trains."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import fiqa_lab
from fiqa_lab.core.reasons import REASONS

SAMPLES = Path(__file__).parent / "formats"
#: The command that made the sample.
TRAIN = (
    *("train", "model=mine", "dataset=folder", "dataset.root=patterns", "dataset.split=train"),
    *("recognizer=tiny", "aligner=none", "model.views=1", "model.epochs=1"),
    *("model.epoch_size=8", "model.batch_size=8"),
)


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    for folder in ("inputs", "swift_0.3.0"):
        shutil.copytree(SAMPLES / folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("FIQA_LAB_CONF", "swift_conf")
    monkeypatch.syspath_prepend(tmp_path)


def scorer(folder):
    return "scorer=mine", f"scorer.mine.weights={folder}/model.ckpt", "aligner=none"


def test_its_checkpoint_gives_the_scores_and_reasons_that_it_gave():
    now = fiqa_lab.score("patterns/p9", *scorer("finished"))
    before = pd.read_csv("scores.csv", keep_default_na=False)
    assert list(now["score"]) == pytest.approx(list(before["score"]), abs=1e-4)
    assert list(now["reasons"]) == list(before["reasons"])


def test_the_same_command_says_that_the_recipe_changed(refused):
    before = Path("finished/model.ckpt").read_bytes()
    message = " ".join(refused(*TRAIN, "out=finished", "reuse=true").split())
    assert "Swift was trained in another way up to release 0.3.0" in message
    assert Path("finished/model.ckpt").read_bytes() == before


def test_its_yaml_file_still_trains_a_model_with_reasons(run):
    run(*TRAIN, "out=again")
    result = fiqa_lab.Assessor.load(*scorer("again")).assess(min(Path("patterns/p9").iterdir()))
    assert list(result.outputs) == [f"cost_{reason}" for reason in REASONS]
