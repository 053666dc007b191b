"""Guesses from their paths which unlabelled images may show the same person.

The guess serves only to size a sampling error, for which one person's images count as dependent.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

#: The end of a path that tells one person's images apart, as in ``ann_02.jpg`` or ``ann (2).png``.
NUMBER_AND_SUFFIX = re.compile(r"(?<=[^\d/ _(-])[ _(-]*\d+\)?\.\w+$|(?<=\d)[ _(-]+\d+\)?\.\w+$")
#: A group of up to this many images is taken for one person's. A larger one may be a camera's...
FEW_IMAGES = 50
#: ...and is taken for a person's only among at least this many small groups, or this many of any
#: size...
MIN_SMALL_GROUPS = 3
MIN_GROUPS = 10
#: ...and if it has at most this many images, or this share of all the images.
MOST_IMAGES = 600
LARGEST_SHARE = 0.25

# A *batch* is a day, a camera or the like. Its name, as in the patterns below, is no person's.
YEAR = r"20\d\d"
MONTH = r"(0[1-9]|1[0-2])"
DAY = r"(0[1-9]|[12]\d|3[01])"
MONTH_NAME = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
WEEKDAY = r"((mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun)"
DATE = (
    rf"{YEAR}{MONTH}{DAY}|{YEAR}[-_./]{MONTH}([-_./]{DAY})?|{YEAR}[-_ ]?[wq]\d\d?"
    rf"|({YEAR}|\d\d)[-_.]\d\d?[-_.]\d\d?|\d\d?[-_.]\d\d?[-_.]{YEAR}"
    rf"|({YEAR}[-_ ]?)?(\d\d?[-_ ]?)?{MONTH_NAME}([-_ ]?\d\d?)?([-_ ,]*{YEAR})?|{WEEKDAY}"
)
NUMBERED_BATCH = (
    r"(day|week|month|batch|part|shard|chunk|cam|camera|device|kiosk|booth|gate|lane|site)"
    r"([-_ ]?\d+|[-_ ][a-z])"
)
#: What cameras and programs call any file or folder of pictures.
PICTURES = r"(img|dsc[fn]?|pxl|(image|photo|pic|picture|capture|upload|export|selfie|face)s?)"
BATCH = rf"({PICTURES}[-_ ]?)?({DATE}|{NUMBERED_BATCH})([-_ ]({DATE}|{NUMBERED_BATCH}))*"
BATCH_FOLDERS = re.compile(rf"((^|/)({BATCH}))+$", re.IGNORECASE)
BATCH_FILE_NAME = re.compile(rf"(^|/)({BATCH}|{PICTURES})$", re.IGNORECASE)


def likely_people(paths: Iterable[str]) -> Iterator[np.ndarray]:
    """Yields up to two guesses, each of which numbers the images' people from 0, ``[images]``.

    One takes each folder for a person. The other takes the files whose names differ only in a
    number at their end. Neither goes by the name of a batch, such as ``2027-01-05`` or ``day 3``.

    Example:
        >>> [guess.tolist() for guess in likely_people(["ann_1.jpg", "ann_2.jpg", "bo_1.jpg"])]
        [[0, 0, 1]]
    """
    paths = [path.replace("\\", "/") for path in paths]
    folders = _without_batches([path.rpartition("/")[0] for path in paths], BATCH_FOLDERS)
    names = _without_batches([_name_before_number(path) for path in paths], BATCH_FILE_NAME)
    stems = [name and f"{folder}/{name}" for folder, name in zip(folders, names, strict=True)]
    for keys in (folders, stems):
        group = pd.factorize(np.array([key or None for key in keys], object))[0]  # -1 for no name
        sizes = np.bincount(group[group >= 0])
        # One folder for all the images, or one name such as kiosk_, says nothing.
        if not 1 < sizes.max(initial=0) < len(paths):
            continue
        is_person = (group >= 0) & _are_people(sizes, len(paths))[group]
        on_its_own = len(sizes) + np.arange(len(paths))
        yield pd.factorize(np.where(is_person, group, on_its_own))[0]


def _are_people(sizes: np.ndarray, images: int) -> np.ndarray:
    """Returns which of the groups with these sizes are taken for people, among so many images."""
    is_small = sizes <= FEW_IMAGES
    are_among_people = is_small.sum() >= MIN_SMALL_GROUPS or len(sizes) >= MIN_GROUPS
    is_possible = sizes <= max(MOST_IMAGES, LARGEST_SHARE * images)
    return is_small | (are_among_people & is_possible)


def _name_before_number(path: str) -> str:
    """Returns ``ann`` for ``in/ann_02.jpg``, and an empty text if the name ends in no number."""
    stem, is_numbered = NUMBER_AND_SUFFIX.subn("", path)
    return stem.rpartition("/")[2] if is_numbered else ""


def _without_batches(names: list[str], batch: re.Pattern[str]) -> list[str]:
    """Returns the names without the batches at their ends, if at least half of them have one.

    So ``ann/2027-01-05`` becomes ``ann``, while one ``April`` among other people stays a person.
    """
    shortened = {name: batch.sub("", name) for name in set(names) if name}
    batches = sum(name != short for name, short in shortened.items())
    return [shortened.get(name, "") for name in names] if 2 * batches >= len(shortened) else names
