"""Locates the folders of the cache, and those that ship with the package."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Returns the path of one of the cache's folders, which may not exist yet.

    The cache is at ``FIQA_LAB_CACHE`` if that variable is set, and else in the user's usual place.
    """
    import platformdirs  # The light install lacks it, and needs only ``packaged_folder``.

    root = os.environ.get("FIQA_LAB_CACHE") or platformdirs.user_cache_dir("fiqa_lab")
    return Path(root).expanduser() / name


def make_private_folder(folder: Path) -> Path:
    """Creates a folder that only its owner can enter, for personal data, and returns its path.

    A folder that exists already keeps its permissions.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def packaged_folder(folder: str) -> Path:
    """Returns the path of a folder that ships with fiqa_lab, such as ``conf`` or ``checkpoints``.

    It lies inside the package when that was installed from a wheel, and beside it in a git clone.
    """
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder
