"""The one image loader."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps

from fiqa_lab.core.media.photo import OVERVIEW, Photo

MAX_PIXELS = 120_000_000
BATCH_PIXELS = 40_000_000  # closes a batch early, so that large photographs fit in memory
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")

pillow_heif.register_heif_opener()


class BadImage(Exception):
    """Its argument is the image's status."""


def open_photo(data: bytes, max_pixels: int = MAX_PIXELS) -> Photo:
    """An encoded image, decoded far enough to know that it is whole."""
    with _with_status():
        image = _opened(data, max_pixels)
        if image.format not in ("JPEG", "MPO") or max(image.size) < 2 * OVERVIEW:
            deep = ";16" in f"{image.mode} {getattr(image, 'tile', '')}"
            pixels = to_rgb(image)
            return Photo.of(pixels, underfilled=deep and 0 < pixels.max() <= 64)
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        height, width = image.size if sideways else image.size[::-1]
        photo = Photo(height, width, partial(_reduced_jpeg, data), min(8, *image.size))
        photo.overview()
        return photo


def decode(data: bytes) -> np.ndarray:
    """An encoded image as upright RGB bytes, [H, W, 3]."""
    with _with_status():
        return to_rgb(_opened(data, MAX_PIXELS))


def _opened(data: bytes, max_pixels: int) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > max_pixels:
        raise Image.DecompressionBombError
    return image


@contextmanager
def _with_status() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise BadImage("too_large") from error
    except Exception as error:  # each decoder has its own ways to fail
        raise BadImage("unreadable") from error


def _reduced_jpeg(data: bytes, reduction: int) -> np.ndarray:
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    image.draft(None, (image.width // reduction, image.height // reduction))
    return to_rgb(image)


def to_rgb(image: Image.Image) -> np.ndarray:
    image.load()  # a PNG may have its tags last
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # it copies even an upright one
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these to white
        values = np.asarray(image, dtype=np.float32)
        # Only 16-bit modes say where white is; otherwise it is the first usual level that fits.
        white = next((level for level in (1, 255) if values.max() <= level), 65535)
        white = 65535 if image.mode.startswith("I;16") else white
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def encode(pixels: np.ndarray) -> bytes:
    """Lossless bytes for an image that exists only in memory."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PPM")
    return file.getvalue()


def file_path(root: Path, name: str) -> Path:
    real = re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: os.fsdecode(bytes.fromhex(byte[1])), name)
    return root / real


def read_file(root: Path, name: str) -> bytes:
    return file_path(root, name).read_bytes()


def is_image(path: Path) -> bool:
    """Whether a file begins as an image that can be read."""
    try:
        with _with_status(), Image.open(path, formats=FORMATS):
            return True
    except BadImage as error:
        return str(error) == "too_large"
