"""Shifts quality scores so that all groups of people have the same distribution of scores.

Any quality threshold then discards the same share of each group.
"""

from dataclasses import dataclass

import numpy as np

#: One quantile is fitted for so many scores of the smallest group, within the limits below.
SCORES_PER_QUANTILE = 10
MIN_QUANTILES = 3
MAX_QUANTILES = 100


@dataclass
class QuantileRepair:
    """A shift of each group's quantiles onto the mean of all groups' (Chzhen et al., 2020).

    The mean weights each group by its size. Within a group, the shift keeps the scores' order.

    Attributes:
        shifts: By group number, the group's distinct quantiles and how far each is moved.

    Example:
        >>> scores = np.array([1.0, 2.0, 3.0, 5.0, 6.0, 7.0])
        >>> group = np.array([0, 0, 0, 1, 1, 1])
        >>> repair = QuantileRepair.fit(scores, group)
        >>> (scores + repair.shift(scores, group)).round(6).tolist()
        [3.0, 4.0, 5.0, 3.0, 4.0, 5.0]
    """

    shifts: dict[int, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def fit(cls, values: np.ndarray, group: np.ndarray) -> "QuantileRepair":
        """Learns the shifts from each image's score and group number, both ``[images]``."""
        groups, sizes = np.unique(group, return_counts=True)
        count = int(np.clip(sizes.min() // SCORES_PER_QUANTILE, MIN_QUANTILES, MAX_QUANTILES))
        levels = (np.arange(count) + 0.5) / count
        by_group = np.array([np.quantile(values[group == number], levels) for number in groups])
        common = np.average(by_group, axis=0, weights=sizes)
        shifts = {}
        for number, quantiles in zip(groups.tolist(), by_group, strict=True):
            # Equal quantiles cannot be moved apart, so they share the mean of their shifts.
            distinct, index = np.unique(quantiles, return_inverse=True)
            shifts[number] = distinct, np.bincount(index, common - quantiles) / np.bincount(index)
        return cls(shifts)

    def shift(self, values: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Returns the amount to add to each score, given each image's group number.

        It is interpolated between the fitted quantiles and constant beyond them, which keeps the
        scores' order. It is 0 for a group that was not fitted.
        """
        amounts = np.zeros(len(values))
        for number, (quantiles, shifts) in self.shifts.items():
            members = group == number
            amounts[members] = np.interp(values[members], quantiles, shifts)
        return amounts
