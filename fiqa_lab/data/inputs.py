"""What ``score`` takes: paths, folders, lists of paths, and images in memory."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from fiqa_lab.core.folders import list_folder
from fiqa_lab.core.frames import frames
from fiqa_lab.data.dataset import Dataset, Folder, existing_path
from fiqa_lab.data.tables import read_lines
from fiqa_lab.errors import UserError


def from_input(value: str | None) -> Dataset:
    """A folder tree, a text file of paths that start from its own folder, or one image."""
    path = existing_path(value, "input", "an image, a folder, or a text file of paths")
    root, names = path.parent, [path.name]
    if path.is_dir():
        listing = list_folder(path)
        return Dataset(pd.DataFrame({"image": listing.found}), Folder(path), notes=listing.notes)
    if path.suffix.lower() in (".txt", ".lst", ".list"):
        names = [line.strip('"').replace("\\", "/") for _, line in read_lines(path)]
        if not names:
            raise UserError(f"{path} lists no images.")
        # A list made by `find > elsewhere/list.txt` starts from the current folder instead.
        if not any((root / name).exists() for name in names):
            root = Path()
    return Dataset(pd.DataFrame({"image": names}), Folder(root))


def from_objects(images: Any) -> Dataset:
    if isinstance(images, str | os.PathLike):
        return from_input(os.path.expanduser(images))
    if not (found := list(frames(images))):
        raise UserError("There are no images to score.")
    readers = {frame.name: frame.read for frame in found}
    return Dataset(pd.DataFrame({"image": [f.name for f in found]}), lambda name: readers[name]())
