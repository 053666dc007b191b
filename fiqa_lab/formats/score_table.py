"""``score``'s table. Until 0.3.0 it was CSV whatever the suffix of its file."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

RowReader = Callable[[Path], pd.DataFrame]


def row_readers(by_suffix: RowReader) -> list[RowReader]:
    """Each way in which a stored table's first row may have to be read."""
    return [by_suffix, lambda path: pd.read_csv(path, nrows=1, dtype=str)]
