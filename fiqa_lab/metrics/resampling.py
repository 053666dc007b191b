"""Intervals and tests that resample people, since one person's pairs are not independent."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from fiqa_lab.metrics.bias import LEAST_PEOPLE, relative_bias
from fiqa_lab.metrics.comparisons import Comparisons

Statistic = Callable[[np.ndarray], Sequence[float] | np.ndarray]


def resample_people(person: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Each image's weight in draws of people with replacement. One seed pairs up the draws."""
    rng, people = np.random.default_rng(seed), person.max() + 1
    for _ in range(resamples):
        yield np.bincount(rng.integers(people, size=people), minlength=people).astype(float)[person]


def damped(comparisons: Comparisons, fmr: float) -> Comparisons:
    """The comparisons, made ready for a bootstrap that is not too wide.

    A non-mated pair is drawn through both its people, which counts the chance that belongs to the
    pair itself three times. The damping brings the variance of the number of false matches down
    to its estimate for dyadic data: what their people share, less the pairs' own part once.
    """
    false, person = comparisons.hardest[: int(fmr * comparisons.non_mated)], comparisons.person
    if not len(false):
        return comparisons
    people, ends = person.max() + 1, np.sort([person[false.a], person[false.b]], axis=0)
    own = np.square(np.unique(ends[0] * people + ends[1], return_counts=True)[1]).sum()
    pairs_of = np.bincount(person[np.concatenate(comparisons.sample)], minlength=people)
    excess = (
        np.bincount(ends.ravel(), minlength=people) - 2 * len(false) * pairs_of / pairs_of.sum()
    )
    shared = excess @ excess
    return replace(comparisons, damping=min(1, np.sqrt(max(shared - own, own) / (shared + own))))


def bootstrap(statistic: Statistic, person: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    """A statistic of the images' weights in each resample, [resamples, values]."""
    return np.array([statistic(weights) for weights in resample_people(person, resamples, seed)])


def interval(draws: np.ndarray, estimate: float = np.nan) -> tuple[float, float]:
    """The central 95%, or undefined if over a tenth of the resamples are.

    With few errors the resamples can all fall to one side, so it is widened to the estimate.
    """
    defined = draws[np.isfinite(draws)]
    if len(defined) < max(20, 0.9 * len(draws)):
        return np.nan, np.nan
    low, high = np.quantile(defined, [0.025, 0.975], method="median_unbiased")
    return np.fmin(low, estimate), np.fmax(high, estimate)


def mean_interval(
    values: np.ndarray, person: np.ndarray, resamples: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Low and high ends for the mean of each column of [images, columns]."""
    who, index = np.unique(person, return_inverse=True)
    if len(who) < LEAST_PEOPLE or not resamples:
        return np.full(values.shape[1], np.nan), np.full(values.shape[1], np.nan)
    sums, sizes = (
        np.stack([np.bincount(index, column) for column in values.T], 1),
        np.bincount(index),
    )
    draws = bootstrap(lambda w: w @ sums / (w @ sizes), np.arange(len(who)), resamples, seed)
    low, high = np.array(list(map(interval, draws.T, values.mean(0)))).T
    return low, high


def share_interval(marks: np.ndarray, person: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Korn and Graubard's 95% interval for the share marked in each column of [images, columns].

    It is Clopper and Pearson's, for as many independent images as vary like these people. A few
    people cannot show how much that is, so each then counts as one image.
    """
    index = np.unique(person, return_inverse=True)[1]
    sizes, share = np.bincount(index)[:, None], marks.mean(0)
    count = fewest = np.full(len(share), len(marks) ** 2 / np.square(sizes).sum())
    if (people := len(sizes)) >= LEAST_PEOPLE:
        sums = np.stack([np.bincount(index, column) for column in marks.T], 1)
        variance = (people - 1) * ((sums.sum(0) - sums) / (len(marks) - sizes)).var(0)
        doubt = (stats.norm.ppf(0.975) / stats.t.ppf(0.975, people - 1)) ** 2
        with np.errstate(all="ignore"):
            count = np.fmax(doubt * share * (1 - share) / variance, fewest).clip(max=len(marks))
    hits = share * count
    low = np.where(share > 0, stats.beta.ppf(0.025, hits, count - hits + 1), 0)
    return low, np.where(share < 1, stats.beta.ppf(0.975, hits + 1, count - hits), 1)


def shuffled_gaps(
    auc_n: Statistic, person: np.ndarray, group: np.ndarray, shuffles: int, seed: int
) -> np.ndarray:
    """The largest R_B under the true labels and then under shuffled ones, [1 + shuffles, values].

    Each is scaled like a normal deviate's size, so that other tests can stand beside it. The scale
    is of quantiles: the true labels must have their part in it, and a real gap must not stretch it.

    Args:
        auc_n: One or more AUC_N values of the images whose weight is 1.
        group: Each image's group from 0, or -1 to leave it out. Labels move among people; a
            person whose images have several labels moves as one unit per label.
    """
    labelled, groups = group >= 0, group.max() + 1
    units, unit = np.unique(person[labelled] * groups + group[labelled], return_inverse=True)

    def gaps(labels: np.ndarray) -> np.ndarray:
        assigned = np.full(len(group), -1)
        assigned[labelled] = labels[unit]
        values = np.array([auc_n((assigned == g).astype(float)) for g in range(groups)])
        return np.array([relative_bias(column).max() for column in values.T])

    rng, labels = np.random.default_rng(seed), units % groups
    dealt = [labels, *(rng.permutation(labels) for _ in range(shuffles))]
    found, levels = np.log1p([gaps(each) for each in dealt]), [0.5, 0.9]
    with warnings.catch_warnings(action="ignore"):  # where no shuffle is defined
        (middle, high), usual = np.nanquantile(found, levels, axis=0), stats.halfnorm.ppf(levels)
        scaled = usual[0] + (found - middle) / (high - middle) * (usual[1] - usual[0])
    return np.where(np.isfinite(scaled), scaled, np.nan)
