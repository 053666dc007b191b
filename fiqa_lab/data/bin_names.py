"""Renames groups such as age bands, so that results can be shared without revealing anyone's value.

A column of numbers is cut into *bins*, each labelled by the lowest and the highest value in it, as
in ``61 to 93``. But 93 may be one person's age. So a label keeps an end only if that is a *common*
value: one that at least ``MIN_SHARED_PEOPLE`` people have. This bin might become ``61 or more``.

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
        person: The number of each image's person. Without this and the table, no value is taken
            to be common.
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
        # Where bin labels have replaced a column's values, those were moved to "NAME (value)".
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

    def _words_in_piece(self, attribute: str, words: list[str]) -> int:
        """Returns how many of the leading ``words`` make up the attribute's piece of a label.

        The words are the label, split at each ``&``. A piece is usually one word, but it is two if
        the user wrote a value such as ``R & D``.
        """
        for count in range(len(words), 0, -1):
            if self._user_wrote(attribute, LABEL_SEPARATOR.join(words[:count])):
                return count
        return 1

    def split_label(self, attribute: str, label: str) -> list[_Bin | str]:
        """Splits a group's label into one piece for each column, such as ``female`` and a bin.

        For ``sex*age``, the label ``female & 61 to 93`` gives the text ``female`` and a ``_Bin``
        from 61 to 93. But if the user's own table holds the text ``61 to 93``, that is no bin, and
        stays text.
        """
        words = label.split(LABEL_SEPARATOR)
        pieces: list[_Bin | str] = []
        for column in crossed_attributes(attribute):
            count = self._words_in_piece(column, words)
            piece = LABEL_SEPARATOR.join(words[:count])
            words = words[count:]
            ends = BIN_LABEL.fullmatch(piece)
            if ends and not self._user_wrote(column, piece):
                pieces.append(_Bin(column, float(ends[1]), float(ends[2])))
            elif piece:
                pieces.append(piece)
        for word in words:  # words are left over only if the table is unknown
            ends = BIN_LABEL.fullmatch(word)
            pieces.append(_Bin(attribute, float(ends[1]), float(ends[2])) if ends else word)
        return pieces


def _rename_bins(bins: list[_Bin], values: pd.Series, common: set[float]) -> dict[_Bin, str]:
    """Returns a name for each of one attribute's bins that shows no value of too few people.

    The bin from 61 to 93 gets the first of these names that applies:

    1. ``61 to 93``, if both ends are common.
    2. ``60 to under 100``, if the user cut the column at 60 and 100.
    3. ``up to 93`` for the lowest bin, or ``61 or more`` for the highest, if that end is common.
    4. ``age bin 4``, by its rank among the bins.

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
