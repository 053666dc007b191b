"""Divides the images into groups, such as women and men, so that their results can be compared.

The setting ``groups`` lists *attributes*, which are ways to divide the images. An attribute refers
to columns of the table of images, in one of these forms:

- ``sex``: a column of text, in which each distinct label is a group. ``N/A`` and the like are no
  labels.
- ``age``: a column of numbers, which is cut into four bins unless it has only a few values.
- ``age:18:40:65``: a column of numbers, cut into bins at the given numbers.
- ``camera:each``: a column in which each value is a group, even if the values are numbers.
- ``sex*age:40``: an intersection, with labels such as ``female & 18 to 39``.
"""

import re
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import pandas as pd

from fiqa_lab.data.tables import MISSING_VALUES
from fiqa_lab.errors import UserError, first_few, unknown_name_error

MAX_GROUPS = 50
#: In results that are shared with others, a number must cover at least this many people. With
#: fewer, it would describe an individual.
MIN_SHARED_PEOPLE = 3
#: Joins the labels of an intersection.
LABEL_SEPARATOR = " & "
#: A column with more than ``MAX_UNBINNED_VALUES`` distinct numbers is cut into ``BIN_COUNT`` bins.
BIN_COUNT = 4
MAX_UNBINNED_VALUES = 6
#: A number, with a decimal point or comma. Text with leading zeros, such as 007, does not match.
NUMBER = r"[-+]?(0|[1-9]\d*)([.,]\d+)?([eE][-+]\d+)?"
#: A label for a range of whole numbers, such as ``20-29``, ``under 18`` or ``70+``.
BAND = r"\d+ ?(-|–|to) ?\d+|\d+\+|(?P<below>under|less than|<) ?\d+|(over|more than|>) ?\d+"
#: What a spreadsheet writes for a formula that failed, such as ``#DIV/0!``.
SPREADSHEET_ERROR = r"#[A-Z/0]+[!?]"
#: Among numbers these mean "missing", but among words they may be real labels: NA for North
#: America, "none" for no glasses, and "unknown" for people who did not say.
MAYBE_LABELS = ("na", "none", "unknown")
#: The spellings, in lower case, that mean "missing" in any column. MySQL writes ``\N``.
NO_LABEL = {*MISSING_VALUES, "n.a.", "<na>", "\\n", "--", "–", "—"} - {*MAYBE_LABELS}


@dataclass
class Attribute:
    """One way of dividing the images into groups.

    Attributes:
        labels: Each image's group label, or "" if it is in no group.
        order: The distinct labels, sorted.
        ordered: Whether the groups have a natural order, as age bands do. ``order`` is then by
            number. Otherwise it is alphabetical, unless all labels are ranges such as ``20-29``.
    """

    labels: pd.Series
    order: list[str]
    ordered: bool = False


def crossed_attributes(name: str) -> list[str]:
    """Returns the attributes in an intersection: ``sex*age:40`` gives ``sex`` and ``age:40``."""
    return [part.strip() for part in name.split("*")]


def as_numbers(labels: pd.Series) -> pd.Series:
    """Returns the number that each text spells, or NaN if it is not a number."""
    text = labels.str.normalize("NFKC")  # turns full-width digits, for one, into plain ones
    return text.where(text.str.fullmatch(NUMBER)).str.replace(",", ".").astype(float)


def build_attribute(name: str, table: pd.DataFrame, person: np.ndarray) -> Attribute:
    """Returns the groups into which the named attribute divides the images.

    Args:
        name: An attribute in any of the forms above, such as ``sex*race`` or ``age:18:40:65``.
        table: One row for each image, with its labels as text.
        person: For each image, an integer that identifies the person in it, ``[images]``.

    Raises:
        UserError: If a column is unknown or malformed, or there are over ``MAX_GROUPS`` groups.
    """
    # A column's own name may contain "*", so the whole name is tried first.
    names = [name] if name in table else crossed_attributes(name)
    combined, *others = (_from_column(column, table, person) for column in names)
    for other in others:
        combined = _intersection(combined, other)
    if len(combined.order) > MAX_GROUPS:
        raise UserError(
            f"The column '{name}' has {len(combined.order):,} labels, and {MAX_GROUPS} groups are "
            "the limit. Merge some of them."
        )
    return combined


def _intersection(first: Attribute, second: Attribute) -> Attribute:
    """Returns the attribute with a group for each combination of two labels that occurs."""
    has_both = (first.labels != "") & (second.labels != "")
    labels = (first.labels + LABEL_SEPARATOR + second.labels).where(has_both, "")
    occurring = set(labels)
    combinations = map(LABEL_SEPARATOR.join, product(first.order, second.order))
    return Attribute(labels, [label for label in combinations if label in occurring])


