"""Tests whether a scorer of face image quality treats groups of people unequally.

Images whose score is below a *quality threshold* are discarded. An *attribute*, such as sex,
divides the images into *groups*. Each possible finding is called a *claim*, and there are four
kinds:

- a *gap*: one group's images are discarded more or less often than those of the others;
- a *trend*: the discard rate rises or falls along an ordered attribute, such as age;
- a *score gap*: one group's mean score differs from the others' (see ``score_gaps.py``);
- a difference between *curves*: discarding lowers a face recogniser's errors more in some groups.
  A group's curve is its error rate as more and more is discarded.

Each claim has a *statistic*, which is the size of the effect in standard errors. To see how large
that gets by chance, the group labels are shuffled among people many times. With many claims, one
would look significant by luck, so all p-values are *corrected* together. The chance of any false
claim in a study is then at most 5%. The curves are corrected apart, and get a fifth of that 5%.
Chance now and then makes their statistics huge, which would otherwise hide real gaps.

A test can also show that a difference is too small to matter. The setting ``margin`` says how small
that is: with a margin of 1.25, one rate must lie between 0.8 (1 / 1.25) and 1.25 times the other.

The data come in two objects. A *system* holds one recogniser's outputs, and for each scorer a
*rating* (its scores of all images). The *protocol* holds each image's person and groups. Its mask
``counted`` marks the images that count in a discard rate, which duplicates do not.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fiqa_lab.config.options import AuditOptions
from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.cells import Cells
from fiqa_lab.metrics.discards import DiscardCounts, DiscardRates
from fiqa_lab.metrics.multiple_testing import (
    NOT_SIGNIFICANT,
    SIGNIFICANCE_LEVEL,
    SIGNIFICANT,
    Significance,
    Statistics,
    agreeing_interval,
    correct_together,
    verdicts,
)
from fiqa_lab.metrics.targets import nearest_threshold
from fiqa_lab.studies.audit.score_gaps import AuditedScores, ScoreGapTest
from fiqa_lab.studies.audit.simulated import simulated_attributes
from fiqa_lab.studies.evidence import Rating, System
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.rule_breaks import RuleBreaks
from fiqa_lab.studies.schema import Row, Tables, table_from_rows

#: Groups are compared at the thresholds that discard these shares of all images, in rising order.
AUDITED_SHARES = (0.05, 0.1, 0.2)
#: The value of the column ``set_by`` for a threshold that is chosen to discard a certain share.
SET_BY_SHARE = "share"
#: The value of the column ``set_by`` for a stored quality threshold that ``calibrate`` chose.
SET_BY_CALIBRATION = "calibration"
#: Shuffles are cheap for discard rates and slow for curves, so rates get this many times as many.
SHUFFLE_FACTOR = 10
#: The share of the 5% chance of a false claim that goes to the curves, if any is tested.
CURVES_SHARE = 0.2
#: With fewer shuffles than this, 99, no difference between curves could be significant.
LEAST_CURVE_SHUFFLES = round(1 / (CURVES_SHARE * SIGNIFICANCE_LEVEL)) - 1


@dataclass
class AuditedThreshold:
    """One quality threshold on one scorer, at which the groups are compared.

    Attributes:
        columns: The values that describe it in a table, such as ``scorer`` and ``discard``.
        discarded: Marks the images that it discards, including those without a score.
        breaks: Which images break a gate's rules, if they are discarded with it.
    """

    columns: Row
    discarded: np.ndarray
    breaks: RuleBreaks | None = None

    @property
    def share_columns(self) -> Row:
        """The columns that say what set the threshold, and which share of images it discards."""
        return {key: self.columns[key] for key in ("set_by", "discard", "achieved")}

    @property
    def is_calibrated(self) -> bool:
        """Whether this is the threshold of the user's calibration."""
        return bool(self.columns["set_by"] == SET_BY_CALIBRATION)

    @property
    def is_main(self) -> bool:
        """Whether this is a calibration's threshold, or the one for 20% that stands in for it."""
        return self.is_calibrated or self.columns["discard"] == AUDITED_SHARES[-1]


