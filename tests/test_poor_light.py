"""Faces in simulated poor light are found, and their exposure is judged by the face."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import skimage.data

from fiqa_lab import Assessor
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.detection.search import FaceSearch
from fiqa_lab.core.detection.tracks import FaceTracker
from fiqa_lab.core.media.images import decode_image
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.reasons import judged_by_face, why_no_face

_LOADED = {}


def loaded(name):
    if name not in _LOADED:
        _LOADED[name] = Assessor.load(aligner=name)
    return _LOADED[name]


@pytest.fixture(params=["mtcnn", "yunet", "retinaface", "scrfd"])
def assessor(request):
    if request.param != "mtcnn":
        request.getfixturevalue("shared")
    return loaded(request.param)


def exposed(pixels, stops, glare=0):
    """Changes the light by some stops, with the sRGB curve as scikit-image has it."""
    xyz = skimage.color.rgb2xyz(pixels)
    return (255 * skimage.color.xyz2rgb(xyz * 2.0**stops + glare)).round().astype("u1")


def scene(ground, *people, size=(480, 360)):
    """Portraits on a plain ground, each with its centre and side, and a sensor's noise."""
    pixels = np.full((size[1], size[0], 3), ground, "f4")
    for portrait, x, y, side in people:
        top, left = y - side // 2, x - side // 2
        pixels[top : top + side, left : left + side] = cv2.resize(portrait, (side, side))
    pixels += np.random.default_rng(0).normal(0, 1, pixels.shape)
    return pixels.round().clip(0, 255).astype("u1")


def error(landmarks, true_landmarks):
    """The landmarks' mean error, as a share of the distance between the eyes."""
    true = np.asarray(true_landmarks)
    return np.linalg.norm(landmarks - true, axis=1).mean() / np.linalg.norm(true[0] - true[1])


def ordinary_rows(assessor, pixels):
    return FaceSearch(assessor.aligner.detector, Photo.of(pixels), "cpu").faces(None, False)


@pytest.fixture(scope="module")
def head(portraits):
    return portraits[1][30:170, 30:170]


@pytest.mark.parametrize("ground", [250, 1], ids=["backlit", "night"])
def test_a_very_dark_face_is_found_and_called_dark(assessor, head, ground):
    lit = assessor.assess(scene(ground, (head, 200, 170, 150)))
    photo = scene(ground, (exposed(head, -8), 200, 170, 150))
    result = assessor.assess(photo)
    assert result.status == "ok" and error(result.landmarks, lit.landmarks) < 0.25
    # The scorer sees the photograph's own pixels.
    assert "dark" in result.reasons and "bright" not in result.reasons
    assert result.score == pytest.approx(assessor.assess(photo, face=result.landmarks).score)


def test_mtcnn_misses_such_a_face_without_help(head):
    for ground in (250, 1):
        photo = scene(ground, (exposed(head, -8), 200, 170, 150))
        assert not len(ordinary_rows(loaded("mtcnn"), photo))


def test_a_dark_face_behind_glare_is_found(assessor, head):
    photo = scene(180, (exposed(head, -8), 200, 170, 150)) + np.uint8(60)
    lit = assessor.assess(scene(240, (head, 200, 170, 150)))
    assert error(assessor.assess(photo).landmarks, lit.landmarks) < 0.25


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_turned_dark_face_is_set_upright(assessor, head, quarter_turns):
    photo = scene(250, (exposed(head, -8), 230, 170, 220))
    assert assessor.assess(np.rot90(photo, -quarter_turns).copy()).turned == 90 * quarter_turns


def test_a_dark_subject_outranks_a_lit_bystander(assessor, head, portraits):
    photo = scene(200, (exposed(head, -8), 210, 180, 170), (portraits[0], 395, 150, 160))
    subject, bystander = assessor.assess_all(photo)
    assert subject == assessor.assess(photo)
    assert subject.box[0] < 210 < subject.box[2] < bystander.box[0] < 395


def test_a_small_subject_at_night_outranks_a_lit_bystander(head, portraits):
    people = (exposed(head, -8), 640, 360, 190), (portraits[0], 1000, 300, 260)
    subject = loaded("mtcnn").assess(scene(1, *people, size=(1280, 720)))
    assert subject.box[0] < 640 < subject.box[2]


def test_a_dark_bystander_is_listed_and_leaves_the_subject_alone(assessor, head, portraits):
    photo = scene(200, (portraits[0], 190, 180, 280), (exposed(head, -8), 405, 150, 120))
    subject, bystander = assessor.assess_all(photo)
    assert np.array_equal(subject.as_face().row, ordinary_rows(assessor, photo)[0])
    assert bystander.box[0] < 405 < bystander.box[2]


def test_a_dim_face_that_is_found_without_help_keeps_its_landmarks(assessor, portraits):
    for portrait in portraits[:2]:
        for stops in (0, -2, -4):
            photo = exposed(portrait, stops)
            (found, *_) = assessor.aligner.detector([photo])[0]
            assert np.array_equal(found.row, ordinary_rows(assessor, photo)[0])


def test_a_doubtful_detection_with_wrong_landmarks_is_corrected(head, monkeypatch):
    detector = loaded("mtcnn").aligner.detector
    true = detector([scene(250, (head, 200, 170, 150))])[0][0]
    wrong = true.row.copy()
    wrong[4] = 0.91
    wrong[6::2] += 25
    monkeypatch.setattr(FaceSearch, "faces", lambda *_: wrong[None])
    (found,) = detector([scene(250, (exposed(head, -5), 200, 170, 150))])[0]
    assert (
        error(found.landmarks, true.landmarks) < 0.2 < error(Face(wrong).landmarks, true.landmarks)
    )


