"""Reads the comparisons that another face recognition system made, so that no images are needed.

The layout is one CSV file::

    a,b,mated,similarity
    ann/1.jpg,ann/2.jpg,1,0.83
    ann/1.jpg,bo/1.jpg,0,0.12

``mated`` is 1 if both images show one person. A higher ``similarity`` means more alike.
"""

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset, existing_path
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import UserError


def read(path: str | None) -> Dataset:
    """Returns a data set with the file's image names and pairs, and no way to read an image.

    Raises:
        UserError: If the file is malformed, repeats a pair, compares an image with itself, or
            seems to hold distances instead of similarities.
    """
    file = existing_path(
        path, "dataset.path", "a CSV file with the columns a, b, mated and similarity"
    )
    table = read_table(file, ["a", "b", "mated", "similarity"])
    # ``names`` lists each image once. ``a`` and ``b`` give each pair's images as indexes into it.
    both_columns = pd.concat([table.paths("a"), table.paths("b")])
    indexes, names = pd.factorize(both_columns, sort=True)
    a, b = indexes.astype(np.int32).reshape(2, -1)

    line_numbers = table.cells.index
    # Each pair gets one number, which is the same in either order of its images.
    pair_keys = np.minimum(a, b) * np.int64(len(names)) + np.maximum(a, b)
    is_repeat = pd.Series(pair_keys, line_numbers).duplicated()
    table.refuse_rows(is_repeat, "this pair stands on an earlier line too")
    table.refuse_rows(pd.Series(a == b, line_numbers), "an image is compared with itself")

    mated = table.flags("mated")
    similarity = table.numbers("similarity")
    has_both_kinds = 0 < mated.sum() < len(mated)
    if has_both_kinds and similarity[mated].mean() < similarity[~mated].mean():
        raise UserError(
            f"In {file}, mated pairs have the lower values, as distances would.\n"
            "Negate them: in the similarity column, higher must mean more alike."
        )
    pairs = pd.DataFrame({"a": a, "b": b, "mated": mated, "similarity": similarity})
    return Dataset(pd.DataFrame({"image": names}), pairs=pairs)
