"""Tests whether a new batch of images differs from those on which a quality threshold was chosen.

The two sets are compared by the share of images that is rejected, the share without a score, and
the level and the spread of the scores. A change counts as *drift* only if it is statistically
significant and also large enough to matter. Both sets are samples, so every test allows for the
sampling error of both.

Images of one person tend to score alike, so 1,000 images may say no more than 200 independent ones
would. That smaller number is a set's *effective size*, and the tests use it as the sample's size.

The distributions come from ``scipy.special``, where ``ndtr`` is the normal one and a name that ends
in ``i`` or ``it`` gives quantiles. Importing ``scipy.stats`` would slow the start of ``score``.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # Its subpackages are slow to import, and are imported when they are first used.

from fiqa_lab.core.calibration import QUANTILES, Baseline

#: A batch is compared only if it has this many images, worth this many independent ones.
MIN_IMAGES = 20
MIN_EFFECTIVE_SIZE = 10
#: The p-value that each of the four tests must reach, so that together they err in 1 batch of 100.
SIGNIFICANCE = 0.01 / 4
#: A share must change by this much, and by this factor, to matter. A spread needs only the factor.
MIN_SHARE_CHANGE = 0.02
MIN_RATIO = 1.25
#: The scores must move by this many standard deviations to matter.
MIN_SHIFT = 0.25
#: The spread is the distance between these quantiles, which enclose the middle 80% of the scores.
SPREAD_QUANTILES = np.array([0.1, 0.9])
#: For normally distributed scores: the spread in standard deviations, and the standard error of its
#: logarithm times the root of the sample's size.
NORMAL_SPREAD = 2.563
NORMAL_SPREAD_ERROR = 0.89
#: The slope of the quantiles is measured over this distance on each side of a quantile.
SLOPE_WINDOW = 0.05
#: Fewer groups than this cannot show how alike the images of one group are.
MIN_GROUPS = 5
#: Scores with less than this share of the usual variance are taken for copies of one picture.
VARIANCE_OF_COPIES = 0.01
#: Logarithms that differ by less than this are equal but for rounding.
ROUNDING = 1e-7


class FigureChange(NamedTuple):
    """One figure in the calibration's images and in the new ones, and whether it has drifted."""

    before: float
    now: float
    has_drifted: bool


@dataclass(frozen=True)
class Drift:
    """How a batch differs from a calibration's images.

    Attributes:
        rejected: The share of images that is rejected, including those without a score.
        failed: The share without a score. It is ``None`` if the calibration's is unknown, and
            ``rejected`` is then a share of the scored images alone.
        level: The median score, or ``None`` if too few of the new images have a score.
        spread: The width of the middle 80% of the scores, or ``None`` likewise.
    """

    rejected: FigureChange
    failed: FigureChange | None
    level: FigureChange | None
    spread: FigureChange | None

    @property
    def is_found(self) -> bool:
        """Whether any of the figures has drifted."""
        changes = (self.rejected, self.failed, self.level, self.spread)
        return any(change.has_drifted for change in changes if change)


def find_drift(
    scores: np.ndarray, accepted: np.ndarray, size: float, baseline: Baseline, quantiles: np.ndarray
) -> Drift | None:
    """Compares a batch with a calibration's images, or returns ``None`` if it is too small.

    Args:
        scores: The batch's scores, ``[images]``, with NaN for an image without one.
        accepted: Marks the images that reach the threshold and keep any rules, ``[images]``.
        size: The batch's effective size.
        baseline: The shares and the effective size of the calibration's images.
        quantiles: The calibration's scores at ``QUANTILES``.
    """
    scored = scores[np.isfinite(scores)]
    scored_size = size * len(scored) / len(scores)
    if baseline.failed is None:
        scores = scored
        size = scored_size
    if len(scores) < MIN_IMAGES or size < MIN_EFFECTIVE_SIZE:
        return None
    sizes = baseline.effective_size, size
    rejected = _share_change(baseline.rejected, 1 - int(accepted.sum()) / len(scores), *sizes)
    failed = None
    if baseline.failed is not None:
        failed = _share_change(baseline.failed, 1 - len(scored) / len(scores), *sizes)
    if len(scored) < MIN_IMAGES or scored_size < MIN_EFFECTIVE_SIZE:
        return Drift(rejected, failed, level=None, spread=None)
    # A figure that has the variance v in one image differs between the sets by chance with the
    # standard error ``root(v) * error_scale``.
    scored_size_before = baseline.effective_size * (1 - (baseline.failed or 0))
    error_scale = np.sqrt(1 / scored_size_before + 1 / scored_size)
    level = _level_change(quantiles, scored, error_scale)
    return Drift(rejected, failed, level, _spread_change(quantiles, scored, error_scale))


