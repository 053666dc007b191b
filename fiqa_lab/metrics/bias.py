"""Measures of how unequally a quality scorer, or a recogniser, treats groups of people.

A face recogniser accepts a pair of images if their similarity lies above the *match threshold*. A
*false match* is an accepted pair of two different people, and the FMR is their rate. A *false
non-match*, or just an *error*, is a rejected *mated* pair, which shows one person. The FNMR is
their rate. The match threshold is usually set to give a chosen FMR, the *target FMR*.

A scorer gives each image a quality score, and images below a *quality threshold* are discarded.
AUC_N says how much that helps. Image pairs are discarded one after another, the lowest-quality
first, until (by default) a fifth of them are gone. AUC_N is the average FNMR during that process,
divided by the FNMR at the start. So 1 means that discarding did not help, and 0.6 that errors were
40% lower on average.
"""

from collections.abc import Sequence
from math import ceil

import numpy as np

from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.support import people_with_an_error
from fiqa_lab.metrics.verification import ROUNDING, OperatingPoint

#: A group's AUC_N, or a significance test of any AUC_N, needs this many false non-matches.
MIN_ERRORS = 20
#: A result for a group, or a confidence interval, needs this many people.
MIN_PEOPLE = 10
#: A result that rests on a group's FMR, such as its AUC_N, needs this many expected false matches.
#: The expected number is the FMR times the number of pairs of different people.
MIN_FALSE_MATCHES = 10


def relative_bias(auc_n: np.ndarray) -> np.ndarray:
    """Returns each group's relative bias, ``R_B = AUC_N / (the lowest AUC_N) - 1``.

    The measure is from Babnik and Štruc, "Assessing Bias in Face Image Quality Assessment".

    Args:
        auc_n: Each group's AUC_N, or NaN where it is undefined, ``[groups]``.

    Returns:
        0 for the group that the scorer serves best, and more for the others, ``[groups]``. All are
        NaN unless at least two groups have an AUC_N and the lowest is above 0.

    Example:
        >>> relative_bias(np.array([0.5, 0.75])).tolist()
        [0.0, 0.5]
    """
    if np.isfinite(auc_n).sum() < 2 or np.nanmin(auc_n) <= 0:
        return np.full(len(auc_n), np.nan)
    return auc_n / np.nanmin(auc_n) - 1


def why_auc_n_is_unsupported(comparisons: Comparisons, operating: OperatingPoint) -> str:
    """Returns the reason why the pairs are too few for an AUC_N, or "" if they suffice.

    Args:
        comparisons: The compared pairs, with their similarities.
        operating: How the match threshold is set. Setting it for a target FMR needs enough false
            matches. It can instead be set for a target FNMR (``starting_fnmr``), which needs none.
    """
    if not len(comparisons.mated):
        return "no mated pairs"
    expected = comparisons.non_mated_count * operating.fmr
    if operating.starting_fnmr is None and expected + ROUNDING < MIN_FALSE_MATCHES:
        return (
            f"{ceil(MIN_FALSE_MATCHES / operating.fmr - ROUNDING):,} pairs of different people are "
            f"needed, and this sample has {comparisons.non_mated_count:,}"
        )
    threshold = operating.threshold(comparisons)
    errors = (comparisons.mated.similarity <= np.float64(threshold)).sum()
    if errors < MIN_ERRORS:
        return f"{MIN_ERRORS} failed matches are needed, and this sample has {errors}"
    people = people_with_an_error(comparisons, threshold)
    if people < MIN_PEOPLE:
        return f"{MIN_PEOPLE} people with a failed match are needed, and this sample has {people}"
    return ""


def supports_interval(comparisons: Comparisons, threshold: float) -> bool:
    """Returns whether enough people have a false non-match for a confidence interval of AUC_N.

    The interval comes from drawing people at random with replacement (the bootstrap). With fewer
    people, every draw repeats the same few errors, and the interval is too narrow.

    Args:
        comparisons: The pairs that the AUC_N is measured on.
        threshold: The match threshold.
    """
    return people_with_an_error(comparisons, threshold) >= MIN_PEOPLE


