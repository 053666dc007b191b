"""The phrases and number formats from which the sentences of a study's answer are built.

A user's labels can be anything, such as ``female``, ``1`` or ``30 to 54``, so a label is never made
the noun of a sentence. Numbers are rounded, but never so far that two different rates look equal, a
share looks like none or all, or a significant interval seems to include "no effect".
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.data.groups import LABEL_SEPARATOR, crossed_attributes
from fiqa_lab.data.tables import FLAGS
from fiqa_lab.report.findings import Finding
from fiqa_lab.report.wording import attribute_name, format_number, join_names

#: A label that is one word of at least this many letters needs no quotation marks.
SHORTEST_PLAIN_LABEL = 4
#: Labels that mean nothing without their column's name, in lower case.
ANSWERS = {*FLAGS, "-1"}
#: The most decimals with which a number is written.
MOST_DECIMALS = 4
#: The significant digits with which a quality threshold is written.
THRESHOLD_DIGITS = 4
#: A threshold with at most this many significant digits was typed by someone, and is not rounded.
TYPED_DIGITS = 7


class Command(str):
    """A paragraph of an answer that is a shell command, and so must not be wrapped."""


class Headline(NamedTuple):
    """One of the large figures that lead an answer.

    Attributes:
        figure: A number or a few words, such as ``20%``.
        caption: The words that follow the figure, and say what it is.
        is_warning: Whether it is bad news.
    """

    figure: str
    caption: str
    is_warning: bool = False


def labelled(group: str, attribute: str) -> str:
    """Returns the words that name a group of an attribute after "images" or "those".

    Example:
        >>> labelled("female", "sex"), labelled("30 to 54", "age")
        ('labelled female', 'labelled “30 to 54”')
        >>> labelled("no", "male"), labelled("female & 1", "sex*glasses")
        ('labelled “male: no”', 'labelled “sex: female & glasses: 1”')
    """
    name = _with_columns(group, attribute)
    is_plain = name.isalpha() and len(name) >= SHORTEST_PLAIN_LABEL
    return f"labelled {name}" if is_plain else f"labelled “{name}”"


def _with_columns(group: str, attribute: str) -> str:
    """Returns a group's label, with its columns' names if it is an answer such as ``no``."""
    labels = group.split(LABEL_SEPARATOR)
    columns = crossed_attributes(attribute)
    if len(labels) != len(columns) or not ANSWERS.intersection(map(str.lower, labels)):
        return group
    return LABEL_SEPARATOR.join(map("{}: {}".format, columns, labels))


def group_named(group: str, attribute: str, *details: str) -> str:
    """Returns the words that name a group in full, as in ``labelled female (sex, 90 people)``."""
    if _with_columns(group, attribute) == group:
        details = (attribute.replace("*", " × "), *details)
    in_brackets = f" ({', '.join(details)})" if details else ""
    return labelled(group, attribute) + in_brackets


def group_of(finding: Finding, *details: str) -> str:
    """Returns ``group_named`` for a finding's group."""
    return group_named(finding.group, finding.attribute, *details)


def by_attributes(attributes: list[str]) -> str:
    """Returns the words that say how images were grouped, from the entries of ``groups``.

    Example:
        >>> by_attributes(["age", "sex*race"])
        'by age and by sex × race'
    """
    return join_names([f"by {attribute_name(name)}" for name in attributes], len(attributes))


def percent(share: float, extra_decimals: int = 0) -> str:
    """Returns a share as a percentage, with one decimal below 10%, and more near 0% or 100%.

    Example:
        >>> [percent(share) for share in (0.2, 0.049, 0.05, 0.0004, 0.997, 1, -0.25)]
        ['20%', '4.9%', '5%', '0.04%', '99.7%', '100%', '−25%']
    """
    decimals = extra_decimals + (1 if abs(share) < 0.1 else 0)
    text = _rounded(100 * share, decimals, unlike=(0, 100))
    return f"{text if extra_decimals else text.removesuffix('.0')}%"


def percents(first: float, second: float) -> tuple[str, str]:
    """Returns two shares as percentages, with another decimal if they would otherwise look equal.

    Example:
        >>> percents(0.124, 0.116)
        ('12.4%', '11.6%')
    """
    extra_decimals = 1 if percent(first) == percent(second) else 0
    return percent(first, extra_decimals), percent(second, extra_decimals)


def change(verb: str, before: float, after: float) -> str:
    """Returns how a share changes, as words that follow its name.

    Args:
        verb: An auxiliary such as ``would``, or an empty text.

    Example:
        >>> change("would", 0.3, 0.2), change("", 0.12, 0.1201)
        ('would fall from 30% to 20%', 'stay at about 12%')
    """
    first, second = percents(before, after)
    if first == second:
        return f"{verb} stay at about {percent(before)}".strip()
    return f"{verb} {'rise' if after > before else 'fall'} from {first} to {second}".strip()


def ratio(value: float, unlike: tuple[float, ...] = (0,)) -> str:
    """Returns a ratio of two rates with two or three significant digits.

    Args:
        unlike: The numbers that it must not be rounded to.

    Example:
        >>> ratio(1.954), ratio(296.4), ratio(0.004), ratio(1.003, unlike=(1,))
        ('1.95', '296', '0.004', '1.003')
    """
    return _rounded(value, 2 if value < 10 else 0, unlike)


def deviations(value: float) -> str:
    """Returns a number of standard deviations."""
    return _rounded(value, 2, unlike=(0,))


def threshold_score(value: float, spread: float = 0) -> str:
    """Returns a quality threshold to four significant digits, or more if it takes more.

    Its minus sign is a hyphen, so that it can be copied into a command.

    Args:
        spread: How far apart the scores lie. If they share their first digits, more are given.

    Example:
        >>> threshold_score(-0.312345678), threshold_score(12345.6789), threshold_score(0.99945)
        ('-0.3123', '12346', '0.99945')
        >>> threshold_score(0.999951234, spread=2e-5)
        '0.99995123'
    """
    if float(f"{value:.{TYPED_DIGITS}g}") == value:
        return np.format_float_positional(value, trim="-")
    shared_digits = int(np.log10(max(abs(value) / spread, 1))) if spread else 0
    digits = max(THRESHOLD_DIGITS + shared_digits, len(f"{abs(value):.0f}"))
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def interval(low: str, high: str | None) -> str:
    """Returns a confidence interval in brackets. ``high`` is ``None`` if it has no upper bound."""
    ends = f"{low} or more" if high is None else f"{low} to {high}"
    return f"(95% confidence interval: {ends})"


def ratio_interval(finding: Finding) -> str:
    """Returns the confidence interval of a ratio after a space, or nothing if it has none."""
    if pd.isna(finding.low):
        return ""
    high = None if pd.isna(finding.high) else ratio(finding.high, unlike=(0, 1))
    return f" {interval(ratio(finding.low, unlike=(0, 1)), high)}"


def _rounded(value: float, decimals: int, unlike: tuple[float, ...]) -> str:
    """Returns a rounded number, with further decimals if it would look like one in ``unlike``."""
    while decimals < MOST_DECIMALS and value not in unlike and round(value, decimals) in unlike:
        decimals += 1
    return format_number(value, f".{decimals}f")