def _share_change(before: float, now: float, size_before: float, size_now: float) -> FigureChange:
    """Compares two shares by Fisher's exact test, on counts scaled to the effective sizes."""
    samples = (before, size_before), (now, size_now)
    counts = [[round(share * size), round((1 - share) * size)] for share, size in samples]
    is_significant = fisher_p_value(counts) < SIGNIFICANCE
    low, high = sorted((before, now))
    # Where most images are rejected, it is the share accepted whose change is felt.
    is_by_large_factor = high >= MIN_RATIO * low or 1 - low >= MIN_RATIO * (1 - high)
    matters = high - low >= MIN_SHARE_CHANGE and is_by_large_factor
    return FigureChange(before, now, bool(is_significant and matters))


def fisher_p_value(counts: list[list[int]]) -> float:
    """Returns the two-sided p-value of Fisher's exact test on a table of two rows and two columns.

    It is the chance of all the tables with the same totals that are no likelier than this one.
    """
    (a, b), (c, d) = counts
    moves = np.arange(-min(a, d), min(b, c) + 1)
    tables = np.array([a + moves, b - moves, c - moves, d + moves])
    log_chances = scipy.special.log_softmax(-scipy.special.gammaln(tables + 1).sum(0))
    is_as_unlikely = log_chances <= log_chances[moves == 0] + ROUNDING
    return float(np.exp(log_chances[is_as_unlikely]).sum())


def _level_change(quantiles: np.ndarray, scores: np.ndarray, error_scale: float) -> FigureChange:
    """Compares the level of the scores by Mann and Whitney's test, which uses only their ranks."""
    # The chance that a new score beats one of the calibration's, with a tie counting half.
    below = np.searchsorted(quantiles, scores, side="left")
    not_above = np.searchsorted(quantiles, scores, side="right")
    chance = np.mean(below + not_above) / (2 * len(quantiles))
    is_significant = _is_significant(chance - 0.5, error_scale / np.sqrt(12))  # a rank's variance
    # The shift, in standard deviations, that gives this chance between normal scores.
    shift = np.sqrt(2) * scipy.special.ndtri(chance)
    before = float(np.median(quantiles))
    now = float(np.median(scores))
    has_median_followed = np.sign(now - before) == np.sign(shift)
    matters = abs(shift) >= MIN_SHIFT and has_median_followed
    return FigureChange(before, now, bool(is_significant and matters))


