"""Chooses which images are paired, for a recogniser to compare.

A pair is *mated* if both images show one person, and *non-mated* otherwise. Throughout, ``person``
holds the number of each image's person, ``[images]``.
"""

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import seeded_generator


def draw_per_person(person: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Draws at most ``most`` images of each person at random, and returns a mask of those drawn."""
    # Shuffle the images, number each person's images 0, 1, 2... in that order, and keep the first.
    order = np.random.default_rng(seed).permutation(len(person))
    rank_within_person = pd.Series(order).groupby(person[order]).cumcount().to_numpy()
    is_drawn = np.zeros(len(person), bool)
    is_drawn[order] = rank_within_person < most
    return is_drawn


def images_compared_for_group(
    label: str, labels: np.ndarray, gallery: np.ndarray | None
) -> np.ndarray:
    """Returns a mask of the images that are compared to measure one group.

    Some data sets have a *gallery*: reference images, such as mugshots, with which all others are
    compared. The mask holds the group's own images, and any gallery images that are in no group.
    For example, if the groups are cameras, each camera needs the mugshots, which have no camera.

    Args:
        label: The group's label.
        labels: Each image's label, or "" if it is in no group, ``[images]``.
        gallery: Marks the gallery's images, ``[images]``, or is ``None`` if there is no gallery.
    """
    if gallery is None:
        return labels == label
    return (labels == label) | (gallery & (labels == ""))


def seeded_pairs(
    person: np.ndarray, members: np.ndarray, mated: int, non_mated: int, seed: int
) -> pd.DataFrame:
    """Returns the pairs of ``sample_pairs``, with a generator seeded by ``seed`` and ``members``.

    The same arguments always give the same pairs, whatever else has been drawn before. Since
    ``members`` is part of the seed, each set of images gets random numbers of its own.
    """
    return sample_pairs(person, members, mated, non_mated, seeded_generator(seed, members))


def sample_pairs(
    person: np.ndarray, members: np.ndarray, mated: int, non_mated: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Draws pairs uniformly and without repeats, and without listing all possible pairs.

    Args:
        person: The number of each image's person, ``[images]``.
        members: Marks the images that may be paired, ``[images]``.
        mated: How many mated pairs to draw. If there are fewer, all are taken.
        non_mated: How many non-mated pairs to draw, likewise.
        rng: The source of the draws.

    Returns:
        A table with the columns ``a`` and ``b`` (the two images' row numbers) and ``mated``.
    """
    rows = np.flatnonzero(members).astype(np.int32)
    rows = rows[np.argsort(person[rows], kind="stable")]
    # The images are now sorted by person. Each is paired only with later ones, so that no pair
    # comes twice. If the people are A A A B B, position 0 has the mated partners 1 and 2, and the
    # non-mated partners 3 and 4. Its ``person_end`` is 3, where the next person starts.
    next_position = np.arange(len(rows)) + 1
    person_end = person[rows].searchsorted(person[rows], "right")
    tables = []
    # For each kind of pair, an image's partners are the positions from ``start`` up to ``stop``.
    for is_mated, count, start, stop in (
        (True, mated, next_position, person_end),
        (False, non_mated, person_end, len(rows)),
    ):
        a, b = _draw_partners(start, stop, count, rng)
        tables.append(pd.DataFrame({"a": rows[a], "b": rows[b], "mated": is_mated}))
    return pd.concat(tables, ignore_index=True)


def _draw_partners(
    start: np.ndarray, stop: np.ndarray | int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws up to ``count`` pairs ``(a, b)`` of positions with ``start[a] <= b < stop[a]``.

    The possible pairs are numbered without being listed. If position 0 has three partners and
    position 1 has two, their pairs are the numbers 0 to 2 and 3 to 4. Distinct numbers are drawn,
    and each is turned back into its pair.
    """
    # The number of each position's first pair, followed by the count of all pairs.
    first_number = np.concatenate([[0], np.cumsum(stop - start)])
    total = first_number[-1]
    drawn = np.sort(rng.choice(total, min(count, total), replace=False))
    a = first_number.searchsorted(drawn, "right") - 1
    b = start[a] + drawn - first_number[a]
    return a, b
