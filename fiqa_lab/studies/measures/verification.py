"""How well a recogniser does before any image is discarded, overall and for each group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.errors import UserError
from fiqa_lab.metrics import verification as measure
from fiqa_lab.metrics.comparisons import Comparisons, cosines
from fiqa_lab.metrics.support import LEAST_PAIRS, supported_rates, whole_set_rates
from fiqa_lab.metrics.verification import OperatingPoint
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.protocol import Protocol

Row = dict[str, Any]
FARS = ("1e-2", "1e-3", "1e-4", "1e-5")


class ComparisonsByGroup(Mapping[Group, Comparisons]):
    """A system's comparisons within each group, made when they are asked for.

    One group's take megabytes, so only the whole set's and the latest group's are held. Finish
    with a group before you ask for the next.
    """

    def __init__(self, protocol: Protocol, unit: np.ndarray | None, usable: np.ndarray) -> None:
        self._protocol = protocol
        self._compare = partial(protocol.compare, unit, usable)
        self._held = {EVERYONE: self._compare(EVERYONE)}

    def __getitem__(self, group: Group) -> Comparisons:
        if group not in self._protocol.groups:
            raise KeyError(group)
        if group not in self._held:
            self._held = {EVERYONE: self._held[EVERYONE]}
            self._held[group] = self._compare(group)
        return self._held[group]

    def __iter__(self) -> Iterator[Group]:
        return iter(self._protocol.groups)

    def __len__(self) -> int:
        return len(self._protocol.groups)


@dataclass
class Trial:
    """A system's comparisons within each group, and the threshold that all groups share.

    Attributes:
        unit: The system's embeddings, which are in memory for as long as the trial is.
        threshold: NaN where too few non-mated pairs resolve the FMR, or nobody has two images.
    """

    system: System
    protocol: Protocol
    operating: OperatingPoint
    comparisons: Mapping[Group, Comparisons]
    unit: np.ndarray | None
    threshold: float

    @classmethod
    def run(cls, system: System, protocol: Protocol) -> "Trial":
        unit = None if system.unit is None else np.asarray(system.unit)
        comparisons = ComparisonsByGroup(protocol, unit, system.usable)
        operating = protocol.operating
        everyone = comparisons[EVERYONE]
        threshold = operating.threshold(everyone)
        unresolved = 0 < everyone.non_mated < measure.pairs_to_resolve(operating.fmr)
        unusable = not len(everyone.mated) or (np.isnan(threshold) and not unresolved)
        if protocol.has_mates and unusable:
            raise UserError(
                f"With aligner={system.aligner}, {np.sum(~system.usable):,} of "
                f"{len(system.usable):,} images failed, which leaves too few pairs for a threshold."
            )
        return cls(system, protocol, operating, comparisons, unit, threshold)

    def rates(self, group: Group, kept: np.ndarray | None = None) -> tuple[float, float]:
        """A group's FMR and FNMR at the common threshold, where it has enough pairs for them."""
        if group == EVERYONE and (kept is None or kept[self.comparisons[group].members].all()):
            return whole_set_rates(self.comparisons[group], self.threshold, self.operating)
        return supported_rates(self.comparisons[group], self.threshold, self.operating, kept)

    def keys(self, group: Group, **more: Any) -> Row:
        return self.system.keys | more | {"attribute": group[0], "group": group[1]}

    def groups_of(self, attribute: str) -> list[Group]:
        return [group for group in self.comparisons if group != EVERYONE and group[0] == attribute]


def verification_row(trial: Trial, group: Group) -> Row:
    """A group's row of ``verification.csv``: its sizes, and its errors at the common threshold."""
    protocol = trial.protocol
    comparisons = trial.comparisons[group]
    members = protocol.groups[group]
    by_fmr = trial.operating.starting_fnmr is None
    fmr, fnmr = trial.rates(group)
    # A count is a fact about these pairs, even where they are too few for a rate.
    false_matches, errors = np.multiply(comparisons.rates(trial.threshold), comparisons.counts())
    row = trial.keys(group) | {
        "images": members.sum(),
        "people": len(np.unique(protocol.person[members])),
        "failed": np.sum(members & ~trial.system.found),
        "failed_pairs": comparisons.lost,
        "mated": len(comparisons.mated),
        "non_mated": comparisons.non_mated,
        "threshold": trial.threshold,
        "target_fmr": trial.operating.fmr if by_fmr else np.nan,
        "fmr": fmr,
        "false_matches": np.round(false_matches),
        "fnmr": fnmr,
        "errors": np.round(errors),
        "accuracy": np.nan,
    }
    if group == EVERYONE:
        row |= _accuracies(trial)
    for far in FARS:
        rate = measure.true_accept_rate(comparisons, float(far))
        row[f"tar_at_{far}"] = rate if len(comparisons.mated) >= LEAST_PAIRS else np.nan
    gallery = protocol.samples.gallery
    if gallery is not None and trial.unit is not None:
        row["rank1"] = measure.rank_one(trial.unit, protocol.person, gallery, members & ~gallery)
    return row


def _accuracies(trial: Trial) -> Row:
    """On the set's folds. Where it has several protocols, ``accuracy`` is the first one's."""
    pairs, unit = trial.protocol.samples.pairs, trial.unit
    if pairs is None or unit is None or "fold" not in pairs:
        return {}

    def accuracy(rows: pd.DataFrame) -> float:
        a, b, mated, fold = (rows[key].to_numpy() for key in ("a", "b", "mated", "fold"))
        return measure.fold_accuracy(cosines(unit, a, b), mated, fold)

    if "protocol" not in pairs:
        return {"accuracy": accuracy(pairs)}
    each = {f"accuracy_{n}": accuracy(rows) for n, rows in pairs.groupby("protocol", sort=False)}
    return {"accuracy": next(iter(each.values()), np.nan)} | each
