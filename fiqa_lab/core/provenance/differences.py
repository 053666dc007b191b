"""What differs between two results' settings, files, code or data, in words for the user."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fiqa_lab.errors import first_few

#: What a difference can be in. Messages name the first of these that occurs.
SETTINGS, CODE, WEIGHTS, DATA = CAUSES = ("settings", "code", "data or weights", "data")
MOST_LISTED = 8
LONGEST_VALUE = 60  # characters


class _NotSet:
    """The value of a setting that only the other side has."""


NOT_SET = _NotSet()


@dataclass(frozen=True)
class Difference:
    """One thing that is not the same in two results.

    Attributes:
        what: A setting by its override, such as ``model.lr``, or words such as ``the data``.
        cause: One of ``CAUSES``. Only ``SETTINGS`` have values worth showing.
        certain: False if one side did not record it, so that it may be the same after all.
    """

    what: str
    cause: str = SETTINGS
    before: Any = NOT_SET
    now: Any = NOT_SET
    certain: bool = True


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys: ``{"erc": {"fmr": 0.1}}`` as ``{"erc.fmr": 0.1}``."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        dotted = f"{prefix}.{key}" if prefix else str(key)
        if isinstance(value, Mapping) and value:
            flat |= flattened(value, dotted)
        else:
            flat[dotted] = value
    return flat


def differing(
    before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "", partial: bool = False
) -> list[Difference]:
    """The settings that differ, those that only one side has included.

    Args:
        prefix: Goes before each key.
        partial: Whether a side may lack settings that it did have.
    """
    before, now = flattened(before, prefix), flattened(now, prefix)
    found = []
    for key in before | now:
        if key not in before or key not in now:
            values = before.get(key, NOT_SET), now.get(key, NOT_SET)
            found.append(Difference(key, SETTINGS, *values, certain=not partial))
        elif before[key] != now[key] and repr(before[key]) != repr(now[key]):  # NaN is NaN here
            found.append(Difference(key, SETTINGS, before[key], now[key]))
    return found


def certain(differences: Sequence[Difference]) -> list[Difference]:
    """Those that both sides recorded."""
    return [difference for difference in differences if difference.certain]


def names_of(differences: Sequence[Difference]) -> str:
    """A list for a message, as in ``model.lr, the data``."""
    return first_few(dict.fromkeys(each.what for each in differences), MOST_LISTED)


def with_cause(differences: Sequence[Difference]) -> str:
    """The chief cause and that list, as in ``other settings (model.lr, the data)``."""
    cause = min((each.cause for each in differences), key=CAUSES.index)
    return f"other {cause} ({names_of(differences)})"


def values_of(differences: Sequence[Difference]) -> str:
    """Both values of each setting, on indented lines that can follow a sentence."""
    settings = [each for each in differences if each.cause == SETTINGS]
    return "".join(
        f"\n  {each.what} was {_shown(each.before)}, and is now {_shown(each.now)}"
        for each in settings[:MOST_LISTED]
    )


def _shown(value: Any) -> str:
    if value is NOT_SET:
        return "not set"
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}…"
