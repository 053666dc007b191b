"""Adjusts training labels so that the trained model rejects the same share of every group.

An attribute, such as sex, divides people into groups, such as female and male. If one group's
quality labels run lower, a model that learns them rejects that group's images more often. The
repair moves each group's quantiles to their common mean, which keeps the order within each group.
The model then needs no group at run time.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from fiqa_lab.config.options import OneOrMore, Positive
from fiqa_lab.data.bin_names import shareable_labels
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.quantiles import QuantileRepair
from fiqa_lab.models.examples import Examples

FEWEST_PEOPLE_TO_REPAIR = 10  # in a group; a smaller group keeps its labels
#: How often several attributes are repaired in turn. Repairing one disturbs any correlated other.
ROUNDS = 3


@dataclass
class Equalizer:
    """Gives the groups of some attributes the same distribution of labels.

    Where several data sets were joined, each is repaired by itself, since two sets may rightly
    differ in quality.

    Attributes:
        equalize: The attributes to repair, as columns of the data set. With none, it does nothing.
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

        The repair is fitted to undegraded training images alone, or the simulated damage would
        decide the quantiles. A degraded view of an image is shifted by as much as that image.

        Raises:
            UserError: If an attribute does not have two groups that are large enough.
        """
        if not self.columns:
            return labels
        image_labels = labels[examples.source]
        before = np.where(np.isfinite(image_labels), image_labels, labels)
        fit_on = {column: _rows_to_fit(examples, labels, column) for column in self.columns}

        after = before.copy()
        rounds = ROUNDS if len(fit_on) > 1 else 1
        datasets = np.unique(examples.dataset_number)
        for _, column, dataset in product(range(rounds), fit_on, datasets):
            group = np.where(examples.dataset_number == dataset, examples.groups[column], -1)
            rows = fit_on[column] & (group >= 0)
            if rows.any():
                repair = QuantileRepair.fit(after[rows], group[rows])
                after += repair.shift(after, group)
        return labels + self.equalize_strength * (after - before)


def _rows_to_fit(examples: Examples, labels: np.ndarray, column: str) -> np.ndarray:
    """Returns a mask of the images to fit one attribute's repair to, and notes the groups' sizes.

    They are the labelled, undegraded training images of the groups that are large enough, with at
    most ``pairs.max_per_identity`` of any one person.
    """
    options = examples.options
    candidates = examples.clean & ~examples.held_out & np.isfinite(labels)
    candidates[candidates] = draw_per_person(
        examples.person[candidates], options.pairs.max_per_identity, options.seed
    )
    fit_on = np.zeros(len(labels), bool)
    group_sizes: dict[str, int] = {}
    for dataset in np.unique(examples.dataset_number):
        groups = _large_groups(examples, column, candidates & (examples.dataset_number == dataset))
        if len(groups) < 2:
            continue
        for name, members in groups.items():
            fit_on |= members
            group_sizes[name] = group_sizes.get(name, 0) + _count_people(examples, members)
    if not group_sizes:
        raise UserError(
            f"model.equalize: '{column}' needs two groups of {FEWEST_PEOPLE_TO_REPAIR} or more "
            "people with labels, besides those held out."
        )
    people_left_out = _count_people(examples, candidates) - _count_people(examples, fit_on)
    _note_group_sizes(examples, column, group_sizes, people_left_out)
    return fit_on


def _large_groups(examples: Examples, column: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Splits the mask ``rows`` into a mask for each group, and drops groups of too few people."""
    groups = {}
    for number, name in enumerate(examples.group_names[column]):
        members = rows & (examples.groups[column] == number)
        if _count_people(examples, members) >= FEWEST_PEOPLE_TO_REPAIR:
            groups[name] = members
    return groups


def _count_people(examples: Examples, rows: np.ndarray) -> int:
    """Returns how many different people the rows in a mask show."""
    return len(set(examples.person[rows]))


def _note_group_sizes(
    examples: Examples, column: str, group_sizes: dict[str, int], people_left_out: int
) -> None:
    """Records how many people each repaired group has, for the checkpoint and for the terminal."""
    # A checkpoint is handed on to others, and the ends of a range in a group's name, such as a
    # range of ages, could be one person's own value. So it gets names that are safe to share.
    safe_names = shareable_labels((column, name) for name in examples.group_names[column])
    examples.equalized[column] = {
        safe_names[column, name]: size for name, size in group_sizes.items()
    }
    sizes = ", ".join(f"{size:,} {name}" for name, size in group_sizes.items())
    examples.notes.append(
        f"Labels are equalised by {column}, on {sizes} people; {people_left_out:,} have no such "
        "label or too small a group, and keep theirs."
    )
