"""Reads a data set that is a folder of images, with a list of the pairs of images to compare.

The public face data sets CALFW and CPLFW are of this kind. A pair is *mated* if both images show
one person, and the list marks that with 1, or else with 0. The images may lie at any depth::

    root/
        pairs.txt
        images/x.jpg

The list may take any of these forms::

    a,b,mated           a table, with any of HEADERS and perhaps a column "fold"
    x.jpg,y.jpg,1

    x.jpg y.jpg 1       one line for each pair; the 1 or 0 may also come first

    x.jpg 1             two lines for each pair, as in CALFW and CPLFW
    y.jpg 1

    10 300              as in the data set LFW: 10 folds, each with 300 pairs of each kind
    Ann_Lee 1 4         the mated pair Ann_Lee_0001.jpg and Ann_Lee_0004.jpg
    Ann_Lee 1 Bo_Wu 2   a pair of two people
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.matching import AmbiguousPath, match_paths
from fiqa_lab.data.readers.lfw import parse_pairs
from fiqa_lab.data.readers.shared import redundant_pairs
from fiqa_lab.data.tables import FLAGS, NoHeader, TextTable, read_lines, read_table, split_words
from fiqa_lab.errors import UserError, first_few

#: How many cross-validation folds CALFW and CPLFW have.
FOLD_COUNT = 10
#: The names that a table may give its first image, its second image and its label.
HEADERS = [
    (*sides, label)
    for sides in (("a", "b"), ("p1", "p2"), ("image1", "image2"), ("img1", "img2"))
    for label in ("mated", "label", "same", "issame")
]
#: A file's name, perhaps in quotes. It may hold spaces, so a suffix such as ".jpg" marks its end.
FILE_NAME = r'"?([^"]+?\.[A-Za-z]\w{1,3})"?'
SEPARATOR = r"[\s,;|]+"
#: A label is a whole number, or a word such as "true".
LABEL = rf'"?(-?\d+(?:\.0+)?|{"|".join(FLAGS)})"?'
#: The forms that a line may take in a list without a header. Each key names the values that its
#: pattern captures, in order.
LINE_PATTERNS = {
    ("a", "b", "label"): SEPARATOR.join([FILE_NAME, FILE_NAME, LABEL]),
    ("label", "a", "b"): SEPARATOR.join([LABEL, FILE_NAME, FILE_NAME]),
    ("a", "label"): SEPARATOR.join([FILE_NAME, LABEL]),
}


def read(path: str | None, root: str | None = None) -> Dataset:
    """Returns a data set of the listed pairs and their images. It does not say who is in an image.

    Args:
        path: The list of pairs. By default, it is the one file in ``root`` with "pair" in its name.
        root: The images' folder. By default, it is the list's folder.

    Raises:
        UserError: If the list is malformed, or a name in it matches no image or several.
    """
    if root and not path:
        lists = list(existing_path(root, "dataset.root", "the images' folder").glob("*[pP]air*.*"))
        path = str(lists[0]) if len(lists) == 1 else None
    file = existing_path(path, "dataset.path", "the list of pairs")
    folder = existing_path(root, "dataset.root", "the images' folder") if root else file.parent
    pairs = _read_list(file)
    # listed_names has each name once. name_numbers has an index into it for the first image of
    # every pair, and then for the second image of every pair.
    name_numbers, listed_names = pd.factorize(pd.concat([pairs["a"], pairs["b"]]))

    listing = list_folder(folder, pair_list=file)
    folder_images = np.array(listing.images)
    try:
        matches = match_paths(listed_names, folder_images, file)
    except AmbiguousPath as error:
        raise UserError(f"{error}\nOr set dataset.root to the one folder that is meant.") from error
    absent = listed_names[matches < 0]
    if len(absent):
        message = (
            f"{folder} lacks images that {file.name} names: {first_few(absent)}.\n"
            "Set dataset.root to the folder that holds them all."
        )
        raise UserError("\n".join([message, *listing.notes]))

    # The data set keeps only the listed images, in the folder's order. ``matches`` holds each
    # listed name's index in ``folder_images``. If it is [7, 2, 5], the images used are [2, 5, 7],
    # and the three names have the rows [2, 0, 1] in the data set.
    used, row_of_name = np.unique(matches, return_inverse=True)
    images = pd.DataFrame({"image": folder_images[used]})
    # Look up the row of every name in the pairs. The first half of the result is the pairs' first
    # images, and the second half is their second images.
    a, b = row_of_name[name_numbers].reshape(2, -1)
    notes = list(listing.notes)
    redundant = redundant_pairs(a, b)  # a pair listed again, or an image paired with itself
    if redundant.any():
        notes.append(
            f"{redundant.sum():,} rows of {file.name} repeat a pair or an image. They all count."
        )
    return Dataset(images, FolderReader(folder), pairs.assign(a=a, b=b), notes=notes, root=folder)


def _read_list(path: Path) -> pd.DataFrame:
    """Returns the pairs as ``a`` and ``b`` (the names in the list), ``mated``, and any ``fold``."""
    try:
        table = read_table(path, *HEADERS)
    except NoHeader:
        return _read_list_without_header(path)
    a, b, label = next(names for names in HEADERS if set(names) <= set(table.cells))
    pairs = pd.DataFrame({"a": table.paths(a), "b": table.paths(b), "mated": table.flags(label)})
    if "fold" in table.cells:
        pairs["fold"] = table.numbers("fold")
    return pairs.reset_index(drop=True)


def _read_list_without_header(path: Path) -> pd.DataFrame:
    """Returns the pairs of a list that names no columns. Its first line decides its form."""
    lines = pd.Series(
        {number: line.rstrip(",;") for number, line in read_lines(path) if not line.startswith("#")}
    )
    if lines.empty:
        raise UserError(f"{path} is empty.")
    # Only LFW's format starts with a line of nothing but numbers, such as "10 300".
    is_lfw_format = "".join(split_words(lines.iloc[0])).isdecimal()
    if is_lfw_format:
        pairs = parse_pairs(path)
        return pairs.assign(a=pairs["a"] + ".jpg", b=pairs["b"] + ".jpg")
    # If no pattern fits the first line, its cells stay empty, and the file is refused below.
    for names, pattern in LINE_PATTERNS.items():
        cells = lines.str.extract(f"^{pattern}$", re.IGNORECASE).set_axis(names, axis=1)
        if cells.iloc[0].notna().all():
            break
    table = TextTable(path, cells)
    table.refuse_rows(
        cells["a"].isna(),
        "expected 'image image 1' or 'image image 0' throughout, or two lines of 'image number' "
        "for each pair, or a header with a, b and mated",
    )
    if "b" in cells:
        pairs = pd.DataFrame({"a": table.paths("a"), "b": table.paths("b")})
        return pairs.assign(mated=table.flags("label")).reset_index(drop=True)
    return _pair_up_lines(table)


def _pair_up_lines(table: TextTable) -> pd.DataFrame:
    """Returns the pairs of a list in which two lines, each an image and a number, make one pair.

    The number is 0 for a non-mated pair. For a mated pair, it is 1 in CPLFW, and from 1 to 10 in
    CALFW. Both of those data sets have ten equal *folds* for cross-validation. So a list is given
    such folds if exactly half of its pairs are mated, and that half is a multiple of ten.
    """
    names = table.paths("a")
    labels = table.numbers("label")
    if len(names) % 2:
        raise UserError(f"{table.path} has an odd number of lines, and a pair takes two.")
    differs = pd.Series(labels[::2] != labels[1::2], names.index[1::2])
    table.refuse_rows(differs, "differs from the line above, which is its pair", "label")
    mated = labels[::2] > 0
    pairs = pd.DataFrame({"a": names.array[::2], "b": names.array[1::2], "mated": mated})
    # The first tenth of the mated pairs and the first tenth of the others make fold 1, and so on.
    per_fold_and_kind, left_over = divmod(len(pairs), 2 * FOLD_COUNT)
    if not left_over and 2 * mated.sum() == len(pairs):
        pairs["fold"] = pairs.groupby("mated").cumcount() // per_fold_and_kind + 1
    return pairs
