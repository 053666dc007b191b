"""docs/bundles.md is enough to run a bundle: the JavaScript that follows it agrees with Python."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from fiqa_lab import Assessor, cli
from fiqa_lab.core.rules import FRAMING_RULES
from fiqa_lab.formats import bundle

PROJECT = Path(__file__).parents[1]
EXAMPLE = PROJECT / "examples/javascript"
SAMPLE = PROJECT / f"tests/formats/bundle/{bundle.FORMAT}.zip"
needs_node = pytest.mark.skipif(
    not (EXAMPLE / "node_modules").is_dir(),
    reason="needs: npm install --prefix examples/javascript",
)


@pytest.fixture(scope="module")
def gate(tmp_path_factory, people):
    folder = tmp_path_factory.mktemp("gate")
    settings = ["target.discard=0.5", "rules=enrolment", "aligner=mtcnn"]
    cli.main(["calibrate", f"input={people}", *settings, f"out={folder}/gate.json"])
    cli.main(["export", f"calibration={folder}/gate.json", f"out={folder}/gate.zip"])
    return folder / "gate.zip"


@pytest.fixture
def photos(portraits):
    """Writes photographs that between them take each step of the page, and break each rule."""
    face = portraits[0]
    wide = np.full((480, 900, 3), 128, "u1")
    wide[140:340, 350:550] = face
    pictures = {
        "plain": face,
        "blurred": cv2.blur(face, (5, 5)),
        "dim": face // 3,
        "large": cv2.resize(face, (700, 700)),
        "wide": wide,
        "two": np.hstack([face, portraits[1][:, 20:180]]),
        "cut": face[:140],
        "far": cv2.resize(face, (110, 110), interpolation=cv2.INTER_AREA),
        "tilted": np.array(Image.fromarray(face).rotate(25)),
        "empty": wide[:100, :100],
    }
    for name, pixels in pictures.items():
        Image.fromarray(pixels).save(f"{name}.png")
    Path("broken.png").write_text("no image")
    return sorted(str(path) for path in Path().glob("*.png"))


def in_javascript(path, photos):
    command = ["node", EXAMPLE / "assess.mjs", path, *photos]
    Path("results.jsonl").write_bytes(subprocess.check_output(command, stderr=subprocess.PIPE))
    return [json.loads(line) for line in Path("results.jsonl").read_text().splitlines()]


def test_the_page_names_all_that_a_manifest_holds(gate):
    named = set(re.findall(r"`(\w+)`", (PROJECT / "docs/bundles.md").read_text()))
    with zipfile.ZipFile(gate) as archive:
        manifest = json.loads(archive.read("gate.json"))
    keys = {*manifest, *manifest["detector"]["settings"], *bundle.SETTING_RANGES}
    for part in ("detector", "aligner", "scorer", "reference"):
        keys |= manifest[part].keys()
    assert keys | bundle.DETECTORS.keys() | FRAMING_RULES.keys() <= named


@needs_node
def test_a_gate_with_rules_decides_alike(gate, photos):
    results = in_javascript(gate, photos)
    for theirs, ours in zip(results, Assessor.load(gate).stream(photos), strict=True):
        expected = {
            "image": ours.image,
            "status": ours.status,
            "box": pytest.approx(ours.box, abs=0.2),
            "score": pytest.approx(ours.score, abs=0.02),
            "percentile": pytest.approx(ours.percentile, abs=5),
            "accept": ours.accept,
            "reasons": list(ours.reasons),
            "face_count": ours.face_count,
        }
        assert {key: theirs.get(key) for key in expected} == expected
    reasons = {reason for result in results for reason in result["reasons"]}
    assert {rule.reason for rule in FRAMING_RULES.values()} | {"no_face", "unreadable"} <= reasons


@needs_node
@pytest.mark.parametrize("aligner", ["yunet", "retinaface_crop", "scrfd", "mtcnn_square", "none"])
def test_other_detectors_and_crops_score_alike(aligner, gate, photos, shared, parts):
    assessor = bundle.load(gate)
    assessor.aligner = parts().aligner(aligner)
    assessor.calibration = None
    bundle.save(assessor, Path("other.zip"))
    photos = ["plain.png", "wide.png"]
    for theirs, ours in zip(
        in_javascript("other.zip", photos), Assessor.load("other.zip").stream(photos), strict=True
    ):
        assert theirs["score"] == pytest.approx(ours.score, abs=0.02) and theirs["accept"] is None


@needs_node
def test_yunet_measures_the_roll_alike(gate, photos, shared, parts):
    assessor = bundle.load(gate)
    assessor.aligner = parts().aligner("yunet")
    bundle.save(assessor, Path("other.zip"))
    for name, theirs in zip(photos, in_javascript("other.zip", photos), strict=True):
        if name in ("plain.png", "tilted.png"):
            ours = assessor.assess(name)
            pixels = np.array(Image.open(name))
            (scene,) = assessor.aligner.detector.scenes_of(pixels, [ours.as_face()], False, True)
            assert theirs["roll"] == pytest.approx(
                np.nan_to_num(scene.roll, nan=ours.as_face().roll), abs=1
            )
            assert ("tilted" in theirs["reasons"]) == (name == "tilted.png")


@needs_node
def test_a_rule_that_the_example_cannot_apply_is_refused(gate, photos):
    assessor = bundle.load(gate)
    assessor.calibration.rules["HeadSize"] = 50
    bundle.save(assessor, Path("other.zip"))
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        in_javascript("other.zip", photos)
    assert b"cannot apply the rule HeadSize" in refusal.value.stderr


def test_the_comparison_shows_each_difference():
    Image.new("RGB", (8, 8), (200, 200, 200)).save("light.png")  # The sample scores its grey level.
    right = {
        "image": "light.png",
        "score": 200.01,
        "accept": True,
        "reasons": [],
        "face_count": None,
    }
    rows = [right, right | {"score": 199}, right | {"score": None, "accept": False}]
    Path("results.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = [sys.executable, PROJECT / "examples/compare_with_python.py", SAMPLE, "results.jsonl"]
    *differences, summary = subprocess.check_output(command, text=True).splitlines()
    assert len(differences) == 3 and "accept is False, but True in Python" in differences[2]
    assert summary.endswith("1 in score, 2 in accept, 3 in reasons, 3 in face_count")
