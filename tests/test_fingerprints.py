"""Two different things are never taken for one, nor one thing for two."""

import json
import shutil
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import fiqa_lab
from fiqa_lab.core.provenance.differences import flatten_settings
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError
from fiqa_lab.models.model import Model
from fiqa_lab.nets.engine import to_onnx
from fiqa_lab.report import logging_once
from fiqa_lab.studies.results import where

INPUTS = Path(__file__).parent / "formats/inputs"
DATA = "dataset=folder", "dataset.root=patterns", "recognizer=tiny", "aligner=none"
QUICK = "erc.starting_fnmr=0.3", "erc.resamples=0", "erc.shuffles=0", "report.faces=false"
STUDY = "eval", *DATA, *QUICK, "dataset.split=test"
TRAIN = "train", "model=student", *DATA, "dataset.split=train", "model.epochs=1"
SETTINGS_PLUG_IN = """
from fiqa_lab.scorers.scorer import Scorer

class Signed(Scorer):
    size = 16
    def __init__(self, kind, range, source, about):
        self.sign = kind * range * source
    def __call__(self, faces):
        return self.sign * faces.pixels.std(axis=(1, 2, 3))
"""


@pytest.fixture(autouse=True)
def _inputs(monkeypatch, tmp_path):
    shutil.copytree(INPUTS, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FIQA_LAB_CONF", "my_conf")
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr("fiqa_lab.papers.score_results.ScoreResults.save_figures", lambda *_: {})
    monkeypatch.setattr("fiqa_lab.commands.eval._write_report", lambda *_: None)  # for speed
    yield
    for module in ("sample_plugins", "signed"):
        sys.modules.pop(module, None)


@pytest.fixture
def compare(run):
    def table(*words):
        run("compare", "input=s", "overwrite=true", *words)
        return pd.read_csv("comparison/table.csv")

    return table


def seeds(table):
    return dict(zip(table["scorer"], table["seeds"], strict=True))


def area(folder, scorer):
    rows = pd.read_csv(f"{folder}/summary.csv")
    return where(rows, scorer=scorer, attribute="all", limit=0.2)["auc_n"].item()


def test_fingerprints_differ_just_where_a_plain_comparison_says():
    rng = np.random.default_rng(0)
    values = [None, False, 2, 0.5, "a", [1], {"x": 0}, {"x": None}]

    def drawn():
        keys = [key for key in ("kind", "range", "source") if rng.random() < 0.6]
        return {key: values[rng.integers(len(values))] for key in keys}

    for _ in range(500):
        a, b = (Fingerprint("scorer", "s", drawn()) for _ in range(2))
        left, right = (flatten_settings(each.settings, "scorer.s") for each in (a, b))
        expected = {key for key in left | right if left.get(key, ...) != right.get(key, ...)}
        assert {each.what for each in a.differences(b)} == expected
        assert Fingerprint.from_json(json.loads(json.dumps(a.to_json()))) == a
        assert not any(
            each.certain for each in replace(a, settings={}, partial=True).differences(b)
        )


def test_a_fingerprint_has_defaults_and_no_path(parts):
    shutil.copy("factor.txt", "moved.txt")
    usual = parts("scorer=spread").scorer("spread", None).fingerprint
    words = "scorer=spread", "+scorer.spread.offset=0", "scorer.spread.table=moved.txt"
    assert parts(*words).scorer("spread", None).fingerprint == usual
    ours = parts("scorer=[norm,mine:serfiq]").scorer("mine", "tiny").fingerprint
    assert ours.name == "serfiq" and "fiqa_lab" not in json.dumps(ours.to_json())


def test_the_released_path_of_a_moved_class_leaves_its_fingerprint_alone(parts):
    def fingerprint(*words):
        return parts("aligner=mtcnn", *words).aligner("mtcnn").fingerprint

    assert fingerprint("aligner.mtcnn._target_=fiqa_lab.faces.mtcnn.MTCNN") == fingerprint()


def test_a_setting_called_code_is_not_taken_for_the_plug_ins_code(parts):
    Path("signed.py").write_text(SETTINGS_PLUG_IN.replace("about", "code"))
    head = "# @package scorer.signed\nabout: x\n_target_: signed.Signed\naligner: null\n"
    Path("my_conf/scorer/signed.yaml").write_text(head + "kind: 1\nrange: 1\nsource: 1\ncode: a")

    def fingerprint(code):
        builder = parts("scorer=signed", f"scorer.signed.code={code}")
        return builder.scorer("signed", None).fingerprint

    changed = fingerprint("a").differences(fingerprint("b"))
    assert [each.what for each in changed] == ["scorer.signed.code"]
    before = fingerprint("factor.txt")
    Path("factor.txt").write_text("30")
    (changed,) = before.differences(fingerprint("factor.txt"))
    assert changed.what == "the file of scorer.signed.code (setting)"


def test_where_refuses_an_unknown_column():
    with pytest.raises(KeyError):
        where(pd.DataFrame({"scorer": ["a"]}), scorre="a")


# Reruns


def test_a_plug_ins_settings_count_whatever_they_are_called(run, refused):
    Path("signed.py").write_text(SETTINGS_PLUG_IN)
    head = "# @package scorer.signed\nabout: x\n_target_: signed.Signed\naligner: null\n"
    Path("my_conf/scorer/signed.yaml").write_text(head + "kind: 1\nrange: 1\nsource: 1")
    words = *STUDY, "scorer=signed", "reuse=true", "out=o"
    run(*words)
    rising = pd.read_csv("o/scores.csv")["score"]
    for key in ("kind", "range", "source"):
        changed = f"scorer.signed.{key}=-1"
        assert f"scorer.signed.{key} was 1, and is now -1" in refused(*words, changed)
    assert "done already" not in run(*words, changed, "overwrite=true")
    assert pd.read_csv("o/scores.csv")["score"].equals(-rising)
    assert "signed" in run("list", "scorer")


def test_swapped_headers_are_other_data_and_a_moved_folder_is_not(run):
    words = *STUDY, "scorer=norm", "groups=[site]", "reuse=true", "overwrite=true", "out=o"
    run(*words)
    by_site = pd.read_csv("o/images.csv")["site"]
    Path("patterns").rename("moved")
    assert "done already" in run(*words, "dataset.root=moved")
    labels = Path("moved/identities.csv")
    labels.write_text(labels.read_text().replace("site,team", "team,site"))
    assert "done already" not in run(*words, "dataset.root=moved")
    assert pd.read_csv("o/images.csv")["team"].equals(by_site)


def test_deleted_tables_are_made_again_and_edited_ones_are_kept(run, refused):
    words = *STUDY, "scorer=norm", "reuse=true", "out=o"
    run(*words)
    summary = Path("o/summary.csv").read_text()
    for table in Path("o").glob("*.csv"):
        table.unlink()
    assert "done already" not in run(*words) and Path("o/summary.csv").read_text() == summary
    Path("o/summary.csv").write_text("mine")
    assert "never replaced" in refused(*words) and Path("o/summary.csv").read_text() == "mine"


def test_a_study_killed_while_it_logs_is_logged_by_the_rerun(run, mlflow, monkeypatch):
    words = *STUDY, "scorer=[norm,random]", "reuse=true", "out=o"
    log_study = logging_once.log_study
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(logging_once, "log_study", lambda *x: (log_study(*x), sys.exit(1)))
        run(*words)
    assert "done already" not in run(*words)
    runs = mlflow.runs()
    assert [each.info.status for each in runs] == ["FINISHED"] * 3
    logged = {e.data.params["scorer"]: e.data.metrics for e in runs if "scorer" in e.data.params}
    assert logged["norm"]["auc_n/fixed/0.2"] == pytest.approx(area("o", "norm"))
    assert "done already" in run(*words) and len(mlflow.runs()) == 3


def test_a_training_killed_while_it_logs_is_logged_by_the_rerun(run, mlflow, monkeypatch, capsys):
    words = *TRAIN, "reuse=true", "out=m"
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("fiqa_lab.commands.train._log_result", lambda *_: sys.exit(1))
        run(*words)
    capsys.readouterr()
    assert "Epoch" not in run(*words)
    (logged,) = mlflow.runs()
    assert logged.info.status == "FINISHED" and len(logged.outputs.model_outputs) == 1
    assert "done already" in run(*words)


def test_a_killed_run_knows_another_labeller(refused, killed):
    words = *TRAIN, "model.epochs=2", "out=m"
    killed(*words)
    other = "model.labeller=fiqa_lab.models.sdd.SddLabeller"
    assert "model.labeller was sample_plugins.spread" in refused(*words, other)


@pytest.mark.parametrize("local", [True, False])
def test_a_server_gets_no_figure_of_one_held_out_person(local, run, mlflow, monkeypatch):
    monkeypatch.setattr("fiqa_lab.store.tracking.MlflowTracker._is_local", lambda *_: local)
    Path("own.csv").write_text("identity,desk\n" + "".join(f"p{n},d{n}\n" for n in range(10)))
    for path in list(Path("patterns").glob("*/*.png")):  # so that each desk has enough images
        Image.open(path).rotate(90).save(path.with_stem(f"turned{path.stem}"))
    run(*TRAIN, "dataset.attributes=own.csv", "groups=[desk]", "out=m")
    assert ("val/desk/sqfr" in mlflow.runs()[0].data.metrics) == local


# Calibrations


def test_a_calibration_keeps_its_landmarks_on_another_machine(shared, run, people, monkeypatch):
    words = "calibrate", f"input={people}", "scorer=components", "target.discard=0.3"
    words += ("scorer.components.only=HeadPoseYaw", "aligner.mtcnn.quick=false")  # as in format 2
    words += ("aligner.mtcnn.poor_light=false",)
    run(*words, "out=mesh.json")
    with monkeypatch.context() as patch:
        patch.delenv("FIQA_LAB_WEIGHTS")
        run(*words, "out=five.json")
        without = fiqa_lab.score(people, calibration="five.json")
        patch.setattr("fiqa_lab.store.weights.WeightsSource._fetch", no_download)
        with pytest.raises(UserError, match="no download"):
            fiqa_lab.score(people, calibration="mesh.json")
    assert not without["score"].equals(fiqa_lab.score(people, calibration="mesh.json")["score"])
    pd.testing.assert_frame_equal(fiqa_lab.score(people, calibration="five.json"), without)
    with pytest.raises(UserError, match="mesh was false, and is now true"):
        fiqa_lab.score(people, "scorer.components.mesh=auto", calibration="five.json")

    for name in ("five", "mesh"):  # as format 2 held them
        expected = fiqa_lab.score(people, calibration=f"{name}.json")
        now = fiqa_lab.score(people, calibration=INPUTS.with_name("2") / f"components_{name}.json")
        assert now["score"].equals(expected["score"])


def no_download(*_):
    raise UserError("There is no download.")


def test_a_calibration_brings_a_setting_that_the_yaml_lacks(run):
    words = "input=patterns", "aligner=none"
    run("calibrate", *words, "scorer=spread", "+scorer.spread.offset=100", "target.discard=0.2")
    table = fiqa_lab.score("patterns", "calibration=calibration.json", "aligner=none")
    assert table["score"].min() > 100 and table["accept"].mean() == 0.8


# Seeds


def test_two_tools_files_are_no_seeds(run, compare):
    names = [path.relative_to("patterns").as_posix() for path in Path("patterns").rglob("*.png")]
    for seed, tool in enumerate("ab"):
        scores = np.random.default_rng(seed).random(len(names))
        pd.DataFrame({"image": names, "score": scores}).to_csv(f"{tool}.csv", index=False)
        run(*STUDY, "scorer=file", f"scorer.file.path={tool}.csv", f"seed={seed}", f"out=s/{tool}")
    table = compare().set_index("scorer")
    assert seeds(compare()) == {"score (from=a.csv)": 1, "score (from=b.csv)": 1}
    assert table.at["score (from=a.csv)", "value"] == pytest.approx(area("s/a", "score"))


def test_checkpoints_under_one_path_are_seeds_only_if_trained_alike(run, compare):
    run(*TRAIN, "seed=[0,1]", "dataset.max_images=15", "out=m")  # each seed draws other images
    run(*TRAIN, "seed=2", "dataset.max_images=15", "model.lr=0.01", "out=m/seed_2")
    for path in Path("patterns/p0").glob("*.png"):
        Image.open(path).rotate(90).save(path)
    run(*TRAIN, "seed=3", "dataset.max_images=15", "out=m/seed_3")
    weights = "scorer.student.weights=m/seed_${train_seed}/model.ckpt"
    run(*STUDY, "scorer=student", weights, "train_seed=[0,1,2,3]", "out=s")
    rows = seeds(compare())
    assert sorted(rows.values()) == [1, 1, 2] and sum("lr=0.01," in name for name in rows) == 1


def test_a_job_that_a_file_no_longer_lists_is_left_out(run, compare):
    def grid(listed, *words):
        settings = dict(word.split("=") for word in STUDY[1:])
        step = settings | {"command": "eval", "scorer": "random", "seed": listed}
        steps = {"studies": step, "table": {"command": "compare"}}
        Path("g.yaml").write_text(json.dumps({"out": "s", "steps": steps}))
        return run("grid", "g.yaml", *words)

    grid([0, 1, 2])
    run(*STUDY, "scorer=norm", "out=s/studies/mine")
    assert "no longer lists them: s/studies/seed_2" in grid([0, 1], "steps=[table]")
    for table in (pd.read_csv("s/table/table.csv"), compare()):
        assert seeds(table) == {"norm": 1, "random": 2}
    assert "0 ran, and 3 were done" in grid([0, 1, 2]) and seeds(compare())["random"] == 3


def test_two_commands_may_fill_one_folder(run, compare):
    for listed in ("[0,1]", "[2]", "[1]"):
        run(*STUDY, "scorer=random", f"seed={listed}", "out=s")
    expected = np.mean([area(f"s/seed_{seed}", "random") for seed in (1, 2)])
    assert compare()["value"].item() == pytest.approx(expected)


@pytest.fixture
def onnx_file(parts):
    network = parts().recognizer("tiny").network
    free = {"x": {0: "n"}}
    graph = to_onnx(
        network.backbone, torch.rand(2, 3, 112, 112), input_names=["x"], dynamic_axes=free
    )
    Path("mine.onnx").write_bytes(graph)
    return "recognizer=onnx", "recognizer.onnx.weights=mine.onnx"


def test_a_scorer_that_reads_one_recogniser_is_one_row(onnx_file, run, compare):
    run(*STUDY, "scorer=norm", "out=s/own")
    run(*STUDY, *onnx_file, "scorer=norm", "scorer.norm.recognizer=tiny", "out=s/other")
    table = compare()
    assert set(table["scorer"]) == {"norm"} and "mean" in set(table["dataset"])
    run(*STUDY, *onnx_file, "scorer=norm", "out=s/third")
    table = compare().query("recognizer == 'onnx'")
    assert set(table["scorer"]) == {"norm (recognizer=tiny)", "norm (recognizer=same as column)"}


def test_a_scaling_that_was_found_equals_one_that_is_stated(
    onnx_file, run, refused, compare, mlflow
):
    run(*STUDY, *onnx_file, "scorer=norm", "out=s/found")
    found = {
        key: mlflow.runs()[0].data.params[f"recognizer.onnx.{key}"]
        for key in ("order", "mean", "std")
    }
    stated = [f"recognizer.onnx.{key}={value}" for key, value in found.items()]
    assert "done already" in run(
        *STUDY, *onnx_file, *stated, "scorer=norm", "reuse=true", "out=s/found"
    )
    run(*STUDY, *onnx_file, *stated, "scorer=norm", "seed=1", "out=s/stated")
    assert seeds(compare()) == {"norm": 2}
    run(
        *STUDY, *onnx_file, *stated, "recognizer.onnx.order=bgr", "scorer=norm", "seed=2", "out=s/z"
    )
    assert "differ in recognizer.onnx.order" in refused("compare", "input=s")


# What is shipped


def test_export_replaces_only_a_bundle_as_it_wrote_it(run, refused):
    words = "export", "aligner=none", "out=gate.zip", "overwrite=true"
    with zipfile.ZipFile("gate.zip", "w") as archive:
        archive.writestr("gate.json", '{"format": 1, "threshold": 0}')
        archive.writestr("notes.txt", "mine")
    assert "never replaced" in refused(*words)
    Path("gate.zip").unlink()
    run(*words)
    run(*words)
    with zipfile.ZipFile("gate.zip", "a") as archive:
        archive.writestr("notes.txt", "mine")
    assert "never replaced" in refused(*words)
    assert zipfile.ZipFile("gate.zip").read("notes.txt") == b"mine"


@pytest.mark.parametrize("auc_n", [0.7, 1.04])
def test_a_model_that_does_not_beat_chance_says_so_wherever_it_goes(auc_n, run, monkeypatch):
    measure = Model.evaluate_held_out

    def with_area(model):
        scores, figures = measure(model)
        return scores, figures | {"auc_n": auc_n}

    monkeypatch.setattr(Model, "evaluate_held_out", with_area)
    use = "scorer=student", "scorer.student.weights=m/model.ckpt", "aligner=none"
    printed = [
        run(*TRAIN, "out=m"),
        run("calibrate", "input=patterns", *use, "target.discard=0.2"),
        run("export", *use),
        run("export", "calibration=calibration.json", "aligner=none", "out=gate.zip"),
        run("score", "input=patterns", *use),
        str(fiqa_lab.Assessor.load("gate.zip").describe()),
    ]
    assert ["Do not deploy" in text for text in printed] == [auc_n > 1] * 6


def test_a_bundle_gives_the_terms_of_all_that_its_model_learnt_from(run):
    run(*TRAIN, "model=diffiqa_r", "scorer=swift", "out=teacher")
    teacher = "scorer=diffiqa_r", "scorer.diffiqa_r.weights=teacher/model.ckpt"
    run(*TRAIN, "model=faceqnet", "model.views=0", "model.epoch_size=8", *teacher, "out=m")
    use = "scorer=faceqnet", "scorer.faceqnet.weights=m/model.ckpt", "aligner=none"
    run("export", *use, "out=gate.zip")
    terms = fiqa_lab.Assessor.load("gate.zip").terms
    assert "CC BY-NC-SA" in terms["scorer faceqnet, from scorer diffiqa_r, from scorer swift"]
    assert "Research only" in terms["scorer faceqnet, from recognizer tiny"]
    assert "published" not in str(terms)
