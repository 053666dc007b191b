"""Tests whether a face recogniser's error rate changes when low-quality images are discarded.

The figure that is tested is a ratio: the error rate after discarding, divided by the rate before.
``false_matches.py`` and ``false_non_matches.py`` each work it out for one kind of error.

The test is a bootstrap. Each resample draws people at random, with replacement, and a person's
*weight* is the number of times that they were drawn. Counting millions of pairs again for every
resample would be slow. So each person's *influence* is computed once: how much the ratio's
logarithm changes for each unit of their weight. A resample's value is then about
``log(ratio) + sum(influence * (weight - 1))``.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiqa_lab.metrics import resampling
from fiqa_lab.metrics.multiple_testing import NOT_SIGNIFICANT, Claims, verdicts
from fiqa_lab.studies.measures.curves import CurveSettings
from fiqa_lab.studies.schema import Row


class ErrorRatio(NamedTuple):
    """An error rate after discarding over that rate before, at one quality threshold.

    Attributes:
        row: Its row of the table ``fairness``, still without an interval or a verdict.
        tested_ratio: The ratio that is tested. It is the row's value, unless that is 0.
        influence: Each person's influence on the ratio's logarithm, ``[people]``. It is ``None`` if
            the ratio cannot be tested, and the row's ``reason`` then says why.
    """

    row: Row
    tested_ratio: float = np.nan
    influence: np.ndarray | None = None


def influence_on_kept_share(
    a: np.ndarray, b: np.ndarray, pair_is_kept: np.ndarray, images: int
) -> np.ndarray:
    """Returns each image's influence on the logarithm of the share of pairs that is kept.

    Pair ``i`` has the images ``a[i]`` and ``b[i]``. With ``K`` of ``N`` pairs kept, the logarithm
    is ``log K - log N``. More weight on a pair changes it at the rate ``1/K - 1/N`` if the pair is
    kept, and ``-1/N`` if not. An image's influence is the sum over its pairs.
    """
    by_pair = pair_is_kept / pair_is_kept.sum() - 1 / len(pair_is_kept)
    return np.bincount(a, by_pair, images) + np.bincount(b, by_pair, images)


def tested_rows(ratios: Sequence[ErrorRatio], settings: CurveSettings, margin: float) -> list[Row]:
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


def _test_columns(ratios: list[ErrorRatio], settings: CurveSettings, margin: float) -> list[Row]:
    """Returns the interval, p-value and verdict of each ratio, all of which can be tested."""
    if not ratios:
        return []
    log_ratios = np.log([ratio.tested_ratio for ratio in ratios])
    influence = np.array([ratio.influence for ratio in ratios])  # [ratios, people]
    draws = resampling.bootstrap(
        lambda weights: log_ratios + influence @ (weights - 1),
        np.arange(influence.shape[1]),
        settings.resamples,
        settings.seed,
    )
    # This tests all the log ratios against 0 at once, and gives their intervals and p-values.
    claims = Claims.from_resamples(log_ratios, draws.reshape(-1, len(ratios)))
    low = np.exp(claims.low) * [ratio.row["value"] > 0 for ratio in ratios]
    high = np.exp(claims.high)
    verdict = verdicts(claims.p_value, low, high, (1 / margin, margin))
    return [
        {"low": low[i], "high": high[i], "p_value": claims.p_value[i], "verdict": verdict[i]}
        for i in range(len(ratios))
    ]
