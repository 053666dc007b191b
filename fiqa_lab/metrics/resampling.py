"""Confidence intervals and permutation tests that treat people, not images, as independent.

One person's images and pairs resemble each other, so the bootstrap draws whole people. A resample
is given as one weight for each image: the number of times that its person was drawn. Throughout,
``person`` holds the number of each image's person, ``[images]``.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from fiqa_lab.metrics.bias import MIN_PEOPLE, relative_bias
from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.multiple_testing import MIN_DEFINED_RESAMPLES, MIN_DEFINED_SHARE

#: A function that takes the images' weights, ``[images]``, and returns one or more figures.
Statistic = Callable[[np.ndarray], Sequence[float] | np.ndarray]

#: The quantiles that enclose a 95% confidence interval.
LOW_QUANTILE = 0.025
HIGH_QUANTILE = 0.975
#: The two quantiles at which a permutation distribution is matched to the half-normal one.
SCALING_QUANTILES = (0.5, 0.9)


def resample_people(person: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Yields the images' weights, ``[images]``, in each draw of people with replacement.

    The same seed gives the same draws, so that two statistics can be compared draw by draw.
    """
    rng = np.random.default_rng(seed)
    person_count = person.max() + 1
    for _ in range(resamples):
        drawn = rng.integers(person_count, size=person_count)
        yield np.bincount(drawn, minlength=person_count).astype(float)[person]


def with_damping(comparisons: Comparisons, fmr: float) -> Comparisons:
    """Returns the comparisons with a ``damping`` that stops bootstrap intervals being too wide.

    A pair of two different people is resampled through both of them. That counts three times the
    random variation that belongs to those two people as a pair. Damping the pairs' weights brings
    the bootstrap's variance of the number of false matches down to the usual estimate for dyadic
    (paired) data, which counts it once.

    Args:
        comparisons: The compared pairs.
        fmr: The target false match rate. This share of the non-mated pairs, the most similar
            ones, is taken as the false matches.
    """
    false_matches = comparisons.top_non_mated[: int(fmr * comparisons.non_mated_count)]
    if not len(false_matches):
        return comparisons
    person = comparisons.person
    person_count = person.max() + 1
    pair_people = np.sort([person[false_matches.a], person[false_matches.b]], axis=0)

    # The variance that belongs to pairs of people, from the false matches between each two.
    couple_keys = pair_people[0] * person_count + pair_people[1]
    couple_part = np.square(np.unique(couple_keys, return_counts=True)[1]).sum()

    # The variance between people, from each one's false matches beyond the number expected.
    sampled_people = person[np.concatenate(comparisons.non_mated_sample)]
    pairs_per_person = np.bincount(sampled_people, minlength=person_count)
    expected = 2 * len(false_matches) * pairs_per_person / pairs_per_person.sum()
    excess = np.bincount(pair_people.ravel(), minlength=person_count) - expected
    person_part = excess @ excess

    dyadic_variance = max(person_part - couple_part, couple_part)
    bootstrap_variance = person_part + couple_part
    return replace(comparisons, damping=min(1, np.sqrt(dyadic_variance / bootstrap_variance)))


