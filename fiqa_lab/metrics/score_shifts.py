"""Tests whether one group's mean quality score differs from that of the other groups.

The difference of the two means is called the *shift*. There are two standard tests of it, and each
is safe where the other fails:

- *Welch's t-test* takes each side's spread from that side alone. It raises false alarms if a small
  group happens to have none of the rare scores that lie far from the rest.
- The *pooled* test takes the spread from all groups together. It raises false alarms if a small
  group does have such scores, or if it varies more than the others.

So a shift must pass both. That is an *intersection-union test*, which raises no more false alarms
than the safer of the two. Both allow for one person's images scoring alike. A person may also have
images on both sides, as when the groups are cameras. Whatever makes that person score high or low
then moves both means, and cancels out.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fiqa_lab.metrics.cells import Cells, variance_within

#: A lower limit on a standard error, in standard deviations of the scores. Without it, two means
#: that differ only by a rounding error could look significantly different.
LEAST_SHIFT_ERROR = 1e-6
#: Statistics are rounded to this many decimals, so that rounding errors do not break their ties.
STATISTIC_DECIMALS = 9
#: How many shuffles are turned into statistics at once, which bounds the memory in use.
SHUFFLES_PER_BLOCK = 100


def _wallace_factor(freedom: np.ndarray) -> np.ndarray:
    """Returns the factor in Wallace's approximation of Student's t by a standard normal z.

    With ``f`` degrees of freedom, ``z = factor * sqrt(f * log(1 + t**2 / f))`` has nearly the same
    p-value as ``t``. Unlike the exact conversion, it is quick enough for millions of values.
    """
    return (8 * freedom + 1) / (8 * freedom + 3)


class _Shifts(NamedTuple):
    """Each group's mean score less that of the others. All arrays are ``[..., groups, scorers]``.

    Attributes:
        shift: The difference of the means.
        error: Welch's standard error.
        freedom: The degrees of freedom of that standard error.
        pooled_error: The pooled standard error.
    """

    shift: np.ndarray
    error: np.ndarray
    freedom: np.ndarray
    pooled_error: np.ndarray

    def welch_z(self) -> np.ndarray:
        """Returns Welch's t as the standard normal ``abs(z)`` that has the same p-value."""
        t = self.shift / self.error
        return _wallace_factor(self.freedom) * np.sqrt(self.freedom * np.log1p(t**2 / self.freedom))

    def statistic(self) -> np.ndarray:
        """Returns the weaker of the two tests' evidence, as a standard normal ``abs(z)``."""
        return np.minimum(self.welch_z(), abs(self.shift) / self.pooled_error)

    def shift_at(self, z: np.ndarray) -> np.ndarray:
        """Returns how large a shift would have to be for ``statistic`` to reach ``z``."""
        size = z / _wallace_factor(self.freedom)
        welch_t = np.sqrt(self.freedom * np.expm1(size**2 / self.freedom))
        return np.maximum(welch_t * self.error, z * self.pooled_error)


class _Side(NamedTuple):
    """One side of a comparison: a group, or all the other groups together.

    A person's *weight* is their share of the side's images. Their *pull* on the mean is their
    weight, times the distance of their own mean from the side's.

    Attributes:
        images: The number of images that have a score.
        mean: Their mean score.
        squared_weights: The sum of the people's squared weights. If ``k`` people have equally many
            images, it is ``1 / k``.
        squared_pulls: The sum of the people's squared pulls, which estimates the mean's variance.
    """

    images: np.ndarray
    mean: np.ndarray
    squared_weights: np.ndarray
    squared_pulls: np.ndarray

    @classmethod
    def from_sums(cls, sums: np.ndarray) -> "_Side":
        """Returns the side whose people's ``_moments`` add up to ``[..., 5, scorers]``."""
        images, total, images_squared, cross, total_squared = np.moveaxis(sums, -2, 0)
        mean = total / images
        squared_deviations = total_squared - 2 * mean * cross + mean**2 * images_squared
        return cls(images, mean, images_squared / images**2, squared_deviations.clip(0) / images**2)


