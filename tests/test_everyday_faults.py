"""Simulated light, faults and skin, measured on the pixels that they give."""

import cv2
import numpy as np
import pandas as pd
import pytest
from made_up_examples import turned_faces
from PIL import Image, ImageCms

from fiqa_lab.core.aligner import TEMPLATE, Aligner
from fiqa_lab.core.media.srgb import to_linear, to_srgb
from fiqa_lab.core.reasons import REASONS
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults import accessories, lighting
from fiqa_lab.data.faults.everyday_faults import EVERYDAY_FAULTS
from fiqa_lab.data.faults.training_faults import FacePosition
from fiqa_lab.models.shared import appearance
from fiqa_lab.models.shared.face_table import FaceTable

#: The row and the column of each eye, the nose and the mouth's corners in an aligned crop.
LANDMARKS = [(round(point.imag), round(point.real)) for point in TEMPLATE]
CHEEK = (74, 38)
SKIN = np.array([160, 112, 88], "f4")
WALL = np.array([60, 110, 200], "f4")
IN_PLACE = FacePosition(np.eye(2, 3))


def generators(count=30):
    return map(np.random.default_rng, range(count))


def drawn_face():
    """Returns an aligned crop of an oval of skin with white eyes, before a blue wall."""
    crop = np.tile(WALL, (112, 112, 1))
    cv2.ellipse(crop, (56, 62), (38, 48), 0, 0, 360, SKIN.tolist(), -1)
    for row, column in LANDMARKS[:2]:
        cv2.circle(crop, (column, row), 4, (235, 235, 235), -1)
    return crop


def stops_between(before, after):
    return np.log2(to_linear(after / 255) / to_linear(before / 255))


def test_linear_light_is_that_of_another_library():
    levels = np.arange(256, dtype="u1")
    greys = Image.fromarray(levels[None]).convert("RGB")
    lab = ImageCms.profileToProfile(
        greys, ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), outputMode="LAB"
    )
    light = to_linear(levels / 255)
    lightness = np.where(light > (6 / 29) ** 3, 116 * np.cbrt(light) - 16, 903.3 * light)  # CIE L*
    assert 2.55 * lightness == pytest.approx(np.asarray(lab)[0, :, 0], abs=1)
    assert to_srgb(light) == pytest.approx(levels / 255)


def test_relighting_multiplies_the_light_and_clips_it():
    # Half of white's light has the level 187.5, and a grey card's 18% has 117.6.
    white = np.full(3, 255, "f4")
    assert lighting.relit(white, np.array([0.5, 0.18, 4])) == pytest.approx(
        [187.5, 117.6, 255], abs=0.1
    )


def test_other_methods_views_are_those_from_before_the_everyday_faults():
    """Their embeddings are in users' caches, under a key that does not cover the pixels."""
    file = cv2.imencode(".png", drawn_face().astype("u1"))[1].tobytes()
    dataset = Dataset(pd.DataFrame({"image": ["a"]}), lambda _: file, hashes=[content_hash(file)])
    table = FaceTable(dataset, turned_faces(np.zeros(1)), Aligner("", None), views=24, seed=0)
    views = [table.load(row) for row in range(1, 25)]
    # Commit 575a251 gave these: each view's strongest fault, and its mean and spread.
    strongest = "400004405041562622350156"
    means = "122 109 120 139 120 123 123 24 123 123 123 198 "
    means += "123 120 123 124 122 123 33 123 103 199 123 118"
    spreads = "57 59 47 54 49 59 55 33 46 49 67 51 46 47 43 45 47 45 13 47 56 57 38 45"
    assert table.fault_strengths[1:].argmax(1).tolist() == list(map(int, strongest))
    assert [view.mean() for view in views] == pytest.approx(np.array(means.split(), float), abs=1)
    assert [view.std() for view in views] == pytest.approx(np.array(spreads.split(), float), abs=1)
    assert table.dataset.degradation.fault_settings("3/a") == ("face view", "3", 0)


def test_everyday_views_have_cache_keys_of_their_own_and_draw_every_fault():
    dataset = Dataset(pd.DataFrame({"image": ["a"]}), bytes, hashes=[content_hash(b"a")])
    faces = turned_faces(np.zeros(1))
    table = FaceTable(dataset, faces, Aligner("", None), 200, 0, EVERYDAY_FAULTS)
    assert "face view" not in table.dataset.degradation.fault_settings("3/a")
    assert table.fault_strengths.any(0).all()
    assert set(np.count_nonzero(table.fault_strengths[1:], axis=1)) == {1, 2}
    assert set(EVERYDAY_FAULTS.faults) == set(REASONS) - {"pose"}


def with_fault(name, strength, rng, image=None, face=IN_PLACE):
    image = drawn_face() if image is None else image
    return EVERYDAY_FAULTS.faults[name](image, strength, face, rng).clip(0, 255)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EVERYDAY_FAULTS.faults)
def test_a_fault_works_on_any_picture(name):
    """The face may be tiny, or half outside a picture that is all black or all white."""
    tiny = FacePosition(np.array([[0.1, 0, 0], [0, 0.1, 0]]))
    outside = FacePosition(np.array([[1.0, 0.3, 20], [-0.3, 1, -30]]))
    for rng in generators(12):
        for shape, face in (((12, 14, 3), tiny), ((60, 50, 3), outside)):
            image = np.full(shape, rng.choice([0, 255]), "f4")
            result = with_fault(name, rng.choice([1e-6, 1]), rng, image, face)
            assert result.shape == shape and np.isfinite(result).all()


