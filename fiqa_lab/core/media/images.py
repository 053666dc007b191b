"""Decodes image files into RGB arrays. All photographs enter the package through this module.

Every image comes out as a viewer shows it: turned by its EXIF orientation, with 8 bits a channel,
and with any transparency laid over white. An RGB array is ``[H, W, 3]``, of ``uint8``. A ``Photo``
holds such an array, but can put off decoding a large JPEG at full size until that is needed.
"""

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

from fiqa_lab.core.media.photo import OVERVIEW_SIDE, REDUCTIONS, Photo

#: An image with more pixels is not decoded, unless the caller sets another limit.
MAX_PIXELS = 120_000_000
#: Code that loads photographs in batches ends a batch once it holds more pixels than this, so that
#: large photographs fit in memory.
BATCH_PIXELS = 40_000_000
#: The formats that are read, by Pillow's names.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
#: The EXIF orientations that swap an image's width and height.
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
WHITE_16_BIT = 65535
#: Some cameras store 10 to 14 bits in a 16-bit file, which then looks nearly black. We call such a
#: file *underfilled*, and warn of it. A 16-bit file counts as one if, once it is converted to
#: 8 bits, its brightest value is at most this.
UNDERFILLED_MAX_LEVEL = 64

pillow_heif.register_heif_opener()


class BadImage(Exception):
    """Raised for an image or a video that cannot be used.

    Its message is the status to report: ``unreadable``, ``too_large`` or ``truncated``.
    """


def failure_status(error: BadImage | OSError) -> str:
    """Returns the status of an image whose reading or decoding raised ``error``."""
    return str(error) if isinstance(error, BadImage) else "unreadable"


def open_photo(data: bytes, max_pixels: int = MAX_PIXELS) -> Photo:
    """Returns a ``Photo`` from the contents of an image file.

    A large JPEG is decoded only at a reduced size for now, which is enough to reveal a damaged
    file. Any other image is decoded in full.

    Raises:
        BadImage: If the image is unreadable, or has more than ``max_pixels`` pixels.
    """
    with _errors_as_bad_image():
        image = _open_header(data, max_pixels)
        # A JPEG is large if half its size is still enough for the overview, the reduced copy in
        # which faces are sought. MPO is a JPEG file that holds further pictures after the first.
        is_large_jpeg = image.format in ("JPEG", "MPO") and max(image.size) >= 2 * OVERVIEW_SIDE
        if not is_large_jpeg:
            # Pillow gives some 16-bit files an 8-bit mode. The file's own mode, such as "RGB;16B",
            # then shows only in ``tile``, which holds Pillow's instructions for decoding it.
            has_16_bits = ";16" in f"{image.mode} {getattr(image, 'tile', '')}"
            pixels = to_rgb(image)
            underfilled = has_16_bits and 0 < pixels.max() <= UNDERFILLED_MAX_LEVEL
            return Photo.of(pixels, underfilled)
        width, height = image.size
        if image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS_ORIENTATIONS:
            width, height = height, width
        # The sides can be divided by up to 8, but neither may become less than one pixel.
        max_reduction = min(max(REDUCTIONS), width, height)
        photo = Photo(height, width, partial(_reduced_jpeg, data), max_reduction)
        photo.overview()  # a damaged file fails here, rather than in a later step
        return photo


def decode_image(data: bytes) -> np.ndarray:
    """Returns a full-size RGB array, ``[H, W, 3]``, from the contents of an image file.

    Raises:
        BadImage: If the image is unreadable, or has more than ``MAX_PIXELS`` pixels.
    """
    with _errors_as_bad_image():
        return to_rgb(_open_header(data, MAX_PIXELS))


def _open_header(data: bytes, max_pixels: int) -> Image.Image:
    """Opens an image without decoding its pixels, and refuses it if it has too many."""
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > max_pixels:
        raise Image.DecompressionBombError
    return image


@contextmanager
def _errors_as_bad_image() -> Iterator[None]:
    """Turns any error in its block into a ``BadImage`` with the fitting status."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise BadImage("too_large") from error
    except Exception as error:  # each decoder has its own ways to fail
        raise BadImage("unreadable") from error


def _reduced_jpeg(data: bytes, reduction: int) -> np.ndarray:
    """Decodes a JPEG with its sides divided by ``reduction``, which is 1, 2, 4 or 8."""
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    image.draft(None, (image.width // reduction, image.height // reduction))
    return to_rgb(image)


def to_rgb(image: Image.Image) -> np.ndarray:
    """Returns a PIL image of any mode as an RGB array, ``[H, W, 3]``, as a viewer shows it."""
    image.load()  # a PNG may have its EXIF tags after its pixels
    # exif_transpose would copy even an upright image.
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    # These modes hold 16- or 32-bit integers (I) or floats (F). convert() would clip them at 255.
    if image.mode.startswith("I") or image.mode == "F":
        image = _scaled_to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _scaled_to_8_bits(image: Image.Image) -> Image.Image:
    """Converts a 16- or 32-bit grey image to 8 bits, scaling it so that its white becomes 255."""
    values = np.asarray(image, dtype=np.float32)
    white = WHITE_16_BIT
    if not image.mode.startswith("I;16"):
        # 32-bit modes do not say which value is white. It is taken to be the first of 1, 255 and
        # 65535 that no pixel exceeds, or else 65535.
        if values.max() <= 1:
            white = 1
        elif values.max() <= 255:
            white = 255
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def encode_image(pixels: np.ndarray) -> bytes:
    """Encodes an RGB array losslessly, for code that expects the contents of an image file."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PPM")
    return file.getvalue()


def file_path(root: Path, name: str) -> Path:
    r"""Returns the real path of an image, from its folder and its name in a table of images.

    In such names, a byte that is not valid UTF-8 is written as an escape, as in ``caf\xe9.jpg``.
    This turns each escape back into its byte.
    """
    escaped_byte = r"\\x([89a-f][0-9a-f])"
    return root / re.sub(escaped_byte, lambda match: os.fsdecode(bytes.fromhex(match[1])), name)


def read_file(root: Path, name: str) -> bytes:
    """Returns the bytes of the file that ``file_path`` finds for these arguments."""
    return file_path(root, name).read_bytes()


def is_image(path: Path) -> bool:
    """Returns whether a file has the header of one of ``FORMATS``, even if too large to decode."""
    try:
        with _errors_as_bad_image(), Image.open(path, formats=FORMATS):
            return True
    except BadImage as error:
        return str(error) == "too_large"
