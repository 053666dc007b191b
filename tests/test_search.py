"""The search for the subject: every size, every quarter turn, and things that are no face."""

import io
import json
import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import onnx
import pandas as pd
import pytest
import skimage.data
from PIL import Image

import fiqa_lab
from fiqa_lab import Assessor, config
from fiqa_lab.builder.source_code import import_target
from fiqa_lab.core.aligner import TEMPLATE, Aligner
from fiqa_lab.core.detection.centerface import CenterFace
from fiqa_lab.core.detection.face import Face, turned_rows
from fiqa_lab.core.media import images
from fiqa_lab.detectors.loaders import load_scrfd
from fiqa_lab.errors import UserError
from fiqa_lab.formats.class_paths import MOVED

FACE = 80  # about how wide a face is in the portraits of 200 pixels
_LOADED = {}


@pytest.fixture(params=["mtcnn", "yunet", "retinaface", "scrfd", "centerface"])
def assessor(request):
    name = request.param
    if name != "mtcnn":
        weights = request.getfixturevalue("shared") / "weights"
        if name == "centerface" and not (weights / "centerface.onnx").exists():
            pytest.skip("needs centerface.onnx among the weights")
    if name not in _LOADED:
        _LOADED[name] = Assessor.load(aligner=name)
    return _LOADED[name]


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=92, **options)
    return file.getvalue()


def scene(size, *faces):
    """Portraits on grey, each with its face's centre and width."""
    canvas = np.full((size[1], size[0], 3), 110, "u1")
    for portrait, x, y, width in faces:
        zoom = width / FACE
        move = np.array([[zoom, 0, x - 100 * zoom], [0, zoom, y - 100 * zoom]])
        cv2.warpAffine(portrait, move, size, canvas, cv2.INTER_CUBIC, cv2.BORDER_TRANSPARENT)
    return canvas


def centre(result):
    return np.reshape(result.box, (2, 2)).mean(0)


def test_each_face_is_found_once_whatever_its_size(assessor, portraits):
    places = [(1900, 1600, 1300), (3700, 350, 260), (250, 2700, 70)]
    photo = jpeg(scene((4000, 3000), *((portraits[1], *place) for place in places)))
    subject = assessor.assess(photo)
    everyone = assessor.assess_all(photo)
    assert len(everyone) == 3 and everyone[0] == replace(subject, face_count=3)
    for x, y, width in places:
        assert min(np.abs(centre(found) - (x, y)).max() for found in everyone) < width / 3
    assert np.abs(centre(subject) - places[0][:2]).max() < 400


def test_a_face_that_fills_the_frame_gives_no_fragments(assessor, portraits):
    (found,) = assessor.assess_all(jpeg(scene((1160, 1540), (portraits[1], 580, 770, 1000))))
    assert found.box[2] - found.box[0] > 750


def test_a_bystander_at_the_edge_does_not_hide_a_small_subject(assessor, portraits):
    photo = scene((4000, 3000), (portraits[1], 2000, 1500, 70), (portraits[0], 250, 300, 300))
    assert np.abs(centre(assessor.assess(jpeg(photo))) - (2000, 1500)).max() < 25


def test_a_turned_photograph_is_scored_upright(assessor, portraits):
    for photo in (portraits[0][:, 20:], portraits[1][10:]):
        upright = assessor.assess(photo)
        assert upright.turned == 0
        for degrees in (90, 180, 270):
            turned = assessor.assess(Image.fromarray(photo).rotate(-degrees, expand=True))
            assert turned.turned == degrees
            assert turned.score == pytest.approx(upright.score, abs=0.02)


def test_things_are_no_faces(assessor):
    motorcycle = np.array(Image.open(Path(skimage.data.data_dir, "motorcycle_left.png")))
    for photo in (motorcycle, skimage.data.gravel(), skimage.data.chelsea()):
        assert assessor.assess(photo).status == "no_face"


