"""Copies of one photograph, which would pass for easy mated pairs or for false matches."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fiqa_lab.errors import naming
from fiqa_lab.pipeline.pipeline import Pipeline

NEAR = 0.95  # the similarity above which two images are taken for one photograph
SEARCHED_ACROSS_PEOPLE = 50_000  # images; the search is square in their number
SIMILARITIES_AT_ONCE = 2_000_000
NAMED = 10


def distinct_images(pipeline: Pipeline) -> tuple[np.ndarray, list[str]]:
    """Marks the images that count, after a run with ``Pipeline.pixel_hashes``, and says why not.

    Images with the same file or the same pixels count once. Under two identities they do not
    count at all. Those without a face all count: each is a failure, such as a blank placeholder.
    """
    images = pipeline.photos.dataset.images
    table = pd.DataFrame({"image": images["image"], "person": images.get("identity", "")})
    table = table.assign(file=pipeline.photos.content, pixels=pipeline.pixel_hashes().values)
    table = table[pipeline.has_face()]
    # A degradation can give two copies of one file different pixels.
    table["pixels"] = table.groupby("file")["pixels"].transform("first")
    table = table[table.duplicated("pixels", keep=False)]
    by_photograph = table.groupby("pixels", sort=False)
    table["original"] = by_photograph["image"].transform("first")
    shared = by_photograph["person"].transform("nunique") > 1
    repeats = table[~shared & table.duplicated("pixels")]

    notes = []
    if len(repeats):
        note = f"Copies of an image count once: {len(repeats):,} left out."
        notes.append(naming(note, repeats["image"] + " = " + repeats["original"], NAMED))
    if shared.any():
        owners = table[shared].groupby("pixels", sort=False)
        cases = owners.agg(people=("person", _joined), files=("image", _joined))
        cases = cases.drop_duplicates("people")
        note = (
            f"{shared.sum():,} images are left out, as each also stands under another identity. "
            "If those identities are one person, merge them."
        )
        notes.append(naming(note, cases["people"] + " (" + cases["files"] + ")", NAMED))
    counted = np.ones(len(images), bool)
    counted[repeats.index] = counted[table.index[shared]] = False
    return counted, notes


def _joined(names: pd.Series) -> str:
    return " = ".join(names.unique())


def near_copy_notes(unit: np.ndarray, person: np.ndarray, names: np.ndarray) -> list[str]:
    """Reports the images whose embeddings nearly coincide, as a resized or re-saved copy's do."""
    notes = []
    if len(person) <= SEARCHED_ACROSS_PEOPLE:
        found = list(_nearest_earlier(unit))
    else:
        notes.append(
            f"Above {SEARCHED_ACROSS_PEOPLE:,} images, near copies are sought only within a person."
        )
        by_person = pd.Series(person).groupby(person).indices.values()
        found = [(rows[a], rows[b]) for rows in by_person for a, b in _nearest_earlier(unit[rows])]
    for same, note in (
        (True, "Near copies within a person, which make recognition look easier"),
        (False, "Near copies under two identities, which count as false matches"),
    ):
        pairs = [f"{names[a]} ~ {names[b]}" for a, b in found if (person[a] == person[b]) == same]
        if pairs:
            notes.append(naming(f"{note}: {len(pairs):,}.", pairs, NAMED))
    return notes


def _nearest_earlier(unit: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each row that is nearly a copy of an earlier one, after the nearest of those."""
    step = max(1, SIMILARITIES_AT_ONCE // max(1, len(unit)))
    for start in range(0, len(unit), step):
        block = unit[start : start + step] @ unit[: start + step].T
        block[:, start:] = np.tril(block[:, start:], -1)
        for later in np.flatnonzero(block.max(1) > NEAR):
            yield int(block[later].argmax()), start + int(later)
