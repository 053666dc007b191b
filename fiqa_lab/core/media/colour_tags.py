"""Finds the colour space that an image file states, for ``colour`` to convert from."""

from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fiqa_lab.core.media import colour
from fiqa_lab.core.media.colour import Conversion

#: Programs write a gamma of 1/2.2 into a PNG to mean sRGB. Viewers take this range of it so.
PNG_GAMMAS_OF_SRGB = (0.44, 0.47)
#: The EXIF colour space "uncalibrated" and the index with which a camera marks Adobe RGB.
EXIF_UNCALIBRATED = 0xFFFF
EXIF_ADOBE_RGB = "R03"


def conversion_of(
    image: Image.Image, header: dict[str, Any], exif: Image.Exif
) -> Conversion | None:
    """Returns the conversion of an image's values to sRGB, or ``None`` if they need none.

    Of several statements in one file, the one that its format ranks highest is used.

    Args:
        image: The image.
        header: What ``headers.skipped_by_pillow`` finds in its file.
        exif: Its EXIF tags.
    """
    stated = image.info | header
    if "cicp" in stated:
        return colour.from_cicp(*stated["cicp"])
    profile = stated.get("icc_profile")
    if isinstance(profile, bytes) and _suits(profile, image):
        return colour.from_profile(profile)
    if image.mode == "CMYK" or "srgb" in stated:
        return None
    if "nclx_profile" in stated:  # The decoder has brought the values to full range.
        codes = stated["nclx_profile"]
        return colour.from_cicp(codes["color_primaries"], codes["transfer_characteristics"])
    if "gamma" in stated or "chromaticity" in stated:
        primaries = tuple(stated.get("chromaticity", colour.SRGB_PRIMARIES))
        return colour.from_gamma(_png_gamma(stated.get("gamma")), primaries)
    if _is_marked_adobe_rgb(exif):
        return colour.from_gamma(colour.ADOBE_RGB_GAMMA, colour.ADOBE_RGB_PRIMARIES)
    return None


def _suits(profile: bytes, image: Image.Image) -> bool:
    """Returns whether an ICC profile is for this kind of image. Viewers ignore one that is not."""
    space = colour.profile_space(profile)
    if image.mode == "CMYK":
        return space == b"CMYK"
    if space == b"GRAY" and Image.getmodebase(image.mode) != "L":
        pixels = np.asarray(image.convert("RGB"))  # WebP, for one, stores grey in three channels
        return bool((pixels == pixels[..., :1]).all())
    return space in (b"RGB", b"GRAY")


def _png_gamma(stored: float | None) -> float | None:
    """Returns the power from a PNG's values to light, or ``None`` if it has sRGB's curve."""
    low, high = PNG_GAMMAS_OF_SRGB
    return None if not stored or low <= stored <= high else 1 / stored


def _is_marked_adobe_rgb(exif: Image.Exif) -> bool:
    """Returns whether EXIF tags say Adobe RGB, for which most cameras embed no profile."""
    with suppress(Exception):  # damaged tags fail in many ways
        if exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == EXIF_UNCALIBRATED:
            index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
            return index == EXIF_ADOBE_RGB
    return False
