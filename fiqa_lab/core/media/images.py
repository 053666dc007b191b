"""Decodes image files into RGB arrays. All photographs enter the package through this module.

Every image comes out as a viewer shows it: turned by its EXIF orientation, converted from its own
colour space to sRGB, with 8 bits a channel, and with any transparency laid over white. An RGB array
is ``[H, W, 3]``, of ``uint8``. A ``Photo`` holds such an array, but can put off decoding a large
JPEG at full size until that is needed.

``colour_tags`` finds a file's colour space, and ``colour`` converts from it. ``headers`` and
``bit_depth`` fetch what Pillow leaves out: some statements of colour, and the bits beyond 8.
"""

import io
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from fiqa_lab.core import supervision
from fiqa_lab.core.media import bit_depth, heif
from fiqa_lab.core.media.colour import Conversion, MatrixConversion
from fiqa_lab.core.media.colour_tags import conversion_of
from fiqa_lab.core.media.headers import PNG_SIGNATURE, skipped_by_pillow, without_colour_chunks
from fiqa_lab.core.media.photo import OVERVIEW_SIDE, REDUCTIONS, Photo

#: An image with more pixels is not decoded, unless the caller sets another limit.
MAX_PIXELS = 120_000_000
#: Code that loads photographs in batches ends a batch once it holds more pixels than this, so that
#: large photographs fit in memory.
BATCH_PIXELS = 40_000_000
#: The formats that are read, by Pillow's names.
FORMATS = (
    *("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF"),
    *(["HEIF"] if heif.HAS_DECODER else []),
)
#: The EXIF orientations that swap an image's width and height.
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
#: How each EXIF orientation is undone once width and height are in place, as OpenCV's flip codes:
#: 1 mirrors left and right, 0 top and bottom, and -1 both.
FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
#: The formats whose files can hold more than Pillow gives: over 8 bits, or their colour space.
#: A TIFF can too, but Pillow says when it does.
DEEP_FORMATS = ("PNG", "JPEG2000", "AVIF", "HEIF")
#: A large image is copied out of Pillow in strips of this many pixels, to save memory.
STRIP_PIXELS = 1_000_000
#: About how many bytes decoding takes for each pixel: Pillow's 4 and our array's 3, or more in the
#: formats whose decoders have buffers of their own.
DECODING_BYTES = 7
BUFFERED_DECODING_BYTES = {"WEBP": 20, "AVIF": 14, "HEIF": 14, "JPEG2000": 20}
#: A progressive JPEG takes about this many more for each pixel of its full size, however reduced.
PROGRESSIVE_BYTES = 4
#: Some cameras store 10 to 14 bits in a 16-bit file, which then looks nearly black. We call such a
#: file *underfilled*, and warn of it. A 16-bit file counts as one if, once it is converted to
#: 8 bits, its brightest value is at most this.
UNDERFILLED_MAX_LEVEL = 64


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
            has_16_bits |= bit_depth.tiff_bits(image, default=8) == 16
            with _decoding_step(image):
                pixels = to_rgb(image)
                image.close()  # which frees Pillow's copy
            underfilled = has_16_bits and 0 < pixels.max() <= UNDERFILLED_MAX_LEVEL
            return Photo.of(pixels, underfilled)
        width, height = image.size
        exif = _exif(image)
        if exif.get(ExifTags.Base.Orientation) in SIDEWAYS_ORIENTATIONS:
            width, height = height, width
        # The sides can be divided by up to 8, but neither may become less than one pixel.
        max_reduction = min(max(REDUCTIONS), width, height)
        # The Photo converts to sRGB as little as it can, if each pixel can be converted by itself.
        conversion = conversion_of(image, {}, exif)
        deferred = conversion if isinstance(conversion, MatrixConversion) else None
        decode = partial(_reduced_jpeg, data, None if deferred else conversion)
        photo = Photo(height, width, decode, max_reduction, to_srgb=deferred)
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
    missing_decoder = heif.missing_decoder_message(data)
    if missing_decoder:
        logging.getLogger("fiqa_lab").warning(missing_decoder)
        raise BadImage("unreadable")
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except (OSError, ValueError):
        if not data.startswith(PNG_SIGNATURE):
            raise
        # Pillow refuses a PNG for a damaged colour profile, which viewers ignore.
        image = Image.open(io.BytesIO(without_colour_chunks(data)), formats=["PNG"])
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
        if isinstance(error, MemoryError) and supervision.is_supervised():
            raise  # a server must not blame the image for its own want of memory
        raise BadImage("unreadable") from error


