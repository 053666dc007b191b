"""Renames groups such as age bands, so that shared results do not reveal, say, one person's age.

A column of numbers is cut into *bins*, each labelled by its two *ends*: the lowest and the highest
value in it, as in ``61 to 93``. But only one person may be 93. So a label may show an end only if
that value is *common*, which means that at least ``MIN_SHARED_PEOPLE`` people have it. If 61 is
common and 93 is not, the highest bin of ages might become ``61 or more``.

An *attribute* is what the user groups by. It is a column (``age``), a column with *cuts* at which
bins start (``age:18:40``), or a combination of those (``sex*age``). A combination has labels such
as ``female & 61 to 93``, with one *piece* from each column.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.data.groups import LABEL_SEPARATOR, MIN_SHARED_PEOPLE, as_numbers, crossed_attributes
from fiqa_lab.data.population import Group

NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
BIN_LABEL = re.compile(f"({NUMBER}) to ({NUMBER})")


@dataclass(frozen=True, order=True)
class _Bin:
    """The lowest and the highest value in one bin of an attribute, such as ``age:18:40``."""

    attribute: str
    low: float
    high: float


def shareable_labels(
    groups: Iterable[Group], table: pd.DataFrame | None = None, person: np.ndarray | None = None
) -> dict[Group, str]:
    """Returns a label for each group that is safe to share. Only the names of bins change.

    Args:
        groups: Each group's attribute and label, such as ``("age", "61 to 93")``.
        table: One row for each image. A column that was cut into bins, such as ``age``, holds the
            bins' labels, and the original numbers are in ``age (value)``.
        person: For each image, an integer that identifies its person. If this or ``table`` is
            missing, no value counts as common.
    """
    columns = _Columns(pd.DataFrame() if table is None else table, person)
    pieces_by_group = {group: columns.split_label(*group) for group in groups}
    bins_by_attribute = defaultdict(set)
    for pieces in pieces_by_group.values():
        for piece in pieces:
            if isinstance(piece, _Bin):
                bins_by_attribute[piece.attribute].add(piece)
    new_names: dict[_Bin, str] = {}
    for attribute, bins in bins_by_attribute.items():
        values = columns.values(attribute)
        new_names |= _rename_bins(sorted(bins), values, columns.common_values(attribute))

    labels = {}
    for group, pieces in pieces_by_group.items():
        renamed = [new_names[piece] if isinstance(piece, _Bin) else piece for piece in pieces]
        labels[group] = LABEL_SEPARATOR.join(renamed)
    return labels


class _Columns:
    """Looks up the values that the user wrote for an attribute, before they were cut into bins."""

    def __init__(self, table: pd.DataFrame, person: np.ndarray | None) -> None:
        self.table = table
        self.person = person
        self._distinct_texts: dict[str, set[str]] = {}

    def _texts(self, attribute: str) -> pd.Series:
        """Returns the attribute's column as the user wrote it, or no rows if it is unknown."""
        column = attribute.partition(":")[0]
        # Where bin labels have replaced a column's values, those were moved to "NAME (value)", so
        # that is tried first. For "age:18:40", the column is "age".
        for name in (f"{attribute} (value)", f"{column} (value)", column, attribute):
            if name in self.table:
                return self.table[name].astype(str)
        return pd.Series([], dtype=str)

    def values(self, attribute: str) -> pd.Series:
        """Returns each image's number, rounded to the ten digits that a bin's label shows."""
        return as_numbers(self._texts(attribute)).map(lambda value: float(f"{value:.10g}"))

    def common_values(self, attribute: str) -> set[float]:
        """Returns the numbers that at least ``MIN_SHARED_PEOPLE`` people have."""
        values = self.values(attribute)
        if self.person is None or values.empty:
            return set()
        people = pd.Series(self.person).groupby(values.to_numpy()).nunique()
        return set(people.index[people >= MIN_SHARED_PEOPLE])

    def _user_wrote(self, attribute: str, text: str) -> bool:
        """Returns whether a cell of the attribute's column holds exactly this text."""
        if attribute not in self._distinct_texts:
            self._distinct_texts[attribute] = set(self._texts(attribute))
        return text in self._distinct_texts[attribute]

    def _chunks_in_piece(self, attribute: str, chunks: list[str]) -> int:
        """Returns how many of the leading ``chunks`` make up the attribute's piece of a label.

        Splitting the label ``R & D & female`` at each ``&`` gives three chunks. If the attribute's
        column holds the value ``R & D``, its piece takes two of them. Usually a piece takes one.
        """
        for count in range(len(chunks), 0, -1):
            if self._user_wrote(attribute, LABEL_SEPARATOR.join(chunks[:count])):
                return count
        return 1

    def split_label(self, attribute: str, label: str) -> list[_Bin | str]:
        """Splits a group's label into one piece for each column, such as ``female`` and a bin.

        For ``sex*age``, the label ``female & 61 to 93`` gives the text ``female`` and a ``_Bin``
        from 61 to 93. Only the bins that fiqa_lab made become a ``_Bin``. If the user typed
        ``61 to 93`` into the table's cells, it stays text, and so is never renamed.
        """
        chunks = label.split(LABEL_SEPARATOR)
        pieces: list[_Bin | str] = []
        for column in crossed_attributes(attribute):
            count = self._chunks_in_piece(column, chunks)
            piece = LABEL_SEPARATOR.join(chunks[:count])
            chunks = chunks[count:]
            ends = BIN_LABEL.fullmatch(piece)
            if ends and not self._user_wrote(column, piece):
                pieces.append(_Bin(column, float(ends[1]), float(ends[2])))
            elif piece:
                pieces.append(piece)
        # Without a table, a value such as "R & D" is taken for two pieces, so chunks may be left.
        for chunk in chunks:
            ends = BIN_LABEL.fullmatch(chunk)
            pieces.append(_Bin(attribute, float(ends[1]), float(ends[2])) if ends else chunk)
        return pieces


