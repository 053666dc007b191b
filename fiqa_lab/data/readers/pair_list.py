"""Any images with a list of pairs, as CALFW and CPLFW come, or of one's own."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.dataset import Dataset, Folder, existing_path
from fiqa_lab.data.keys import Ambiguous, match_paths
from fiqa_lab.data.readers.lfw import parse_pairs
from fiqa_lab.data.tables import FLAGS, NoHeader, TextTable, cells_of, read_lines, read_table
from fiqa_lab.errors import UserError, first_few

FOLDS = 10
HEADERS = [
    (*sides, label)
    for sides in (("a", "b"), ("p1", "p2"), ("image1", "image2"), ("img1", "img2"))
    for label in ("mated", "label", "same", "issame")
]
#: A file's name, which may hold spaces, ends with its suffix.
NAME, GAP = r'"?([^"]+?\.[A-Za-z]\w{1,3})"?', r"[\s,;|]+"
LABEL = rf'"?(-?\d+(?:\.0+)?|{"|".join(FLAGS)})"?'
#: The layouts of a line, by the order of its cells.
LINES = {
    ("a", "b", "label"): GAP.join([NAME, NAME, LABEL]),
    ("label", "a", "b"): GAP.join([LABEL, NAME, NAME]),
    ("a", "label"): GAP.join([NAME, LABEL]),
}


def read(path: str | None, root: str | None = None) -> Dataset:
    if root and not path:
        lists = list(existing_path(root, "dataset.root", "the images' folder").glob("*[pP]air*.*"))
        path = str(lists[0]) if len(lists) == 1 else None
    file = existing_path(path, "dataset.path", "the list of pairs")
    folder = existing_path(root, "dataset.root", "the images' folder") if root else file.parent
    pairs = _listed(file)
    sides, listed = pd.factorize(pd.concat([pairs["a"], pairs["b"]]))
    listing = list_folder(folder, pair_list=file)
    found = np.array(listing.found)
    try:
        rows = match_paths(listed, found, file)
    except Ambiguous as error:
        raise UserError(f"{error}\nOr set dataset.root to the one folder that is meant.") from error
    if (rows < 0).any():
        message = (
            f"{folder} lacks images that {file.name} names: {first_few(listed[rows < 0])}.\n"
            "Set dataset.root to the folder that holds them all."
        )
        raise UserError("\n".join([message, *listing.notes]))
    used, numbers = np.unique(rows, return_inverse=True)
    a, b = numbers[sides].reshape(2, -1)
    dataset = Dataset(
        pd.DataFrame({"image": found[used]}), Folder(folder), pairs.assign(a=a, b=b), root=folder
    )
    dataset.notes += listing.notes
    if (repeated := pd.DataFrame(np.sort([a, b], axis=0).T).duplicated() | (a == b)).any():
        dataset.notes.append(
            f"{repeated.sum():,} rows of {file.name} repeat a pair or an image. They all count."
        )
    return dataset


def _listed(path: Path) -> pd.DataFrame:
    """``a`` and ``b`` as the list names them, ``mated``, and ``fold`` if it has folds."""
    try:
        table = read_table(path, *HEADERS)
    except NoHeader:
        return _from_lines(path)
    a, b, label = next(names for names in HEADERS if set(names) <= set(table.cells))
    pairs = {"a": table.paths(a), "b": table.paths(b), "mated": table.flags(label)}
    folds = {"fold": table.numbers("fold")} if "fold" in table.cells else {}
    return pd.DataFrame(pairs | folds).reset_index(drop=True)


def _from_lines(path: Path) -> pd.DataFrame:
    lines = pd.Series({n: line.rstrip(",;") for n, line in read_lines(path) if line[0] != "#"})
    if lines.empty:
        raise UserError(f"{path} is empty.")
    if "".join(cells_of(lines.iloc[0])).isdecimal():  # LFW's header
        pairs = parse_pairs(path)
        return pairs.assign(a=pairs["a"] + ".jpg", b=pairs["b"] + ".jpg")
    for names, pattern in LINES.items():
        cells = lines.str.extract(f"^{pattern}$", re.IGNORECASE).set_axis(names, axis=1)
        if cells.iloc[0].notna().all():
            break
    table = TextTable(path, cells)
    table.fail(
        cells["a"].isna(),
        "expected 'image image 1' or 'image image 0' throughout, or two lines of 'image number' "
        "for each pair, or a header with a, b and mated",
    )
    if "b" in cells:
        pairs = pd.DataFrame({"a": table.paths("a"), "b": table.paths("b")})
        return pairs.assign(mated=table.flags("label")).reset_index(drop=True)
    return _from_two_lines(table)


def _from_two_lines(table: TextTable) -> pd.DataFrame:
    """The number is 0 for a non-mated pair. For a mated one it is 1, or CALFW's fold."""
    names, labels = table.paths("a"), table.numbers("label")
    if len(names) % 2:
        raise UserError(f"{table.path} has an odd number of lines, and a pair takes two.")
    differs = pd.Series(labels[::2] != labels[1::2], names.index[1::2])
    table.fail(differs, "differs from the line above, which is its pair", "label")
    mated = labels[::2] > 0
    pairs = pd.DataFrame({"a": names.array[::2], "b": names.array[1::2], "mated": mated})
    size, rest = divmod(len(pairs), 2 * FOLDS)
    if not rest and 2 * mated.sum() == len(pairs):  # each kind is listed fold by fold
        pairs["fold"] = pairs.groupby("mated").cumcount() // size + 1
    return pairs
