"""Writes and reads the table of the ``score`` command, in the format that its suffix names.

The formats are CSV and TSV, which may be compressed, and Parquet, Feather, JSON and JSON Lines. A
suffix that names no format, such as ``.txt``, gets CSV.
"""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fiqa_lab.data.table_formats import FORMATS, format_of
from fiqa_lab.data.tables import COMPRESSED_OPENERS, TextTable, escape_formulas, read_table
from fiqa_lab.errors import UserError

#: The suffixes of well-known formats that we do not write. CSV under such a name would mislead.
REFUSED_SUFFIXES = {
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".html", ".htm", ".xml", ".md"),
    *(".tex", ".pdf", ".yaml", ".yml", ".pkl", ".pickle", ".npy", ".npz", ".pt", ".mat", ".h5"),
    *(".hdf", ".hdf5", ".orc", ".avro", ".dta", ".sav", ".rds", ".db", ".sqlite", ".sqlite3"),
    *(".zip", ".tar", ".tgz", ".zst", ".7z", ".jpg", ".jpeg", ".png"),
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
    """Writes one table, given as successive chunks of its rows, of which it holds only one."""
    suffix, compression = _split_suffixes(path)
    with COMPRESSED_OPENERS.get(compression, open)(path, "wb") as file:
        if suffix in FORMATS:
            FORMATS[suffix].write(iter(chunks), file)
            return
        for index, chunk in enumerate(chunks):
            # Text such as ``=1+1`` is escaped, so that a spreadsheet will not run it as a formula.
            escape_formulas(chunk).to_csv(
                file, sep=_separator(suffix), header=index == 0, index=False, lineterminator="\n"
            )


def read_first_row(path: Path) -> pd.DataFrame:
    """Returns the first row of a table that ``write_chunks`` wrote, with its columns' names."""
    table_format = format_of(path)
    if table_format:
        return table_format.read_first_row(path)
    suffix, _ = _split_suffixes(path)
    return pd.read_csv(path, sep=_separator(suffix), nrows=1, dtype=str)


def read_any_table(path: Path) -> TextTable:
    """Returns the cells, as text, of a table of scores in any format that we write."""
    suffix, _ = _split_suffixes(path)
    if suffix in REFUSED_SUFFIXES:
        raise UserError(f"{path} is not a text table. Save it as 'CSV UTF-8'.")
    return read_table(path, ["score"], ["quality"], any_names=True)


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
