"""The one reader and the one writer of tables."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.errors import UserError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines
# A spreadsheet runs a cell that starts like this; a leading apostrophe keeps it text.
FORMULA = r"'*[=+\-@\t\r]"
WORD = r'[^\s,;"]+'
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
#: How people and programs write that a number is missing.
ABSENT = ("", "nan", "-nan", "na", "n/a", "#n/a", "none", "null", "unknown", "?", "-")


class NoHeader(UserError):
    """The file may be a list."""


@dataclass
class TextTable:
    """A file's cells as stripped text, indexed by line number, under lower-case headers."""

    path: Path
    cells: pd.DataFrame
    separator: str = ","

    def fail(self, wrong: pd.Series, cause: str, column: str | None = None) -> None:
        """Refuses the file if any row is ``wrong``, naming the first."""
        if wrong.any():
            line = wrong.idxmax()
            cell = f"{column} '{self.cells.at[line, column]}' " if column else ""
            more = f" ({wrong.sum():,} such rows)" if wrong.sum() > 1 else ""
            raise UserError(f"{self.path}, line {line}: {cell}{cause}{more}.")

    def text(self, column: str) -> pd.Series:
        """A column that every row must fill."""
        self.fail(self.cells[column] == "", f"{column} is empty")
        return self.cells[column]

    def paths(self, column: str) -> pd.Series:
        return self.text(column).str.replace("\\", "/").str.removeprefix("./")

    def is_numeric(self, column: str) -> bool:
        """Whether most filled cells look like numbers, so that one typo does not hide a column."""
        filled = self.cells[column][~self.cells[column].str.lower().isin(ABSENT)]
        return bool(filled.str.fullmatch(r"[-+−]?[\d.,]+([eE][-+]?\d+)?").mean() > 0.5)

    def numbers(self, column: str, required: bool = True) -> np.ndarray:
        text = (self.text(column) if required else self.cells[column]).str.normalize("NFKC")
        comma = text.str.contains(",", regex=False)
        if comma.any():
            points = text.str.contains(".", regex=False).any()
            grouped = text[comma].str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
            if points or (grouped and self.separator != ";"):
                self.fail(comma, "may hold a decimal comma or a thousands separator", column)
        text = text.str.replace(",", ".").str.replace("−", "-")
        absent = text.str.lower().isin(ABSENT)
        valid = text.str.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
        self.fail(~valid if required else ~valid & ~absent, "is not a number", column)
        return text.mask(absent, "nan").to_numpy(dtype=object).astype(float)

    def flags(self, column: str) -> np.ndarray:
        words = (
            self.text(column)
            .str.lower()
            .str.replace(r"^0+(?=\d)|([.,]0+)?(e\+?0+)?$", "", regex=True)
        )
        self.fail(~words.isin(list(FLAGS)), "is neither 1 nor 0", column)
        return words.map(FLAGS).to_numpy(dtype=bool)

    def unique(self, keys: pd.Series, column: str) -> None:
        self.fail(keys.duplicated(), "stands on an earlier line too", column)


def _find_header(path: Path, required: Sequence[Sequence[str]]) -> tuple[int, str, list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, HEADER_WITHIN))
    for number, line in enumerate(lines):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [re.sub(f"^'({FORMULA})", r"\1", cell.strip().lower()) for cell in cells]
            if any(set(columns) <= set(names) for columns in required):
                return number, separator, names
    # Spaces come last, as a title's words would pass for columns.
    for number, line in enumerate(lines):
        names = line.lower().split()
        worded = all(re.match(r"[a-z]", name) and "/" not in name for name in names)
        if worded and any(set(columns) <= set(names) for columns in required):
            return number, r"\s+", names
    wanted = " or ".join(", ".join(columns) for columns in required)
    start = f"It starts: {lines[0].strip()[:80]}" if lines else "It is empty."
    raise NoHeader(f"{path} has no header with the columns {wanted}.\n{start}")


def read_table(path: str | Path, *required: Sequence[str]) -> TextTable:
    """Reads a delimited UTF-8 file whose header has one of the ``required`` sets of columns."""
    path = Path(path)
    try:
        skipped, separator, names = _find_header(path, required)
        cells = pd.read_csv(
            path,
            sep=separator,
            header=None,
            names=range(len(names) + 1),  # one spare, for a separator that ends a row
            skiprows=skipped,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
        )
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (OSError, csv.Error, pd.errors.ParserError) as error:
        raise UserError(f"Cannot read the table {path}: {error}".strip()) from error
    cells.index += skipped + 1
    cells = cells.iloc[1:].fillna("").apply(lambda column: column.str.strip())
    table = TextTable(path, cells[(cells != "").any(axis=1)], separator)
    if table.cells.empty:
        raise UserError(f"{path} has a header but no rows.")
    table.fail(table.cells[len(names)] != "", "there are more cells than the header has columns")
    named = {number: name for number, name in enumerate(names) if name}
    if len(set(named.values())) < len(named):
        twice = next(name for name in named.values() if names.count(name) > 1)
        raise UserError(f"{path}, line {skipped + 1}: two columns are called '{twice}'.")
    cells = table.cells[list(named)].rename(columns=named)
    table.cells = cells.apply(lambda c: c.str.replace(f"^'({FORMULA})", r"\1", regex=True))
    return table


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The numbered, non-empty lines of a text file that is a list and not a table."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text.") from error
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if re.search(WORD, line)]


def cells_of(line: str) -> list[str]:
    """A list's line of words without spaces in them, however a spreadsheet has separated them."""
    return re.findall(WORD, line)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Writes a CSV file. Numbers keep every digit; undefined is an empty cell."""
    without_formulas(table).to_csv(path, index=False, lineterminator="\n")


def without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """A copy with an apostrophe before any text that a spreadsheet would run."""
    safe = table.copy()
    for column in table.select_dtypes(include=["str", "object"]):
        safe[column] = table[column].astype("str").str.replace(f"^({FORMULA})", r"'\1", regex=True)
    safe.columns = safe.columns.str.replace(f"^({FORMULA})", r"'\1", regex=True)
    return safe
