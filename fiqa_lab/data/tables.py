"""Reads and writes CSV files and other text tables, for the whole package.

Tables come from people and from spreadsheets. So the reader finds the header and the separator by
itself, keeps every cell as text until a type is asked for, and names the line of any mistake. It
also reads Parquet and the other formats of ``table_formats.py``, as if they were such text.
"""

import bz2
import csv
import gzip
import lzma
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.data.table_formats import TableFormat, format_of
from fiqa_lab.errors import UserError, first_few

SEPARATORS = ",;\t|"
#: The separator of a table whose cells have one or more spaces between them, as a pattern.
SPACES = r"\s+"
#: The function that opens a compressed file, by the last suffix of its name.
COMPRESSED_OPENERS: dict[str, Callable[..., IO[Any]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
#: The header must be among this many lines at the start of the file.
HEADER_SEARCH_LINES = 50
#: A spreadsheet runs a cell that starts like this as a formula. We write an apostrophe before such
#: a cell, which keeps it text, and take the apostrophe away again when we read it. Text such as
#: ``'=1``, which has apostrophes of its own, gets one more, so that it is read back unchanged.
FORMULA_START = r"'*[=+\-@\t\r]"
NEEDS_ESCAPE = f"^({FORMULA_START})"  # a cell that gets an apostrophe when it is written
ESCAPED = f"^'({FORMULA_START})"  # a cell that loses an apostrophe when it is read
#: How a column's name starts, in a table that spaces separate: as in ``age`` or ``5_o_clock``.
COLUMN_NAME = r"(\d+_)?[a-z]"
#: A run of characters without any space, comma, semicolon or quotation mark.
WORD = r'[^\s,;"]+'
#: A *flag* is a cell that says yes or no. These are its spellings, in lower case.
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
#: What is removed from a flag that is written as a number, so that ``00001`` and ``1.0e+00`` both
#: become ``1``.
FLAG_PADDING = r"^0+(?=\d)|([.,]0+)?(e\+?0+)?$"
#: The ways in which people and programs write that a value is missing, in lower case.
MISSING_VALUES = ("", "nan", "-nan", "na", "n/a", "#n/a", "none", "null", "unknown", "?", "-")
#: A loose test, which allows points and commas anywhere, for guessing what a column holds.
LOOKS_LIKE_NUMBER = r"[-+−]?[\d.,]+([eE][-+]?\d+)?"
#: The strict test that a cell must pass before it is converted to a float.
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
#: A number such as ``1,234``, whose comma may separate thousands or decimals.
AMBIGUOUS_COMMA = r"[-+]?[1-9]\d{0,2},\d{3}"


class NoHeader(UserError):
    """A file has no header with the required columns. A caller may then read it as a plain list."""


@dataclass
class TextTable:
    """A table's cells as text, with methods that convert a column or refuse the file.

    Each method raises ``UserError`` for a cell that it cannot accept, and names that cell's line.

    Attributes:
        path: The file, which error messages name.
        cells: The cells, without spaces around them. The columns' names are in lower case, and the
            index holds each row's line number in the file.
        separator: The character, or the pattern, that separates the file's cells.
    """

    path: Path
    cells: pd.DataFrame
    separator: str = ","

    def refuse_rows(self, wrong: pd.Series, cause: str, column: str | None = None) -> None:
        """Raises ``UserError`` if any row is marked, naming the line of the first.

        Args:
            wrong: Marks the faulty rows, indexed by line number.
            cause: What is wrong with them, such as "is not a number".
            column: If given, the message quotes the row's cell in this column before the cause.
        """
        if wrong.any():
            line = wrong.idxmax()
            cell = f"{column} '{self.cells.at[line, column]}' " if column else ""
            more = f" ({wrong.sum():,} such rows)" if wrong.sum() > 1 else ""
            raise UserError(f"{self.path}, line {line}: {cell}{cause}{more}.")

    def text(self, column: str) -> pd.Series:
        """Returns a column as text, and refuses an empty cell."""
        self.refuse_rows(self.cells[column] == "", f"{column} is empty")
        return self.cells[column]

    def paths(self, column: str) -> pd.Series:
        """Returns a column of paths, with forward slashes and without a leading ``./``."""
        return self.text(column).str.replace("\\", "/").str.removeprefix("./")

    def is_numeric(self, column: str) -> bool:
        """Returns whether over half of a column's filled cells look like numbers.

        Not all need to, so that one typing mistake does not make a column of scores pass for text.
        """
        filled = self.cells[column][~self.cells[column].str.lower().isin(MISSING_VALUES)]
        return bool(filled.str.fullmatch(LOOKS_LIKE_NUMBER).mean() > 0.5)

    def numbers(self, column: str, required: bool = True) -> np.ndarray:
        """Returns a column as floats.

        A comma is read as a decimal sign, so ``0,5`` is 0.5. But the column is refused in two
        cases, where a comma might separate thousands instead:

        - The column has decimal points too.
        - Every number with a comma looks like ``1,234``, and the file's separator is not ``;``.

        Args:
            column: The column's name.
            required: Whether to refuse a missing value. Otherwise, it becomes NaN.
        """
        text = self.text(column) if required else self.cells[column]
        text = text.str.normalize("NFKC")  # turns full-width digits, for one, into plain ones
        has_comma = text.str.contains(",", regex=False)
        if has_comma.any():
            has_points_too = text.str.contains(".", regex=False).any()
            may_be_thousands = text[has_comma].str.fullmatch(AMBIGUOUS_COMMA).all()
            # Spreadsheets separate cells by semicolons where the comma is the decimal sign.
            if has_points_too or (may_be_thousands and self.separator != ";"):
                self.refuse_rows(
                    has_comma, "may hold a decimal comma or a thousands separator", column
                )
        text = text.str.replace(",", ".").str.replace("−", "-")
        is_missing = text.str.lower().isin(MISSING_VALUES)
        is_wrong = ~text.str.fullmatch(PLAIN_NUMBER)
        if not required:
            is_wrong &= ~is_missing
        self.refuse_rows(is_wrong, "is not a number", column)
        return text.mask(is_missing, "nan").to_numpy(dtype=object).astype(float)

    def flags(self, column: str) -> np.ndarray:
        """Returns a column of 1 and 0, true and false, or yes and no, as booleans."""
        words = self.text(column).str.lower().str.replace(FLAG_PADDING, "", regex=True)
        self.refuse_rows(~words.isin(list(FLAGS)), "is neither 1 nor 0", column)
        return words.map(FLAGS).to_numpy(dtype=bool)

    def require_unique(self, keys: pd.Series, column: str) -> None:
        """Refuses the file if two rows have the same key.

        Args:
            keys: Each row's key, such as its image's path, indexed by line number.
            column: The column whose cell the error message quotes.
        """
        self.refuse_rows(keys.duplicated(), "stands on an earlier line too", column)


class Header(NamedTuple):
    """A table's header.

    Attributes:
        last_line: The number of its line, from 1. The rows begin on the next line. It is 0 if the
            file begins with its rows.
        separator: The character between the cells, or ``SPACES``.
        names: The columns' names, in lower case.
    """

    last_line: int
    separator: str
    names: list[str]


def _first_lines(path: Path) -> list[str]:
    """Returns the lines among which a table's header must be."""
    opener = COMPRESSED_OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        return list(islice(file, HEADER_SEARCH_LINES))


def split_cells(line: str, separator: str) -> list[str]:
    """Returns a line's cells in lower case. ``separator`` is a character, or ``SPACES``."""
    if separator == SPACES:
        return line.lower().split()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [re.sub(ESCAPED, r"\1", cell.strip().lower()) for cell in cells]


def _possible_headers(lines: list[str]) -> Iterator[Header]:
    """Yields each line as a header, once for each separator, with its commonest separator first."""
    for number, line in enumerate(lines, 1):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            yield Header(number, separator, split_cells(line, separator))


def _widest_header(lines: list[str]) -> Header | None:
    """Returns the first of the lines with the most filled cells, of which none is a number.

    That is the header of a table whose columns' names are not known in advance. The result is
    ``None`` if no such line has two cells.
    """

    def width(header: Header) -> int:
        names = [name for name in header.names if name]
        has_number = any(re.fullmatch(LOOKS_LIKE_NUMBER, name) for name in names)
        return 0 if has_number else len(names)

    widest = max(_possible_headers(lines), key=width, default=None)
    return widest if widest and width(widest) > 1 else None


def _named_header(lines: list[str], required: Sequence[Sequence[str]]) -> Header | None:
    """Returns the first of the lines that has all of one of the ``required`` sets of names."""

    def has_required_columns(names: list[str]) -> bool:
        return any(set(columns) <= set(names) for columns in required)

    for header in _possible_headers(lines):
        if has_required_columns(header.names):
            return header
    # Spaces are tried last as the separator. Otherwise a title above the real header, such as
    # "Scores for each image", would be taken for a header with the column "image".
    for number, line in enumerate(lines, 1):
        names = split_cells(line, SPACES)
        all_are_words = all(re.match(COLUMN_NAME, name) and "/" not in name for name in names)
        if all_are_words and has_required_columns(names):
            return Header(number, SPACES, names)
    return None


def _no_header_error(path: Path, lines: list[str], required: Sequence[Sequence[str]]) -> NoHeader:
    """Returns the error for a file whose first lines hold no header with the required columns."""
    start = f"It starts: {lines[0].strip()[:80]}" if lines else "It is empty."
    return NoHeader(f"{path} has no header with the columns {_in_words(required)}.\n{start}")


def _in_words(required: Sequence[Sequence[str]]) -> str:
    return " or ".join(", ".join(columns) for columns in required)


def _read_other_format(
    path: Path, table_format: TableFormat, required: Sequence[Sequence[str]]
) -> TextTable:
    """Returns the cells of a table that is not delimited text, as ``read_table`` does.

    Its rows are numbered from 1, so that messages name a row as they would a line.
    """
    try:
        content = table_format.read(path)
        # pandas may have stored a column such as ``image`` as the table's index.
        in_index = [name for name in content.index.names if name and name not in content]
        cells = content.reset_index(in_index).astype(str).fillna("")
    except (OSError, ValueError, KeyError, TypeError) as error:  # the last two: damaged metadata
        raise UserError(f"Cannot read the table {path}: {error}") from error
    if cells.empty:
        raise UserError(f"{path} has no rows.")
    cells = cells.apply(lambda column: column.str.strip())
    cells = cells.rename(columns=lambda name: str(name).strip().lower())
    if cells.columns.has_duplicates:
        name = cells.columns[cells.columns.duplicated()][0]
        raise UserError(f"{path}: two columns are called '{name}'.")
    if required and not any(set(columns) <= set(cells) for columns in required):
        raise UserError(
            f"{path} lacks the columns {_in_words(required)}.\nIt has: {first_few(cells, 8)}."
        )
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    return TextTable(path, cells)


def read_table(
    path: str | Path,
    *required: Sequence[str],
    any_names: bool = False,
    other_keys: Sequence[str] = (),
    implied_header: Callable[[list[str]], Header | None] | None = None,
) -> TextTable:
    """Reads a UTF-8 table whose cells are separated by commas, semicolons, tabs, bars or spaces.

    Lines above the header, empty rows, and columns without a name are skipped. The file may also
    be in one of the formats of ``table_formats.py``.

    Args:
        path: The file.
        *required: Sets of column names, in lower case. The header must hold all of one set. With
            ``["image"], ["id", "num"]``, it needs ``image``, or else both ``id`` and ``num``.
        any_names: Whether the columns may have any names. The header is then the widest line of
            words, and ``required`` serves only for a table of one column or with spaces.
        other_keys: Names of which any one will do in place of ``required``. Messages omit them.
        implied_header: Is given the file's first lines if none of them is such a header, and may
            work out a header from them.

    Raises:
        NoHeader: If no line near the start is such a header.
        UserError: If the file cannot be read, has no rows, or is malformed.
    """
    path = Path(path)
    allowed_headers = [*required, *([key] for key in other_keys)]
    try:
        table_format = format_of(path)
        if table_format:
            return _read_other_format(path, table_format, [] if any_names else allowed_headers)
        lines = _first_lines(path)
        header = _widest_header(lines) if any_names else None
        header = header or _named_header(lines, allowed_headers)
        if not header and implied_header:
            header = implied_header(lines)
        if not header:
            raise _no_header_error(path, lines, required)
        header_line, separator, names = header
        # Read one more column than the header has, as a row such as "a,b," ends in an empty cell.
        spare_column = len(names)
        # The header's own line is read too. pandas would take a first row that is too long for one
        # with an index.
        lines_before = max(0, header_line - 1)
        cells = pd.read_csv(
            path,
            sep=separator,
            header=None,
            names=range(spare_column + 1),
            skiprows=lines_before,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
        )
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (OSError, EOFError, lzma.LZMAError, csv.Error, pd.errors.ParserError) as error:
        raise UserError(f"Cannot read the table {path}: {error}".strip()) from error
    cells.index += lines_before + 1  # The index now holds the line numbers.
    cells = cells.loc[header_line + 1 :].fillna("").apply(lambda column: column.str.strip())
    table = TextTable(path, cells[(cells != "").any(axis=1)], separator)
    if table.cells.empty:
        raise UserError(f"{path} has a header but no rows.")
    table.refuse_rows(
        table.cells[spare_column] != "", "there are more cells than the header has columns"
    )

    name_by_position = {position: name for position, name in enumerate(names) if name}
    for name in name_by_position.values():
        if names.count(name) > 1:
            raise UserError(f"{path}, line {header_line}: two columns are called '{name}'.")
    cells = table.cells[list(name_by_position)].rename(columns=name_by_position)
    table.cells = cells.apply(lambda column: column.str.replace(ESCAPED, r"\1", regex=True))
    return table


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Returns the number and the stripped text of each line of a UTF-8 file without a header.

    A line that holds nothing but spaces, commas, semicolons or quotation marks is left out.
    """
    return list(stream_lines(path))


def stream_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields what ``read_lines`` returns, one line at a time."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if re.search(WORD, line):
                    yield number, line.strip()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text.") from error


def split_words(line: str) -> list[str]:
    """Splits a line at spaces, commas and semicolons, and drops any quotation marks.

    Example:
        >>> split_words('"Ann";1, 4')
        ['Ann', '1', '4']
    """
    return re.findall(WORD, line)


def write_table(table: pd.DataFrame, path: Path, append: bool = False) -> None:
    """Writes a CSV file, in which numbers keep every digit and NaN is an empty cell.

    With ``append``, it adds the rows to a file that has their header already.
    """
    mode: Literal["a", "w"] = "a" if append else "w"
    escape_formulas(table).to_csv(
        path, mode=mode, header=not append, index=False, lineterminator="\n"
    )


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a copy with an apostrophe before any text that a spreadsheet would run.

    For instance, ``=1+1`` becomes ``'=1+1``, which stays text. ``read_table`` undoes this.
    """
    safe = table.copy()
    for column in table.select_dtypes(include=["str", "object"]):
        safe[column] = table[column].astype("str").str.replace(NEEDS_ESCAPE, r"'\1", regex=True)
    safe.columns = safe.columns.str.replace(NEEDS_ESCAPE, r"'\1", regex=True)
    return safe
