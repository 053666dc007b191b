"""Giving every group one distribution of scores, so that each threshold discards equal shares."""

from dataclasses import dataclass

import numpy as np


@dataclass
class QuantileRepair:
    """Moves each group's quantiles onto their weighted mean (Chzhen et al., 2020).

    Attributes:
        shifts: For each group, its quantiles and how far each moves.
    """

    shifts: dict[int, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def fit(cls, values: np.ndarray, group: np.ndarray) -> "QuantileRepair":
        groups, sizes = np.unique(group, return_counts=True)
        count = int(np.clip(sizes.min() // 10, 3, 100))
        levels = (np.arange(count) + 0.5) / count
        own = np.array([np.quantile(values[group == each], levels) for each in groups])
        common, shifts = np.average(own, 0, sizes), {}
        for each, quantiles in zip(groups.tolist(), own, strict=True):
            knots, which = np.unique(quantiles, return_inverse=True)  # ties cannot be split
            shifts[each] = knots, np.bincount(which, common - quantiles) / np.bincount(which)
        return cls(shifts)

    def shift(self, values: np.ndarray, group: np.ndarray) -> np.ndarray:
        """0 for a group that was not fitted. It is constant past the ends, which keeps order."""
        found = np.zeros(len(values))
        for each, (knots, shifts) in self.shifts.items():
            found[group == each] = np.interp(values[group == each], knots, shifts)
        return found
