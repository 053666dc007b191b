"""Error-versus-reject curves and their areas, under three named conventions.

A pair's quality is that of its worse image. Equal qualities always leave together, so no result
depends on the order of the pairs. An image without a score leaves first.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.sparse import csr_array

from fiqa_lab.metrics.comparisons import Comparisons, Pairs, from_here_on
from fiqa_lab.metrics.verification import ROUNDING, OperatingPoint, strict_thresholds

STEP = 0.05


@dataclass
class Curve:
    """FNMR against the discarded share, joined by steps or by straight lines.

    ``mated`` counts the mated pairs that are left at each point.
    """

    discard: np.ndarray
    fnmr: np.ndarray
    steps: bool
    mated: np.ndarray | None = None

    def step_at(self, discard: np.ndarray) -> np.ndarray:
        """The place of the last point at or before each share."""
        return self.discard.searchsorted(discard + ROUNDING**2, "right") - 1

    def at(self, discard: np.ndarray) -> np.ndarray:
        if self.steps:
            return self.fnmr[self.step_at(discard)]
        return np.interp(discard, self.discard, self.fnmr, right=np.nan)

    @cached_property
    def _strips(self) -> np.ndarray:
        """The area between each point and the next."""
        heights = self.fnmr[:-1] if self.steps else (self.fnmr[:-1] + self.fnmr[1:]) / 2
        return (self.discard[1:] - self.discard[:-1]) * heights

    def pauc(self, limit: float) -> float:
        last = self.discard.searchsorted(limit) - 1
        height = self.fnmr[last] if self.steps else (self.fnmr[last] + self.at(np.array(limit))) / 2
        return float(self._strips[:last].sum() + (limit - self.discard[last]) * height)

    def auc_n(self, limit: float) -> float:
        """1 is no help and lower is better. Undefined without an error to begin with."""
        return self.pauc(limit) / (self.fnmr[0] * limit) if self.fnmr[0] > 0 else np.nan


def best_pauc(fnmr0: float, limit: float) -> float:
    """The area under dasec's bound for a fixed threshold, the line ``fnmr0 - discard``."""
    return (fnmr0**2 - max(fnmr0 - limit, 0) ** 2) / 2


def quality_levels(quality: np.ndarray) -> np.ndarray:
    """Dense ranks, with the unscored lowest."""
    return np.unique(np.where(np.isnan(quality), -np.inf, quality), return_inverse=True)[1]


def cuts_at(left: np.ndarray, discard: np.ndarray) -> np.ndarray:
    """The highest levels at which at most ``discard`` has gone, given what is ``left`` at each."""
    return np.searchsorted(left[0] - left, discard * left[0] + ROUNDING, "right") - 1


