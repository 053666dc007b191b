"""Names for bins of numbers that give away nobody's own value.

A bin is named by its least and its greatest value, and the greatest age may be one person's.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.data.groups import AND, LEAST_SHARED_PEOPLE, as_numbers, parts_of
from fiqa_lab.data.population import Group

NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
SPAN = re.compile(f"({NUMBER}) to ({NUMBER})")


@dataclass(frozen=True, order=True)
class Bin:
    """The least and the greatest value in a bin of ``part``, such as ``age`` or ``age:18:40``."""

    part: str
    low: float
    high: float


def shared_names(
    groups: Iterable[Group], table: pd.DataFrame | None = None, person: np.ndarray | None = None
) -> dict[Group, str]:
    """Each group's label, with its bins renamed where their ends are the values of too few people.

    Args:
        table: Each image's labels and values, as ``Population.labels`` holds them.
        person: Each image's person. Without it and the table, every end is taken to be rare.
    """
    columns = _Columns(pd.DataFrame() if table is None else table, person)
    pieces = {group: columns.pieces(*group) for group in groups}
    bins = defaultdict(set)
    for label in pieces.values():
        for piece in label:
            if isinstance(piece, Bin):
                bins[piece.part].add(piece)
    names: dict[Bin | str, str] = {}
    for part, own in bins.items():
        names |= _names(sorted(own), columns.values(part), columns.common_values(part))
    return {
        group: AND.join(names.get(piece, str(piece)) for piece in label)
        for group, label in pieces.items()
    }


class _Columns:
    """The values behind the labels."""

    def __init__(self, table: pd.DataFrame, person: np.ndarray | None) -> None:
        self.table = table
        self.person = person
        self._distinct: dict[str, set[str]] = {}

    def _text(self, part: str) -> pd.Series:
        """The column as the user wrote it, or nothing if it is unknown."""
        column = part.partition(":")[0]
        for name in (f"{part} (value)", f"{column} (value)", column, part):
            if name in self.table:
                return self.table[name].astype(str)
        return pd.Series([], dtype=str)

    def values(self, part: str) -> pd.Series:
        """Each image's number, to the digits that a bin's name has."""
        return as_numbers(self._text(part)).map(lambda value: float(f"{value:.10g}"))

    def common_values(self, part: str) -> set[float]:
        """The numbers that enough people share."""
        values = self.values(part)
        if self.person is None or values.empty:
            return set()
        people = pd.Series(self.person).groupby(values.to_numpy()).nunique()
        return set(people.index[people >= LEAST_SHARED_PEOPLE])

    def _holds(self, part: str, text: str) -> bool:
        if part not in self._distinct:
            self._distinct[part] = set(self._text(part))
        return text in self._distinct[part]

    def pieces(self, attribute: str, label: str) -> list[Bin | str]:
        """A label's piece from each column. A range that the user wrote as a label is no bin."""
        words = label.split(AND)
        found: list[Bin | str] = []
        for part in parts_of(attribute):
            # A column's own label may hold the sign that joins the pieces.
            lengths = range(len(words), 0, -1)
            length = next((n for n in lengths if self._holds(part, AND.join(words[:n]))), 1)
            piece = AND.join(words[:length])
            words = words[length:]
            span = SPAN.fullmatch(piece)
            if span and not self._holds(part, piece):
                found.append(Bin(part, float(span[1]), float(span[2])))
            elif piece:
                found.append(piece)
        for word in words:  # left over only if the table is unknown
            span = SPAN.fullmatch(word)
            found.append(Bin(attribute, float(span[1]), float(span[2])) if span else word)
        return found


def _names(bins: list[Bin], values: pd.Series, common: set[float]) -> dict[Bin | str, str]:
    """The names of one column's bins: by their common ends, the user's cuts, or their place."""
    column, *words = bins[0].part.split(":")
    cuts = pd.to_numeric(pd.Series(words), errors="coerce").dropna().tolist()
    names: dict[Bin | str, str] = {}
    for place, each in enumerate(bins, 1):
        if each.low in common and each.high in common:
            names[each] = f"{each.low:.10g} to {each.high:.10g}"
        elif cuts:
            names[each] = _by_cuts(each, cuts)
        elif each.high in common and each.low == values.min():
            names[each] = f"up to {each.high:.10g}"
        elif each.low in common and each.high == values.max():
            names[each] = f"{each.low:.10g} or more"
        else:
            names[each] = f"{column} bin {place}"
    return names


def _by_cuts(each: Bin, cuts: list[float]) -> str:
    below = [cut for cut in cuts if cut <= each.low]
    above = [cut for cut in cuts if cut > each.low]
    if not below:
        return f"under {above[0]:.10g}"
    if not above:
        return f"{below[-1]:.10g} or more"
    return f"{below[-1]:.10g} to under {above[0]:.10g}"
