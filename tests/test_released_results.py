"""What a release stored is known by every later one: as done already, or as what changed since."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import fiqa_lab
from fiqa_lab.errors import UserError
from fiqa_lab.store import cache
from fiqa_lab.studies.results import Results

SAMPLES = Path(__file__).parent / "formats"
DATA = "dataset=folder", "dataset.root=patterns", "recognizer=tiny", "aligner=none"
TRAIN = "train", "model=student", *DATA, "dataset.split=train"
MODELS = *TRAIN, "seed=[0,1]", "out=models"
STUDIES = (
    *("eval", *DATA, "dataset.split=test", "scorer=[norm,spread,student]", "train_seed=[0,1]"),
    "scorer.student.weights=models/seed_${train_seed}/model.ckpt",
    *("erc.starting_fnmr=0.3", "erc.resamples=20", "erc.shuffles=0", "report.faces=false"),
    "out=studies",
)


@pytest.fixture(params=["0.3.0", "0.4.0"], autouse=True)
def release(request, monkeypatch, tmp_path):
    for folder in ("inputs", request.param):
        shutil.copytree(SAMPLES / folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FIQA_LAB_CONF", "my_conf")
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr("fiqa_lab.papers.score_results.ScoreResults.save_figures", lambda *_: {})
    yield request.param
    sys.modules.pop("sample_plugins", None)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def table(run):
    run("compare", "input=studies", "overwrite=true")
    return pd.read_csv("comparison/table.csv").set_index("scorer")


def test_models_stay_done_whatever_the_cache_version(run, refused, monkeypatch):
    monkeypatch.setattr(cache, "VERSION", cache.VERSION + 1)
    assert "0 ran, and 2 were done already" in run(*MODELS)
    message = refused(*MODELS, "model.mirror=false")
    assert "(model.mirror).\n  model.mirror was true, and is now false" in message
    edit("sample_plugins.py", "self.size, self.offset = 16", "self.size, self.offset = 8")
    message = refused(*MODELS)
    assert "other code (the code of model" in message and "data" not in message


def test_a_killed_run_resumes_to_the_same_model(run, refused, monkeypatch):
    monkeypatch.setattr(cache, "VERSION", cache.VERSION + 1)
    words = *TRAIN, "out=killed"
    for setting in ("model.mirror=false", "model.power=0", "model.lr=0"):
        assert f"other settings ({setting.partition('=')[0]})" in refused(*words, setting)
    printed = run(*words, "model.mirror=true")  # which is the default
    assert "Epoch 1/" not in printed and "Epoch 2/" in printed
    # The sample's first epoch is its best, and it was killed in a folder of another path.
    resumed, unbroken = (torch.load(f"{each}/model.ckpt") for each in ("killed", "models/seed_0"))
    torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], atol=1e-5, rtol=1e-4)


def test_a_killed_run_names_the_data_only_if_that_changed(refused):
    original = Path("sample_plugins.py").read_text()
    Path("sample_plugins.py").write_text(original + "\n# edited\n")
    message = refused(*TRAIN, "out=killed")
    assert "other code (the code of model" in message and "data" not in message
    Path("sample_plugins.py").write_text(original)
    shutil.copy("patterns/p9/0.png", "patterns/p0/0.png")
    message = refused(*TRAIN, "out=killed")
    assert "with other data" in message and "Images were added, removed" in message


def test_studies_stay_done_and_reach_a_new_store_once(run, mlflow):
    before = Path("studies/train_seed_0/summary.csv").stat().st_mtime_ns
    assert run(*STUDIES).count("not in MLflow. Logging it") == 2
    assert "0 ran, and 2 were done already" in run(*STUDIES) and len(mlflow.runs()) == 8
    assert Path("studies/train_seed_0/summary.csv").stat().st_mtime_ns == before


def test_a_run_that_the_release_logged_is_not_logged_again(release, run, mlflow):
    run(*STUDIES)
    for each in mlflow.runs():
        if release == "0.3.0" and "fiqa_lab.study" in each.data.tags:  # which it did not set
            mlflow.delete_tag(each.info.run_id, "fiqa_lab.study")
    assert "0 ran, and 2 were done already" in run(*STUDIES)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("patterns/identities.csv", "site,team", "team,site", "the data's column names"),
        ("my_conf/scorer/spread.yaml", "rising", "falling", "scorer.spread.kind"),
        ("factor.txt", "2", "3", "the file of scorer.spread.table"),
        ("sample_plugins.py", "= 16", "= 8", "the code "),
    ],
)
def test_a_study_that_is_out_of_date_says_why(file, old, new, cause, refused):
    edit(file, old, new)
    assert f"holds a study that differs in {cause}" in refused(*STUDIES)


def test_a_further_seed_joins_the_stored_ones(run):
    stored = [pd.read_csv(path) for path in sorted(Path("studies").glob("*/summary.csv"))]
    areas = pd.concat(stored).query("scorer == 'student' and limit == 0.2")["auc_n"]
    before = table(run)
    assert before["seeds"].to_dict() == {"norm": 1, "spread": 1, "student": 2}
    assert before.at["student", "value"] == pytest.approx(areas.mean())
    assert "1 ran, and 2 were done" in run(*MODELS, "seed=[0,1,2]")
    run(*STUDIES, "train_seed=[0,1,2]")
    assert table(run)["seeds"].to_dict() == {"norm": 1, "spread": 1, "student": 3}


def test_a_stored_job_that_the_grid_drops_is_left_out(run):
    shutil.copytree("studies/train_seed_1", "studies/of_another_command")
    Path("studies/of_another_command/.grid.json").unlink(missing_ok=True)
    run(*STUDIES, "train_seed=[0]")
    assert "no longer lists them: studies/train_seed_1." in run("compare", "input=studies")
    shutil.rmtree("studies/of_another_command")
    assert table(run).at["student", "seeds"] == 1


@pytest.mark.parametrize("scorer", ["norm", "spread", "swift"])
def test_a_calibration_makes_the_same_decisions(scorer):
    stored = pd.read_csv(f"{scorer}.csv")
    now = fiqa_lab.score("patterns", calibration=f"{scorer}.json", aligner="none")
    assert list(now["score"]) == pytest.approx(list(stored["score"]), rel=1e-3, abs=1e-3)
    clear = (stored["score"] - json.loads(Path(f"{scorer}.json").read_text())["threshold"]).abs()
    assert now["accept"][clear > 0.01].equals(stored["accept"][clear > 0.01])


def test_a_calibration_refuses_a_setting_that_only_one_side_has():
    with pytest.raises(UserError, match=r"other settings \(scorer.spread.offset\)"):
        fiqa_lab.score(
            "patterns", "+scorer.spread.offset=5", calibration="spread.json", aligner="none"
        )


def test_every_table_opens_whole():
    folder = Path("studies/train_seed_0")
    tables = Results.load(folder).tables
    for path in folder.glob("*.csv"):
        stored = pd.read_csv(path)
        loaded = tables[path.stem]
        assert len(loaded) == len(stored)
        assert list(loaded) in (list(stored), [*stored, "set_by"])  # which format 6 added
        for column in stored.select_dtypes("number").dropna(axis=1, how="all"):
            assert list(loaded[column]) == pytest.approx(list(stored[column]), nan_ok=True)


def test_a_bundle_of_a_stored_model_names_what_it_learnt_from(run):
    words = "scorer=student", "scorer.student.weights=models/seed_0/model.ckpt", "aligner=none"
    run("export", *words, "out=gate.zip")
    terms = fiqa_lab.Assessor.load("gate.zip").terms
    assert terms["scorer student, from recognizer tiny"] == "Research only; learnt from LFW"
    assert terms["scorer student, from dataset folder"].startswith("Your own data")
