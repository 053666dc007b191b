"""A run of faces with red and blue swapped gets one warning, and real colours get none."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab.core.blue_faces import RUN_LENGTH, WARNINGS, BlueFaceAlarm, face_colour
from fiqa_lab.core.detection.face import FaceInPhoto


@pytest.fixture(scope="module")
def loaded():
    return fiqa_lab.Assessor.load()


@pytest.fixture
def assessor(loaded):
    """An assessor that has seen no face yet."""
    return fiqa_lab.Assessor(loaded.aligner, loaded.scorer)


@pytest.fixture
def bgr(portraits):
    return [portrait[..., ::-1].copy() for portrait in portraits]


def test_swapped_faces_get_one_warning_however_they_come(loaded, bgr, caplog):
    ways = [
        lambda assessor: [assessor.assess(image) for image in bgr],
        lambda assessor: list(assessor.stream(map(Image.fromarray, bgr), "all", batch_size=4)),
        lambda assessor: list(assessor.track([bgr[0]] * 2 * RUN_LENGTH)),
        lambda assessor: fiqa_lab.score(bgr, seed=417),  # a seed that no other test has loaded
    ]
    for way in ways:
        caplog.clear()
        way(fiqa_lab.Assessor(loaded.aligner, loaded.scorer))
        assert caplog.messages == [WARNINGS["rgb"]]
    assert 'pass them with order="bgr"' in caplog.text


def test_rgb_arrays_that_are_called_bgr_get_the_opposite_advice(assessor, portraits, bgr, caplog):
    list(assessor.stream(bgr, order="bgr"))
    assert not caplog.messages
    list(assessor.stream(portraits, order="bgr"))
    assert len(caplog.messages) == 1 and 'Leave out order="bgr"' in caplog.text


def test_grey_faces_blue_light_and_stray_blue_faces_get_none(assessor, portraits, bgr, caplog):
    grey = cv2.cvtColor(portraits[0], cv2.COLOR_RGB2GRAY)
    under_blue_lamp = (portraits[0] * [0.4, 0.6, 1]).astype("u1")
    images = [grey, under_blue_lamp] * RUN_LENGTH + [bgr[0], portraits[0]] * RUN_LENGTH
    assert {result.status for result in assessor.stream(images)} == {"ok"}
    assert len(assessor.assess_all(np.hstack(bgr))) > RUN_LENGTH  # one image counts once
    assert not caplog.messages


def test_threads_share_one_warning(assessor, bgr, caplog):
    face = assessor.assess(bgr[0]).as_face()
    located = FaceInPhoto("", b"", bgr[0], face, order="rgb")
    with ThreadPoolExecutor(8) as pool:
        for _ in range(20):
            list(pool.map(BlueFaceAlarm().observe, [located] * 24))
    assert len(caplog.messages) == 20


def test_real_skin_of_every_race_is_told_from_its_swap(assessor, shared):
    table = pd.read_csv(shared / "data/fairface/images.csv").query("split == 'test'")
    for _, group in table.groupby("race"):
        colours = []
        swapped_colours = []
        for name in group["image"][:12]:
            rgb = np.array(Image.open(shared / "data/fairface" / name))
            for face in assessor.aligner.detector([rgb])[0][:1]:
                colours.append(face_colour(rgb, face))
                swapped_colours.append(face_colour(rgb[..., ::-1], face))
        assert swapped_colours.count("swapped") >= RUN_LENGTH
        # A photograph that is tinted blue can deceive it, which is why a warning takes a run.
        assert colours.count("swapped") <= 1 and swapped_colours.count("natural") <= 1
