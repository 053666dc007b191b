"""Error-versus-reject curves and their areas, under three named conventions.

A pair's quality is that of its worse image. Equal qualities always leave together, so no result
depends on the order of the pairs. An image without a score leaves first.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fiqa_lab.metrics.comparisons import Comparisons, from_here_on
from fiqa_lab.metrics.verification import ROUNDING, Operating, strict_thresholds

CONVENTIONS = ("fixed", "refit", "images")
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

    def at(self, discard: np.ndarray) -> np.ndarray:
        if self.steps:
            return self.fnmr[self.discard.searchsorted(discard + ROUNDING**2, "right") - 1]
        return np.interp(discard, self.discard, self.fnmr, right=np.nan)

    @cached_property
    def _areas(self) -> np.ndarray:
        """The area up to each point after the first."""
        heights = self.fnmr[:-1] if self.steps else (self.fnmr[:-1] + self.fnmr[1:]) / 2
        return (np.diff(self.discard) * heights).cumsum()

    def pauc(self, limit: float) -> float:
        last = self.discard.searchsorted(limit) - 1
        height = self.fnmr[last] if self.steps else (self.fnmr[last] + self.at(np.array(limit))) / 2
        return float((self._areas[last - 1] if last else 0) + (limit - self.discard[last]) * height)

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


class Rejection:
    """One scorer's curves on one set of comparisons, as they are or under a resample's weights."""

    def __init__(self, comparisons: Comparisons, quality: np.ndarray) -> None:
        self.comparisons, mated = comparisons, comparisons.mated
        self.images = np.flatnonzero(comparisons.members)
        self.level = np.zeros(len(quality), np.int32)
        self.level[self.images] = quality_levels(quality[self.images])
        self.levels = int(self.level.max()) + 1
        self.worse = np.where(self.level[mated.a] <= self.level[mated.b], mated.a, mated.b)
        self.pair_level = self.level[self.worse]
        self.similarity = mated.similarity.astype(float)
        self._image_level = self.level[self.images]
        self._pairs_per_image = np.bincount(self.worse, minlength=len(quality))[self.images]

    def curve(
        self,
        convention: str,
        operating: Operating,
        weights: np.ndarray | None = None,
        upto: float = 0.95,
        step: float = STEP,
    ) -> Curve:
        """``weights`` counts each image; the two images of a mated pair must count alike."""
        counts = np.ones(len(self.level)) if weights is None else weights
        mine = counts[self.images]
        mated = np.bincount(self._image_level, mine * self._pairs_per_image, self.levels)
        if convention == "fixed":
            return self._fixed(operating.threshold(self.comparisons, weights), mated, counts)

        grid = (np.arange(np.ceil(upto / step - ROUNDING) + 1) * step).round(10)
        if operating.starting_fnmr is not None:  # there is no FMR to refit to
            return Curve(grid, np.full(len(grid), np.nan), steps=False)
        mated, others = from_here_on(mated), self._non_mated_left(weights)
        if convention == "refit":
            cuts = cuts_at(mated + others, grid)
        else:
            cuts = cuts_at(from_here_on(np.bincount(self._image_level, mine, self.levels)), grid)
        thresholds = strict_thresholds(
            self.comparisons, operating.fmr, others[cuts], weights, self.level, cuts
        )
        ends = np.where(np.isnan(thresholds), 0, self.similarity.searchsorted(thresholds, "right"))
        count = counts[self.worse[: ends.max()]]
        errors = [
            (count[:n] * (self.pair_level[:n] >= c)).sum() for n, c in zip(ends, cuts, strict=True)
        ]
        defined = np.isfinite(thresholds) & (mated[cuts] > 0)
        return Curve(grid, errors / np.where(defined, mated[cuts], np.nan), False, mated[cuts])

    def _fixed(self, threshold: float, mated: np.ndarray, counts: np.ndarray) -> Curve:
        if np.isnan(threshold) or not mated.any():
            return Curve(np.zeros(1), np.full(1, np.nan), steps=True)
        wrong = self.similarity.searchsorted(threshold, "right")
        errors = np.bincount(self.pair_level[:wrong], counts[self.worse[:wrong]], self.levels)
        present = np.flatnonzero(mated)
        left, errors = from_here_on(mated[present]), from_here_on(errors[present])
        discard = (left[0] - left) / left[0]
        return Curve(np.append(discard, 1), np.append(errors / left, 0), True, np.append(left, 0))

    @cached_property
    def _exact_non_mated(self) -> np.ndarray:
        return self.comparisons.non_mated_from(self.level, self.levels)

    @cached_property
    def _sample_level(self) -> np.ndarray:
        a, b = self.comparisons.sample
        return np.minimum(self.level[a], self.level[b])

    def _non_mated_left(self, weights: np.ndarray | None) -> np.ndarray:
        if weights is None or not self.comparisons.non_mated:
            return self._exact_non_mated
        sampled = self.comparisons.non_mated_weights(weights, *self.comparisons.sample)
        counts = np.bincount(self._sample_level, sampled, self.levels)
        return from_here_on(counts) * (self.comparisons.non_mated / len(sampled))
