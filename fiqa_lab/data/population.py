"""The images that every discard rate counts, and their groups."""

import numpy as np
import pandas as pd

from fiqa_lab.config.options import DataOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.groups import attribute

Group = tuple[str, str]  # attribute and label
EVERYONE: Group = ("all", "all")
COLUMN_CALLED_ALL = "all (column)"  # in the results, `all` means everyone


class Population:
    """A data set's samples: its images, or its templates where it has any.

    Attributes:
        groups: Marks the samples that count in each group, those that fail included.
        order: Each attribute's labels, sorted; by number for the attributes in ``ordered``.
    """

    def __init__(
        self, samples: Dataset, options: DataOptions, counted: np.ndarray | None = None
    ) -> None:
        self.samples, self.notes = samples, list(samples.notes)
        self.person = samples.people()
        self.labels = samples.images.rename(columns={EVERYONE[0]: COLUMN_CALLED_ALL})
        found = {name: attribute(name, self.labels, self.person) for name in self._names(options)}
        self.attributes, self.order = list(found), {name: a.order for name, a in found.items()}
        self.ordered = [name for name, each in found.items() if each.ordered]
        for name, each in found.items():
            if name in self.labels and (self.labels[name] != each.labels).any():
                self.labels[f"{name} (value)"] = self.labels[name]
            self.labels[name] = each.labels
        self.count_only(np.ones(len(samples), bool) if counted is None else counted)

    def count_only(self, counted: np.ndarray) -> None:
        self.counted, self.groups = counted, {EVERYONE: counted}
        for name, order in self.order.items():
            for label in order:
                if (members := counted & (self.labels[name] == label).to_numpy()).any():
                    self.groups[name, label] = members

    def numbers(self, name: str) -> np.ndarray:
        """The place of each sample's label in ``order``, or -1 where it has none."""
        return pd.Index(self.order[name], dtype=object).get_indexer(self.labels[name])

    def _names(self, options: DataOptions) -> list[str]:
        if options.groups is None:
            return [name for name in options.usual_groups if name in self.labels]
        names = [str(name).strip().lower() for name in options.groups]
        return [COLUMN_CALLED_ALL if name == EVERYONE[0] else name for name in names]
