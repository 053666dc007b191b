"""Choosing a quality threshold on the user's data: what it costs, what it gains, and for whom."""

from typing import Any

import numpy as np

from fiqa_lab.errors import UserError
from fiqa_lab.metrics import bias
from fiqa_lab.metrics.comparisons import from_here_on
from fiqa_lab.metrics.resampling import share_interval
from fiqa_lab.studies.protocol import EVERYONE
from fiqa_lab.studies.verification import Row, Trial

MOST_DISCARD = 0.9  # beyond this, a low FNMR is the luck of a few pairs


def _pool(trial: Trial, quality: np.ndarray) -> np.ndarray:
    return trial.protocol.paired & trial.system.usable & np.isfinite(quality)


def by_discard(trial: Trial, quality: np.ndarray, share: float) -> float:
    """The threshold that rejects at most ``share`` of the faces. Equal scores stay together."""
    scores = quality[_pool(trial, quality)]
    return float(scores[bias.kept_after(scores, np.array([share]))[0]].min())


def by_fnmr(trial: Trial, quality: np.ndarray, target: float) -> float:
    """The lowest threshold at which the mated pairs that remain have at most this FNMR."""
    mated = trial.comparisons[EVERYONE].mated
    worse = np.minimum(quality[mated.a], quality[mated.b])
    wrong = (mated.similarity <= np.float64(trial.threshold))[np.isfinite(worse)]
    thresholds, level = np.unique(worse[np.isfinite(worse)], return_inverse=True)
    pairs = from_here_on(np.bincount(level))
    fnmr = from_here_on(np.bincount(level, wrong)) / pairs
    scores = np.sort(quality[_pool(trial, quality)])
    discard = scores.searchsorted(thresholds) / len(scores)
    # No error among n pairs shows only that the rate is below about 3 / n.
    credible = (discard <= MOST_DISCARD) & (pairs * target >= 3)
    if not credible.any():
        raise UserError(
            f"target.fnmr={target} is out of reach: {len(mated):,} mated pairs are too few to show "
            f"it. That takes at least {np.ceil(3 / target):,.0f}."
        )
    if not (reached := credible & (fnmr <= target)).any():
        best = np.where(credible, fnmr, np.inf).argmin()
        raise UserError(
            f"target.fnmr={target} is out of reach on this data. The FNMR starts at {fnmr[0]:.2%}, "
            f"and the lowest that enough pairs support is {fnmr[best]:.2%}, after discarding "
            f"{discard[best]:.0%} of the faces."
        )
    return float(thresholds[reached.argmax()] if reached.argmax() else scores[0])


def effects(
    trial: Trial, quality: np.ndarray, threshold: float, resamples: int, seed: int
) -> list[Row]:
    """For everyone and for each group: the share discarded, and the errors before and after."""
    rows, kept = [], quality >= threshold
    for group, members in trial.protocol.groups.items():
        scored = members & _pool(trial, quality)
        row: dict[str, Any] = {
            "attribute": group[0],
            "group": group[1],
            "images": int(scored.sum()),
        }
        row["failed"] = int(np.sum(members & ~scored))
        gone = ~kept[scored]
        (low,), (high,) = share_interval(
            gone[:, None], trial.protocol.person[scored], resamples, seed
        )
        row |= {
            "discard": gone.mean() if len(gone) else np.nan,
            "discard_low": low,
            "discard_high": high,
        }
        for when, images in (("before", None), ("after", kept)):
            row[f"fmr_{when}"], row[f"fnmr_{when}"] = trial.comparisons[group].rates(
                trial.threshold, images
            )
        rows.append(row)
    return rows
