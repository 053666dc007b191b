"""Hashes of files' content, and of names."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path


def sha256(path: Path) -> str:
    """The hash of a file's content, or of the content of all files in a folder."""
    if path.is_dir():
        files = sorted(sha256(file) for file in path.rglob("*") if file.is_file())
        return hashlib.sha256("".join(files).encode()).hexdigest()
    stat = path.stat()
    return _sha256(path.resolve(), stat.st_size, stat.st_ctime_ns)


@cache
def _sha256(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def names_hash(names: Iterable[str]) -> str:
    """A hash of a data set's images' names, which tells most data sets apart."""
    return hashlib.sha256("\n".join(names).encode()).hexdigest()[:16]
