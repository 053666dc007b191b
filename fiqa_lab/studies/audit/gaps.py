"""Tests whether a scorer of face image quality treats groups of people unequally.

Images whose score is below a *quality threshold* are discarded. An *attribute*, such as sex,
divides the images into *groups*. Each possible finding is called a *claim*, and there are three
kinds:

- a *gap*: one group's images are discarded more or less often than those of the others;
- a *trend*: the discard rate rises or falls along an ordered attribute, such as age;
- a difference between *curves*: discarding lowers a face recogniser's errors more in some groups.
  A group's curve is its error rate as more and more is discarded.

Each claim has a *statistic*, which is the size of the effect in standard errors. To see how large
that gets by chance, the group labels are shuffled among people many times. With many claims, one
would look significant by luck, so all p-values are *corrected* together. The chance of any false
claim in a study is then at most 5%.

A test can also show that a difference is too small to matter. The setting ``margin`` says how small
that is: with a margin of 1.25, one rate must lie between 0.8 (1 / 1.25) and 1.25 times the other.

The data come in two objects. A *system* holds one recogniser's outputs, and for each scorer a
*rating* (its scores of all images). The *protocol* holds each image's person and groups. Its mask
``counted`` marks the images that count in a discard rate, which duplicates do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.discards import DiscardCounts
from fiqa_lab.metrics.multiple_testing import (
    NOT_SIGNIFICANT,
    SIGNIFICANCE_LEVEL,
    SIGNIFICANT,
    step_down,
    verdicts,
)
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.schema import Row, Tables, table_from_rows

#: Groups are compared at the thresholds that discard these shares of all images, in rising order.
AUDITED_SHARES = (0.05, 0.1, 0.2)
#: The value of the column ``set_by`` for a stored quality threshold that ``calibrate`` chose.
SET_BY_CALIBRATION = "calibration"
#: Shuffles are cheap for discard rates and slow for curves, so rates get this many times as many.
SHUFFLE_FACTOR = 10


@dataclass
class AuditedThreshold:
    """One quality threshold on one scorer, at which the groups are compared.

    Attributes:
        columns: The values that describe it in a table, such as ``scorer`` and ``discard``.
        discarded: Marks the images that it discards, including those without a score.
    """

    columns: Row
    discarded: np.ndarray


def audited_thresholds(system: System, protocol: StudyProtocol) -> list[AuditedThreshold]:
    """Returns the quality thresholds at which the groups are compared, for all a system's scorers.

    Each scorer has one for each of ``AUDITED_SHARES``. It has one more if the user gave a stored
    threshold for it with ``calibration=FILE``.
    """
    thresholds = []
    for scorer, rating in system.ratings.items():
        scores = rating.quality[protocol.counted]
        targets: list[Row] = [
            {"set_by": "share", "discard": share, "threshold": discard_threshold(scores, share)}
            for share in AUDITED_SHARES
        ]
        if rating.calibrated_threshold is not None:
            share = rating.calibrated_share(protocol.counted)
            targets.append(
                {
                    "set_by": SET_BY_CALIBRATION,
                    "discard": share,
                    "threshold": rating.calibrated_threshold,
                }
            )
        for target in targets:
            discarded = ~(rating.quality >= target["threshold"])  # so that NaN is discarded too
            # Equal or missing scores can make the real share differ from the intended one.
            achieved = discarded[protocol.counted].mean()
            columns = {**system.key_columns, "scorer": scorer, **target, "achieved": achieved}
            thresholds.append(AuditedThreshold(columns, discarded))
    return thresholds


class _Statistics(NamedTuple):
    """The test statistics of some claims, in standard errors.

    Attributes:
        observed: Under the true group labels, ``[claims]``. NaN marks a claim that is not tested.
        shuffled: Under shuffled labels, ``[shuffles, claims]``.
    """

    observed: np.ndarray
    shuffled: np.ndarray


class _Significance(NamedTuple):
    """The corrected results of some claims, each ``[claims]``.

    Attributes:
        p_value: The p-value.
        critical: How many standard errors a statistic must exceed to be significant.
    """

    p_value: np.ndarray
    critical: np.ndarray


@dataclass
class _AttributeCounts:
    """The discards of one attribute's groups at every threshold, ready to be tested.

    Attributes:
        attribute: The attribute's name.
        labels: The groups' names, such as ``female``. ``cells.groups`` holds indexes into them.
        cells: The counts of images and of discarded images in each *cell*, which is one person's
            images in one group. A shuffle moves whole cells between groups.
        sums: Those counts added up for each group, ``[groups, columns]``. The columns count
            the group's images, then its ordered pairs of one person's images (which the standard
            errors need), and then its discards at each threshold.
        shuffled_sums: The totals after each shuffle of the labels, ``[shuffles, groups, columns]``.
    """

    attribute: str
    labels: Sequence[str]
    cells: DiscardCounts
    sums: np.ndarray
    shuffled_sums: np.ndarray


class _GapTest:
    """Tests each group's discard rate against that of the attribute's other groups together."""

    table = "gaps"

    def __init__(self, counts: _AttributeCounts) -> None:
        self.counts = counts
        self.rates = counts.cells.rates(counts.sums)  # each of its arrays is [groups, thresholds]
        people = counts.cells.people
        # Both the group and the rest must have enough people.
        self.is_tested = (np.minimum(people, people.sum() - people) >= MIN_PEOPLE)[:, None]
        observed = np.where(self.is_tested, self.rates.z_score(), np.nan)
        shuffled = counts.cells.rates(counts.shuffled_sums).z_score()
        self.statistics = _Statistics(
            observed.ravel(), shuffled.reshape(len(counts.shuffled_sums), observed.size)
        )

    def rows(
        self, result: _Significance, thresholds: Sequence[AuditedThreshold], margin: float
    ) -> list[Row]:
        """Returns a row of the table ``gaps`` for each threshold and group.

        Args:
            result: The corrected results for this test's ``statistics``.
        """
        counts = self.counts
        rates = self.rates
        p_value = result.p_value.reshape(rates.group_rate.shape)
        low, high = rates.interval(result.critical.reshape(rates.group_rate.shape))
        with np.errstate(all="ignore"):
            ratio = np.where(self.is_tested, rates.group_rate / rates.others_rate, np.nan)
        columns = {
            "rate": rates.group_rate,
            "rate_others": rates.others_rate,
            "ratio": _finite_or_nan(ratio),
            "ratio_low": _finite_or_nan(low),
            "ratio_high": _finite_or_nan(high),
            "p_value": p_value,
            "verdict": verdicts(p_value, low, high, (1 / margin, margin)),
        }
        return [
            {
                **threshold.columns,
                "attribute": counts.attribute,
                "group": counts.labels[label_number],
                "people": counts.cells.people[i],
                "images": int(counts.sums[i, 0]),
                **{name: values[i, j] for name, values in columns.items()},
            }
            for j, threshold in enumerate(thresholds)
            for i, label_number in enumerate(counts.cells.groups)
        ]


class _TrendTest:
    """Tests whether the discard rate rises or falls from each ordered group to the next."""

    table = "trends"

    def __init__(self, counts: _AttributeCounts) -> None:
        self.counts = counts
        self.slope, self.standard_error = counts.cells.trend(counts.sums)  # each [thresholds]
        with np.errstate(all="ignore"):
            shuffled_slope, shuffled_error = counts.cells.trend(counts.shuffled_sums)
            self.statistics = _Statistics(
                abs(self.slope / self.standard_error), abs(shuffled_slope / shuffled_error)
            )

    def rows(
        self, result: _Significance, thresholds: Sequence[AuditedThreshold], margin: float
    ) -> list[Row]:
        """Returns a row of the table ``trends`` for each threshold.

        Args:
            result: The corrected results for this test's ``statistics``.
        """
        cells = self.counts.cells
        low = self.slope - result.critical * self.standard_error
        high = self.slope + result.critical * self.standard_error
        # `margin_slope` is the slope at which the last group's rate is `margin` times the first's.
        # A gentler trend is too small to matter. Take a line that runs from rate - d to rate + d,
        # around the overall discard rate. Its ends have the ratio `margin` if
        # d = rate * (margin - 1) / (margin + 1), and it rises by 2 * d in all.
        steps = np.ptp(cells.groups)  # from the first group to the last
        margin_slope = 2 * cells.rate * (margin - 1) / (margin + 1) / steps
        with np.errstate(all="ignore"):
            # In units of `margin_slope`, the slopes that do not matter lie between -1 and 1.
            verdict = verdicts(result.p_value, low / margin_slope, high / margin_slope, (-1, 1))
        return [
            {
                **threshold.columns,
                "attribute": self.counts.attribute,
                "slope": self.slope[j],
                "slope_low": low[j],
                "slope_high": high[j],
                "p_value": result.p_value[j],
                "verdict": verdict[j],
            }
            for j, threshold in enumerate(thresholds)
        ]


class GapTests:
    """Runs all of a study's tests of unequal treatment, with one correction for their number.

    Args:
        protocol: The images with their people and groups.
        thresholds: The quality thresholds at which discard rates are compared.
        margin: A ratio of rates between this and its inverse is too small to matter.
        curve_statistics: One array for each test of a difference between groups' curves. It holds
            the statistic under the true labels, and then one for each shuffle (the setting
            ``erc.shuffles`` says how many). The caller computes these, and they are only corrected
            here.
    """

    def __init__(
        self,
        protocol: StudyProtocol,
        thresholds: Sequence[AuditedThreshold],
        margin: float,
        curve_statistics: Sequence[np.ndarray] = (),
    ) -> None:
        self._thresholds = thresholds
        self._margin = margin
        curve_shuffles = protocol.options.erc.shuffles
        # A p-value is a share of all the labellings: the shuffles and the true one. It is their
        # number that is multiplied. So 199 shuffles of curves give the rates 10 * 200 - 1 = 1,999.
        shuffles = SHUFFLE_FACTOR * (curve_shuffles + 1) - 1 if curve_shuffles else 0
        self._rate_tests = _rate_tests(protocol, thresholds, shuffles)
        statistics = [test.statistics for test in self._rate_tests]
        statistics += [_repeat_shuffles(values, shuffles) for values in curve_statistics]
        results = _correct_together(statistics)
        self._rate_results = results[: len(self._rate_tests)]
        self._curve_results = results[len(self._rate_tests) :]

    def tables(self) -> Tables:
        """Returns the tables ``gaps`` and ``trends``."""
        rows: dict[str, list[Row]] = {"gaps": [], "trends": []}
        for test, result in zip(self._rate_tests, self._rate_results, strict=True):
            rows[test.table] += test.rows(result, self._thresholds, self._margin)
        return {name: table_from_rows(name, rows[name]) for name in rows}

    def curve_test_columns(self) -> list[Row]:
        """Returns the ``p_value`` and ``verdict`` for each of ``curve_statistics``, in order."""
        p_values = [result.p_value[0] for result in self._curve_results]
        return [
            {
                "p_value": p_value,
                "verdict": SIGNIFICANT if p_value <= SIGNIFICANCE_LEVEL else NOT_SIGNIFICANT,
            }
            for p_value in p_values
        ]


def _rate_tests(
    protocol: StudyProtocol, thresholds: Sequence[AuditedThreshold], shuffles: int
) -> list[_GapTest | _TrendTest]:
    """Prepares a test of gaps for each attribute, and for some also a test of a trend.

    A trend needs an ordered attribute with at least three groups, of which two have enough people.
    """
    discarded = np.column_stack([threshold.discarded for threshold in thresholds])
    tests: list[_GapTest | _TrendTest] = []
    for attribute in protocol.attributes:
        group_numbers = protocol.counted_group_numbers(attribute)
        if not (group_numbers >= 0).any():
            continue
        cells = DiscardCounts(discarded, protocol.person, group_numbers)
        sums = cells.sums()
        rng = seeded_generator(protocol.options.seed, attribute)
        shuffled_sums = np.array(list(cells.shuffled(shuffles, rng))).reshape(-1, *sums.shape)
        counts = _AttributeCounts(attribute, protocol.order[attribute], cells, sums, shuffled_sums)
        tests.append(_GapTest(counts))
        large_groups = np.count_nonzero(cells.people >= MIN_PEOPLE)
        if attribute in protocol.ordered and len(cells.groups) > 2 and large_groups > 1:
            tests.append(_TrendTest(counts))
    return tests


def _repeat_shuffles(curve_statistics: np.ndarray, shuffles: int) -> _Statistics:
    """Returns a curve test's statistics, repeated until they fill ``shuffles`` shuffles.

    The joint correction needs equally many shuffles from every test, but a curve test has only a
    tenth as many as a test of rates. Say that it has 200 values: the observed one, and 199 from
    shuffles. All 200 are repeated ten times. The first of those 2,000 serves as the observed value,
    and the other 1,999 as the shuffled ones.

    Nine copies of the observed value thus count as shuffles. That keeps the test's own p-value as
    it was, at best 10/2,000 = 1/200. Without those copies it could fall to about 1/2,000, although
    repeating values adds no evidence.
    """
    repeated = np.tile(curve_statistics, SHUFFLE_FACTOR)[1:, None]
    return _Statistics(curve_statistics[:1], repeated[:shuffles])


def _correct_together(tests: list[_Statistics]) -> list[_Significance]:
    """Returns each test's results, corrected for the number of claims in all the tests."""
    if not tests:
        return []
    observed = np.concatenate([test.observed for test in tests])
    shuffled = np.hstack([test.shuffled for test in tests])
    # This is Romano and Wolf's step-down test. The claims are ranked by their observed statistics.
    # For each claim, every shuffle gives one rival: its largest statistic among that claim and the
    # lower-ranked ones. The claim is significant only if few of the rivals reach its statistic.
    p_values, critical = step_down(observed, shuffled)
    boundaries = np.cumsum([len(test.observed) for test in tests])[:-1]
    return list(map(_Significance, np.split(p_values, boundaries), np.split(critical, boundaries)))


def _finite_or_nan(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)