def _from_column(name: str, table: pd.DataFrame, person: np.ndarray) -> Attribute:
    """Returns the groups of a single column, given as ``age``, ``age:18:40`` or ``age:each``.

    With ``age:each``, each label is a group. With ``age:18:40``, the numbers are put into bins at
    the *cuts* 18 and 40. With plain ``age``, the first of these rules that fits is used:

    1. If at most half of the filled cells are numbers, each label is a group.
    2. If there are at most ``MAX_UNBINNED_VALUES`` distinct numbers, each value is a group.
    3. Otherwise, the numbers are put into bins at their quartiles.

    A column that is to be put into bins is refused if it also holds text, as that is probably a
    typing mistake.
    """
    column, *cuts = [name] if name in table else name.split(":")
    known_columns = table.columns.difference(["image", "identity"])
    if column not in known_columns:
        error = unknown_name_error("group column", column, known_columns)
        raise UserError(f"{error} Add columns with dataset.attributes=FILE.")
    labels = _without_missing(table[column])
    one_group_per_label = Attribute(labels, _sorted_labels(set(labels) - {""}))

    plain_text = labels.str.normalize("NFKC")
    is_filled = ~labels.str.lower().isin(MISSING_VALUES)
    is_number = plain_text.str.fullmatch(NUMBER)
    mostly_numbers = is_number.sum() > is_filled.sum() / 2
    if cuts == ["each"] or (not cuts and not mostly_numbers):
        return one_group_per_label

    non_numbers = labels[is_filled & ~is_number].unique()
    if non_numbers.size:
        if not cuts and labels[is_number].nunique() <= MAX_UNBINNED_VALUES:
            return one_group_per_label
        raise UserError(
            f"The column '{column}' holds numbers, but also {first_few(non_numbers)}. Correct "
            f"those, or take each value as a group with 'groups=[{column}:each]'."
        )
    values = as_numbers(labels)
    if cuts:
        return _binned(values, _parse_cuts(name, cuts))
    if values.nunique() > MAX_UNBINNED_VALUES:
        return _binned(values, _quartiles(values, person))
    return _one_group_per_number(values, plain_text)


def _without_missing(labels: pd.Series) -> pd.Series:
    """Returns the labels with "" in place of each that only says that the label is missing.

    Example:
        >>> _without_missing(pd.Series(["N/A", "NA", "#REF!", "-", "none"])).tolist()
        ['', 'NA', '', '', 'none']
    """
    plain = labels.str.lower()
    is_missing = plain.isin(NO_LABEL) | labels.str.upper().str.fullmatch(SPREADSHEET_ERROR)
    if (plain == "+").any():  # "-" is then the opposite of "+"
        is_missing &= ~plain.isin(["-", "--", "–"])
    return labels.mask(is_missing, "")


def _sorted_labels(labels: set[str]) -> list[str]:
    """Returns bands such as ``3-9`` and ``10-19`` by their numbers, and other labels by alphabet.

    Example:
        >>> _sorted_labels({"10-19", "more than 70", "3-9", "under 3"})
        ['under 3', '3-9', '10-19', 'more than 70']
    """
    bands = {label: re.fullmatch(BAND, label.lower()) for label in labels}
    if not all(bands.values()):
        return sorted(labels)
    starts = {
        label: 0 if band["below"] else int(re.findall(r"\d+", label)[0])
        for label, band in bands.items()
        if band
    }
    return sorted(labels, key=lambda label: (starts[label], label))


def _one_group_per_number(values: pd.Series, spellings: pd.Series) -> Attribute:
    """Returns a group for each distinct number, labelled as that number is first spelt.

    So ``2`` and a later ``2.0`` are one group, called ``2``. A spelling with an exponent or a
    decimal comma is replaced by the usual one: ``2,5`` becomes ``2.5``.
    """
    label_of = spellings.groupby(values).first()
    label_of = label_of.mask(label_of.str.contains("[eE,]"), label_of.index.map("{:.10g}".format))
    return Attribute(values.map(label_of).fillna("").astype(str), list(label_of), ordered=True)


def _parse_cuts(name: str, cuts: list[str]) -> list[float]:
    """Returns the user's cuts as numbers, and refuses them unless they rise."""
    edges = pd.to_numeric(pd.Series(cuts), errors="coerce").tolist()
    if not all(lower < upper for lower, upper in pairwise([-np.inf, *edges])):
        raise UserError(f"groups: '{name}' needs rising numbers, as in age:18:40:65, or :each.")
    return edges


def _quartiles(values: pd.Series, person: np.ndarray) -> list[float]:
    """Returns the three quartiles of the values, counting each value once for each person.

    A person with 500 images at the age of 30 thus counts once, and cannot fill a bin alone.
    """
    distinct = pd.DataFrame({"value": values, "person": person}).dropna().drop_duplicates()
    shares = np.arange(1, BIN_COUNT) / BIN_COUNT
    return np.quantile(distinct["value"], shares, method="higher").tolist()


def _binned(values: pd.Series, edges: list[float]) -> Attribute:
    """Cuts the values into bins, each labelled by the lowest and highest value that it holds.

    A value equal to an edge belongs to the bin above that edge.
    """
    bin_numbers = pd.Series(np.digitize(values, np.unique(edges)), values.index)
    bin_numbers = bin_numbers.where(values.notna())
    spans = values.groupby(bin_numbers).agg(["min", "max"])
    label_of = {
        number: f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}"
        for number, low, high in spans.itertuples()
    }
    labels = bin_numbers.map(label_of).fillna("").astype(str)
    return Attribute(labels, list(label_of.values()), ordered=True)
