"""Where the cache and the packaged files lie."""

import os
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


def packaged(folder: str) -> Path:
    """A top-level folder of the project: inside the package in a wheel, beside it in a clone."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
