"""From a name in ``groups`` to each image's label: columns, bins of numbers, and intersections."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import pandas as pd

from fiqa_lab.data.tables import ABSENT
from fiqa_lab.errors import UserError, first_few, unknown

MOST_GROUPS = 50
LEAST_SHARED_PEOPLE = 3  # a figure of fewer people is a figure about a person
AND = " & "  # joins the labels of an intersection
BINS, MOST_UNBINNED = 4, 6
NUMBER = r"[-+]?(0|[1-9]\d*)([.,]\d+)?([eE][-+]\d+)?"  # 007 is a code
SPREADSHEET_ERROR = r"#[A-Z/0]+[!?]"


@dataclass
class Attribute:
    """Each image's label, empty if it has none.

    Attributes:
        order: The labels, sorted as text unless they are ``ordered`` by number.
    """

    labels: pd.Series
    order: list[str]
    ordered: bool = False


def parts_of(name: str) -> list[str]:
    """The attributes that an intersection crosses, as ``sex*age:40`` does two."""
    return [part.strip() for part in name.split("*")]


def as_numbers(labels: pd.Series) -> pd.Series:
    """Each label's number, or NaN if it is none."""
    digits = labels.str.normalize("NFKC")
    return digits.where(digits.str.fullmatch(NUMBER)).str.replace(",", ".").astype(float)


def attribute(name: str, table: pd.DataFrame, person: np.ndarray) -> Attribute:
    """As in ``sex``, ``sex*race``, ``age``, ``age:18:40:65`` or ``camera:each``."""
    parts = [name] if name in table else parts_of(name)
    found, *others = (_column(part, table, person) for part in parts)
    for other in others:
        both = (found.labels != "") & (other.labels != "")
        labels = (found.labels + AND + other.labels).where(both, "")
        order = map(AND.join, product(found.order, other.order))
        found = Attribute(labels, list(filter(set(labels).__contains__, order)))
    if len(found.order) > MOST_GROUPS:
        raise UserError(
            f"The column '{name}' has {len(found.order):,} labels, and {MOST_GROUPS} groups are "
            "the limit. Merge some of them."
        )
    return found


def _column(name: str, table: pd.DataFrame, person: np.ndarray) -> Attribute:
    column, *cuts = [name] if name in table else name.split(":")
    if column not in (known := table.columns.difference(["image", "identity"])):
        error = unknown("group column", column, known)
        raise UserError(f"{error} Add columns with dataset.attributes=FILE.")
    labels = table[column]
    labels = labels.mask(labels.str.upper().str.fullmatch(SPREADSHEET_ERROR), "")
    digits = labels.str.normalize("NFKC")
    given, numeric = ~labels.str.lower().isin(ABSENT), digits.str.fullmatch(NUMBER)
    as_text = Attribute(labels, sorted(set(labels) - {""}))
    if cuts == ["each"] or not (cuts or numeric.sum() > given.sum() / 2):
        return as_text
    if (strange := labels[given & ~numeric].unique()).size:
        if not cuts and labels[numeric].nunique() <= MOST_UNBINNED:
            return as_text
        raise UserError(
            f"The column '{column}' holds numbers, but also {first_few(strange)}. Correct those, "
            f"or take each value as a group with 'groups=[{column}:each]'."
        )
    values = as_numbers(labels)
    if not cuts and values.nunique() <= MOST_UNBINNED:
        spelling = digits[numeric].groupby(values[numeric]).first()
        spelling = spelling.mask(
            spelling.str.contains("[eE,]"), spelling.index.map("{:.10g}".format)
        )
        return Attribute(values.map(spelling).fillna("").astype(str), list(spelling), ordered=True)
    return _binned(values, _edges(name, cuts) if cuts else _quartiles(values, person))


def _edges(name: str, cuts: list[str]) -> list[float]:
    edges = pd.to_numeric(pd.Series(cuts), errors="coerce").tolist()
    if not all(a < b for a, b in pairwise([-np.inf, *edges])):
        raise UserError(f"groups: '{name}' needs rising numbers, as in age:18:40:65, or :each.")
    return edges


def _quartiles(values: pd.Series, person: np.ndarray) -> list[float]:
    """Of people, so that somebody with many images does not get a bin alone."""
    each = pd.DataFrame({"value": values, "person": person}).dropna().drop_duplicates()["value"]
    return np.quantile(each, np.arange(1, BINS) / BINS, method="higher").tolist()


def _binned(values: pd.Series, edges: list[float]) -> Attribute:
    """Each edge starts a bin, which is named by the values that it holds."""
    place = pd.Series(np.digitize(values, np.unique(edges)), values.index).where(values.notna())
    spans = values.groupby(place).agg(["min", "max"])
    names = {
        number: f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}"
        for number, low, high in spans.itertuples()
    }
    return Attribute(place.map(names).fillna("").astype(str), list(names.values()), ordered=True)