@pytest.mark.parametrize("name", EVERYDAY_FAULTS.faults)
def test_a_strong_fault_changes_the_face_and_leaves_its_source_alone(name):
    face = drawn_face()
    changes = [abs(with_fault(name, 0.9, rng, face) - face).mean() for rng in generators(12)]
    assert min(changes) > 0.5 and np.array_equal(face, drawn_face())


def test_each_fault_of_light_and_colour_is_what_its_name_says():
    grey = np.full((112, 112, 3), 128, "f4")
    for rng in generators():
        assert with_fault("dark", 0.6, rng)[CHEEK].mean() < 0.6 * SKIN.mean()

        cast = with_fault("colour_cast", 0.6, rng, grey)
        assert np.ptp(cast, axis=(0, 1)).max() == 0 and np.ptp(stops_between(128, cast[0, 0])) > 1.5

        plain = with_fault("no_colour", 0.6, rng)
        assert plain[CHEEK] / plain[CHEEK].sum() == pytest.approx(plain[0, 0] / plain[0, 0].sum())

        lit = with_fault("uneven_light", 0.6, rng, grey)[lighting.FACE_AREA]
        assert np.ptp(lit, axis=2).max() == 0
        assert np.ptp(stops_between(128, lit)) > 1.5 and lit.max() > 100


def test_sunglasses_hide_both_eyes_and_not_the_mouth():
    for rng in generators():
        opacity = accessories.sunglasses(0.9, rng)[..., 3]
        left_eye, right_eye, _, *mouth = (opacity[point] for point in LANDMARKS)
        assert min(left_eye, right_eye) > 0.95 and max(mouth) == 0


def test_a_hand_has_the_skins_colour_and_covers_part_of_the_face():
    for rng in generators():
        layer = accessories.hand(0.5, SKIN, rng)
        assert 0.1 < layer[lighting.FACE_AREA][..., 3].mean() < 0.97
        colour = np.median(layer[layer[..., 3] > 0.99, :3], axis=0)
        assert colour / colour.sum() == pytest.approx(SKIN / SKIN.sum(), abs=0.04)


def test_an_occlusion_follows_the_face():
    moved = FacePosition(np.array([[1.0, 0, 150], [0, 1, 0]]))
    image = np.tile(drawn_face(), (1, 3, 1))
    changed = sum(with_fault("occlusion", 0.5, rng, image, moved) != image for rng in generators())
    assert changed[42:98, 180:232].mean() > 3 * changed[42:98, 30:82].mean()


def test_other_skin_changes_the_skin_and_not_the_eyes_or_the_wall():
    face = drawn_face()
    results = [appearance.with_other_skin(face, IN_PLACE, rng) for rng in generators()]
    cheeks = [result[CHEEK].mean() for result in results]
    assert min(cheeks) < 0.75 * SKIN.mean() and max(cheeks) > SKIN.mean()
    for result in results:
        of_skin = abs(stops_between(SKIN, result[CHEEK]).mean())
        of_eye = abs(stops_between(235, result[LANDMARKS[0]]).mean())
        assert of_eye <= 0.6 * of_skin + 0.01
        assert result[0, 0] == pytest.approx(WALL, abs=1)
        assert result[CHEEK][0] > result[CHEEK][1] > result[CHEEK][2]  # It still looks like skin.


def test_another_background_changes_the_wall_and_not_the_face():
    face = drawn_face()
    results = [appearance.with_other_background(face, IN_PLACE, rng) for rng in generators()]
    assert np.std([result[0, 0].mean() for result in results]) > 30
    for result in results:
        assert result[lighting.FACE_AREA] == pytest.approx(face[lighting.FACE_AREA], abs=1)


def test_a_face_is_measured_where_it_lies():
    image = np.zeros((300, 300, 3), "f4")
    image[70:294, 20:244] = cv2.resize(drawn_face(), None, fx=2, fy=2)
    face = FacePosition(np.array([[2.0, 0, 20], [0, 2, 70]]))
    assert np.median(appearance.skin_samples(image, face), axis=0) == pytest.approx(SKIN)


def test_too_little_light_is_dark_but_dark_skin_with_highlights_is_not():
    dim = lighting.relit(drawn_face(), 2.0**-5)
    dark_skin = dim.copy()
    dark_skin[60:80, 50:62] = 200  # the shine on the nose
    assert appearance.darkness(dim, IN_PLACE) == 1
    assert appearance.darkness(dark_skin, IN_PLACE) == 0


def test_another_exposure_never_hides_a_dim_face():
    least = appearance.LEAST_EXPOSED_LEVEL
    for level in (least - 10, least + 5):
        crop = np.full((112, 112, 3), level, "f4")
        stops = [appearance.exposure_stops(crop, IN_PLACE, rng) for rng in generators()]
        assert lighting.relit(crop, 2 ** min(stops)) == pytest.approx(min(level, least), abs=0.1)
        assert max(stops) > 0


def test_recolouring_is_slight_and_has_no_direction():
    cheeks = [appearance.recoloured(drawn_face(), rng)[CHEEK] for rng in generators(200)]
    assert np.mean(cheeks, axis=0) == pytest.approx(SKIN, rel=0.04)
    assert (np.std(cheeks, axis=0) > 1).all() and (np.std(cheeks, axis=0) < 0.25 * SKIN).all()
