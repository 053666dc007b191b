"""What a study compares: the images, the groups, and the pairs within each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.degrade import generator
from fiqa_lab.data.pairs import first_per_person, sample_pairs
from fiqa_lab.errors import UserError, unknown
from fiqa_lab.metrics.comparisons import Comparisons, Pairs, all_pairs, cosines
from fiqa_lab.studies.templates import template_dataset

Group = tuple[str, str]  # attribute and label
EVERYONE: Group = ("all", "all")
ALL_PAIRS_UP_TO = 5_000  # images
MOST_GROUPS = 50


class Protocol:
    """Attributes:
    dataset: The images that are needed: those in pairs, and those of the set's folds.
    samples: What is compared. That is the same, or the templates where there are any.
    groups: Marks each group's samples.
    """

    def __init__(self, dataset: Dataset, cfg: DictConfig) -> None:
        self.cfg, self.notes = cfg, list(dataset.notes)
        self.mode = self._mode(dataset)
        paired = np.zeros(len(dataset), bool)
        if dataset.templates is not None:
            paired[:] = True
        elif self.mode == "official":
            paired = _listed(dataset)
        else:
            paired = first_per_person(dataset.people(), cfg.pairs.max_per_identity)
        folds = dataset.pairs is not None and "fold" in dataset.pairs
        needed = paired | _listed(dataset) if folds else paired
        if self.mode != "official" and not paired.all():
            self.notes.append(
                f"Pairs use each person's first {cfg.pairs.max_per_identity} images: "
                f"{paired.sum():,} of {len(dataset):,}."
            )
        self.dataset = self.samples = dataset.select(needed)
        self.paired = paired[needed]
        if dataset.templates is not None:
            self.samples = template_dataset(self.dataset)
            self.paired = _listed(self.samples)
        self.person = self.samples.people()
        self._check_pairs()
        self.attributes = self._attributes()
        self.groups = {EVERYONE: self.paired}
        for attribute in self.attributes:
            labels = self.samples.images[attribute]
            for label in sorted(set(labels[self.paired]) - {""}):
                self.groups[attribute, label] = self.paired & (labels == label).to_numpy()
        self.pairs = cache(self._pairs)

    def _mode(self, dataset: Dataset) -> str:
        mode = self.cfg.pairs.name
        if not dataset.has_identities or dataset.read is None or dataset.templates is not None:
            if mode in ("all", "sampled"):
                self.notes.append(f"pairs={mode} does not apply here: the set's own list is used.")
            return "official"
        if mode == "official" and dataset.pairs is None:
            raise UserError("This data set has no pair list of its own. Use pairs=all or sampled.")
        if mode != "auto":
            return mode
        if dataset.gallery is not None:
            return "official"
        return "all" if len(dataset) <= ALL_PAIRS_UP_TO else "sampled"

    def _check_pairs(self) -> None:
        if self.mode == "official":
            assert self.samples.pairs is not None
            mated, others = self.samples.pairs["mated"].any(), not self.samples.pairs["mated"].all()
        else:
            sizes = np.bincount(self.person[self.paired])
            mated, others = sizes.max() > 1, bool(np.count_nonzero(sizes) > 1)
        if not mated:
            raise UserError("There are no mated pairs: a study needs people with several images.")
        if not others and self.cfg.erc.starting_fnmr is None:
            raise UserError(
                "There are no non-mated pairs, so no FMR can set the threshold.\n"
                "Add other people, or set it by erc.starting_fnmr=0.05."
            )

    def _attributes(self) -> Sequence[str]:
        columns = self.samples.images.columns.difference(["image", "identity"])
        names = [str(name).strip().lower() for name in config.as_list(self.cfg.groups)]
        if self.cfg.groups is None:
            names = [name for name in self.cfg.usual_groups if name in columns]
        for name in names:
            if name not in columns:
                error = unknown("group column", name, columns)
                raise UserError(f"{error} Add columns with dataset.attributes=FILE.")
            if (count := self.samples.images[name].nunique()) > MOST_GROUPS:
                raise UserError(
                    f"The column '{name}' has {count:,} labels, and {MOST_GROUPS} groups are the "
                    "limit. Bin it first."
                )
        return list(dict.fromkeys(names))

    def members(self, group: Group) -> np.ndarray:
        """A group's samples, and the gallery images that have no label for its attribute."""
        if self.samples.gallery is None or group == EVERYONE:
            return self.groups[group]
        unlabelled = (self.samples.images[group[0]] == "").to_numpy()
        return self.groups[group] | (self.samples.gallery & unlabelled & self.paired)

    def _pairs(self, group: Group) -> pd.DataFrame:
        """The list for a group, fixed before any image can fail, so that all systems share it."""
        members, pairs = self.members(group), self.samples.pairs
        if self.mode == "sampled":
            wanted, rng = self.cfg.pairs, generator(self.cfg.seed, members)
            return sample_pairs(self.person, members, wanted.mated, wanted.non_mated, rng)
        assert pairs is not None
        return pairs if group == EVERYONE else pairs[members[pairs["a"]] & members[pairs["b"]]]

    def compare(
        self, unit: np.ndarray | None, usable: np.ndarray, group: Group = EVERYONE
    ) -> tuple[Comparisons, int]:
        """A group's comparisons, and how many of its pairs are lost to unusable samples."""
        if self.mode == "all":
            assert unit is not None
            members = self.members(group)
            planned, left = (
                int(n) * (int(n) - 1) // 2 for n in (members.sum(), (members & usable).sum())
            )
            keep = int(np.clip(25 * self.cfg.erc.fmr * left, 2e6, 2e7))
            return all_pairs(unit, self.person, members & usable, keep), planned - left
        listed = self.pairs(group)
        whole = usable[listed["a"]] & usable[listed["b"]]
        pairs = listed if whole.all() else listed[whole]
        a, b = pairs["a"].to_numpy(), pairs["b"].to_numpy()
        similarity = pairs["similarity"].to_numpy() if unit is None else cosines(unit, a, b)
        found = Comparisons.listed(Pairs(a, b, similarity), pairs["mated"].to_numpy(), self.person)
        return found, len(listed) - len(pairs)

    def group_numbers(self, groups: Sequence[Group]) -> np.ndarray:
        """Each sample's place in ``groups``, or -1."""
        return np.select([self.groups[group] for group in groups], range(len(groups)), -1)


def within_labels(comparisons: Comparisons, labels: np.ndarray) -> Comparisons:
    """Without the mated pairs that span two labels, which belong to no group."""
    mated = comparisons.mated
    return replace(comparisons, mated=mated[labels[mated.a] == labels[mated.b]])


def _listed(dataset: Dataset) -> np.ndarray:
    assert dataset.pairs is not None
    marks = np.zeros(len(dataset), bool)
    marks[dataset.pairs["a"]] = marks[dataset.pairs["b"]] = True
    return marks
