"""The images that every discard rate counts, and their groups."""

import numpy as np

from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError, unknown
from fiqa_lab.settings import DataOptions

Group = tuple[str, str]  # attribute and label
EVERYONE: Group = ("all", "all")
COLUMN_CALLED_ALL = "all (column)"  # in the results, `all` means everyone
MOST_GROUPS = 50


class Population:
    """A data set's samples: its images, or its templates where it has any.

    Attributes:
        groups: Marks the samples that count in each group, those that fail included.
    """

    def __init__(
        self, samples: Dataset, options: DataOptions, counted: np.ndarray | None = None
    ) -> None:
        self.samples, self.notes = samples, list(samples.notes)
        self.person = samples.people()
        self.labels = samples.images.rename(columns={EVERYONE[0]: COLUMN_CALLED_ALL})
        self.attributes = self._attributes(options)
        self.count_only(np.ones(len(samples), bool) if counted is None else counted)

    def count_only(self, counted: np.ndarray) -> None:
        self.counted, self.groups = counted, {EVERYONE: counted}
        for attribute in self.attributes:
            labels = self.labels[attribute]
            for label in sorted(set(labels[counted]) - {""}):
                self.groups[attribute, label] = counted & (labels == label).to_numpy()

    def numbers(self, attribute: str) -> np.ndarray:
        """The place of each sample's label in sorted order, or -1 where it has none."""
        labels = self.labels[attribute]
        return labels.mask(labels == "").factorize(sort=True)[0]

    def _attributes(self, options: DataOptions) -> list[str]:
        columns = self.labels.columns.difference(["image", "identity"])
        names = [str(name).strip().lower() for name in options.groups or ()]
        names = [COLUMN_CALLED_ALL if name == EVERYONE[0] else name for name in names]
        if options.groups is None:
            names = [name for name in options.usual_groups if name in columns]
        for name in names:
            if name not in columns:
                error = unknown("group column", name, columns)
                raise UserError(f"{error} Add columns with dataset.attributes=FILE.")
            if (count := self.labels[name].nunique()) > MOST_GROUPS:
                raise UserError(
                    f"The column '{name}' has {count:,} labels, and {MOST_GROUPS} groups are the "
                    "limit. Bin it first."
                )
        return list(dict.fromkeys(names))
