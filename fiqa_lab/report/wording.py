"""Writes numbers, confidence intervals, lists and test results as text for people to read.

Wherever a function takes ``spec``, that is a format specification such as ``".2f"`` or ``".0%"``.
"""

from collections.abc import Iterable, Mapping

import pandas as pd

from fiqa_lab.metrics.multiple_testing import NOT_SIGNIFICANT, SIGNIFICANT, WITHIN_MARGIN

#: Stands for a number that is undefined.
MISSING = "–"
#: A share (a fraction from 0 to 1) below this would be rounded to 0%.
SMALLEST_SHARE = 0.005
#: How a table's cell words each verdict of a statistical test, and a test that could not be made.
VERDICT_WORDS = {
    SIGNIFICANT: "significant",
    NOT_SIGNIFICANT: "not significant",
    WITHIN_MARGIN: "too small to matter",
}
NOT_TESTED = "not tested\ntoo little data"
#: How a cell words a test that the study's settings ruled out.
NO_SHUFFLES = "not tested\nerc.shuffles is 0"
TOO_FEW_RESAMPLES = "not tested\nerc.resamples is too low"
#: The noun for each fault that a scorer or a rule can name.
FAULT_NAMES = {
    "blur": "blur",
    "low_resolution": "low resolution",
    "noise": "noise",
    "compression": "heavy compression",
    "dark": "darkness",
    "bright": "overexposure",
    "occlusion": "a covered face",
    "pose": "a turned head",
    "uneven_light": "uneven light",
    "no_colour": "a lack of colour",
    "colour_cast": "a colour cast",
    "filter": "heavy filtering",
    "several_faces": "more than one face",
    "out_of_frame": "a face partly out of the frame",
    "too_far": "too small a face",
    "tilted": "a tilted head",
    "sideways": "a sideways picture",
    "too_close": "too large a face",
    "off_centre": "too little room around the face",
    "exposure": "poor exposure",
    "eyes_closed": "closed eyes",
    "mouth_open": "an open mouth",
    "background": "a busy background",
}
#: The names of columns that can stand in a sentence as they are, as in "grouped by sex".
COMMON_ATTRIBUTES = ("age", "camera", "condition", "ethnicity", "gender", "race", "sex", "site")
#: A p-value below this is written as "< 0.001".
SMALLEST_P_VALUE = 0.001


def join_names(names: Iterable[object], at_most: int = 6) -> str:
    """Returns one or more names as an English list, without repeats.

    Args:
        at_most: The greatest number of items. A longer list is cut, and ends as in "and 2 more".

    Example:
        >>> join_names(["a", "b", "a", "c"])
        'a, b and c'
        >>> join_names(["a", "b", "c", "d"], at_most=3)
        'a, b and 2 more'
    """
    items = [str(name) for name in dict.fromkeys(names)]
    if len(items) > at_most:
        items[at_most - 1 :] = [f"{len(items) - at_most + 1} more"]
    if len(items) > 1:
        return f"{', '.join(items[:-1])} and {items[-1]}"
    return items[0]


def attribute_name(attribute: str) -> str:
    """Returns an entry of ``groups`` as a sentence names it, in quotes unless it is a known noun.

    Example:
        >>> attribute_name("sex*race"), attribute_name("masked")
        ('sex × race', '“masked”')
    """
    columns = attribute.split("*")
    return " × ".join(name if name in COMMON_ATTRIBUTES else f"“{name}”" for name in columns)


def discard_unit(convention: str) -> str:
    """Returns what an error curve of this convention discards: ``images`` or ``pairs``."""
    return "images" if convention == "images" else "pairs"


def count_of_people(count: float) -> str:
    """Returns a number of people in words, as in ``1 person`` or ``1,200 people``."""
    return f"{count:,.0f} {'person' if count == 1 else 'people'}"


def with_settings(name: str, settings: Mapping[str, object]) -> str:
    """Returns a name followed by its settings in brackets, as in ``mine (rate=0.1)``."""
    details = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"{name} ({details})" if details else name


def shorten_middle(text: str, max_length: int) -> str:
    """Returns the text, with its middle replaced by an ellipsis if it is too long.

    Example:
        >>> shorten_middle("abcdefghij", 6)
        'ab…hij'
    """
    if len(text) <= max_length:
        return text
    half = max_length // 2
    return f"{text[: half - 1]}…{text[-half:]}"


def format_number(value: float, spec: str) -> str:
    """Returns a number as text with a typographic minus sign, or a dash if it is undefined.

    A negative number that rounds to zero loses its sign.
    """
    if pd.isna(value):
        return MISSING
    text = f"{value:{spec}}"
    rounds_to_zero = not text.strip("-0.%")
    if text.startswith("-") and not rounds_to_zero:
        return text.replace("-", "−", 1)
    return text.lstrip("-")


def format_column(values: pd.Series, spec: str) -> pd.Series:
    """Returns a column of numbers as text, each written by ``format_number``."""
    return values.map(lambda value: format_number(value, spec)).astype("str")


def format_share(value: float) -> str:
    """Returns a share from 0 to 1 as a whole percentage, or "under 1%" if that would hide it."""
    return "under 1%" if 0 < value < SMALLEST_SHARE else f"{value:.0%}"


def with_interval(value: float, low: float, high: float, spec: str = ".2f") -> str:
    """Returns a number followed by its confidence interval.

    If ``low`` is NaN, the interval is left out. If only ``high`` is NaN, the interval is open.

    Example:
        >>> with_interval(1.5, 1.2, 1.9)
        '1.50 (1.20 to 1.90)'
        >>> with_interval(1.5, 1.2, float("nan"))
        '1.50 (1.20 or more)'
    """
    text = format_number(value, spec)
    if pd.isna(low) or pd.isna(value):
        return text
    if pd.isna(high):
        return f"{text} ({format_number(low, spec)} or more)"
    return f"{text} ({format_number(low, spec)} to {format_number(high, spec)})"


def column_with_intervals(rows: pd.DataFrame, column: str, spec: str = ".2f") -> list[str]:
    """Returns each value of a column with its interval, from ``COLUMN_low`` and ``COLUMN_high``."""
    estimates = rows[[column, f"{column}_low", f"{column}_high"]].to_numpy()
    return [with_interval(value, low, high, spec) for value, low, high in estimates]


def format_verdict(verdict: str, p_value: float, untested: str = NOT_TESTED) -> str:
    """Returns the outcome of a statistical test as a table cell, with the p-value on a second line.

    The verdict ``WITHIN_MARGIN`` means that a difference is known to be too small to matter. It is
    shown without ``p_value``, which answers a different question: is there any difference at all?

    Args:
        untested: The cell for a test that was not made, whose ``p_value`` is NaN.
    """
    if pd.isna(p_value):
        return untested
    words = VERDICT_WORDS[verdict]
    if verdict == WITHIN_MARGIN:
        return words
    if p_value < SMALLEST_P_VALUE:
        return f"{words}\np < {SMALLEST_P_VALUE}"
    return f"{words}\np = {p_value:.3f}"
