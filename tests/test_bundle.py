"""A gate in one file: the same decisions without the framework, and nothing but data in it."""

import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

from fiqa_lab import Assessor, UserError, cli
from fiqa_lab.formats import bundle

SAMPLE = Path(__file__).parent / "formats/bundle/1.zip"


@pytest.fixture(scope="module")
def gate(tmp_path_factory, people):
    folder = tmp_path_factory.mktemp("gate")
    cli.main(["calibrate", f"input={people}", "target.discard=0.3", f"out={folder}/gate.json"])
    cli.main(["export", f"calibration={folder}/gate.json", f"out={folder}/gate.zip"])
    return folder / "gate.zip"


def rewritten(source, manifest=lambda content: None, compression=zipfile.ZIP_STORED, **members):
    with zipfile.ZipFile(source) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    content = json.loads(files["gate.json"])
    for name, data in members.items():
        files[f"{name}.onnx"] = data
        content["sha256"][f"{name}.onnx"] = hashlib.sha256(data).hexdigest()
    manifest(content)
    with zipfile.ZipFile("changed.zip", "w", compression) as archive:
        for name, data in (files | {"gate.json": json.dumps(content)}).items():
            archive.writestr(name, data)
    return "changed.zip"


LIGHT = """
import json, sys
from fiqa_lab import Assessor
results = Assessor.load(sys.argv[1]).stream("in")
rows = [[r.status, r.score, r.percentile, r.accept, ";".join(r.reasons)] for r in results]
print(json.dumps(rows))
print(*{name.split(".")[0] for name in sys.modules})
"""


def test_it_decides_as_score_does_without_the_framework(gate, run, people, portraits):
    shutil.copytree(people, "in")
    Image.fromarray(portraits[1]).resize((2400, 2400)).rotate(90).save("in/large.jpg")
    Image.new("RGB", (99, 99)).save("in/black.png")
    run("score", "input=in", f"calibration={gate.with_suffix('.json')}")
    expected = pd.read_csv("scores.csv").fillna({"reasons": ""})
    rows, modules = subprocess.check_output([sys.executable, "-c", LIGHT, gate]).splitlines()
    columns = ["status", "score", "percentile", "accept", "reasons"]
    found = pd.DataFrame(json.loads(rows), columns=columns)
    pd.testing.assert_frame_equal(found, expected[columns], atol=2e-3)
    assert found["accept"].nunique() == 2 and found["reasons"].nunique() > 1
    assert not {b"torch", b"pandas", b"onnx", b"hydra", b"scipy", b"av"} & set(modules.split())


@pytest.mark.parametrize(
    "words",
    [
        ("aligner=yunet",),
        ("aligner=scrfd_crop", "aligner.scrfd_crop.box=1.3"),
        ("scorer=norm", "recognizer=mobilefacenet", "aligner=retinaface"),
        ("aligner=none",),
    ],
)
def test_other_detectors_crops_and_scorers(words, shared, run, portraits):
    printed = run("export", *words, "out=gate.zip")
    light = Assessor.load("gate.zip", threads=1)
    whole = Assessor.load(*words)
    for photo in (portraits[4][::-1, ::-1], np.hstack(portraits[:2])):
        for ours, theirs in zip(light.assess_all(photo), whole.assess_all(photo), strict=True):
            assert ours.score == pytest.approx(theirs.score, abs=2e-3) and ours.accept is None
    assert light.describe() == whole.describe() and "no threshold" in printed
    assert all(f"{model}: {terms}" in printed for model, terms in light.terms.items())
    assert ("Non-commercial" in printed) == ("scrfd" in words[0])
    assert ("recognizer mobilefacenet" in light.terms) == ("norm" in words[0])


def test_it_holds_data_alone_and_no_path(gate):
    with zipfile.ZipFile(gate) as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".onnx"}
        assert not any(b"/tmp" in archive.read(name) for name in archive.namelist())
    assert Assessor.load(gate).describe()["threshold"] is not None


def test_what_cannot_be_bundled_is_refused(gate, refused, monkeypatch):
    assert "out=gate.zip" in refused("export", f"calibration={gate.with_suffix('.json')}")
    assert "Distil" in refused("export", "scorer=serfiq", "recognizer=tiny", "out=a.zip")
    assert "built-in detectors" in refused("export", "aligner=landmarks", "out=a.zip")
    with pytest.raises(UserError, match="no setting but threads"):
        Assessor.load(gate, aligner="yunet")
    with pytest.raises(UserError, match="no bundle"):
        Assessor.load("absent.zip")
    load = bundle.load

    def with_another_crop(path):
        assessor = load(path)
        assessor.aligner.box = 1
        return assessor

    monkeypatch.setattr(bundle, "load", with_another_crop)
    assert "was not written" in refused("export", "out=a.zip") and not Path("a.zip").exists()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda m: m.update(format=99), "newer"),
        (lambda m: m.update(threshold="high"), "damaged"),
        (lambda m: m.update(threshold=float("nan")), "damaged"),
        (lambda m: m.update(score_of_pattern=99), "another score"),
        (lambda m: m.pop("terms"), "damaged"),
        (lambda m: m["sha256"].update({"scorer.onnx": "0"}), "checksum"),
        (lambda m: m["detector"].update(kind="os.system"), "damaged"),
        (lambda m: m["detector"]["settings"].update(min_face=1), "min_face is 1"),
        (lambda m: m["scorer"].update(size=10**6), "size is"),
        (lambda m: m["reference"]["quantiles"].reverse(), "percentiles"),
        (lambda m: m.update(padding="x" * 2_000_000), "too large"),
    ],
)
def test_a_wrong_manifest_is_refused(change, message, gate):
    with pytest.raises(UserError, match=message):
        Assessor.load(rewritten(gate, change))


def test_a_damaged_or_oversized_file_is_refused(gate, monkeypatch):
    data = bytearray(gate.read_bytes())
    flipped = data.copy()
    flipped[len(data) // 2] ^= 1
    for content in (b"", data[: len(data) // 2], flipped):
        Path("bad.zip").write_bytes(content)
        with pytest.raises(UserError, match="damaged"):
            Assessor.load("bad.zip")
    assert Assessor.load(rewritten(gate, compression=zipfile.ZIP_DEFLATED)).calibration
    with pytest.raises(UserError, match="too large"):
        Assessor.load(rewritten(gate, compression=zipfile.ZIP_DEFLATED, scorer=bytes(20 << 20)))
    monkeypatch.setattr(bundle, "MAX_BYTES", len(data) // 2)
    with pytest.raises(UserError, match="too large"):
        Assessor.load(gate)


def test_a_graph_cannot_read_a_file_beside_it(gate):
    with zipfile.ZipFile(gate) as archive:
        model = onnx.load_from_string(archive.read("scorer.onnx"))
    onnx.save(model, "outer.onnx", save_as_external_data=True, location="weights.bin")
    with pytest.raises(UserError, match="damaged"):
        Assessor.load(rewritten(gate, scorer=Path("outer.onnx").read_bytes()))


def test_a_bundle_of_format_1_still_decides(portraits):
    """Its scorer is a crop's mean grey, on the whole image, with a threshold of 100."""
    assessor = Assessor.load(SAMPLE)
    for grey in (40, 200):
        result = assessor.assess(np.full((30, 30, 3), grey, "u1"))
        assert (result.score, result.accept) == (grey, grey > 100)
        assert result.percentile == pytest.approx(grey / 2.55)
