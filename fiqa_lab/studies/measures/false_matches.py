"""Tests whether discarding low-quality images changes a face recogniser's false match rate.

The false match rate (FMR) is the share of *non-mated* pairs, which show two different people, that
the recogniser takes for one person. It rises if the images that are kept look more alike than those
that are discarded. The figure that is tested is the FMR after discarding, divided by the FMR
before. A *trial* holds one recogniser's compared pairs and its *match threshold*, the similarity
above which it takes two images for one person.

The test is a bootstrap. Each resample draws people at random, with replacement, and a person's
*weight* is the number of times that they were drawn. Counting millions of pairs again for every
resample would be slow. So each person's *influence* is computed once: how much the ratio's
logarithm changes for each unit of their weight. A resample's value is then about
``log(ratio) + sum(influence * (weight - 1))``.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fiqa_lab.data.population import EVERYONE
from fiqa_lab.metrics import resampling
from fiqa_lab.metrics.bias import MIN_FALSE_MATCHES
from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.multiple_testing import NOT_SIGNIFICANT, Claims, verdicts
from fiqa_lab.metrics.verification import ROUNDING
from fiqa_lab.studies.audit.gaps import AuditedThreshold
from fiqa_lab.studies.measures.curves import CurveSettings
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.schema import Row

#: The test draws people again and again. Among fewer than this, the false matches are those of a
#: few pairs of look-alikes, however many images each has.
MIN_PEOPLE_FOR_FMR_TEST = 30


class FmrRatio(NamedTuple):
    """The FMR after discarding over the FMR before, at one quality threshold.

    Attributes:
        row: Its row of the table ``fairness``, still without an interval or a verdict.
        influence: Each person's influence on the ratio's logarithm, ``[people]``. It is ``None`` if
            the ratio cannot be tested, and the row's ``reason`` then says why.
    """

    row: Row
    influence: np.ndarray | None


def fmr_ratios(trial: Trial, thresholds: list[AuditedThreshold]) -> Iterator[FmrRatio]:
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
        if not (threshold.is_default or threshold.is_calibrated):
            continue
        kept = ~threshold.discarded
        fmr_after, _ = trial.error_rates(EVERYONE, kept)
        reason = _why_ratio_is_untested(comparisons, kept, fmr_before, fmr_after)
        row = trial.key_columns(EVERYONE, scorer=threshold.columns["scorer"])
        row |= threshold.share_columns
        row |= {"measure": "fmr_ratio", "value": fmr_after / fmr_before, "reason": reason}
        yield FmrRatio(row, None if reason else fmr_influence(comparisons, trial.threshold, kept))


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
        on_all_pairs = _influence_on_kept_share(non_mated.a, non_mated.b, kept)
    else:
        # Every image was compared with every other, but only the most similar pairs were stored.
        # If a share s of the images is kept, about s**2 of the pairs is. Since log(s**2) is
        # 2 * log(s), an image has twice the influence that it has on log(s).
        members = comparisons.members  # marks the images that take part in pairs
        kept_members = members & kept
        # With K of N images kept, the influence on log(s) is 1/K - 1/N if kept, and -1/N if not.
        on_image_share = kept_members / np.sum(kept_members) - members / members.sum()
        on_all_pairs = 2 * on_image_share
    on_false_matches = _influence_on_kept_share(false_matches.a, false_matches.b, kept)
    return np.bincount(comparisons.person, on_false_matches - on_all_pairs)


def _influence_on_kept_share(a: np.ndarray, b: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Returns each image's influence on the logarithm of the share of pairs that is kept.

    Pair ``i`` has the images ``a[i]`` and ``b[i]``, and is kept if both are. With ``K`` of ``N``
    pairs kept, the logarithm is ``log K - log N``. More weight on a pair changes it at the rate
    ``1/K - 1/N`` if the pair is kept, and ``-1/N`` if not. An image's influence is the sum over its
    pairs.
    """
    pair_is_kept = kept[a] & kept[b]
    by_pair = pair_is_kept / pair_is_kept.sum() - 1 / len(pair_is_kept)
    return np.bincount(a, by_pair, len(kept)) + np.bincount(b, by_pair, len(kept))


def tested_fmr_rows(
    ratios: Sequence[FmrRatio], settings: CurveSettings, margin: float
) -> list[Row]:
    """Tests whether each ratio differs from 1, with a correction for the number of tests.

    Args:
        settings: Gives the number of bootstrap resamples, and their seed.
        margin: How far from 1 a ratio must be to matter. With 1.25, a ratio from 1 / 1.25 to 1.25
            counts as no real change.

    Returns:
        A copy of each ratio's row, with its interval, p-value and verdict. The verdict says whether
        the change is within the margin, significant, or not significant.
    """
    testable = [ratio for ratio in ratios if ratio.influence is not None]
    results = iter(_test_columns(testable, settings, margin))
    untested = {"verdict": NOT_SIGNIFICANT}
    return [
        ratio.row | (untested if ratio.influence is None else next(results)) for ratio in ratios
    ]


def _test_columns(ratios: list[FmrRatio], settings: CurveSettings, margin: float) -> list[Row]:
    """Returns the interval, p-value and verdict of each ratio, all of which can be tested."""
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
    # This tests all the log ratios against 0 at once, and gives their intervals and p-values.
    claims = Claims.from_resamples(log_ratios, draws.reshape(-1, len(ratios)))
    low = np.exp(claims.low)
    high = np.exp(claims.high)
    verdict = verdicts(claims.p_value, low, high, (1 / margin, margin))
    return [
        {"low": low[i], "high": high[i], "p_value": claims.p_value[i], "verdict": verdict[i]}
        for i in range(len(ratios))
    ]
