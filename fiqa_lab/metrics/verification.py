"""Match thresholds, and the usual measures of a face recogniser's accuracy.

A recogniser gives each pair of images a *similarity*, and accepts the pair as one person if that
lies above the *match threshold*. A pair is *mated* if it really shows one person. The FMR (false
match rate) is the share of non-mated pairs accepted, and the FNMR (false non-match rate) is the
share of mated pairs rejected.

Confidence intervals come from *bootstrap resamples*, which draw the people at random, with
replacement. In a resample, an image's *weight* is the number of times that its person was drawn. A
pair's weight, which follows from its images', says how many times the pair counts.

To measure a quality method, the lowest-quality images are discarded in *steps*, numbered from 0.
``thresholds_for_fmr`` can set the match threshold again at each step.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fiqa_lab.metrics.comparisons import SIMILARITIES_PER_BLOCK, Comparisons, Pairs

#: A tolerance for counts computed in floating point, so that 0.29 * 100 counts as 29.
ROUNDING = 1e-7
#: How many pairs ``_first_excess`` adds up at once.
CHUNK_SIZE = 64
#: ``fold_accuracy`` needs mated and non-mated pairs each to make up at least this share of a fold.
MIN_SHARE_OF_FOLD = 0.2
#: ``fold_accuracy`` gives this similarity to a pair that could not be compared.
FAILED_SIMILARITY = -9
#: ``fold_accuracy`` sets no threshold below this. It lies above ``FAILED_SIMILARITY``, so that such
#: a pair is always rejected, and below any cosine, so that all other pairs can be accepted.
LOWEST_THRESHOLD = -2


def pairs_to_resolve(fmr: float) -> int:
    """Returns the fewest non-mated pairs that can set a match threshold for this FMR.

    The strictest threshold that ``n`` pairs can give is the highest of their similarities. A new
    non-mated pair is accepted if it is the most similar of all ``n + 1``, which has a chance of
    ``1 / (n + 1)``. So 99 pairs cannot give an FMR below about 0.01, whatever the target.

    We tolerate an FMR of up to about twice the target, which needs ``n = 1 / (2 * fmr)``. The same
    minimum applies to measuring an FMR as low as ``fmr``.

    Example:
        >>> pairs_to_resolve(1e-3)
        500
    """
    return int(np.ceil(1 / (2 * fmr) - ROUNDING))


@dataclass(frozen=True)
class OperatingPoint:
    """The rule that sets the match threshold.

    Attributes:
        fmr: The target FMR. The threshold is the lowest one whose FMR does not exceed it.
        starting_fnmr: If given, the threshold is set instead to give this FNMR before any image
            is discarded.
    """

    fmr: float = 1e-3
    starting_fnmr: float | None = None

    def threshold(self, comparisons: Comparisons, weights: np.ndarray | None = None) -> float:
        """Returns the match threshold for the comparisons, or NaN if they have too few pairs.

        Args:
            comparisons: The compared pairs.
            weights: How many times each image counts, as in a bootstrap resample, ``[images]``.
        """
        if self.starting_fnmr is not None:
            return threshold_for_fnmr(comparisons, self.starting_fnmr, weights)
        # ``total`` is the number of non-mated pairs or, in a resample, the sum of their weights.
        # For speed, their mean weight is estimated from a random sample of them.
        total = float(comparisons.non_mated_count)
        if weights is not None and total:
            total *= comparisons.non_mated_weights(weights, *comparisons.non_mated_sample).mean()
        return thresholds_for_fmr(comparisons, self.fmr, np.array([total]), weights)[0]


def threshold_for_fnmr(comparisons: Comparisons, fnmr: float, weights: np.ndarray | None) -> float:
    """Returns the match threshold that rejects the share ``fnmr`` of the mated pairs.

    This is the ``fnmr`` quantile of their similarities, interpolated between two neighbours. The
    result is NaN if there is no mated pair.

    The aim is to accept the same pairs as the published code for the quality standard ISO/IEC
    29794-1 (by dasec, a biometrics research group). That code accepts a pair that lies exactly at
    the threshold, whereas ours rejects it. So we return the next float below the quantile.

    Args:
        comparisons: The compared pairs.
        fnmr: The target FNMR.
        weights: How many times each image counts, ``[images]``, or ``None`` for once.
    """
    # The pairs are sorted by rising similarity. Each has the weight of its first image, ``a``.
    mated = comparisons.mated
    if weights is None:
        weights = np.ones(len(comparisons.person))
    total = (weights * comparisons.mated_per_image).sum()
    if not total:
        return np.nan
    # The quantile's index in the sorted pairs, if each pair were repeated as often as its weight.
    position = fnmr * (total - 1)
    # For speed, add up the weights of only as many pairs as it takes to get past that position.
    for length in _growing_lengths(fnmr * len(mated), len(mated)):
        running_weight = weights.take(mated.a[:length]).cumsum()
        if running_weight[-1] > np.ceil(position):
            break
    # Find the pairs at the whole positions just below and above it. With the weights 2, 0 and 3,
    # ``running_weight`` is 2, 2, 5: positions 0 and 1 are pair 0, and positions 2 to 4 are pair 2.
    neighbours = running_weight.searchsorted([np.floor(position), np.ceil(position)], "right")
    low, high = mated.similarity[neighbours].astype(float)
    return np.nextafter(low + (high - low) * (position % 1), -np.inf)


def _growing_lengths(expected: float, full_length: int) -> Iterator[int]:
    """Yields how many items of a sorted list to search: a few at first, then more, and last all.

    The caller stops once it finds its threshold, which usually lies near the index ``expected``.
    For instance, ``expected=100`` and ``full_length=2000`` give 264, 792 and 2000.
    """
    length = int(2 * expected) + 64  # a generous first guess, which affects only the speed
    while length < full_length:
        yield length
        length *= 3
    yield full_length


def thresholds_for_fmr(
    comparisons: Comparisons,
    fmr: float,
    totals: np.ndarray,
    weights: np.ndarray | None = None,
    last_step: Callable[[Pairs], np.ndarray] | None = None,
) -> np.ndarray:
    """Returns the lowest match threshold whose FMR is at most ``fmr``, at each step of discarding.

    With 10,000 non-mated pairs and a target of 0.001, ten false matches are allowed. The threshold
    is then the similarity of the eleventh most similar pair, since only pairs above it are
    accepted.

    Args:
        comparisons: The compared pairs.
        fmr: The target FMR.
        totals: The number, or the total weight, of the non-mated pairs left at each step.
        weights: How many times each image counts in a bootstrap resample, ``[images]``.
        last_step: A function that says how long each of the given non-mated pairs is kept. It
            returns 2 for a pair that is there at steps 0, 1 and 2, and gone from step 3. Without
            it, no pair is ever discarded.

    Returns:
        One threshold for each step. It is NaN where fewer pairs are left than ``pairs_to_resolve``
        asks for. That minimum is waived if ``weights`` is given, since a resample only shows how
        much the real data's threshold would vary.
    """
    # The number of false matches that each step allows, rounded down. ROUNDING is added twice
    # against floating-point error: first so that 9.9999999999 gives 10, and then so that weights
    # that add up to 10.0000000001 do not exceed that 10.
    allowed_false_matches = np.floor(totals * fmr + ROUNDING) + ROUNDING
    thresholds = np.full(len(totals), np.nan)
    # For speed, search only the most similar pairs, and take more if a step still has no threshold.
    for length in _growing_lengths(
        fmr * comparisons.non_mated_count, len(comparisons.top_non_mated)
    ):
        most_similar = comparisons.top_non_mated[:length]
        if weights is None:
            pair_weights = np.ones(length)
        else:
            pair_weights = comparisons.non_mated_weights(weights, most_similar.a, most_similar.b)
        # The threshold is the similarity of the first pair that would be one false match too many.
        if last_step is None:
            index = pair_weights.cumsum().searchsorted(allowed_false_matches, "right")
        else:
            index = _first_excess(pair_weights, last_step(most_similar), allowed_false_matches)
        is_found = (index < length) & (totals > 0)
        thresholds[is_found] = most_similar.similarity[index[is_found]]
        if (is_found == (totals > 0)).all():
            break
    if weights is None:
        thresholds[totals < pairs_to_resolve(fmr)] = np.nan
    return thresholds


def _first_excess(weight: np.ndarray, last_step: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Returns, for each step, the index of the pair that would be one false match too many.

    The pairs come most similar first. At step ``k``, those with ``last_step >= k`` are left. Their
    weights are added up in order, until the sum exceeds ``allowed[k]``. If it never does, the index
    lies past the last pair.

    For speed, the pairs are cut into chunks. The chunks' totals show in which chunk the limit is
    passed, and only that chunk is added up pair by pair.
    """
    steps = np.arange(len(allowed))
    chunk_count = len(weight) // CHUNK_SIZE + 1
    padding = np.zeros(chunk_count * CHUNK_SIZE - len(weight), int)
    weight = np.concatenate([weight, padding]).reshape(chunk_count, CHUNK_SIZE)
    last_step = np.concatenate([last_step, padding]).reshape(chunk_count, CHUNK_SIZE)

    # sums[c + 1, k] is the weight of the pairs in chunk c whose last step is k. Row 0 stays 0,
    # because no weight comes before chunk 0. ``bincount`` fills only a flat array, so ``bins``
    # gives each pair's place as row * (number of steps) + column, [chunks, CHUNK_SIZE].
    bins = last_step + len(steps) * np.arange(1, chunk_count + 1)[:, None]
    sums = np.bincount(bins.ravel(), weight.ravel(), (chunk_count + 1) * len(steps))
    sums = sums.reshape(chunk_count + 1, -1)
    # left[c + 1, k] is the weight of the pairs in chunk c whose last step is k or later. So each
    # row is summed from the right: reversed, accumulated, and reversed again. The last chunk's row
    # is dropped, because that chunk comes before no other.
    left = sums[:-1, ::-1].cumsum(1)[:, ::-1]
    # before[c, k] is the weight of the pairs in the chunks before c that are left at step k.
    before = left.cumsum(0)

    # For each step: the chunk in which the limit is passed, and then the position within it.
    chunk = (before[1:] <= allowed).sum(0)
    running_sum = (weight[chunk] * (last_step[chunk] >= steps[:, None])).cumsum(1)
    still_allowed = allowed - before[chunk, steps]
    return chunk * CHUNK_SIZE + (running_sum <= still_allowed[:, None]).sum(1)


