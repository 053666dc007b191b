"""The test of groups' mean scores, against SciPy and on simulated people."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.metrics.cells import Cells
from fiqa_lab.metrics.score_shifts import ScoreSums
from fiqa_lab.studies.audit.gaps import AUDITED_SHARES, AuditedThreshold, GapTests
from fiqa_lab.studies.audit.score_gaps import AuditedScores
from fiqa_lab.studies.protocol import StudyProtocol


def observed(scores, person, group):
    """Returns the t and its degrees of freedom for group 0, and its z-score."""
    shifts = ScoreSums(scores[:, None], Cells(person, group)).observed()
    return (shifts.shift / shifts.error)[0, 0], shifts.freedom[0, 0], shifts.welch_z()[0, 0]


def test_with_equally_many_images_it_is_welchs_test_of_the_peoples_means():
    rng = np.random.default_rng(0)
    means = np.r_[3 * rng.normal(size=12) - 3, rng.normal(size=50)]
    person = np.repeat(np.arange(62), 4)
    scores = means[person] + np.tile([-1, 1, 0.5, -0.5], 62)
    t, freedom, z = observed(scores, person, (person >= 12) * 1)
    welch = stats.ttest_ind(means[:12], means[12:], equal_var=False)
    assert (t, freedom) == pytest.approx((welch.statistic, welch.df))
    assert 2 * stats.norm.sf(abs(z)) == pytest.approx(welch.pvalue, rel=0.05)


def test_with_everyone_on_both_sides_it_is_the_paired_test():
    rng = np.random.default_rng(0)
    scores = 2 * rng.normal(size=(30, 1)) + rng.normal(size=(30, 2)) + [0.5, 0]
    t, freedom, _ = observed(scores.ravel(), np.arange(60) // 2, np.arange(60) % 2)
    paired = stats.ttest_rel(*scores.T)
    assert (t, freedom) == pytest.approx((paired.statistic, paired.df))


@cache
def options():
    return checks.options(
        EvalOptions, config.compose("eval", ["groups=[g:each]", "erc.shuffles=19"])
    )


def audit(scores, person, group):
    """Returns the tables of the whole family of tests, for one scorer and one attribute."""
    images = pd.DataFrame({"image": np.arange(len(person)), "identity": person, "g": group})
    protocol = StudyProtocol(Dataset(images.astype(str), read=bytes), options(), needs_mates=False)
    thresholds = [
        AuditedThreshold({"discard": share}, ~(scores >= np.nanquantile(scores, share)))
        for share in AUDITED_SHARES
    ]
    return GapTests(protocol, thresholds, [AuditedScores({}, scores)], options().audit).tables()


#: Each draws scores with a mean of 0.
NOISE = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: np.exp(0.5) - rng.lognormal(size=size),
    "heavy": lambda rng, size: rng.standard_t(2.2, size),
    "tied": lambda rng, size: rng.normal(0, 0.6, size).round(),
}


def simulate(seed, noise, design):
    """Returns scores that are partly each person's own, with each image's person and group."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(150), rng.zipf(2, 150).clip(1, 25))
    group = (person < 20) * 1
    if design == "two phones":
        group = (rng.random(len(person)) < 0.2) * 1
    if design == "few people with many cameras":
        person = np.r_[np.arange(135), np.repeat(np.arange(135, 150), 6)]
        group = np.r_[np.zeros(135, int), np.tile(np.arange(1, 7), 15)]
    scores = 0.8 * NOISE[noise](rng, 150)[person] + 0.6 * NOISE[noise](rng, len(person))
    return scores, person, group


@pytest.mark.parametrize("design", ["a small group", "two phones", "few people with many cameras"])
def test_the_whole_family_raises_a_false_alarm_at_most_one_time_in_twenty(design):
    alarms = []
    for seed in range(120):
        tables = audit(*simulate(seed, list(NOISE)[seed % 4], design))
        alarms.append(any((table["p_value"] <= 0.05).any() for table in tables.values()))
        for name, column, no_effect in [("score_gaps", "shift_sd", 0), ("gaps", "ratio", 1)]:
            rows = tables[name]
            apart = (rows[f"{column}_low"] > no_effect) | (rows[f"{column}_high"] < no_effect)
            assert apart.equals(rows["p_value"] <= 0.05)
    assert np.mean(alarms) <= 0.09  # 5%, and two standard errors