def _rename_bins(bins: list[_Bin], values: pd.Series, common: set[float]) -> dict[_Bin, str]:
    """Returns a name for each of one attribute's bins. No name reveals a value that is not common.

    The bin from 61 to 93 gets the first of these names that applies:

    1. ``61 to 93``, if both ends are common.
    2. ``60 to under 100``, if the user cut the column at 60 and 100.
    3. ``up to 93``, if it is the lowest bin and 93 is common.
    4. ``61 or more``, if it is the highest bin and 61 is common.
    5. ``age bin 4``, if it is the fourth bin from the bottom.

    Args:
        bins: The attribute's bins, in rising order.
        values: Each image's number.
        common: The numbers that enough people have for a label to show them.
    """
    column, *cut_texts = bins[0].attribute.split(":")
    cuts = pd.to_numeric(pd.Series(cut_texts), errors="coerce").dropna().tolist()
    names = {}
    for rank, span in enumerate(bins, 1):
        if span.low in common and span.high in common:
            names[span] = f"{span.low:.10g} to {span.high:.10g}"
        elif cuts:
            names[span] = _name_by_cuts(span, cuts)
        elif span.high in common and span.low == values.min():
            names[span] = f"up to {span.high:.10g}"
        elif span.low in common and span.high == values.max():
            names[span] = f"{span.low:.10g} or more"
        else:
            names[span] = f"{column} bin {rank}"
    return names


def _name_by_cuts(span: _Bin, cuts: list[float]) -> str:
    """Names a bin by the user's cuts on either side of it, as in ``18 to under 40``."""
    below = [cut for cut in cuts if cut <= span.low]
    above = [cut for cut in cuts if cut > span.low]
    if not below:
        return f"under {above[0]:.10g}"
    if not above:
        return f"{below[-1]:.10g} or more"
    return f"{below[-1]:.10g} to under {above[0]:.10g}"
