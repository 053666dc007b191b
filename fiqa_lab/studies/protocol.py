"""Decides what a study compares: the images, their groups, and the pairs within each group.

A *study* measures a face recogniser's errors on pairs of images. A *mated* pair shows one person
twice, and a *non-mated* pair shows two people. A *group*, such as the women, is written as an
attribute and a label: ``("sex", "female")``. An image *fails* if it cannot be used, for instance
because no face is found in it.

Some data sets compare *templates*, which are sets of images of one person. A *sample* is whatever
is compared: a template in those data sets, and an image in all others.

A face recogniser says that a pair matches if its similarity is above the *match threshold*. That is
usually set to give a target FMR (false match rate: the share of non-mated pairs that match). Some
data sets come with an *official* list of pairs, or with a *gallery* of reference images, such as
mugshots, with which the other images are compared.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import pandas as pd

from fiqa_lab.config.options import PairOptions, StudyOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.pairs import draw_per_person, images_compared_for_group, seeded_pairs
from fiqa_lab.data.population import EVERYONE, Group, Population
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import Comparisons, Pairs, compare_all_pairs, cosines
from fiqa_lab.metrics.verification import OperatingPoint
from fiqa_lab.studies.templates import template_dataset

#: The mode of a study of a gate's log, which holds only scores, and so compares no pairs.
NO_PAIRS = "none"
ALL_PAIRS_UP_TO = 5_000  # images; for more, pairs=auto draws a sample of the pairs

# When all pairs are compared, only the most similar non-mated pairs are kept in memory, as only
# they can be false matches. The number kept is KEPT_PER_FALSE_MATCH times the expected number of
# false matches, but at least FEWEST_KEPT_PAIRS and at most MOST_KEPT_PAIRS.
KEPT_PER_FALSE_MATCH = 25
FEWEST_KEPT_PAIRS = 2e6
MOST_KEPT_PAIRS = 2e7


class StudyProtocol(Population):
    """A data set's samples and groups, with the rule for which pairs of samples are compared.

    From ``Population`` it inherits ``person`` (each sample's person, as a number), ``groups`` (a
    mask of each group's samples), ``counted`` (a mask of the samples that count at all, which
    leaves out duplicates) and ``notes`` (remarks for the reader of the results).

    Args:
        whole_set: Whether to keep all the images. Otherwise, if the official list of pairs is used,
            the images that are in none of its pairs are dropped.
        needs_mates: Whether to refuse a data set in which no two images show the same person.

    Attributes:
        mode: Which pairs are compared: ``all``, a ``sampled`` draw, or the ``official`` list that
            comes with the data set. It is ``none`` for a gate's log, which holds only scores.
        dataset: The images that must be read. The inherited ``samples`` is the same data set,
            unless there are templates. Then ``samples`` has a row for each template.
        paired: Marks the samples that are compared. Unless the pairs are official, it holds at most
            ``pairs.max_per_identity`` images of each person.
        has_mates: Whether there is any mated pair.
        pairs: A function that returns a group's list of pairs. The mode ``all`` has no such lists.
        count_mated_pairs: A function that counts a group's mated pairs, failed images included.

    Raises:
        UserError: If the settings for pairs do not suit the data set, or it lacks a kind of pair.
    """

    def __init__(
        self,
        dataset: Dataset,
        options: StudyOptions,
        whole_set: bool = False,
        needs_mates: bool = True,
    ) -> None:
        self.options = options
        self.mode = _choose_mode(dataset, options.pairs.name)
        self.needs_mates = needs_mates or self.mode == "official"
        if self.mode == "official" and dataset.templates is None and not whole_set:
            dataset = dataset.select(_in_official_pairs(dataset))
        self.dataset = dataset
        # The parent's constructor calls `count_only`, which sets the remaining attributes.
        if dataset.templates is None:
            super().__init__(dataset, options)
        else:
            templates = replace(template_dataset(dataset), notes=dataset.notes)
            super().__init__(templates, options, _in_official_pairs(templates))
        if self.mode != NO_PAIRS:
            self._review_pair_settings(options.pairs)

    def _review_pair_settings(self, pairing: PairOptions) -> None:
        """Adds a note if the pairs are not what the user may expect, and refuses ignored settings.

        The settings ``pairs.mated`` and ``pairs.non_mated`` say how many pairs to draw. They would
        be ignored if ``pairs=auto`` turned out to mean all pairs, or the official ones.
        """
        if self.mode == "official" and pairing.name in ("all", "sampled"):
            self.notes.append(f"pairs={pairing.name} does not apply: the set's own list is used.")
        elif self.mode != "official" and not self.paired.all():
            self.notes.append(
                f"Pairs use up to {pairing.max_per_identity} images of each person, drawn by "
                "the seed. Discard rates count every image."
            )
        # The right side has the default ``mated`` and ``non_mated``, so this detects a change.
        has_own_counts = pairing != PairOptions("auto", pairing.max_per_identity)
        if self.mode != "sampled" and pairing.name == "auto" and has_own_counts:
            raise UserError(
                f"pairs=auto means pairs={self.mode} here, so pairs.mated and pairs.non_mated "
                "would have no effect. Add pairs=sampled."
            )

    def count_only(self, counted: np.ndarray) -> None:
        """Restricts the groups to the samples that ``counted`` marks, and chooses the pairs anew.

        A data set's own list of pairs is a published benchmark, so it always stays whole.
        """
        super().count_only(counted)
        if self.mode == "official":
            self.paired = _in_official_pairs(self.samples)
        elif self.mode == NO_PAIRS:
            self.paired = np.zeros(len(counted), bool)
        else:
            self.paired = np.zeros(len(counted), bool)
            self.paired[counted] = draw_per_person(
                self.person[counted], self.options.pairs.max_per_identity, self.options.seed
            )
        # ``pairs`` and ``count_mated_pairs`` cache their results. The pairs may have just changed,
        # so both start with an empty cache. A list of pairs takes megabytes, so only one is cached.
        self.pairs = lru_cache(maxsize=1)(self._list_pairs)
        self.count_mated_pairs = cache(self._count_mated_pairs)
        self.has_mates, has_non_mated = self._has_mated_and_non_mated()
        if not self.has_mates and self.needs_mates:
            raise UserError(
                "There are no mated pairs (two images of one person), so no recognition errors "
                "can be measured. Add people with several images."
            )
        if self.has_mates and not has_non_mated and self.options.erc.starting_fnmr is None:
            raise UserError(
                "There are no non-mated pairs, so no FMR can set the threshold.\n"
                "Add other people, or set it by erc.starting_fnmr=0.05."
            )

    def _has_mated_and_non_mated(self) -> tuple[bool, bool]:
        """Returns whether there is any mated pair, and whether there is any non-mated pair."""
        if self.mode == "official":
            assert self.samples.pairs is not None
            mated = self.samples.pairs["mated"]
            return bool(mated.any()), not mated.all()
        images_per_person = np.bincount(self.person[self.paired], minlength=1)
        return bool(images_per_person.max() > 1), bool(np.count_nonzero(images_per_person) > 1)

    @property
    def operating_point(self) -> OperatingPoint:
        """What sets the match threshold: a target FMR, or a share of mated pairs to reject."""
        return OperatingPoint(self.options.erc.fmr, self.options.erc.starting_fnmr)

    def compared_samples(self, group: Group) -> np.ndarray:
        """Marks the samples among which a group's pairs are formed.

        Usually these are the group's own samples, as far as ``paired`` marks them. But the group of
        one camera's images must be compared with the mugshots, which belong to no camera. So any
        gallery images that have no label for the group's attribute are marked too.
        """
        if group == EVERYONE:
            return self.paired
        attribute, label = group
        labels = self.labels[attribute].to_numpy()
        return self.paired & images_compared_for_group(label, labels, self.samples.gallery)

    def _list_pairs(self, group: Group) -> pd.DataFrame:
        """Returns a group's pairs, as the row numbers ``a`` and ``b`` and the flag ``mated``.

        Pairs with a failed image stay in the list, so every recogniser starts from the same pairs.
        """
        members = self.compared_samples(group)
        if self.mode == "sampled":
            wanted = self.options.pairs
            seed = self.options.seed
            return seeded_pairs(self.person, members, wanted.mated, wanted.non_mated, seed)
        pairs = self.samples.pairs
        assert pairs is not None
        if group == EVERYONE:
            return pairs
        return pairs[members[pairs["a"]] & members[pairs["b"]]]

    def _count_mated_pairs(self, group: Group) -> int:
        """Returns the number of a group's mated pairs, including those whose images failed."""
        if self.mode != "all" and self.has_mates:
            return int(self.pairs(group)["mated"].sum())
        # A person with n images has n * (n - 1) / 2 pairs.
        images_per_person = np.bincount(self.person[self.compared_samples(group)])
        return int(images_per_person @ (images_per_person - 1)) // 2

    def compare(
        self, embeddings: np.ndarray | None, usable: np.ndarray, group: Group = EVERYONE
    ) -> Comparisons:
        """Returns a group's pairs with their similarities.

        Args:
            embeddings: ``[samples, dimensions]``, at unit length. It is ``None`` if no recogniser
                ran. In the mode ``official``, the similarities are then read from the data set's
                list of pairs. In the other modes, the result is then empty.
            usable: Marks the samples that can be compared. Pairs with any other sample are left
                out, and counted in the result's ``failed_pairs``.
        """
        if embeddings is None and self.mode != "official":  # no recogniser ran
            no_pairs = Pairs(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
            return Comparisons.listed(no_pairs, np.zeros(0, bool), self.person)
        if self.mode == "all":
            assert embeddings is not None
            return self._compare_all_pairs(embeddings, usable, group)
        return self._compare_listed_pairs(embeddings, usable, group)

    def _compare_all_pairs(
        self, embeddings: np.ndarray, usable: np.ndarray, group: Group
    ) -> Comparisons:
        """Compares every two of a group's samples, and keeps the pairs that can be errors.

        Those are all the mated pairs, and the most similar non-mated ones.
        """
        members = self.compared_samples(group)
        planned = _count_pairs_among(members)
        possible = _count_pairs_among(members & usable)
        wanted = KEPT_PER_FALSE_MATCH * self.options.erc.fmr * possible
        keep = int(np.clip(wanted, FEWEST_KEPT_PAIRS, MOST_KEPT_PAIRS))
        comparisons = compare_all_pairs(embeddings, self.person, members & usable, keep)
        return replace(comparisons, failed_pairs=planned - possible)

    def _compare_listed_pairs(
        self, embeddings: np.ndarray | None, usable: np.ndarray, group: Group
    ) -> Comparisons:
        """Compares the pairs in a group's drawn or official list, if both samples are usable."""
        planned = self.pairs(group)
        both_usable = usable[planned["a"]] & usable[planned["b"]]
        pairs = planned if both_usable.all() else planned[both_usable]  # spares a copy
        a = pairs["a"].to_numpy()
        b = pairs["b"].to_numpy()
        if embeddings is None:
            similarity = pairs["similarity"].to_numpy()
        else:
            similarity = cosines(embeddings, a, b)
        mated = pairs["mated"].to_numpy()
        comparisons = Comparisons.listed(Pairs(a, b, similarity), mated, self.person)
        return replace(comparisons, failed_pairs=len(planned) - len(pairs))

    def paired_group_numbers(self, groups: Sequence[Group]) -> np.ndarray:
        """Returns each sample's index in ``groups``, or -1 if it is in none or is not paired."""
        members = [self.groups[group] & self.paired for group in groups]
        return np.select(members, range(len(groups)), -1)

    def counted_group_numbers(self, attribute: str) -> np.ndarray:
        """Returns each sample's group as a number, such as 0 for female and 1 for male.

        It is -1 for a sample that has no label for this attribute, or is not counted.
        """
        return np.where(self.counted, self.group_numbers(attribute), -1)


def _choose_mode(dataset: Dataset, requested: str) -> str:
    """Returns ``all``, ``sampled``, ``official`` or ``none``, given the setting ``pairs``."""
    if dataset.log:
        return NO_PAIRS
    if not dataset.has_identities or dataset.read is None or dataset.templates is not None:
        # Forming new pairs needs person labels and image files, and is not done for templates.
        return "official"
    if requested == "official" and dataset.pairs is None:
        raise UserError("This data set has no pair list of its own. Use pairs=all or sampled.")
    if requested != "auto":
        return requested
    if dataset.gallery is not None:
        return "official"
    return "all" if len(dataset) <= ALL_PAIRS_UP_TO else "sampled"


def _count_pairs_among(marks: np.ndarray) -> int:
    """Returns how many different pairs the marked samples can form."""
    samples = int(marks.sum())
    return samples * (samples - 1) // 2


def _in_official_pairs(dataset: Dataset) -> np.ndarray:
    """Marks the samples that appear in the data set's own list of pairs."""
    assert dataset.pairs is not None
    marks = np.zeros(len(dataset), bool)
    marks[dataset.pairs["a"]] = True
    marks[dataset.pairs["b"]] = True
    return marks