def _moments(images: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Returns the terms whose sums describe a ``_Side``, as ``[rows, 5, scorers]``.

    Args:
        images: Each person's or cell's number of scores, ``[rows, scorers]``.
        total: The sum of those scores, ``[rows, scorers]``.
    """
    return np.stack([images, total, images**2, images * total, total**2], 1)


class ScoreSums:
    """Adds up quality scores by person, so that groups' mean scores can be compared.

    Args:
        scores: Each image's scores in standard deviations from their mean, ``[images, scorers]``.
            An image without a score has NaN, and is left out.
        cells: Each person's images in each group.

    Attributes:
        people: How many of each group's people have a score, ``[groups, scorers]``.
        other_people: How many people have a score in any other group, ``[groups, scorers]``.
    """

    def __init__(self, scores: np.ndarray, cells: Cells) -> None:
        self._cells = cells
        has_score = np.isfinite(scores)
        self._images = cells.by_cell(has_score)
        scores = np.where(has_score, scores, 0)
        self._totals = cells.by_cell(scores)
        with np.errstate(all="ignore"):  # a scorer may have no score in a group, or in any
            group_means = np.nan_to_num(cells.by_group(self._totals) / cells.by_group(self._images))
            means = np.repeat(group_means, cells.people, axis=0)
            # Each cell's sum of deviations from its group's mean, and the sum of their squares.
            deviations = self._totals - self._images * means
            squares = cells.by_cell(scores**2) - means * (self._totals + deviations)
            self._variance = squares.sum(0) / self._images.sum(0)
            within = variance_within(*map(cells.by_person, (self._images, deviations, squares)))
        self._variance_within_people = np.fmin(within, self._variance)
        self.people = cells.by_group((self._images > 0).astype(int))
        self.other_people = np.array(
            [np.count_nonzero(images, axis=0) for _, images in self._split_people(self._images)]
        )

    def _split_people(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields, for each group, every person's sum inside that group and their sum outside it.

        Args:
            values: ``[cells, scorers]``. Both results are ``[people, scorers]``.
        """
        cells = self._cells
        in_all_groups = cells.by_person(values)
        for number in cells.groups:
            is_inside = cells.group == number
            inside = np.zeros_like(in_all_groups)
            inside[cells.person[is_inside]] = values[is_inside]
            yield inside, in_all_groups - inside

    def observed(self) -> _Shifts:
        """Returns the shifts under the true group labels, ``[groups, scorers]``."""
        by_group = []
        for (images, other_images), (total, other_total) in zip(
            self._split_people(self._images), self._split_people(self._totals), strict=True
        ):
            group = _Side.from_sums(_moments(images, total).sum(0))
            others = _Side.from_sums(_moments(other_images, other_total).sum(0))
            # Only the people who are on both sides add to these two sums.
            weights = (images * other_images).sum(0)
            pulls = (total - images * group.mean) * (other_total - other_images * others.mean)
            scale = group.images * others.images
            by_group.append(self._compare(group, others, weights / scale, pulls.sum(0) / scale))
        return _Shifts(*np.stack(by_group, 1))

    def shuffled(self, shuffles: int, rng: np.random.Generator) -> Iterator[_Shifts]:
        """Yields the shifts in random deals of the cells, in blocks ``[deals, groups, scorers]``.

        A deal parts the cells of one person, so each cell counts as a person here.
        """
        moments = _moments(self._images, self._totals)
        everyone = moments.sum(0)
        deals = self._cells.by_shuffled_group(moments, shuffles, rng)
        while block := list(islice(deals, SHUFFLES_PER_BLOCK)):
            sums = np.array(block)
            yield self._compare(_Side.from_sums(sums), _Side.from_sums(everyone - sums))

    def _compare(
        self,
        group: _Side,
        others: _Side,
        shared_weights: np.ndarray | float = 0.0,
        shared_pulls: np.ndarray | float = 0.0,
    ) -> _Shifts:
        """Returns the shift between two sides, with its standard errors.

        Args:
            shared_weights: The sum over people of their weight on one side times that on the other.
            shared_pulls: The same sum for their pulls.
        """
        # A side's people lie nearer to their own mean than to the true one. For k people with
        # equally many images, these are the usual corrections, k / (k - 1).
        group_correction = 1 / (1 - group.squared_weights)
        others_correction = 1 / (1 - others.squared_weights)
        group_variance = group.squared_pulls * group_correction
        others_variance = others.squared_pulls * others_correction
        covariance = shared_pulls * np.sqrt(group_correction * others_correction)
        welch_variance = group_variance + others_variance - 2 * covariance

        # Welch and Satterthwaite's degrees of freedom count a person on both sides twice. So they
        # are limited to the effective number of people in the whole comparison, less one.
        welch_freedom = (group_variance + others_variance) ** 2 / (
            group_variance**2 / (1 / group.squared_weights - 1)
            + others_variance**2 / (1 / others.squared_weights - 1)
        )
        squared_weights = group.squared_weights + others.squared_weights
        effective_people = 4 / (squared_weights + 2 * shared_weights)

        # A score is the sum of a part that all the person's images share, and a part of its own.
        within = self._variance_within_people
        from_people = (self._variance - within) * (squared_weights - 2 * shared_weights)
        from_images = within * (1 / group.images + 1 / others.images)
        return _Shifts(
            shift=group.mean - others.mean,
            error=np.sqrt(welch_variance.clip(LEAST_SHIFT_ERROR**2)),
            freedom=np.fmin(welch_freedom, effective_people - 1),
            pooled_error=np.sqrt((from_people + from_images).clip(LEAST_SHIFT_ERROR**2)),
        )


class ScoreShifts:
    """Each group's mean score less that of the other groups, ready to be tested.

    Args:
        sums: The scores, added up by person and group.
        shuffles: How many times the group labels are shuffled.
        rng: Draws those shuffles.

    Attributes:
        shift: The difference of the means, ``[groups, scorers]``.
        statistics: The evidence against equal means, scaled like a standard normal ``abs(z)``,
            ``[1 + shuffles, groups, scorers]``. The first is for the true labels.
    """

    def __init__(self, sums: ScoreSums, shuffles: int, rng: np.random.Generator) -> None:
        # A side may have no score or only one person, and its figures are then NaN.
        with np.errstate(all="ignore"):
            self._observed = sums.observed()
            shuffled = [block.statistic() for block in sums.shuffled(shuffles, rng)]
            z = np.concatenate([self._observed.statistic()[None], *shuffled])
        self.shift = self._observed.shift
        self.statistics = z.round(STATISTIC_DECIMALS)

    def interval(self, critical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the low and high ends of the shift's confidence interval.

        Args:
            critical: The interval excludes 0 if the statistic is above this, such as 1.96 for a
                single 95% interval. Where it is NaN, so are both ends.
        """
        with np.errstate(all="ignore"):
            reach = self._observed.shift_at(critical)
        return self.shift - reach, self.shift + reach