def bootstrap(statistic: Statistic, person: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    """Returns the statistic's figures in each resample of people, ``[resamples, figures]``."""
    return np.array([statistic(weights) for weights in resample_people(person, resamples, seed)])


def percentile_interval(draws: np.ndarray, estimate: float = np.nan) -> tuple[float, float]:
    """Returns the low and the high end of a figure's 95% percentile confidence interval.

    Both are NaN if the figure is defined in fewer than 20 resamples, or in under nine in ten.

    Args:
        draws: The figure in each bootstrap resample, ``[resamples]``.
        estimate: The figure on the data itself. With few errors, all resamples can fall to one
            side of it, so the interval is widened to hold it.
    """
    defined = draws[np.isfinite(draws)]
    if len(defined) < max(MIN_DEFINED_RESAMPLES, MIN_DEFINED_SHARE * len(draws)):
        return np.nan, np.nan
    low, high = np.quantile(defined, [LOW_QUANTILE, HIGH_QUANTILE], method="median_unbiased")
    return np.fmin(low, estimate), np.fmax(high, estimate)


def _sums_by_person(values: np.ndarray, person_index: np.ndarray) -> np.ndarray:
    """Adds up the rows of ``[images, columns]`` for each person, giving ``[people, columns]``."""
    return np.stack([np.bincount(person_index, column) for column in values.T], 1)


def mean_interval(
    values: np.ndarray, person: np.ndarray, resamples: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a 95% bootstrap interval for the mean of each column of ``[images, columns]``.

    Returns:
        The low ends and the high ends, both ``[columns]``. They are NaN with fewer than
        ``MIN_PEOPLE`` people, or without resamples.
    """
    people, person_index = np.unique(person, return_inverse=True)
    if len(people) < MIN_PEOPLE or not resamples:
        return np.full(values.shape[1], np.nan), np.full(values.shape[1], np.nan)
    sums = _sums_by_person(values, person_index)
    sizes = np.bincount(person_index)

    def means(person_weights: np.ndarray) -> np.ndarray:
        return person_weights @ sums / (person_weights @ sizes)

    draws = bootstrap(means, np.arange(len(people)), resamples, seed)
    low, high = np.array(list(map(percentile_interval, draws.T, values.mean(0)))).T
    return low, high


def share_interval(marks: np.ndarray, person: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns Korn and Graubard's 95% confidence interval for a share, such as a discard rate.

    It is Clopper and Pearson's binomial interval at an effective size: the number of independent
    images whose share would vary as much as that of these people does. Fewer than ``MIN_PEOPLE``
    people cannot show how much that is, so each of them then counts as about one image.

    Args:
        marks: Marks the images that count towards each share, ``[images, shares]``.
        person: The number of each image's person, ``[images]``.

    Returns:
        The low ends and the high ends, both ``[shares]``.
    """
    person_index = np.unique(person, return_inverse=True)[1]
    sizes = np.bincount(person_index)[:, None]
    people = len(sizes)
    share = marks.mean(0)
    # The effective size is smallest if all images of a person always agree.
    effective_size = np.full(len(share), len(marks) ** 2 / np.square(sizes).sum())
    if people >= MIN_PEOPLE:
        sums = _sums_by_person(marks, person_index)
        share_without_person = (sums.sum(0) - sums) / (len(marks) - sizes)
        variance = (people - 1) * share_without_person.var(0)  # the jackknife's estimate
        t_correction = (stats.norm.ppf(HIGH_QUANTILE) / stats.t.ppf(HIGH_QUANTILE, people - 1)) ** 2
        with np.errstate(all="ignore"):
            measured_size = t_correction * share * (1 - share) / variance
            effective_size = np.fmax(measured_size, effective_size).clip(max=len(marks))
    marked = share * effective_size
    unmarked = effective_size - marked
    low = np.where(share > 0, stats.beta.ppf(LOW_QUANTILE, marked, unmarked + 1), 0)
    high = np.where(share < 1, stats.beta.ppf(HIGH_QUANTILE, marked + 1, unmarked), 1)
    return low, high


def shuffled_bias_statistics(
    auc_n: Statistic, person: np.ndarray, group: np.ndarray, shuffles: int, seed: int
) -> np.ndarray:
    """Returns the statistics of a permutation test of whether a scorer serves some group worse.

    The statistic is the largest relative bias: the worst group's AUC_N (the normalised area under
    its error-versus-reject curve) over the best group's, less 1. It is rescaled to resemble the
    absolute value of a standard normal variable, so that it can join other tests in one family.

    Args:
        auc_n: Returns one or more AUC_N values of the images whose weight is 1.
        person: The number of each image's person, ``[images]``.
        group: The number of each image's group from 0, or -1 to leave it out, ``[images]``.
        shuffles: How many times the group labels are shuffled among people. A person whose images
            have several labels moves as one unit for each label.
        seed: Seeds the shuffles.

    Returns:
        The statistic under the true labels and then under each shuffle, ``[1 + shuffles, values]``.
    """
    has_group = group >= 0
    group_count = group.max() + 1
    unit_keys = person[has_group] * group_count + group[has_group]
    units, image_unit = np.unique(unit_keys, return_inverse=True)

    def largest_bias(unit_groups: np.ndarray) -> np.ndarray:
        image_group = np.full(len(group), -1)
        image_group[has_group] = unit_groups[image_unit]
        areas = [auc_n((image_group == number).astype(float)) for number in range(group_count)]
        return np.array([relative_bias(by_group).max() for by_group in np.array(areas).T])

    rng = np.random.default_rng(seed)
    true_groups = units % group_count
    assignments = [true_groups, *(rng.permutation(true_groups) for _ in range(shuffles))]
    return _scale_to_half_normal(np.log1p([largest_bias(groups) for groups in assignments]))


def _scale_to_half_normal(statistics: np.ndarray) -> np.ndarray:
    """Shifts and scales each column so that two of its quantiles match the half-normal's.

    For the test to be valid, the true labels' row must take part in the scale like any other.
    Quantiles are used so that a real gap in that row cannot stretch the scale.
    """
    with warnings.catch_warnings(action="ignore"):  # a column may be all NaN
        middle, high = np.nanquantile(statistics, SCALING_QUANTILES, axis=0)
        new_middle, new_high = stats.halfnorm.ppf(SCALING_QUANTILES)
        scaled = new_middle + (statistics - middle) / (high - middle) * (new_high - new_middle)
    return np.where(np.isfinite(scaled), scaled, np.nan)
