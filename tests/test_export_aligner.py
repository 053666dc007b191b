"""``export`` takes a calibration's aligner, also one that detects no face."""

import pytest

import fiqa_lab
from tests import layouts


def test_a_calibration_on_ready_crops_is_exported_as_it_is(people, run, refused):
    run("calibrate", f"input={people}", "aligner=none", "target.discard=0.25", "out=gate.json")
    printed = run("export", "calibration=gate.json", "out=gate.zip")
    assert "aligner=none" in printed and "only faces that are cropped already" in printed
    expected = fiqa_lab.score(people, "calibration=gate.json", "aligner=none")
    gate = fiqa_lab.score(people, "calibration=gate.zip")
    assert list(gate["score"]) == pytest.approx(list(expected["score"]), abs=0.01)
    other = "export", "calibration=gate.json", "aligner=mtcnn", "out=other.zip"
    assert "made for aligner=none, not mtcnn" in refused(*other)


def test_a_calibration_on_given_landmarks_is_refused_for_that_reason(shots, tmp_path, run, refused):
    data = "dataset=ijbb", f"dataset.root={layouts.ijb(tmp_path / 'ijb', shots)}"
    run("calibrate", *data, "recognizer=tiny", "target.discard=0.25", "out=gate.json")
    message = refused("export", "calibration=gate.json", "out=gate.zip")
    assert "A bundle cannot hold aligner=landmarks" in message
