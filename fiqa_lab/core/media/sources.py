"""Images from anywhere, one by one: files, folders, bytes, file objects, PIL images and arrays."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import encode, file_path, to_rgb
from fiqa_lab.errors import UserError, first_few

PATH_KINDS = "OUST"  # NumPy's kinds of array that hold objects, text or bytes


@dataclass(frozen=True)
class ImageSource:
    """An image that is not yet read. ``read`` gives it encoded, or raises ``OSError``.

    Attributes:
        path: Its file, if it has one, which may turn out to be a video.
    """

    name: str
    read: Callable[[], bytes]
    path: Path | None = None


def image_source(image: Any, number: int = 0) -> ImageSource:
    """One image as a frame. Memory is copied at once, since a camera may reuse it."""
    if isinstance(image, ImageSource):
        return image
    if isinstance(image, str | os.PathLike):
        return ImageSource(os.fspath(image), (path := Path(image).expanduser()).read_bytes, path)
    data = image.read() if hasattr(image, "read") else image
    if not isinstance(data, bytes | bytearray | memoryview):
        try:
            data = encode(to_rgb(as_pillow(image, number)))
        except OSError:  # Pillow decodes a file only now
            data = b""
    return ImageSource(f"<image {number}>", partial(bytes, bytes(data)))


def image_sources(images: Any) -> Iterator[ImageSource]:
    """The frames of one image, a folder tree, an iterable of images or a table of them, lazily."""
    images = _image_column(images)
    if isinstance(images, str | os.PathLike) and (folder := Path(images).expanduser()).is_dir():
        listing = list_folder(folder, videos=True)
        log_notes(listing.notes)
        paths = ((name, file_path(folder, name)) for name in listing.found)
        return (ImageSource(name, path.read_bytes, path) for name, path in paths)
    single = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    if (
        single
        or not isinstance(images, Iterable)
        or (isinstance(images, np.ndarray) and images.ndim < 4)
    ):
        images = [images]
    return (image_source(image, number) for number, image in enumerate(images))


def _image_column(images: Any) -> Any:
    """A table's column ``image``, or an array of paths as a list. Anything else, as it is."""
    if hasattr(images, "columns"):  # a DataFrame; the light install has no pandas
        if "image" not in images.columns:
            raise UserError(
                "A table needs a column 'image', with a path or an image in each row. "
                f"This one has: {first_few(images.columns, 8) or 'no columns'}.\n"
                "Rename the column that holds the images, or pass that column alone."
            )
        return images["image"]
    if isinstance(images, Mapping) and "image" in images:
        return _image_column(images["image"])
    if isinstance(images, np.ndarray) and images.ndim == 1 and images.dtype.kind in PATH_KINDS:
        return images.tolist()
    return images


def log_notes(notes: Iterable[str]) -> None:
    for note in notes:
        logging.getLogger("fiqa_lab").warning(note)


def as_pillow(image: Any, number: int) -> Image.Image:
    """Floats or channels-first arrays would quietly yield no face, so they are refused."""
    if isinstance(image, Image.Image):
        return image
    shaped = (
        isinstance(image, np.ndarray) and image.shape[2:] in ((), (3,), (4,)) and image.ndim > 1
    )
    if not (shaped and image.dtype == np.uint8 and image.size):
        found = f"{getattr(image, 'dtype', '')} {tuple(getattr(image, 'shape', ()))}"
        raise UserError(
            f"Image {number} is a {type(image).__name__} ({found.strip()}). Pass a path, bytes, a "
            "binary file, a PIL image, or a NumPy uint8 array of RGB with shape (height, width, 3)."
        )
    return Image.fromarray(image)
