"""Mistakes that the user can mend."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

NAMES_FOLLOW = " By name: "


class UserError(Exception):
    """Shown as a few lines that name the cause and the remedy, without a traceback."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return UserError(f"Unknown {what} '{name}'.{hint}\nChoose from: {', '.join(names) or 'none'}.")


def first_few(items: Iterable[object], most: int = 3) -> str:
    """The first few of many things, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def naming(note: str, names: Iterable[object], most: int = 3) -> str:
    """A note followed by the people or images that it is about, which ``anonymous`` drops."""
    return f"{note}{NAMES_FOLLOW}{first_few(names, most)}."


def anonymous(note: str) -> str:
    return note.partition(NAMES_FOLLOW)[0]


def without_password(uri: str) -> str:
    """The address alone. A password may hold any character, and may stand among the options."""
    if uri.startswith("sqlite:///"):
        return uri
    parsed = re.fullmatch(r"([\w+]+://)(?:[^?]*@)?([\w.\-]*(?::\d+)?(?:/[^?@]*)?)(?:\?.*)?", uri)
    return parsed[1] + parsed[2] if parsed else "the address given"


def redacted(text: str) -> str:
    """The text with each address in it less its user, its password and its options."""
    text = re.sub(r"://(?!/)\S*@", "://", text)
    return re.sub(r"(://\S*?)\?\S*(?:pass|pwd|token|secret)\S*", r"\1", text, flags=re.IGNORECASE)


class Problems:
    """Gathers mistakes, so that one message can list them all."""

    def __init__(self) -> None:
        self.messages: dict[str, None] = {}

    @contextmanager
    def note(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.messages[str(error)] = None

    def stop(self) -> None:
        if len(self.messages) > 1:
            listed = "\n\n".join(f"{n}. {text}" for n, text in enumerate(self.messages, 1))
            raise UserError(f"{len(self.messages)} things must be mended first.\n\n{listed}")
        if self.messages:
            raise UserError(*self.messages)
