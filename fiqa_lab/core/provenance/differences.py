"""Finds what differs between the settings behind two results, and words it for the user.

It is used when a stored result is about to be reused, to say why it no longer holds. A setting is
named by the dotted key that sets it on the command line, such as ``model.lr``.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fiqa_lab.errors import first_few

# The four possible causes of a difference. Each value is the wording that messages use.
SETTINGS = "settings"
CODE = "code"
WEIGHTS = "data or weights"  # a file of weights or other data that a network or method loads
DATA = "data"  # the data set of images
#: A message about several differences names the first of these that is among them.
CAUSES = (SETTINGS, CODE, WEIGHTS, DATA)

#: What differs if all that is known is that the hashes of two data sets do.
THE_DATA = "the data"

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
        what: A setting's key, such as ``model.lr``, or words such as ``the data``.
        cause: One of ``CAUSES``. Only a difference in ``SETTINGS`` has values worth showing.
        before: The earlier value.
        now: The present value.
        certain: False if one of the results did not record the value, which may then be the same.
        explanation: For a difference in ``DATA``, a sentence on what may have changed.
    """

    what: str
    cause: str = SETTINGS
    before: Any = NOT_SET
    now: Any = NOT_SET
    certain: bool = True
    explanation: str = field(default="", compare=False)


#: The difference between two data sets of which only the hashes are known.
OTHER_DATA = Difference(
    THE_DATA,
    DATA,
    explanation="Images were added, removed, renamed or edited, or their labels changed, such as "
    "who is in them. Only one checksum of all that was recorded, so it cannot tell which.",
)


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
    """Returns the differences between two sets of settings.

    A key that only one of the two has is a difference too.

    Args:
        before: The earlier settings, which may be nested.
        now: The present settings.
        prefix: Is put before each key, so that ``model`` turns ``lr`` into ``model.lr``.
        partial: Whether ``before`` or ``now`` may lack settings that were in fact used, as records
            from older releases do. A key that only one has is then not a ``certain`` difference.
    """
    before = flatten_settings(before, prefix)
    now = flatten_settings(now, prefix)
    differences = []
    for key in before | now:
        old = before.get(key, NOT_SET)
        new = now.get(key, NOT_SET)
        if key not in before or key not in now:
            differences.append(Difference(key, SETTINGS, old, new, certain=not partial))
        elif old != new and repr(old) != repr(new):  # without repr, two NaNs would differ
            differences.append(Difference(key, SETTINGS, old, new))
    return differences


def certain_differences(differences: Sequence[Difference]) -> list[Difference]:
    """Returns the differences that are certain, because both sides recorded the thing."""
    return [difference for difference in differences if difference.certain]


def difference_names(differences: Sequence[Difference]) -> str:
    """Returns the first few differences' names for a message, as in ``model.lr, the data``."""
    return first_few(dict.fromkeys(difference.what for difference in differences), MAX_LISTED)


def cause_and_names(differences: Sequence[Difference]) -> str:
    """Returns a phrase that sums up the differences, such as ``other settings (model.lr)``.

    It completes a sentence like "This result was made with...". Of several causes, it names the one
    that comes first in ``CAUSES``. The brackets list what differs, whatever its cause.
    """
    cause = min((difference.cause for difference in differences), key=CAUSES.index)
    names = difference_names(differences)
    return f"other {cause}" if names == THE_DATA else f"other {cause} ({names})"


def changed_value_lines(differences: Sequence[Difference]) -> str:
    """Returns the old and new values of the first few changed settings, to follow a sentence.

    Each setting gets a new, indented line, such as ``model.lr was 0.1, and is now 0.2``. If no
    setting changed, which could itself explain other data, the lines say how the data may differ.
    """
    changes = [difference for difference in differences if difference.cause == SETTINGS]
    if not changes:
        explanations = [difference.explanation for difference in certain_differences(differences)]
        return "".join(f"\n  {line}" for line in dict.fromkeys(explanations) if line)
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
