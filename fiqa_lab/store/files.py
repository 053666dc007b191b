"""The cache folder, and content hashes."""

import hashlib
import os
from functools import cache
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A folder of the cache, which may not exist yet."""
    root = os.environ.get("FIQA_LAB_CACHE") or platformdirs.user_cache_dir("fiqa_lab")
    return Path(root).expanduser() / name


def private(folder: Path) -> Path:
    """Makes a folder that only its owner can enter, as it may hold personal data."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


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


def packaged(folder: str) -> Path:
    """A top-level folder of the project: inside the package in a wheel, beside it in a clone."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
