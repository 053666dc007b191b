"""Measures of how unequally a scorer serves or treats groups."""

from collections.abc import Sequence

import numpy as np

from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.support import people_with_an_error
from fiqa_lab.metrics.verification import ROUNDING, OperatingPoint

LEAST_ERRORS, LEAST_PEOPLE, LEAST_FALSE_MATCHES = 20, 10, 10


def relative_bias(auc_n: np.ndarray) -> np.ndarray:
    """R_B: each group's AUC_N over the best group's, less one. It needs two defined groups."""
    if np.isfinite(auc_n).sum() < 2 or np.nanmin(auc_n) <= 0:
        return np.full(len(auc_n), np.nan)
    return auc_n / np.nanmin(auc_n) - 1


def too_few(comparisons: Comparisons, operating: OperatingPoint) -> str:
    """Why these comparisons cannot support an AUC_N, or nothing if they can."""
    if not len(comparisons.mated):
        return "no mated pairs"
    expected = comparisons.non_mated * operating.fmr
    if operating.starting_fnmr is None and expected + ROUNDING < LEAST_FALSE_MATCHES:
        return f"only {expected:.2g} false matches expected, and {LEAST_FALSE_MATCHES} are needed"
    threshold = operating.threshold(comparisons)
    wrong = comparisons.mated.similarity <= np.float64(threshold)
    if wrong.sum() < LEAST_ERRORS:
        return f"only {wrong.sum()} errors, and {LEAST_ERRORS} are needed"
    people = people_with_an_error(comparisons, threshold)
    if people < LEAST_PEOPLE:
        return f"only {people} people with an error, and {LEAST_PEOPLE} are needed"
    return ""


def supports_interval(comparisons: Comparisons, threshold: float) -> bool:
    """Whether enough people have an error for resamples to show how an AUC_N varies.

    With fewer, the resamples repeat the same few errors, and the intervals are too narrow.
    """
    return people_with_an_error(comparisons, threshold) >= LEAST_PEOPLE


def group_proportions(kept: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """Terhörst et al.: each group's share of the labelled images kept, [groups, shares]."""
    counts = np.array([kept[:, members].sum(1) for members in groups])
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(0)


def gini(values: Sequence[float] | np.ndarray) -> float:
    """Of discard rates, it is FTA-DD. It needs two values, and one above 0."""
    x = np.asarray(values, float)
    if len(x) < 2 or not x.sum() > 0:
        return np.nan
    return float(np.abs(x[:, None] - x).sum() / (2 * len(x) * (len(x) - 1) * x.mean()))


def error_inequity(fmr: np.ndarray, fnmr: np.ndarray) -> dict[str, float]:
    """FDR, the inequity rate and GARBE of the groups' rates, which weigh the two errors alike."""
    rates = np.array([fmr, fnmr])
    if len(fmr) < 2 or not np.isfinite(rates).all():
        return dict.fromkeys(("fdr", "inequity_rate", "garbe"), np.nan)
    ratios = rates.max(1) / rates.min(1) if rates.all() else np.nan
    return {
        "fdr": 1 - np.ptp(rates, axis=1).mean(),
        "inequity_rate": np.sqrt(np.prod(ratios)),
        "garbe": float(np.mean([gini(each) if each.any() else 0 for each in rates])),
    }


def sqfr(values: Sequence[float] | np.ndarray) -> float:
    """Dörsch et al.'s sample quality fairness rate of the groups' typical scores; 1 is fair."""
    return 1 - gini(values)


def low_weighted_means(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Each group's mean, with weights that fall from the lowest score to 0 at the highest."""
    highest = max(scores.max() for scores in groups)
    with np.errstate(invalid="ignore"):
        return np.array([(highest - q) @ q / (highest - q).sum() for q in groups])


def mean_discard_gap(groups: Sequence[np.ndarray]) -> float:
    """The largest gap between the groups' discard rates, averaged over all thresholds; 0 is fair.

    It is the integral form, which equals Dörsch et al.'s sum on integer scores.
    """
    if len(groups) < 2:
        return np.nan
    scores = np.unique(np.concatenate(groups))
    if len(scores) < 2:
        return np.nan
    rates = [np.sort(q).searchsorted(scores[:-1], "right") / len(q) for q in groups]
    return float(np.ptp(rates, axis=0) @ np.diff(scores) / np.ptp(scores))
