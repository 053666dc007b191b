"""Which images are paired."""

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import generator


def draw_per_person(person: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Marks up to ``most`` of each person's images, drawn by the seed."""
    order = np.random.default_rng(seed).permutation(len(person))
    marks = np.zeros(len(person), bool)
    marks[order] = pd.Series(order).groupby(person[order]).cumcount().to_numpy() < most
    return marks


def compared_within(label: str, labels: np.ndarray, gallery: np.ndarray | None) -> np.ndarray:
    """Marks the images of one group, and the gallery images that belong to no group."""
    if gallery is None:
        return labels == label
    return (labels == label) | (gallery & (labels == ""))


def seeded_pairs(
    person: np.ndarray, members: np.ndarray, mated: int, non_mated: int, seed: int
) -> pd.DataFrame:
    """A study's pairs among ``members``. The same arguments always give the same pairs."""
    return sample_pairs(person, members, mated, non_mated, generator(seed, members))


def sample_pairs(
    person: np.ndarray, members: np.ndarray, mated: int, non_mated: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Up to so many pairs of each kind, drawn uniformly and never twice, without listing all."""
    rows = np.flatnonzero(members).astype(np.int32)
    rows = rows[np.argsort(person[rows], kind="stable")]
    # In this order an image's later partners are its person's up to `end`, and others' from there.
    after, end = np.arange(len(rows)) + 1, person[rows].searchsorted(person[rows], "right")
    tables = []
    for same, wanted, first, stop in (
        (True, mated, after, end),
        (False, non_mated, end, len(rows)),
    ):
        offsets = np.concatenate([[0], np.cumsum(stop - first)])
        drawn = np.sort(rng.choice(offsets[-1], min(wanted, offsets[-1]), replace=False))
        a = offsets.searchsorted(drawn, "right") - 1
        b = first[a] + drawn - offsets[a]
        tables.append(pd.DataFrame({"a": rows[a], "b": rows[b], "mated": same}))
    return pd.concat(tables, ignore_index=True)
