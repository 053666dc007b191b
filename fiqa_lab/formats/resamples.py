"""Stand-ins for the resamples of people that studies of formats 1 to 3 did not keep.

The intervals of each scorer and of each paired difference give the scorers' covariance, and the
stand-ins are normal draws with it.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import generator

AREA = ["recognizer", "aligner", "convention", "limit"]
COLUMNS = ["recognizer", "aligner", "scorer", "convention", "limit", "resample", "auc_n", "pauc"]
WIDTH = 2 * 1.96  # of a 95% interval, in standard deviations
DRAWS = 2000


def stand_in_resamples(tables: Mapping[str, pd.DataFrame], data: dict[str, Any]) -> pd.DataFrame:
    """The table ``resamples``, without pAUC. ``data`` are the study's hashes, which seed it."""
    summary = tables["summary"].query("attribute == 'all'").dropna(subset="auc_n")
    paired = tables["differences"].query("attribute == 'all'")
    found = []
    for area, rows in summary.groupby(AREA, sort=False):
        keys = dict(zip(AREA, area, strict=True))
        pairs = paired[(paired[AREA] == list(area)).all(axis=1)]
        covariance = _covariance(rows, pairs)
        if not np.isfinite(covariance).all():
            continue
        sizes, axes = np.linalg.eigh(covariance)
        normal = generator(data, area[:2]).normal(size=(DRAWS, len(rows)))
        errors = normal * np.sqrt(sizes.clip(0)) @ axes.T
        drawn = pd.DataFrame(errors + rows["auc_n"].to_numpy(float), columns=list(rows["scorer"]))
        drawn = drawn.reset_index(names="resample").melt("resample", None, "scorer", "auc_n")
        found.append(drawn.assign(pauc=np.nan, **keys)[COLUMNS])
    return pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=COLUMNS)


def _covariance(rows: pd.DataFrame, pairs: pd.DataFrame) -> np.ndarray:
    """Of the AUC_N of the scorers in ``rows``. It holds NaN where an interval is missing."""
    variance = ((rows["auc_n_high"] - rows["auc_n_low"]).to_numpy(float) / WIDTH) ** 2
    names, covariance = list(rows["scorer"]), np.diag(variance)
    of_difference = {
        frozenset((a, b)): ((high - low) / WIDTH) ** 2
        for a, b, low, high in pairs[["scorer", "other_scorer", "low", "high"]].to_numpy()
    }
    for i, j in combinations(range(len(names)), 2):
        between = of_difference.get(frozenset((names[i], names[j])), np.nan)
        covariance[i, j] = covariance[j, i] = (variance[i] + variance[j] - between) / 2
    return covariance
