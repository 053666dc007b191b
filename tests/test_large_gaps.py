"""The intervals of large gaps, and how the tests of rejections and of R_B share their 5%."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.metrics.cells import Cells
from fiqa_lab.metrics.discards import DiscardCounts
from fiqa_lab.metrics.multiple_testing import Statistics, correct_together, step_down
from fiqa_lab.metrics.resampling import shuffled_bias_statistics
from fiqa_lab.studies.audit.gaps import AuditedThreshold, GapTests
from fiqa_lab.studies.protocol import StudyProtocol

#: Each image's person and group. Everyone has one profile (group 0) and four frontal images.
POSES = np.arange(400) // 5, np.tile([0, 1, 1, 1, 1], 80)
#: Two, or four, groups of 40 people, who have eight images each.
TWO_SITES = np.arange(640) // 8, np.arange(640) // 320
FOUR_AGES = np.arange(1280) // 8, np.arange(1280) // 320
#: The same, but with 100, 28, 20 and 12 people.
FEW_OLD = FOUR_AGES[0], np.digitize(FOUR_AGES[0], [100, 128, 148])


def simulate(design, rates, correlation, samples):
    """Returns which images are discarded in each of several samples, ``[images, samples]``."""
    person, group = design
    rng = np.random.default_rng(0)
    quality = np.sqrt(correlation) * rng.normal(size=(person.max() + 1, samples))[person]
    quality += np.sqrt(1 - correlation) * rng.normal(size=quality.shape)
    return quality < stats.norm.ppf(rates)[group, None]


def audit(design, discarded, curves=(), shuffles=199):
    """Returns the tests of an audit that has a threshold for each column of ``discarded``."""
    person, group = design
    words = ["groups=[g:each]", f"erc.shuffles={shuffles}"]
    options = checks.options(EvalOptions, config.compose("eval", words))
    images = pd.DataFrame({"image": range(len(person)), "identity": person, "g": group})
    protocol = StudyProtocol(Dataset(images.astype(str), read=bytes), options, needs_mates=False)
    thresholds = [AuditedThreshold({"scorer": n}, column) for n, column in enumerate(discarded.T)]
    return GapTests(protocol, thresholds, [], options.audit, curves)


@pytest.mark.parametrize("design", [POSES, TWO_SITES])
@pytest.mark.parametrize("rates", [(0.85, 0.035), (0.4, 0.15), (0.05, 0.5)])
@pytest.mark.parametrize("correlation", [0.1, 0.7])
def test_a_ratios_interval_covers_and_is_about_as_wide_as_the_ratio_varies(
    design, rates, correlation
):
    observed = DiscardCounts(simulate(design, rates, correlation, 500), Cells(*design))
    observed = observed.observed_rates()
    low, high = (end[0] for end in observed.interval(np.array(1.96)))
    truth = rates[0] / rates[1]
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    with np.errstate(divide="ignore"):
        ratios = (observed.group_rate / observed.others_rate)[0]
        lowest, highest = np.quantile(ratios, [0.025, 0.975], method="nearest")
        assert np.log(np.median(high / low)) < 1.5 * np.log(highest / lowest)


@pytest.mark.parametrize("design", [FOUR_AGES, FEW_OLD])
@pytest.mark.parametrize("rates", [(0.02, 0.05, 0.3, 0.8), (0.02, 0.05, 0.2, 0.5)])
def test_a_steep_trends_interval_covers_and_is_about_as_wide_as_the_slope_varies(design, rates):
    slope, error = DiscardCounts(simulate(design, rates, 0.1, 500), Cells(*design)).observed_trend()
    group = design[1]
    truth = np.polyfit(group, np.take(rates, group), 1)[0]
    assert np.mean(abs(slope - truth) <= 1.96 * error) >= 0.92
    assert error.mean() < 1.7 * slope.std()


@pytest.mark.parametrize("rates", [(0.85, 0.035), (0.25, 0), (0.3, 0.15), (0.2, 0.2)])
def test_the_two_rows_of_two_groups_are_each_others_inverse_and_agree_with_their_verdict(rates):
    discarded = simulate(POSES, rates, 0, 12)
    # The last scorer rejects a person's first frontal image whenever it accepts their profile.
    discarded[1::5, -1] = ~discarded[::5, -1]
    gaps = audit(POSES, discarded, shuffles=19).tables()["gaps"].fillna({"ratio_high": np.inf})
    first = gaps[::2]
    second = gaps[1::2]
    assert list(first["p_value"]) == list(second["p_value"])
    assert list(first["verdict"]) == list(second["verdict"])
    np.testing.assert_allclose(first["ratio_low"], 1 / second["ratio_high"], rtol=1e-6)
    np.testing.assert_allclose(first["ratio_high"], 1 / second["ratio_low"], rtol=1e-6)
    assert ((gaps["ratio_low"] > 1) | (gaps["ratio_high"] < 1)).equals(gaps["p_value"] <= 0.05)


def test_equally_strong_claims_have_one_critical_value():
    null = abs(np.random.default_rng(0).normal(size=(999, 2)))
    _, critical = step_down(np.full(4, 5.0), np.tile(null, 2))
    assert list(critical) == [np.sort(null.max(1))[-50]] * 4


def test_wild_tests_of_r_b_cost_the_rejections_only_their_fifth():
    discarded = simulate(POSES, (0.35, 0.17), 0.3, 3)
    curves = abs(np.random.default_rng(0).standard_cauchy((12, 200)))
    curves[0, 0] = 1e9
    alone = audit(POSES, discarded).tables()["gaps"]["p_value"]
    tests = audit(POSES, discarded, curves)
    factors = tests.tables()["gaps"]["p_value"] / alone
    assert factors.min() >= 1 and factors.max() == pytest.approx(1.25)
    assert alone.min() < 0.01
    assert tests.curve_test_columns()[0] == {"p_value": 5 / 200, "verdict": "shown"}


@pytest.mark.parametrize("curve", [np.full(200, np.nan), np.arange(98.0, -1, -1)])
def test_a_test_of_r_b_that_can_find_nothing_is_not_made_and_costs_nothing(curve):
    discarded = simulate(POSES, (0.35, 0.17), 0.3, 3)
    tests = audit(POSES, discarded, [curve], len(curve) - 1)
    alone = audit(POSES, discarded, [], len(curve) - 1)
    pd.testing.assert_frame_equal(tests.tables()["gaps"], alone.tables()["gaps"])
    assert np.isnan(tests.curve_test_columns()[0]["p_value"])


@pytest.mark.parametrize(("share", "draws"), [(0.2, 100), (0.2, 200), (0.8, 2000), (0.8, 350)])
def test_a_share_of_the_level_lets_just_that_share_of_chance_results_pass(share, draws):
    values = np.arange(float(draws))
    passed = 0
    for row in range(draws - 100, draws):
        test = Statistics(values[[row]], np.delete(values, row)[:, None])
        (result,) = correct_together([test], share)
        assert (result.p_value[0] <= 0.05) == (values[row] > result.critical[0])
        passed += result.p_value[0] <= 0.05
    assert passed == round(0.05 * share * draws)


def test_one_wild_test_of_r_b_does_not_hide_another():
    rng = np.random.default_rng(0)
    person = np.arange(40)
    group = person % 2

    def auc_n(weights):
        """Returns a steady AUC_N with a true gap, and one that jumps in a few shuffles."""
        gap = 0.1 * np.array_equal(weights, group)
        return np.exp([gap + 0.01 * rng.normal(), 0.01 * rng.normal() + (rng.random() < 0.02)])

    statistics = shuffled_bias_statistics(auc_n, person, group, 199, 0)
    assert step_down(statistics[0], statistics[1:], 0.2)[0][0] <= 0.05
