"""Keeps what was computed for each image, such as its quality score, so that no run repeats it.

Each computation has a *key*, a hash of everything that it depends on besides the image. The key
names a database file. Inside it, a result is found by the hash of its image's content.
"""

import io
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np

from fiqa_lab.core.provenance.fingerprint import stable_hash
from fiqa_lab.errors import UserError
from fiqa_lab.formats.folder import file_passes
from fiqa_lab.store.files import cache_folder, make_private_folder

#: Part of every key. Raise it with any change to decoding, detection, cropping or a method's
#: arithmetic, so that earlier results are no longer found.
VERSION = 4
TABLE_DEFINITION = "entry (image BLOB PRIMARY KEY, value BLOB, crc INT)"
KEY_LENGTH = 32  # hexadecimal digits
FIRST_PAGE_BYTES = 1 << 16  # the largest size of an SQLite file's first page, which lists tables
LOCK_TIMEOUT = 600  # seconds to wait while another run writes to the same file
IMAGES_PER_QUERY = 500  # SQLite limits the number of parameters in one statement
PRIMARY_CODE_MASK = 0xFF  # an SQLite error code's lowest byte gives the kind of error


def cache_key(*inputs: object) -> str:
    """Returns the key of a computation.

    Args:
        inputs: Everything that decides its results besides the image, such as a network's settings
            and the hash of its weights file.
    """
    return stable_hash(VERSION, *inputs)


def cache_files(folder: Path) -> list[Path]:
    """Returns the cache's databases in a folder. Any file that a user put there is left out.

    A database is ours if its name is a key, and the start of the file holds ``TABLE_DEFINITION``.
    """

    def has_our_table(path: Path) -> bool:
        with path.open("rb") as file:
            return TABLE_DEFINITION.encode() in file.read(FIRST_PAGE_BYTES)

    candidates = folder.glob("[0-9a-f]" * KEY_LENGTH + ".sqlite")
    return [
        path for path in candidates if not path.is_symlink() and file_passes(has_our_table, path)
    ]


class Cache:
    """One computation's results for each image, in an SQLite file of its own.

    SQLite lets two runs share the file, and keeps it whole when one is killed. Each entry carries a
    checksum, and a damaged entry or file counts as absent.

    Args:
        key: The computation's key, from ``cache_key``.
        folder: The name of the folder, within the cache, that holds the file.
    """

    def __init__(self, key: str, folder: str = "results") -> None:
        self.path = make_private_folder(cache_folder(folder)) / f"{key}.sqlite"

    def get(self, images: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns the stored results by image hash. An image without a stored result is left out.

        Args:
            images: The hashes of the images to look up.
        """
        results: dict[bytes, bytes] = {}
        remaining = iter(images)
        with suppress(_DatabaseLost), self._transaction() as database:
            while chunk := list(islice(remaining, IMAGES_PER_QUERY)):
                placeholders = ",".join("?" * len(chunk))
                query = f"SELECT * FROM entry WHERE image IN ({placeholders})"
                results |= {
                    image: value
                    for image, value, checksum in database.execute(query, chunk)
                    if _checksum(image, value) == checksum
                }
        return results

    def put(self, entries: dict[bytes, bytes]) -> None:
        """Stores each result under the hash of its image, in place of any earlier one."""
        rows = [(image, value, _checksum(image, value)) for image, value in entries.items()]
        with suppress(_DatabaseLost), self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO entry VALUES (?, ?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Opens or creates the database, and commits when the block ends.

        Raises:
            _DatabaseLost: If another run deleted the file, or the file is damaged. A damaged file
                is deleted here.
            UserError: If it cannot be written for any other reason, such as a full disk.
        """
        if not self.path.exists():
            self.path.touch(0o600)  # for its owner only, as the folder may be open to others
        database = sqlite3.connect(self.path, timeout=LOCK_TIMEOUT)
        try:
            with database:
                # For speed, do not wait until each write has reached the disk. A power cut may then
                # damage some entries, but their checksums will show that.
                database.execute("PRAGMA synchronous = OFF")
                database.execute(f"CREATE TABLE IF NOT EXISTS {TABLE_DEFINITION}")
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_DBMOVED:  # another run deleted it
                raise _DatabaseLost from error
            primary_code = error.sqlite_errorcode & PRIMARY_CODE_MASK
            if primary_code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise UserError(
                    f"Cannot write to the cache in {self.path.parent}: {error}.\nFree some space "
                    "or point FIQA_LAB_CACHE elsewhere, then run again to resume."
                ) from error
            self.path.unlink(missing_ok=True)
            raise _DatabaseLost from error
        finally:
            database.close()


def cached_array(key: str, entry: bytes, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Returns an array about a whole data set from the cache, or computes and stores it.

    Args:
        key: The computation's key, from ``cache_key``.
        entry: Identifies the data, as an image's hash does elsewhere in the cache.
        compute: Computes the array.
    """
    cache = Cache(key)
    stored = cache.get([entry]).get(entry)
    if stored is None:
        file = io.BytesIO()
        np.save(file, compute())
        stored = file.getvalue()
        cache.put({entry: stored})
    return np.load(io.BytesIO(stored))


class _DatabaseLost(Exception):
    """The database was damaged or deleted. The run goes on without it."""


def _checksum(image: bytes, value: object) -> int:
    """Returns an entry's CRC-32.

    In a damaged file, a value may no longer be bytes. It then gets -1, which no stored checksum
    equals.
    """
    return zlib.crc32(image + value) if isinstance(value, bytes) else -1
