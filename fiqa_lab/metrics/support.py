"""How large a sample must be to support a figure. A figure from a smaller one is undefined."""

import numpy as np

from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.verification import OperatingPoint, pairs_to_resolve

LEAST_PAIRS = 10  # for an error rate
#: For a figure on the ranks or the spread of scores.
#: Four images agree perfectly by chance one time in 24.
LEAST_IMAGES = 5
#: People with a false non-match, for an AUC_N. With fewer it tells only how they were ranked.
LEAST_PEOPLE_FOR_AREA = 3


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


def supports_area(comparisons: Comparisons, threshold: float) -> bool:
    """Whether there is enough for an estimate of the whole set's AUC_N, however rough."""
    enough_people = people_with_an_error(comparisons, threshold) >= LEAST_PEOPLE_FOR_AREA
    return enough_people and len(comparisons.mated) >= LEAST_PAIRS
