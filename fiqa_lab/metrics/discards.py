"""Tests of whether a quality threshold discards one group's images more often than the others'.

A *group* is a set of people, such as women. An image is *discarded* if its quality score lies below
the threshold. One person's images tend to be discarded together, so they are not independent. Each
group therefore gets an *effective size*: the number of independent images that would give an
equally precise discard rate. If a person's images always share their fate, 1,000 images of 100
people have an effective size of 100.

The effective size follows from the correlation between one person's images. That correlation is
measured on all groups together. Measured on one small group, it could come out too low by chance,
and make that group's rate look more precise than it is.

The same can happen if only one group has several images of each person. So the correlation is
estimated in two standard ways, and the higher result counts. One is too low if that group happens
to have few discards, and the other if it has many. With equally many images of all, they agree.

If the groups' rates really differ, one person's images are alike just because they lie in one
group. That is the gap itself, and must not count as correlation. So the correlation is measured
again around each group's own rate. Shuffled labels leave no gap, and need only the first measure.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.cells import Cells

#: The ends of a ratio's confidence interval are sought between 1 / 10,000 and 10,000.
MAX_LOG_RATIO = np.log(1e4)
BISECTION_STEPS = 40
#: A few discards cannot show that a person's images are independent. So the correlation within
#: groups is measured as if there were about this many more discards, all perfectly correlated.
CAUTIOUS_DISCARDS = 2


def _log_likelihood(observed: np.ndarray, size: np.ndarray, true_rate: np.ndarray) -> np.ndarray:
    """Returns how likely a discard rate of ``observed`` among ``size`` images is, as a logarithm.

    This is the binomial log-likelihood, if each image is discarded with the chance ``true_rate``.
    """
    return size * (xlogy(observed, true_rate) + xlogy(1 - observed, 1 - true_rate))


def _correlation(
    size: np.ndarray, discards: np.ndarray, rate: np.ndarray, extra_discards: float = 0
) -> np.ndarray:
    """Returns the correlation between the discards of two images in one cell, ``[thresholds]``.

    Args:
        size: Each cell's number of images, ``[cells, 1]``.
        discards: Each cell's number of discards, ``[cells, thresholds]``.
        rate: The discard rate that is expected, ``[thresholds]`` or ``[cells, thresholds]``.
        extra_discards: The weight with which the result is drawn towards 1.
    """
    # The correlation is the mean product of the deviations of two images in one cell, divided by
    # the variance rate * (1 - rate). An image's deviation is 1 - rate if it is discarded, and -rate
    # if not. In each cell, the sum of the products over all ordered pairs of images is
    # (sum of deviations)**2 - (sum of squared deviations).
    products = (
        (discards - rate * size) ** 2 - discards * (1 - rate) ** 2 - (size - discards) * rate**2
    )
    # A cell of n images has n * (n - 1) such pairs, so one person with many images could outweigh
    # everyone else. Dividing by n cuts the cell's weight to n - 1.
    from_pairs = (products / size).sum(0)
    variance = ((size - 1) * rate * (1 - rate)).sum(0)
    # The second estimate is the part of the variance that does not lie within cells.
    between_cells = variance - (discards * (size - discards) / size).sum(0)
    shared = np.maximum(from_pairs, between_cells).clip(0, variance)
    with np.errstate(all="ignore"):
        return np.nan_to_num((shared + extra_discards) / (variance + extra_discards))


@dataclass
class DiscardRates:
    """Each group's discard rate beside that of all other groups, for a test of their ratio.

    All arrays are ``[..., groups, thresholds]``, with one column for each quality threshold.

    Attributes:
        group_rate: The share of the group's images that are discarded.
        others_rate: The share of the other groups' images that are discarded.
        group_size: The group's effective size, in images.
        others_size: The other groups' effective size, in images.
    """

    group_rate: np.ndarray
    others_rate: np.ndarray
    group_size: np.ndarray
    others_size: np.ndarray

    def accepted(self) -> "DiscardRates":
        """Returns the same comparison for the shares of the images that are kept."""
        return replace(self, group_rate=1 - self.group_rate, others_rate=1 - self.others_rate)

    def z_score(self, ratio: np.ndarray | float = 1.0) -> np.ndarray:
        """Returns how many standard errors the observed rates lie from a supposed true ratio.

        This is a likelihood-ratio test. It compares the best fit to the data (the observed rates
        themselves) with the best fit by two rates that have the supposed ratio. The result is
        ``sqrt(2 * (first log-likelihood - second log-likelihood))``. It is never negative, and
        above about 2 it is evidence against the supposed ratio.

        Args:
            ratio: The supposed ratio of the group's rate to the others'. 1 means equal rates.
        """
        p = self.group_rate
        q = self.others_rate
        m = self.group_size
        n = self.others_size
        # Find the most likely true rates, fitted_p and fitted_q, with fitted_p = ratio * fitted_q.
        # Setting the likelihood's derivative to 0 gives a quadratic equation in x = fitted_q:
        # square * x**2 - linear * x + constant = 0. Its three coefficients follow, and fitted_q is
        # its smaller root.
        square = (m + n) * ratio
        linear = (m + n * q) * ratio + n + m * p
        constant = m * p + n * q
        fitted_q = (linear - np.sqrt((linear**2 - 4 * square * constant).clip(0))) / (2 * square)
        fitted_p = (ratio * fitted_q).clip(0, 1)
        unconstrained = _log_likelihood(p, m, p) + _log_likelihood(q, n, q)
        constrained = _log_likelihood(p, m, fitted_p) + _log_likelihood(q, n, fitted_q.clip(0, 1))
        return np.sqrt((2 * (unconstrained - constrained)).clip(0))

    def interval(self, critical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the low and high ends of a confidence interval for the ratio of the two rates.

        An end that the data do not bound is 0 or infinity.

        Args:
            critical: The interval holds each ratio whose ``z_score`` is at most this, such as 1.96
                for a single 95% interval. Where it is NaN, so are both ends.
        """
        with np.errstate(all="ignore"):
            observed = np.nan_to_num(np.log(self.group_rate / self.others_rate))
            observed = observed.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
            low = self._interval_end(observed, -MAX_LOG_RATIO, critical, if_unbounded=0)
            high = self._interval_end(observed, MAX_LOG_RATIO, critical, if_unbounded=np.inf)
        return low, high

    def _interval_end(
        self, log_ratio: np.ndarray, log_limit: float, critical: np.ndarray, if_unbounded: float
    ) -> np.ndarray:
        """Returns the ratio at which ``z_score`` reaches ``critical``, on one side of the interval.

        The search is a bisection on the ratio's logarithm, from the observed ``log_ratio`` towards
        ``log_limit``. If even that limit is inside the interval, the result is ``if_unbounded``.
        """
        inside = log_ratio
        outside = np.full(log_ratio.shape, log_limit)
        is_unbounded = self.z_score(np.exp(outside)) <= critical
        for _ in range(BISECTION_STEPS):
            middle = (inside + outside) / 2
            middle_is_inside = self.z_score(np.exp(middle)) <= critical
            inside = np.where(middle_is_inside, middle, inside)
            outside = np.where(middle_is_inside, outside, middle)
        end = np.where(is_unbounded, if_unbounded, np.exp(inside))
        return np.where(np.isfinite(critical), end, np.nan)


