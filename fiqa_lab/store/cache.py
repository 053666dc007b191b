"""Results by image content and by everything else that they depend on."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from fiqa_lab.core.provenance.fingerprint import digest
from fiqa_lab.errors import UserError
from fiqa_lab.formats.folder import passes
from fiqa_lab.store.files import cache_folder, private

#: Raise this with any change to decoding, detection, cropping or a method's arithmetic.
VERSION = 4
SCHEMA = "entry (image BLOB PRIMARY KEY, value BLOB, crc INT)"


def cache_key(*parts: object) -> str:
    """The one key of a computation, from the fingerprints and plain values behind it."""
    return digest(VERSION, *parts)


def cache_files(folder: Path) -> list[Path]:
    """The cache's own files in a folder, known by their names and by the table in them."""

    def has_schema(path: Path) -> bool:
        with path.open("rb") as file:
            return SCHEMA.encode() in file.read(1 << 16)  # SQLite's first page, at its largest

    named = folder.glob("[0-9a-f]" * 32 + ".sqlite")
    return [path for path in named if not path.is_symlink() and passes(has_schema, path)]


class Cache:
    """One computation's results, in an SQLite file of its own.

    SQLite lets two runs share the file, and keeps it whole when one is killed. Each entry
    carries a checksum, and a damaged entry or file counts as absent.
    """

    def __init__(self, key: str, folder: str = "results") -> None:
        self.path = private(cache_folder(folder)) / f"{key}.sqlite"

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        if not self.path.exists():  # the folder may be the user's, and open to others
            self.path.touch(0o600)
        database = sqlite3.connect(self.path, timeout=600)
        try:
            with database:
                # Checksums catch what a power cut leaves behind, so no write waits for the disk.
                database.execute("PRAGMA synchronous = OFF")
                database.execute(f"CREATE TABLE IF NOT EXISTS {SCHEMA}")
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_DBMOVED:  # another run deleted it
                raise _Damaged from error
            if error.sqlite_errorcode & 255 not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise UserError(
                    f"Cannot write to the cache in {self.path.parent}: {error}.\nFree some space "
                    "or point FIQA_LAB_CACHE elsewhere, then run again to resume."
                ) from error
            self.path.unlink(missing_ok=True)
            raise _Damaged from error
        finally:
            database.close()

    def get(self, images: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        wanted = iter(images)
        with suppress(_Damaged), self._open() as database:
            while chunk := list(islice(wanted, 500)):
                marks = ",".join("?" * len(chunk))
                rows = database.execute(f"SELECT * FROM entry WHERE image IN ({marks})", chunk)
                found |= {i: v for i, v, crc in rows if _checksum(i, v) == crc}
        return found

    def put(self, entries: dict[bytes, bytes]) -> None:
        rows = [(image, value, _checksum(image, value)) for image, value in entries.items()]
        with suppress(_Damaged), self._open() as database:
            database.executemany("INSERT OR REPLACE INTO entry VALUES (?, ?, ?)", rows)


class _Damaged(Exception):
    pass


def _checksum(image: bytes, value: object) -> int:
    return zlib.crc32(image + value) if isinstance(value, bytes) else -1
