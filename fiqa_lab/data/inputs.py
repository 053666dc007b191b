"""What ``score`` takes: paths, folders, lists of paths, and images in memory."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import file_path
from fiqa_lab.core.media.sources import image_sources
from fiqa_lab.core.media.video import is_video
from fiqa_lab.data.dataset import Dataset, Folder, existing_path
from fiqa_lab.data.tables import read_lines
from fiqa_lab.errors import UserError


def from_input(value: str | None, videos: bool = False) -> Dataset:
    """A folder tree, a text file of paths that start from its own folder, or one image."""
    path = existing_path(value, "input", "an image, a video, a folder, or a text file of paths")
    root, names = path.parent, [path.name]
    if path.is_dir():
        listing = list_folder(path, videos)
        return Dataset(pd.DataFrame({"image": listing.found}), Folder(path), notes=listing.notes)
    if path.suffix.lower() in (".txt", ".lst", ".list"):
        names = [line.strip('"').replace("\\", "/") for _, line in read_lines(path)]
        if not names:
            raise UserError(f"{path} lists no images.")
        # A list made by `find > elsewhere/list.txt` starts from the current folder instead.
        if not any((root / name).exists() for name in names):
            root = Path()
    return Dataset(pd.DataFrame({"image": names}), Folder(root))


@dataclass
class ScoreInputs:
    """Everything that is to be scored, in order, and the files of the videos among it by name."""

    dataset: Dataset
    videos: dict[str, Path]

    @classmethod
    def at(cls, value: str | None) -> "ScoreInputs":
        dataset = from_input(value, videos=True)
        folder = dataset.read
        assert isinstance(folder, Folder)
        paths = ((name, file_path(folder.root, name)) for name in dataset.images["image"])
        return cls(dataset, {name: path for name, path in paths if is_video(path)})

    @classmethod
    def of(cls, images: Any) -> "ScoreInputs":
        if isinstance(images, str | os.PathLike):
            return cls.at(os.path.expanduser(images))
        if not (found := list(image_sources(images))):
            raise UserError("There are no images to score.")
        readers = {frame.name: frame.read for frame in found}
        names = pd.DataFrame({"image": [frame.name for frame in found]})
        videos = {frame.name: frame.path for frame in found if frame.path and is_video(frame.path)}
        return cls(Dataset(names, lambda name: readers[name]()), videos)

    @property
    def stills(self) -> Dataset:
        return self.dataset.select(~self.dataset.images["image"].isin(self.videos).to_numpy())