def quality_thresholds(
    rating: Rating, counted: np.ndarray, shares: Iterable[float]
) -> list[AuditedThreshold]:
    """Returns a scorer's threshold for each share to discard, and then its calibration's, if any.

    Every table takes its thresholds from here, so that all agree on which images are discarded. The
    thresholds' ``columns`` are ``set_by``, ``discard``, ``achieved`` and ``threshold``. If scores
    tie, a share gets the threshold that comes nearest to it, so several shares may get the same.
    A calibration's threshold also discards the images that break its rules.

    Args:
        counted: Marks the images of which the shares are taken.
    """
    scores = rating.quality[counted]
    thresholds = []

    def add(set_by: str, share: float | None, threshold: float, breaks: RuleBreaks | None) -> None:
        discarded = ~(rating.quality >= threshold)  # so that NaN is discarded too
        if breaks:
            discarded |= breaks.any_rule
        # Equal or missing scores can make the real share differ from the intended one.
        achieved = discarded[counted].mean()
        share = achieved if share is None else share
        columns = {"set_by": set_by, "discard": share, "achieved": achieved, "threshold": threshold}
        thresholds.append(AuditedThreshold(columns, discarded, breaks))

    for share in shares:
        add(SET_BY_SHARE, share, nearest_threshold(scores, share), breaks=None)
    if rating.calibrated_threshold is not None:
        add(SET_BY_CALIBRATION, None, rating.calibrated_threshold, rating.breaks)
    return thresholds


def audited_thresholds(system: System, protocol: StudyProtocol) -> list[AuditedThreshold]:
    """Returns the quality thresholds at which the groups are compared, for all a system's scorers.

    Each scorer has one for each of ``AUDITED_SHARES``. It has one more if the user gave a stored
    threshold for it with ``calibration=FILE``. Their ``columns`` are the table ``thresholds``.
    """
    thresholds = []
    for scorer, rating in system.ratings.items():
        keys = system.key_columns | {"scorer": scorer}
        for threshold in quality_thresholds(rating, protocol.counted, AUDITED_SHARES):
            thresholds.append(replace(threshold, columns=keys | threshold.columns))
    return thresholds


@dataclass
class _AttributeCounts:
    """The discards of one attribute's groups at every threshold, ready to be tested.

    Attributes:
        attribute: The attribute's name.
        labels: The groups' names, such as ``female``. ``cells.groups`` holds indexes into them.
        thresholds: The quality thresholds.
        cells: The *cells*, each of which is one person's images in one group. A shuffle moves whole
            cells between groups.
        discards: The counts of images and of discarded images in each cell.
        sums: Those counts added up for each group, ``[groups, columns]``. The columns count
            the group's images, then its ordered pairs of one person's images (which the standard
            errors need), and then its discards at each threshold.
        shuffled_sums: The totals after each shuffle of the labels, ``[shuffles, groups, columns]``.
    """

    attribute: str
    labels: Sequence[str]
    thresholds: Sequence[AuditedThreshold]
    cells: Cells
    discards: DiscardCounts
    sums: np.ndarray
    shuffled_sums: np.ndarray


def _gap_statistics(rates: DiscardRates) -> np.ndarray:
    """Returns the evidence that each group's rate differs, ``[..., groups, thresholds]``."""
    z = rates.z_score()
    if z.shape[-2] == 2:  # Two groups make one comparison, which rounding errors must not split.
        z[..., 1, :] = z[..., 0, :]
    return z


