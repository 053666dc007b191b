"""What a study compares: the images, the groups, and the pairs within each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import pandas as pd

from fiqa_lab.config.options import Pairing, StudyOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.pairs import compared_within, draw_per_person, seeded_pairs
from fiqa_lab.data.population import EVERYONE, Group, Population
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import Comparisons, Pairs, all_pairs, cosines
from fiqa_lab.metrics.verification import OperatingPoint
from fiqa_lab.studies.templates import template_dataset

ALL_PAIRS_UP_TO = 5_000  # images


class Protocol(Population):
    """A population with its pairs.

    Args:
        whole_set: Counts every image, even where the set's own list of pairs leaves some out.
        needs_mates: Refuses images among which no two are of one person.

    Attributes:
        dataset: The images that are needed. ``samples`` is the same, or its templates.
        paired: Marks the samples that are compared.
    """

    def __init__(
        self,
        dataset: Dataset,
        options: StudyOptions,
        whole_set: bool = False,
        needs_mates: bool = True,
    ) -> None:
        self.options, self.mode = options, self._mode(dataset, options)
        self.needs_mates = needs_mates or self.mode == "official"
        if self.mode == "official" and dataset.templates is None and not whole_set:
            dataset = dataset.select(_listed(dataset))
        self.dataset = dataset
        if dataset.templates is None:
            super().__init__(dataset, options)
        else:
            templates = replace(template_dataset(dataset), notes=dataset.notes)
            super().__init__(templates, options, _listed(templates))
        if self.mode == "official" and options.pairs.name in ("all", "sampled"):
            self.notes.append(
                f"pairs={options.pairs.name} does not apply: the set's own list is used."
            )
        elif self.mode != "official" and not self.paired.all():
            self.notes.append(
                f"Pairs use up to {options.pairs.max_per_identity} images of each person, drawn by "
                "the seed. Discard rates count every image."
            )
        changed = options.pairs != Pairing("auto", options.pairs.max_per_identity)
        if self.mode != "sampled" and options.pairs.name == "auto" and changed:
            raise UserError(
                f"pairs=auto means pairs={self.mode} here, so pairs.mated and pairs.non_mated "
                "would have no effect. Add pairs=sampled."
            )

    def count_only(self, counted: np.ndarray) -> None:
        """A set's own list of pairs is a published protocol, so it stays whole."""
        super().count_only(counted)
        if self.mode == "official":
            self.paired = _listed(self.samples)
        else:
            most, self.paired = self.options.pairs.max_per_identity, np.zeros(len(counted), bool)
            self.paired[counted] = draw_per_person(self.person[counted], most, self.options.seed)
        self.pairs = lru_cache(maxsize=1)(self._pairs)  # a list takes megabytes, so one is held
        self.mated_pairs = cache(self._mated_pairs)
        self._check_pairs()

    @staticmethod
    def _mode(dataset: Dataset, options: StudyOptions) -> str:
        mode = options.pairs.name
        if not dataset.has_identities or dataset.read is None or dataset.templates is not None:
            return "official"
        if mode == "official" and dataset.pairs is None:
            raise UserError("This data set has no pair list of its own. Use pairs=all or sampled.")
        if mode != "auto":
            return mode
        if dataset.gallery is not None:
            return "official"
        return "all" if len(dataset) <= ALL_PAIRS_UP_TO else "sampled"

    @property
    def operating(self) -> OperatingPoint:
        return OperatingPoint(self.options.erc.fmr, self.options.erc.starting_fnmr)

    def _check_pairs(self) -> None:
        if self.mode == "official":
            assert self.samples.pairs is not None
            mated, others = self.samples.pairs["mated"].any(), not self.samples.pairs["mated"].all()
        else:
            sizes = np.bincount(self.person[self.paired], minlength=1)
            mated, others = sizes.max() > 1, bool(np.count_nonzero(sizes) > 1)
        self.has_mates = mated
        if not mated and self.needs_mates:
            raise UserError("There are no mated pairs: a study needs people with several images.")
        if mated and not others and self.options.erc.starting_fnmr is None:
            raise UserError(
                "There are no non-mated pairs, so no FMR can set the threshold.\n"
                "Add other people, or set it by erc.starting_fnmr=0.05."
            )

    def members(self, group: Group) -> np.ndarray:
        """A group's paired samples, and the gallery images that have no label for its attribute."""
        if group == EVERYONE:
            return self.paired
        labels = self.labels[group[0]].to_numpy()
        return self.paired & compared_within(group[1], labels, self.samples.gallery)

    def _pairs(self, group: Group) -> pd.DataFrame:
        """The list for a group, fixed before any image can fail, so that all systems share it."""
        members, pairs = self.members(group), self.samples.pairs
        if self.mode == "sampled":
            wanted, seed = self.options.pairs, self.options.seed
            return seeded_pairs(self.person, members, wanted.mated, wanted.non_mated, seed)
        assert pairs is not None
        return pairs if group == EVERYONE else pairs[members[pairs["a"]] & members[pairs["b"]]]

    def _mated_pairs(self, group: Group) -> int:
        """How many there are, with those that failed."""
        if self.mode != "all" and self.has_mates:
            return int(self.pairs(group)["mated"].sum())
        sizes = np.bincount(self.person[self.members(group)])
        return int(sizes @ (sizes - 1)) // 2

    def compare(
        self, unit: np.ndarray | None, usable: np.ndarray, group: Group = EVERYONE
    ) -> Comparisons:
        """A group's comparisons, without the pairs that have an unusable sample."""
        if unit is None and self.mode != "official":  # there is no recogniser
            nothing = Pairs(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
            return Comparisons.listed(nothing, np.zeros(0, bool), self.person)
        if self.mode == "all":
            assert unit is not None
            members = self.members(group)
            planned, left = (
                int(n) * (int(n) - 1) // 2 for n in (members.sum(), (members & usable).sum())
            )
            keep = int(np.clip(25 * self.options.erc.fmr * left, 2e6, 2e7))
            found = all_pairs(unit, self.person, members & usable, keep)
            return replace(found, lost=planned - left)
        listed = self.pairs(group)
        whole = usable[listed["a"]] & usable[listed["b"]]
        pairs = listed if whole.all() else listed[whole]
        a, b = pairs["a"].to_numpy(), pairs["b"].to_numpy()
        similarity = pairs["similarity"].to_numpy() if unit is None else cosines(unit, a, b)
        found = Comparisons.listed(Pairs(a, b, similarity), pairs["mated"].to_numpy(), self.person)
        return replace(found, lost=len(listed) - len(pairs))

    def group_numbers(self, groups: Sequence[Group]) -> np.ndarray:
        """Each sample's place in ``groups``, or -1."""
        members = [self.groups[group] & self.paired for group in groups]
        return np.select(members, range(len(groups)), -1)


def within_labels(comparisons: Comparisons, labels: np.ndarray) -> Comparisons:
    """Without the mated pairs that span two labels, which belong to no group."""
    mated = comparisons.mated
    return replace(comparisons, mated=mated[labels[mated.a] == labels[mated.b]])


def _listed(dataset: Dataset) -> np.ndarray:
    assert dataset.pairs is not None
    marks = np.zeros(len(dataset), bool)
    marks[dataset.pairs["a"]] = marks[dataset.pairs["b"]] = True
    return marks
