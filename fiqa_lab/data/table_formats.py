"""The formats of tables other than delimited text: Parquet, Feather, JSON and JSON Lines.

Each is written from successive *chunks* of a table's rows, of which only one is in memory at a
time. All the chunks must have the same columns, of the same types. Parquet and Feather store
those types, and the format number of the table of scores.
"""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from fiqa_lab.formats.score_table import FORMAT_METADATA, refuse_newer

#: How much of a file is read to see whether it is in the format that its suffix names.
SIGNATURE_BYTES = 64
JSON_OPENINGS = (b"[", b"{")


@dataclass(frozen=True)
class TableFormat:
    """How a table is stored in one file format.

    Attributes:
        signatures: A file in this format starts with one of these, after any white space.
        write: Writes the chunks, of which there must be at least one, into an open file.
        read: Reads the whole table at a path.
        read_first_row: Reads just the first row of a file that ``write`` wrote.
    """

    signatures: tuple[bytes, ...]
    write: Callable[[Iterator[pd.DataFrame], IO[bytes]], None]
    read: Callable[[Path], pd.DataFrame]
    read_first_row: Callable[[Path], pd.DataFrame]


def _arrow_tables(chunks: Iterator[pd.DataFrame]) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Returns the columns' types in Arrow, and the chunks as its tables, with null for NaN."""
    tables = (pa.Table.from_pandas(chunk, preserve_index=False, nthreads=1) for chunk in chunks)
    first = next(tables)
    schema = first.schema.with_metadata(first.schema.metadata | FORMAT_METADATA)
    return schema, chain([first], tables)


def _from_arrow(table: pa.Table, path: Path) -> pd.DataFrame:
    """Returns a stored table, in which a column of whole numbers stays so if some are missing."""
    refuse_newer(table.schema.metadata or {}, path)
    return table.to_pandas(integer_object_nulls=True)


def _write_parquet(chunks: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    from pyarrow import parquet

    schema, tables = _arrow_tables(chunks)
    with parquet.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        for table in tables:
            writer.write_table(table)


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with path.open("rb") as file:  # Arrow cannot open a path that is not valid UTF-8.
        return _from_arrow(parquet.ParquetFile(file, page_checksum_verification=True).read(), path)


def _first_parquet_row(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with path.open("rb") as file:
        batches = parquet.ParquetFile(file).iter_batches(1, row_groups=[0])
        return next(batches).to_pandas()


def _write_feather(chunks: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    schema, tables = _arrow_tables(chunks)
    with pa.ipc.new_file(file, schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        for table in tables:
            writer.write_table(table)


def _read_feather(path: Path) -> pd.DataFrame:
    from pyarrow import feather

    with path.open("rb") as file:
        return _from_arrow(feather.read_table(file), path)


def _first_feather_row(path: Path) -> pd.DataFrame:
    with path.open("rb") as file:
        return pa.ipc.open_file(file).get_batch(0).slice(0, 1).to_pandas()


def _json_rows(chunks: Iterator[pd.DataFrame]) -> Iterator[bytes]:
    """Yields each row as a JSON object, with null for NaN and infinity.

    pandas's own JSON writer is not used, because it rounds the numbers.
    """
    for chunk in chunks:
        is_defined = chunk.notna() & ~chunk.isin([np.inf, -np.inf])
        for row in chunk.astype(object).where(is_defined, None).to_dict("records"):
            yield json.dumps(row).encode()


def _write_json(chunks: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    file.write(b"[")
    for number, row in enumerate(_json_rows(chunks)):
        file.write((b",\n" if number else b"\n") + row)
    file.write(b"\n]\n")


def _write_json_lines(chunks: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    file.writelines(row + b"\n" for row in _json_rows(chunks))


def _json_row_on_line(path: Path, lines_before: int) -> pd.DataFrame:
    with path.open("rb") as file:
        for _ in range(lines_before):
            file.readline()
        return pd.DataFrame([json.loads(file.readline().rstrip(b",\r\n"))])


# By default, pandas would round numbers, and turn a name such as "007" into a number.
_read_json = partial(
    pd.read_json, precise_float=True, dtype=False, convert_dates=False, encoding="utf-8-sig"
)
PARQUET = TableFormat((b"PAR1",), _write_parquet, _read_parquet, _first_parquet_row)
FEATHER = TableFormat((b"ARROW1", b"FEA1"), _write_feather, _read_feather, _first_feather_row)
JSON = TableFormat(
    JSON_OPENINGS, _write_json, _read_json, partial(_json_row_on_line, lines_before=1)
)
JSON_LINES = TableFormat(
    JSON_OPENINGS,
    _write_json_lines,
    partial(_read_json, lines=True),
    partial(_json_row_on_line, lines_before=0),
)
#: The formats, by suffix.
FORMATS = {
    ".parquet": PARQUET,
    ".pq": PARQUET,
    ".feather": FEATHER,
    ".arrow": FEATHER,
    ".json": JSON,
    ".jsonl": JSON_LINES,
    ".ndjson": JSON_LINES,
}


def format_of(path: Path) -> TableFormat | None:
    """Returns a stored table's format, if both its suffix and its first bytes name one of these."""
    named = FORMATS.get(path.suffix.lower())
    if named is None:
        return None
    with path.open("rb") as file:
        start = file.read(SIGNATURE_BYTES).removeprefix(BOM_UTF8).lstrip()
    return named if start.startswith(named.signatures) else None
