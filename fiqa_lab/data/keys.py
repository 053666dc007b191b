"""Matching a file's image paths, often written on another computer, to ours."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from fiqa_lab.errors import UserError, first_few


class Ambiguous(UserError):
    """A path that could be several of ours."""


def folded(label: str) -> str:
    """A label without the differences that a reader would not see, or would not mean."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def _exact(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _loose(path: str) -> str:
    """Without letter case or the kind of suffix, which a conversion of the images changes."""
    return re.sub(r"\.[a-z]\w{1,3}$", ".", folded(_exact(path)))


def _suffixes(path: str) -> list[str]:
    """``a/b/c``, ``b/c`` and ``c``."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _by_ending(theirs: Iterable[str], ours: Iterable[str]) -> list[list[int]]:
    """For each of their paths, our rows with the longest end that is the whole of either path."""
    whole, ending = defaultdict(list), defaultdict(list)
    for row, path in enumerate(ours):
        whole[path].append(row)
        for suffix in _suffixes(path)[1:]:
            ending[suffix].append(row)
    return [
        whole.get(path)
        or ending.get(path)
        or next(filter(None, map(whole.get, _suffixes(path))), [])
        for path in theirs
    ]


def _by_file_name(theirs: list[str], ours: list[str]) -> list[list[int]]:
    """For a copy of our folders' images in one folder, as CR-FIQA makes of XQLFW."""
    folders, names = zip(*(_loose(path).rpartition("/")[::2] for path in theirs), strict=True)
    found = _by_ending(names, map(_loose, ours))
    reached = {ours[row].rpartition("/")[0] for rows in found for row in rows}
    # One other person's folder may happen to have one of our file names.
    return found if len(set(folders)) == 1 and len(reached) > 1 else [[] for _ in theirs]


def match_paths(theirs: Iterable[str], ours: Iterable[str], source: object) -> np.ndarray:
    """For each of their paths, the row of ours that it names, or -1.

    One path must be the end of the other, and the longest such end wins. A shared file name
    alone is no match, as many data sets repeat theirs in every folder. Only if nothing at all
    matches so are letter case and suffixes overlooked, and then a flattened folder tried.
    """
    theirs, ours = list(theirs), list(ours)
    found = _by_ending(map(_exact, theirs), map(_exact, ours))
    if not any(found):
        found = _by_ending(map(_loose, theirs), map(_loose, ours))
    if theirs and not any(found):
        found = _by_file_name(theirs, ours)
    if not any(found):
        raise UserError(
            f"No row of {source} names an image of the data set.\n"
            f"It has {first_few(theirs, 2)}; the data set has {first_few(ours, 2)}."
        )
    for path, candidates in zip(theirs, found, strict=True):
        if len(candidates) > 1:
            options = first_few(ours[row] for row in candidates)
            raise Ambiguous(f"{source}: '{path}' could be {options}. Give more of the path.")

    rows = np.array([candidates[0] if candidates else -1 for candidates in found])
    counts = np.bincount(rows[rows >= 0])
    if counts.max() > 1:
        twice = first_few(
            path for path, row in zip(theirs, rows, strict=True) if row == counts.argmax()
        )
        raise UserError(f"{source} has several rows for {ours[counts.argmax()]}: {twice}.")
    return rows
