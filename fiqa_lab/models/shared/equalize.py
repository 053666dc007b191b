"""Repairs labels so that a model discards each group equally, with no group known at run time."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from fiqa_lab.config.options import OneOrMore, Positive
from fiqa_lab.data.bin_names import shared_names
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.quantiles import QuantileRepair
from fiqa_lab.models.examples import Examples

FEWEST_PEOPLE_TO_REPAIR = 10
ROUNDS = 3  # repairing one attribute unsettles another that goes with it


@dataclass
class Equalizer:
    """Works within each data set, as two sets may rightly differ.

    Attributes:
        equalize: The columns whose groups get the same distribution of labels.
        equalize_strength: Scales the repair. A model may learn only part of it.
    """

    equalize: OneOrMore[str] | None = None
    equalize_strength: Positive = 1.0

    @property
    def columns(self) -> list[str]:
        return [name.strip().lower() for name in self.equalize or ()]

    def __call__(self, examples: Examples, labels: np.ndarray) -> np.ndarray:
        """A view moves with its clean image, or the faults would set the quantiles."""
        if not self.columns:
            return labels
        before = np.where(np.isfinite(labels[examples.source]), labels[examples.source], labels)
        after, fitted = before.copy(), {c: self._fitted(examples, labels, c) for c in self.columns}
        rounds = range(ROUNDS if len(fitted) > 1 else 1)
        for _, column, part in product(rounds, fitted, np.unique(examples.part)):
            group = np.where(examples.part == part, examples.groups[column], -1)
            if (rows := fitted[column] & (group >= 0)).any():
                after += QuantileRepair.fit(after[rows], group[rows]).shift(after, group)
        return labels + self.equalize_strength * (after - before)

    def _fitted(self, examples: Examples, labels: np.ndarray, column: str) -> np.ndarray:
        """The clean training images of the groups that are large enough, whose sizes it notes."""
        options, group, person = examples.options, examples.groups[column], examples.person
        usable = examples.clean & ~examples.held_out & np.isfinite(labels)
        usable[usable] = draw_per_person(
            person[usable], options.pairs.max_per_identity, options.seed
        )
        fitted = np.zeros(len(labels), bool)
        sizes: dict[str, int] = {}
        for part in np.unique(examples.part):
            members = {
                name: rows
                for number, name in enumerate(examples.group_names[column])
                if len(set(person[rows := usable & (examples.part == part) & (group == number)]))
                >= FEWEST_PEOPLE_TO_REPAIR
            }
            for name, rows in members.items() if len(members) > 1 else ():
                fitted |= rows
                sizes[name] = sizes.get(name, 0) + len(set(person[rows]))
        if not sizes:
            raise UserError(
                f"model.equalize: '{column}' needs two groups of {FEWEST_PEOPLE_TO_REPAIR} or more "
                "people with labels, besides those held out."
            )
        # These go into the checkpoint, which is handed on.
        shared = shared_names((column, name) for name in examples.group_names[column])
        examples.equalized[column] = {shared[column, name]: size for name, size in sizes.items()}
        left = len(set(person[usable]) - set(person[fitted]))
        examples.notes.append(
            f"Labels are equalised by {column}, on "
            + ", ".join(f"{size:,} {name}" for name, size in sizes.items())
            + f" people; {left:,} have no such label or too small a group, and keep theirs."
        )
        return fitted
