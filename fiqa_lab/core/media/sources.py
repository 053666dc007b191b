"""Wraps images of every accepted type as an ``ImageSource``, which gives an image file's bytes.

Users may pass paths, folders, bytes, base64, file objects, PIL images, arrays and tables of those.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, TypeGuard

import numpy as np
from PIL import Image

from fiqa_lab.core.media.arrays import ChannelOrder, array_as_rgb, is_image_array
from fiqa_lab.core.media.base64_text import from_base64, is_image_as_text
from fiqa_lab.core.media.containers import is_video
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import BadImage, encode_image, file_path, open_photo, to_rgb
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.errors import UserError, first_few

#: The values of ``dtype.kind`` of NumPy arrays that can hold paths: objects, text and bytes.
PATH_DTYPE_KINDS = "OUST"

#: One image: a path, an image file's bytes, an open binary file, a PIL image, or a ``uint8`` array
#: with shape ``[H, W, 3]``. Grey arrays (``[H, W]``) and those with transparency are accepted too.
ImageLike = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Image.Image | np.ndarray
)


class StillBytes(bytes):
    """A file's contents that are read as one image, and never as a video.

    A server takes uploads so, since a small video file can hold hours of work.
    """


@dataclass(frozen=True, eq=False)
class ImageSource:
    """An image that has not been decoded yet, and perhaps not read.

    Attributes:
        name: The image's name in the results: its path, or ``<image 3>`` if it has none.
        read: Returns the image file's bytes, or raises ``OSError``.
        path: Its file, if it has one. That file may turn out to be a video.
        on_open: A function that is called as ``on_open(name, photo)`` once the image has been
            decoded into a ``Photo``. It lets a caller inspect the image without decoding it again.
        pixels: For an array or a PIL image, a copy of it as RGB bytes, ``[H, W, 3]``.
        order: The channel order in which ``pixels`` were given, or ``None`` if there are none.
        content: For bytes or an open file, those bytes. They too may turn out to be a video.
    """

    name: str
    read: Callable[[], bytes]
    path: Path | None = None
    on_open: Callable[[str, Photo], None] | None = None
    pixels: np.ndarray | None = None
    order: ChannelOrder | None = None
    content: bytes | None = None

    @cached_property
    def video(self) -> Path | bytes | None:
        """Returns its path or its bytes if it is a video or an animation, or else ``None``."""
        file = self.path or self.content
        return file if file and is_video(file) else None

    def open(self, max_pixels: int) -> tuple[Photo, bytes]:
        """Returns the image as a ``Photo``, and its file's bytes.

        Raises:
            BadImage: If the image is unreadable, or has more than ``max_pixels`` pixels.
            OSError: If its file cannot be read.
        """
        if self.pixels is None:
            data = self.read()
            return open_photo(data, max_pixels), data
        return _photo_within_limit(self.pixels, max_pixels), self.read()


#: Several images: a folder's path, any iterable of images, or an array of shape ``[N, H, W, 3]``.
#: A DataFrame or a dictionary may hold the images in its column ``image``. One image alone is
#: accepted too.
ImagesLike = ImageLike | Iterable[ImageLike | ImageSource]


def _photo_within_limit(pixels: np.ndarray, max_pixels: int) -> Photo:
    photo = Photo.of(pixels)
    if photo.area > max_pixels:
        raise BadImage("too_large")
    return photo


def image_source(
    image: ImageLike | ImageSource, number: int = 0, order: ChannelOrder = "rgb"
) -> ImageSource:
    """Returns one image as an ``ImageSource``.

    A path is read later. Anything else is copied at once, because the caller may overwrite it, as
    a camera does when it puts each new frame into the same array.

    Args:
        image: The image.
        number: Its place among the inputs, which names an image that has no path.
        order: The order of its channels, if it is an array.

    Raises:
        UserError: If the image is of a type that is not supported.
    """
    if isinstance(image, ImageSource):
        return image
    if isinstance(image, str) and is_image_as_text(image):
        image = from_base64(image.encode(errors="replace"))
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        return ImageSource(os.fspath(image), path.read_bytes, path)
    name = f"<image {number}>"
    if isinstance(image, np.ndarray) and is_image_array(image):
        return _source_of_pixels(name, array_as_rgb(image, order), order)
    if isinstance(image, Image.Image):
        try:
            return _source_of_pixels(name, to_rgb(image), "rgb")
        except OSError:  # a PIL image's file is decoded only now, and may be damaged
            return ImageSource(name, read=bytes)  # no bytes, which will be reported as unreadable
    content = image.read() if hasattr(image, "read") else image
    if not isinstance(content, bytes | bytearray | memoryview):
        raise _unsupported_image_error(content, number)
    data = bytes(content)
    may_be_video = not isinstance(content, StillBytes)
    return ImageSource(name, read=partial(bytes, data), content=data if may_be_video else None)


def _source_of_pixels(name: str, rgb: np.ndarray, given_order: ChannelOrder) -> ImageSource:
    return ImageSource(name, partial(encode_image, rgb), pixels=rgb, order=given_order)


def image_sources(images: object, order: ChannelOrder = "rgb") -> Iterator[ImageSource]:
    """Returns a lazy iterator over the images of a folder tree, an iterable or a table.

    ``images`` is whatever the user passed, and should be an ``ImagesLike``. A folder is listed at
    once, and not lazily. Its videos are included, and warnings are logged about skipped files.
    ``order`` is the order of the channels of any arrays.

    Raises:
        UserError: If a folder holds no images, or a table has no column ``image``.
    """
    inputs = image_column(images)
    if isinstance(inputs, str | os.PathLike):
        folder = Path(inputs).expanduser()
        if os.path.isdir(folder):  # which takes any text, even an image in base64
            return _folder_sources(folder)
    if _is_one_image(inputs):
        inputs = [inputs]
    return (image_source(image, number, order) for number, image in enumerate(inputs))


def _folder_sources(folder: Path) -> Iterator[ImageSource]:
    """Returns the images and videos below a folder, each named by its path from that folder."""
    listing = list_folder(folder, videos=True)
    log_notes(listing.notes)
    paths = ((name, file_path(folder, name)) for name in listing.images)
    return (ImageSource(name, path.read_bytes, path) for name, path in paths)


def _is_one_image(value: object) -> bool:
    """Returns whether a value is one image, and not a collection of images.

    Being iterable does not tell them apart: a path, bytes, a file and an array are iterable too.
    """
    if isinstance(value, str | bytes | bytearray | memoryview) or hasattr(value, "read"):
        return True
    if isinstance(value, np.ndarray):
        return value.ndim < 4
    if is_camera_reading(value):
        return True
    return not isinstance(value, Iterable)


def image_column(images: Any) -> Any:
    """Returns a table's column of images. Most other inputs are returned unchanged.

    A DataFrame or a dictionary gives its column ``image``. A NumPy array of paths becomes a list,
    so that it is not mistaken for one image's pixels.
    """
    if hasattr(images, "columns"):  # a DataFrame, recognised without importing pandas
        if "image" not in images.columns:
            raise UserError(
                "A table needs a column 'image', with a path or an image in each row. "
                f"This one has: {first_few(images.columns, 8) or 'no columns'}.\n"
                "Rename the column that holds the images, or pass that column alone."
            )
        return images["image"]
    if isinstance(images, Mapping) and "image" in images:
        return image_column(images["image"])
    is_vector = isinstance(images, np.ndarray) and images.ndim == 1
    if is_vector and images.dtype.kind in PATH_DTYPE_KINDS:
        return images.tolist()
    return images


def log_notes(notes: Iterable[str]) -> None:
    """Logs each sentence as a warning of the logger ``fiqa_lab``."""
    for note in notes:
        logging.getLogger("fiqa_lab").warning(note)


def _unsupported_image_error(image: object, number: int) -> UserError:
    """Returns the error for an image of a type that is not supported.

    Arrays of floats or with channels first are among those, because they would otherwise just get
    the status ``no_face``, with no hint of the cause.
    """
    if image is None:
        return UserError(
            f"Image {number} is None, which is what OpenCV gives for a file or a camera that it "
            "cannot read."
        )
    if is_camera_reading(image):
        return UserError(
            f"Image {number} is the pair that OpenCV's VideoCapture.read() returns. Pass only its "
            'second item, the frame, with order="bgr".'
        )
    layout = f"{getattr(image, 'dtype', '')} {tuple(getattr(image, 'shape', ()))}"
    return UserError(
        f"Image {number} is a {type(image).__name__} ({layout.strip()}). Pass a path, bytes, a "
        "binary file, a PIL image, or a NumPy uint8 array with shape (height, width, 3)."
    )


def is_camera_reading(value: object) -> TypeGuard[tuple[bool, Any]]:
    """Returns whether a value is a pair (success, frame), as ``cv2.VideoCapture.read`` returns."""
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], bool | np.bool_)