def _reduced_jpeg(data: bytes, conversion: Conversion | None, reduction: int) -> np.ndarray:
    """Decodes a JPEG with its sides divided by ``reduction``, which is 1, 2, 4 or 8."""
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    with _decoding_step(image, reduction):
        image.draft(None, (image.width // reduction, image.height // reduction))
        values = _stored_values(image, keep_cmyk=conversion is not None)
        exif = _exif(image)
        image.close()  # which frees Pillow's copy
        return _upright(conversion(values) if conversion else values, exif)


def _decoding_step(image: Image.Image, reduction: int = 1) -> AbstractContextManager[None]:
    """Tells a server how much memory an image takes to decode, with its sides reduced."""
    full_area = image.width * image.height
    area = full_area // reduction**2
    peak_bytes = area * BUFFERED_DECODING_BYTES.get(image.format or "", DECODING_BYTES)
    if image.info.get("progressive"):
        peak_bytes += full_area * PROGRESSIVE_BYTES
    return supervision.step(peak_bytes, kept_bytes=3 * area)


def to_rgb(image: Image.Image) -> np.ndarray:
    """Returns a PIL image of any mode as an RGB array, ``[H, W, 3]``, as a viewer shows it."""
    data = _file_contents(image)
    header = skipped_by_pillow(image.format, data)
    bit_depth.correct_planes(image)
    image.load()  # a PNG may have its EXIF tags after its pixels
    exif = _exif(image)
    conversion = conversion_of(image, header, exif)
    alpha = _alpha(image)
    values = _stored_values(image, keep_cmyk=conversion is not None)
    if conversion:
        pixels = conversion(bit_depth.with_all_bits(values, image, header, data))
    else:
        pixels = bit_depth.as_bytes(values)
    if alpha is not None:
        for rows in _strips(image):
            layer = Image.fromarray(np.dstack([pixels[rows], alpha[rows]]))
            over_white = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer)
            pixels[rows] = over_white.convert("RGB")
    return _upright(pixels, exif)


def _file_contents(image: Image.Image) -> bytes:
    """Returns the bytes of an image's file if that can hold more than Pillow gives, or else none.

    Pillow lets go of a file once it has decoded it. So the bytes are kept on the image, which then
    gives the same pixels every time, and in every frame of an animation.
    """
    is_needed = image.format in DEEP_FORMATS or bit_depth.tiff_bits(image, default=8) > 8
    if is_needed and not hasattr(image, "_file_contents"):
        file = getattr(image, "fp", None)
        data = b""
        with suppress(OSError, ValueError):  # the file may be closed, or gone
            if isinstance(file, io.BytesIO):
                data = file.getvalue()
            elif file:
                position = file.tell()
                file.seek(0)
                data = file.read()
                file.seek(position)
            else:
                data = Path(getattr(image, "filename", "")).read_bytes()
        vars(image)["_file_contents"] = data
    return getattr(image, "_file_contents", b"")


def _exif(image: Image.Image) -> Image.Exif:
    """Returns an image's EXIF tags, or none if they are too damaged to read."""
    try:
        return image.getexif()
    except Exception:  # damaged tags fail in many ways
        return Image.Exif()


def _alpha(image: Image.Image) -> np.ndarray | None:
    """Returns how opaque each pixel is, from 0 to 255, or ``None`` if all of them are opaque."""
    if not image.has_transparency_data:
        return None
    if bit_depth.is_deep_grey(image):  # where one value stands for transparent
        return np.where(np.asarray(image) == image.info["transparency"], 0, 255).astype(np.uint8)
    return _as_array(image, lambda part: part.convert("RGBA").getchannel("A"))


def _stored_values(image: Image.Image, keep_cmyk: bool) -> np.ndarray:
    """Returns Pillow's values as ``[H, W, 3]``, or ``[H, W, 4]`` for CMYK that is to be kept.

    They are ``uint16`` for a grey image of over 8 bits, and ``uint8`` for any other.
    """
    if bit_depth.is_deep_grey(image):  # which convert() would clip at 255
        return cv2.cvtColor(bit_depth.grey_in_16_bits(image), cv2.COLOR_GRAY2RGB)

    def in_wanted_mode(part: Image.Image) -> Image.Image:
        if part.has_transparency_data:
            part = part.convert("RGBA")  # which also divides premultiplied colours by their alpha
        is_ready = part.mode == "RGB" or (keep_cmyk and part.mode == "CMYK")
        return part if is_ready else part.convert("RGB")

    return _as_array(image, in_wanted_mode)


def _as_array(image: Image.Image, convert: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Returns ``np.array(convert(image))``, without the whole copies that that makes on the way."""
    image.load()  # which may change a TIFF's size
    strips = _strips(image)
    if len(strips) == 1:
        return np.array(convert(image))
    one_pixel = np.asarray(convert(image.crop((0, 0, 1, 1))))
    array = np.empty((image.height, image.width, *one_pixel.shape[2:]), one_pixel.dtype)
    for rows in strips:
        array[rows] = convert(image.crop((0, rows.start, image.width, rows.stop)))
    return array


def _strips(image: Image.Image) -> list[slice]:
    """Returns the rows of an image in strips of about ``STRIP_PIXELS`` pixels."""
    rows = max(1, STRIP_PIXELS // max(1, image.width))
    return [slice(top, min(top + rows, image.height)) for top in range(0, image.height, rows)]


def _upright(pixels: np.ndarray, exif: Image.Exif) -> np.ndarray:
    """Returns the pixels turned and mirrored as their EXIF orientation asks. It may change them."""
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    if orientation in SIDEWAYS_ORIENTATIONS:
        pixels = cv2.transpose(pixels)
    if orientation in FLIP_CODES:
        pixels = cv2.flip(pixels, FLIP_CODES[orientation], dst=np.ascontiguousarray(pixels))
    return pixels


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