def true_accept_rate(comparisons: Comparisons, far: float) -> float:
    """Returns the share of mated pairs accepted (TAR) at a target false accept rate (FAR).

    These are other names for ``1 - FNMR`` and the FMR. The result is NaN if there are too few
    non-mated pairs to hold one false accept at that rate.
    """
    if comparisons.non_mated_count * far + ROUNDING < 1:
        return np.nan
    _, fnmr = comparisons.rates(OperatingPoint(far).threshold(comparisons))
    return 1 - fnmr


def _folds_are_balanced(mated: np.ndarray, fold: np.ndarray) -> bool:
    """Returns whether there are several folds, each with enough mated and non-mated pairs."""
    _, fold_index, sizes = np.unique(fold, return_inverse=True, return_counts=True)
    mated_counts = np.bincount(fold_index, mated)
    rarer_counts = np.minimum(mated_counts, sizes - mated_counts)
    return len(sizes) > 1 and bool(np.all(rarer_counts / sizes >= MIN_SHARE_OF_FOLD))


def fold_accuracy(similarity: np.ndarray, mated: np.ndarray, fold: np.ndarray) -> float:
    """Returns the cross-validated accuracy of telling mated pairs from non-mated ones.

    The pairs are divided into parts called *folds*. Each fold is classified with the match
    threshold that is most accurate on the other folds, and the folds' accuracies are averaged. This
    is the usual measure on the LFW data set.

    Args:
        similarity: Each pair's cosine similarity, ``[pairs]``. A pair with NaN is rejected.
        mated: Marks the mated pairs, ``[pairs]``.
        fold: Each pair's fold, ``[pairs]``.

    Returns:
        The accuracy, from 0 to 1. It is NaN with fewer than two folds, or if mated or non-mated
        pairs are under ``MIN_SHARE_OF_FOLD`` of any fold. If nearly all pairs were of one kind,
        giving them all the same answer would look accurate.

    Example:
        >>> similarity = np.array([0.9, 0.1, 0.8, 0.6])
        >>> mated = np.array([True, False, True, False])
        >>> fold_accuracy(similarity, mated, fold=np.array([1, 1, 2, 2]))
        0.75
    """
    if not _folds_are_balanced(mated, fold):
        return np.nan
    similarity = np.where(np.isnan(similarity), FAILED_SIMILARITY, similarity)
    accuracies = []
    for fold_number in np.unique(fold):
        held_out = fold == fold_number
        values, rank = np.unique(similarity[~held_out], return_inverse=True)
        # gain[i] is how many more answers are right if all pairs up to values[i] are rejected than
        # if none is. Each rejected non-mated pair adds one, and each rejected mated pair costs one.
        gain = np.bincount(rank, np.where(mated[~held_out], -1, 1)).cumsum()
        best = gain.argmax()
        # The threshold lies midway between the best similarity to reject and the next higher one.
        threshold = max(values[best : best + 2].mean(), LOWEST_THRESHOLD)
        accuracies.append(np.mean((similarity[held_out] > threshold) == mated[held_out]))
    return float(np.mean(accuracies))


