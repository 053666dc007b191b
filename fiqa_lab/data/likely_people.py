"""Guesses from their paths which unlabelled images may show the same person.

The guess serves only to size a sampling error, for which one person's images count as dependent.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

#: The end of a path that tells one person's images apart, as in ``ann_02.jpg`` or ``ann (2).png``.
NUMBER_AND_SUFFIX = re.compile(r"(?<=[^\d/ _(-])[ _(-]*\d+\)?\.\w+$|(?<=\d)[ _(-]+\d+\)?\.\w+$")
#: A group of more images than this is taken for a camera or a day, and not for a person...
MOST_IMAGES_OF_A_PERSON = 50
#: ...unless it is one of at least this many groups, and holds at most this share of all the images.
#: The share is lower for a name, since a camera gives all its files one name, such as IMG_.
MANY_GROUPS = 10
LARGEST_FOLDER_SHARE = 0.75
LARGEST_NAME_SHARE = 0.25


def likely_people(paths: Iterable[str]) -> Iterator[np.ndarray]:
    """Yields up to two guesses, each of which numbers the images' people from 0, ``[images]``.

    One takes each folder for a person. The other takes the files whose names differ only in a
    number at their end.

    Example:
        >>> [guess.tolist() for guess in likely_people(["ann_1.jpg", "ann_2.jpg", "bo_1.jpg"])]
        [[0, 0, 1]]
    """
    paths = [path.replace("\\", "/") for path in paths]
    folders = [path.rpartition("/")[0] or path for path in paths]
    stems = [NUMBER_AND_SUFFIX.sub("", path) for path in paths]
    for keys, largest_share in ((folders, LARGEST_FOLDER_SHARE), (stems, LARGEST_NAME_SHARE)):
        group = pd.factorize(np.array(keys, object))[0]
        sizes = np.bincount(group)
        if not 1 < len(sizes) < len(paths):  # One folder, or one name such as IMG_, says nothing.
            continue
        is_one_of_many = (len(sizes) >= MANY_GROUPS) & (sizes <= largest_share * len(paths))
        is_person = (sizes <= MOST_IMAGES_OF_A_PERSON) | is_one_of_many
        on_its_own = len(sizes) + np.arange(len(paths))
        yield pd.factorize(np.where(is_person[group], group, on_its_own))[0]
