"""Measures a face recogniser's errors before any image is discarded, overall and for each group.

A recogniser turns each face into a vector, its *embedding*. A pair of faces matches if the cosine
similarity of their embeddings is above the *match threshold*. A *mated* pair shows one person
twice, and a *non-mated* pair shows two people. The FMR (false match rate) is the share of non-mated
pairs that match, and the FNMR (false non-match rate) is the share of mated pairs that do not.

- A *sample* is an image or, in a few data sets, a set of images that is compared as one.
- A *system* is one recogniser with one way of cropping faces. It holds the samples' embeddings.
- The *protocol* says which samples each group has, and which pairs of them are compared. A group is
  an attribute with a label, such as ``("sex", "female")``.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import Comparisons, cosines
from fiqa_lab.metrics.support import MIN_PAIRS, supported_rates, whole_set_rates
from fiqa_lab.metrics.verification import (
    OperatingPoint,
    fold_accuracy,
    pairs_to_resolve,
    rank_one,
    true_accept_rate,
)
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.schema import Row

#: The FMRs at which the true accept rate (1 - FNMR) is reported. They are strings because they go
#: into the names of columns, such as ``tar_at_1e-3``.
TRUE_ACCEPT_FMRS = ("1e-2", "1e-3", "1e-4", "1e-5")


class ComparisonsByGroup(Mapping[Group, Comparisons]):
    """Maps each group to its compared pairs, which are computed when they are asked for.

    One group's pairs take megabytes, so only the whole set's and the latest group's are held.
    Finish with a group before you ask for the next, or it is computed twice.

    Args:
        embeddings: ``[samples, dimensions]`` at unit length, or ``None`` if no recogniser ran.
        usable: Marks the samples that can be compared.
    """

    def __init__(
        self, protocol: StudyProtocol, embeddings: np.ndarray | None, usable: np.ndarray
    ) -> None:
        self._protocol = protocol
        self._compare = partial(protocol.compare, embeddings, usable)
        self._held = {EVERYONE: self._compare(EVERYONE)}

    def __getitem__(self, group: Group) -> Comparisons:
        if group not in self._protocol.groups:
            raise KeyError(group)
        if group not in self._held:
            # Free the previous group's pairs before computing the new ones.
            self._held = {EVERYONE: self._held[EVERYONE]}
            self._held[group] = self._compare(group)
        return self._held[group]

    def __iter__(self) -> Iterator[Group]:
        return iter(self._protocol.groups)

    def __len__(self) -> int:
        return len(self._protocol.groups)


@dataclass
class Trial:
    """One system's compared pairs in every group, and the match threshold that all groups share.

    Attributes:
        system: The recogniser's outputs, with the quality scores of the same images.
        protocol: The groups, and the rule for their pairs.
        operating_point: The rule that sets the match threshold: a target FMR, or a target FNMR.
        comparisons: Each group's pairs with their similarities.
        embeddings: The system's embeddings, which stay in memory for as long as the trial does.
        threshold: The match threshold, set on the whole data set. It is NaN if there are too few
            non-mated pairs for the target FMR, or if nobody has two images.
    """

    system: System
    protocol: StudyProtocol
    operating_point: OperatingPoint
    comparisons: Mapping[Group, Comparisons]
    embeddings: np.ndarray | None
    threshold: float

    @classmethod
    def run(cls, system: System, protocol: StudyProtocol) -> "Trial":
        """Loads a system's embeddings, compares the whole set's pairs, and sets the threshold.

        Raises:
            UserError: If so many images failed that no threshold can be set.
        """
        embeddings = None if system.embeddings is None else np.asarray(system.embeddings)
        comparisons = ComparisonsByGroup(protocol, embeddings, system.usable)
        operating_point = protocol.operating_point
        everyone = comparisons[EVERYONE]
        threshold = operating_point.threshold(everyone)
        # A low FMR needs many non-mated pairs: 500 for an FMR of 0.001. A data set that has some,
        # but too few, is no error. Its threshold stays NaN, and a note in the results explains why.
        merely_small = 0 < everyone.non_mated_count < pairs_to_resolve(operating_point.fmr)
        lacks_pairs = not len(everyone.mated) or (np.isnan(threshold) and not merely_small)
        # If nobody in the data set has two images, no threshold is expected in the first place.
        if protocol.has_mates and lacks_pairs:
            raise UserError(
                f"With aligner={system.aligner}, {np.sum(~system.usable):,} of "
                f"{len(system.usable):,} images failed, which leaves too few pairs for a threshold."
            )
        return cls(system, protocol, operating_point, comparisons, embeddings, threshold)

    def error_rates(self, group: Group, kept: np.ndarray | None = None) -> tuple[float, float]:
        """Returns a group's FMR and FNMR at the shared threshold. Too few pairs give NaN.

        Args:
            kept: Marks the samples that are left after discarding. By default, all are.
        """
        comparisons = self.comparisons[group]
        # `supported_rates` gives NaN for a rate that rests on too few pairs. The whole set, with
        # nothing discarded, can skip most of that check: too few pairs make its threshold NaN.
        if group == EVERYONE and (kept is None or kept[comparisons.members].all()):
            return whole_set_rates(comparisons, self.threshold, self.operating_point)
        return supported_rates(comparisons, self.threshold, self.operating_point, kept)

    def key_columns(self, group: Group, **other_columns: str) -> Row:
        """Returns the columns that identify a row about this system and one group."""
        attribute, label = group
        return {**self.system.key_columns, **other_columns, "attribute": attribute, "group": label}

    def groups_of(self, attribute: str) -> list[Group]:
        """Returns the groups into which an attribute, such as sex, divides the samples."""
        return [group for group in self.comparisons if group != EVERYONE and group[0] == attribute]


def verification_row(trial: Trial, group: Group) -> Row:
    """Returns a group's row of the table ``verification``: its sizes and its errors."""
    protocol = trial.protocol
    comparisons = trial.comparisons[group]
    members = protocol.groups[group]
    set_by_fmr = trial.operating_point.starting_fnmr is None  # and not by a target FNMR
    fmr, fnmr = trial.error_rates(group)
    # Counts of errors are given even for a group that has too few pairs for its rates.
    rates = comparisons.rates(trial.threshold)  # FMR, FNMR
    pair_counts = comparisons.counts()  # non-mated, mated
    false_matches, false_non_matches = np.multiply(rates, pair_counts)
    row = trial.key_columns(group) | {
        "images": members.sum(),
        "people": len(np.unique(protocol.person[members])),
        "failed": np.sum(members & ~trial.system.succeeded),
        "failed_pairs": comparisons.failed_pairs,
        "mated": len(comparisons.mated),
        "non_mated": comparisons.non_mated_count,
        "threshold": trial.threshold,
        "target_fmr": trial.operating_point.fmr if set_by_fmr else np.nan,
        "fmr": fmr,
        "false_matches": np.round(false_matches),
        "fnmr": fnmr,
        "errors": np.round(false_non_matches),
        "accuracy": np.nan,
    }
    if group == EVERYONE:
        row |= _accuracy_columns(trial)
    for target in TRUE_ACCEPT_FMRS:
        rate = true_accept_rate(comparisons, float(target))
        row[f"tar_at_{target}"] = rate if len(comparisons.mated) >= MIN_PAIRS else np.nan
    gallery = protocol.samples.gallery
    if gallery is not None and trial.embeddings is not None:
        # The gallery is the data set's reference images. rank1 is the share of the other images
        # whose most similar gallery image shows the right person.
        queries = members & ~gallery
        row["rank1"] = rank_one(trial.embeddings, protocol.person, gallery, queries)
    return row


