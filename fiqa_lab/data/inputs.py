"""Turns unlabelled input into a data set: files, folders, lists of paths, or images in memory.

This serves the ``input=`` setting and the ``fiqa_lab.score`` function.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from fiqa_lab.core.media.arrays import ChannelOrder
from fiqa_lab.core.media.containers import is_video
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import file_path
from fiqa_lab.core.media.sources import ImageSource, image_sources
from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.tables import read_lines
from fiqa_lab.errors import UserError

#: A file with one of these suffixes is read as a list of paths.
LIST_SUFFIXES = (".txt", ".lst", ".list")


def dataset_from_input(value: str | None, videos: bool = False) -> Dataset:
    """Returns an unlabelled data set of the files that the ``input=`` setting names.

    Args:
        value: The path of one file, of a folder that is searched at every depth, or of a text file
            with one path a line. The listed paths are taken as relative to the text file's folder.
            If none of them exists there, they are taken as relative to the current folder.
        videos: Whether a folder's videos are listed along with its images.

    Raises:
        UserError: If the path does not exist, or leads to an empty list.
    """
    path = existing_path(value, "input", "an image, a video, a folder, or a text file of paths")
    if path.is_dir():
        listing = list_folder(path, videos)
        images = pd.DataFrame({"image": listing.images})
        return Dataset(images, FolderReader(path), notes=listing.notes)
    root = path.parent
    names = [path.name]
    if path.suffix.lower() in LIST_SUFFIXES:
        # A list made on Windows may have quotes around its paths, and backslashes in them.
        names = [line.strip('"').replace("\\", "/") for _, line in read_lines(path)]
        if not names:
            raise UserError(f"{path} lists no images.")
        if not any((root / name).exists() for name in names):
            root = Path()  # the list may have been made in the current folder, and saved elsewhere
    return Dataset(pd.DataFrame({"image": names}), FolderReader(root))


@dataclass
class ScoreInputs:
    """The images and videos that are to be given quality scores.

    Attributes:
        dataset: One row for each image or video, in the order of the input.
        videos: The path or the bytes of each video, by its name in the data set's column ``image``.
        sources: The images that a Python caller passed, by name. It is empty for a path.
    """

    dataset: Dataset
    videos: dict[str, Path | bytes]
    sources: dict[str, ImageSource] = field(default_factory=dict)

    @classmethod
    def from_path(cls, value: str | None) -> "ScoreInputs":
        """Returns the inputs at a path: an image, a video, a folder, or a text file of paths."""
        dataset = dataset_from_input(value, videos=True)
        reader = dataset.read
        assert isinstance(reader, FolderReader)
        paths = ((name, file_path(reader.root, name)) for name in dataset.images["image"])
        return cls(dataset, {name: path for name, path in paths if is_video(path)})

    @classmethod
    def from_images(cls, images: object, order: ChannelOrder = "rgb") -> "ScoreInputs":
        """Returns the inputs that a Python caller passes: a path, an image, or many of either.

        An image may be bytes, a file object, a PIL image, or an array with channels in ``order``.

        Raises:
            UserError: If there are no images.
        """
        if isinstance(images, str | os.PathLike):
            return cls.from_path(os.path.expanduser(images))
        sources = list(image_sources(images, order))
        if not sources:
            raise UserError("There are no images to score.")
        by_name = {source.name: source for source in sources}
        names = pd.DataFrame({"image": [source.name for source in sources]})
        videos = {source.name: source.video for source in sources if source.video}
        return cls(Dataset(names, lambda name: by_name[name].read()), videos, by_name)

    @property
    def stills(self) -> Dataset:
        """The data set without its videos."""
        is_video_row = self.dataset.images["image"].isin(self.videos).to_numpy()
        return self.dataset.select(~is_video_row)
