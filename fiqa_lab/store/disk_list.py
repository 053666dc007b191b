"""``DiskList``, a list that takes the same few megabytes of memory however long it grows."""

import pickle
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from fiqa_lab.errors import UserError

ItemT = TypeVar("ItemT")
#: The most memory that a list uses for its items, and again for sorting them, in kilobytes.
MEMORY_KILOBYTES = 1024


class DiskList(Generic[ItemT]):
    """A list that is first added to, and then read from start to end as often as needed.

    It is a temporary SQLite database. Once it outgrows ``MEMORY_KILOBYTES``, SQLite moves it to a
    file without a name, which only this process can open and which vanishes with it.

    Args:
        items: The first items. Anything that ``pickle`` can store will do.
        key: If given, the items are read in the order of this function's values, as by ``sorted``.

    Example:
        >>> words = DiskList(["three", "one"], key=len)
        >>> words.append("two")
        >>> len(words), list(words)
        (3, ['one', 'two', 'three'])
    """

    def __init__(
        self, items: Iterable[ItemT] = (), key: Callable[[ItemT], float | bytes] | None = None
    ) -> None:
        self._key = key
        self._length = 0
        # The garbage collector may close it from any thread.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute(f"PRAGMA cache_size = -{MEMORY_KILOBYTES}")
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("CREATE TABLE list (key, item)")
        self.extend(items)

    def append(self, item: ItemT) -> None:
        """Adds an item."""
        self.extend([item])

    def extend(self, items: Iterable[ItemT]) -> None:
        """Adds these items."""
        rows = ((self._key(item) if self._key else None, pickle.dumps(item)) for item in items)
        with _plain_disk_errors():
            added = self._database.executemany("INSERT INTO list VALUES (?, ?)", rows)
        self._length += added.rowcount

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[ItemT]:
        order = "key, rowid" if self._key else "rowid"
        with _plain_disk_errors():
            for (item,) in self._database.execute(f"SELECT item FROM list ORDER BY {order}"):
                yield pickle.loads(item)


@contextmanager
def _plain_disk_errors() -> Iterator[None]:
    """Turns SQLite's complaint about its temporary file into a ``UserError``."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UserError(
            f"Cannot write a temporary file: {error}.\n"
            "Free some space or point TMPDIR elsewhere, then run again to resume."
        ) from error
