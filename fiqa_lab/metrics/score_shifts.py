"""Tests whether one group's mean quality score differs from that of the other groups.

The difference of the two means is called the *shift*. One person's images score alike, so the
shift's standard error must count people, and not images. It is estimated in two ways, which fail in
opposite cases, and the more cautious of the two decides:

- The *separate* standard error measures how much people differ within the group, and within the
  others. This is Welch's t-test, with each person as a cluster. It holds if the two sides have
  different variances. But if a few scores are far lower than the rest, a small group often has none
  of those, and its mean then looks both high and precise.
- The *pooled* standard error takes the variance of the scores, and the correlation between one
  person's scores, from all groups together. It holds for skewed scores, but it is too small for a
  small group whose scores vary more than the others'.

A person may have images on both sides, as when the groups are cameras. Whatever makes that person
score high or low then raises or lowers both means, and both standard errors allow for that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from fiqa_lab.metrics.cells import Cells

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


@dataclass
class ScoreShifts:
    """Each group's mean score less that of the other groups, with its two standard errors.

    All arrays are ``[..., groups, scorers]``.

    Attributes:
        shift: The difference of the means.
        separate_error: Its standard error, from each side's own spread.
        freedom: The degrees of freedom of ``separate_error``.
        pooled_error: Its standard error, from the spread of all groups together.
    """

    shift: np.ndarray
    separate_error: np.ndarray
    freedom: np.ndarray
    pooled_error: np.ndarray

    def z_score(self) -> np.ndarray:
        """Returns the evidence against equal means, scaled like a standard normal ``abs(z)``."""
        with np.errstate(all="ignore"):
            t = self.shift / self.separate_error
            separate = np.sqrt(self.freedom * np.log1p(t**2 / self.freedom))
            separate *= _wallace_factor(self.freedom)
            pooled = abs(self.shift) / self.pooled_error
        return np.minimum(separate, pooled).round(STATISTIC_DECIMALS)

    def interval(self, critical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the low and high ends of the shift's confidence interval.

        Args:
            critical: The interval excludes 0 if ``z_score`` is above this, such as 1.96 for a
                single 95% interval. Where it is NaN, so are both ends.
        """
        with np.errstate(all="ignore"):
            z = critical / _wallace_factor(self.freedom)
            t = np.sqrt(self.freedom * np.expm1(z**2 / self.freedom))
            reach = np.maximum(t * self.separate_error, critical * self.pooled_error)
        return self.shift - reach, self.shift + reach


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
        scores: Each image's scores in standard deviations, ``[images, scorers]``. An image without
            a score has NaN, and is left out.
        cells: Each person's images in each group.

    Attributes:
        people: How many of each group's people have a score, ``[groups, scorers]``.
        other_people: How many people have a score in any other group, ``[groups, scorers]``.
    """

    def __init__(self, scores: np.ndarray, cells: Cells) -> None:
        self._cells = cells
        has_score = np.isfinite(scores)
        self._images = cells.by_cell(has_score)
        with np.errstate(all="ignore"):  # a scorer may have no score in any group
            mean = cells.by_cell(np.where(has_score, scores, 0)).sum(0) / self._images.sum(0)
            deviations = np.where(has_score, scores - mean, 0)
            self._totals = cells.by_cell(deviations)
            squares = cells.by_cell(deviations**2)
            self._variance = squares.sum(0) / self._images.sum(0)
            self._correlation = self._correlation_within_people(squares)
        self.people = cells.by_group((self._images > 0).astype(int))
        self.other_people = np.array(
            [np.count_nonzero(images, axis=0) for _, images in self._split_people(self._images)]
        )

    def _correlation_within_people(self, squares: np.ndarray) -> np.ndarray:
        """Returns the correlation between two scores of one person, from 0 to 1, ``[scorers]``.

        Args:
            squares: Each cell's sum of squared deviations from the mean, ``[cells, scorers]``.
        """
        by_person = self._cells.by_person
        images = by_person(self._images).clip(1)
        # The sum of the products of two deviations, over all ordered pairs of a person's images.
        products = by_person(self._totals) ** 2 - by_person(squares)
        # Dividing by the number of images keeps a person with very many from outweighing the rest.
        covariance = (products / images).sum(0) / (images - 1).sum(0)
        return np.nan_to_num(covariance / self._variance).clip(0, 1)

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

    def observed(self) -> ScoreShifts:
        """Returns the shifts under the true group labels, ``[groups, scorers]``."""
        by_group = []
        splits = zip(
            self._split_people(self._images), self._split_people(self._totals), strict=True
        )
        with np.errstate(all="ignore"):  # a lone group has no others
            for (images, other_images), (total, other_total) in splits:
                group = _Side.from_sums(_moments(images, total).sum(0))
                others = _Side.from_sums(_moments(other_images, other_total).sum(0))
                # Only the people who are on both sides add to these two sums.
                weights = (images * other_images).sum(0)
                pulls = (total - images * group.mean) * (other_total - other_images * others.mean)
                scale = group.images * others.images
                shifts = self._compare(group, others, weights / scale, pulls.sum(0) / scale)
                by_group.append(list(vars(shifts).values()))
        return ScoreShifts(*np.stack(by_group, 1))

    def shuffled_z_scores(self, shuffles: int, rng: np.random.Generator) -> np.ndarray:
        """Returns the z-scores in random deals of the cells, ``[shuffles, groups, scorers]``.

        A deal parts the cells of one person, so each cell counts as a person here.
        """
        moments = _moments(self._images, self._totals)
        everyone = moments.sum(0)
        deals = self._cells.by_shuffled_group(moments, shuffles, rng)
        z_scores = np.empty((shuffles, *self.people.shape))
        for start in range(0, shuffles, SHUFFLES_PER_BLOCK):
            sums = np.array(list(islice(deals, SHUFFLES_PER_BLOCK)))
            with np.errstate(all="ignore"):
                shifts = self._compare(_Side.from_sums(sums), _Side.from_sums(everyone - sums))
            z_scores[start : start + len(sums)] = shifts.z_score()
        return z_scores

    def _compare(
        self,
        group: _Side,
        others: _Side,
        shared_weights: np.ndarray | float = 0.0,
        shared_pulls: np.ndarray | float = 0.0,
    ) -> ScoreShifts:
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
        separate_variance = group_variance + others_variance - 2 * covariance

        # Welch and Satterthwaite's degrees of freedom count a person on both sides twice. So they
        # are limited to the effective number of people in the whole comparison, less one.
        welch_freedom = (group_variance + others_variance) ** 2 / (
            group_variance**2 / (1 / group.squared_weights - 1)
            + others_variance**2 / (1 / others.squared_weights - 1)
        )
        squared_weights = group.squared_weights + others.squared_weights
        effective_people = 4 / (squared_weights + 2 * shared_weights)

        # A score is the sum of a part that all the person's images share, and a part of its own.
        from_people = self._correlation * (squared_weights - 2 * shared_weights)
        from_images = (1 - self._correlation) * (1 / group.images + 1 / others.images)
        pooled_variance = self._variance * (from_people + from_images)
        return ScoreShifts(
            shift=group.mean - others.mean,
            separate_error=np.sqrt(separate_variance.clip(LEAST_SHIFT_ERROR**2)),
            freedom=np.fmin(welch_freedom, effective_people - 1),
            pooled_error=np.sqrt(pooled_variance.clip(LEAST_SHIFT_ERROR**2)),
        )