def test_a_video_keeps_its_track_when_the_light_fails_and_finds_a_dark_newcomer(assessor, head):
    dark = exposed(head, -8)
    tracker = FaceTracker(assessor.aligner.detector)
    for frame in range(8):
        x = 130 + 4 * frame
        people = [(head if frame < 2 else dark, x, 170, 150)]
        if frame >= 4:
            people.append((dark, 360, 170, 150))
        faces = dict(tracker(scene(250, *people), time=frame / 10))
        assert faces[0].box[0] < x < faces[0].box[2]
    assert faces.keys() == {0, 1} and faces[1].box[0] < 360 < faces[1].box[2]


def test_dark_things_are_no_faces(assessor):
    gravel = np.dstack([skimage.data.gravel()] * 3)
    noise = np.random.default_rng(0).normal(10, 6, (240, 320, 3)).clip(0).astype("u1")
    things = [exposed(photo[::2, ::2], -5) for photo in (gravel, skimage.data.coffee())]
    for photo in (*things, noise, scene(250, (things[0], 240, 180, 200))):
        assert assessor.assess(photo).status == "no_face"


@pytest.mark.parametrize("name", ["mtcnn", "yunet"])
def test_backlit_studio_portraits_of_black_people_are_found(shared, name):
    table = pd.read_csv(shared / "data/frll/images.csv").query(
        "view == 'front' and race == 'black'"
    )
    found = 0
    for image in table["image"]:
        portrait = decode_image((shared / "data/frll" / image).read_bytes())[80:320, 80:320]
        result = loaded(name).assess(scene(255, (exposed(portrait, -6), 240, 180, 200)))
        found += result.status == "ok"
        assert "bright" not in result.reasons
    assert found >= 0.95 * len(table)


def disc(ground, level, centre=(160, 110), radius=50):
    pixels = np.full((240, 320, 3), ground, "u1")
    return cv2.circle(pixels, centre, radius, (level,) * 3, cv2.FILLED)


@pytest.mark.parametrize(
    ("photo", "reasons"),
    [
        pytest.param(disc(8, 20), ("dark",), id="night"),
        pytest.param(disc(8, 255, radius=3), ("dark",), id="night with a distant lamp"),
        pytest.param(disc(255, 235), ("bright",), id="burnt out"),
        pytest.param(disc(255, 10), ("dark",), id="silhouette"),
        pytest.param(disc(255, 10, (40, 40), 15), (), id="small dark face on white"),
        pytest.param(disc(255, 130), (), id="well-lit face on white"),
        pytest.param(disc(5, 250, radius=25), (), id="bright face on black"),
        pytest.param(disc(5, 130, (280, 40), 15), (), id="small lit face on black"),
        pytest.param(disc(128, 128), (), id="grey"),
        pytest.param(
            np.minimum(disc(255, 10, (160, 200), 90), disc(255, 150, (160, 70), 35)),
            (),
            id="well-lit face above a dark suit",
        ),
        pytest.param(
            np.maximum(disc(255, 10, radius=95), disc(0, 255, (160, 140), 45)),
            (),
            id="burnt-out face in dark hair",
        ),
    ],
)
def test_a_missed_face_is_not_judged_by_its_background(photo, reasons):
    assert why_no_face(photo) == reasons


def test_a_dark_face_behind_glare_is_not_told_to_turn_off_the_flash(run, head):
    run("export", "out=gate.zip")
    photo = scene(255, (exposed(head, -5, glare=0.08), 200, 170, 150))
    for assessor in (loaded("mtcnn"), Assessor.load("gate.zip")):
        result = assessor.assess(photo)
        assert result.status == "ok" and "bright" not in result.reasons


def test_only_the_cost_of_exposure_that_the_face_belies_is_dropped():
    dark_on_white = disc(255, 60, (120, 120), 80)
    bright_on_black = disc(0, 240, (120, 120), 80)
    dark_with_glare_spot = disc(60, 255, (120, 120), 30)
    crops = np.stack([dark_on_white, bright_on_black, dark_with_glare_spot])[:, :, :240]
    outputs = dict.fromkeys(("score", "cost_dark", "cost_bright"), np.ones(3))
    judged = {name: list(values) for name, values in judged_by_face(outputs, crops).items()}
    assert judged == {"score": [1, 1, 1], "cost_dark": [1, 0, 1], "cost_bright": [0, 1, 0]}
    not_dark = outputs | {"cost_dark": np.zeros(3)}
    assert list(judged_by_face(not_dark, crops)["cost_bright"]) == [0, 1, 1]


def test_only_a_calibration_that_was_made_with_it_seeks_dark_faces(run, head):
    photo = scene(250, (exposed(head, -8), 200, 170, 150))
    old = Path(__file__).parent / "formats/1/swift_calibration.json"  # made with MTCNN
    run("export", f"calibration={old}", "out=old.zip")
    run("export", "out=new.zip")
    statuses = [Assessor.load(gate).assess(photo).status for gate in (old, "old.zip", "new.zip")]
    assert statuses == ["no_face", "no_face", "ok"]