def rank_one(
    unit: np.ndarray, person: np.ndarray, gallery: np.ndarray, probes: np.ndarray
) -> float:
    """Returns the share of query images whose most similar gallery image shows the same person.

    The *gallery* is a set of images of known people, in which each query image is looked up. A
    query for which the recogniser gave no embedding (its vector for a face) is a miss. Queries of
    people who are not in the gallery are left out. The result is NaN if the gallery has fewer than
    two people, since no query could then pick the wrong one.

    Args:
        unit: Unit-length embeddings, ``[images, dimensions]``. A missing one is a row of NaN.
        person: The number of each image's person, ``[images]``.
        gallery: Marks the gallery's images, ``[images]``.
        probes: Marks the query images, which face recognition calls probes, ``[images]``.
    """
    queries = np.flatnonzero(probes & np.isin(person, person[gallery]))
    gallery = gallery & np.isfinite(unit).all(1)
    if not len(queries) or len(np.unique(person[gallery])) < 2:
        return np.nan
    hits = 0
    block_count = 1 + len(queries) * gallery.sum() // SIMILARITIES_PER_BLOCK
    for block in np.array_split(queries, block_count):
        similarity = unit[block] @ unit[gallery].T
        is_right = person[gallery][similarity.argmax(1)] == person[block]
        has_embedding = np.isfinite(similarity[:, 0])
        hits += int(np.sum(is_right & has_embedding))
    return hits / len(queries)
