"""Shifts quality scores so that all groups of people have the same distribution of scores.

Any quality threshold then discards the same share of each group.
"""

from dataclasses import dataclass

import numpy as np

#: The number of quantiles to fit is the smallest group's size divided by this, within the limits
#: below. For example, if the smallest group has 200 scores, every group gets 20 quantiles.
SCORES_PER_QUANTILE = 10
MIN_QUANTILES = 3
MAX_QUANTILES = 100


@dataclass
class QuantileRepair:
    """A correction that gives all groups the same distribution of scores (Chzhen et al., 2020).

    Each group's median is moved to the mean of all the groups' medians, and likewise for the other
    quantiles. That mean weights each group by its size. Within a group, scores keep their order.

    Attributes:
        shifts: Two arrays for each group's number: the scores at the group's quantiles, without
            repeats, and the amount to add to each of those scores.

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
        levels = (np.arange(count) + 0.5) / count  # for a count of 5: 0.1, 0.3, 0.5, 0.7 and 0.9
        by_group = np.array([np.quantile(values[group == number], levels) for number in groups])
        common = np.average(by_group, axis=0, weights=sizes)  # the target score at each level
        shifts = {}
        for number, quantiles in zip(groups.tolist(), by_group, strict=True):
            # If many scores tie, several quantiles can be the same score. One score can have only
            # one shift, so it gets the mean of those quantiles' shifts.
            distinct, index = np.unique(quantiles, return_inverse=True)
            summed_shifts = np.bincount(index, weights=common - quantiles)
            shifts[number] = distinct, summed_shifts / np.bincount(index)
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
