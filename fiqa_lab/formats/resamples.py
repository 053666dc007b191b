"""Simulates the table ``resamples`` for old studies, saved in versions 1 to 3 of our file format.

A study (one run of ``eval``) rates each scorer (a face quality method) by a number called AUC_N.
That is the average error rate while the worst images are discarded, divided by the rate at the
start. The table ``resamples`` holds each scorer's AUC_N in each bootstrap resample of the people.
The command ``compare`` needs it for the confidence interval of a mean over seeds or data sets.

The old studies lack that table, and kept only 95% confidence intervals. Their table ``summary`` has
one for each scorer's AUC_N, and ``differences`` has one for the difference between any two scorers.
An interval's width gives a variance, and these variances give the scorers' covariance. The
simulated resamples are draws from a normal distribution with that covariance.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import seeded_generator

#: The columns that say how an AUC_N was measured: the face recognition network, the way of cropping
#: faces, the way of computing the error rates, and the share at which discarding stopped. Scorers
#: whose rows agree in all four were measured on the same resamples, so they are simulated together.
SHARED_COLUMNS = ["recognizer", "aligner", "convention", "limit"]
#: The columns of the table ``resamples``.
COLUMNS = ["recognizer", "aligner", "scorer", "convention", "limit", "resample", "auc_n", "pauc"]
#: The width of a 95% interval, in standard deviations.
INTERVAL_WIDTH = 2 * 1.96
DRAWS = 2000


def stand_in_resamples(
    tables: Mapping[str, pd.DataFrame], data_hashes: dict[str, Any]
) -> pd.DataFrame:
    """Returns a table ``resamples`` whose spread matches the intervals in a study's tables.

    Only AUC_N is simulated. The column ``pauc`` (AUC_N before it is normalised) is NaN, because
    the old studies kept no interval for it. If any interval is missing among the scorers that are
    simulated together, none of them gets rows.

    Args:
        data_hashes: The hashes of the study's data. They seed the draws.
    """
    # The attribute "all" marks the rows about everyone, as opposed to one group of people.
    summary = tables["summary"].query("attribute == 'all'").dropna(subset="auc_n")
    differences = tables["differences"].query("attribute == 'all'")
    pieces = []
    for values, rows in summary.groupby(SHARED_COLUMNS, sort=False):
        is_among_these = (differences[SHARED_COLUMNS] == list(values)).all(axis=1)
        covariance = _covariance(rows, differences[is_among_these])
        if not np.isfinite(covariance).all():
            continue
        recognizer_and_aligner = values[:2]
        generator = seeded_generator(data_hashes, recognizer_and_aligner)
        normal = generator.normal(size=(DRAWS, len(rows)))
        # Independent draws get this covariance when they are scaled by the roots of its eigenvalues
        # and rotated by its eigenvectors. The covariance is only approximate, so an eigenvalue may
        # be negative, and then counts as 0.
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        deviations = (normal * np.sqrt(eigenvalues.clip(0))) @ eigenvectors.T
        auc_n = deviations + rows["auc_n"].to_numpy(float)
        by_scorer = pd.DataFrame(auc_n, columns=list(rows["scorer"])).reset_index(names="resample")
        piece = by_scorer.melt(id_vars="resample", var_name="scorer", value_name="auc_n")
        shared = dict(zip(SHARED_COLUMNS, values, strict=True))
        pieces.append(piece.assign(pauc=np.nan, **shared)[COLUMNS])
    return pd.concat(pieces, ignore_index=True) if pieces else pd.DataFrame(columns=COLUMNS)


def _covariance(summary: pd.DataFrame, differences: pd.DataFrame) -> np.ndarray:
    """Returns the ``[scorers, scorers]`` covariance of AUC_N, with NaN for a missing interval.

    It uses ``cov(a, b) = (var(a) + var(b) - var(a - b)) / 2``.
    """
    widths = (summary["auc_n_high"] - summary["auc_n_low"]).to_numpy(float)
    variances = (widths / INTERVAL_WIDTH) ** 2
    variance_of_difference = {
        frozenset((a, b)): ((high - low) / INTERVAL_WIDTH) ** 2
        for a, b, low, high in differences[["scorer", "other_scorer", "low", "high"]].to_numpy()
    }
    scorers = list(summary["scorer"])
    covariance = np.diag(variances)
    for i, j in combinations(range(len(scorers)), 2):
        of_difference = variance_of_difference.get(frozenset((scorers[i], scorers[j])), np.nan)
        covariance[i, j] = covariance[j, i] = (variances[i] + variances[j] - of_difference) / 2
    return covariance