def group_proportions(kept: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """Returns each group's share of the images that are kept, at several quality thresholds.

    Under a fair scorer, the shares stay the same as the threshold rises (Terhörst et al., 2020).
    Images in no group do not count.

    Args:
        kept: Marks the images that each quality threshold keeps, ``[thresholds, images]``.
        groups: For each group, a mask of its images, ``[images]``.

    Returns:
        The shares, ``[groups, thresholds]``. Each column sums to 1, or is NaN if nothing is kept.
    """
    counts = np.array([kept[:, members].sum(1) for members in groups])
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(0)


def gini(values: Sequence[float] | np.ndarray) -> float:
    """Returns the Gini coefficient of ``n`` values: 0 if all are equal, 1 if only one is above 0.

    It is the mean absolute difference between two of the values, divided by twice their mean. It is
    NaN with fewer than two values, or unless their sum is above 0. Applied to the groups' discard
    rates, it is the fairness measure that the draft of ISO/IEC 29794-1 calls FTA-DD.

    Example:
        >>> round(gini([35, 95, 89]), 3)
        0.274
    """
    x = np.asarray(values, float)
    if len(x) < 2 or not x.sum() > 0:
        return np.nan
    return float(np.abs(x[:, None] - x).sum() / (2 * len(x) * (len(x) - 1) * x.mean()))


def error_inequity(fmr: np.ndarray, fnmr: np.ndarray) -> dict[str, float]:
    """Returns three measures of how much the groups' error rates differ (Howard et al., 2022).

    Each gives the FMR and the FNMR the same weight.

    Args:
        fmr: Each group's FMR, ``[groups]``.
        fnmr: Each group's FNMR, ``[groups]``.

    Returns:
        The measures below, which are all NaN with fewer than two groups or an undefined rate.

        - ``fdr``, the fairness discrepancy rate: ``1 - (FMR's range + FNMR's range) / 2``, where
          a range is the highest group's rate less the lowest group's. 1 is fair.
        - ``inequity_rate``: ``sqrt(highest FMR / lowest FMR * highest FNMR / lowest FNMR)``.
          1 is fair, and it is NaN if any rate is 0.
        - ``garbe``, the Gini aggregation rate for biometric equitability:
          ``(gini(fmr) + gini(fnmr)) / 2``. 0 is fair.
    """
    rates = np.array([fmr, fnmr])
    if len(fmr) < 2 or not np.isfinite(rates).all():
        return dict.fromkeys(("fdr", "inequity_rate", "garbe"), np.nan)
    ratios = rates.max(1) / rates.min(1) if rates.all() else np.nan
    ginis = [gini(by_group) if by_group.any() else 0 for by_group in rates]
    return {
        "fdr": 1 - np.ptp(rates, axis=1).mean(),
        "inequity_rate": np.sqrt(np.prod(ratios)),
        "garbe": float(np.mean(ginis)),
    }


def sqfr(values: Sequence[float] | np.ndarray) -> float:
    """Returns the sample quality fairness rate, ``1 - gini(values)`` (Dörsch et al., 2024).

    A sample is an image. The rate is 1 if all groups score alike, and lower the more they differ.

    Args:
        values: Each group's typical quality score, such as its mean. None may be negative.

    Example:
        >>> round(sqfr([35, 95, 89]), 3)
        0.726
    """
    return 1 - gini(values)


def low_weighted_means(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Returns each group's mean quality score, weighted towards its low scores, ``[groups]``.

    Low scores matter most, as those images are discarded. So a score's weight is its distance below
    the highest score of all groups (Dörsch et al., 2024). If that is 100, a score of 20 has the
    weight 80, and a score of 90 the weight 10.

    Args:
        groups: Each group's quality scores.
    """
    highest = max(scores.max() for scores in groups)
    with np.errstate(invalid="ignore"):
        means = [(highest - scores) @ scores / (highest - scores).sum() for scores in groups]
    return np.array(means)


def mean_discard_gap(groups: Sequence[np.ndarray]) -> float:
    """Returns the largest gap between the groups' discard rates, averaged over quality thresholds.

    If one threshold discards 30%, 20% and 5% of three groups' images, its gap is 0.30 - 0.05. The
    thresholds run evenly from the lowest score to the highest. On integer scores, this average
    equals the one that Dörsch et al. (2024) define.

    Args:
        groups: Each group's quality scores.

    Returns:
        A number from 0, which is fair, to 1. It is NaN without two groups and two distinct scores.

    Example:
        >>> round(mean_discard_gap([np.array([1, 2, 3]), np.array([4, 5, 6])]), 3)
        0.6
    """
    if len(groups) < 2:
        return np.nan
    distinct = np.unique(np.concatenate(groups))
    if len(distinct) < 2:
        return np.nan
    # Each group's share of scores at or below each distinct score, [groups, len(distinct) - 1].
    discard_rates = [
        np.sort(scores).searchsorted(distinct[:-1], "right") / len(scores) for scores in groups
    ]
    gaps = np.ptp(discard_rates, axis=0)  # the highest group's rate minus the lowest group's
    # A gap holds for every threshold up to the next distinct score, so that distance is its weight.
    return float(gaps @ np.diff(distinct) / np.ptp(distinct))
