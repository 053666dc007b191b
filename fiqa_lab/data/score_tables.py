"""Writes the result table of the ``score`` command, in the format that the file's suffix names.

The formats are CSV and TSV, which may be compressed, and Parquet, Feather, JSON and JSON Lines. A
suffix that names no format, such as ``.txt``, gets CSV.
"""

import bz2
import gzip
import json
import lzma
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from fiqa_lab.data.tables import escape_formulas
from fiqa_lab.errors import UserError

#: The function that opens a compressed file, by the last suffix of its name.
COMPRESSED_OPENERS: dict[str, Callable[..., TextIO]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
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
JSON = TableFormat(_write_json, pd.read_json)
JSON_LINES = TableFormat(_write_json_lines, partial(pd.read_json, lines=True))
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
