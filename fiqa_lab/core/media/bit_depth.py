"""Reads the values of images that have more than 8 bits for each.

Pillow keeps all the bits of a grey image, but only the upper 8 of a colour image. That is enough
for sRGB. In linear light or in HDR it would leave bands in the shadows, so the remaining bits are
then fetched with a second decoder.
"""

from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from fiqa_lab.core.media import heif

WHITE_16_BIT = 65535
#: Two decoders agree on a value if they differ by at most this many levels of 255.
MAX_DECODER_DIFFERENCE = 2
#: A TIFF with this photometric interpretation stores white as 0.
WHITE_IS_ZERO = 0
#: A TIFF with this planar configuration stores each colour apart.
SEPARATE_PLANES = 2


def as_bytes(values: np.ndarray) -> np.ndarray:
    """Returns ``uint8`` values as they are, and ``uint16`` ones scaled to that type."""
    if values.dtype == np.uint8:
        return values
    return cv2.convertScaleAbs(values, alpha=255 / WHITE_16_BIT)


def is_deep_grey(image: Image.Image) -> bool:
    """Returns whether an image is grey, in 16- or 32-bit integers or in floats."""
    return image.mode.startswith("I") or image.mode == "F"


def tiff_bits(image: Image.Image, default: int) -> int:
    """Returns how many bits a TIFF has for each value, or ``default`` for any other image."""
    return max(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [default]))


def correct_planes(image: Image.Image) -> None:
    """Makes Pillow read 16 bits a value from an uncompressed TIFF that stores each colour apart.

    By itself it takes such *planes* to have 8 bits, and gives noise. It has no way to read 16-bit
    planes of CMYK, so loading those then fails.
    """
    if not isinstance(image, TiffImageFile) or tiff_bits(image, default=8) != 16:
        return
    layout = ";16B" if image.tag_v2.prefix == b"MM" else ";16L"
    # A tile is Pillow's instruction for decoding a part. Its first argument names what that holds.
    for number, tile in enumerate(image.tile):
        if tile.codec_name == "raw" and isinstance(tile.args, tuple):
            content, *others = tile.args
            if content in tuple("RGBACMYK"):
                image.tile[number] = tile._replace(args=(content + layout, *others))


def grey_in_16_bits(image: Image.Image) -> np.ndarray:
    """Returns a 16- or 32-bit grey image as ``uint16``, scaled so that its white is 65535."""
    values = np.asarray(image, dtype=np.float32)
    white = WHITE_16_BIT
    if image.mode.startswith("I;16"):
        white = 2 ** tiff_bits(image, default=16) - 1
        tiff_tags = getattr(image, "tag_v2", {})
        if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:
            values = white - values
    # 32-bit modes do not say which value is white. It is taken to be the first of 1, 255 and
    # 65535 that no pixel exceeds, or else 65535.
    elif values.max() <= 1:
        white = 1
    elif values.max() <= 255:
        white = 255
    return (values * (WHITE_16_BIT / white)).round().clip(0, WHITE_16_BIT).astype(np.uint16)


def with_all_bits(
    values: np.ndarray, image: Image.Image, header: dict[str, Any], data: bytes
) -> np.ndarray:
    """Returns Pillow's RGB bytes as ``uint16`` with all their bits, if the file has more than 8.

    Any other values come back unchanged. Where the second decoder disagrees with Pillow, Pillow's
    value stays, since a caller may have edited the image.

    Args:
        values: The values that Pillow gives for the image, ``[H, W, channels]``.
        image: The image.
        header: What ``headers.skipped_by_pillow`` finds in its file.
        data: The contents of its file, or nothing if they are unknown.
    """
    bits = (image.info | header).get("bit_depth") or tiff_bits(image, default=8)
    if bits <= 8 or values.dtype != np.uint8:
        return values
    try:
        deep = _decoded_in_16_bits(image, bits, data)
    except Exception:  # each decoder has its own ways to fail
        return values
    if deep.shape != values.shape:
        return values
    disagrees = cv2.absdiff(as_bytes(deep), values) > MAX_DECODER_DIFFERENCE
    deep[disagrees] = values[disagrees] * np.uint16(WHITE_16_BIT // 255)
    return deep


def _decoded_in_16_bits(image: Image.Image, bits: int, data: bytes) -> np.ndarray:
    """Decodes an image's file anew, as RGB of ``uint16``, turned just as Pillow leaves it."""
    if image.format == "HEIF":
        return heif.decoded_in_16_bits(data, image.tell())
    if image.tell():
        raise ValueError("OpenCV decodes only the first frame.")
    layout = getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration)
    if image.mode == "CMYK" or layout == SEPARATE_PLANES:
        raise ValueError("OpenCV prints errors for CMYK, and misreads planes.")
    stored = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    # OpenCV does not scale up the values of 10 or 12 bits.
    scale = WHITE_16_BIT / (2**bits - 1)
    return cv2.multiply(cv2.cvtColor(stored, cv2.COLOR_BGR2RGB), (scale,) * 4, dtype=cv2.CV_16U)