def _from_cuts(counts: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """``from_here_on(counts)[cuts]``, without a running sum over every level."""
    between = np.add.reduceat(counts, cuts)
    between[:-1][cuts[:-1] == cuts[1:]] = 0  # reduceat gives an empty stretch its first element
    return from_here_on(between)


@cache
def _grid(upto: float, step: float) -> np.ndarray:
    return (np.arange(np.ceil(upto / step - ROUNDING) + 1) * step).round(10)


class Rejection:
    """One scorer's curves on one set of comparisons, as they are or under a resample's weights."""

    def __init__(self, comparisons: Comparisons, quality: np.ndarray) -> None:
        self.comparisons, mated = comparisons, comparisons.mated
        images = np.flatnonzero(comparisons.members)
        self.level = np.zeros(len(quality), np.int32)
        self.level[images] = quality_levels(quality[images])
        self.levels = int(self.level.max()) + 1
        self.worse = np.where(self.level[mated.a] <= self.level[mated.b], mated.a, mated.b)
        self.pair_level = self.level[self.worse]
        self.similarity = mated.similarity.astype(float)
        # Each turns the images' weights into a count per level.
        cells, shape = (self.level[images], images), (self.levels, len(quality))
        pairs = np.bincount(self.worse, minlength=len(quality))[images].astype(float)
        self._mated, self._images = (
            csr_array((n, cells), shape) for n in (pairs, np.ones(len(pairs)))
        )

    def curve(
        self,
        convention: str,
        operating: OperatingPoint,
        weights: np.ndarray | None = None,
        upto: float = 0.95,
        step: float = STEP,
    ) -> Curve:
        return self.curves([convention], operating, weights, upto, step)[convention]

    def curves(
        self,
        conventions: Collection[str],
        operating: OperatingPoint,
        weights: np.ndarray | None = None,
        upto: float = 0.95,
        step: float = STEP,
    ) -> dict[str, Curve]:
        """``weights`` counts each image; the two images of a mated pair must count alike."""
        counts = np.ones(len(self.level)) if weights is None else weights
        mated, found, threshold = self._mated @ counts, {}, None
        for name in set(conventions) - {"fixed"}:
            grid = _grid(upto, step)
            if operating.starting_fnmr is not None:  # there is no FMR to refit to
                found[name] = Curve(grid, np.full(len(grid), np.nan), steps=False)
                continue
            others = self._non_mated(weights)
            counted = mated + others if name == "refit" else self._images @ counts
            cuts = cuts_at(from_here_on(counted), grid)
            cuts[0] = 0  # so that the first threshold is also the fixed one
            thresholds = self._refit(operating.fmr, cuts, _from_cuts(others, cuts), weights)
            left, threshold = _from_cuts(mated, cuts), thresholds[0]
            defined = np.isfinite(thresholds) & (left > 0)
            errors = self._errors(np.where(defined, thresholds, -np.inf), cuts, counts)
            found[name] = Curve(grid, errors / np.where(defined, left, np.nan), False, left)
        if "fixed" in conventions:
            if threshold is None:
                threshold = operating.threshold(self.comparisons, weights)
            found["fixed"] = self._fixed(threshold, mated, counts)
        return {name: found[name] for name in conventions}

    def _refit(
        self, fmr: float, cuts: np.ndarray, totals: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        def last_step(pairs: Pairs) -> np.ndarray:
            worse = np.minimum(self.level.take(pairs.a), self.level.take(pairs.b))
            return cuts[1:].searchsorted(worse, "right")

        return strict_thresholds(self.comparisons, fmr, totals, weights, last_step)

    def _errors(self, thresholds: np.ndarray, cuts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """At each point of the grid, the mated pairs that remain and fail its threshold."""
        ends = self.similarity.searchsorted(thresholds, "right")
        low, high = ends.min(), ends.max()
        count, level = counts.take(self.worse[:high]), self.pair_level[:high]
        below_all = _from_cuts(np.bincount(level[:low], count[:low], self.levels), cuts)
        between = (level[low:] >= cuts[:, None]) & (np.arange(low, high) < ends[:, None])
        return below_all + np.einsum("ij,j->i", between, count[low:])

    def _fixed(self, threshold: float, mated: np.ndarray, counts: np.ndarray) -> Curve:
        present = np.flatnonzero(mated > 0)
        if np.isnan(threshold) or not len(present):
            return Curve(np.zeros(1), np.full(1, np.nan), steps=True)
        wrong = self.similarity.searchsorted(threshold, "right")
        errors = np.bincount(self.pair_level[:wrong], counts.take(self.worse[:wrong]), self.levels)
        left, fnmr = np.zeros((2, len(present) + 1))  # the last point has nothing left
        left[:-1] = from_here_on(mated.take(present))
        np.divide(from_here_on(errors.take(present)), left[:-1], out=fnmr[:-1])
        return Curve((left[0] - left) / left[0], fnmr, True, left)

    @cached_property
    def _exact_non_mated(self) -> np.ndarray:
        return -np.diff(self.comparisons.non_mated_from(self.level, self.levels), append=0)

    @cached_property
    def _sample_level(self) -> np.ndarray:
        a, b = self.comparisons.sample
        return np.minimum(self.level[a], self.level[b]).astype(np.intp)

    def _non_mated(self, weights: np.ndarray | None) -> np.ndarray:
        """How many non-mated pairs leave at each level."""
        if weights is None or not self.comparisons.non_mated:
            return self._exact_non_mated
        sampled = self.comparisons.non_mated_weights(weights, *self.comparisons.sample)
        sampled *= self.comparisons.non_mated / len(sampled)
        return np.bincount(self._sample_level, sampled, self.levels)
