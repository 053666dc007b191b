"""Many claims at once: step-down max-T (Romano and Wolf), with intervals that agree with it."""

from dataclasses import dataclass

import numpy as np

LEVEL = 0.05
SHOWN, NOT_SHOWN, WITHIN = "shown", "not shown either way", "within margin"


def step_down(observed: np.ndarray, null: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corrected p-values of statistics [claims], from their draws under the null [draws, claims].

    Also each claim's critical value, which its statistic passes just where ``p <= LEVEL``. An
    undefined statistic takes no part.
    """
    p, critical = np.full((2, len(observed)), np.nan)
    order = np.argsort(-observed)[: np.count_nonzero(~np.isnan(observed))]
    if not (len(order) and len(null)):
        return p, critical
    largest = np.maximum.accumulate(np.nan_to_num(null[:, order[::-1]]), axis=1)[:, ::-1]
    reached = (largest >= observed[order]).sum(0)
    p[order] = np.maximum.accumulate((1 + reached) / (len(null) + 1))
    if allowed := int(LEVEL * (len(null) + 1) + 1e-9):
        steps = np.minimum(np.arange(len(order)), np.count_nonzero(p <= LEVEL))
        critical[order] = np.sort(largest, axis=0)[-allowed, steps]
    return p, critical


def verdicts(
    p: np.ndarray, low: np.ndarray, high: np.ndarray, margin: tuple[float, float]
) -> np.ndarray:
    """A difference wholly inside the margin is too small to matter, even if it is real."""
    inside = (low >= margin[0]) & (high <= margin[1])
    return np.select([inside, p <= LEVEL], [WITHIN, SHOWN], NOT_SHOWN)


@dataclass
class Claims:
    """That each of some estimates differs from 0."""

    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray

    @classmethod
    def of(cls, estimates: np.ndarray, draws: np.ndarray, least_spread: float = 1e-9) -> "Claims":
        """``draws`` holds them in the same resamples, [resamples, claims].

        Two nearly equal scorers differ only in rare jumps, which are many times their spread and
        would set the bar for every other claim. ``least_spread`` keeps them from it.
        """
        draws = np.where(np.isfinite(draws), draws, np.nan)
        enough = np.isfinite(draws).sum(0) >= max(20, 0.9 * len(draws))
        spread = np.full(len(estimates), np.nan)
        if enough.any():
            spread[enough] = np.nanstd(draws[:, enough], axis=0, ddof=1)
        spread = np.maximum(spread, least_spread)
        p, critical = step_down(abs(estimates) / spread, abs(draws - estimates) / spread)
        return cls(estimates - critical * spread, estimates + critical * spread, p)
