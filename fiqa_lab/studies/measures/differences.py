"""Tests which differences in AUC_N are significant: between scorers, groups, and against chance.

AUC_N rates a *scorer*, a method that gives face images a quality score. Image pairs are discarded
one after another, the lowest-quality first, up to a *limit* such as a fifth of them. AUC_N is a
face recogniser's average error rate during that process, divided by its error rate at the start.
Lower is better, and discarding at random (*chance*) gives 1.

AUC_N is an area under a curve, so the code also calls it an *area*. A *convention* fixes details of
that curve, such as whether the recogniser's threshold is set again after each step. AUC_N is
measured on the whole data set, and in each *group* (female) of each *attribute* (sex). To see how
much it varies, it is computed again on random *resamples* of the people (the bootstrap).

Among many tests, some would look significant by luck. So the p-values are corrected for the number
of tests in their *family*. Each convention and limit has three families:

- two scorers, or a scorer and chance, on the whole data set;
- two scorers within one group;
- two groups under one scorer.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics.multiple_testing import Claims, verdicts
from fiqa_lab.studies.schema import Row, table_from_rows

CHANCE_AUC_N = 1
#: A lower limit on the standard error of a difference in AUC_N. The tests divide each difference by
#: its standard error. Two nearly equal scorers tie in most resamples, so theirs is tiny, and in the
#: other resamples the ratio would be huge. To be significant, a difference must beat the family's
#: largest ratio in nearly all resamples. So one such pair could hide every real difference.
LEAST_STANDARD_ERROR = 0.005
#: The columns that identify one AUC_N.
AREA_KEYS = ("recognizer", "aligner", "scorer", "convention", "attribute", "group", "limit")


@dataclass(eq=False)  # so that it is hashed by identity, and can be a dictionary's key
class AreaEstimate:
    """One AUC_N with its bootstrap resamples.

    Attributes:
        row: Its row of the table ``summary``.
        draws: The AUC_N in each resample of the people, or ``None`` if the AUC_N is undefined.
    """

    row: Row
    draws: np.ndarray | None

    @property
    def group(self) -> Group:
        """The attribute and label of the group that it was measured on."""
        return self.row["attribute"], self.row["group"]

    @property
    def is_testable(self) -> bool:
        """Whether it has a confidence interval, and no ``reason`` warns of too little data."""
        return not self.row["reason"] and bool(np.isfinite(self.row["auc_n_low"]))

    @property
    def highest_possible(self) -> float:
        """The AUC_N if every pair that is left were an error. The lowest possible AUC_N is 0."""
        return 1 / self.row["fnmr0"]


class _Contrast(NamedTuple):
    """The difference of two AUC_N values. Where ``second`` is ``None``, it stands for chance."""

    first: AreaEstimate
    second: AreaEstimate | None

    def value(self) -> float:
        """Returns the first AUC_N less the second."""
        second = self.second.row["auc_n"] if self.second else CHANCE_AUC_N
        return self.first.row["auc_n"] - second

    def draws(self) -> np.ndarray:
        """Returns the difference in each resample. Both sides have the same resamples.

        The bootstrap is unreliable on too little data. So if either side is not testable, the
        result is all NaN, which keeps the difference out of its family's tests.
        """
        second = self.second.draws if self.second else CHANCE_AUC_N
        assert self.first.draws is not None and second is not None
        if all(side.is_testable for side in (self.first, self.second) if side):
            return self.first.draws - second
        return np.full(len(self.first.draws), np.nan)

    def possible_range(self) -> tuple[float, float]:
        """Returns the lowest and the highest value that the difference can have."""
        if self.second is None:
            return -CHANCE_AUC_N, self.first.highest_possible - CHANCE_AUC_N
        return -self.second.highest_possible, self.first.highest_possible


def compare_areas(
    estimates: Sequence[AreaEstimate], margin: float, simulated: Collection[str] = ()
) -> tuple[pd.DataFrame, dict[AreaEstimate, Row]]:
    """Tests the differences among a study's AUC_N values. Undefined values take no part.

    Args:
        margin: A difference in AUC_N below this is too small to matter.
        simulated: The attributes whose groups are simulated faults, and not people. Scorers are
            compared within each such group, but the groups are not compared with each other.

    Returns:
        The table ``differences``, and a dictionary that gives each defined estimate these further
        columns for its row of the table ``summary``:

        - ``p_value`` says whether any groups of its attribute differ under its scorer. It is the
          least p-value among all pairs of those groups, or NaN if no pair was tested.
        - The ``gain_*`` columns test it against chance. Only an estimate on the whole data set has
          them.
    """
    defined = [estimate for estimate in estimates if estimate.draws is not None]
    summary_columns: dict[AreaEstimate, Row] = {estimate: {} for estimate in defined}
    rows = []
    for family in _families(defined, simulated):
        for (first, second), result in zip(family, _test_family(family, margin), strict=True):
            if second is None:
                summary_columns[first] |= _gain_columns(result)
                continue
            keys = {key: first.row[key] for key in AREA_KEYS}
            other = {"other_scorer": second.row["scorer"], "other_group": second.row["group"]}
            rows.append(keys | other | result)

    # Find the least p-value between two groups, for each attribute under each scorer.
    least_p_value: dict[tuple[object, ...], float] = defaultdict(lambda: np.nan)
    for row in rows:
        if row["group"] != row["other_group"]:
            key = _key_without_group(row)
            least_p_value[key] = np.fmin(least_p_value[key], row["p_value"])
    for estimate in defined:
        summary_columns[estimate]["p_value"] = least_p_value[_key_without_group(estimate.row)]
    return table_from_rows("differences", rows), summary_columns


def _key_without_group(row: Row) -> tuple[object, ...]:
    """Returns the row's ``AREA_KEYS`` without ``group``, so that women and men share one key."""
    return tuple(row[key] for key in AREA_KEYS if key != "group")