class _GapTest:
    """Tests each group's discard rate against that of the attribute's other groups together."""

    table = "gaps"

    def __init__(self, counts: _AttributeCounts) -> None:
        self.counts = counts
        self.rates = counts.discards.observed_rates()  # its arrays are [groups, thresholds]
        cells = counts.cells
        # Both the group and the rest must have enough people.
        self.is_tested = (np.minimum(cells.people, cells.other_people) >= MIN_PEOPLE)[:, None]
        observed = np.where(self.is_tested, _gap_statistics(self.rates), np.nan)
        shuffled = _gap_statistics(counts.discards.shuffled_rates(counts.shuffled_sums))
        self.statistics = Statistics(
            observed.ravel(), shuffled.reshape(len(counts.shuffled_sums), observed.size)
        )
        if cells.is_lopsided:
            self.statistics = self.statistics.widened()

    def rows(self, result: Significance, margin: float) -> list[Row]:
        """Returns a row of the table ``gaps`` for each threshold and group.

        Args:
            result: The corrected results for this test's ``statistics``.
        """
        counts = self.counts
        rates = self.rates
        p_value = result.p_value.reshape(rates.group_rate.shape)
        critical = result.critical.reshape(rates.group_rate.shape)
        low, high = agreeing_interval(p_value, *rates.interval(critical), no_effect=1)
        # Rejecting 90% against 75% is a ratio of only 1.2, but accepts one group 2.5 times as
        # often. So a gap is too small to matter only if both ratios lie within the margin.
        accepted_low, accepted_high = rates.accepted().interval(critical)
        lowest = np.minimum(low, accepted_low)
        highest = np.maximum(high, accepted_high)
        with np.errstate(all="ignore"):
            ratio = np.where(self.is_tested, rates.group_rate / rates.others_rate, np.nan)
        columns = {
            "rate": rates.group_rate,
            "rate_others": rates.others_rate,
            "ratio": _finite_or_nan(ratio),
            "ratio_low": _finite_or_nan(low),
            "ratio_high": _finite_or_nan(high),
            "p_value": p_value,
            "verdict": verdicts(p_value, lowest, highest, (1 / margin, margin)),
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
            for j, threshold in enumerate(self.counts.thresholds)
            for i, label_number in enumerate(counts.cells.groups)
        ]


class _TrendTest:
    """Tests whether the discard rate rises or falls from each ordered group to the next."""

    table = "trends"

    def __init__(self, counts: _AttributeCounts) -> None:
        self.counts = counts
        self.slope, self.standard_error = counts.discards.observed_trend()  # each [thresholds]
        with np.errstate(all="ignore"):
            shuffled_slope, shuffled_error = counts.discards.shuffled_trend(counts.shuffled_sums)
            self.statistics = Statistics(
                abs(self.slope / self.standard_error), abs(shuffled_slope / shuffled_error)
            )
        if counts.cells.is_lopsided:
            self.statistics = self.statistics.widened()

    def rows(self, result: Significance, margin: float) -> list[Row]:
        """Returns a row of the table ``trends`` for each threshold.

        Args:
            result: The corrected results for this test's ``statistics``.
        """
        discards = self.counts.discards
        reach = result.critical * self.standard_error
        steepest = discards.steepest_slope()  # rates lie between 0 and 1, which limits their slope
        low, high = np.clip([self.slope - reach, self.slope + reach], -steepest, steepest)
        low, high = agreeing_interval(result.p_value, low, high, no_effect=0)
        # At the steepest slope, a rounding error must not put the estimate outside its interval.
        slope = self.slope.clip(-steepest, steepest)
        # `margin_slope` is the slope at which the last group's rate is `margin` times the first's.
        # A gentler trend is too small to matter. Take a line that runs from rate - d to rate + d,
        # around the overall discard rate. Its ends have the ratio `margin` if
        # d = rate * (margin - 1) / (margin + 1), and it rises by 2 * d in all. Where most images
        # are discarded, it is the ratio of the shares accepted that sets the limit.
        rate = np.minimum(discards.rate, 1 - discards.rate)
        steps = np.ptp(self.counts.cells.groups)  # from the first group to the last
        margin_slope = 2 * rate * (margin - 1) / (margin + 1) / steps
        with np.errstate(all="ignore"):
            # In units of `margin_slope`, the slopes that do not matter lie between -1 and 1.
            verdict = verdicts(result.p_value, low / margin_slope, high / margin_slope, (-1, 1))
        return [
            {
                **threshold.columns,
                "attribute": self.counts.attribute,
                "slope": slope[j],
                "slope_low": low[j],
                "slope_high": high[j],
                "p_value": result.p_value[j],
                "verdict": verdict[j],
            }
            for j, threshold in enumerate(self.counts.thresholds)
        ]


