"""How large a sample must be to support a figure. A figure from a smaller one is undefined."""

import numpy as np

from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.verification import OperatingPoint, pairs_to_resolve

LEAST_PAIRS = 10  # for an error rate of a group, or of what is left after discarding
#: For a figure on the ranks or the spread of scores.
#: Four images agree perfectly by chance one time in 24.
LEAST_IMAGES = 5


def least_non_mated(operating: OperatingPoint) -> int:
    """The fewest non-mated pairs that support an FMR at this operating point."""
    if operating.starting_fnmr is not None:
        return LEAST_PAIRS
    return max(LEAST_PAIRS, pairs_to_resolve(operating.fmr))


def supported_rates(
    comparisons: Comparisons,
    threshold: float,
    operating: OperatingPoint,
    kept: np.ndarray | None = None,
) -> tuple[float, float]:
    """FMR and FNMR over the pairs of ``kept`` images, each undefined if it has too few pairs."""
    fmr, fnmr = comparisons.rates(threshold, kept)
    non_mated, mated = comparisons.counts(kept)
    return (
        fmr if non_mated >= least_non_mated(operating) else np.nan,
        fnmr if mated >= LEAST_PAIRS else np.nan,
    )


def people_with_an_error(comparisons: Comparisons, threshold: float) -> int:
    """How many people have a false non-match. Their errors, and not the pairs, are independent."""
    wrong = comparisons.mated.similarity <= np.float64(threshold)
    return len(np.unique(comparisons.person[comparisons.mated.a[wrong]]))


def whole_set_rates(
    comparisons: Comparisons, threshold: float, operating: OperatingPoint
) -> tuple[float, float]:
    """FMR and FNMR of the pairs that set the threshold, which is undefined if they are too few.

    A starting FNMR sets it by the mated pairs alone, so the FMR then needs pairs of its own.
    """
    fmr, fnmr = comparisons.rates(threshold)
    if operating.starting_fnmr is not None and comparisons.non_mated < LEAST_PAIRS:
        return np.nan, fnmr
    return fmr, fnmr