def test_an_ordinary_photograph_takes_at_most_one_whole_look(assessor, portraits, monkeypatch):
    detector = assessor.aligner.detector
    looks = []

    def recorded(run):
        return lambda copies, **options: looks.extend(copies) or run(copies, **options)

    monkeypatch.setattr(detector, "find", recorded(detector.find))
    monkeypatch.setattr(detector, "scan", recorded(detector.scan))
    photo = scene((640, 480), (portraits[0], 320, 240, 130))
    assert assessor.assess(photo).status == "ok"
    whole_looks = 0 if detector.quick else 1
    budget = photo.size / 3 if detector.quick else looks[0].size / 8
    assert sum(look.size for look in looks[whole_looks:]) < budget


def test_all_faces_leaves_a_random_scorers_draws_alone(portraits):
    photo = scene((600, 400), (portraits[1], 280, 200, 120), (portraits[0], 510, 100, 70))
    settings = {"scorer": "serfiq", "recognizer": "tiny", "aligner": "mtcnn"}
    alone = fiqa_lab.score(photo, **settings)["score"].item()
    live, cached = (fiqa_lab.score(photo, faces="all", cache=c, **settings) for c in (False, True))
    assert len(live) == 2 and live["score"][0] == pytest.approx(alone, abs=1e-6)
    pd.testing.assert_frame_equal(live, cached, atol=1e-5)


