"""Graded faults, what they cost, and the two corrections of labels, against planted effects."""

import numpy as np
import pandas as pd
import pytest
from made_up_examples import made_up_examples, turned_faces

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.data.faults.everyday_faults import EVERYDAY_FAULTS
from fiqa_lab.data.label_tables import read_labels
from fiqa_lab.errors import UserError
from fiqa_lab.models.shared import costs, skin_level
from fiqa_lab.models.shared.equalize import Equalizer
from fiqa_lab.models.shared.grades import grade_notes, grades_in

BLUR, DARK, POSE = map(REASONS.index, ("blur", "dark", "pose"))
#: What each grade of blur is made to cost.
BLUR_COSTS = np.array([0, 0.4, 1.5, 3])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table_of(text, tmp_path):
    (tmp_path / "grades.csv").write_text(text)
    return read_labels(tmp_path / "grades.csv").cells


@pytest.mark.parametrize(
    "text",
    [
        "image,fault_blur,fault_low_resolution\na,2,\nb,0,3\nc,,1",
        "Image, Fault_Blur , FAULT LOW-RESOLUTION\na, 2.0 ,NaN\nb,0.00,03\nc, ,1",
        "image;fault low resolution;fault-blur\na;n/a;2,0\nb;3,0;0,0\nc;1;?",
    ],
)
def test_untidy_grades_are_read_as_tidy_ones(text, tmp_path):
    expected = np.full((3, len(REASONS)), -1)
    expected[:, BLUR] = 2, 0, -1
    expected[:, REASONS.index("low_resolution")] = -1, 3, 1
    assert grades_in(table_of(text, tmp_path)).tolist() == expected.tolist()


@pytest.mark.parametrize("cell", ["high", "4", "-1", "1.5", "20", "None", "yes"])
def test_a_wrong_grade_is_refused_with_its_image(cell, tmp_path):
    with pytest.raises(UserError, match=f"fault_dark has “{cell}” for b.jpg"):
        grades_in(table_of(f"image,fault_dark\na.jpg,1\nb.jpg,{cell}", tmp_path))


def test_the_notes_say_which_columns_are_learnt_from(tmp_path):
    images = table_of("image,fault_blur,fault_glare,faulty\na,0,x,x\nb,,x,x\nc,NA,x,x", tmp_path)
    learnt, ignored = grade_notes(images, grades_in(images))
    assert "from 1 graded images: fault_blur." in learnt
    assert "fault_glare is not learnt from" in ignored
    assert "No real faults are learnt" in grade_notes(images[1:], grades_in(images[1:]))[0]
    assert grade_notes(images[["image"]], grades_in(images[["image"]])) == []


def test_the_turn_of_a_head_is_measured_at_any_size_and_tilt(rng):
    turn = rng.uniform(-1.4, 1.4, 50)
    faces = turned_faces(turn).astype(float)
    faces[:, 5:] = (faces[:, 5:].copy().view(complex) * (2 + 1j) + 30).view(float)
    assert costs.turn_and_nod(faces)[0] == pytest.approx(abs(turn), abs=1e-4)


def test_the_costs_of_real_faults_are_those_that_were_put_in(rng):
    blur = rng.integers(4, size=3000)
    dark = np.where(rng.random(3000) < 0.5, blur, rng.integers(4, size=3000))  # They go together.
    turn = rng.uniform(0, 1.4, 3000)
    truth = np.zeros((3000, len(REASONS)))
    truth[:, BLUR] = BLUR_COSTS[blur]
    truth[:, DARK] = 0.8 * (dark == 3)
    truth[:, POSE] = 4 * (turn - 0.5).clip(0, 0.8)
    grades = {"blur": blur, "dark": dark, "filter": rng.integers(4, size=3000)}
    labels = 7 + rng.normal(0, 0.3, 3000) - truth.sum(1)
    labels[:100] = np.nan
    found = costs.real_costs(made_up_examples(3000, grades=grades, turn=turn), labels)
    assert found == pytest.approx(truth, abs=0.2)


def test_ungraded_images_do_not_pass_for_faultless_ones(rng):
    blur = rng.integers(4, size=2000)
    is_graded = np.arange(2000) < 500
    examples = made_up_examples(2000, grades={"blur": np.where(is_graded, blur.astype(str), "")})
    found = costs.real_costs(examples, rng.normal(0, 0.1, 2000) - BLUR_COSTS[blur])
    assert found[:, BLUR] == pytest.approx(BLUR_COSTS[blur] * is_graded, abs=0.05)


def test_crops_without_landmarks_have_no_cost_of_pose(rng):
    grades = np.full((9, len(REASONS)), -1)
    found = costs.typical_real_costs(np.zeros((9, 15)), grades, rng.random(9), np.arange(9))
    assert not found.any()


