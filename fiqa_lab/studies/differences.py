"""Claims about AUC_N: between scorers, against chance, and between groups.

For each convention and limit there are three families: the whole set's scorers, with chance among
them; the scorers within groups; and the groups under each scorer.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics.bias import LEAST_ERRORS
from fiqa_lab.metrics.families import Claims, verdicts
from fiqa_lab.studies.measures.verification import Row

LEAST_SPREAD = 0.005
KEYS = ["recognizer", "aligner", "scorer", "convention", "attribute", "group", "limit"]
COLUMNS = [*KEYS, "other_scorer", "other_group", "difference", "low", "high", "p_value", "verdict"]


@dataclass
class Estimate:
    """A row of the summary, and its AUC_N in each resample of the people."""

    row: Row
    draws: np.ndarray

    @property
    def group(self) -> Group:
        return self.row["attribute"], self.row["group"]

    def sharing(self, *keys: str) -> tuple[object, ...]:
        return tuple(self.row[key] for key in keys)


def differences(estimates: list[Estimate], margin: float) -> pd.DataFrame:
    """Also gives the summary's rows their gain over chance, and their groups' p-value."""
    comparable: dict[tuple[object, ...], list[Estimate]] = defaultdict(list)
    families: dict[tuple[object, ...], list[tuple[Estimate, Estimate | None]]] = defaultdict(list)
    for each in estimates:
        key = each.sharing("recognizer", "aligner", "convention", "limit", "attribute")
        comparable[key].append(each)
    for (_, _, *area, _), members in comparable.items():
        for a, b in combinations(members, 2):
            if a.group == b.group:
                families[*area, "everyone" if a.group == EVERYONE else "within"].append((a, b))
            elif a.row["scorer"] == b.row["scorer"]:
                families[*area, "between"].append((a, b))
        families[*area, "everyone"] += [(a, None) for a in members if a.group == EVERYONE]
    rows = [row for pairs in families.values() if pairs for row in _test(pairs, margin)]

    smallest: dict[tuple[object, ...], float] = defaultdict(lambda: np.nan)
    gap = [key for key in KEYS if key != "group"]
    for row in (row for row in rows if row["group"] != row["other_group"]):
        key = tuple(row[name] for name in gap)
        smallest[key] = np.fmin(smallest[key], row["p_value"])
    for each in estimates:
        each.row["p_value"] = smallest[each.sharing(*gap)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _test(pairs: list[tuple[Estimate, Estimate | None]], margin: float) -> list[Row]:
    values = np.array([a.row["auc_n"] - (b.row["auc_n"] if b else 1) for a, b in pairs])
    draws = np.column_stack([a.draws - (b.draws if b else 1) for a, b in pairs])
    # Resampling a handful of errors says little of how they vary.
    draws[:, [a.row["errors"] < LEAST_ERRORS for a, _ in pairs]] = np.nan
    claims, rows = Claims.of(values, draws, LEAST_SPREAD), []
    verdict = verdicts(claims.p_value, claims.low, claims.high, (-margin, margin))
    for place, (a, b) in enumerate(pairs):
        low, high, p = claims.low[place], claims.high[place], claims.p_value[place]
        if b is None:
            a.row |= {"gain_low": -high, "gain_high": -low, "gain_p_value": p}
            a.row["gain_verdict"] = verdict[place]
            continue
        rows.append(
            {key: a.row[key] for key in KEYS}
            | {"other_scorer": b.row["scorer"], "other_group": b.row["group"]}
            | {"difference": values[place], "low": low, "high": high, "p_value": p}
            | {"verdict": verdict[place]}
        )
    return rows
