"""Whom a scorer discards, and what each group's errors become at the common threshold."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import bias
from fiqa_lab.metrics.resampling import share_interval
from fiqa_lab.metrics.support import LEAST_PAIRS
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.studies.evidence import Rating
from fiqa_lab.studies.measures.verification import Row, Trial

DISCARDS = np.arange(11) / 20


def outcomes(trial: Trial, group: Group, kept: np.ndarray) -> dict[str, float]:
    """A mated pair fails in total if one of its images is discarded, or it is falsely rejected."""
    mated = trial.comparisons[group].mated
    fmr, fnmr = trial.rates(group, kept)
    passed = kept[mated.a] & kept[mated.b] & (mated.similarity > np.float64(trial.threshold))
    planned = trial.protocol.mated_pairs(group)  # with those that the recogniser could not use
    supported = planned >= LEAST_PAIRS and not np.isnan(trial.threshold)
    return {
        "discarded": float(np.mean(~kept[trial.protocol.groups[group]])),
        "fmr": fmr,
        "fnmr": fnmr,
        "total_failure": 1 - passed.sum() / planned if supported else np.nan,
    }


def kept_at_each_share(rating: Rating, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of all images to discard, and marks for the samples kept, [shares, samples].

    One quality threshold serves everyone, as in ``score``: it rejects every failure too.
    """
    quality, aims = rating.quality, DISCARDS
    if rating.calibrated is not None:
        aims = np.union1d(aims, np.mean(~(quality[counted] >= rating.calibrated)))
    return aims, np.array([quality >= discard_threshold(quality[counted], share) for share in aims])


def fairness_rows(trial: Trial, scorer: str, rates: Mapping[Group, pd.DataFrame]) -> Iterator[Row]:
    """A scorer's rows of ``fairness.csv``, from each group's ``outcomes`` at each share.

    ``discard`` is the share of all images aimed at. Ties or failures can make ``achieved`` differ.
    """
    protocol, rating = trial.protocol, trial.system.ratings[scorer]
    pool, members, quality = protocol.counted, protocol.groups, rating.quality
    aims, kept = kept_at_each_share(rating, pool)
    achieved = np.mean(~kept[:, pool], axis=1)

    def rows(group: Group, measure: str, **columns: np.ndarray) -> Iterator[Row]:
        columns |= {"discard": aims, "achieved": achieved}
        for index in range(len(aims)):
            row = trial.keys(group, scorer=scorer) | {"measure": measure}
            yield row | {name: column[index] for name, column in columns.items()}

    for group, marks in members.items():
        gone = ~kept[:, marks].T
        low, high = share_interval(gone, protocol.person[marks])
        yield from rows(group, "discarded", value=gone.mean(0), low=low, high=high)
        failed = {"value": gone[:, 0].mean(), "low": low[0], "high": high[0]}
        yield trial.keys(group, scorer=scorer) | {"measure": "failed_share"} | failed
        for measure in ("fmr", "fnmr", "total_failure"):
            yield from rows(group, measure, value=rates[group][measure].to_numpy())

    percentile = np.zeros(len(pool))
    percentile[pool] = 100 * rankdata(np.nan_to_num(quality[pool], nan=-np.inf)) / pool.sum()
    for attribute in protocol.attributes:
        groups = trial.groups_of(attribute)
        if not groups:
            continue
        shares = bias.group_proportions(kept, [members[g] for g in groups])
        for group, share in zip(groups, shares, strict=True):
            yield from rows(group, "share", value=share)
        # One or two people would otherwise set the gap for a whole attribute.
        sizes = {group: len(np.unique(protocol.person[members[group]])) for group in groups}
        large = [group for group in groups if sizes[group] >= bias.LEAST_PEOPLE]
        small = ", ".join(group[1] for group in groups if sizes[group] < bias.LEAST_PEOPLE)
        reason = f"leaves out groups of under {bias.LEAST_PEOPLE} people: {small}" if small else ""
        whole = attribute, EVERYONE[1]
        for measure, value in _score_fairness([percentile[members[g]] for g in large]).items():
            keys = trial.keys(whole, scorer=scorer)
            yield keys | {"measure": measure, "value": value, "reason": reason}
        by_share = np.array([rates[g][["discarded", "fmr", "fnmr"]] for g in large])
        spreads = pd.DataFrame(
            {"fta_dd": bias.gini(discarded)} | bias.error_inequity(fmr, fnmr)
            for discarded, fmr, fnmr in by_share.reshape(-1, len(aims), 3).transpose(1, 2, 0)
        )
        for measure, values in spreads.items():
            for row in rows(whole, str(measure), value=values.to_numpy()):
                yield row | {"reason": reason}


def _score_fairness(groups: list[np.ndarray]) -> dict[str, float]:
    names = ("sqfr", "sqfr_median", "sqfr_lwm", "csqfr", "mdg")
    if len(groups) < 2:
        return dict.fromkeys(names, np.nan)
    by_mean = bias.sqfr([scores.mean() for scores in groups])
    by_median = bias.sqfr([float(np.median(scores)) for scores in groups])
    by_lwm = bias.sqfr(bias.low_weighted_means(groups))
    values = (by_mean, by_median, by_lwm, by_mean**3, bias.mean_discard_gap(groups))
    return dict(zip(names, values, strict=True))
