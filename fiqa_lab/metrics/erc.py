"""Error-versus-reject curves (ERC), which show how much a quality scorer helps a face recogniser.

A recogniser accepts a pair of images if their similarity lies above the *match threshold*. A pair
is *mated* if both images show one person, and *non-mated* otherwise. The FNMR (false non-match
rate) is the share of mated pairs that are wrongly rejected. The FMR (false match rate) is the share
of non-mated pairs that are wrongly accepted.

A curve gives the FNMR as more and more of the lowest-quality data is discarded. A pair's quality is
that of its worse image. An image without a score is discarded first. Equal qualities are always
discarded together, so no result depends on the order of the pairs.

Papers draw the curve in different ways, which we call *conventions*:

- ``fixed``: The match threshold is set once. The x axis is the share of the mated pairs that is
  discarded. The curve has a step at each distinct quality. This follows ISO/IEC 29794-1.
- ``refit``: At each point of a grid of shares (0%, 5%, 10% and so on), the match threshold is set
  again, to hold the FMR at a target. The x axis is the share of all pairs, mated or not, that is
  discarded. Straight lines join the points.
- ``images``: Like ``refit``, but the x axis is the share of the images that is discarded.

The code works with ranks. An image's *level* is its rank among the distinct quality scores, and a
pair has the level of its worse image. A *cut* is a level below which everything is discarded. For
instance, the scores 0.2, 0.9 and 0.5 have the levels 0, 2 and 1, and a cut of 1 discards the first.

For confidence intervals, curves are also computed on *bootstrap resamples*: random draws of people
with replacement. A resample is given as ``weights``, the number of times that each image counts.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.sparse import csr_array

from fiqa_lab.metrics.comparisons import Comparisons, Pairs, suffix_sums
from fiqa_lab.metrics.verification import ROUNDING, OperatingPoint, thresholds_for_fmr

#: The spacing and the end of the grid of discarded shares, under ``refit`` and ``images``.
GRID_STEP = 0.05
GRID_END = 0.95


@dataclass
class Curve:
    """An error-versus-reject curve: the FNMR against the share that is discarded.

    Attributes:
        discard: The discarded share at each point, rising from 0, ``[points]``.
        fnmr: The FNMR of what is left at each point, or NaN where it is undefined, ``[points]``.
        steps: Whether each value holds until the next point. If not, straight lines join them.
        mated: How many mated pairs are left at each point, if that is known, ``[points]``.

    Example:
        >>> curve = Curve(np.array([0, 0.2, 0.4]), np.array([0.4, 0.2, 0.1]), steps=True)
        >>> print(f"{curve.pauc(0.4):.2f} {curve.auc_n(0.4):.2f}")
        0.12 0.75
    """

    discard: np.ndarray
    fnmr: np.ndarray
    steps: bool
    mated: np.ndarray | None = None

    def point_index_at(self, discard: np.ndarray) -> np.ndarray:
        """Returns the index of the last point at or before each of the discarded shares."""
        # The tolerance absorbs floating-point error. ROUNDING suits counts, so shares get less.
        return self.discard.searchsorted(discard + ROUNDING**2, "right") - 1

    def fnmr_at(self, discard: np.ndarray) -> np.ndarray:
        """Returns the FNMR at each discarded share. Past the end of straight lines, it is NaN."""
        if self.steps:
            return self.fnmr[self.point_index_at(discard)]
        return np.interp(discard, self.discard, self.fnmr, right=np.nan)

    @cached_property
    def _strip_areas(self) -> np.ndarray:
        """The area under the curve between each point and the next."""
        heights = self.fnmr[:-1] if self.steps else (self.fnmr[:-1] + self.fnmr[1:]) / 2
        return (self.discard[1:] - self.discard[:-1]) * heights

    def pauc(self, limit: float) -> float:
        """Returns the partial area under the curve, from no discards to the share ``limit``."""
        # Add the whole strips up to the last point before `limit`, and the part strip after it.
        last = self.discard.searchsorted(limit) - 1
        height = (
            self.fnmr[last] if self.steps else (self.fnmr[last] + self.fnmr_at(np.array(limit))) / 2
        )
        return float(self._strip_areas[:last].sum() + (limit - self.discard[last]) * height)

    def auc_n(self, limit: float) -> float:
        """Returns the normalised area, ``AUC_N = pauc(limit) / (starting FNMR * limit)``.

        That is the average FNMR while the share ``limit`` is being discarded, divided by the FNMR
        at the start. So 1 means that discarding did not help, and 0.6 that errors were 40% lower on
        average. It is NaN if there is no error at the start.
        """
        return self.pauc(limit) / (self.fnmr[0] * limit) if self.fnmr[0] > 0 else np.nan


def best_pauc(fnmr0: float, limit: float) -> float:
    """Returns a lower bound on any scorer's partial area under a ``fixed`` curve.

    At best, a scorer discards the wrongly rejected pairs before all others. If 40% of the mated
    pairs are errors and 10% are discarded, the errors left are still 30% of the original pairs. So
    the FNMR cannot fall below the line ``max(fnmr0 - discard, 0)``, and the bound is the area under
    that line. It follows the code for ISO/IEC 29794-1 by the biometrics research group dasec.

    Args:
        fnmr0: The FNMR before anything is discarded.
        limit: The discarded share at which the area ends.

    Example:
        >>> round(best_pauc(0.4, 0.3), 3)
        0.075
    """
    # The triangle under the whole line, less the part of it that lies beyond `limit`.
    return (fnmr0**2 - max(fnmr0 - limit, 0) ** 2) / 2


def _quality_levels(quality: np.ndarray) -> np.ndarray:
    """Returns each score's rank among the distinct scores, from 0. NaN ranks lowest."""
    return np.unique(np.where(np.isnan(quality), -np.inf, quality), return_inverse=True)[1]


