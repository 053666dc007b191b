"""Turns unlabelled input into a data set: files, folders, lists of paths, or images in memory.

This serves the ``input=`` setting and the ``fiqa_lab.score`` function.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd

from fiqa_lab.core.media.arrays import ChannelOrder
from fiqa_lab.core.media.containers import is_video
from fiqa_lab.core.media.folders import (
    no_images_error,
    notes_on_skipped,
    storable_name,
    walk_folder,
)
from fiqa_lab.core.media.images import file_path
from fiqa_lab.core.media.sources import ImageSource, image_sources
from fiqa_lab.data.dataset import Dataset, FolderReader, ImageReader, existing_path
from fiqa_lab.data.tables import stream_lines
from fiqa_lab.errors import UserError
from fiqa_lab.store.disk_list import DiskList

#: A file with one of these suffixes is read as a list of paths.
LIST_SUFFIXES = (".txt", ".lst", ".list")


def dataset_from_input(value: str | None) -> Dataset:
    """Returns an unlabelled data set of the images that the ``input=`` setting names."""
    root, names, notes = _list_input(value, videos=False)
    return Dataset(pd.DataFrame({"image": list(names)}), FolderReader(root), notes=notes)


def _list_input(value: str | None, videos: bool) -> tuple[Path, DiskList[str], list[str]]:
    """Returns the folder of the ``input=`` setting, its files' paths from there, and any notes.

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
        return path, *_list_folder(path, videos)
    root = path.parent
    if path.suffix.lower() not in LIST_SUFFIXES:
        return root, DiskList([storable_name(path.name)]), []
    # A list made on Windows may have quotes around its paths, and backslashes in them.
    names = DiskList(line.strip('"').replace("\\", "/") for _, line in stream_lines(path))
    if not names:
        raise UserError(f"{path} lists no images.")
    if not any(os.path.exists(root / name) for name in names):
        root = Path()  # the list may have been made in the current folder, and saved elsewhere
    return root, names, []


def _list_folder(root: Path, videos: bool) -> tuple[DiskList[str], list[str]]:
    """Returns the sorted paths of a folder's images, and notes on the files that are skipped."""
    by_reason: dict[str | None, DiskList[str]] = defaultdict(lambda: DiskList(key=str.encode))
    for name, reason_to_skip in walk_folder(root, videos):
        by_reason[reason_to_skip].append(name)
    notes = notes_on_skipped({reason: names for reason, names in by_reason.items() if reason})
    if None not in by_reason:
        raise no_images_error(root, notes)
    return by_reason[None], notes


@dataclass
class ScoreInputs:
    """The images and videos that are to be given quality scores. The images are called *stills*.

    Attributes:
        names: The name of each image or video, in the order of the input.
        read: Returns an image's encoded bytes, given its name.
        videos: The path or the bytes of each video, by its name.
        notes: Sentences for the user, on the files of a folder that are skipped.
        sources: The images that a Python caller passed, by name. It is empty for a path.
    """

    names: DiskList[str] | list[str]
    read: ImageReader
    videos: dict[str, Path | bytes]
    notes: list[str] = field(default_factory=list)
    sources: dict[str, ImageSource] = field(default_factory=dict)

    @classmethod
    def from_path(cls, value: str | None) -> "ScoreInputs":
        """Returns the inputs at a path: an image, a video, a folder, or a text file of paths."""
        root, names, notes = _list_input(value, videos=True)
        paths = ((name, file_path(root, name)) for name in names)
        videos: dict[str, Path | bytes] = {name: path for name, path in paths if is_video(path)}
        return cls(names, FolderReader(root), videos, notes)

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
        names = [storable_name(source.name) for source in sources]
        by_name = dict(zip(names, sources, strict=True))
        videos = {name: source.video for name, source in by_name.items() if source.video}
        return cls(names, lambda name: by_name[name].read(), videos, sources=by_name)

    @property
    def still_count(self) -> int:
        """How many of the inputs are stills."""
        if not self.videos:
            return len(self.names)
        return sum(1 for _ in self.still_names())

    def still_names(self) -> Iterator[str]:
        """Returns an iterator over the stills' names, in order."""
        return (name for name in self.names if name not in self.videos)

    def stills_in_parts(self, size: int | None) -> Iterator[Dataset]:
        """Yields the stills in order, as data sets of at most ``size`` images, or else as one."""
        stills = self.still_names()
        while names := list(islice(stills, size)):
            yield Dataset(pd.DataFrame({"image": names}), self.read)

    def stills(self) -> Dataset:
        """Returns all the stills, of which there must be at least one, as one data set."""
        return next(self.stills_in_parts(None))

    def files(self) -> Iterator[Path]:
        """Yields the path of each input that is a file."""
        yield from (source.path for source in self.sources.values() if source.path)
        if isinstance(self.read, FolderReader):
            yield from (file_path(self.read.root, name) for name in self.names)
