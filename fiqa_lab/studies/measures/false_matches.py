"""Tests whether discarding low-quality images changes a face recogniser's false match rate.

The false match rate (FMR) is the share of *non-mated* pairs, which show two different people, that
the recogniser takes for one person. It rises if the images that stay look the more alike.

The figure is the ratio of the FMR after discarding to the FMR before. Counting the pairs again in
every bootstrap resample would be slow. So the ratio's logarithm is approximated as linear in the
people's weights, and each person's slope is called their *influence*.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fiqa_lab.data.population import EVERYONE
from fiqa_lab.metrics import resampling
from fiqa_lab.metrics.bias import MIN_FALSE_MATCHES
from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.multiple_testing import Claims, verdicts
from fiqa_lab.studies.audit.gaps import AUDITED_SHARES, AuditedThreshold
from fiqa_lab.studies.measures.curves import CurveSettings
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.schema import Row


class FmrRatio(NamedTuple):
    """The FMR after discarding over the FMR before, at one quality threshold.

    Attributes:
        row: Its row of the table ``fairness``, still without an interval or a verdict.
        influence: Each person's influence on the ratio's logarithm, ``[people]``.
    """

    row: Row
    influence: np.ndarray


def fmr_ratios(trial: Trial, thresholds: list[AuditedThreshold]) -> Iterator[FmrRatio]:
    """Yields the ratio at each quality threshold, except at the smaller standard discard shares.

    That leaves each scorer's largest share, and any calibrated threshold. A ratio is left out if
    there are too few false matches before discarding, or none after.
    """
    comparisons = trial.comparisons[EVERYONE]
    fmr_before, _ = comparisons.rates(trial.threshold)
    for threshold in thresholds:
        if threshold.columns["discard"] in AUDITED_SHARES[:-1]:
            continue
        kept = ~threshold.discarded
        fmr_after, _ = comparisons.rates(trial.threshold, kept)
        if fmr_after > 0 and fmr_before * comparisons.non_mated_count >= MIN_FALSE_MATCHES:
            row = trial.key_columns(EVERYONE)
            row |= {key: threshold.columns[key] for key in ("scorer", "discard", "achieved")}
            row |= {"measure": "fmr_ratio", "value": fmr_after / fmr_before}
            yield FmrRatio(row, fmr_influence(comparisons, trial.threshold, kept))


def fmr_influence(comparisons: Comparisons, threshold: float, kept: np.ndarray) -> np.ndarray:
    """Returns each person's influence on the logarithm of the FMR ratio, ``[people]``.

    The ratio equals the share of false matches that is kept, over the share of all non-mated pairs
    that is kept. So the influence is the difference of the influences on those two shares.

    Args:
        threshold: The match threshold, on similarity.
        kept: Marks the images that are not discarded.
    """
    non_mated = comparisons.top_non_mated
    false_matches = non_mated[non_mated.similarity > np.float64(threshold)]
    if comparisons.holds_every_pair:
        on_all_pairs = _influence_on_kept_share(non_mated.a, non_mated.b, kept)
    else:
        # Only the most similar pairs are listed, but every image is paired with every other. The
        # share of pairs that is kept is then about the square of the share of images.
        members = comparisons.members
        on_all_pairs = 2 * ((members & kept) / np.sum(members & kept) - members / members.sum())
    on_false_matches = _influence_on_kept_share(false_matches.a, false_matches.b, kept)
    return np.bincount(comparisons.person, on_false_matches - on_all_pairs)


def _influence_on_kept_share(a: np.ndarray, b: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Returns each image's influence on the logarithm of the share of pairs that is kept.

    The pairs are those of the images ``a[i]`` and ``b[i]``. One is kept if both its images are.
    """
    pair_is_kept = kept[a] & kept[b]
    by_pair = pair_is_kept / pair_is_kept.sum() - 1 / len(pair_is_kept)
    return np.bincount(a, by_pair, len(kept)) + np.bincount(b, by_pair, len(kept))


def tested_fmr_rows(
    ratios: Sequence[FmrRatio], settings: CurveSettings, margin: float
) -> list[Row]:
    """Tests whether each ratio differs from 1, with a correction for the number of tests.

    Args:
        margin: A ratio between this and its inverse is too small to matter.

    Returns:
        A copy of each ratio's row, with its interval, p-value and verdict.
    """
    if not ratios:
        return []
    log_ratios = np.log([ratio.row["value"] for ratio in ratios])
    influence = np.array([ratio.influence for ratio in ratios])  # [ratios, people]
    draws = resampling.bootstrap(
        lambda weights: log_ratios + influence @ (weights - 1),
        np.arange(influence.shape[1]),
        settings.resamples,
        settings.seed,
    )
    claims = Claims.from_resamples(log_ratios, draws.reshape(-1, len(ratios)))
    low = np.exp(claims.low)
    high = np.exp(claims.high)
    verdict = verdicts(claims.p_value, low, high, (1 / margin, margin))
    return [
        ratio.row
        | {"low": low[i], "high": high[i], "p_value": claims.p_value[i], "verdict": verdict[i]}
        for i, ratio in enumerate(ratios)
    ]
