"""Finds photographs that occur more than once in a data set.

A data set files each image under an *identity*, the name of the person in it. A face recognition
network is tested on pairs of images, and should *match* (call the same person) only those with one
identity. Copies distort that test. Two copies under one identity are a pair that is far too easy to
match. Two copies under different identities are matched too, and that counts as an error.

Exact copies are left out of the test. Near copies, such as a resized or re-saved image, are only
reported. They are found by their *embeddings*, the vectors that the network gives them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fiqa_lab.core.hash_list import HashList
from fiqa_lab.errors import with_names
from fiqa_lab.metrics.comparisons import unit_length

if TYPE_CHECKING:  # Reading a stored study must not import PyTorch.
    from fiqa_lab.pipeline.pipeline import Pipeline

NEAR_COPY_SIMILARITY = 0.95  # two images are near copies if their embeddings' cosine is above this
#: Up to this many images, each is compared with every other, which takes quadratic time.
MAX_IMAGES_FOR_FULL_SEARCH = 50_000
SIMILARITIES_AT_ONCE = 2_000_000  # this bounds the search's memory
EXAMPLES_IN_NOTE = 10


def distinct_images(pipeline: Pipeline) -> tuple[np.ndarray, list[str]]:
    """Returns a mask of the images that are kept, and notes on the exact copies that are not.

    Images are exact copies if they have the same file or the same pixels. If all the copies of a
    photograph have one identity, the first is kept. If they have several identities, none is kept.
    An image in which no face was found is always kept, because the results count each such failure.
    For example, ten copies of one blank placeholder are ten failures to find a face.

    Args:
        pipeline: The object that has processed the images. Before its ``run``, it must have been
            asked to detect faces and to compute ``pixel_hashes``.
    """
    copies = _images_with_copies(pipeline)
    by_photograph = copies.groupby("pixels", sort=False)
    copies["original"] = by_photograph["image"].transform("first")
    has_several_identities = by_photograph["person"].transform("nunique") > 1
    repeats = copies[~has_several_identities & copies.duplicated("pixels")]
    conflicts = copies[has_several_identities]

    notes = []
    if len(repeats):
        note = (
            f"Exact copies of another image are left out, so that it counts once: {len(repeats):,}."
        )
        notes.append(
            with_names(note, repeats["image"] + " = " + repeats["original"], EXAMPLES_IN_NOTE)
        )
    if len(conflicts):
        notes.append(_conflict_note(conflicts))
    remains = np.ones(len(pipeline.photos.digests), bool)
    remains[repeats.index] = False
    remains[conflicts.index] = False
    return remains, notes


def _images_with_copies(pipeline: Pipeline) -> pd.DataFrame:
    """Returns the images that have a face and a copy, indexed by their rows in the data set.

    The columns are ``image``, ``person``, and ``pixels``, a number that the copies of one
    photograph have in common.
    """
    photos = pipeline.photos
    rows = np.flatnonzero(pipeline.has_face())
    # A run may degrade its images on purpose, as with random noise. Two copies of one file then get
    # different pixels. They are still copies, so each gets the first one's hash of pixels.
    first_of_file = rows[photos.file_hashes[rows].first_rows()]
    stored = pipeline.pixel_hashes().values
    pixels = HashList.of(stored[row] or b"" for row in first_of_file).first_rows()
    has_copy = np.bincount(pixels)[pixels] > 1
    images = photos.dataset.images.iloc[rows[has_copy]].set_axis(rows[has_copy])
    person = images.get("identity", "")
    return pd.DataFrame({"image": images["image"], "person": person, "pixels": pixels[has_copy]})


def _conflict_note(conflicts: pd.DataFrame) -> str:
    """Returns a note on the photographs that are filed under several identities.

    Its examples read ``Ann = Anna (a/1.jpg = b/7.jpg)``. If Ann and Anna share several photographs,
    only the first is an example.
    """

    def joined(names: pd.Series) -> str:
        return " = ".join(names.unique())

    by_photograph = conflicts.groupby("pixels", sort=False)
    cases = by_photograph.agg(people=("person", joined), files=("image", joined))
    cases = cases.drop_duplicates("people")
    note = (
        f"{len(conflicts):,} images are left out, as the same picture is listed for two "
        "different people. If they are one person, give them one identity."
    )
    # In a data set without identities, each image is a person, who is named after the image.
    examples = [
        files if people == files else f"{people} ({files})" for people, files in cases.to_numpy()
    ]
    return with_names(note, examples, EXAMPLES_IN_NOTE)


def near_copy_notes(
    embeddings: np.ndarray, person: np.ndarray, names: Sequence[str] | np.ndarray
) -> list[str]:
    """Returns notes that list the near copies: images with almost the same embedding.

    Args:
        embeddings: Each image's embedding, ``[N, D]``. Any further rows are ignored.
        person: The number of each image's person, ``[N]``.
        names: The name of each image, ``[N]``.
    """
    notes = []
    if len(person) <= MAX_IMAGES_FOR_FULL_SEARCH:
        pairs = list(_near_copy_pairs(embeddings[: len(person)]))
    else:
        notes.append(
            f"Above {MAX_IMAGES_FOR_FULL_SEARCH:,} images, near copies are sought only within a "
            "person."
        )
        pairs = []
        for rows in pd.Series(person).groupby(person).indices.values():
            pairs += [(rows[a], rows[b]) for a, b in _near_copy_pairs(embeddings[rows])]

    within_person = [f"{names[a]} ~ {names[b]}" for a, b in pairs if person[a] == person[b]]
    across_people = [f"{names[a]} ~ {names[b]}" for a, b in pairs if person[a] != person[b]]
    for note, examples in (
        (
            "Nearly identical images of one person, which make recognition look easier",
            within_person,
        ),
        ("Near copies under two identities, which count as false matches", across_people),
    ):
        if examples:
            notes.append(with_names(f"{note}: {len(examples):,}.", examples, EXAMPLES_IN_NOTE))
    return notes


def _near_copy_pairs(embeddings: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yields ``(earlier row, row)`` for each row whose most similar earlier row is a near copy."""
    embeddings = unit_length(embeddings)
    block_size = max(1, SIMILARITIES_AT_ONCE // max(1, len(embeddings)))
    for start in range(0, len(embeddings), block_size):
        end = start + block_size
        similarities = embeddings[start:end] @ embeddings[:end].T
        # Within the block, this clears each row's similarity to itself and to the later rows.
        similarities[:, start:] = np.tril(similarities[:, start:], -1)
        for offset in np.flatnonzero(similarities.max(1) > NEAR_COPY_SIMILARITY):
            yield int(similarities[offset].argmax()), start + int(offset)
