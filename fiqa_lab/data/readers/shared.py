"""Helps the readers of data sets to find their files, and to work with their lists of pairs.

A *reader* loads one kind of face data set from disk. Many data sets come with a *list of pairs*,
which says which images are to be compared with which.

Archives often unpack with extra levels of folders. So a reader searches for a file that it knows,
such as ``train.rec``, and does not expect it directly in the folder that the user names.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.data.matching import is_among
from fiqa_lab.errors import UserError

#: The download page of insightface, a face recognition project. Its training sets come with
#: *packs*, which are ``.bin`` files that hold pairs of cropped faces for testing.
INSIGHTFACE_DATA_PAGE = (
    "https://github.com/deepinsight/insightface/tree/master/recognition/_datasets_"
)
#: Ends an error message about a folder that may be a data set of another layout.
PAIR_LIST_HINT = (
    "\nImages with a list of pairs, as in CALFW and CPLFW, are dataset=pairs dataset.path=LIST "
    "dataset.root=FOLDER. insightface's packs of them are dataset=bin."
)
#: A list of pairs is divided into ten parts, called folds. Folds 5 to 10 make the ``test`` split.
FIRST_TEST_FOLD = 5


def find_below(root: Path, *patterns: str, depth: int = 9) -> Path | None:
    """Returns the shallowest path that matches one of the glob patterns, or ``None``.

    The patterns are tried in ``root``, and then in the folders up to ``depth`` levels below it.
    Hidden files and folders are ignored, and so is the ``__MACOSX`` folder of a zip file.
    """
    folders = [root]
    for _ in range(depth + 1):
        for pattern in patterns:
            for folder in folders:
                for path in sorted(folder.glob(pattern)):
                    if not path.name.startswith("."):
                        return path
        subfolders = (entry for folder in folders for entry in os.scandir(folder) if entry.is_dir())
        folders = sorted(
            Path(entry) for entry in subfolders if not entry.name.startswith((".", "__MACOSX"))
        )
    return None


def find_below_or_above(root: Path, pattern: str, levels_above: int) -> Path | None:
    """Returns a match below ``root``, or else directly in one of the folders above, or ``None``.

    A list of pairs often lies beside the images' folder, and not in it.
    """
    parents = root.resolve().parents[:levels_above]
    matches_above = (path for folder in parents for path in folder.glob(pattern))
    return find_below(root, pattern) or next(matches_above, None)


def require_below(root: Path, *patterns: str, page: str) -> Path:
    """Returns what ``find_below`` finds, or raises a ``UserError`` that names the download page."""
    path = find_below(root, *patterns)
    if not path:
        raise incomplete_error(" or ".join(patterns), root, page)
    return path


def incomplete_error(what: str, root: Path, page: str, notes: Sequence[str] = ()) -> UserError:
    """Returns the error for a data set that lacks some of its files.

    Args:
        what: What was not found.
        root: The folder that was searched.
        page: The web page from which the data set can be downloaded.
        notes: Notes on files that were skipped, which may show the cause.
    """
    message = (
        f"Looked for {what} in {root} and the folders below it, without success.\n"
        f"Get the whole data set from {page}, unpack it, and point dataset.root at it."
    )
    return UserError("\n".join([message, *notes]))


def redundant_pairs(a: np.ndarray, b: np.ndarray) -> pd.Series:
    """Marks the pairs that repeat an earlier one in either order, or pair an image with itself.

    Args:
        a: The row number of each pair's first image.
        b: The row number of each pair's second image.
    """
    unordered_pairs = pd.DataFrame(np.sort([a, b], axis=0).T)
    return unordered_pairs.duplicated() | (a == b)


def split_by_fold(identities: pd.Series, pairs: pd.DataFrame) -> np.ndarray:
    """Returns ``test`` or ``train`` for each image, so that no person is in both.

    A person is in ``test`` if they appear in any pair whose fold is ``FIRST_TEST_FOLD`` or higher.

    Args:
        identities: Each image's person.
        pairs: The list of pairs, with ``a`` and ``b`` (the images' row numbers) and ``fold``.
    """
    test_pairs = pairs[pairs["fold"] >= FIRST_TEST_FOLD]
    test_people = identities.iloc[np.r_[test_pairs["a"], test_pairs["b"]]]
    return np.where(is_among(identities, test_people), "test", "train")
