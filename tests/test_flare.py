"""Backlit faces are found behind a lens's uneven flare, which is simulated."""

import io

import cv2
import numpy as np
import pytest
import skimage.color
import skimage.data
import skimage.filters
from PIL import Image

from fiqa_lab import Assessor
from fiqa_lab.core.detection.flare import Flare
from fiqa_lab.core.detection.shadows import ShadowMap
from fiqa_lab.core.detection.tracks import FaceTracker
from fiqa_lab.core.media.photo import Photo


@pytest.fixture(scope="module")
def assessor():
    return Assessor.load()


def backlit(portrait, stops, flare, bystander=None):
    """A round head on white, darkened, with a share of the ground's light spilt over it."""
    canvas = np.zeros((360, 480, 3), "u1")
    canvas[95:245, 165:315] = cv2.resize(portrait, (150, 150))
    ground = cv2.circle(np.ones((360, 480)), (240, 170), 75, 0, cv2.FILLED)[..., None]
    light = skimage.color.rgb2xyz(canvas) * (1 - ground) / 2**stops
    light += ground * skimage.color.rgb2xyz(np.ones((1, 1, 3)))
    if bystander is not None:
        light[:110, -110:] = skimage.color.rgb2xyz(cv2.resize(bystander, (110, 110)))
    light += flare * skimage.filters.gaussian(light, 35, channel_axis=2)
    return (255 * skimage.color.xyz2rgb(light)).round().astype("u1")


@pytest.fixture(scope="module")
def head(portraits):
    return portraits[1][30:170, 30:170]


@pytest.fixture(scope="module")
def veiled(head):
    return backlit(head, stops=6, flare=0.15)


@pytest.mark.parametrize("zoom", [1, 4], ids=["small", "large JPEG"])
def test_a_veiled_face_is_found_only_once_the_flare_is_off(
    assessor, head, veiled, zoom, monkeypatch
):
    true = np.array(assessor.assess(backlit(head, stops=0, flare=0)).landmarks) * zoom
    file = io.BytesIO()
    Image.fromarray(cv2.resize(veiled, None, fx=zoom, fy=zoom)).save(file, "JPEG", quality=95)
    found = assessor.assess(file.getvalue())
    error = np.linalg.norm(found.landmarks - true, axis=1).mean()
    assert error < 0.25 * np.linalg.norm(true[0] - true[1])
    monkeypatch.setattr(Flare, "could_hide_face", lambda *_, **__: False)
    assert assessor.assess(file.getvalue()).status == "no_face"


def test_a_plain_figure_is_even_without_its_veil():
    photo = backlit(np.full((8, 8, 3), 120, "u1"), stops=5, flare=0.15)
    unveiled = Flare(ShadowMap(Photo.of(photo))).unveiled().pixels
    assert np.ptp(photo[170, 175:305]) > 25 and np.ptp(unveiled[170, 175:305]) <= 5


def test_a_backlit_figure_without_flare_is_not_searched_twice(head):
    assert not Flare(ShadowMap(Photo.of(backlit(head, stops=6, flare=0)))).could_hide_face(0)


def test_a_veiled_thing_is_no_face(assessor):
    for thing in (skimage.data.coffee(), np.dstack([skimage.data.gravel()] * 3)):
        assert assessor.assess(backlit(thing, stops=5, flare=0.15)).status == "no_face"


def test_a_veiled_face_is_listed_beside_a_lit_one(assessor, head, portraits):
    photo = backlit(head, stops=6, flare=0.15, bystander=portraits[0])
    subject, bystander = assessor.assess_all(photo)
    assert subject.box[0] < 240 < subject.box[2] < bystander.box[0]


def test_a_video_keeps_its_track_when_flare_veils_the_face(assessor, head, veiled):
    tracker = FaceTracker(assessor.aligner.detector)
    for index, frame in enumerate([backlit(head, stops=0, flare=0)] * 2 + [veiled] * 4):
        assert dict(tracker(frame, time=index / 10)).keys() == {0}