def test_score_says_that_it_turned_and_measures_upright(run, portraits):
    Path("in").mkdir()
    Image.fromarray(portraits[0]).save("in/a.png")
    Image.fromarray(portraits[0]).rotate(-90).save("in/b.png")
    assert "scored upright: 1." in run("score", "input=in", "components=true")
    table = pd.read_csv("scores.csv")
    assert list(table["turned"]) == [0, 90]
    for name in ("HeadPoseRoll", "LeftwardCropOfTheFaceImage"):
        assert table[f"components.{name}.native"].diff()[1] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_box_is_cropped_upright(quarters, portraits):
    photo = portraits[0][:, 30:]
    aligner = Aligner("box", None, box=1.1)
    row = np.r_[20, 30, 110, 150, 1, TEMPLATE.view(float)].astype("f4")
    turned = Face(turned_rows(row[None], quarters, photo.shape)[0])
    crop = aligner.crop(np.ascontiguousarray(np.rot90(photo, quarters)), turned, 112)
    assert np.abs(crop.astype(int) - aligner.crop(photo, Face(row), 112)).mean() < 0.5


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_never_decoded_whole(orientation, portraits, monkeypatch):
    photo = scene((3001, 4003), (portraits[1], 1500, 2000, 1700))
    tags = Image.Exif()
    reductions = []
    reduced = images._reduced_jpeg
    tags[0x0112] = orientation
    data = jpeg(np.rot90(photo) if orientation == 6 else photo, exif=tags)
    monkeypatch.setattr(images, "_reduced_jpeg", lambda *a: reductions.append(a[-1]) or reduced(*a))
    assessor = _LOADED.get("mtcnn") or Assessor.load()
    quick = assessor.assess(data)
    whole = assessor.assess(images.decode_image(data))
    assert reductions == [4]
    assert np.abs(np.subtract(quick.landmarks, whole.landmarks)).max() < 12
    crops = (
        assessor.aligner.crop(x, whole.as_face(), 112) for x in (images.open_photo(data), photo)
    )
    assert np.abs(np.subtract(*crops, dtype=int)).mean() < 1.5
    assert assessor.assess(data[: len(data) // 2]).status == "unreadable"


def test_yunet_matches_opencv(shared, parts, portraits):
    theirs = cv2.FaceDetectorYN.create(shared / "weights/yunet_n_dynamic.onnx", "", (200, 200), 0.7)
    detector = parts().aligner("yunet").detector
    for photo in portraits[:6]:
        expected = theirs.detect(np.ascontiguousarray(photo[..., ::-1]))[1][0]
        ours = detector.find([photo], "cpu")[0][0]
        assert [*ours[:2], *(ours[2:4] - ours[:2]), *ours[5:]] == pytest.approx(
            expected[:14], abs=1
        )
        assert ours[4] == pytest.approx(expected[14], abs=1e-3)


def test_scrfd_matches_insightface_and_tiles_an_export_of_one_size(shared, portraits):
    from insightface.model_zoo import get_model

    path = shared / "weights/scrfd_500m_kps.onnx"
    photo = scene((640, 640), (portraits[1], 300, 350, 150))
    boxes, points = get_model(str(path)).detect(photo[..., ::-1].copy(), input_size=(640, 640))
    free = load_scrfd(path)
    assert free.find([photo], "cpu")[0][0] == pytest.approx([*boxes[0], *points[0].flat], abs=0.01)

    model = onnx.load(path)
    shape = onnx.numpy_helper.from_array(np.array([1, 12800, 1]), "fixed")
    model.graph.initializer.append(shape)
    next(node for node in model.graph.node if node.op_type == "Reshape").input[1] = "fixed"
    onnx.save(model, "fixed.onnx")
    fixed = load_scrfd(Path("fixed.onnx"))
    wide = scene((1500, 700), *((portraits[1], x, 560, 70) for x in (200, 560, 1040, 1400)))
    (expected,) = free.find([wide], "cpu")
    (tiled,) = fixed.find([wide], "cpu")
    assert fixed.tiled and not free.tiled and len(expected) == 4
    assert np.sort(tiled[:, 0]) == pytest.approx(np.sort(expected[:, 0]), abs=3)


@pytest.mark.parametrize("name", ["yunet", "scrfd", "centerface"])
def test_another_models_file_is_refused(name, shared):
    other = "scrfd_500m_kps.onnx" if name == "yunet" else "yunet_n_dynamic.onnx"
    for file in (other, "modelparameters.mat"):
        with pytest.raises(UserError, match="is not an? .* in ONNX"):
            Assessor.load(f"aligner.{name}.weights={shared}/weights/{file}", aligner=name)


def test_centerface_reads_its_maps_with_y_first():
    """Worked by hand: a face 40 high and 24 wide, from the cell in row 5 and column 10."""
    heat, size, offset, points = (np.zeros((1, n, 16, 24), "f4") for n in (1, 2, 2, 10))
    heat[0, 0, 5, 10] = 0.9
    size[0, :, 5, 10] = np.log([10, 6])
    offset[0, :, 5, 10] = (0.5, -0.25)
    points[0, :2, 5, 10] = 0.5, 0.25
    detector = CenterFace(lambda x, device: (heat, size, offset, points), threshold=0.35)
    ((face,),) = detector.find([np.zeros((60, 90, 3), "u1")], "cpu")
    assert face[:7] == pytest.approx([29, 4, 53, 44, 0.9, 35, 24])


@pytest.mark.parametrize("old_path", MOVED)
def test_every_released_import_path_still_imports(old_path):
    assert callable(import_target(old_path))


@pytest.mark.parametrize("name", ["mtcnn", "yunet", "retinaface", "scrfd", "none"])
def test_a_users_copy_of_a_released_aligner_scores_as_ours_does(
    name, request, portraits, monkeypatch
):
    if name not in ("mtcnn", "none"):
        request.getfixturevalue("shared")
    expected = Assessor.load(aligner=name).assess(portraits[1])

    released = json.loads((files("fiqa_lab.formats") / "wiring_0.3.0.json").read_text())
    old_path = released[f"aligner.{name}"]["_target_"]
    assert old_path in MOVED
    text = config.choices("aligner")[name].read_text()
    text = text.replace(f"@package aligner.{name}", "@package aligner.mine")
    Path("my_conf/aligner").mkdir(parents=True)
    Path("my_conf/aligner/mine.yaml").write_text(re.sub(r"(?<=_target_: ).*", old_path, text))
    monkeypatch.setenv("FIQA_LAB_CONF", "my_conf")

    assessor = Assessor.load(aligner="mine")
    assert assessor.describe()["aligner"] == "mine"
    assert expected.status == "ok" and assessor.assess(portraits[1]) == expected
