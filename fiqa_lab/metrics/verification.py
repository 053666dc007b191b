"""Thresholds and the plain figures of a recogniser. A pair is accepted above the threshold."""

from dataclasses import dataclass

import numpy as np

from fiqa_lab.metrics.comparisons import BLOCK, Comparisons

ROUNDING = 1e-7  # so that 0.29 x 100 counts as 29


@dataclass(frozen=True)
class Operating:
    """How the threshold is set: by a target FMR or, if given, by a starting FNMR."""

    fmr: float = 1e-3
    starting_fnmr: float | None = None

    def threshold(self, comparisons: Comparisons, weights: np.ndarray | None = None) -> float:
        """``weights`` says how many times each image counts, as in a resample."""
        if self.starting_fnmr is not None:
            mated = comparisons.mated
            counts = np.ones(len(mated)) if weights is None else weights[mated.a]
            return quantile_threshold(mated.similarity, counts, self.starting_fnmr)
        total = float(comparisons.non_mated)
        if weights is not None and total:
            total *= comparisons.non_mated_weights(weights, *comparisons.sample).mean()
        return strict_thresholds(comparisons, self.fmr, np.array([total]), weights)[0]


def quantile_threshold(mated: np.ndarray, counts: np.ndarray, fnmr: float) -> float:
    """dasec's interpolated quantile of sorted similarities, a hair lower: it accepts equality."""
    ends = counts.cumsum()
    if not len(ends) or not ends[-1]:
        return np.nan
    position = fnmr * (ends[-1] - 1)
    low, high = mated[np.searchsorted(ends, [np.floor(position), np.ceil(position)], "right")]
    return np.nextafter(float(low) + (float(high) - float(low)) * (position % 1), -np.inf)


def strict_thresholds(
    comparisons: Comparisons,
    fmr: float,
    totals: np.ndarray,
    weights: np.ndarray | None = None,
    level: np.ndarray | None = None,
    cuts: np.ndarray | None = None,
) -> np.ndarray:
    """The lowest thresholds whose FMR stays within the target.

    There is one for each of ``totals``, the number of non-mated pairs that remain when the
    images whose ``level`` is below the matching entry of the rising ``cuts`` have left.
    """
    allowed = np.floor(totals * fmr + ROUNDING)
    found = np.full(len(totals), np.nan)
    depth, todo = int(2 * fmr * comparisons.non_mated) + 64, list(np.flatnonzero(totals > 0))
    while todo:
        top = comparisons.hardest[:depth]
        count = (
            np.ones(len(top))
            if weights is None
            else comparisons.non_mated_weights(weights, top.a, top.b)
        )
        worse = None if level is None else np.minimum(level[top.a], level[top.b])
        while todo:
            k = todo[0]
            running = (count if cuts is None else count * (worse >= cuts[k])).cumsum()
            index = running.searchsorted(allowed[k], "right")
            if index == len(top):
                break
            found[todo.pop(0)] = top.similarity[index]
        if depth >= len(comparisons.hardest):
            break
        depth *= 3
    return found


def true_accept_rate(comparisons: Comparisons, far: float) -> float:
    """Undefined where the list is too short to hold one false accept at that rate."""
    if comparisons.non_mated * far + ROUNDING < 1:
        return np.nan
    return 1 - comparisons.rates(Operating(far).threshold(comparisons))[1]


def fold_accuracy(similarity: np.ndarray, mated: np.ndarray, fold: np.ndarray) -> float:
    """LFW's protocol: each fold at the threshold that is best on the others. NaN is a rejection."""
    similarity = np.where(np.isnan(similarity), -9, similarity)  # below any cosine
    folds, accuracies = np.unique(fold), []
    if len(folds) < 2:
        return np.nan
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
    """The share of probes whose nearest gallery image is theirs. A failed probe is a miss."""
    gallery = gallery & np.isfinite(unit).all(1)
    rows, hits = np.flatnonzero(probes), 0
    if not (len(rows) and gallery.any()):
        return np.nan
    for part in np.array_split(rows, 1 + len(rows) * gallery.sum() // BLOCK):
        similarity = unit[part] @ unit[gallery].T
        right = person[gallery][similarity.argmax(1)] == person[part]
        hits += int(np.sum(right & np.isfinite(similarity[:, 0])))
    return hits / len(rows)
