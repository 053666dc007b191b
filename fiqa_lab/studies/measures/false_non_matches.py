"""Measures how one quality threshold changes a face recogniser's false non-match rate (FNMR).

The FNMR is the share of *mated* pairs, which show one person twice, that the recogniser fails to
match. AUC_N averages it over many quality thresholds, and so cannot say what one of them does. It
also stays at 1 if the worst scores are tied, however much a threshold just above them helps.

``error_ratios.py`` tests the FNMR after discarding over the FNMR before, and explains *influence*.
A *trial* holds one recogniser's compared pairs and its *match threshold*, the similarity above
which it takes two images for one person.
"""

from collections.abc import Iterator

import numpy as np

from fiqa_lab.data.population import EVERYONE
from fiqa_lab.metrics.bias import why_auc_n_is_unsupported
from fiqa_lab.studies.audit.gaps import AuditedThreshold
from fiqa_lab.studies.measures.error_ratios import ErrorRatio, influence_on_kept_share
from fiqa_lab.studies.measures.verification import Trial


def fnmr_ratios(trial: Trial, thresholds: list[AuditedThreshold]) -> Iterator[ErrorRatio]:
    """Yields each scorer's ratio when 20% of the images are discarded, and at its calibration.

    There is none if the recogniser misses no match to begin with, or if no recogniser ran.

    Args:
        thresholds: The quality thresholds of all scorers, from which those two are picked.
    """
    _, fnmr_before = trial.error_rates(EVERYONE)
    if not fnmr_before > 0:
        return
    # This test needs as many errors as the test of AUC_N does.
    lack = why_auc_n_is_unsupported(trial.comparisons[EVERYONE], trial.operating_point)
    for threshold in thresholds:
        if not threshold.is_main:
            continue
        kept = ~threshold.discarded
        _, fnmr_after = trial.error_rates(EVERYONE, kept)
        reason = lack or ("too few mated pairs are left" if np.isnan(fnmr_after) else "")
        row = trial.key_columns(EVERYONE, scorer=threshold.columns["scorer"])
        row |= threshold.share_columns
        row |= {"measure": "fnmr_ratio", "value": fnmr_after / fnmr_before, "reason": reason}
        yield ErrorRatio(row) if reason else ErrorRatio(row, *_ratio_and_influence(trial, kept))


def _ratio_and_influence(trial: Trial, kept: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the ratio to test, and each person's influence on its logarithm, ``[people]``.

    The ratio equals ``(share of errors kept) / (share of mated pairs kept)``, so its influence is
    the difference of those two shares' influences.

    Args:
        kept: Marks the images that are not discarded.
    """
    comparisons = trial.comparisons[EVERYONE]
    a, b = comparisons.mated.a, comparisons.mated.b
    is_error = comparisons.mated.similarity <= np.float64(trial.threshold)
    pair_is_kept = kept[a] & kept[b]
    error_is_kept = pair_is_kept[is_error]
    if not error_is_kept.any():
        # 0 has no logarithm. Counting one error as left understates the fall, which is safe.
        error_is_kept[0] = True
    on_errors = influence_on_kept_share(a[is_error], b[is_error], error_is_kept, len(kept))
    on_all_pairs = influence_on_kept_share(a, b, pair_is_kept, len(kept))
    # Both images of a mated pair are one person's, so that person's sum counts the pair twice.
    influence = np.bincount(comparisons.person, on_errors - on_all_pairs) / 2
    ratio = error_is_kept.mean() / pair_is_kept.mean()
    if ratio > 1:
        least = _chance_spread(comparisons.person[a], is_error, pair_is_kept.mean())
        influence *= max(1, least / np.linalg.norm(influence))
    return ratio, influence


def _chance_spread(person_of_pair: np.ndarray, is_error: np.ndarray, kept_share: float) -> float:
    """Returns the standard error of the log ratio if whole people were discarded at random.

    A rise means that few errors were discarded. Resampling those few shows too little variation,
    and chance would often pass for harm. So a rise is given at least this standard error.
    """
    # Each person's share of the errors, less their share of the pairs.
    excess = np.bincount(person_of_pair, is_error / is_error.sum() - 1 / len(is_error))
    return float(np.sqrt((1 - kept_share) / kept_share) * np.linalg.norm(excess))