def _accuracy_columns(trial: Trial) -> Row:
    """Returns the share of pairs that are decided correctly, as benchmarks such as LFW report it.

    A benchmark comes with its own list of pairs, split into folds. Each fold is judged at the
    threshold that is best on the other folds. The result is the column ``accuracy``, or no column
    if the data set has no folds.

    Some data sets have several lists. Their table of pairs then gives each pair's list in a column
    ``protocol`` (which is unrelated to ``trial.protocol``). Each list gets a column
    ``accuracy_NAME``, and ``accuracy`` repeats the first list's value.
    """
    pairs = trial.protocol.samples.pairs
    embeddings = trial.embeddings
    if pairs is None or embeddings is None or "fold" not in pairs:
        return {}

    def accuracy(rows: pd.DataFrame) -> float:
        similarity = cosines(embeddings, rows["a"].to_numpy(), rows["b"].to_numpy())
        return fold_accuracy(similarity, rows["mated"].to_numpy(), rows["fold"].to_numpy())

    if "protocol" not in pairs:
        return {"accuracy": accuracy(pairs)}
    by_list = {
        f"accuracy_{name}": accuracy(rows) for name, rows in pairs.groupby("protocol", sort=False)
    }
    return {"accuracy": next(iter(by_list.values()), np.nan)} | by_list
