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
    stems = [
        f"{folder}/{name}" if name else path
        for path, folder, name in zip(paths, folders, names, strict=True)
    ]
    folders = [folder or path for folder, path in zip(folders, paths, strict=True)]
    for keys, largest_share in ((folders, LARGEST_FOLDER_SHARE), (stems, LARGEST_NAME_SHARE)):
        group = pd.factorize(np.array(keys, object))[0]
        sizes = np.bincount(group)
        if not 1 < len(sizes) < len(paths):  # One folder, or one name such as IMG_, says nothing.
            continue
        is_one_of_many = (len(sizes) >= MANY_GROUPS) & (sizes <= largest_share * len(paths))
        is_person = (sizes <= MOST_IMAGES_OF_A_PERSON) | is_one_of_many
        on_its_own = len(sizes) + np.arange(len(paths))
        yield pd.factorize(np.where(is_person[group], group, on_its_own))[0]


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