class _Totals(NamedTuple):
    """Holds each group's number of images, its number of discards, and that number's variance.

    ``variance`` is divided by ``rate * (1 - rate)``, the variance for a single image. So it equals
    the number of images if they are independent, and is larger if they are correlated.
    """

    images: np.ndarray
    discards: np.ndarray
    variance: np.ndarray


class DiscardCounts:
    """Counts images and discards by person, so that groups' discard rates can be compared.

    A *cell* is one person's images in one group. A person has several cells if the groups are
    cameras, say. Cells are first taken to be independent. That overstates the variance of a
    difference if people have images on both of its sides, which is safe. But it understates the
    variance if people have several cells on one side, and ``_excess_variance`` then adds the rest.

    ``observed_rates`` gives the groups' real discard rates. For a permutation test, ``shuffled``
    deals the cells to the groups at random, which shows how far the rates differ by chance alone.

    Args:
        discarded: Marks the images that each quality threshold discards, ``[images, thresholds]``.
        cells: Each person's images in each group.

    Attributes:
        rate: The discard rate of all groups together, ``[thresholds]``.
    """

    def __init__(self, discarded: np.ndarray, cells: Cells) -> None:
        self.cells = cells
        # Each cell's number of images, [cells, 1], and of discards, [cells, thresholds].
        size = cells.by_cell(np.ones((len(discarded), 1)))
        discards = cells.by_cell(discarded)
        rate = discards.sum(0) / size.sum()
        self.rate = rate

        # A small group's own rate would absorb what is peculiar to its few people.
        group_rates = cells.by_group(discards) / cells.by_group(size)
        group_rates = np.where(cells.people[:, None] >= MIN_PEOPLE, group_rates, rate)
        cell_rates = np.repeat(group_rates, cells.people, axis=0)

        self._correlation_without_gaps = _correlation(size, discards, rate)
        # A gap only adds to the first measure, so this one need never be higher.
        self._correlation_within_groups = np.minimum(
            _correlation(size, discards, cell_rates, CAUTIOUS_DISCARDS),
            self._correlation_without_gaps,
        )
        # The correlation of two images of one person that lie in different cells.
        people_size = cells.by_person(size).clip(1)
        products = self._products_across_cells(discards - cell_rates * size) / people_size
        spread = size * np.sqrt(cell_rates * (1 - cell_rates))
        greatest_products = self._products_across_cells(spread) / people_size
        with np.errstate(all="ignore"):
            across_cells = products.sum(0) / greatest_products.sum(0)
        self._correlation_across_cells = np.nan_to_num(across_cells).clip(-1, 1)
        # [cells, 2 + thresholds]: the images, their ordered pairs, and the discards.
        self._counts = np.hstack([size, size * (size - 1), discards])

    def _products_across_cells(self, values: np.ndarray) -> np.ndarray:
        """Adds up the products of two cells' values, over all ordered pairs of a person's cells.

        Args:
            values: ``[cells, columns]``. The result is ``[people, columns]``.
        """
        return self.cells.by_person(values) ** 2 - self.cells.by_person(values**2)

    def _excess_variance(self, weights: np.ndarray) -> np.ndarray:
        """Returns what people with several cells add to the variance of a weighted sum of discards.

        Like ``_Totals.variance``, it is divided by one image's variance. It is never negative.

        Args:
            weights: The weight of one discard in each group, ``[groups, sums]``. The result is
                ``[sums, thresholds]``.
        """
        cell_weights = np.repeat(weights, self.cells.people, axis=0) * self._counts[:, :1]
        products = self._products_across_cells(cell_weights).sum(0)
        return np.outer(products, self._correlation_across_cells).clip(0)

    def sums(self) -> np.ndarray:
        """Returns each group's summed counts, ``[groups, 2 + thresholds]``.

        The columns are its images, its ordered pairs of one person's images, and then its discards
        at each quality threshold.
        """
        return self.cells.by_group(self._counts)

    def shuffled(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yields ``count`` versions of ``sums``, each with the cells dealt at random to groups."""
        return self.cells.by_shuffled_group(self._counts, count, rng)

    def _totals(self, sums: np.ndarray, correlation: np.ndarray) -> _Totals:
        """Unpacks the columns of ``sums``, and works out the variance of the number of discards.

        That variance is 1 for each image, plus ``correlation`` for each ordered pair of one
        person's images.
        """
        images = sums[..., :1]
        same_person_pairs = sums[..., 1:2]
        return _Totals(images, sums[..., 2:], images + correlation * same_person_pairs)

    def shuffled_rates(self, sums: np.ndarray) -> DiscardRates:
        """Returns the groups' discard rates for a stack of the results of ``shuffled``."""
        return self._rates(sums, self._correlation_without_gaps)

    def _rates(self, sums: np.ndarray, correlation: np.ndarray) -> DiscardRates:
        """Returns each group's discard rate and the other groups', with their effective sizes."""
        group = self._totals(sums, correlation)
        rest = self._totals(self._counts.sum(0) - sums, correlation)
        # The effective size is images**2 / variance, which is `images` if they are independent.
        with np.errstate(all="ignore"):  # a lone group has no others
            return DiscardRates(
                group.discards / group.images,
                rest.discards / rest.images,
                group.images**2 / group.variance,
                rest.images**2 / rest.variance,
            )

    def observed_rates(self) -> DiscardRates:
        """Returns the groups' real discard rates, allowing for people who have several cells."""
        sums = self.sums()
        rates = self._rates(sums, self._correlation_within_groups)
        images = sums[:, 0]
        with np.errstate(all="ignore"):  # a lone group has no others
            # Column g weights the discards so that they add up to g's rate less the others' rate.
            weights = np.where(np.eye(len(images)), 1 / images, -1 / (images.sum() - images))
            excess = self._excess_variance(weights)
            # With a positive correlation, the excess comes from people who have several cells among
            # the other groups. With a negative one it comes from people on both sides, and both
            # sides bear it alike. Two groups thus get the same sizes, whichever is "the others".
            on_others = 1 + excess * rates.others_size
            on_both = 1 + excess / (1 / rates.group_size + 1 / rates.others_size)
        is_negative = self._correlation_across_cells < 0
        return replace(
            rates,
            group_size=rates.group_size / np.where(is_negative, on_both, 1),
            others_size=rates.others_size / np.where(is_negative, on_both, on_others),
        )

    def observed_trend(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the real slope and its standard error, allowing for people with several cells."""
        sums = self.sums()
        slope, error = self._trend(sums, self._correlation_within_groups)
        (excess,) = self._excess_variance(self._slope_weights(sums[:, :1]))
        return slope, np.hypot(error, np.sqrt(self.rate * (1 - self.rate) * excess))

    def shuffled_trend(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the slope and its standard error for a stack of the results of ``shuffled``."""
        return self._trend(sums, self._correlation_without_gaps)

    def _trend(self, sums: np.ndarray, correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fits a straight line to the discard rates of ordered groups, such as age bands.

        The line is a least-squares fit of discards against the group's number, over all images.

        Args:
            sums: The result of ``sums``, or a stack of those of ``shuffled``.

        Returns:
            The slope, and its standard error, both ``[..., thresholds]``.
            A slope of 0.02 means that the rate rises by two percentage points from group to group.
        """
        images, discards, variance = self._totals(sums, correlation)
        weights = self._slope_weights(images)
        # The overall rate gives too small an error if a small group at one end really has many
        # discards. The groups' own rates do if it happens to have none. So the larger one counts.
        by_overall_rate, by_own_rates = (
            (rate * (1 - rate) * weights**2 * variance).sum(-2)
            for rate in (self.rate, discards / images)
        )
        error = np.sqrt(np.maximum(by_overall_rate, by_own_rates))
        # If every image is discarded, the slope is 0, but the sum would leave a rounding error.
        return np.where(error > 0, (weights * discards).sum(-2), 0), error

    def steepest_slope(self) -> float:
        """Returns the steepest trend that groups of these sizes can have, up or down.

        It is reached if the groups on one side lose every image, and those on the other lose none.
        """
        images = self.sums()[:, :1]
        return float((self._slope_weights(images).clip(0) * images).sum())

    def _slope_weights(self, images: np.ndarray) -> np.ndarray:
        """Returns what one more discard in each group adds to the slope, ``[..., groups, 1]``."""
        position = self.cells.groups[:, None].astype(float)
        mean_position = (position * images).sum(-2, keepdims=True) / images.sum(-2, keepdims=True)
        centred = position - mean_position
        return centred / (centred**2 * images).sum(-2, keepdims=True)
