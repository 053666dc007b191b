"""An audit of a calibration gives each network the crops that it got in ``calibrate``."""

import json
from pathlib import Path

import pandas as pd
import pytest

from fiqa_lab import config
from fiqa_lab.errors import UserError
from fiqa_lab.studies.results import Results

SAMPLES = Path(__file__).parent / "formats"
#: Swift's own aligner is mtcnn, so this recogniser's differs.
RECOGNIZER = "recognizer=tiny", "recognizer.tiny.native=mtcnn_crop", "erc.starting_fnmr=0.3"
QUICK = "erc.resamples=0", "erc.shuffles=0", "report.faces=false"


@pytest.mark.parametrize(
    "named",
    [(), ("aligner=mtcnn",), ("aligner=mtcnn_square", "++scorer.swift.aligner=mtcnn")],
    ids=["each its own", "the scorer's for both", "another for the recogniser"],
)
def test_calibrate_and_eval_count_the_same_errors(named, run, people):
    data = "dataset=folder", f"dataset.root={people}", "groups=[team]", *RECOGNIZER
    run("calibrate", *data, *named, "target.discard=0.1", "out=gate.json")
    run("export", "calibration=gate.json", "out=gate.zip")
    calibration = json.loads(Path("gate.json").read_text())
    everyone = calibration["effects"][0]
    for gate in ("gate.json", "gate.zip"):
        run("eval", *data, *QUICK, f"calibration={gate}", "out=audit", "overwrite=true")
        study = Results.load(Path("audit"))
        before = study.where("verification", attribute="all").iloc[0]
        after = study.where("fairness", set_by="calibration", attribute="all", measure="fnmr")
        assert before["threshold"] == pytest.approx(calibration["match_threshold"])
        assert before["fnmr"] == pytest.approx(everyone["fnmr_before"])
        assert after["value"].item() == pytest.approx(everyone["fnmr_after"])

        run("score", f"input={people}", f"calibration={gate}", "overwrite=true")
        accepted = pd.read_csv("scores.csv").set_index("image")["accept"]
        scores = study.tables["scores"].set_index("image")["score"]
        assert (scores >= calibration["threshold"]).to_dict() == accepted.to_dict()


def test_a_scorers_trained_crop_is_not_the_recognisers(run, people):
    folder = "dataset=folder", f"dataset.root={people}"
    brief = "model.epochs=1", "model.epoch_size=8", "model.batch_size=4"
    crop = "aligner=mtcnn_crop", "aligner.mtcnn_crop.box=1.6"
    run("train", *folder, "dataset.split=train", "recognizer=tiny", *brief, *crop)
    data = *folder, "dataset.split=test", *RECOGNIZER
    scorer = "scorer=sdd", "scorer.sdd.weights=runs/sdd/model.ckpt"
    run("calibrate", *data, *scorer, "target.discard=0.1", "out=gate.json")
    run("eval", *data, *QUICK, "calibration=gate.json", "out=audit")
    everyone = Results.load(Path("audit")).where("verification", attribute="all").iloc[0]
    calibration = json.loads(Path("gate.json").read_text())
    assert everyone["threshold"] == pytest.approx(calibration["match_threshold"])


def aligners_in_study(changes, *words):
    """Returns a study's ``aligner=`` and its scorer's own, for a changed calibration of Swift."""
    content = json.loads((SAMPLES / "5/calibration.json").read_text())
    content["aligner"]["name"] = content["aligner"]["reads"]["name"] = changes.pop("aligner")
    if "aligner_choice" not in changes:
        del content["aligner_choice"]
        content["format"] = 4
    Path("gate.json").write_text(json.dumps(content | changes))
    cfg = config.compose("eval", ["calibration=gate.json", *words])
    (scorer,) = config.selected(cfg, "scorer")  # Its name changes when its weights are retired.
    return *config.selected(cfg, "aligner"), cfg.scorer[scorer].get("aligner")


def test_an_older_calibration_gives_away_only_an_unusual_aligner():
    assert aligners_in_study({"aligner": "mtcnn"}) == ("native", "mtcnn")
    assert aligners_in_study({"aligner": "mtcnn"}, "aligner=mtcnn") == ("mtcnn", None)
    assert aligners_in_study({"aligner": "yunet"}) == ("yunet", None)
    assert aligners_in_study({"aligner": "yunet"}, "aligner=native") == ("native", "yunet")


def test_an_aligner_that_is_not_known_here():
    with pytest.raises(UserError, match="aligner=theirs, which is not known here"):
        aligners_in_study({"aligner": "mtcnn", "aligner_choice": "theirs"})
