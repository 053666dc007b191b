"""``compare`` names only the recognisers that a real training used."""

import shutil
from pathlib import Path

import pytest

from fiqa_lab.core.provenance.fingerprint import stable_hash
from fiqa_lab.core.provenance.run_record import Recipe
from fiqa_lab.models.crfiqa import CrFiqa
from fiqa_lab.store import checkpoint
from fiqa_lab.store.files import packaged_folder
from tests.planted import small_backbone
from tests.test_compare_marks import layout_of
from tests.test_compare_recognizers import made_up, rows_of

QUICK = "model.epochs=1", "model.epoch_size=8", "model.batch_size=4", "model.views=0"
SMALL = small_backbone("lightqnet")
OWN = "trained with a recogniser of its own"


class Mine(CrFiqa):
    """A user's classifier, which ``compare`` cannot know by its name."""


class Imitates(CrFiqa):
    """A user's classifier that reads the recogniser only in its training steps."""

    def loss(self, batch):
        return super().loss(batch) + (batch.embedding.mean() if self.training else 0)


def contrast(examples):
    return [examples.crops(row, 16).std() for row in range(len(examples))]


@pytest.fixture
def train(planted, run, monkeypatch):
    """Returns the words that train a model on the planted people, into the folder ``m``."""
    shutil.copytree(planted.conf, "conf")
    Path("conf/model").mkdir()
    text = (packaged_folder("conf") / "model/crfiqa.yaml").read_text()
    for own in (Mine, Imitates):
        name = own.__name__.lower()
        yaml = text.replace("fiqa_lab.models.crfiqa.CrFiqa", f"{__name__}.{own.__name__}")
        Path(f"conf/model/{name}.yaml").write_text(yaml.replace("name: crfiqa", f"name: {name}"))
    Path("conf/model/plain.yaml").write_text(f"labeller: {__name__}.contrast\n")
    monkeypatch.setenv("FIQA_LAB_CONF", str(Path("conf").resolve()))
    data = "dataset=folder", f"dataset.root={planted.root}", "dataset.split=test"
    return "train", *data, "recognizer=planted", "aligner=none", *QUICK, "out=m"


def said_of(folder):
    """Returns the words and the mark of a trained model, in a column of the planted recogniser."""
    recipe = checkpoint.read(Path(folder, "model.ckpt"))["recipe"]
    (row,) = layout_of([made_up("planted", "", trained=recipe)]).to_frame().itertuples()
    return row.scorer_recognizer, row.same_recognizer


@pytest.mark.parametrize(
    ("words", "said", "is_marked"),
    [
        (("model=mine", *SMALL), OWN, False),
        (("model=mine", *SMALL, "model.epochs=2"), f"{OWN}; epoch chosen with planted", True),
        (("model=mine", *SMALL, "model.epochs=2", "validation.people=0"), OWN, False),
        (("model=mine",), "trained with planted", True),
        (("model=lightqnet", *SMALL), "trained with planted", True),
        (("model=diffiqa_r", *SMALL), "trained with planted", True),  # Its teacher is mirror.
        (("model=diffiqa_r", *SMALL, "scorer.mirror.recognizer=tiny"), "trained with tiny", False),
        (("model=plain", *SMALL), "", False),
    ],
)
def test_only_a_recogniser_that_was_used_is_named(words, said, is_marked, train, run):
    run(*train, *words)
    assert said_of("m") == (said, is_marked)


def test_a_resumed_training_remembers_what_it_read(train, run, monkeypatch):
    words = *train, "model=imitates", *SMALL, "validation.people=0"
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("fiqa_lab.commands.train.save_model", lambda *_, **__: exit(1))
        run(*words)
    assert "Resuming" in run(*words)  # No step is left to run.
    assert said_of("m") == ("trained with planted and a recogniser of its own", True)


def test_a_recogniser_behind_the_starting_checkpoint_keeps_its_mark(train, run):
    run(*train, "model=diffiqa_r", *SMALL, "out=first")
    run(*train, "model=mine", *SMALL, "model.start=first/model.ckpt")
    assert said_of("m") == ("trained with planted and an earlier checkpoint", True)


def test_published_lightqnet_and_a_model_that_starts_from_it(
    shared, train, planted, run, monkeypatch
):
    monkeypatch.setattr("fiqa_lab.commands.eval._write_report", lambda *_: None)  # for speed
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr("fiqa_lab.papers.score_results.ScoreResults.save_figures", lambda *_: {})
    (published,) = shared.glob("weights/**/lightqnet-dm100.pb")
    run(*train, "model=lightqnet", f"model.start={published}", "dataset.split=train")
    run(
        *("eval", *train[1:6], "erc.starting_fnmr=0.3", "erc.resamples=0", "erc.shuffles=0"),
        *("scorer=[lightqnet,tuned:lightqnet]", "scorer.tuned.weights=m/model.ckpt", "out=s"),
    )
    shutil.rmtree("m")
    assert rows_of(run, "input=s")[1] == {
        "lightqnet": ("published weights; recogniser unknown", False),
        "tuned": ("trained with planted and published weights", True),
    }


def test_an_older_recipe_keeps_its_hash():
    stored = {"record": None, "summary": "abc", "data": "def"}
    assert stable_hash(Recipe.from_json(stored)) == stable_hash(stored)
