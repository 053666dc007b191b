"""How well a recogniser does before any image is discarded, overall and for each group."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.errors import UserError
from fiqa_lab.metrics import verification as measure
from fiqa_lab.metrics.comparisons import Comparisons, cosines
from fiqa_lab.metrics.verification import OperatingPoint
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.protocol import Protocol

Row = dict[str, Any]
FARS = ("1e-2", "1e-3", "1e-4", "1e-5")


@dataclass
class Trial:
    """A system's comparisons within each group, and the threshold that all groups share."""

    system: System
    protocol: Protocol
    operating: OperatingPoint
    comparisons: dict[Group, Comparisons]
    lost_pairs: dict[Group, int]
    threshold: float

    @classmethod
    def run(cls, system: System, protocol: Protocol) -> "Trial":
        comparisons, lost, operating = {}, {}, protocol.operating
        for group in protocol.groups:
            comparisons[group], lost[group] = protocol.compare(system.unit, system.usable, group)
        threshold = operating.threshold(comparisons[EVERYONE])
        if protocol.has_mates and (not len(comparisons[EVERYONE].mated) or np.isnan(threshold)):
            raise UserError(
                f"With aligner={system.aligner}, {np.sum(~system.usable):,} of "
                f"{len(system.usable):,} images failed, which leaves too few pairs for a threshold."
            )
        return cls(system, protocol, operating, comparisons, lost, threshold)

    def keys(self, group: Group, **more: Any) -> Row:
        return self.system.keys | more | {"attribute": group[0], "group": group[1]}

    def groups_of(self, attribute: str) -> list[Group]:
        return [group for group in self.comparisons if group != EVERYONE and group[0] == attribute]


def verification_rows(trial: Trial) -> list[Row]:
    system, protocol, rows = trial.system, trial.protocol, []
    by_fmr = trial.operating.starting_fnmr is None
    for group, comparisons in trial.comparisons.items():
        members, gallery = protocol.groups[group], protocol.samples.gallery
        fmr, fnmr = comparisons.rates(trial.threshold)
        row = trial.keys(group) | {
            "images": members.sum(),
            "people": len(np.unique(protocol.person[members])),
            "failed": np.sum(members & ~system.found),
            "failed_pairs": trial.lost_pairs[group],
            "mated": len(comparisons.mated),
            "non_mated": comparisons.non_mated,
            "threshold": trial.threshold,
            "target_fmr": trial.operating.fmr if by_fmr else np.nan,
            "fmr": fmr,
            "false_matches": np.round(fmr * comparisons.non_mated),
            "fnmr": fnmr,
            "errors": np.round(fnmr * len(comparisons.mated)),
            "accuracy": np.nan,
        }
        if group == EVERYONE:
            row |= _accuracies(trial)
        row |= {f"tar_at_{far}": measure.true_accept_rate(comparisons, float(far)) for far in FARS}
        if gallery is not None and system.unit is not None:
            row["rank1"] = measure.rank_one(
                system.unit, protocol.person, gallery, members & ~gallery
            )
        rows.append(row)
    return rows


def _accuracies(trial: Trial) -> Row:
    """On the set's folds. Where it has several protocols, ``accuracy`` is the first one's."""
    pairs, unit = trial.protocol.samples.pairs, trial.system.unit
    if pairs is None or unit is None or "fold" not in pairs:
        return {}

    def accuracy(rows: pd.DataFrame) -> float:
        a, b, mated, fold = (rows[key].to_numpy() for key in ("a", "b", "mated", "fold"))
        return measure.fold_accuracy(cosines(unit, a, b), mated, fold)

    if "protocol" not in pairs:
        return {"accuracy": accuracy(pairs)}
    each = {f"accuracy_{n}": accuracy(rows) for n, rows in pairs.groupby("protocol", sort=False)}
    return {"accuracy": next(iter(each.values()), np.nan)} | each
