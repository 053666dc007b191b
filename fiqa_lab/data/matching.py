"""Matches the image paths in a user's file to the names of a data set's images.

The file was often written on another computer, so its paths may start differently from the names:
``/home/kim/faces/ann/1.jpg`` matches ``ann/1.jpg``.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fiqa_lab.errors import UserError, first_few

#: The usual names of the folders into which a data set is split, and whether each is for training.
SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), True),
    **dict.fromkeys(("val", "valid", "validation", "test"), False),
}


class AmbiguousPath(UserError):
    """A path in a user's file matches several images of the data set."""


def normalize_label(label: str) -> str:
    """Returns a name or other text in a form that ignores case, spacing and Unicode variants.

    Example:
        >>> normalize_label(" Mary  ANN ")
        'mary ann'
    """
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def is_in_training_folder(paths: pd.Series) -> pd.Series:
    """Returns 1 for a path whose last split folder is for training, 0 if not, and NaN for none."""
    last_split_folder = f"^(?:.*/)?({'|'.join(SPLIT_FOLDERS)})/"
    return paths.str.lower().str.extract(last_split_folder)[0].map(SPLIT_FOLDERS).astype(float)


def _strict_form(path: str) -> str:
    """Returns a path with forward slashes, and with one encoding of each accented letter."""
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _loose_form(path: str) -> str:
    """Returns a path in lower case, with its suffix replaced by a dot.

    So ``A.JPG`` and ``a.png`` both become ``a.``, and match.
    """
    return re.sub(r"\.[a-z]\w{1,3}$", ".", normalize_label(_strict_form(path)))


def _endings(path: str) -> list[str]:
    """Returns a path's endings, the longest first: for ``a/b/c``, itself, ``b/c`` and ``c``."""
    pieces = path.split("/")
    return ["/".join(pieces[start:]) for start in range(len(pieces))]


def _match_by_ending(paths: Iterable[str], names: Iterable[str]) -> list[list[int]]:
    """Returns, for each path, the indexes of the names that match it best.

    For the path ``ann/1.jpg``, the first of these that exists is taken:

    1. Names equal to the path.
    2. Names that end with the path, such as ``train/ann/1.jpg``.
    3. The longest names with which the path ends, such as ``1.jpg``.
    """
    rows_by_name = defaultdict(list)
    rows_by_ending = defaultdict(list)
    for row, name in enumerate(names):
        rows_by_name[name].append(row)
        for ending in _endings(name)[1:]:
            rows_by_ending[ending].append(row)

    def best_rows(path: str) -> list[int]:
        if path in rows_by_name:
            return rows_by_name[path]
        if path in rows_by_ending:
            return rows_by_ending[path]
        for ending in _endings(path):
            if ending in rows_by_name:
                return rows_by_name[ending]
        return []

    return [best_rows(path) for path in paths]


def _match_flattened_copy(paths: list[str], names: list[str]) -> list[list[int]]:
    """Matches by file name alone, for a tool that copied all images into one folder.

    For instance, the CR-FIQA tool turns ``Ann/Ann_0001.jpg`` into ``images/Ann_0001.jpg``.

    The matches count only under two conditions: all the paths lie in one folder, and the matched
    images lie in several folders of the data set. Without the second condition, an unrelated folder
    with ``1.jpg`` and ``2.jpg`` could be mistaken for one person's folder.
    """
    split_paths = [_loose_form(path).rpartition("/") for path in paths]
    path_folders = {folder for folder, _, _ in split_paths}
    file_names = [file_name for _, _, file_name in split_paths]
    matches = _match_by_ending(file_names, map(_loose_form, names))
    matched_folders = {names[row].rpartition("/")[0] for rows in matches for row in rows}
    if len(path_folders) == 1 and len(matched_folders) > 1:
        return matches
    return [[] for _ in paths]


def match_paths(paths: Iterable[str], names: Iterable[str], source: object) -> np.ndarray:
    """Returns, for each path, the index of the image that it names, or -1 if it names none.

    A path and a name match if one is the end of the other, and the longest such end wins. So
    ``cy/1.jpg`` does not match ``bo/1.jpg``, although their file names are equal. If no path at all
    matches, letter case and suffixes are overlooked. If that fails too, and all paths lie in one
    folder, they are matched by their file names alone.

    Args:
        paths: The paths in the user's file.
        names: The names of the data set's images.
        source: The user's file, for error messages.

    Raises:
        AmbiguousPath: If a path matches several images.
        UserError: If no path matches, or if several match the same image.

    Example:
        >>> match_paths(["/old/bo/1.jpg", "cy/1.jpg"], ["ann/1.jpg", "bo/1.jpg"], "x.csv").tolist()
        [1, -1]
    """
    paths = list(paths)
    names = list(names)
    matches = _match_by_ending(map(_strict_form, paths), map(_strict_form, names))
    if not any(matches):
        matches = _match_by_ending(map(_loose_form, paths), map(_loose_form, names))
    if paths and not any(matches):
        matches = _match_flattened_copy(paths, names)
    if not any(matches):
        raise UserError(
            f"No row of {source} names an image of the data set.\n"
            f"It has {first_few(paths, 2)}; the data set has {first_few(names, 2)}."
        )
    for path, candidates in zip(paths, matches, strict=True):
        if len(candidates) > 1:
            options = first_few(names[row] for row in candidates)
            raise AmbiguousPath(f"{source}: '{path}' could be {options}. Give more of the path.")

    rows = np.array([candidates[0] if candidates else -1 for candidates in matches])
    paths_per_image = np.bincount(rows[rows >= 0])
    if paths_per_image.max() > 1:
        repeated = paths_per_image.argmax()
        rivals = first_few(path for path, row in zip(paths, rows, strict=True) if row == repeated)
        raise UserError(f"{source} has several rows for {names[repeated]}: {rivals}.")
    return rows


def is_among(texts: pd.Series, others: pd.Series | pd.Index) -> pd.Series:
    """Returns ``texts.isin(others)``, but many times faster if there are many ``others``.

    For its own type of text, pandas converts each of the ``others`` by a separate call in Python.
    """
    return texts.astype(object).isin(others.to_numpy(dtype=object))
