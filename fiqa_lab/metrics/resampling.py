"""Intervals and tests that resample people, since one person's pairs are not independent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fiqa_lab.metrics.bias import relative_bias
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


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95%, or undefined if over a tenth of the resamples are."""
    defined = draws[np.isfinite(draws)]
    if len(defined) < max(20, 0.9 * len(draws)):
        return np.nan, np.nan
    low, high = np.quantile(defined, [0.025, 0.975], method="median_unbiased")
    return low, high


def mean_interval(
    values: np.ndarray, person: np.ndarray, resamples: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Low and high ends for the mean of each column of [images, columns]."""
    who, index = np.unique(person, return_inverse=True)
    if len(who) < 2 or not resamples:
        return np.full(values.shape[1], np.nan), np.full(values.shape[1], np.nan)
    sums, sizes = (
        np.stack([np.bincount(index, column) for column in values.T], 1),
        np.bincount(index),
    )
    draws = bootstrap(lambda w: w @ sums / (w @ sizes), np.arange(len(who)), resamples, seed)
    low, high = np.array([interval(column) for column in draws.T]).T
    return low, high


def share_interval(
    marks: np.ndarray, person: np.ndarray, resamples: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The same for shares. Resampling alone would be certain of a share of none or all."""
    low, high = mean_interval(marks, person, resamples, seed)
    unseen = 0.025 ** (1 / max(1, len(np.unique(person))))
    return np.where(low == 1, unseen, low), np.where(high == 0, 1 - unseen, high)


def gap_p_values(
    auc_n: Statistic, person: np.ndarray, group: np.ndarray, shuffles: int, seed: int
) -> np.ndarray:
    """How often shuffled labels give a largest R_B at least as large as the true labels do.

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

    rng, observed = np.random.default_rng(seed), gaps(units % groups)
    shuffled = np.array([gaps(rng.permutation(units % groups)) for _ in range(shuffles)])
    shuffled = shuffled.reshape(shuffles, len(observed))
    p = (1 + (shuffled >= observed).sum(0)) / (1 + np.isfinite(shuffled).sum(0))
    return np.where(np.isfinite(observed) & (shuffles > 0), p, np.nan)
