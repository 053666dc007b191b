"""The error for a user's mistake, and helpers that word messages without leaking private data."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice

#: Separates a note (a remark for the user) from the names of the people or images that it is about.
NAMES_FOLLOW = " By name: "


class UserError(Exception):
    """A mistake that the user can mend, such as a missing file or an unknown setting.

    Its message names the cause and the remedy. A command prints it without a traceback.
    """


def unknown_name_error(what: str, name: str, known: Iterable[str]) -> UserError:
    """Returns the error for a name that does not exist, which suggests the nearest one that does.

    Args:
        what: The kind of thing that was asked for, such as ``scorer``.
        name: The name that the user gave.
        known: The names that exist.
    """
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return UserError(f"Unknown {what} '{name}'.{hint}\nChoose from: {', '.join(names) or 'none'}.")


def first_few(items: Iterable[object], most: int = 3) -> str:
    """Returns the first ``most`` items as text for a message, with a count of the rest.

    Example:
        >>> first_few("abcde")
        'a, b, c and 2 more'
    """
    remaining = iter(items)
    first = ", ".join(map(str, islice(remaining, most)))
    others = sum(1 for _ in remaining)
    return f"{first} and {others:,} more" if others else first


def with_names(note: str, names: Iterable[object], most: int = 3) -> str:
    """Returns a note, followed by the first few of the people or images that it is about.

    The names are added in a fixed form, so that ``without_names`` can take them off again.
    """
    return f"{note}{NAMES_FOLLOW}{first_few(names, most)}."


def without_names(note: str) -> str:
    """Returns a note without the names that ``with_names`` added, so that it can be shared."""
    return note.partition(NAMES_FOLLOW)[0]


def without_password(uri: str) -> str:
    """Returns a server's address without its user, its password and its options after ``?``.

    A password may hold any character. So if the address cannot be split with certainty, the words
    "the address given" are returned in its place.

    Example:
        >>> without_password("postgresql://ann:secret@db:5432/runs?ssl=1")
        'postgresql://db:5432/runs'
    """
    if uri.startswith("sqlite:///"):  # a file's path
        return uri
    scheme = r"[\w+]+://"
    credentials = r"[^?]*@"
    host_and_path = r"[\w.\-]*(?::\d+)?(?:/[^?@]*)?"
    parsed = re.fullmatch(rf"({scheme})(?:{credentials})?({host_and_path})(?:\?.*)?", uri)
    return parsed[1] + parsed[2] if parsed else "the address given"


def redacted(text: str) -> str:
    """Returns any text with the secrets taken out of the URLs in it.

    Each URL loses its ``user:password@``. It also loses its query, the part from ``?`` on, if that
    contains "pass", "pwd", "token" or "secret".
    """
    text = re.sub(r"://(?!/)\S*@", "://", text)
    return re.sub(r"(://\S*?)\?\S*(?:pass|pwd|token|secret)\S*", r"\1", text, flags=re.IGNORECASE)


class Problems:
    """Gathers a user's mistakes, so that one message can list them all."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Catches a ``UserError`` in the block, and keeps its message for ``raise_if_any``."""
        try:
            yield
        except UserError as error:
            if str(error) not in self.messages:
                self.messages.append(str(error))

    def raise_if_any(self) -> None:
        """Raises one ``UserError`` with all the messages, if any were gathered."""
        if len(self.messages) > 1:
            listed = "\n\n".join(f"{n}. {text}" for n, text in enumerate(self.messages, 1))
            raise UserError(f"{len(self.messages)} things must be mended first.\n\n{listed}")
        if self.messages:
            raise UserError(self.messages[0])
