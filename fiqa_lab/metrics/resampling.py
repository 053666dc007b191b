"""Confidence intervals and permutation tests that treat people, not images, as independent.

One person's images resemble each other, so the bootstrap draws whole people, with replacement. A
*resample* is one such draw. It is given as a *weight* for each image: the number of times that the
image's person was drawn. Throughout, ``person`` holds the number of each image's person.

A pair of images is *non-mated* if it shows two different people. It is a *false match* if a face
recogniser takes them for one person. An image is *discarded* if its quality score is too low.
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
#: A permutation test's statistics are rescaled so that these two quantiles take standard values.
#: The second lies far out, at about the second largest of 200. A test whose shuffles now and then
#: give huge values is thus scaled down, and does not raise the bar for the other tests.
SCALING_QUANTILES = (0.5, 0.995)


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
    """Returns the comparisons with ``damping`` set, a factor that narrows bootstrap intervals.

    In a resample, a non-mated pair has the weight ``w_a * w_b``, the product of its two people's
    weights. That makes the number of false matches vary more than it would between real samples of
    people. So the pair's weight becomes ``1 + damping * (w_a * w_b - 1)``, which multiplies the
    variance by ``damping ** 2``. The damping, at most 1, is found in four steps:

    1. A *couple* is two different people, such as Ann and Bob, whereas a pair is two images. Count
       each couple's false matches. ``couple_part`` is the sum of the squares of those counts.
    2. Count each person's false matches, and subtract the number expected for someone in that many
       pairs. ``person_part`` is the sum of the squares of those differences.
    3. The bootstrap's variance is ``person_part + couple_part``. This counts the false matches
       between Ann and Bob three times: in Ann's term of ``person_part``, in Bob's term, and in
       ``couple_part``. The right variance counts them once, so it is ``person_part - couple_part``.
    4. ``damping`` is the square root of the right variance over the bootstrap's.

    Statisticians know the right variance as the estimate for dyadic data, that is, data on pairs.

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

    # Step 1. Each couple gets one number as its key.
    couple_keys = pair_people[0] * person_count + pair_people[1]
    couple_part = np.square(np.unique(couple_keys, return_counts=True)[1]).sum()

    # Step 2. A random sample of the non-mated pairs shows how many pairs each person is in.
    sampled_people = person[np.concatenate(comparisons.non_mated_sample)]
    pairs_per_person = np.bincount(sampled_people, minlength=person_count)
    expected = 2 * len(false_matches) * pairs_per_person / pairs_per_person.sum()
    excess = np.bincount(pair_people.ravel(), minlength=person_count) - expected
    person_part = excess @ excess

    # Steps 3 and 4. Even if all couples were independent, the variance would be `couple_part`. So
    # a lower estimate is raised to that.
    right_variance = max(person_part - couple_part, couple_part)
    bootstrap_variance = person_part + couple_part
    return replace(comparisons, damping=min(1, np.sqrt(right_variance / bootstrap_variance)))