def test_a_small_group_that_only_varies_more_has_no_score_gap():
    alarms = []
    for seed in range(100):
        scores, person, group = simulate(seed, "normal", "a small group")
        rows = audit(scores * (1 + 2 * group), person, group)["score_gaps"]
        alarms.append((rows["p_value"] <= 0.05).any())
    assert np.mean(alarms) <= 0.09


@pytest.mark.parametrize("noise", ["normal", "skewed"])
def test_a_phone_that_lowers_the_scores_is_found_and_measured(noise):
    found = []
    covered = []
    for seed in range(20):
        scores, person, group = simulate(seed, noise, "two phones")
        drop = 0.9 * scores.std()
        scores = scores - drop * group
        row = audit(scores, person, group)["score_gaps"].iloc[1]
        found.append(row["verdict"] == "shown" and row["shift_sd"] < 0)
        covered.append(row["shift_sd_low"] <= -drop / scores.std(ddof=1) <= row["shift_sd_high"])
    assert np.mean(found) >= 0.9 and np.mean(covered) >= 0.9


def test_large_shifts_of_some_cameras_do_not_hide_a_small_one():
    rng = np.random.default_rng(0)
    person, camera = np.divmod(np.arange(200), 4)
    scores = rng.normal(size=50)[person] + np.array([3, -3, 0.3, -0.3])[camera]
    rows = audit(scores + 0.3 * rng.normal(size=200), person, camera)["score_gaps"]
    assert (rows["p_value"] <= 0.05).all()


def test_the_columns_by_hand():
    scores, person, group = simulate(0, "normal", "a small group")
    group = np.where(person > 146, "few", np.where(person > 140, "", group.astype(str)))
    scores = np.where(person < 3, np.nan, 1e6 + scores)
    rows = audit(scores, person, group)["score_gaps"].set_index("group")
    mine = scores[(group == "1") & (person >= 3)]
    others = scores[np.isin(group, ["0", "few"])]
    expected = {
        "people": 17,
        "images": len(mine),
        "mean": mine.mean(),
        "mean_others": others.mean(),
        "shift_sd": (mine.mean() - others.mean()) / np.nanstd(scores, ddof=1),
    }
    assert rows.loc["1", list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)
    assert rows.loc["few", ["shift_sd", "shift_sd_low", "p_value"]].isna().all()


def test_many_images_of_few_people_are_no_evidence():
    rng = np.random.default_rng(1)
    means = rng.normal(size=24)
    widths = []
    for copies in (1, 50):
        person = np.repeat(np.arange(24), copies)
        row = audit(means[person], person, person % 2)["score_gaps"].iloc[0]
        widths.append(row["shift_sd_high"] - row["shift_sd_low"])
    assert widths[1] > 0.9 * widths[0]  # counting images would make it a seventh as wide


def test_a_group_that_is_mostly_one_person_gets_a_possible_interval():
    person = np.r_[np.zeros(3000, int), np.arange(1, 60)]
    scores = np.random.default_rng(0).normal(size=len(person))
    rows = audit(scores, person, person % 2)["score_gaps"]
    ends = rows[["shift_sd_low", "shift_sd_high"]].abs()
    assert (ends <= np.ptp(scores) / scores.std()).all(axis=None)


def test_equal_means_are_within_the_margin_and_equal_scores_are_not_tested():
    person = np.arange(4000)
    scores = np.random.default_rng(0).normal(size=4000)
    assert set(audit(scores, person, person % 2)["score_gaps"]["verdict"]) == {"within margin"}
    rows = audit(np.full(40, 0.1), person[:40], person[:40] % 2)["score_gaps"]
    assert rows[["shift_sd", "p_value"]].isna().all(axis=None)
    assert list(rows["mean"]) == pytest.approx([0.1, 0.1])
