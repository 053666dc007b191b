"""Sorts a data set's images into groups, so that their results can be compared.

An *attribute*, such as sex, divides the images into *groups*, such as female and male.
"""

import numpy as np
import pandas as pd

from fiqa_lab.config.options import DataOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.groups import build_attribute

#: A group is named by its attribute and its label, such as ``("sex", "female")``.
Group = tuple[str, str]
#: The group of all samples. Its attribute, ``EVERYONE[0]``, and its label are both ``all``.
EVERYONE: Group = ("all", "all")
#: In the results, the attribute ``all`` means everyone, so a user's column of that name is renamed.
COLUMN_CALLED_ALL = "all (column)"
#: What published tables call a usual attribute: FairFace and VGGFace2 the first, CelebA the second.
OTHER_NAMES = {"sex": ("gender", "male")}


class Population:
    """The samples of a data set, and the groups to which each belongs.

    A *sample* is usually an image. But some data sets compare *templates*, which are sets of images
    of one person, and there a sample is a template. A *label* is the name of a group within its
    attribute, such as ``female``.

    Args:
        samples: A data set with one row for each sample.
        options: The user's settings, whose ``groups`` names the attributes to compare.
        counted: Marks the samples to include in the groups, for instance to leave out duplicates.
            By default, all are included.

    Attributes:
        notes: Remarks on the data that are shown with the results. Callers may add more.
        person: The number of each sample's person, ``[samples]``.
        labels: A copy of the data set's table, in which each attribute's column holds each sample's
            label. Where labels replace other values, as ``18 to 39`` replaces an ``age`` of 25, the
            original values move to a column such as ``age (value)``.
        attributes: The names of the attributes.
        order: A dict from each attribute's name to the sorted list of its labels.
        ordered: The names of the attributes whose groups have a natural order, as age bands do.
        counted: Marks the samples that count, ``[samples]``.
        groups: A dict from each group to a mask of its counted samples, ``[samples]``. It always
            has ``EVERYONE``, and leaves out any other group that is empty. A sample counts even if
            no face is found in it.
    """

    def __init__(
        self, samples: Dataset, options: DataOptions, counted: np.ndarray | None = None
    ) -> None:
        self.samples = samples
        self.notes = list(samples.notes)
        self.person = samples.person_numbers()
        self.labels = samples.images.rename(columns={EVERYONE[0]: COLUMN_CALLED_ALL})
        by_name = {
            name: build_attribute(name, self.labels, self.person)
            for name in _attribute_names(options, self.labels)
        }
        self.attributes = list(by_name)
        self.order = {name: grouping.order for name, grouping in by_name.items()}
        self.ordered = [name for name, grouping in by_name.items() if grouping.ordered]
        for name, grouping in by_name.items():
            if name in self.labels and (self.labels[name] != grouping.labels).any():
                self.labels[f"{name} (value)"] = self.labels[name]
            self.labels[name] = grouping.labels
        self.count_only(np.ones(len(samples), bool) if counted is None else counted)

    def count_only(self, counted: np.ndarray) -> None:
        """Sets ``counted``, and forms ``groups`` anew from the samples that it marks."""
        self.counted = counted
        self.groups = {EVERYONE: counted}
        for name, labels in self.order.items():
            for label in labels:
                members = counted & (self.labels[name] == label).to_numpy()
                if members.any():
                    self.groups[name, label] = members

    def group_numbers(self, name: str) -> np.ndarray:
        """Returns the index of each sample's label in ``order[name]``, or -1 if it has none."""
        return pd.Index(self.order[name], dtype=object).get_indexer(self.labels[name])


def _attribute_names(options: DataOptions, labels: pd.DataFrame) -> list[str]:
    """Returns the names of the attributes to compare, which the user lists in ``options.groups``.

    If the user gave no list, it returns each of ``options.usual_groups``, such as sex and race,
    that is a column of ``labels``. In place of a missing one it takes any of its ``OTHER_NAMES``.
    """
    if options.groups is None:
        choices = ([name, *OTHER_NAMES.get(name, ())] for name in options.usual_groups)
        present = ([name for name in choice if name in labels] for choice in choices)
        return list(dict.fromkeys(names[0] for names in present if names))
    names = [str(name).strip().lower() for name in options.groups]
    return [COLUMN_CALLED_ALL if name == EVERYONE[0] else name for name in names]
