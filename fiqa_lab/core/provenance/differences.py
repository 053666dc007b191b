"""Finds what differs between the settings behind two results, and words it for the user.

A setting is named by its override: the dotted key that sets it on the command line.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fiqa_lab.errors import first_few

# What a difference can lie in, in the words that messages use.
SETTINGS = "settings"
CODE = "code"
WEIGHTS = "data or weights"  # a file that a scorer, recogniser or aligner reads
DATA = "data"  # the data set
#: A message about several differences names the first of these that is among them.
CAUSES = (SETTINGS, CODE, WEIGHTS, DATA)

MAX_LISTED = 8  # differences in one message
MAX_VALUE_LENGTH = 60  # characters of a value in a message


class _NotSet:
    """The type of ``NOT_SET``."""


#: Stands for the value of a setting that one of the two results does not have.
NOT_SET = _NotSet()


@dataclass(frozen=True)
class Difference:
    """One thing that is not the same in an earlier result and a present one.

    Attributes:
        what: A setting's override, such as ``model.lr``, or words such as ``the data``.
        cause: One of ``CAUSES``. Only a difference in ``SETTINGS`` has values worth showing.
        before: The earlier value.
        now: The present value.
        certain: False if one side did not record it, so that it may be the same after all.
    """

    what: str
    cause: str = SETTINGS
    before: Any = NOT_SET
    now: Any = NOT_SET
    certain: bool = True


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested settings as one dictionary with dotted keys, each beginning with ``prefix``.

    Example:
        >>> flatten_settings({"erc": {"fmr": 0.1}, "seed": 0})
        {'erc.fmr': 0.1, 'seed': 0}
    """
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        dotted = f"{prefix}.{key}" if prefix else str(key)
        if isinstance(value, Mapping) and value:
            flat |= flatten_settings(value, dotted)
        else:
            flat[dotted] = value
    return flat


def setting_differences(
    before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "", partial: bool = False
) -> list[Difference]:
    """Returns the differences between two sets of settings, counting a key that only one has.

    Args:
        before: The earlier settings, which may be nested.
        now: The present settings.
        prefix: Is put before each key, with a dot.
        partial: Whether either side is an incomplete record. A key that only one side has is then
            not a certain difference.
    """
    before = flatten_settings(before, prefix)
    now = flatten_settings(now, prefix)
    differences = []
    for key in before | now:
        old = before.get(key, NOT_SET)
        new = now.get(key, NOT_SET)
        if key not in before or key not in now:
            differences.append(Difference(key, SETTINGS, old, new, certain=not partial))
        elif old != new and repr(old) != repr(new):  # by its repr, NaN equals NaN
            differences.append(Difference(key, SETTINGS, old, new))
    return differences


def certain_differences(differences: Sequence[Difference]) -> list[Difference]:
    """Returns the differences that are certain, because both sides recorded the thing."""
    return [difference for difference in differences if difference.certain]


def difference_names(differences: Sequence[Difference]) -> str:
    """Returns the first few differences' names for a message, as in ``model.lr, the data``."""
    return first_few(dict.fromkeys(difference.what for difference in differences), MAX_LISTED)


def cause_and_names(differences: Sequence[Difference]) -> str:
    """Returns the chief cause and the names, as in ``other settings (model.lr, the data)``."""
    cause = min((difference.cause for difference in differences), key=CAUSES.index)
    return f"other {cause} ({difference_names(differences)})"


def changed_value_lines(differences: Sequence[Difference]) -> str:
    """Returns the old and new values of the first few changed settings, to follow a sentence.

    Each setting gets a new, indented line, such as ``model.lr was 0.1, and is now 0.2``.
    """
    changes = [difference for difference in differences if difference.cause == SETTINGS]
    return "".join(
        f"\n  {change.what} was {_value_text(change.before)}, and is now {_value_text(change.now)}"
        for change in changes[:MAX_LISTED]
    )


def _value_text(value: object) -> str:
    """Returns a setting's value as a message shows it, cut short if it is long."""
    if value is NOT_SET:
        return "not set"
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}…"
