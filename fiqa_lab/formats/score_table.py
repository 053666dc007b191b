"""Helps to recognise a table that the command ``score`` wrote, whichever release wrote it.

``score`` may replace an existing file only if it is such a table, which its columns reveal. Since
0.4.0, the suffix of the file decides its format. Releases up to 0.3.0 wrote CSV whatever the
suffix, so an old ``scores.json`` may hold CSV. Their tables also lack ``WEIGHTS_COLUMN``.

A table in Parquet or Feather has a format number in its metadata. It rises if a column changes its
type or its meaning. Text has no place for one.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from fiqa_lab.errors import UserError

FORMAT = 1
FORMAT_KEY = b"fiqa_lab.format"
FORMAT_METADATA = {FORMAT_KEY: str(FORMAT).encode()}
#: The column with the start of the weights' SHA-256. It tells apart the models that share a name.
WEIGHTS_COLUMN = "weights_hash"
#: The columns that every release has written.
FIRST_COLUMNS = {"image", "status", "score", "percentile", "scorer", "aligner", "probe"}
#: A function that reads the first row of a stored table.
RowReader = Callable[[Path], pd.DataFrame]


def refuse_newer(metadata: Mapping[bytes, bytes], path: Path) -> None:
    """Raises ``UserError`` if a table's metadata shows that a later release wrote it."""
    if int(metadata.get(FORMAT_KEY, FORMAT)) > FORMAT:
        raise UserError(f"{path} is from a newer fiqa_lab. Upgrade this one to read it.")


def row_readers(by_suffix: RowReader) -> list[RowReader]:
    """Returns the two readers to try on a stored table: ``by_suffix``, and one that assumes CSV.

    Args:
        by_suffix: Reads a file in the format that its suffix names.
    """
    return [by_suffix, lambda path: pd.read_csv(path, nrows=1, dtype=str)]


def predates_weights_column(cells: pd.DataFrame) -> bool:
    """Returns whether a table, given as text, is one of ``score`` that gives no hash of weights.

    If its scorer has weights, such a table is from release 0.3.0 or earlier.
    """
    has_hash = WEIGHTS_COLUMN in cells and (cells[WEIGHTS_COLUMN] != "").any()
    return set(cells) >= FIRST_COLUMNS and not has_hash
