"""What equal discards would cost, for each gap that is shown.

Each group's scores are moved onto one distribution. Every fifth of the people is moved by what the
other four show, so nobody is judged by a repair that saw them.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import resampling
from fiqa_lab.metrics.bias import LEAST_PEOPLE, supports_interval
from fiqa_lab.metrics.erc import Rejection
from fiqa_lab.metrics.families import SHOWN
from fiqa_lab.metrics.quantiles import QuantileRepair
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.studies.audit.fairness import outcomes
from fiqa_lab.studies.audit.gaps import DISCARDS
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.measures.curves import Settings
from fiqa_lab.studies.measures.verification import Row, Trial
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.results import where

FOLDS = 5
COLUMNS = [
    *("recognizer", "aligner", "scorer", "attribute", "group", "discard", "measure"),
    *("before", "after", "change_low", "change_high"),
]


def equalised(quality: np.ndarray, group: np.ndarray, person: np.ndarray, seed: int) -> np.ndarray:
    """Images without a label, or of a group too small to fit, keep their scores."""
    fold = (np.random.default_rng(seed).permutation(person.max() + 1) % FOLDS)[person]
    sizes = pd.Series(person[group >= 0]).groupby(group[group >= 0]).nunique()
    usable = np.isfinite(quality) & np.isin(group, sizes.index[sizes >= LEAST_PEOPLE])
    repaired = quality.copy()
    for judged in (fold == each for each in range(FOLDS)):
        if (fitted := usable & ~judged).any():
            repair = QuantileRepair.fit(quality[fitted], group[fitted])
            repaired[judged] += repair.shift(quality[judged], group[judged])
    return repaired


def remedy_rows(
    system: System, protocol: Protocol, tested: list[pd.DataFrame], settings: Settings
) -> Iterator[Row]:
    """``tested`` are the tables of gaps and trends."""
    shown: dict[tuple[str, str], None] = {}
    for table in tested:
        own = where(table, verdict=SHOWN, **system.keys)
        shown |= dict.fromkeys(zip(own["scorer"], own["attribute"], strict=True))
    if not shown:
        return
    trial = Trial.run(system, protocol)
    remedies = [Remedy(trial, scorer, attribute, settings) for scorer, attribute in shown]
    for group in protocol.groups:  # the outer loop, so that a group's pairs are compared once
        for remedy in remedies:
            if remedy.attribute == group[0]:
                remedy.add_group(group)
    for remedy in remedies:
        yield from remedy.rows


class Remedy:
    """One scorer's rows for one attribute: its figures before and after equal discards."""

    def __init__(self, trial: Trial, scorer: str, attribute: str, settings: Settings) -> None:
        self.trial = trial
        self.attribute = attribute
        protocol = trial.protocol
        rating = trial.system.ratings[scorer]
        group = np.where(protocol.counted, protocol.numbers(attribute), -1)
        both = rating.quality, equalised(rating.quality, group, protocol.person, settings.seed)
        share = DISCARDS[-1]
        if rating.calibrated is not None:
            share = float(np.mean(~(rating.quality[protocol.counted] >= rating.calibrated)))
        self.kept = [q >= discard_threshold(q[protocol.counted], share) for q in both]
        self.keys = trial.keys((attribute, EVERYONE[1]), scorer=scorer) | {"discard": share}
        self.rows = [self.keys | _area(trial, both, settings)]

    def add_group(self, group: Group) -> None:
        before, after = (outcomes(self.trial, group, kept) for kept in self.kept)
        for measure in ("discarded", "fnmr", "total_failure"):
            values = {"measure": measure, "before": before[measure], "after": after[measure]}
            self.rows.append(self.keys | {"group": group[1]} | values)


def _area(trial: Trial, both: tuple[np.ndarray, np.ndarray], settings: Settings) -> Row:
    """AUC_N for the first convention and limit, with the paired interval of its change."""
    comparisons = trial.comparisons[EVERYONE]
    if not len(comparisons.mated) or np.isnan(trial.threshold):
        return {"measure": "auc_n"}
    damped = resampling.damped(comparisons, settings.operating.fmr)
    rejections, (convention, limit) = [Rejection(damped, q) for q in both], settings.areas[0]

    def areas(weights: np.ndarray | None) -> list[float]:
        curves = (r.curve(convention, settings.operating, weights, limit) for r in rejections)
        return [curve.auc_n(limit) for curve in curves]

    before, after = areas(None)
    draws = resampling.bootstrap(areas, damped.person, settings.resamples, settings.seed)
    if not supports_interval(comparisons, trial.threshold):
        draws[:] = np.nan
    low, high = resampling.interval(np.diff(draws.reshape(-1, 2))[:, 0], after - before)
    values = {"before": before, "after": after, "change_low": low, "change_high": high}
    return {"measure": "auc_n"} | values
