"""A detection made elsewhere skips our detector, and a faulty one is refused with its cause."""

import io
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from fiqa_lab import Assessor, UserError
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.detector import WholeImage


@pytest.fixture(scope="module")
def detecting():
    return Assessor.load()


@pytest.fixture(scope="module")
def assessor(detecting):
    """An assessor whose detector raises an error if it is run."""
    return Assessor(detecting.aligner.on_given_faces(), detecting.scorer, None, detecting.reference)


@pytest.fixture(scope="module")
def detected(detecting, portraits):
    return detecting.assess(portraits[0])


@pytest.fixture
def points(detected):
    return np.array(detected.landmarks)


def test_our_own_detection_gives_our_own_result(assessor, portraits, detected, points):
    fields = {"kps": points, "bbox": detected.box, "det_score": detected.confidence}
    for face in (fields, SimpleNamespace(**fields)):
        assert assessor.assess(portraits[0], face=face) == replace(detected, face_count=None)
    for face in (points, points.tolist(), detected.landmarks, points.astype(object)):
        result = assessor.assess(portraits[0][..., ::-1], order="bgr", face=face)
        assert (result.score, result.landmarks) == (detected.score, detected.landmarks)
        assert result.confidence is None
        width = detected.box[2] - detected.box[0]
        assert np.abs(np.subtract(result.box, detected.box)).max() < 0.2 * width


def test_insightfaces_own_faces_are_cropped_as_it_crops_them(assessor, shared, tmp_path):
    from insightface.app import FaceAnalysis
    from insightface.data import get_image
    from insightface.utils.face_align import norm_crop

    (tmp_path / "scrfd.onnx").symlink_to(shared / "weights/scrfd_500m_kps.onnx")
    app = FaceAnalysis(str(tmp_path), providers=["CPUExecutionProvider"])
    app.prepare(-1)
    group = get_image("t1")
    faces = app.get(group)
    assert len(faces) == 6
    ready_crops = Assessor(Aligner("none", WholeImage(), box=1), assessor.scorer)
    for face in faces:
        result = assessor.assess(group, order="bgr", face=face)
        expected = ready_crops.assess(norm_crop(group, face.kps), order="bgr")
        assert result.score == pytest.approx(expected.score, abs=0.02)
        assert (result.box, result.confidence) == (tuple(face.bbox), face.det_score)
    with pytest.raises(UserError, match="one face, but got a list of 6"):
        assessor.assess(group, face=faces)
    faces[0].kps = None
    with pytest.raises(UserError, match="no 'kps'"):
        assessor.assess(group, face=faces[0])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda p: p.T, r"shape \(5, 2\), and not \(2, 5\)"),
        (lambda p: p.ravel(), r"not \(10,\)"),
        (lambda p: [10, 10, 90, 90], r"not \(4,\)"),
        (lambda p: [*p[:4].tolist(), [1]], "cannot be read"),
        (lambda p: "left eye", "cannot be read"),
        (lambda p: [], "a list of 0"),
        (lambda p: p * [1, np.nan], "NaN"),
        (lambda p: p / 200, "fractions"),
        (lambda p: p * 0, "do not lie as a face's do"),
        (lambda p: p[:, ::-1], r"as \(y, x\)"),
        (lambda p: p[[1, 0, 2, 4, 3]], "another order"),
        (lambda p: p[[2, 0, 1, 3, 4]], "another order"),
        (lambda p: p * 4, "outside <image 0>.* 200 pixels wide"),
        (lambda p: -p, "outside"),
        (lambda p: {"bbox": [1, 1, 9, 9]}, "no 'kps'"),
        (lambda p: {"kps": p, "bbox": [60, 50, 80, 90]}, "not with a width and a height"),
    ],
)
def test_a_faulty_detection_is_refused(assessor, portraits, points, spoil, cause):
    with pytest.raises(UserError, match=cause):
        assessor.assess(portraits[0], face=spoil(points))


