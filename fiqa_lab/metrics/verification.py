"""Thresholds and the plain figures of a recogniser. A pair is accepted above the threshold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fiqa_lab.metrics.comparisons import BLOCK, Comparisons, Pairs

ROUNDING = 1e-7  # so that 0.29 x 100 counts as 29
RUN = 64  # pairs that _first_excess adds up at once
#: The least share of each fold that each kind of pair must be, for an accuracy.
LEAST_SHARE_OF_FOLD = 0.2


def pairs_to_resolve(fmr: float) -> int:
    """The fewest non-mated pairs that can set a threshold for this FMR, or measure one near it.

    A threshold at the highest of n similarities has, on average, an FMR of 1 / (n + 1) on new
    pairs. With fewer pairs than this, that is twice the target or more.
    """
    return int(np.ceil(1 / (2 * fmr) - ROUNDING))


@dataclass(frozen=True)
class OperatingPoint:
    """How the threshold is set: by a target FMR or, if given, by a starting FNMR."""

    fmr: float = 1e-3
    starting_fnmr: float | None = None

    def threshold(self, comparisons: Comparisons, weights: np.ndarray | None = None) -> float:
        """``weights`` says how many times each image counts, as in a resample."""
        if self.starting_fnmr is not None:
            return quantile_threshold(comparisons, self.starting_fnmr, weights)
        total = float(comparisons.non_mated)
        if weights is not None and total:
            total *= comparisons.non_mated_weights(weights, *comparisons.sample).mean()
        return strict_thresholds(comparisons, self.fmr, np.array([total]), weights)[0]


def quantile_threshold(comparisons: Comparisons, fnmr: float, weights: np.ndarray | None) -> float:
    """dasec's interpolated quantile of mated similarities, a hair lower: it accepts equality."""
    mated = comparisons.mated
    weights = np.ones(len(comparisons.person)) if weights is None else weights
    if not (total := (weights * comparisons.mated_per_image).sum()):
        return np.nan
    position = fnmr * (total - 1)
    for depth in _deepening(fnmr * len(mated), len(mated)):
        if (ends := weights.take(mated.a[:depth]).cumsum())[-1] > np.ceil(position):
            break
    around = ends.searchsorted([np.floor(position), np.ceil(position)], "right")
    low, high = mated.similarity[around].astype(float)
    return np.nextafter(low + (high - low) * (position % 1), -np.inf)


def _deepening(expected: float, length: int) -> Iterator[int]:
    """Ever longer heads of a sorted list, since a threshold usually lies near its start."""
    depth = int(2 * expected) + 64
    while depth < length:
        yield depth
        depth *= 3
    yield length


def strict_thresholds(
    comparisons: Comparisons,
    fmr: float,
    totals: np.ndarray,
    weights: np.ndarray | None = None,
    last_step: Callable[[Pairs], np.ndarray] | None = None,
) -> np.ndarray:
    """The lowest thresholds whose FMR stays within the target, as pairs leave step by step.

    A threshold is undefined where too few pairs remain to resolve the target. A resample is exempt:
    it only shows how far a threshold that is defined could move.

    Args:
        totals: The number of non-mated pairs that remain at each step.
        last_step: Gives the last step, from 0, at which each pair remains.
    """
    # Damped weights can add up to just the count allowed, and rounding must not decide then.
    allowed, found = np.floor(totals * fmr + ROUNDING) + ROUNDING, np.full(len(totals), np.nan)
    for depth in _deepening(fmr * comparisons.non_mated, len(comparisons.hardest)):
        top = comparisons.hardest[:depth]
        count = (
            np.ones(depth)
            if weights is None
            else comparisons.non_mated_weights(weights, top.a, top.b)
        )
        if last_step is None:
            index = count.cumsum().searchsorted(allowed, "right")
        else:
            index = _first_excess(count, last_step(top), allowed)
        reached = (index < depth) & (totals > 0)
        found[reached] = top.similarity[index[reached]]
        if (reached == (totals > 0)).all():
            break
    if weights is None:
        found[totals < pairs_to_resolve(fmr)] = np.nan
    return found


def _first_excess(count: np.ndarray, last: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each step k, where the running sum of ``count[last >= k]`` first exceeds ``allowed[k]``.

    Sums over runs of pairs find the right run, and only that one is added up pair by pair.
    """
    steps, runs = np.arange(len(allowed)), len(count) // RUN + 1
    filling = np.zeros(runs * RUN - len(count), int)
    count, last = (np.concatenate([x, filling]).reshape(runs, RUN) for x in (count, last))
    cell = last + len(steps) * np.arange(1, runs + 1)[:, None]
    sums = np.bincount(cell.ravel(), count.ravel(), (runs + 1) * len(steps)).reshape(runs + 1, -1)
    before = sums[:-1, ::-1].cumsum(1)[:, ::-1].cumsum(0)
    run = (before[1:] <= allowed).sum(0)
    running = (count[run] * (last[run] >= steps[:, None])).cumsum(1)
    return run * RUN + (running <= (allowed - before[run, steps])[:, None]).sum(1)


def true_accept_rate(comparisons: Comparisons, far: float) -> float:
    """Undefined where the list is too short to hold one false accept at that rate."""
    if comparisons.non_mated * far + ROUNDING < 1:
        return np.nan
    return 1 - comparisons.rates(OperatingPoint(far).threshold(comparisons))[1]


def folds_are_balanced(mated: np.ndarray, fold: np.ndarray) -> bool:
    """Whether there are several folds, each with a fair share of both kinds of pairs.

    On a lopsided list, giving every pair the same answer would have a high accuracy.
    """
    _, number, sizes = np.unique(fold, return_inverse=True, return_counts=True)
    mates = np.bincount(number, mated)
    rarer = np.minimum(mates, sizes - mates)
    return len(sizes) > 1 and bool(np.all(rarer / sizes >= LEAST_SHARE_OF_FOLD))


def fold_accuracy(similarity: np.ndarray, mated: np.ndarray, fold: np.ndarray) -> float:
    """LFW's protocol: each fold at the threshold that is best on the others. NaN is a rejection.

    It is undefined unless ``folds_are_balanced``.
    """
    if not folds_are_balanced(mated, fold):
        return np.nan
    similarity = np.where(np.isnan(similarity), -9, similarity)  # below any cosine
    folds, accuracies = np.unique(fold), []
    for held_out in (fold == k for k in folds):
        values, rank = np.unique(similarity[~held_out], return_inverse=True)
        gain = np.bincount(rank, np.where(mated[~held_out], -1, 1)).cumsum()
        best = gain.argmax()
        threshold = max(values[best : best + 2].mean(), -2)
        accuracies.append(np.mean((similarity[held_out] > threshold) == mated[held_out]))
    return float(np.mean(accuracies))


def rank_one(
    unit: np.ndarray, person: np.ndarray, gallery: np.ndarray, probes: np.ndarray
) -> float:
    """The share of probes whose nearest gallery image is theirs. A failed probe is a miss.

    Probes of people who are not in the gallery are left out. A gallery needs two people, since
    with one no probe could miss.
    """
    rows, hits = np.flatnonzero(probes & np.isin(person, person[gallery])), 0
    gallery = gallery & np.isfinite(unit).all(1)
    if not len(rows) or len(np.unique(person[gallery])) < 2:
        return np.nan
    for part in np.array_split(rows, 1 + len(rows) * gallery.sum() // BLOCK):
        similarity = unit[part] @ unit[gallery].T
        right = person[gallery][similarity.argmax(1)] == person[part]
        hits += int(np.sum(right & np.isfinite(similarity[:, 0])))
    return hits / len(rows)