def test_a_views_drop_is_divided_among_its_faults_as_it_was_put_in(rng):
    examples = made_up_examples(200, views=3)
    names = list(EVERYDAY_FAULTS.faults)
    strengths = examples.fault_strengths
    truth = np.zeros((len(examples), len(REASONS)))
    for number, name in enumerate(names):
        truth[:, REASONS.index(name)] = (1 + number) * strengths[:, number] ** (1 + number % 2)
    labels = rng.normal(size=200)[examples.source] - truth.sum(1)
    of_row = costs.ReasonCosts(examples, labels, clear_cost=0)
    assert (np.count_nonzero(truth, axis=1) == 2).sum() > 50
    found = np.array([of_row(row)[0] for row in range(len(examples))])
    assert found == pytest.approx(truth, abs=1e-3)


def test_a_clear_fault_has_a_cost_even_if_the_labels_ignore_it():
    dark = np.arange(100) % 4
    examples = made_up_examples(100, grades={"dark": dark}, views=2)
    of_row = costs.ReasonCosts(examples, np.zeros(300), clear_cost=1.75)
    found = np.array([of_row(row)[0] for row in range(300)])
    assert found[:100, DARK] == pytest.approx(1.75 * (dark >= 2))
    assert not np.delete(found[:100], DARK, axis=1).any()
    assert (found[:, DARK] >= found[examples.source, DARK]).all()  # A view keeps its image's.
    blur = examples.fault_strengths[:, list(EVERYDAY_FAULTS.faults).index("blur")]
    assert (blur > 0.8).any() and found[blur > 0.8, BLUR] == pytest.approx(1.75)
    assert not found[blur == 0, BLUR].any()


def test_only_the_unknown_costs_of_a_strangely_poor_image_count_for_less():
    labels = np.r_[-9.0, np.zeros(49)]
    of_row = costs.ReasonCosts(made_up_examples(50, grades={"blur": [0] * 50}), labels, 2)
    _, of_poor_image = of_row(0)
    _, of_usual_image = of_row(1)
    assert (of_usual_image == 1).all() and of_poor_image[BLUR] == 1
    assert (np.delete(of_poor_image, BLUR) < 1).all()


def test_a_trend_with_the_skin_level_is_found_apart_from_groups_and_faults(rng):
    """The darker images are also more often blurred, and more often of the lower-scoring group."""
    darkest, *_, palest = skin_level.LEVELS
    levels = rng.integers(darkest, palest, 600)
    paleness = (levels - darkest) / (palest - darkest)
    group = (rng.random(600) > paleness).astype(int)
    blur = 2 * (rng.random(600) > 0.6 + 0.4 * paleness)
    rest = rng.normal(0, 0.1, 600) - 2 * group
    examples = made_up_examples(600, levels=levels, groups={"site": group}, grades={"blur": blur})
    assert skin_level.skin_levels(examples) == pytest.approx(levels, abs=0.1)
    found = skin_level.skin_level_trend(examples, rest + 1.2 * paleness - BLUR_COSTS[blur])
    # The costs of blur are fitted first, and take a part of the trend with them.
    assert found == pytest.approx(1.2 * (paleness - paleness.mean()), abs=0.25)


def test_the_trend_is_removed_exactly_where_nothing_confounds_it(rng):
    darkest, *_, palest = skin_level.LEVELS
    levels = rng.uniform(0, 255, 5000)
    kind = (levels + rng.normal(0, 40, 5000) > 100).astype(int)
    planted = 0.01 * levels.clip(darkest, palest)
    rest = rng.normal(0, 0.3, 5000) + kind
    for trend in (planted, 0 * planted):
        found = skin_level.level_trend(levels, rest + trend, [kind], np.arange(5000))
        assert found == pytest.approx(trend - trend.mean(), abs=0.04)


def test_dark_photographs_alone_give_no_trend(rng):
    levels = rng.integers(20, 200, 20)
    examples = made_up_examples(20, levels=levels, grades={"dark": [3] * 20})
    assert not skin_level.skin_level_trend(examples, levels / 100).any()


@pytest.mark.parametrize("unfair_gap", [0, 0.6])
def test_groups_are_equalised_among_like_faults(unfair_gap, rng):
    """One group's photographs are truly more often blurred. Only a further gap must be closed."""
    group = np.arange(6000) % 2
    blur = rng.integers(4, size=6000) * (rng.random(6000) < np.where(group, 0.5, 0.3))
    labels = rng.normal(0, 0.3, 6000) - BLUR_COSTS[blur] - unfair_gap * group
    labels = np.r_[labels, labels - 1]  # of the images, and of their views

    def shifts_and_notes(grades):
        examples = made_up_examples(6000, grades=grades, groups={"site": group}, views=1)
        of_images, of_views = (Equalizer(["site"])(examples, labels) - labels).reshape(2, -1)
        assert of_views == pytest.approx(of_images)
        return pd.Series(of_images).groupby(group).mean(), " ".join(examples.notes)

    shifts, notes = shifts_and_notes({"blur": blur})
    assert list(shifts) == pytest.approx([-unfair_gap / 2, unfair_gap / 2], abs=0.03)
    assert "6,000 graded images are equalised among those of like pose and faults" in notes

    shifts, notes = shifts_and_notes(None)
    whole_gap = unfair_gap + (0.5 - 0.3) * BLUR_COSTS.mean()
    assert shifts[1] - shifts[0] == pytest.approx(whole_gap, abs=0.05)
    assert "like pose" not in notes