def bootstrap(statistic: Statistic, person: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    """Returns the statistic's figures in each resample of people, ``[resamples, figures]``."""
    return np.array([statistic(weights) for weights in resample_people(person, resamples, seed)])


def percentile_interval(draws: np.ndarray, estimate: float = np.nan) -> tuple[float, float]:
    """Returns the low and the high end of a figure's 95% percentile confidence interval.

    Both are NaN if the figure is defined in fewer than 20 resamples, or in under 90% of them.

    Args:
        draws: The figure in each bootstrap resample, ``[resamples]``.
        estimate: The figure on the original data. The interval is widened, if need be, to contain
            it. If a recogniser makes few errors, all the draws can lie on one side of this value.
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

    # Each row of `sums` is one person, so the bootstrap is asked for one weight for each person.
    draws = bootstrap(means, np.arange(len(people)), resamples, seed)  # [resamples, columns]
    column_means = values.mean(0)
    intervals = list(map(percentile_interval, draws.T, column_means))  # (low, high) for each column
    low, high = np.array(intervals).T
    return low, high


def share_interval(marks: np.ndarray, person: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a 95% confidence interval for a share of the images, such as a discard rate.

    A plain binomial interval would be too narrow, because one person's images tend to be discarded
    together. If they always are, 1,000 images of 100 people say no more than 100 images would. So
    the exact binomial (Clopper-Pearson) interval is computed for a smaller number of images, the
    *effective size*. This is Korn and Graubard's method:

    1. Measure the share's ``variance`` by the jackknife, which leaves out one person at a time.
    2. A share of ``n`` independent images has the variance ``share * (1 - share) / n``. Solve that
       for ``n``, the effective size.
    3. Multiply ``n`` by ``t_correction``, which is below 1, since a variance from few people is
       itself uncertain. This widens the interval as much as using Student's t distribution in place
       of the normal one would.

    Fewer than ``MIN_PEOPLE`` people cannot show the variance. The worst case is then assumed, in
    which all images of a person are discarded together.

    Args:
        marks: True for each image that counts towards a share, such as each discarded image. There
            is one column for each share, ``[images, shares]``.
        person: The number of each image's person, ``[images]``.

    Returns:
        The low ends and the high ends, both ``[shares]``.
    """
    person_index = np.unique(person, return_inverse=True)[1]
    sizes = np.bincount(person_index)[:, None]
    people = len(sizes)
    share = marks.mean(0)
    # Start with the effective size of the worst case, which is also the lower bound below. If all
    # people have equally many images, this size is the number of people.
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
    # The ends of the exact binomial interval are quantiles of beta distributions.
    low = np.where(share > 0, stats.beta.ppf(LOW_QUANTILE, marked, unmarked + 1), 0)
    high = np.where(share < 1, stats.beta.ppf(HIGH_QUANTILE, marked + 1, unmarked), 1)
    return low, high


def shuffled_bias_statistics(
    auc_n: Statistic, person: np.ndarray, group: np.ndarray, shuffles: int, seed: int
) -> np.ndarray:
    """Returns the statistics for a permutation test of whether a scorer helps groups unequally.

    AUC_N says how much a recogniser's errors fall when low-quality images are discarded, and lower
    is better. The statistic is ``log(highest AUC_N of any group / lowest AUC_N of any group)``.
    Chance puts it above 0 even if the scorer helps all groups equally. To see how large chance
    makes it, it is computed again after each random shuffle of the group labels among the people.

    Last, the statistics are rescaled to resemble absolute z-scores. Tests can then be compared on
    one scale, so that one correction for multiple testing can cover them all.

    Args:
        auc_n: Given a weight of 1 for a group's images and 0 for all others, returns that group's
            AUC_N. It may return several values, such as one for each scorer.
        person: The number of each image's person, ``[images]``.
        group: The number of each image's group from 0, or -1 to leave it out, ``[images]``.
        shuffles: How many times the labels are shuffled. A person's images get a new label
            together. If a person's images are in two groups, such as two age bands, they form two
            sets, and each set gets its own new label.
        seed: Seeds the shuffles.

    Returns:
        The statistic under the true labels and then under each shuffle, ``[1 + shuffles, values]``.
    """
    has_group = group >= 0
    group_count = group.max() + 1
    # A unit is what a shuffle relabels as a whole: one person's images in one group.
    unit_keys = person[has_group] * group_count + group[has_group]
    units, image_unit = np.unique(unit_keys, return_inverse=True)

    def largest_bias(unit_groups: np.ndarray) -> np.ndarray:
        """Returns ``highest AUC_N / lowest AUC_N - 1``, with each unit in the given group."""
        image_group = np.full(len(group), -1)
        image_group[has_group] = unit_groups[image_unit]
        areas = [auc_n((image_group == number).astype(float)) for number in range(group_count)]
        return np.array([relative_bias(by_group).max() for by_group in np.array(areas).T])

    rng = np.random.default_rng(seed)
    true_groups = units % group_count
    assignments = [true_groups, *(rng.permutation(true_groups) for _ in range(shuffles))]
    return _scale_to_half_normal(np.log1p([largest_bias(groups) for groups in assignments]))


def _scale_to_half_normal(statistics: np.ndarray) -> np.ndarray:
    """Shifts and scales each column to have the same ``SCALING_QUANTILES`` as ``abs(z)``.

    Here ``z`` is standard normal. Row 0 comes from the true group labels, and the other rows from
    shuffled labels. A permutation test is valid only if it treats all rows alike, so row 0 is
    included in the quantiles. If the groups really differ, row 0 is an outlier. That is why the
    scale comes from quantiles, which an outlier hardly moves, and not from a standard deviation.
    """
    with warnings.catch_warnings(action="ignore"):  # a column may be all NaN
        middle, high = np.nanquantile(statistics, SCALING_QUANTILES, axis=0)
        new_middle, new_high = stats.halfnorm.ppf(SCALING_QUANTILES)
        scaled = new_middle + (statistics - middle) / (high - middle) * (new_high - new_middle)
    return np.where(np.isfinite(scaled), scaled, np.nan)
