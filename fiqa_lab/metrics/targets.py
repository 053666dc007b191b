"""Chooses a quality threshold that meets a target, and bounds its error rate on new people.

Two different thresholds appear here:

- The *quality threshold* applies to images. An image is accepted if its quality score is at least
  this threshold. An image without a score (NaN) never is.
- The *match threshold* applies to pairs of images. A face recognition network gives each pair a
  similarity, and the pair *matches* if that is above this threshold.

A pair is *mated* if both images show one person. A mated pair that does not match is an *error*, or
*false non-match*. The FNMR (false non-match rate) is the share of errors among the mated pairs
whose images are both accepted. So a pair's quality is the lower of its two images' scores.

The target is either a share of images to discard, or an FNMR.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.verification import ROUNDING

#: The one-sided confidence level of the FNMR's upper bound. Even so, a threshold chosen by that
#: bound meets its target on new people only about nine times in ten. That is because many
#: thresholds are tried, so one may pass by luck. Also, the new people's FNMR varies by chance.
CONFIDENCE = 0.975
#: The largest share of the scored images that a candidate threshold discards.
MAX_DISCARD = 0.9
#: Each candidate threshold discards a further 1 / 400 (0.25%) of the scored images.
CANDIDATES_PER_WHOLE = 400
#: The one-sided significance level of the test in ``is_worse_than_chance``.
WORSE_THAN_CHANCE_LEVEL = 0.005
#: With fewer people than this, that test is not made.
MIN_PEOPLE_FOR_CORRELATION = 3


def discard_threshold(quality: np.ndarray, share: float) -> float:
    """Returns the highest score that, as a quality threshold, rejects at most ``share`` of images.

    Images without a score count as rejected. If they alone exceed the share, the result is the
    lowest score. If no image has a score, it is NaN.

    Example:
        >>> discard_threshold(np.array([0.1, 0.2, 0.3, 0.4, np.nan]), share=0.4)
        0.2
    """
    scores = np.sort(quality[np.isfinite(quality)])
    if not len(scores):
        return np.nan
    unscored = len(quality) - len(scores)
    # ROUNDING is a tiny number. It keeps int() from turning 0.29 * 100 = 28.999... into 28.
    scores_to_reject = int(share * len(quality) + ROUNDING) - unscored
    return float(scores[np.clip(scores_to_reject, 0, len(scores) - 1)])


def nearest_threshold(quality: np.ndarray, share: float) -> float:
    """Returns the quality threshold that comes nearest to rejecting ``share`` of the images.

    This is ``discard_threshold``, unless tied scores make that fall short of the share, perhaps so
    far that it rejects nothing. The choice is then among the thresholds that reject some images but
    not all, if there are any. Of two that are equally near, it is the lower.

    Example:
        >>> nearest_threshold(np.array([1.0, 1, 1, 2, 2, 2, 3, 3, 4, 5]), share=0.1)
        2.0
    """
    scores, counts = np.unique(quality[np.isfinite(quality)], return_counts=True)
    # How many images each score rejects as a threshold, including the images without a score.
    rejected = len(quality) - counts[::-1].cumsum()[::-1]
    wanted = share * len(quality)
    is_useful = rejected > 0
    if int(wanted + ROUNDING) in rejected or not is_useful.any():
        return discard_threshold(quality, share)
    distance = abs(rejected[is_useful] - wanted)
    return float(scores[is_useful][np.argmax(distance <= distance.min() + ROUNDING)])


def candidate_thresholds(quality: np.ndarray) -> np.ndarray:
    """Returns the quality thresholds to try: the scores' quantiles at 0%, 0.25%, ... up to 90%."""
    shares = np.linspace(0, MAX_DISCARD, round(CANDIDATES_PER_WHOLE * MAX_DISCARD) + 1)
    return np.unique(np.quantile(quality[np.isfinite(quality)], shares, method="lower"))


