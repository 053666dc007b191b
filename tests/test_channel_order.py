"""Arrays in OpenCV's channel order give the results of the same arrays in RGB."""

import io

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab import UserError


@pytest.fixture(scope="module")
def assessor():
    return fiqa_lab.Assessor.load()


def swapped(rgb):
    return rgb[..., ::-1].copy()


def test_bgr_arrays_give_exactly_the_results_of_rgb_ones(assessor, portraits):
    rgb = portraits[0]
    bgr = swapped(rgb)
    bgr.flags.writeable = False  # so that any change to the caller's array raises an error
    expected = assessor.assess(rgb)
    assert expected.status == "ok" and assessor.assess(bgr).score != expected.score
    for array in (bgr, rgb[..., ::-1], np.asfortranarray(bgr)):
        assert assessor.assess(array, order="bgr") == expected
    assert assessor.assess(bgr, order="BGR") == expected
    assert assessor.assess_all(bgr, order="bgr") == assessor.assess_all(rgb)
    assert list(assessor.stream(np.stack([bgr]), order="bgr")) == [expected]
    pd.testing.assert_frame_equal(fiqa_lab.score([bgr], order="bgr"), fiqa_lab.score([rgb]))


def test_grey_and_transparent_arrays_give_the_results_of_their_files(assessor, portraits):
    rgb = portraits[0]
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    bgra = np.dstack([swapped(rgb), np.full_like(grey, 230)])
    for array in (grey, grey[..., None], bgra):
        file = cv2.imencode(".png", array)[1].tobytes()
        assert assessor.assess(array, order="bgr") == assessor.assess(file)


def test_the_order_leaves_files_and_pillow_images_alone(assessor, portraits, tmp_path):
    image = Image.fromarray(portraits[0])
    path = tmp_path / "face.png"
    image.save(path)
    images = [path, path.read_bytes(), io.BytesIO(path.read_bytes()), image, swapped(portraits[0])]
    scores = {result.score for result in assessor.stream(images, order="bgr")}
    assert scores == {assessor.assess(path).score}


def test_frames_come_back_in_the_stated_order(assessor, portraits, tmp_path):
    rgb = portraits[0]
    bgr = swapped(rgb)
    assert list(assessor.track([bgr] * 2, order="bgr")) == list(assessor.track([rgb] * 2))
    Image.fromarray(rgb).save(tmp_path / "face.png")
    for method in (assessor.watch, assessor.best_frames):
        ((expected, frame),) = method([rgb])
        assert np.array_equal(frame, rgb)
        for image in (bgr, tmp_path / "face.png"):
            ((result, frame),) = method([image], order="bgr")
            assert result == expected
            assert np.array_equal(frame, bgr) and frame.flags.c_contiguous
            assert not np.shares_memory(frame, bgr)


def test_an_opencv_camera_is_read_until_it_has_no_more_frames(assessor, portraits):
    height, width = portraits[0].shape[:2]
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (width, height))
    for _ in range(3):
        writer.write(swapped(portraits[0]))
    writer.release()
    camera = cv2.VideoCapture("clip.avi")
    results = list(assessor.track(iter(camera.read, None), rate=10, order="bgr"))
    assert [(result.status, result.time) for result in results] == [
        ("ok", 0),
        ("ok", 0.1),
        ("ok", 0.2),
    ]
    with pytest.raises(UserError, match=r"iter\(camera.read, None\)"):
        list(assessor.track(camera))


def test_mistakes_with_opencv_are_named(assessor, portraits):
    with pytest.raises(UserError, match='order must be "rgb", or "bgr"'):
        assessor.assess(portraits[0], order="brg")
    with pytest.raises(UserError, match="Pass only its second item"):
        list(assessor.stream((True, portraits[0])))
    with pytest.raises(UserError, match="is None, which is what OpenCV gives"):
        assessor.assess(cv2.imread("missing.png"))
