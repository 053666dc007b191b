"""Comparing groups' discard rates, when each person brings several images that go together.

A group counts as so many independent images as the correlation within people leaves. That
correlation is measured on everyone, so a small group cannot look sure of itself by chance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

RANGE = np.log(1e4)  # of the ratios that an interval's end is sought among


def _likelihood(rate: np.ndarray, size: np.ndarray, model: np.ndarray) -> np.ndarray:
    return size * (xlogy(rate, model) + xlogy(1 - rate, 1 - model))


@dataclass
class Rates:
    """Each group's rate and that of the other groups, with their effective sizes."""

    own: np.ndarray
    others: np.ndarray
    own_size: np.ndarray
    others_size: np.ndarray

    def distance(self, ratio: np.ndarray | float = 1.0) -> np.ndarray:
        """From that true ratio, in standard errors: the root of the likelihood-ratio statistic."""
        a, b, m, n = self.own, self.others, self.own_size, self.others_size
        square, linear, constant = (m + n) * ratio, (m + n * b) * ratio + n + m * a, m * a + n * b
        base = (linear - np.sqrt((linear**2 - 4 * square * constant).clip(0))) / (2 * square)
        free = _likelihood(a, m, a) + _likelihood(b, n, b)
        bound = _likelihood(a, m, (ratio * base).clip(0, 1)) + _likelihood(b, n, base.clip(0, 1))
        return np.sqrt((2 * (free - bound)).clip(0))

    def interval(self, critical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ratios within ``critical`` standard errors. An open end is 0 or inf."""
        with np.errstate(all="ignore"):
            centre = np.nan_to_num(np.log(self.own / self.others)).clip(-RANGE, RANGE)
            ends = []
            for side, unbounded in ((-1, 0), (1, np.inf)):
                near, far = centre, np.full(centre.shape, side * RANGE)
                open_end = self.distance(np.exp(far)) <= critical
                for _ in range(40):
                    inside = self.distance(np.exp(middle := (near + far) / 2)) <= critical
                    near, far = np.where(inside, middle, near), np.where(inside, far, middle)
                end = np.where(open_end, unbounded, np.exp(near))
                ends.append(np.where(np.isfinite(critical), end, np.nan))
        return ends[0], ends[1]


class Cells:
    """The labelled images by person and group: what is independent, and what a shuffle moves.

    Args:
        gone: Marks what each of several thresholds discards, [images, thresholds].
        group: Each image's group from 0, or -1.
    """

    def __init__(self, gone: np.ndarray, person: np.ndarray, group: np.ndarray) -> None:
        labelled, people = group >= 0, person.max() + 1
        cells, cell = np.unique(group[labelled] * people + person[labelled], return_inverse=True)
        self.groups, self._starts = np.unique(cells // people, return_index=True)
        self.people = np.diff(self._starts, append=len(cells))
        size = np.bincount(cell)[:, None].astype(float)
        hits = np.stack([np.bincount(cell, column) for column in gone[labelled].T], 1)
        self.rate = rate = hits.sum(0) / size.sum()
        # Each person weighs by their images, not by their pairs, or one person could decide it.
        together = (hits - rate * size) ** 2 - hits * (1 - rate) ** 2 - (size - hits) * rate**2
        with np.errstate(all="ignore"):
            correlation = (together / size).sum(0) / ((size - 1).sum() * rate * (1 - rate))
        self.correlation = np.nan_to_num(correlation).clip(0, 1)
        self._table = np.hstack([size, size * (size - 1), hits])

    def sums(self) -> np.ndarray:
        return np.add.reduceat(self._table, self._starts)

    def shuffled(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The same sums, with the labels dealt anew each time."""
        for _ in range(count):
            yield np.add.reduceat(self._table[rng.permutation(len(self._table))], self._starts)

    def _parts(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Images, discards, and the discards' variance in units of one image's."""
        images = sums[..., :1]
        return images, sums[..., 2:], images + self.correlation * sums[..., 1:2]

    def rates(self, sums: np.ndarray) -> Rates:
        """[..., groups, thresholds]."""
        (m, a, v), (n, b, w) = self._parts(sums), self._parts(self._table.sum(0) - sums)
        with np.errstate(all="ignore"):  # a lone group has no others
            return Rates(a / m, b / n, m**2 / v, n**2 / w)

    def trend(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rate's change from each group to the next, and its standard error under the null."""
        images, hits, variance = self._parts(sums)
        place = self.groups[:, None].astype(float)
        place = place - (place * images).sum(-2, keepdims=True) / images.sum(-2, keepdims=True)
        spread = (place**2 * images).sum(-2)
        error = np.sqrt(self.rate * (1 - self.rate) * (place**2 * variance).sum(-2))
        return (place * hits).sum(-2) / spread, error / spread
