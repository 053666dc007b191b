"""Writes and reads the table of the ``score`` command, in the format that its suffix names.

The formats are CSV and TSV, which may be compressed, and Parquet, Feather, JSON and JSON Lines. A
suffix that names no format, such as ``.txt``, gets CSV.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.data.tables import (
    COMPRESSED_OPENERS,
    TextTable,
    escape_formulas,
    read_table,
)
from fiqa_lab.errors import UserError

#: The suffixes of well-known formats that we do not write. CSV under such a name would mislead.
REFUSED_SUFFIXES = {
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".html", ".htm", ".xml", ".md"),
    *(".tex", ".pdf", ".yaml", ".yml", ".pkl", ".pickle", ".npy", ".npz", ".pt", ".mat", ".h5"),
    *(".hdf", ".hdf5", ".orc", ".avro", ".dta", ".sav", ".rds", ".db", ".sqlite", ".sqlite3"),
    *(".zip", ".tar", ".tgz", ".zst", ".7z", ".jpg", ".jpeg", ".png"),
}


@dataclass(frozen=True)
class TableFormat:
    """A file format in which a table is written all at once.

    Attributes:
        write: Writes a table to a path.
        read: Reads the table at a path.
    """

    write: Callable[[pd.DataFrame, Path], object]
    read: Callable[[Path], pd.DataFrame]


def _json_rows(table: pd.DataFrame) -> list[str]:
    """Returns each row as the text of a JSON object, with null for NaN and infinity.

    pandas's own JSON writer is not used, because it rounds the numbers.
    """
    is_defined = table.notna() & ~table.isin([np.inf, -np.inf])
    rows = table.astype(object).where(is_defined, None).to_dict("records")
    return [json.dumps(row) for row in rows]


def _write_json(table: pd.DataFrame, path: Path) -> None:
    path.write_text("[\n" + ",\n".join(_json_rows(table)) + "\n]\n")


def _write_json_lines(table: pd.DataFrame, path: Path) -> None:
    path.write_text("\n".join(_json_rows(table)) + "\n")


PARQUET = TableFormat(pd.DataFrame.to_parquet, pd.read_parquet)
FEATHER = TableFormat(pd.DataFrame.to_feather, pd.read_feather)
# By default, pandas would round numbers, and turn a name such as "007" into a number.
_read_json = partial(pd.read_json, precise_float=True, dtype=False, convert_dates=False)
JSON = TableFormat(_write_json, _read_json)
JSON_LINES = TableFormat(_write_json_lines, partial(_read_json, lines=True))
#: The formats other than CSV and TSV, by suffix.
FORMATS = {
    ".parquet": PARQUET,
    ".pq": PARQUET,
    ".feather": FEATHER,
    ".arrow": FEATHER,
    ".json": JSON,
    ".jsonl": JSON_LINES,
    ".ndjson": JSON_LINES,
}


def check_suffix(path: Path) -> None:
    """Raises ``UserError`` if the file's name promises a format that we do not write."""
    suffix, compression = _split_suffixes(path)
    if suffix in REFUSED_SUFFIXES or (compression and suffix in FORMATS):
        raise UserError(
            f"score does not write {suffix}{compression} files. End out= in .csv, .tsv, .csv.gz, "
            ".parquet, .feather, .json or .jsonl."
        )


def write_chunks(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Writes one table, given as successive chunks of its rows.

    For CSV and TSV, only one chunk is in memory at a time.
    """
    suffix, compression = _split_suffixes(path)
    if suffix in FORMATS:
        FORMATS[suffix].write(pd.concat(chunks, ignore_index=True), path)
        return
    opener = COMPRESSED_OPENERS.get(compression, open)
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        for index, chunk in enumerate(chunks):
            # Text such as ``=1+1`` is escaped, so that a spreadsheet will not run it as a formula.
            escape_formulas(chunk).to_csv(
                file, sep=_separator(suffix), header=index == 0, index=False, lineterminator="\n"
            )


def read_first_row(path: Path) -> pd.DataFrame:
    """Returns the first row of a table that ``write_chunks`` wrote, with its columns' names."""
    suffix, _ = _split_suffixes(path)
    if suffix in FORMATS:
        return FORMATS[suffix].read(path).head(1)
    return pd.read_csv(path, sep=_separator(suffix), nrows=1, dtype=str)


def read_any_table(path: Path) -> TextTable:
    """Returns the cells, as text, of a table of scores in any format that we write."""
    suffix, _ = _split_suffixes(path)
    if suffix in REFUSED_SUFFIXES:
        raise UserError(f"{path} is not a text table. Save it as 'CSV UTF-8'.")
    if suffix not in FORMATS:
        return read_table(path, ["score"], ["quality"], any_names=True)
    try:
        content = FORMATS[suffix].read(path)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the table {path}: {error}") from error
    if content.empty:
        raise UserError(f"{path} has no rows.")
    cells = content.astype(str).fillna("").rename(columns=lambda name: str(name).strip().lower())
    cells.index = pd.RangeIndex(1, len(cells) + 1)  # Messages name a row as they would a line.
    return TextTable(path, cells)


def _split_suffixes(path: Path) -> tuple[str, str]:
    """Returns the suffixes of the format and of the compression, with "" for a missing one.

    For instance, ``a.csv.gz`` gives ``(".csv", ".gz")``, and ``a.csv`` gives ``(".csv", "")``.
    """
    name = Path(path.name.lower())
    if name.suffix in COMPRESSED_OPENERS:
        return Path(name.stem).suffix, name.suffix
    return name.suffix, ""


def _separator(suffix: str) -> str:
    """Returns the character between the cells of a text table with this suffix."""
    return "\t" if suffix in (".tsv", ".tab") else ","
