"""Parses overrides: the ``key=value`` arguments of a command line, each of which changes a setting.

They are meant for Hydra, the library that assembles the settings from YAML files. Below, a *word*
is one such argument, as a string.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

#: The keys whose values are paths or free text. Hydra would misread such a value: ``a,b`` as two
#: values to run in turn, ``2024_01`` as a number, and a bracket as a syntax error.
TEXT_KEYS = re.compile(
    r"input|out|calibration|contact_sheet|save_frames|mlflow\.experiment"
    r"|dataset(\.parts\.\w+)?\.(root|path|attributes|split|title|identity|decision)"
    r"|\w+\.[^.]+\.weights|scorer\.(file|bundle)\.path|model(\..+)?\.(opinions|references|start)"
)
#: The names that a user can give a scorer, as in ``scorer=[small:sdd]``.
SCORER_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
#: One item between a list's brackets: either a text in quotes, or all up to the next comma.
LIST_ITEM = re.compile(r"""\s*(['"])(?P<quoted>.*?)\1\s*(?=,|$)|[^,]+""")


class Choice(NamedTuple):
    """One item of a list such as ``scorer=[norm,small:sdd]``.

    The item ``norm`` chooses the scorer in ``norm.yaml``. The item ``small:sdd`` chooses the one in
    ``sdd.yaml``, and gives it the name ``small``.

    Attributes:
        name: What the item is called in results: ``norm`` or ``small``.
        kind: The YAML file that it is made from: ``norm`` or ``sdd``.
        is_named: Whether the user wrote it as ``NAME:KIND``.
    """

    name: str
    kind: str
    is_named: bool

    @classmethod
    def parse(cls, item: str) -> "Choice":
        """Returns the choice that ``KIND`` or ``NAME:KIND`` stands for."""
        name, colon, kind = item.partition(":")
        if not colon:
            return cls(name, name, is_named=False)
        return cls(name, kind, is_named=True)


@dataclass(frozen=True)
class Override:
    """One ``key=value`` word.

    Attributes:
        key: The setting's dotted name, such as ``scorer.sdd.weights``.
        value: The text after the first ``=``, with any quotes and brackets.
        prefix: Hydra's sign before the key, if any. ``+`` adds a new key, ``++`` adds or replaces
            one, and ``~`` deletes one.

    Example:
        >>> override = Override.parse("+scorer=[norm,small:sdd]")
        >>> override.prefix, override.key, override.items
        ('+', 'scorer', ['norm', 'small:sdd'])
    """

    key: str
    value: str
    prefix: str = ""

    @classmethod
    def parse(cls, word: str) -> "Override":
        """Returns the override that a word such as ``seed=1`` stands for."""
        signed_key, _, value = word.partition("=")
        key = signed_key.lstrip("+~")
        return cls(key, value, prefix=signed_key.removesuffix(key))

    def __str__(self) -> str:
        return f"{self.signed_key}={self.value}"

    @property
    def signed_key(self) -> str:
        """The key with its prefix, as the user wrote it."""
        return self.prefix + self.key

    @property
    def key_segments(self) -> list[str]:
        """The key split at its dots, such as ``["scorer", "sdd", "weights"]``."""
        return self.key.split(".")

    @property
    def text(self) -> str:
        """The value without the quotes around it."""
        return unquoted(self.value)

    @property
    def items(self) -> list[str]:
        """The names in the value, whether it is one name, ``a,b`` or ``[a,b]``.

        A name in quotes within the brackets is taken whole, with any commas and brackets in it.

        Example:
            >>> Override("groups", "[sex, 'age [years], stated']").items
            ['sex', 'age [years], stated']
        """
        if self.value.startswith("[") and self.value.endswith("]"):
            matches = LIST_ITEM.finditer(self.value[1:-1])
            names = [match["quoted"] or match[0].strip(" '\"[]") for match in matches]
            return [name for name in names if name]
        cells = re.sub(r"[][]", "", self.value).split(",")
        return [cell.strip(" '\"") for cell in cells if cell.strip()]

    @property
    def choices(self) -> list[Choice]:
        """The items, each read as ``KIND`` or ``NAME:KIND``."""
        return [Choice.parse(item) for item in self.items]

    @property
    def takes_text(self) -> bool:
        """Whether this is one of our settings that take a path or free text."""
        return TEXT_KEYS.fullmatch(self.key) is not None

    @property
    def names_a_file(self) -> bool:
        """Whether the value is the path of an existing file or folder.

        Such a value is taken whole, even if it holds commas or brackets.
        """
        return os.path.exists(self.value)

    def with_value(self, value: str) -> "Override":
        """Returns a copy that has another value."""
        return replace(self, value=value)


def parse_overrides(words: Iterable[str]) -> list[Override]:
    """Returns the override that each ``key=value`` word stands for."""
    return [Override.parse(word) for word in words]


def by_key(overrides: Iterable[Override]) -> dict[str, Override]:
    """Returns the last override of each key. ``seed`` and ``+seed`` count as different keys."""
    return {override.signed_key: override for override in overrides}


def unquoted(text: str) -> str:
    """Returns the text without one pair of quotes around it, if it has them."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text