def test_a_face_may_be_sideways_or_cut_by_the_edge(assessor, portraits, detected, points):
    sideways = np.column_stack([points[:, 1], 199 - points[:, 0]])
    result = assessor.assess(np.rot90(portraits[0]), face=sideways)
    assert result.turned == 270 and result.score == pytest.approx(detected.score, abs=0.02)
    cut = int(points[0, 0]) + 3
    assert assessor.assess(portraits[0][:, cut:], face=points - [cut, 0]).status == "ok"


def test_an_aligner_that_needs_a_box_gets_one_or_says_so(detecting, portraits, detected, points):
    by_box = Assessor(Aligner("mtcnn_crop", detecting.aligner.detector, 1.2), detecting.scorer)
    given = by_box.assess(portraits[0], face={"kps": points, "bbox": detected.box})
    assert given.score == by_box.assess(portraits[0]).score
    with pytest.raises(UserError, match="crops by the detector's box"):
        by_box.assess(portraits[0], face=points)
    ready_crops = Assessor(Aligner("none", WholeImage(), box=1), detecting.scorer)
    with pytest.raises(UserError, match="ready crop"):
        ready_crops.assess(portraits[0], face={"kps": points, "bbox": detected.box})


def test_a_video_is_refused_and_a_broken_image_has_its_status(assessor, portraits, points):
    first, second = map(Image.fromarray, portraits[:2])
    first.save("clip.gif", save_all=True, append_images=[second])
    with pytest.raises(UserError, match="is a video"):
        assessor.assess("clip.gif", face=points)
    assert assessor.assess(b"no image", face=points).status == "unreadable"


@pytest.mark.parametrize(
    ("orientation", "to_stored"),
    [
        (3, Image.Transpose.ROTATE_180),
        (6, Image.Transpose.ROTATE_90),
        (8, Image.Transpose.ROTATE_270),
        (5, Image.Transpose.TRANSPOSE),
    ],
)
def test_landmarks_refer_to_the_image_after_its_exif_turn(
    assessor, detecting, portraits, detected, points, orientation, to_stored
):
    stored = Image.fromarray(portraits[0]).transpose(to_stored)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save("turned.png", exif=exif)
    assert np.array_equal(ImageOps.exif_transpose(Image.open("turned.png")), portraits[0])
    before_turn = detecting.assess(stored).landmarks
    for image in ("turned.png", Image.open("turned.png")):
        assert assessor.assess(image, face=points).score == detected.score
        with pytest.raises(UserError, match="EXIF"):
            assessor.assess(image, face=before_turn)


def test_landmarks_in_a_large_jpeg_are_in_its_full_size(assessor, portraits, points):
    file = io.BytesIO()
    Image.fromarray(portraits[0]).resize((2600, 2600), Image.BICUBIC).save(file, "JPEG", quality=95)
    full_size = cv2.imdecode(np.frombuffer(file.getvalue(), "u1"), cv2.IMREAD_COLOR)
    large_points = points * 13 + 6
    from_file = assessor.assess(file.getvalue(), face=large_points)
    from_array = assessor.assess(full_size, order="bgr", face=large_points)
    assert from_file.landmarks == from_array.landmarks
    assert from_file.score == pytest.approx(from_array.score, abs=0.05)


WITH_A_BUNDLE = """
import sys, numpy as np
from fiqa_lab import Assessor
gate = Assessor.load("gate.zip")
rgb, points = np.load("rgb.npy"), np.load("points.npy")
print(gate.assess(rgb, face={"kps": points}).score)
for _ in range(12):
    gate.assess(rgb[..., ::-1], face=points)
assert not {"insightface", "torch", "hydra", "pandas"} & set(sys.modules)
"""


def test_a_bundle_takes_a_face_and_shows_the_warning_by_default(run, portraits, detected, points):
    run("export", "out=gate.zip")
    np.save("rgb.npy", portraits[0])
    np.save("points.npy", points)
    program = subprocess.run([sys.executable, "-c", WITH_A_BUNDLE], capture_output=True, text=True)
    assert program.returncode == 0, program.stderr
    assert float(program.stdout) == pytest.approx(detected.score, abs=2e-3)
    assert program.stderr.count('order="bgr"') == 1
