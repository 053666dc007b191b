"""A bundle serves wherever a calibration does, and decides there as it does in service."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab import Assessor
from fiqa_lab.studies.results import Results

SAMPLES = Path(__file__).parent / "formats"
QUICK = "erc.resamples=0", "erc.shuffles=0", "erc.starting_fnmr=0.3", "report.faces=false"
PATTERNS = "dataset=folder", "dataset.root=patterns", "recognizer=tiny"


def assert_decides_as_in_service(run, folder, bundle, *eval_words):
    """Compares ``fiqa_lab.score`` and a study with the light install's assessor, image by image."""
    gate = Assessor.load(bundle)
    results = {result.image: result for result in gate.stream(folder)}
    accepted = pd.Series({name: result.accept for name, result in results.items()})
    scores = pd.Series({name: result.score for name, result in results.items()}, dtype=float)
    assert accepted.nunique() == 2

    table = fiqa_lab.score(folder, calibration=bundle).set_index("image")
    assert table["accept"].to_dict() == accepted.to_dict()
    assert list(table["reasons"]) == [";".join(result.reasons) for result in results.values()]
    np.testing.assert_allclose(table["score"], scores, atol=1e-5)

    team = np.arange(len(accepted)) % 2
    pd.DataFrame({"image": accepted.index, "team": team}).to_csv("labels.csv", index=False)
    data = "dataset=table", "dataset.path=labels.csv", f"dataset.root={folder}", "groups=[team]"
    run("eval", *data, f"calibration={bundle}", *QUICK, *eval_words, "out=audit")
    study = Results.load(Path("audit"))
    name = gate.scorer.name
    studied = study.where("scores", scorer=name).set_index("image")
    np.testing.assert_allclose(studied["score"][scores.index], scores, atol=1e-5)
    assert set(studied["scorer_aligner"]) == {gate.aligner.name}
    gaps = study.where("gaps", set_by="calibration")
    assert set(gaps["scorer"]) == {name} and set(gaps["threshold"]) == {gate.calibration.threshold}
    assert list(gaps["rate"]) == pytest.approx(list((~accepted).groupby(team).mean()))
    return study


@pytest.fixture
def samples(monkeypatch, tmp_path):
    for folder in ("inputs", "0.4.0"):
        shutil.copytree(SAMPLES / folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("sample_plugins", None)


def test_the_default_scorer_with_its_own_detector_settings(run, refused, people, portraits):
    shutil.copytree(people, "in", ignore=shutil.ignore_patterns("p[3-8]", "*.csv"))
    Image.new("RGB", (99, 99)).save("in/black.png")
    own = "aligner=mtcnn_crop", "aligner.mtcnn_crop.box=1.5", "aligner.mtcnn.min_face=60"
    run("calibrate", "input=in", "target.discard=0.4", *own, "out=gate.json")
    run("export", "calibration=gate.json", "out=my, gate.zip")
    study = assert_decides_as_in_service(run, "in", "my, gate.zip", "scorer=[random,swift]")
    assert len(study.where("reasons", set_by="calibration"))

    run("score", "input=in", "calibration=my, gate.zip", "aligner=mtcnn_crop", "out=zip.csv")
    run("score", "input=in", "calibration=gate.json", "out=json.csv")
    pd.testing.assert_frame_equal(pd.read_csv("zip.csv"), pd.read_csv("json.csv"), atol=2e-3)
    run("export", "calibration=my, gate.zip", "out=again.zip")
    assert Path("again.zip").read_bytes() == Path("my, gate.zip").read_bytes()

    for word, message in {
        "scorer=norm": "holds scorer=swift, and its threshold means nothing for scorer=norm",
        "aligner=yunet": "holds aligner=mtcnn_crop",
        "scorer.swift.weights=a.ckpt": "scorer.swift.weights cannot be set",
        "aligner.mtcnn_crop.box=1": "aligner.mtcnn_crop.box cannot be set",
        "aligner.mtcnn.min_face=30": "aligner.mtcnn has settings",
    }.items():
        assert message in refused("score", "input=in", "calibration=again.zip", word)


@pytest.mark.parametrize(
    "scorer",
    [
        ("scorer=student", "scorer.student.weights=models/seed_0/model.ckpt"),
        ("scorer=norm", "recognizer=checkpoint", "recognizer.checkpoint.weights=models/tiny.ckpt"),
    ],
    ids=["trained", "reads a recogniser"],
)
def test_the_zip_alone_is_enough(scorer, samples, run, monkeypatch):
    shutil.copy(Path(__file__).parents[1] / "checkpoints/tiny.ckpt", "models")
    monkeypatch.setenv("FIQA_LAB_CONF", "my_conf")
    run("calibrate", "input=patterns", "aligner=none", *scorer, "target.discard=0.3", "out=g.json")
    run("export", "calibration=g.json", "aligner=none", "out=gate.zip")
    monkeypatch.delenv("FIQA_LAB_CONF")
    sys.modules.pop("sample_plugins", None)
    for folder in ("models", "my_conf"):
        shutil.rmtree(folder)
    Path("sample_plugins.py").unlink()
    Path("patterns/identities.csv").unlink()
    assert_decides_as_in_service(run, "patterns", "gate.zip")


def test_a_released_bundle(run):
    Path("greys").mkdir()
    for grey in range(60, 160, 10):  # Its threshold is 100, which one of these meets exactly.
        Image.new("RGB", (30, 30), (grey,) * 3).save(f"greys/{grey}.png")
    assert_decides_as_in_service(run, "greys", str(SAMPLES / "bundle/1.zip"))


def test_a_bundle_without_a_threshold_is_only_a_scorer(samples, run, refused):
    run("export", "scorer=norm", "recognizer=tiny", "aligner=none", "out=plain.zip")
    message = refused("score", "input=patterns", "calibration=plain.zip")
    run("score", "input=patterns", *message.strip().rpartition(": ")[2].split())
    expected = [result.score for result in Assessor.load("plain.zip").stream("patterns")]
    assert list(pd.read_csv("scores.csv")["score"]) == pytest.approx(expected, abs=1e-5)

    # A threshold can be chosen for it, and exported with it, from the zip file alone.
    parts = "scorer=bundle", "scorer.bundle.path=plain.zip"
    run("calibrate", "input=patterns", *parts, "target.discard=0.3", "out=new.json")
    run("export", "calibration=new.json", "out=new.zip")
    assert sum(not result.accept for result in Assessor.load("new.zip").stream("patterns")) == 9
    assert "There is no bundle absent.zip" in refused("eval", "calibration=absent.zip")


def test_a_calibration_brings_its_scorers_settings_into_a_study(samples, run):
    own = "scorer=serfiq", "scorer.serfiq.passes=5", "recognizer=tiny", "aligner=none"
    run("calibrate", "input=patterns", *own, "seed=3", "target.discard=0.3", "out=g.json")
    expected = fiqa_lab.score("patterns", calibration="g.json", aligner="none")["score"]
    words = "eval", *PATTERNS, *QUICK, "calibration=g.json", "aligner=none", "overwrite=true"
    for scorers in ([], ["scorer=[random,serfiq]"]):
        run(*words, *scorers, "out=audit")
        scores = Results.load(Path("audit")).where("scores", scorer="serfiq")["score"]
        assert list(scores) == pytest.approx(list(expected))
