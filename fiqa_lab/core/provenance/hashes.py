"""Hashes that identify a file, a folder or a list of names, as hexadecimal text."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

NAMES_HASH_DIGITS = 16
TABLE_HASH_DIGITS = 12


def sha256(path: Path) -> str:
    """Returns the SHA-256 of a file's content, or one hash of all the files below a folder.

    The files' names do not affect the hash. Hashes are cached, so a file is read again only if its
    size or its time of last change is new.
    """
    if path.is_dir():
        file_hashes = sorted(sha256(file) for file in path.rglob("*") if file.is_file())
        return hashlib.sha256("".join(file_hashes).encode()).hexdigest()
    stat = path.stat()
    return _cached_file_hash(path.resolve(), stat.st_size, stat.st_ctime_ns)


@cache
def _cached_file_hash(path: Path, size: int, changed_at: int) -> str:
    """Hashes a file. ``size`` and ``changed_at`` serve only as keys of the cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def names_hash(names: Iterable[str]) -> str:
    """Returns a short hash of a data set's image names, which also depends on their order."""
    return hashlib.sha256("\n".join(names).encode()).hexdigest()[:NAMES_HASH_DIGITS]


def hash_for_table(checksum: str) -> str:
    """Returns the start of a SHA-256, in a form that no spreadsheet takes for a number.

    Example:
        >>> hash_for_table("0123456789012345")
        'sha256:012345678901'
    """
    return f"sha256:{checksum[:TABLE_HASH_DIGITS]}"
