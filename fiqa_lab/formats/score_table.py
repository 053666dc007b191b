"""Helps to recognise a table that the command ``score`` wrote, whichever release wrote it.

Since 0.4.0, the suffix of the file decides its format. Releases up to 0.3.0 wrote CSV whatever the
suffix, so an old ``scores.json`` may hold CSV.
"""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

#: A function that reads the first row of a stored table.
RowReader = Callable[[Path], pd.DataFrame]


def row_readers(by_suffix: RowReader) -> list[RowReader]:
    """Returns the readers to try on a stored table: today's, which is given, and one for CSV."""
    return [by_suffix, lambda path: pd.read_csv(path, nrows=1, dtype=str)]
