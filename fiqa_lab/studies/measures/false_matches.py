"""Measures how discarding low-quality images changes a face recogniser's false match rate.

The false match rate (FMR) is the share of *non-mated* pairs, which show two different people, that
the recogniser takes for one person. It rises if the images that are kept look more alike than those
that are discarded. The figure that is tested is the FMR after discarding, divided by the FMR
before. A *trial* holds one recogniser's compared pairs and its *match threshold*, the similarity
above which it takes two images for one person.

``error_ratios.py`` makes the test, and explains each person's *influence* on it.
"""

from collections.abc import Iterator

import numpy as np

from fiqa_lab.data.population import EVERYONE
from fiqa_lab.metrics.bias import MIN_FALSE_MATCHES
from fiqa_lab.metrics.comparisons import Comparisons, Pairs
from fiqa_lab.metrics.verification import ROUNDING
from fiqa_lab.studies.audit.gaps import AuditedThreshold
from fiqa_lab.studies.measures.error_ratios import ErrorRatio, influence_on_kept_share
from fiqa_lab.studies.measures.verification import Trial

#: The test draws people again and again. Among fewer than this, the false matches are those of a
#: few pairs of look-alikes, however many images each has.
MIN_PEOPLE_FOR_FMR_TEST = 30


def fmr_ratios(trial: Trial, thresholds: list[AuditedThreshold]) -> Iterator[ErrorRatio]:
    """Yields each scorer's ratio when 20% of the images are discarded, and at its calibration.

    There is none if the recogniser makes no false match to begin with, or if no recogniser ran.

    Args:
        thresholds: The quality thresholds of all scorers, from which those two are picked.
    """
    comparisons = trial.comparisons[EVERYONE]
    fmr_before, _ = trial.error_rates(EVERYONE)
    if not fmr_before > 0:
        return
    for threshold in thresholds:
        if not threshold.is_main:
            continue
        kept = ~threshold.discarded
        fmr_after, _ = trial.error_rates(EVERYONE, kept)
        reason = _why_ratio_is_untested(comparisons, kept, fmr_before, fmr_after)
        row = trial.key_columns(EVERYONE, scorer=threshold.columns["scorer"])
        row |= threshold.share_columns
        row |= {"measure": "fmr_ratio", "value": fmr_after / fmr_before, "reason": reason}
        influence = None if reason else fmr_influence(comparisons, trial.threshold, kept)
        yield ErrorRatio(row, row["value"], influence)


def _why_ratio_is_untested(
    comparisons: Comparisons, kept: np.ndarray, fmr_before: float, fmr_after: float
) -> str:
    """Returns why there is too little data to test a change in the FMR, or "" if there is enough.

    Args:
        kept: Marks the images that are not discarded.
    """
    if len(np.unique(comparisons.person[comparisons.members])) < MIN_PEOPLE_FOR_FMR_TEST:
        return f"a test needs {MIN_PEOPLE_FOR_FMR_TEST} people"
    if np.isnan(fmr_after):
        return "too few pairs of different people are left"
    if fmr_after == 0:
        return "no false match is left"
    pairs_after, _ = comparisons.counts(kept)
    before = fmr_before * comparisons.non_mated_count
    # A fall shows in the false matches that were expected, and a rise in those that were found.
    after = max(fmr_before, fmr_after) * pairs_after
    if min(before, after) + ROUNDING < MIN_FALSE_MATCHES:
        return f"a test needs {MIN_FALSE_MATCHES} false matches"
    return ""


def fmr_influence(comparisons: Comparisons, threshold: float, kept: np.ndarray) -> np.ndarray:
    """Returns each person's influence on the logarithm of the FMR ratio, ``[people]``.

    The ratio equals ``(share of false matches kept) / (share of non-mated pairs kept)``. Its
    logarithm is the difference of those two shares' logarithms, and so its influence is the
    difference of their influences. A person's influence is the sum over their images.

    Args:
        threshold: The match threshold, on similarity.
        kept: Marks the images that are not discarded.
    """
    non_mated = comparisons.top_non_mated  # all the non-mated pairs, or only the most similar
    false_matches = non_mated[non_mated.similarity > np.float64(threshold)]
    if comparisons.holds_every_pair:
        on_all_pairs = _influence_on_kept_pairs(non_mated, kept)
    else:
        # Every image was compared with every other, but only the most similar pairs were stored.
        # If a share s of the images is kept, about s**2 of the pairs is. Since log(s**2) is
        # 2 * log(s), an image has twice the influence that it has on log(s).
        members = comparisons.members  # marks the images that take part in pairs
        kept_members = members & kept
        # With K of N images kept, the influence on log(s) is 1/K - 1/N if kept, and -1/N if not.
        on_image_share = kept_members / np.sum(kept_members) - members / members.sum()
        on_all_pairs = 2 * on_image_share
    on_false_matches = _influence_on_kept_pairs(false_matches, kept)
    return np.bincount(comparisons.person, on_false_matches - on_all_pairs)


def _influence_on_kept_pairs(pairs: Pairs, kept: np.ndarray) -> np.ndarray:
    return influence_on_kept_share(pairs.a, pairs.b, kept[pairs.a] & kept[pairs.b], len(kept))