class GapTests:
    """Runs all of a study's tests of unequal treatment, and corrects them for their number.

    Args:
        protocol: The images with their people and groups.
        thresholds: The quality thresholds at which discard rates are compared.
        scores: The scores whose means are compared.
        margins: How large a difference must be to matter.
        curve_statistics: One array for each test of a difference between groups' curves. It holds
            the statistic under the true labels, and then one for each shuffle (the setting
            ``erc.shuffles`` says how many). The caller computes these, and they are only corrected
            here.
    """

    def __init__(
        self,
        protocol: StudyProtocol,
        thresholds: Sequence[AuditedThreshold],
        scores: Sequence[AuditedScores],
        margins: AuditOptions,
        curve_statistics: Sequence[np.ndarray] = (),
    ) -> None:
        self._margins = margins
        curve_shuffles = protocol.options.erc.shuffles
        # A p-value is a share of all the labellings: the shuffles and the true one. It is their
        # number that is multiplied. So 199 shuffles of curves give the rates 10 * 200 - 1 = 1,999.
        shuffles = SHUFFLE_FACTOR * (curve_shuffles + 1) - 1 if curve_shuffles else 0
        self._rate_tests: list[_GapTest | _TrendTest] = []
        self._score_tests: list[ScoreGapTest] = []
        for attribute, cells in _audited_cells(protocol).items():
            # The tests of rates and of scores get the same seed, and so the same shuffles. The
            # correction then sees how much they overlap, and is no stricter than it has to be.
            new_rng = partial(seeded_generator, protocol.options.seed, attribute)
            labels = protocol.order[attribute]
            discards = DiscardCounts(np.column_stack([t.discarded for t in thresholds]), cells)
            sums = discards.sums()
            shuffled = np.array(list(discards.shuffled(shuffles, new_rng())))
            shuffled = shuffled.reshape(shuffles, *sums.shape)
            counts = _AttributeCounts(
                attribute, labels, thresholds, cells, discards, sums, shuffled
            )
            self._rate_tests.append(_GapTest(counts))
            if attribute in protocol.ordered and _can_show_trend(cells):
                self._rate_tests.append(_TrendTest(counts))
            if scores:
                self._score_tests.append(
                    ScoreGapTest(attribute, labels, cells, scores, shuffles, new_rng())
                )

        statistics = [test.statistics for test in self._rate_tests]
        statistics += [test.statistics for test in self._score_tests]
        curves = [Statistics(values[:1], values[1:, None]) for values in curve_statistics]
        if curve_shuffles < LEAST_CURVE_SHUFFLES:
            curves = [curve._replace(observed=np.array([np.nan])) for curve in curves]
        self._curve_results = correct_together(curves, CURVES_SHARE)
        tests_curves = any(np.isfinite(result.p_value[0]) for result in self._curve_results)
        results = iter(correct_together(statistics, 1 - CURVES_SHARE if tests_curves else 1))
        self._rate_results = [
            next(results).at_least_normal(test.statistics.observed) for test in self._rate_tests
        ]
        self._score_results = [
            next(results).at_least_normal(test.statistics.observed) for test in self._score_tests
        ]

    def tables(self) -> Tables:
        """Returns the tables ``gaps``, ``trends`` and ``score_gaps``."""
        rows: dict[str, list[Row]] = {"gaps": [], "trends": [], "score_gaps": []}
        for rate_test, result in zip(self._rate_tests, self._rate_results, strict=True):
            rows[rate_test.table] += rate_test.rows(result, self._margins.margin)
        for score_test, result in zip(self._score_tests, self._score_results, strict=True):
            rows["score_gaps"] += score_test.rows(result, self._margins.score_margin)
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


def _audited_cells(protocol: StudyProtocol) -> dict[str, Cells]:
    """Returns the cells of each attribute that labels some image, and is not a simulated fault."""
    simulated = simulated_attributes(protocol)
    cells = {}
    for attribute in protocol.attributes:
        group_numbers = protocol.counted_group_numbers(attribute)
        if attribute not in simulated and (group_numbers >= 0).any():
            cells[attribute] = Cells(protocol.person, group_numbers)
    return cells


def _can_show_trend(cells: Cells) -> bool:
    """Returns whether there are at least three groups, of which two have enough people."""
    return len(cells.groups) > 2 and int(np.sum(cells.people >= MIN_PEOPLE)) > 1


def _finite_or_nan(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)
