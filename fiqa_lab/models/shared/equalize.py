"""Adjusts training labels so that the trained model rejects the same share of every group.

A label is the quality that a model learns to predict for a face, and faces of low predicted quality
are rejected. An attribute, such as sex, divides people into groups, such as female and male. If one
group's labels run lower, the model rejects that group's images more often.

The *repair* gives every group the same distribution of labels. For example, if two equally large
groups have median labels of 0.4 and 0.6, both medians become 0.5. Every other quantile is averaged
over the groups in the same way, so the order within each group is kept. The model learns the
repaired labels, so it need not be told a face's group when it scores.

Groups' photographs can truly differ, as when one group more often wears sunglasses. So if the data
set grades its images' faults (see ``grades.py``), what those faults cost is set aside during the
repair. The groups are then equal among photographs of like pose, sharpness and light.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from fiqa_lab.config.options import OneOrMore, Positive
from fiqa_lab.data.bin_names import shareable_labels
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.quantiles import QuantileRepair
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.shared.costs import real_costs
from fiqa_lab.models.shared.grades import are_graded

FEWEST_PEOPLE_TO_REPAIR = 10  # in a group; a smaller group keeps its labels
#: With several attributes, each is repaired in turn, and the whole round is done this many times.
#: Once is not enough, since repairing sex partly undoes the repair of age if the two correlate.
ROUNDS = 3


@dataclass
class Equalizer:
    """Gives the groups of some attributes the same distribution of labels.

    If the run trains on several data sets, each is repaired by itself, since two sets may rightly
    differ in quality.

    Attributes:
        equalize: The attributes to repair, such as ``["sex"]``. Each is a column of the data set.
            Without any, the labels stay as they are.
        equalize_strength: Multiplies every label's shift. A model may learn only part of the
            shift, and a value above 1 makes up for that.
    """

    equalize: OneOrMore[str] | None = None
    equalize_strength: Positive = 1.0

    @property
    def columns(self) -> list[str]:
        """The attributes to repair, in lower case as the data set spells its columns."""
        return [name.strip().lower() for name in self.equalize or ()]

    def __call__(self, examples: Examples, labels: np.ndarray) -> np.ndarray:
        """Returns the repaired labels, ``[N]``, and notes the groups' sizes in ``examples``.

        ``examples`` may include copies of the images with simulated damage. The repair is fitted to
        the original training images alone, or that damage would decide the quantiles. A copy's
        label is then shifted by as much as its original's label.

        Raises:
            UserError: If an attribute does not have two groups that are large enough.
        """
        if not self.columns:
            return labels
        # Every row starts from the label of its original image, so a copy gets its original's
        # shift. If the original has no label (NaN), a copy starts from its own label.
        original_labels = labels[examples.source]  # ``source`` is the row of each row's original
        before = np.where(np.isfinite(original_labels), original_labels, labels)
        is_graded = are_graded(examples.fault_grades)
        if is_graded.any():
            set_aside = np.where(is_graded, real_costs(examples, labels).sum(1), 0)
            before += set_aside[examples.source]
        fit_on = {column: _rows_to_fit(examples, labels, column) for column in self.columns}
        if is_graded.any():
            examples.notes.append(
                f"The {is_graded.sum():,} graded images are equalised among those of like pose and "
                "faults. So a group whose photographs have more faults keeps lower labels, and may "
                "be rejected more often."
            )

        after = before.copy()
        rounds = ROUNDS if len(fit_on) > 1 else 1
        datasets = np.unique(examples.dataset_number)
        for _, column, dataset in product(range(rounds), fit_on, datasets):
            # Each row's group number. It is -1, which gets no shift, if the group is unknown or the
            # row is from another data set.
            group = np.where(examples.dataset_number == dataset, examples.groups[column], -1)
            rows = fit_on[column] & (group >= 0)
            if rows.any():
                repair = QuantileRepair.fit(after[rows], group[rows])
                after += repair.shift(after, group)
        return labels + self.equalize_strength * (after - before)


def _rows_to_fit(examples: Examples, labels: np.ndarray, column: str) -> np.ndarray:
    """Returns a mask of the images to fit one attribute's repair to, and notes the groups' sizes.

    These are the undamaged training images that have a label, and whose group is large enough. The
    setting ``pairs.max_per_identity`` limits how many are taken of any one person. A data set with
    fewer than two large groups is skipped. ``column`` names the attribute.
    """
    options = examples.options
    candidates = examples.clean & ~examples.held_out & np.isfinite(labels)  # clean: undamaged
    # ``is_drawn`` has one flag for each candidate. Only the drawn ones stay candidates.
    is_drawn = draw_per_person(
        examples.person[candidates], options.pairs.max_per_identity, options.seed
    )
    candidates[candidates] = is_drawn
    fit_on = np.zeros(len(labels), bool)
    repaired: Counter[str] = Counter()  # the number of people in each group
    omissions: list[str] = []
    for dataset in np.unique(examples.dataset_number):
        groups = _groups_among(examples, column, candidates, dataset)
        sizes = {name: _count_people(examples, members) for name, members in groups.items()}
        large = {name: size for name, size in sizes.items() if size >= FEWEST_PEOPLE_TO_REPAIR}
        if len(large) >= 2:
            repaired.update(large)
            fit_on |= np.any([groups[name] for name in large], axis=0)
        where = f" in {examples.dataset_names[dataset]}" if examples.dataset_names else ""
        omissions += _omissions(sizes, large, where)
    if not repaired:
        problem = (
            f"model.equalize: '{column}' needs two groups of {FEWEST_PEOPLE_TO_REPAIR} or more "
            "people with labels, besides those held out."
        )
        raise UserError(" ".join([problem, *omissions]))
    _record_group_sizes(examples, column, repaired)
    # The notes name small groups, so they are for the terminal alone.
    examples.notes += _notes(examples, column, repaired, omissions)
    return fit_on


def _groups_among(
    examples: Examples, column: str, rows: np.ndarray, dataset: int
) -> dict[str, np.ndarray]:
    """Returns, for each group that a data set has, its part of the mask ``rows``.

    That part may be empty, as when all the group's people are held out.
    """
    group = np.where(examples.dataset_number == dataset, examples.groups[column], -1)
    return {
        name: rows & (group == number)
        for number, name in enumerate(examples.group_names[column])
        if number in group
    }


def _count_people(examples: Examples, rows: np.ndarray) -> int:
    """Returns how many different people the rows in a mask show."""
    return len(set(examples.person[rows]))


def _record_group_sizes(examples: Examples, column: str, sizes: Mapping[str, int]) -> None:
    """Records how many people each repaired group has, for the checkpoint."""
    # A group's name can reveal personal data: the age group "61 to 93" gives away the oldest
    # person's age. The checkpoint is handed on to others, so it gets names without such values.
    safe_names = shareable_labels((column, name) for name in examples.group_names[column])
    examples.equalized[column] = {safe_names[column, name]: size for name, size in sizes.items()}


def _omissions(sizes: Mapping[str, int], large: Mapping[str, int], where: str) -> Iterator[str]:
    """Yields sentences that name the groups of a data set that are not repaired, and say why.

    Args:
        sizes: The number of people to learn from in each group.
        large: Those of the groups that have enough people.
        where: Words such as " in lfw", or "" if the run has one data set.
    """
    small = {name: size for name, size in sizes.items() if name not in large}
    if small:
        yield (
            f"There are too few people{where} to equalise {_listed(small)}. A group needs "
            f"{FEWEST_PEOPLE_TO_REPAIR} people to learn from, and those held out do not count."
        )
    if len(large) == 1:
        yield f"No other group{where} is large enough to equalise {_listed(large)} with."


def _notes(
    examples: Examples, column: str, repaired: Mapping[str, int], omissions: list[str]
) -> Iterator[str]:
    """Yields the notes that tell the user which groups are repaired, and which are not."""
    yield f"Labels are equalised by {column}, for these groups only: {_listed(repaired)}."
    if omissions:
        yield (
            f"Some groups are NOT equalised by {column}, so the model may still reject their "
            f"images more often. {' '.join(omissions)} To equalise them, train on more people."
        )
    unknown = _count_people(examples, examples.groups[column] < 0)
    if unknown:
        yield (f"Images whose {column} is unknown are not equalised. They show {_people(unknown)}.")


def _listed(sizes: Mapping[str, int]) -> str:
    """Lists groups with their sizes, as in ``“female” (12 people), “male” (1 person)``."""
    return ", ".join(f"“{name}” ({_people(size)})" for name, size in sizes.items())


def _people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"
