"""Writes ``score``'s table in the format that its file's suffix names, and reads it back."""

import bz2
import gzip
import json
import lzma
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.data.tables import without_formulas
from fiqa_lab.errors import UserError

COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
#: Suffixes of formats that are not written. One that names no format, such as ``.txt``, gets CSV.
REFUSED = {
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".html", ".htm", ".xml", ".md"),
    *(".tex", ".pdf", ".yaml", ".yml", ".pkl", ".pickle", ".npy", ".npz", ".pt", ".mat", ".h5"),
    *(".hdf", ".hdf5", ".orc", ".avro", ".dta", ".sav", ".rds", ".db", ".sqlite", ".sqlite3"),
    *(".zip", ".tar", ".tgz", ".zst", ".7z", ".jpg", ".jpeg", ".png"),
}


@dataclass(frozen=True)
class Format:
    """How to write a whole table to a path, and how to read it."""

    write: Callable[[pd.DataFrame, Path], object]
    read: Callable[[Path], pd.DataFrame]


def _json_rows(table: pd.DataFrame) -> list[str]:
    """Each row as a JSON object, with null for undefined. pandas would round the numbers."""
    defined = table.notna() & ~table.isin([np.inf, -np.inf])
    return [json.dumps(row) for row in table.astype(object).where(defined, None).to_dict("records")]


def _write_json(table: pd.DataFrame, path: Path) -> None:
    path.write_text("[\n" + ",\n".join(_json_rows(table)) + "\n]\n")


def _write_json_lines(table: pd.DataFrame, path: Path) -> None:
    path.write_text("\n".join(_json_rows(table)) + "\n")


#: The formats besides delimited text.
FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), Format(pd.DataFrame.to_parquet, pd.read_parquet)),
    **dict.fromkeys((".feather", ".arrow"), Format(pd.DataFrame.to_feather, pd.read_feather)),
    ".json": Format(_write_json, pd.read_json),
    **dict.fromkeys(
        (".jsonl", ".ndjson"), Format(_write_json_lines, partial(pd.read_json, lines=True))
    ),
}


def check_suffix(path: Path) -> None:
    """Refuses a file whose name promises a format that is not written."""
    suffix, compression = _suffixes(path)
    if suffix in REFUSED or (compression and suffix in FORMATS):
        raise UserError(
            f"score does not write {suffix}{compression} files. End out= in .csv, .tsv, .csv.gz, "
            ".parquet, .feather, .json or .jsonl."
        )


def write_parts(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """Writes one table from its parts. Delimited text holds only one part in memory at a time."""
    suffix, compression = _suffixes(path)
    if suffix in FORMATS:
        FORMATS[suffix].write(pd.concat(parts, ignore_index=True), path)
        return
    opener = COMPRESSORS.get(compression, open)
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        for number, part in enumerate(parts):
            without_formulas(part).to_csv(
                file, sep=_separator(suffix), header=number == 0, index=False, lineterminator="\n"
            )


def read_first_row(path: Path) -> pd.DataFrame:
    """The first row of a table that ``write_parts`` wrote."""
    suffix, _ = _suffixes(path)
    if suffix in FORMATS:
        return FORMATS[suffix].read(path).head(1)
    return pd.read_csv(path, sep=_separator(suffix), nrows=1, dtype=str)


def _suffixes(path: Path) -> tuple[str, str]:
    """The suffix of the format, and that of the compression, which may be empty."""
    name = Path(path.name.lower())
    if name.suffix in COMPRESSORS:
        return Path(name.stem).suffix, name.suffix
    return name.suffix, ""


def _separator(suffix: str) -> str:
    return "\t" if suffix in (".tsv", ".tab") else ","