def _families(estimates: list[AreaEstimate], simulated: Collection[str]) -> list[list[_Contrast]]:
    """Lists every difference to test, sorted into the families that are corrected together."""
    # Two areas can be compared only if they differ in nothing but their scorer or their group.
    comparable: dict[tuple[object, ...], list[AreaEstimate]] = defaultdict(list)
    shared_keys = ("recognizer", "aligner", "convention", "limit", "attribute")
    for estimate in estimates:
        comparable[tuple(estimate.row[key] for key in shared_keys)].append(estimate)

    families: dict[tuple[object, ...], list[_Contrast]] = defaultdict(list)
    for (_, _, convention, limit, attribute), members in comparable.items():
        for first, second in combinations(members, 2):
            if first.group == second.group:
                family = "whole set" if first.group == EVERYONE else "within groups"
            elif first.row["scorer"] == second.row["scorer"] and attribute not in simulated:
                family = "between groups"
            else:
                continue
            families[convention, limit, family].append(_Contrast(first, second))
        families[convention, limit, "whole set"] += [
            _Contrast(estimate, None) for estimate in members if estimate.group == EVERYONE
        ]
    return [family for family in families.values() if family]


def _test_family(contrasts: list[_Contrast], margin: float) -> list[Row]:
    """Returns each difference with its confidence interval, corrected p-value and verdict.

    The verdict says whether the difference is significant, smaller than ``margin``, or neither.
    """
    values = np.array([contrast.value() for contrast in contrasts])
    draws = np.column_stack([contrast.draws() for contrast in contrasts])
    claims = Claims.from_resamples(values, draws, LEAST_STANDARD_ERROR)
    # An interval reaches equally far to both sides, so it can pass the end of the scale, as with a
    # gain of over 100%. The true value is never there, so cutting that part off loses no coverage.
    lowest, highest = np.transpose([contrast.possible_range() for contrast in contrasts])
    low, high = np.clip([claims.low, claims.high], lowest, highest)
    verdict = verdicts(claims.p_value, low, high, (-margin, margin))
    return [
        {
            "difference": values[i],
            "low": low[i],
            "high": high[i],
            "p_value": claims.p_value[i],
            "verdict": verdict[i],
        }
        for i in range(len(contrasts))
    ]


def _gain_columns(result: Row) -> Row:
    """Restates a test of ``AUC_N - 1`` as one of the gain over chance, ``1 - AUC_N``.

    The sign flips, so the interval's ends change places.
    """
    return {
        "gain_low": -result["high"],
        "gain_high": -result["low"],
        "gain_p_value": result["p_value"],
        "gain_verdict": result["verdict"],
    }