def _spread_change(quantiles: np.ndarray, scores: np.ndarray, error_scale: float) -> FigureChange:
    """Compares the spread of the scores, by the large-sample error of two quantiles' distance."""
    before = float(np.ptp(np.interp(SPREAD_QUANTILES, QUANTILES, quantiles)))
    now = float(np.ptp(np.quantile(scores, SPREAD_QUANTILES)))
    # With few distinct scores, a quantile jumps from one to the next at the slightest change.
    if not before or not now or len(np.unique(quantiles)) < MIN_IMAGES:
        return FigureChange(before, now, has_drifted=False)
    above = np.interp(SPREAD_QUANTILES + SLOPE_WINDOW, QUANTILES, quantiles)
    below = np.interp(SPREAD_QUANTILES - SLOPE_WINDOW, QUANTILES, quantiles)
    low_slope, high_slope = (above - below) / (2 * SLOPE_WINDOW)
    tail = SPREAD_QUANTILES[0]
    variance = tail * (1 - tail) * (low_slope**2 + high_slope**2)
    variance -= 2 * tail**2 * low_slope * high_slope
    error = max(np.sqrt(variance) / before, NORMAL_SPREAD_ERROR) * error_scale
    log_ratio = np.log(now / before)
    matters = abs(log_ratio) >= np.log(MIN_RATIO)
    return FigureChange(before, now, bool(_is_significant(log_ratio, error) and matters))


def _is_significant(difference: float, standard_error: float) -> bool:
    return 2 * scipy.special.ndtr(-abs(difference) / standard_error) < SIGNIFICANCE


def effective_size(
    scores: np.ndarray,
    threshold: float,
    groupings: Iterable[np.ndarray],
    usual_variance: float | None = None,
    accepted: np.ndarray | None = None,
) -> float:
    """Returns how many independent images would say as much as these do.

    The dependence between the images is measured in their scores, in their rejections and in their
    failures to get a score, and the strongest counts.

    Args:
        scores: The images' scores, ``[images]``, with NaN for an image without one.
        threshold: The lowest score that is accepted.
        groupings: Ways to group images that may show one person. Each numbers the images' groups
            from 0, ``[images]``.
        usual_variance: The variance of unrelated images' scores. If it is given, neighbours in
            ``scores`` that differ less than that count as dependent too, as in a burst of pictures.
        accepted: Marks the accepted images, if rules decide that as well as the threshold.
    """
    if accepted is None:
        accepted = scores >= threshold
    failed = np.isnan(scores)
    ranks = pd.Series(scores).rank(na_option="top").to_numpy()
    measures = [values for values in (ranks, accepted, failed) if np.ptp(1.0 * values)]
    sizes = [float(len(scores))]
    for group in groupings:
        # In the worst case, all the images of a group say the same.
        worst_case = np.square(np.bincount(group)).sum() / len(group)
        inflation = worst_case
        if measures and group.max() + 1 >= MIN_GROUPS:
            inflation = max(_inflation_by_groups(values, group) for values in measures)
        sizes.append(len(scores) / np.clip(inflation, 1, worst_case))
    scored = scores[~failed]
    if usual_variance and len(scored) > 1:
        sizes.append(failed.sum() + _size_of_series(scored, usual_variance))
    return max(1.0, float(min(sizes)))


def _inflation_by_groups(values: np.ndarray, group: np.ndarray) -> float:
    """Returns the factor by which dependence within groups raises the variance of a mean."""
    residuals = values - values.mean()
    # The jackknife measures how far the mean moves when one group at a time is left out.
    moves = np.bincount(group, residuals) / (len(group) - np.bincount(group))
    freedom = len(moves) - 1
    inflation = freedom * moves.var() / (values.var() / len(values))
    if inflation * freedom > scipy.special.chdtri(freedom, 0.05):
        # The groups clearly differ, and a few of them do not show how much. So the factor grows as
        # much as Student's t distribution exceeds the normal one.
        tail = SIGNIFICANCE / 2
        inflation *= (scipy.special.stdtrit(freedom, tail) / scipy.special.ndtri(tail)) ** 2
    return inflation


def _size_of_series(scores: np.ndarray, usual_variance: float) -> float:
    """Returns the effective size of scores of which each may follow the one before it."""
    if scores.var() < VARIANCE_OF_COPIES * usual_variance:
        return 1.0
    # A camera that fails halfway raises the variance, but makes neighbours no more alike.
    variance = min(scores.var(), usual_variance)
    correlation = max(0, 1 - np.square(np.diff(scores)).mean() / (2 * variance))
    return len(scores) * (1 - correlation) / (1 + correlation)
