"""Matching a file's image paths, often written on another computer, to ours."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from fiqa_lab.errors import UserError, first_few


def folded(label: str) -> str:
    """A label without the differences that a reader would not see, or would not mean."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def _suffixes(path: str) -> list[str]:
    """``a/b/c``, ``b/c`` and ``c``."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def match_paths(theirs: Iterable[str], ours: Iterable[str], source: object) -> np.ndarray:
    """For each of their paths, the row of ours that it names, or -1.

    One path must be the end of the other, and the longest such end wins. A shared file name
    alone is no match: many data sets repeat theirs in every folder.
    """
    theirs, ours = list(theirs), list(ours)
    whole = {_suffixes(path)[0]: row for row, path in enumerate(ours)}
    ending: dict[str, list[int]] = defaultdict(list)
    for row, path in enumerate(ours):
        for suffix in _suffixes(path)[1:]:
            ending[suffix].append(row)

    rows = np.full(len(theirs), -1)
    for index, path in enumerate(theirs):
        suffixes = _suffixes(path)
        candidates = [whole[s] for s in suffixes if s in whole][:1]
        if suffixes[0] not in whole and suffixes[0] in ending:
            candidates = ending[suffixes[0]]
        if len(candidates) > 1:
            options = first_few(ours[row] for row in candidates)
            raise UserError(f"{source}: '{path}' could be {options}. Give more of the path.")
        if candidates:
            rows[index] = candidates[0]

    counts = np.bincount(rows[rows >= 0], minlength=1)
    if counts.max() > 1:
        twice = first_few(
            path for path, row in zip(theirs, rows, strict=True) if row == counts.argmax()
        )
        raise UserError(f"{source} has several rows for {ours[counts.argmax()]}: {twice}.")
    if not counts.any():
        raise UserError(
            f"No row of {source} names an image of the data set.\n"
            f"It has {first_few(theirs, 2)}; the data set has {first_few(ours, 2)}."
        )
    return rows
