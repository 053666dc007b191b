"""The names in MLflow's run list, of which only the start can be seen."""

import itertools
import random
import shutil
from pathlib import Path

import pytest

from fiqa_lab import config
from fiqa_lab.report.run_names import VISIBLE_LENGTH, RunFacets, distinct_names

#: For each thing that users vary: the usual parameters, another choice, and the words for that.
VARIED = {
    "recogniser": (
        {"recognizers": ["arcface"], "recognizer.arcface.weights": None},
        {"recognizers": ["arcface_r100"], "recognizer.arcface_r100.weights": None},
        "arcface_r100",
    ),
    "faults": (
        {},
        {f"degradation.{key}": value for key, value in config.load("degradation", "mild").items()},
        "mild",
    ),
    "FMR": ({"erc.fmr": 0.001}, {"erc.fmr": 0.0001}, "FMR 0.0001"),
    "FNMR": ({"erc.starting_fnmr": None}, {"erc.starting_fnmr": 0.1}, "FNMR 0.1"),
    "aligner": ({"aligners": ["native"]}, {"aligners": ["mtcnn_crop"]}, "mtcnn_crop"),
    "calibration": ({"calibration": None}, {"calibration": "gates/2027/door.zip"}, "door.zip"),
    "split": ({"dataset.split": "test"}, {"dataset.split": "train"}, "train split"),
    "seed": ({"seed": 0}, {"seed": 7}, "seed 7"),
    "setting": ({"scorer.serfiq.rate": 0.4}, {"scorer.serfiq.rate": 0.1}, "rate=0.1"),
    "file": (
        {"scorer.sdd.weights": "runs/long/way/down/a/model.ckpt"},
        {"scorer.sdd.weights": "runs/long/way/down/b/model.ckpt"},
        "…b/model.ckpt",
    ),
}


def study(changes, **more):
    params = {"study": "quality", "scorers": ["serfiq", "sdd"]}
    for name, (usual, other, _) in VARIED.items():
        params |= other if name in changes else usual
    params["dataset"] = f"lfw ({params['dataset.split']})"
    params["dataset_hash"] = "".join(str(int(x in changes)) for x in ("faults", "split", "seed"))
    return RunFacets({key: str(value) for key, value in (params | more).items()})


@pytest.mark.parametrize("varied", VARIED)
def test_the_one_difference_comes_first_whatever_else_is_unusual(varied):
    others = VARIED.keys() - {varied, "FNMR"}
    for unusual in (set(), others):
        names = distinct_names([study(unusual), study({*unusual, varied})])
        assert names[1].startswith(VARIED[varied][2])
        assert names[0][:VISIBLE_LENGTH] != names[1][:VISIBLE_LENGTH]


def test_studies_that_each_change_one_thing_each_begin_with_it():
    _, *names = distinct_names([study(set()), *(study({varied}) for varied in VARIED)])
    for name, (_, _, words) in zip(names, VARIED.values(), strict=True):
        assert name.startswith(words), name


def test_a_grids_names_are_alike_in_form():
    axes = [("", varied) for varied in ("faults", "recogniser")]
    names = distinct_names([study(set(changes)) for changes in itertools.product(*axes)])
    assert [name.partition(" | ")[0] for name in names] == [
        *("clean, arcface", "clean, arcface_r100", "mild, arcface", "mild, arcface_r100")
    ]


def test_any_different_runs_can_be_told_apart_in_the_list():
    rng = random.Random(0)
    for _ in range(100):
        changes = {frozenset(rng.sample(list(VARIED), rng.randrange(5))) for _ in range(12)}
        children = [study(each, scorer=name) for each in changes for name in ("sdd", "x" * 30)]
        for runs in ([study(each) for each in changes], children):
            assert len({name[:VISIBLE_LENGTH] for name in distinct_names(runs)}) == len(runs)
        starts = ["sdd", "x" * 12] * len(changes)
        assert all(map(str.startswith, distinct_names(children), starts))


def test_what_a_scorer_reads_is_not_taken_for_what_was_measured():
    own = {"scorer.mine.recognizer": "tiny", "scorer.mine.aligner": "mtcnn"}
    params = {"study": "quality", "dataset": "lfw", "recognizer.edgeface.weights": "e.pt", **own}
    child = RunFacets(params | {"scorer": "mine", "recognizer": "edgeface"}, own)
    assert child.name() == "mine | reads tiny | reads crops by mtcnn | edgeface | lfw"
    assert RunFacets(params, own).name().startswith("mine reads tiny | mine reads crops by mtcnn")


def test_a_setting_that_leads_a_name_is_not_repeated():
    key = "scorer.file.path"
    params = {"study": "quality", "dataset": "lfw"}
    runs = [RunFacets(params | {key: f"scores/{name}.csv"}, [key]) for name in "ab"]
    assert distinct_names(runs) == [f"…{name}.csv (file) | Quality study: lfw" for name in "ab"]


def test_earlier_runs_are_renamed_unless_a_user_named_them(run, mlflow, monkeypatch):
    shutil.copytree(Path(__file__).parent / "formats/inputs/patterns", "patterns")
    monkeypatch.setattr("fiqa_lab.commands.eval._write_report", lambda *_: None)  # for speed
    words = "eval", "dataset=folder", "dataset.root=patterns", "recognizer=tiny", "aligner=none"
    words += "scorer=norm", "erc.resamples=0", "erc.fmr=0.01"

    def leads():
        return [each.info.run_name.partition(" | ")[0] for each in reversed(mlflow.runs())]

    run(*words, "out=a")
    run(*words, "degradation=far", "out=b")
    assert leads() == ["clean", "norm, clean", "far", "norm, far"]
    mlflow.update_run(mlflow.runs()[-1].info.run_id, name="for the paper")
    run(*words, "seed=1", "out=c")
    assert leads() == [
        "for the paper",
        "norm, seed 0",
        "far",
        "norm, far",
        "seed 1",
        "norm, seed 1",
    ]