def _cuts_for_shares(remaining: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Returns, for each share, the highest cut that discards no more than that share.

    For instance, if 10, 8 and 5 pairs remain at the cuts 0, 1 and 2, a share of 0.3 gives cut 1.

    Args:
        remaining: How many pairs or images lie at or above each level.
        shares: The shares to discard.
    """
    discarded = remaining[0] - remaining
    return np.searchsorted(discarded, shares * remaining[0] + ROUNDING, "right") - 1


def _remaining_at_cuts(counts: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Returns how many items lie at or above each cut, given the ``counts`` of items by level.

    For instance, the counts ``[2, 3, 5]`` and the cuts ``[0, 2]`` give ``[10, 5]``. There are far
    more levels than cuts, so the counts between each two cuts are added up first.
    """
    between_cuts = np.add.reduceat(counts, cuts)
    # For two equal cuts, reduceat returns the element at the cut and not the empty sum.
    between_cuts[:-1][cuts[:-1] == cuts[1:]] = 0
    return suffix_sums(between_cuts)


@cache
def _grid(upto: float, step: float) -> np.ndarray:
    """Returns the multiples of ``step`` from 0 to the first that reaches ``upto``."""
    return (np.arange(np.ceil(upto / step - ROUNDING) + 1) * step).round(10)


class CurveCalculator:
    """Computes one scorer's error-versus-reject curves on one set of compared pairs.

    The images are ranked once, so that the curves of many bootstrap resamples cost little.

    Args:
        comparisons: The compared pairs, with their similarities.
        quality: Each image's quality score, or NaN if it has none, ``[images]``.
    """

    def __init__(self, comparisons: Comparisons, quality: np.ndarray) -> None:
        self.comparisons = comparisons
        member_rows = np.flatnonzero(comparisons.members)  # the images that take part in pairs
        self._level = np.zeros(len(quality), np.int32)
        self._level[member_rows] = _quality_levels(quality[member_rows])
        self._level_count = int(self._level.max()) + 1

        # These three have an entry for each mated pair, by rising similarity.
        mated = comparisons.mated
        self._worse_image = np.where(self._level[mated.a] <= self._level[mated.b], mated.a, mated.b)
        self._mated_level = self._level[self._worse_image]
        self._mated_similarity = mated.similarity.astype(float)

        # Two sparse matrices, [levels, images]. `matrix @ weights` gives a resample's number of
        # mated pairs, or of images, at each level. Each image has one entry, in the row of its
        # level. In `_image_counter` the entry is 1. In `_mated_counter` it is the number of mated
        # pairs in which that image is the worse one.
        entries = (self._level[member_rows], member_rows)
        shape = (self._level_count, len(quality))
        pair_counts = np.bincount(self._worse_image, minlength=len(quality))[member_rows]
        self._mated_counter = csr_array((pair_counts.astype(float), entries), shape)
        self._image_counter = csr_array((np.ones(len(member_rows)), entries), shape)

    def curve(
        self,
        convention: str,
        operating: OperatingPoint,
        weights: np.ndarray | None = None,
        upto: float = GRID_END,
        step: float = GRID_STEP,
    ) -> Curve:
        """Returns the curve under one convention. The arguments are those of ``curves``."""
        return self.curves([convention], operating, weights, upto, step)[convention]

    def curves(
        self,
        conventions: Collection[str],
        operating: OperatingPoint,
        weights: np.ndarray | None = None,
        upto: float = GRID_END,
        step: float = GRID_STEP,
    ) -> dict[str, Curve]:
        """Returns the curve under each of the conventions, by the convention's name.

        Args:
            conventions: Any of ``fixed``, ``refit`` and ``images``.
            operating: The rule for the match threshold: either a target FMR, or a
                ``starting_fnmr``, the FNMR to have before anything is discarded. ``refit`` and
                ``images`` need a target FMR, so with a ``starting_fnmr`` their curves are all NaN.
            weights: How many times each image counts, as in a bootstrap resample, ``[images]``.
                The two images of a mated pair must have the same weight. By default, all are 1.
            upto: The discarded share that the grid of ``refit`` and ``images`` must reach.
            step: The spacing of that grid.
        """
        image_weights = np.ones(len(self._level)) if weights is None else weights
        mated_by_level = self._mated_counter @ image_weights
        curves = {}
        first_threshold = None  # the match threshold before any discarding, which `fixed` reuses
        for convention in set(conventions) - {"fixed"}:
            grid = _grid(upto, step)
            if operating.starting_fnmr is not None:
                curves[convention] = Curve(grid, np.full(len(grid), np.nan), steps=False)
                continue
            non_mated_by_level = self._non_mated_by_level(weights)
            if convention == "refit":
                counted_by_level = mated_by_level + non_mated_by_level
            else:
                counted_by_level = self._image_counter @ image_weights
            cuts = _cuts_for_shares(suffix_sums(counted_by_level), grid)
            cuts[0] = 0  # the first point keeps every level
            thresholds = self._refit_thresholds(operating.fmr, cuts, non_mated_by_level, weights)
            first_threshold = thresholds[0]

            mated_left = _remaining_at_cuts(mated_by_level, cuts)
            defined = np.isfinite(thresholds) & (mated_left > 0)
            errors = self._count_errors(np.where(defined, thresholds, -np.inf), cuts, image_weights)
            fnmr = errors / np.where(defined, mated_left, np.nan)
            curves[convention] = Curve(grid, fnmr, steps=False, mated=mated_left)
        if "fixed" in conventions:
            if first_threshold is None:
                first_threshold = operating.threshold(self.comparisons, weights)
            curves["fixed"] = self._fixed_curve(first_threshold, mated_by_level, image_weights)
        return {convention: curves[convention] for convention in conventions}

    def _refit_thresholds(
        self,
        fmr: float,
        cuts: np.ndarray,
        non_mated_by_level: np.ndarray,
        weights: np.ndarray | None,
    ) -> np.ndarray:
        """Returns, for each cut, the match threshold at which the kept pairs' FMR is ``fmr``."""

        def last_cut_survived(pairs: Pairs) -> np.ndarray:
            """Returns, for each pair, the index of the highest cut that still keeps the pair."""
            pair_level = np.minimum(self._level.take(pairs.a), self._level.take(pairs.b))
            return cuts[1:].searchsorted(pair_level, "right")

        # `thresholds_for_fmr` looks only at the most similar non-mated pairs. Passing it a function
        # saves computing the last cut of all the other pairs.
        non_mated_left = _remaining_at_cuts(non_mated_by_level, cuts)
        return thresholds_for_fmr(self.comparisons, fmr, non_mated_left, weights, last_cut_survived)

    def _count_errors(
        self, thresholds: np.ndarray, cuts: np.ndarray, image_weights: np.ndarray
    ) -> np.ndarray:
        """Counts, for each cut, the mated pairs that are left and fail its match threshold."""
        # The mated pairs are sorted by rising similarity, so each threshold rejects the first k of
        # them. `rejected_counts` holds each threshold's k.
        rejected_counts = self._mated_similarity.searchsorted(thresholds, "right")
        low = rejected_counts.min()
        high = rejected_counts.max()
        weight = image_weights.take(self._worse_image[:high])

        # The pairs before `low` fail every threshold, and those from `high` on fail none.
        always_failing = np.bincount(self._mated_level[:low], weight[:low], self._level_count)

        # Each pair between the two is checked against each cut, in arrays of [cuts, pairs].
        is_kept = self._mated_level[low:high] >= cuts[:, None]
        is_rejected = np.arange(low, high) < rejected_counts[:, None]
        sometimes_failing = np.einsum("ij,j->i", is_kept & is_rejected, weight[low:high])
        return _remaining_at_cuts(always_failing, cuts) + sometimes_failing

    def _fixed_curve(
        self, threshold: float, mated_by_level: np.ndarray, image_weights: np.ndarray
    ) -> Curve:
        """Returns the curve at one match threshold, with a step at each level of a mated pair."""
        levels = np.flatnonzero(mated_by_level > 0)
        if np.isnan(threshold) or not len(levels):
            return Curve(np.zeros(1), np.full(1, np.nan), steps=True)
        error_count = self._mated_similarity.searchsorted(threshold, "right")
        error_weights = image_weights.take(self._worse_image[:error_count])
        errors = np.bincount(self._mated_level[:error_count], error_weights, self._level_count)
        # One further point, at which nothing is left, has an FNMR of 0.
        mated_left = np.zeros(len(levels) + 1)
        fnmr = np.zeros(len(levels) + 1)
        mated_left[:-1] = suffix_sums(mated_by_level.take(levels))
        np.divide(suffix_sums(errors.take(levels)), mated_left[:-1], out=fnmr[:-1])
        discard = (mated_left[0] - mated_left) / mated_left[0]
        return Curve(discard, fnmr, steps=True, mated=mated_left)

    @cached_property
    def _unweighted_non_mated_by_level(self) -> np.ndarray:
        """The exact number of non-mated pairs at each level."""
        remaining = self.comparisons.non_mated_at_or_above(self._level, self._level_count)
        return -np.diff(remaining, append=0)

    @cached_property
    def _sample_levels(self) -> np.ndarray:
        """The level of each pair in a fixed random sample of the non-mated pairs.

        There can be millions of non-mated pairs, so a resample weights only this sample.
        """
        a, b = self.comparisons.non_mated_sample
        return np.minimum(self._level[a], self._level[b]).astype(np.intp)

    def _non_mated_by_level(self, weights: np.ndarray | None) -> np.ndarray:
        """Returns the number of non-mated pairs at each level.

        Without ``weights``, the count is exact. For a bootstrap resample, it is estimated from a
        random sample of the pairs, and scaled up to the number of all non-mated pairs.
        """
        comparisons = self.comparisons
        if weights is None or not comparisons.non_mated_count:
            return self._unweighted_non_mated_by_level
        sample_weights = comparisons.non_mated_weights(weights, *comparisons.non_mated_sample)
        sample_weights *= comparisons.non_mated_count / len(sample_weights)
        return np.bincount(self._sample_levels, sample_weights, self._level_count)
