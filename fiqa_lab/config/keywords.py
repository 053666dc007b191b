"""Turns the arguments of a Python call into overrides, the ``key=value`` words of a command."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from fiqa_lab.config.catalogue import GROUPS, PARTS
from fiqa_lab.config.override import Override
from fiqa_lab.errors import UserError

#: Text that needs no quotes as an item of a list.
PLAIN_TEXT = re.compile(r"[A-Za-z_][\w:.-]*", re.ASCII)


def as_overrides(words: Sequence[object], settings: Mapping[str, object]) -> list[Override]:
    """Returns a call's positional and keyword arguments as one list of overrides.

    Args:
        words: Each is a ``key=value`` string, a dictionary of settings, or a list of those.
        settings: The values by their keys, which may hold dots. A dictionary as a value sets the
            keys below its own.

    Raises:
        UserError: If a word is none of those.

    Example:
        >>> overrides = as_overrides(["seed=1"], {"scorer": ("a", "b"), "erc": {"fmr": 0.01}})
        >>> print(*overrides)
        seed=1 scorer=[a,b] erc.fmr=0.01
    """
    overrides: list[Override] = []
    for word in words:
        if isinstance(word, str) and "=" in word:
            overrides.append(Override.parse(word))
        elif isinstance(word, Mapping):
            overrides += _from_settings(word, overrides)
        elif isinstance(word, list | tuple):
            overrides += as_overrides(word, {})
        else:
            raise UserError(f"'{word}' is not of the form key=value, as in \"seed=1\".")
    return [*overrides, *_from_settings(settings, overrides)]


def _from_settings(settings: Mapping[str, object], earlier: list[Override]) -> list[Override]:
    """Returns the overrides for a dictionary of settings.

    A dictionary for a group also makes the group's choice, unless an earlier override did:
    ``scorer={"sdd": {...}}`` chooses ``sdd``, and ``dataset={"name": "lfw", ...}`` chooses ``lfw``.
    """
    chosen_groups = {override.key for override in earlier}
    words = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            if key in PARTS and key not in chosen_groups:
                names = dict.fromkeys(str(name).partition(".")[0] for name in value)
                words.append(f"{key}={_as_text(list(names))}")
            elif key in GROUPS and "name" in value:
                words.append(f"{key}={value['name']}")
                value = {name: item for name, item in value.items() if name != "name"}
        words += _dotted_words(key, value)
    return [Override.parse(word) for word in words]


def _dotted_words(key: str, value: object) -> Iterator[str]:
    """Yields ``key=value`` or, for a dictionary, a word for each of the values in it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _dotted_words(f"{key}.{name}", item)
    else:
        yield f"{key}={_as_text(value)}"


def _as_text(value: object, is_item: bool = False) -> str:
    """Returns a value as it is written on a command line, either alone or as an item of a list."""
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and numbers
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        needs_quotes = is_item and not PLAIN_TEXT.fullmatch(value)
        return QuotedString(value, Quote.single).with_quotes() if needs_quotes else value
    if isinstance(value, Mapping):
        items = (f"{key}:{_as_text(item, is_item=True)}" for key, item in value.items())
        return f"{{{','.join(items)}}}"
    if isinstance(value, Iterable):
        return f"[{','.join(_as_text(item, is_item=True) for item in value)}]"
    return str(value)
