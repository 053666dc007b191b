"""Turns the arguments of a Python call into overrides, the ``key=value`` words of a command."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hydra.core.override_parser.types import Quote, QuotedString

from fiqa_lab.config import catalogue
from fiqa_lab.config.catalogue import GROUPS, PARTS
from fiqa_lab.config.override import Override, by_key
from fiqa_lab.config.quoting import quoted
from fiqa_lab.config.translation import is_quoted_for_hydra
from fiqa_lab.errors import UserError

#: Text that Hydra reads as text without any quotes.
PLAIN_TEXT = re.compile(r"(?!(true|false|null|nan|inf)$)[a-z_][\w:.-]*", re.ASCII | re.IGNORECASE)


class _Argument(NamedTuple):
    """An override, and whether its value was given by itself as a Python string or path."""

    override: Override
    is_string: bool = False


def as_overrides(words: Sequence[object], settings: Mapping[str, object]) -> list[Override]:
    """Returns a call's positional and keyword arguments as one list of overrides.

    Args:
        words: Each is a ``key=value`` string, a dictionary of settings, or a list of those.
        settings: The values by their keys, which may hold dots. A dictionary as a value sets the
            keys below its own. A string for a setting that takes text stays text, even ``"1e3"``.

    Raises:
        UserError: If a word is none of those.

    Example:
        >>> overrides = as_overrides(["seed=1"], {"scorer": ("a", "b"), "erc": {"fmr": 0.01}})
        >>> print(*overrides)
        seed=1 scorer=[a,b] erc.fmr=0.01
    """
    arguments = _arguments([*words, settings])
    typed = by_key(argument.override for argument in arguments)
    return [
        override.with_value(quoted(override.value))
        if is_string and _needs_quotes(override, typed)
        else override
        for override, is_string in arguments
    ]


def _arguments(words: Sequence[object]) -> list[_Argument]:
    """Returns the overrides for some ``key=value`` strings, dictionaries, and lists of those."""
    arguments: list[_Argument] = []
    for word in words:
        if isinstance(word, str) and "=" in word:
            arguments.append(_Argument(Override.parse(word)))
        elif isinstance(word, Mapping):
            arguments += _from_settings(word, [argument.override for argument in arguments])
        elif isinstance(word, list | tuple):
            arguments += _arguments(word)
        else:
            raise UserError(f"'{word}' is not of the form key=value, as in \"seed=1\".")
    return arguments


def _from_settings(settings: Mapping[str, object], earlier: list[Override]) -> list[_Argument]:
    """Returns the overrides for a dictionary of settings.

    A dictionary for a group also makes the group's choice, unless an earlier override did:
    ``scorer={"sdd": {...}}`` chooses ``sdd``, and ``dataset={"name": "lfw", ...}`` chooses ``lfw``.
    ``scorer={"norm": {}}`` can only be meant as a choice, so it always is one.
    """
    chosen_groups = {override.key for override in earlier}
    arguments = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            if key in PARTS and (key not in chosen_groups or {} in value.values()):
                names = dict.fromkeys(str(name).partition(".")[0] for name in value)
                arguments.append(_Argument(Override(key, _as_text(list(names)))))
            elif key in GROUPS and "name" in value:
                arguments.append(_Argument(Override(key, str(value["name"]))))
                value = {name: item for name, item in value.items() if name != "name"}
        arguments += _dotted(key, value)
    return arguments


def _dotted(key: str, value: object) -> Iterator[_Argument]:
    """Yields ``key=value`` or, for a dictionary, an override for each of the values in it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _dotted(f"{key}.{name}", item)
    else:
        override = Override.parse(f"{key}={_as_text(value)}")
        yield _Argument(override, is_string=isinstance(value, str | os.PathLike))


def _needs_quotes(override: Override, typed: Mapping[str, Override]) -> bool:
    """Returns whether a Python string is for a text setting, and Hydra would misread it.

    A setting takes text if its YAML file gives it text. Any other string is read as on the command
    line, so that ``seed="1"`` is a number. But a model's setting may have its default in Python
    alone. One value for it stays text too, which the argument's type converts if it must.
    """
    if PLAIN_TEXT.fullmatch(override.value) or is_quoted_for_hydra(override):
        return False
    default = _yaml_default(override, typed)
    if default is None and override.key.startswith("model."):
        return override.value != "null" and not override.value.startswith(("[", "{"))
    return isinstance(default, str)


def _yaml_default(override: Override, typed: Mapping[str, Override]) -> object:
    """Returns the value that the YAML of a model, a data set or a part gives a setting, if any."""
    group, *path = override.key_segments
    if group not in GROUPS or not path:
        return None
    choices = typed[group].choices if group in typed else []
    kinds = {choice.name: choice.kind for choice in choices}
    name = path.pop(0) if group in PARTS or len(kinds) > 1 else next(iter(kinds), "")
    kind = kinds.get(name, name)
    if kind not in catalogue.choices(group):
        return None
    entry = catalogue.load(group, kind)
    for settings in (entry, *entry.get("presets", {}).values()):
        value: object = settings
        for key in path:
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is not None:
            return value
    return None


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
