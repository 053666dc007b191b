"""Another matcher's results: a CSV file with ``a``, ``b``, ``mated`` and ``similarity``."""

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset, existing_path
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import UserError


def read(path: str | None) -> Dataset:
    file = existing_path(
        path, "dataset.path", "a CSV file with the columns a, b, mated and similarity"
    )
    table = read_table(file, ["a", "b", "mated", "similarity"])
    rows, names = pd.factorize(pd.concat([table.paths("a"), table.paths("b")]), sort=True)
    a, b = rows.astype(np.int32).reshape(2, -1)
    pair = pd.Series(np.minimum(a, b) * np.int64(len(names)) + np.maximum(a, b), table.cells.index)
    table.fail(pair.duplicated(), "this pair stands on an earlier line too")
    table.fail(pd.Series(a == b, table.cells.index), "an image is compared with itself")
    mated, similarity = table.flags("mated"), table.numbers("similarity")
    if 0 < mated.sum() < len(mated) and similarity[mated].mean() < similarity[~mated].mean():
        raise UserError(
            f"In {file}, mated pairs have the lower values, as distances would.\n"
            "Negate them: in the similarity column, higher must mean more alike."
        )
    pairs = pd.DataFrame({"a": a, "b": b, "mated": mated, "similarity": similarity})
    return Dataset(pd.DataFrame({"image": names}), pairs=pairs)