@dataclass
class MatedOutcomes:
    """Records which mated pairs are errors, and computes their FNMR with confidence bounds.

    Errors come in clusters, since one bad image fails in all of its pairs. So they are counted by
    person. To get an FNMR, call ``moments``, sum its result over the people of interest, and pass
    the sums to ``rate``.

    Attributes:
        person: For each pair, an integer that identifies its person, ``[pairs]``.
        is_error: Marks the false non-matches, ``[pairs]``.
        near_threshold: Marks the pairs whose similarity is within one standard error of the match
            threshold, ``[pairs]``. That threshold is only an estimate, so they could go either way.
        pairs_per_image: How many pairs an image is typically in. One bad image can cause that many
            errors.
        is_defined: False if the match threshold is NaN, which makes every rate NaN.
    """

    person: np.ndarray
    is_error: np.ndarray
    near_threshold: np.ndarray
    pairs_per_image: float
    is_defined: bool = True

    @classmethod
    def at_threshold(
        cls, comparisons: Comparisons, threshold: float, threshold_error: float = 0
    ) -> "MatedOutcomes":
        """Returns the outcomes of the mated pairs at a match threshold.

        Args:
            comparisons: The compared pairs, with their similarities.
            threshold: The match threshold.
            threshold_error: Its standard error, or 0 to take the threshold as exact.
        """
        mated = comparisons.mated
        margin = mated.similarity - np.float64(threshold)
        pair_counts = np.bincount(np.r_[mated.a, mated.b])  # how many pairs each image is in
        # Pick a pair at random, and one of its images. This is the expected count of that image.
        # An image is picked in proportion to its count, which gives sum(count ** 2) / sum(count).
        pairs_per_image = float(pair_counts @ pair_counts) / max(1, int(pair_counts.sum()))
        return cls(
            comparisons.person[mated.a],
            margin <= 0,
            np.abs(margin) < threshold_error,
            max(1, pairs_per_image),
            not np.isnan(threshold),
        )

    def moments(self, kept: np.ndarray, people: int) -> np.ndarray:
        """Returns each person's counts, from whose sums ``rate`` gets the FNMR and its variance.

        Args:
            kept: Marks the pairs that count, ``[pairs]``.
            people: The number of people.

        Returns:
            ``[6, people]``. With ``n`` pairs and ``e`` errors of a person, the rows are ``n``,
            ``e``, ``e * e``, ``e * n``, ``n * n``, and the pairs near the match threshold.
        """
        n = np.bincount(self.person, kept, people)
        e = np.bincount(self.person, kept & self.is_error, people)
        near = np.bincount(self.person, kept & self.near_threshold, people)
        return np.array([n, e, e * e, e * n, n * n, near])

    def rate(self, sums: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the FNMR, its lower confidence bound, and its upper confidence bound.

        Binomial bounds would be too narrow, because errors come in clusters. So the bounds are
        quantiles of a gamma distribution for the number of errors. (The method is Fay and Feuer's,
        from the statistics of disease rates.) The distribution is chosen as follows:

        1. Its mean is the number of errors that were seen.
        2. Its ``variance`` is ``sum((e - fnmr * n) ** 2)`` over people with ``n`` pairs and ``e``
           errors, plus a term for the uncertainty of the match threshold.
        3. For the upper bound, one more cluster of errors is added than was seen. So even a sample
           without any error gives a bound above 0.

        Args:
            sums: The result of ``moments``, summed over people, ``[6, ...]``.
            level: The confidence level of each one-sided bound, such as 0.975.
        """
        if not self.is_defined:
            sums = np.full_like(sums, np.nan)
        pairs, errors, sum_ee, sum_en, sum_nn, near = sums
        with np.errstate(all="ignore"):
            fnmr = errors / pairs
            between_people = sum_ee - 2 * fnmr * sum_en + fnmr**2 * sum_nn
            variance = np.maximum(between_people, errors * (1 - fnmr))  # at least the binomial's
            # variance / errors estimates how many errors come in one cluster, but is 0 / 0 if there
            # are none. So one more bad image is imagined, which fails in all of its k pairs. It
            # adds k ** 2 to the variance, and k to the errors.
            cluster_size = (variance + self.pairs_per_image**2) / (errors + self.pairs_per_image)
            # Moving the match threshold by one standard error flips about half of the near pairs.
            variance = variance + (near / 2) ** 2
            # A gamma distribution has shape = mean ** 2 / variance, and scale = variance / mean.
            low = stats.gamma.ppf(1 - level, errors**2 / variance, scale=variance / errors)

            high_mean = errors + cluster_size
            high_variance = variance + cluster_size**2
            shape = high_mean**2 / high_variance
            high = stats.gamma.ppf(level, shape, scale=high_variance / high_mean)
            return fnmr, np.nan_to_num(low) / pairs, np.minimum(high / pairs, 1)


def fnmr_bounds(
    errors: MatedOutcomes, pair_quality: np.ndarray, thresholds: np.ndarray, fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns upper confidence bounds on the FNMR of the pairs that each quality threshold keeps.

    For cross-validation, the people are divided into *folds*. Bounds are also computed without each
    fold, so that a threshold can be chosen by them and then tested on that fold.

    Args:
        errors: The outcomes of the mated pairs.
        pair_quality: The lower of each mated pair's two quality scores, ``[pairs]``.
        thresholds: The quality thresholds, ``[thresholds]``.
        fold: The number of each person's cross-validation fold, from 0, ``[people]``.

    Returns:
        The bounds from all people, ``[thresholds]``, and those with each fold left out in turn,
        ``[folds, thresholds]``. A bound that is undefined is given as 1.
    """
    # in_fold is one-hot, [people, folds], so multiplying by it sums over each fold's people.
    in_fold = np.eye(fold.max() + 1)[fold]
    by_threshold = [
        errors.moments(pair_quality >= threshold, len(fold)) @ in_fold for threshold in thresholds
    ]
    fold_sums = np.stack(by_threshold, axis=-1)  # [6, folds, thresholds]
    total = fold_sums.sum(1, keepdims=True)  # [6, 1, thresholds]
    without_each_fold = total - fold_sums  # [6, folds, thresholds]
    _, _, bounds = errors.rate(np.concatenate([total, without_each_fold], axis=1), CONFIDENCE)
    bounds = np.nan_to_num(bounds, nan=1)
    return bounds[0], bounds[1:]


def first_meeting_target(bounds: np.ndarray, target: float) -> int:
    """Returns the index of the first bound that is at most ``target``.

    If no bound is that low, it returns the index of the lowest bound.
    """
    # All bounds that meet the target tie at the target, and argmin takes the first of a tie.
    return int(np.maximum(bounds, target).argmin())


def is_worse_than_chance(quality: np.ndarray, similarity: np.ndarray, person: np.ndarray) -> bool:
    """Returns whether mated pairs of higher quality are significantly *less* similar.

    Such a scorer would discard the good images, and so is worse than chance. The pairs are ranked
    by quality and by similarity, and each ranking is centred on 0. The product of a pair's two
    ranks is then negative if one is high and the other low. The products are summed for each
    person, and a one-sided t-test asks whether the mean of those sums is below 0.

    Args:
        quality: Each mated pair's quality, or NaN to leave it out, ``[pairs]``.
        similarity: Each mated pair's similarity, ``[pairs]``.
        person: The number of each mated pair's person, ``[pairs]``.
    """
    scored = np.isfinite(quality)
    people, person_index = np.unique(person[scored], return_inverse=True)
    if len(people) < MIN_PEOPLE_FOR_CORRELATION:
        return False
    middle_rank = (len(person_index) + 1) / 2
    quality_rank = stats.rankdata(quality[scored]) - middle_rank
    similarity_rank = stats.rankdata(similarity[scored]) - middle_rank
    # For each person, the sum of the products over that person's pairs, [people].
    contributions = np.bincount(person_index, quality_rank * similarity_rank)
    critical_t = stats.t.ppf(WORSE_THAN_CHANCE_LEVEL, len(people) - 1)
    limit = critical_t * contributions.std(ddof=1) / np.sqrt(len(people))
    return bool(contributions.mean() < limit)
