"""Quality thresholds that meet a target, and what can be said of them for new people.

An image is accepted when its score is at least the threshold. One without a score never is.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.verification import ROUNDING

#: Of the upper bound. Trying many thresholds, and new people's own luck, leave nine times in ten.
CONFIDENCE = 0.975
MOST_DISCARD = 0.9


def discard_threshold(quality: np.ndarray, share: float) -> float:
    """The highest score that rejects at most ``share`` of all images, or else the lowest score."""
    scores = np.sort(quality[np.isfinite(quality)])
    if not len(scores):
        return np.nan
    allowed = int(share * len(quality) + ROUNDING) - (len(quality) - len(scores))
    return float(scores[np.clip(allowed, 0, len(scores) - 1)])


def candidate_thresholds(quality: np.ndarray) -> np.ndarray:
    """Rising scores, a quarter of a percent of the scored images apart."""
    shares = np.linspace(0, MOST_DISCARD, round(400 * MOST_DISCARD) + 1)
    return np.unique(np.quantile(quality[np.isfinite(quality)], shares, method="lower"))


@dataclass
class Errors:
    """Mated pairs at one match threshold. One person's errors come in clusters.

    Attributes:
        person: Whose pair each is.
        wrong: Marks the false non-matches.
        close: Marks the pairs within one standard error of the match threshold.
        spoilt: How many pairs one bad image is in, typically.
        known: False if the match threshold is undefined, and with it every rate.
    """

    person: np.ndarray
    wrong: np.ndarray
    close: np.ndarray
    spoilt: float
    known: bool = True

    @classmethod
    def of(cls, comparisons: Comparisons, threshold: float, doubt: float = 0) -> "Errors":
        mated, margin = comparisons.mated, comparisons.mated.similarity - np.float64(threshold)
        pairs_of = np.bincount(np.r_[mated.a, mated.b])
        spoilt = float(pairs_of @ pairs_of) / max(1, int(pairs_of.sum()))
        person, known = comparisons.person[mated.a], not np.isnan(threshold)
        return cls(person, margin <= 0, np.abs(margin) < doubt, max(1, spoilt), known)

    def moments(self, kept: np.ndarray, people: int) -> np.ndarray:
        """What ``rate`` needs of each person's ``kept`` pairs, [6, people]. They add up."""
        n, e, close = (
            np.bincount(self.person, marks, people)
            for marks in (kept, kept & self.wrong, kept & self.close)
        )
        return np.array([n, e, e * e, e * n, n * n, close])

    def rate(self, sums: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The FNMR, and its lower and upper bound at a one-sided ``level``, from summed moments.

        The count of errors is taken as gamma-distributed, with the variance that people show. As
        in Fay and Feuer's interval, the upper bound allows for one more cluster than was seen.
        """
        n, e, ee, en, nn, close = sums if self.known else np.full_like(sums, np.nan)
        with np.errstate(all="ignore"):
            fnmr = e / n
            variance = np.maximum(ee - 2 * fnmr * en + fnmr**2 * nn, e * (1 - fnmr))
            cluster = (variance + self.spoilt**2) / (e + self.spoilt)
            variance = variance + (close / 2) ** 2
            low = stats.gamma.ppf(1 - level, e**2 / variance, scale=variance / e)
            mean, variance = e + cluster, variance + cluster**2
            high = stats.gamma.ppf(level, mean**2 / variance, scale=variance / mean)
            return fnmr, np.nan_to_num(low) / n, np.minimum(high / n, 1)


def fnmr_bounds(
    errors: Errors, worse: np.ndarray, thresholds: np.ndarray, fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Upper bounds on the FNMR at each threshold: from everyone, and without each fold.

    ``worse`` is each pair's lower score, and ``fold`` each person's fold.
    """
    within = np.eye(fold.max() + 1)[fold]
    sums = np.stack([errors.moments(worse >= t, len(fold)) @ within for t in thresholds], axis=-1)
    total = sums.sum(1, keepdims=True)
    bounds = errors.rate(np.concatenate([total, total - sums], axis=1), CONFIDENCE)[2]
    bounds = np.nan_to_num(bounds, nan=1)
    return bounds[0], bounds[1:]


def first_within(bounds: np.ndarray, target: float) -> int:
    """The place of the first bound that meets the target, or else of the lowest."""
    return int(np.maximum(bounds, target).argmin())


def runs_backwards(quality: np.ndarray, similarity: np.ndarray, person: np.ndarray) -> bool:
    """Whether mated pairs of higher quality are clearly less alike: worse than chance.

    It is a one-sided t-test at 0.5% of the rank correlation, with people as the units.
    """
    scored = np.isfinite(quality)
    people, who = np.unique(person[scored], return_inverse=True)
    if len(people) < 3:
        return False
    x, y = (stats.rankdata(v[scored]) - (len(who) + 1) / 2 for v in (quality, similarity))
    shares = np.bincount(who, x * y)
    limit = stats.t.ppf(0.005, len(people) - 1) * shares.std(ddof=1) / np.sqrt(len(people))
    return bool(shares.mean() < limit)
