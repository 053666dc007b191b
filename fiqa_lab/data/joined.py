"""Joins several data sets into one, so that a model can be trained on all of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset, ImageReader
from fiqa_lab.data.preparation import unify_spellings
from fiqa_lab.errors import UserError


@dataclass
class JoinedReader:
    """Reads an image called ``DATASET/NAME`` with the reader of its own data set.

    Attributes:
        readers: Each data set's function for reading an image, by the data set's name.
    """

    readers: dict[str, ImageReader]

    def __call__(self, name: str) -> bytes:
        """Returns the named image's encoded bytes."""
        dataset_name, _, image_name = name.partition("/")
        return self.readers[dataset_name](image_name)

    def stamp(self, name: str) -> bytes | None:
        """Returns bytes that change whenever the named image does, or ``None`` if none can tell."""
        dataset_name, _, image_name = name.partition("/")
        stamp = getattr(self.readers[dataset_name], "stamp", None)
        return stamp(image_name) if stamp else None


def join_datasets(datasets: dict[str, Dataset]) -> Dataset:
    """Returns one data set with the images of all the given ones.

    Images and people are renamed to ``DATASET/NAME``. So if two data sets each have a person
    ``001``, those stay two people. Any lists of image pairs to compare are dropped.

    Args:
        datasets: The data sets, by the names that become those prefixes.

    Raises:
        UserError: If a data set has no images labelled by person, or if the data sets need
            different aligners (ways to crop a face), as when only some hold ready-made crops.
    """
    readers = {}
    tables = []
    notes = []
    for name, dataset in datasets.items():
        # A data set with ``templates`` compares whole groups of images, and not single ones.
        if dataset.read is None or dataset.templates is not None:
            raise UserError(f"{name} has no images labelled by person, which training needs.")
        readers[name] = dataset.read
        images = dataset.images
        # Without identities, ``person_numbers`` infers the people from the same-person pairs.
        people = (
            images["identity"] if dataset.has_identities else dataset.person_numbers().astype(str)
        )
        prefix = f"{name}/"
        tables.append(
            images.assign(image=prefix + images["image"], identity=prefix + pd.Series(people))
        )
        notes += [f"{name}: {note}" for note in dataset.notes]

    aligners = {dataset.aligner for dataset in datasets.values()}
    if len(aligners) > 1:
        name = next(name for name, dataset in datasets.items() if dataset.aligner)
        raise UserError(f"{name} brings its own crops, so it cannot be joined with the others.")
    # The faces' known positions are kept only if every data set has them.
    faces = [dataset.faces for dataset in datasets.values() if dataset.faces is not None]
    return Dataset(
        unify_spellings(pd.concat(tables, ignore_index=True).fillna("")),
        JoinedReader(readers),
        faces=np.concatenate(faces) if len(faces) == len(datasets) else None,
        aligner=aligners.pop(),
        notes=notes,
        constituents=datasets,
    )
