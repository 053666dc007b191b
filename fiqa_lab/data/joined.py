"""Several data sets as one, for training."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset, Reader
from fiqa_lab.data.labels import unify_spellings
from fiqa_lab.errors import UserError


@dataclass
class ByPrefix:
    readers: dict[str, Reader]

    def __call__(self, name: str) -> bytes:
        part, _, image = name.partition("/")
        return self.readers[part](image)


def join(parts: dict[str, Dataset]) -> Dataset:
    """Images and people are named ``part/name``, so nobody is taken to be in two parts."""
    readers, tables, notes = {}, [], []
    for name, part in parts.items():
        if part.read is None or part.templates is not None:
            raise UserError(f"{name} has no images labelled by person, which training needs.")
        readers[name] = part.read
        people = part.images["identity"] if part.has_identities else part.people().astype(str)
        named = {"image": part.images["image"], "identity": pd.Series(people)}
        tables.append(part.images.assign(**{k: f"{name}/" + v for k, v in named.items()}))
        notes += [f"{name}: {note}" for note in part.notes]
    crops = {name: part.aligner for name, part in parts.items()}
    if len(set(crops.values())) > 1:
        ready = next(name for name, crop in crops.items() if crop)
        raise UserError(f"{ready} brings its own crops, so it cannot be joined with the others.")
    located = [part.faces for part in parts.values() if part.faces is not None]
    return Dataset(
        unify_spellings(pd.concat(tables, ignore_index=True).fillna("")),
        ByPrefix(readers),
        faces=np.concatenate(located) if len(located) == len(parts) else None,
        aligner=crops.popitem()[1],
        notes=notes,
        parts=parts,
    )
