"""Says how large a sample must be for a statistic to be reported. With less, the result is NaN.

The FMR (false match rate) is the share of *non-mated* pairs, of two people, whose similarity lies
above the match threshold. The FNMR (false non-match rate) is the share of *mated* pairs, of one
person, whose similarity does not. Such a mated pair is a *false non-match*, or an error.

An *operating point* is the rule that sets the match threshold. The threshold is chosen to give
either a target FMR, such as 0.001, or a target *starting FNMR*, which is the FNMR before any image
is discarded for low quality.
"""

import numpy as np

from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.verification import OperatingPoint, pairs_to_resolve

#: The fewest pairs for an error rate of a group, or of what is left after discarding.
MIN_PAIRS = 10
#: The fewest images for a statistic of quality scores, such as a rank correlation or their spread.
#: Two rankings of four images agree perfectly by chance one time in 24.
MIN_IMAGES = 5


def min_non_mated(operating: OperatingPoint) -> int:
    """Returns the fewest non-mated pairs from which an FMR is reported.

    A target FMR needs ``1 / (2 * FMR)`` pairs, such as 500 for 0.001, and at least ``MIN_PAIRS``.
    If the target is a starting FNMR, ``MIN_PAIRS`` are enough.
    """
    if operating.starting_fnmr is not None:
        return MIN_PAIRS
    return max(MIN_PAIRS, pairs_to_resolve(operating.fmr))


def supported_rates(
    comparisons: Comparisons,
    threshold: float,
    operating: OperatingPoint,
    kept: np.ndarray | None = None,
) -> tuple[float, float]:
    """Returns the FMR and the FNMR, each NaN if it would rest on too few pairs.

    Args:
        comparisons: The compared pairs.
        threshold: The match threshold.
        operating: How the threshold was set, which decides how many pairs an FMR needs.
        kept: Marks the images that were not discarded, ``[images]``. A pair counts only if both its
            images are kept. By default, all are.
    """
    fmr, fnmr = comparisons.rates(threshold, kept)
    non_mated, mated = comparisons.counts(kept)
    return (
        fmr if non_mated >= min_non_mated(operating) else np.nan,
        fnmr if mated >= MIN_PAIRS else np.nan,
    )


def people_with_an_error(comparisons: Comparisons, threshold: float) -> int:
    """Counts the people who have a false non-match at the match threshold.

    One bad image can cause many errors, so this measures the evidence better than a count of
    errors.
    """
    is_error = comparisons.mated.similarity <= np.float64(threshold)
    return len(np.unique(comparisons.person[comparisons.mated.a[is_error]]))


def whole_set_rates(
    comparisons: Comparisons, threshold: float, operating: OperatingPoint
) -> tuple[float, float]:
    """Returns the FMR and the FNMR of all pairs, at a threshold that was set on those same pairs.

    If there were too few pairs to set the threshold, it is NaN, and so are both rates. That leaves
    one case to check here. A threshold for a starting FNMR is set from the mated pairs alone, so
    there may still be too few non-mated pairs. With fewer than ``MIN_PAIRS``, the FMR is NaN.
    """
    fmr, fnmr = comparisons.rates(threshold)
    if operating.starting_fnmr is not None and comparisons.non_mated_count < MIN_PAIRS:
        return np.nan, fnmr
    return fmr, fnmr
