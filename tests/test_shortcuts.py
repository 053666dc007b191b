"""The quick search: it finds what the full search finds, and stored gates keep their decisions."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab import Assessor, UserError, config
from fiqa_lab.core import assessor as assessor_module
from fiqa_lab.core import batches
from fiqa_lab.core.detection import cascade, search
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.detectors.loaders import load_mtcnn
from fiqa_lab.formats import bundle, calibration, detector_settings
from fiqa_lab.pipeline import photos, stages
from tests.test_search import centre, scene

SAMPLES = Path(__file__).parent / "formats"


@pytest.fixture(params=["mtcnn", "yunet"])
def quick_and_full(request):
    name = request.param
    if name != "mtcnn":
        request.getfixturevalue("shared")
    return Assessor.load(aligner=name), Assessor.load(f"aligner.{name}.quick=false", aligner=name)


def test_shortcuts_find_the_full_searchs_subject(quick_and_full, portraits):
    quick, full = quick_and_full
    person, other = portraits[1], portraits[0]
    small = scene((1280, 720), (person, 700, 300, 18))
    pictures = [
        person,
        person[55:150, 55:150],  # a tight crop
        np.rot90(person[55:150, 55:150]),
        small,
        scene((1280, 720), (person, 312 + 20, 300, 24)),  # where two of YuNet's strips meet
        np.rot90(scene((1280, 720), (person, 700, 300, 110))),
        scene((1280, 720), (other, 200, 360, 260), (person, 700, 360, 170)),  # the central one wins
        scene((1280, 720), (other, 480, 360, 230), (person, 960, 360, 190)),
    ]
    for picture in pictures:
        expected = full.assess(picture)
        found = quick.assess(picture)
        assert (found.status, found.turned) == ("ok", expected.turned)
        width = expected.box[2] - expected.box[0]
        assert np.abs(np.subtract(found.landmarks, expected.landmarks)).mean() < width / 12


def test_cropping_a_face_tightly_does_not_spread_its_landmarks(portraits):
    assessor = Assessor.load()
    ratios = []
    for portrait in portraits:
        whole = assessor.assess(portrait)
        x1, y1, x2, y2 = map(round, whole.box)
        tight = assessor.assess(portrait[y1:y2, x1:x2])
        ratios.append(np.std(tight.landmarks, axis=0) / np.std(whole.landmarks, axis=0))
    assert np.median(ratios, axis=0) == pytest.approx(1, abs=0.1)


def test_a_glance_hides_no_neighbour(quick_and_full, portraits):
    quick, full = quick_and_full
    photo = scene((640, 480), (portraits[1], 320, 240, 190), (portraits[0], 580, 70, 42))
    everyone = quick.assess_all(photo)
    # The neighbour is under a third as large, so only the search for every face must count it.
    assert len(everyone) == 2 and everyone[0] == replace(quick.assess(photo), face_count=2)
    assert everyone[1].box == pytest.approx(full.assess_all(photo)[1].box, abs=1e-3)

    name = quick.aligner.name
    column = "SingleFacePresent.native"
    alone = Assessor.load(aligner=name, components=True).assess(photo).components[column]
    in_pipeline = fiqa_lab.score(photo, aligner=name, components=True, cache=True)
    assert alone == pytest.approx((42 / 190) ** 2, rel=0.5)
    assert in_pipeline[f"components.{column}"].item() == pytest.approx(alone)


def test_streamlined_networks_and_strips_change_only_rounding(portraits):
    photo = scene((500, 333), (portraits[1], 250, 160, 90)).transpose(2, 0, 1)[None].astype("f4")
    inputs = (photo, photo[..., 100:124, 200:224], photo[..., 100:148, 200:248])
    published = load_mtcnn().stages
    for ours, theirs, x in zip(load_mtcnn(quick=True).stages, published, inputs, strict=True):
        x = np.ascontiguousarray(x)
        assert np.abs(ours(x)[0] - theirs(x)[0]).max() < 1e-4
    photo = np.ascontiguousarray(photo)
    assert np.abs(cascade.in_strips(published[0])(photo)[0] - published[0](photo)[0]).max() < 1e-6


def test_an_old_calibration_and_its_bundle_keep_the_full_search(run, portraits):
    old = SAMPLES / "1/swift_calibration.json"  # made with MTCNN
    assessor = Assessor.load(old)
    expected = load_mtcnn().find([portraits[1]], "cpu")[0][0]  # which equals facenet-pytorch's
    assert assessor.assess(portraits[1]).as_face().row.tolist() == expected.tolist()
    with pytest.raises(UserError, match=r"aligner\.mtcnn\.quick was false, and is now true"):
        Assessor.load(old, "aligner.mtcnn.quick=true")

    run("export", f"calibration={old}", "out=gate.zip")
    with zipfile.ZipFile("gate.zip") as new, zipfile.ZipFile("old.zip", "w") as archive:
        manifest = json.loads(new.read("gate.json")) | {"format": 3}
        assert manifest["detector"]["settings"].pop("quick") is False
        archive.writestr("gate.json", json.dumps(manifest))
        for name in manifest["sha256"]:
            archive.writestr(name, new.read(name))
    assert Assessor.load("old.zip").assess(portraits[1]).box == tuple(expected[:4].tolist())


@pytest.mark.parametrize(("version", "quick"), [(5, False), (6, True)])
def test_a_calibration_keeps_the_search_of_its_format(version, quick):
    content = json.loads((SAMPLES / f"{version}/calibration.json").read_text())
    assert calibration.load(SAMPLES / f"{version}/calibration.json").target == {"discard": 0.3}
    settings = {"threshold": 0.9, "min_face": 40, "max_side": 640}
    detector = Fingerprint("aligner", "mtcnn", settings | ({"quick": True} if quick else {}))
    aligner = Fingerprint("aligner", "mtcnn_crop", {"box": 1.2, "square": False}, reads=detector)
    Path("gate.json").write_text(json.dumps(content | {"aligner": aligner.to_json()}))
    assert Assessor.load("gate.json").aligner.detector.quick == quick


def test_the_sample_bundle_of_format_4_loads():
    assert bundle.load(SAMPLES / "bundle/4.zip").calibration.threshold == pytest.approx(126, abs=1)


def test_a_stored_study_gets_the_old_value_and_a_training_stays_current():
    def record(**settings):
        return RunRecord({"aligner.mtcnn": Fingerprint("aligner", "mtcnn", settings)}, "", [], {})

    stored = record(min_face=40).to_json()
    detector_settings.fill_in_added_settings({"about": [stored]})
    assert RunRecord.from_json(stored) == record(min_face=40, quick=False, poor_light=False)

    now = record(min_face=40, quick=True)
    assert detector_settings.with_todays_added_settings(record(min_face=40), now) == now
    chose_otherwise = record(min_face=40, quick=False)
    assert detector_settings.with_todays_added_settings(chose_otherwise, now) != now
    for name, settings in detector_settings.ADDED_SETTINGS.items():
        assert (
            detector_settings.added_settings(config.load("aligner", name)["_target_"]) == settings
        )


@pytest.fixture
def crowd(portraits):
    """Six faces of 64 pixels, in two rows."""
    return np.tile(portraits[1][20:180, 20:180], (2, 3, 1))


def test_a_crowd_is_scored_in_batches_and_decoded_once(crowd, monkeypatch):
    assessor = Assessor.load()
    together = assessor.assess_all(crowd)
    sizes = []
    score = assessor.scorer.outputs_for_crops
    monkeypatch.setattr(assessor_module, "FACES_AT_ONCE", 4)
    monkeypatch.setattr(
        assessor.scorer, "outputs_for_crops", lambda x, y: sizes.append(len(x)) or score(x, y)
    )
    scores = [result.score for result in together]
    assert [result.score for result in assessor.assess_all(crowd)] == pytest.approx(
        scores, abs=1e-5
    )
    assert sizes == [4, 2]

    opened = []
    open_photo = photos.open_photo
    monkeypatch.setattr(photos, "open_photo", lambda data: opened.append(1) or open_photo(data))
    table = fiqa_lab.score(crowd, faces="all", cache=True)
    assert list(table["score"]) == pytest.approx(scores, abs=1e-4)
    assert len(opened) <= 2  # for the subject, and for all the others


@pytest.mark.parametrize("cache", ["true", "false"])
def test_a_crowd_over_the_limit_is_refused_whole(cache, crowd, portraits, run, monkeypatch):
    for module in (search, batches, stages):
        monkeypatch.setattr(module, "MAX_FACES", 5)
    assessor = Assessor.load()
    (refused,) = assessor.assess_all(crowd)
    assert (refused.status, refused.score, refused.box) == ("too_many_faces", None, None)
    assert np.abs(centre(assessor.assess(crowd))[0] - 240) < 20  # The subject is still scored.

    Path("in").mkdir()
    Image.fromarray(crowd).save("in/a.png")
    Image.fromarray(crowd[:, :320]).save("in/b.png")
    assert "Cut a larger crowd into parts" in run(
        "score", "input=in", "faces=all", f"cache={cache}"
    )
    assert list(pd.read_csv("scores.csv")["status"]) == ["too_many_faces"] + 4 * ["ok"]
