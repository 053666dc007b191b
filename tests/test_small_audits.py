"""False alarms and power in small simulated audits, and the thresholds chosen for coarse scores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.bias import power
from fiqa_lab.metrics.cells import Cells
from fiqa_lab.metrics.score_shifts import ScoreSums
from fiqa_lab.metrics.targets import discard_threshold, nearest_threshold


@pytest.mark.parametrize(
    ("design", "shape", "table"),
    [
        ("15 people with 1 image, 100 with 6", "Skewed", "score_gaps"),
        ("12 people with 8 images, 12 with 1", "Two values, 3% low", "score_gaps"),
        (
            "7 groups of 10 to 150 people, with 1 to 10 images by group",
            "Two values, 3% low",
            "score_gaps",
        ),
        ("15 people with 6 images, 135 with 1", "Normal", "gaps"),
        ("15 people with 3 images, 15 with 2", "Two values, 3% low", "gaps"),
    ],
)
def test_each_test_alone_raises_few_false_alarms_and_its_intervals_agree(design, shape, table):
    column, no_effect = {"gaps": ("ratio", 1), "score_gaps": ("shift_sd", 0)}[table]
    alarms = []
    for seed in range(120):
        rows = power.small_audit(seed, design, shape, tests=[table])[table]
        alarms.append(power.has_small_p_value(rows))
        apart = (rows[f"{column}_low"] > no_effect) | (rows[f"{column}_high"] < no_effect)
        assert apart.equals(rows["p_value"] <= 0.05)
    assert np.mean(alarms) <= 0.07


@pytest.mark.parametrize("shape", ["Normal", "Skewed", "Heavy tails"])
def test_a_new_phone_is_still_found(shape):
    for seed in range(10):
        tables = power.small_audit(seed, power.TWO_PHONES, shape, power.PHONE_PENALTY)
        assert tables["score_gaps"]["shift_sd_high"][0] < 0


def test_with_one_image_each_the_pooled_error_is_students():
    scores = np.random.default_rng(0).normal(size=100)
    shifts = ScoreSums(scores[:, None], Cells(np.arange(100), np.arange(100) // 80)).observed()
    student = stats.ttest_ind(scores[:80], scores[80:]).statistic
    # The pooled variance is divided by 100, and Student's by 98.
    assert (shifts.shift / shifts.pooled_error)[0, 0] == pytest.approx(student / 0.98**0.5)


@pytest.mark.parametrize("seed", range(20))
def test_the_nearest_threshold_is_the_best_that_rejects_some_but_not_all(seed):
    rng = np.random.default_rng(seed)
    scores = rng.choice(5, 200, p=rng.dirichlet(np.ones(5))).astype(float)
    scores[: seed % 3 * 15] = np.nan
    rejected = {score: np.sum(~(scores >= score)) for score in np.unique(scores)}
    useful = [score for score, count in rejected.items() if 0 < count < 200]
    for count in (10, 20, 40, 100):
        distances = [abs(rejected[score] - count) for score in useful]
        assert nearest_threshold(scores, count / 200) == useful[np.argmin(distances)]
    assert nearest_threshold(scores, 0) == np.nanmin(scores)


def test_scores_that_are_all_different_or_all_equal_keep_their_threshold():
    rng = np.random.default_rng(0)
    for count in range(1, 60):
        distinct = np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count))
        for scores in (distinct, np.ones(count), np.full(count, np.nan)):
            for share in np.arange(11) / 20:
                expected = discard_threshold(scores, share)
                np.testing.assert_equal(nearest_threshold(scores, share), expected)


def study(run, shares):
    """Studies scores from 1 to 5 of 200 people's two images, and returns the answer and scores."""
    scores = np.repeat([1, 2, 3, 4, 5], np.multiply(shares, 4))
    person = np.arange(200)
    mated = {"a": 2 * person, "b": 2 * person + 1, "mated": 1}
    mated["similarity"] = np.where((person < 30) | (person % 20 == 0), 0, 0.9)
    others = {"a": 2 * person, "b": (2 * person + 3) % 400, "mated": 0, "similarity": person / 999}
    pd.concat([pd.DataFrame(mated), pd.DataFrame(others)]).to_csv("pairs.csv", index=False)
    pd.DataFrame({"image": range(400), "q": scores}).to_csv("q.csv", index=False)
    site = np.where((person < 40) | (person % 3 == 0), "a", "b").repeat(2)
    pd.DataFrame({"image": range(400), "site": site}).to_csv("labels.csv", index=False)
    files = "dataset.path=pairs.csv", "dataset.attributes=labels.csv", "scorer.file.path=q.csv"
    settings = "groups=[site]", "erc.resamples=50", "erc.shuffles=19", "erc.fmr=0.05", "out=o"
    return " ".join(run("eval", "dataset=comparisons", *files, *settings).split())


def test_every_table_and_sentence_uses_the_nearest_threshold(run):
    printed = study(run, [30, 30, 20, 10, 10])
    assert "the study chose 2, which rejects 30% of all images" in printed
    assert "threshold=" not in printed
    tables = {path.stem: pd.read_csv(path) for path in Path("o").glob("*.csv")}
    for name in ("thresholds", "gaps", "fairness"):
        assert set(tables[name].query("discard == 0.2")["achieved"]) == {0.3}
    rates = tables["gaps"].query("discard == 0.2")["rate"].tolist()
    assert tables["remedies"].query("measure == 'discarded'")["before"].tolist() == rates
    errors = tables["fairness"].query("discard == 0.2 and attribute == 'all'").set_index("measure")
    # Of the 140 people who are left, 7 have an error. Of all 200, 38 have.
    assert errors["value"]["fnmr"] == pytest.approx(7 / 140)
    assert errors["value"]["fnmr_ratio"] == pytest.approx((7 / 140) / (38 / 200))


def test_the_answer_says_why_the_nearest_threshold_rejects_most_images(run):
    printed = study(run, [70, 10, 10, 5, 5])
    assert "rejects 70% of all images" in printed and "many share a low score" in printed
