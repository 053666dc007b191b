"""Converts stored pixel values to sRGB, the colour space that the networks expect.

A file states its colour space as an *ICC profile*, as two *CICP codes* (numbers that ITU-T H.273
gives to primaries and to transfer curves), or as a gamma with chromaticities. Each function here
turns one such statement into a ``Conversion``. It returns ``None`` if the statement means sRGB or
is broken, and the pixels are then used as they are.

Most colour spaces are a curve for each channel followed by a matrix. OpenCV applies those, since it
takes 16-bit values and is several times as fast as LittleCMS, Pillow's colour engine. LittleCMS
applies the profiles that are made of tables, such as those of CMYK.
"""

import io
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import product

import cv2
import numpy as np
from PIL import Image, ImageCms

from fiqa_lab.core.media import srgb
from fiqa_lab.core.media.bit_depth import WHITE_16_BIT, as_bytes
from fiqa_lab.core.media.hdr import HDR_TRANSFERS, tone_mapped

#: Takes stored values, ``[H, W, channels]`` of ``uint8`` or ``uint16``, and returns sRGB bytes,
#: ``[H, W, 3]``. There are four channels for a CMYK profile, and three for any other.
Conversion = Callable[[np.ndarray], np.ndarray]
#: Maps stored values to linear light, both from 0 to 1.
Curve = Callable[[np.ndarray], np.ndarray]
#: The x and y of white, red, green and blue, in the order of PNG's chunk ``cHRM``.
Chromaticities = Sequence[float]

D65 = (0.3127, 0.3290)
SRGB_PRIMARIES = (*D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
ADOBE_RGB_PRIMARIES = (*D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
ADOBE_RGB_GAMMA = 563 / 256
#: The chromaticities that each CICP code of primaries stands for. Any other code is taken as sRGB.
CICP_PRIMARIES = {
    4: (0.310, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),  # NTSC of 1953
    5: (*D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),  # BT.601, 625 lines
    6: (*D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),  # BT.601, 525 lines
    9: (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # DCI-P3
    12: (*D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # Display P3
}
#: The gamma that each CICP code of a transfer curve stands for. Any other code gets sRGB's curve,
#: which is also how browsers show the curves of television, such as BT.709.
CICP_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
UNSPECIFIED = 2  # the CICP code that names nothing
#: Video's *narrow range* has its black and white at these shares of the largest value.
NARROW_RANGE = (16 / 255, 235 / 255)
#: The white in which ICC profiles state their colours, as X, Y and Z.
D50_WHITE = np.array([0.9642, 1, 0.8249])
#: Maps XYZ to the cone responses in which colours are adapted from one white to another.
BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
#: An image is converted in strips of about this many pixels, which fit in the processor's cache.
STRIP_PIXELS = 2**16
#: How many conversions of each kind are kept for the next file.
KEPT_CONVERSIONS = 16
#: The many makers of sRGB profiles round differently. A colour space counts as sRGB if it moves no
#: grey, and no mixture of ``PROBE_LEVELS``, by more than ``SRGB_TOLERANCE`` levels of 255.
PROBE_LEVELS = (64, 128, 192, 255)
SRGB_TOLERANCE = 1
#: A colour space is broken if its greys span fewer levels of 255 than this.
MIN_GREY_SPAN = 128
#: How many parameters each type of an ICC profile's parametric curves has.
CURVE_PARAMETER_COUNTS = (1, 3, 4, 5, 7)


class MatrixConversion:
    """A ``Conversion`` that applies a curve to each channel, and then mixes the channels.

    Colours that sRGB cannot show are clipped, as in a viewer.

    Args:
        curves: The curves of red, green and blue.
        to_xyz: The matrix, ``[3, 3]``, from linear light to XYZ under ``D50_WHITE``.
    """

    def __init__(self, curves: Sequence[Curve], to_xyz: np.ndarray) -> None:
        self._to_linear = cache(partial(_linear_table, curves))
        self._matrix = _to_srgb(to_xyz)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Returns sRGB bytes, ``[H, W, 3]``, for ``uint8`` or ``uint16`` values of that shape."""
        to_linear = self._to_linear(np.iinfo(values.dtype).max)
        pixels = np.empty(values.shape, np.uint8)
        rows = max(1, STRIP_PIXELS // values.shape[1])
        for top in range(0, len(values), rows):
            light = cv2.transform(cv2.LUT(values[top : top + rows], to_linear), self._matrix)
            cv2.LUT(light, _srgb_table(), dst=pixels[top : top + rows])
        return pixels


def _linear_table(curves: Sequence[Curve], white: int) -> np.ndarray:
    """Returns OpenCV's look-up table from each value up to ``white`` to 16-bit linear light."""
    light = np.stack([curve(np.linspace(0, 1, white + 1)) for curve in curves], axis=-1)
    light = (light - light[0]) / (1 - light[0])  # a viewer shows the darkest value as black
    table = (light.clip(0, 1) * WHITE_16_BIT).round().astype(np.uint16)
    has_one_curve = (table == table[:, :1]).all()  # which OpenCV looks up faster
    return table[:, 0].copy() if has_one_curve else table[None]


@cache
def _srgb_table() -> np.ndarray:
    """Returns the sRGB byte for each 16-bit value of linear light."""
    boundaries = srgb.to_linear((np.arange(255) + 0.5) / 255) * WHITE_16_BIT
    return np.searchsorted(boundaries, np.arange(WHITE_16_BIT + 1)).astype(np.uint8)


def _gamma_curve(gamma: float | None) -> Curve:
    """Returns the curve that raises values to the power ``gamma``, or sRGB's for ``None``."""
    return srgb.to_linear if gamma is None else lambda values: values**gamma


def _to_xyz(chromaticities: Chromaticities) -> np.ndarray:
    """Returns the matrix, ``[3, 3]``, from linear RGB to XYZ under ``D50_WHITE``."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    colours = np.array([x, y, 1 - x - y])
    white = colours[:, 0] / y[0]
    primaries = colours[:, 1:] * np.linalg.solve(colours[:, 1:], white)  # they add up to white
    cone_gains = np.diag((BRADFORD @ D50_WHITE) / (BRADFORD @ white))
    return np.linalg.solve(BRADFORD, cone_gains @ BRADFORD @ primaries)


def _to_srgb(to_xyz: np.ndarray) -> np.ndarray:
    """Returns the matrix that leads to linear sRGB, in place of one that leads to XYZ."""
    return np.linalg.solve(_to_xyz(SRGB_PRIMARIES), to_xyz)


def _unless_srgb_or_broken(make: Callable[[], Conversion], channels: int = 3) -> Conversion | None:
    """Makes a conversion and tries it. Returns ``None`` if it changes nothing, or is broken."""
    greys = np.arange(256).repeat(channels).reshape(-1, channels)
    probe = np.vstack([greys, *product(PROBE_LEVELS, repeat=channels)]).astype(np.uint8)[None]
    try:
        with np.errstate(all="raise", under="ignore"):
            conversion = make()
            converted = conversion(probe).astype(int)
    except (ImageCms.PyCMSError, OSError, ValueError, LookupError, ArithmeticError, struct.error):
        return None
    is_broken = np.ptp(converted[0, : len(greys)], axis=0).min() < MIN_GREY_SPAN
    is_srgb = channels == 3 and np.abs(converted - probe).max() <= SRGB_TOLERANCE
    return None if is_broken or is_srgb else conversion


@lru_cache(KEPT_CONVERSIONS)
def from_gamma(gamma: float | None, chromaticities: Chromaticities) -> Conversion | None:
    """Returns the conversion from these primaries, with light as the values to the power ``gamma``.

    A ``gamma`` of ``None`` stands for sRGB's curve.
    """
    curves = [_gamma_curve(gamma)] * 3
    return _unless_srgb_or_broken(lambda: MatrixConversion(curves, _to_xyz(chromaticities)))


@lru_cache(KEPT_CONVERSIONS)
def from_cicp(primaries: int, transfer: int, full_range: bool = True) -> Conversion | None:
    """Returns the conversion from the colour space that two CICP codes name.

    Args:
        primaries: The code of the primaries, such as 12 for Display P3.
        transfer: The code of the transfer curve, such as 13 for sRGB's. HDR is tone-mapped.
        full_range: Whether black and white are the least and the largest value. Otherwise they are
            at ``NARROW_RANGE``.
    """
    if not full_range:
        return partial(_from_narrow_range, from_cicp(primaries, transfer) or as_bytes)
    chromaticities = CICP_PRIMARIES.get(primaries, SRGB_PRIMARIES)
    if transfer not in HDR_TRANSFERS:
        return from_gamma(CICP_GAMMAS.get(transfer), chromaticities)
    if primaries == UNSPECIFIED:
        return partial(tone_mapped, transfer=transfer)
    return partial(tone_mapped, transfer=transfer, to_srgb=_to_srgb(_to_xyz(chromaticities)))


def _from_narrow_range(conversion: Conversion, values: np.ndarray) -> np.ndarray:
    """Stretches values from ``NARROW_RANGE`` to the full range, and then converts them."""
    stored = np.linspace(0, 1, np.iinfo(values.dtype).max + 1)
    stretched = np.interp(stored, NARROW_RANGE, (0, WHITE_16_BIT)).round().astype(np.uint16)
    return conversion(cv2.LUT(values, stretched))


def profile_space(profile: bytes) -> bytes:
    """Returns the kind of image that an ICC profile is for, such as ``RGB`` or ``CMYK``."""
    return profile[16:20].strip()


def from_profile(profile: bytes) -> Conversion | None:
    """Returns the conversion from the colour space of an ICC profile for RGB, grey or CMYK."""
    # Some programs stamp each copy with the time, and so with another checksum. Both are blanked,
    # so that all the copies share one conversion.
    return _from_profile(profile[:24] + bytes(12) + profile[36:84] + bytes(16) + profile[100:])


@lru_cache(KEPT_CONVERSIONS)
def _from_profile(profile: bytes) -> Conversion | None:
    with suppress(struct.error, LookupError, ValueError):
        # A profile cannot describe HDR, so it adds the CICP codes to a rendering of its own.
        primaries, transfer = _profile_tags(profile)[b"cicp"][8:10]
        if transfer in HDR_TRANSFERS and profile_space(profile) == b"RGB":
            return from_cicp(primaries, transfer)
    channels = 4 if profile_space(profile) == b"CMYK" else 3
    return _unless_srgb_or_broken(partial(_profile_conversion, profile), channels)


def _profile_conversion(profile: bytes) -> Conversion:
    """Returns an ICC profile's conversion, and raises one of many errors if it is broken."""
    parsed = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    tags = _profile_tags(profile)
    space = profile_space(profile)
    if b"A2B0" in tags or parsed.profile.connection_space != "XYZ ":
        mode = {b"RGB": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}[space]
        # The cache of the last pixel is off, because several threads share the transform.
        transform = ImageCms.buildTransform(
            parsed, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
        return partial(_through_littlecms, transform)
    if space == b"GRAY":
        return MatrixConversion([_profile_curve(tags[b"kTRC"])] * 3, _to_xyz(SRGB_PRIMARIES))
    curves = [_profile_curve(tags[name]) for name in (b"rTRC", b"gTRC", b"bTRC")]
    primaries = [_fixed_point(tags[name][8:], 3) for name in (b"rXYZ", b"gXYZ", b"bXYZ")]
    return MatrixConversion(curves, np.transpose(primaries))


def _through_littlecms(transform: ImageCms.ImageCmsTransform, values: np.ndarray) -> np.ndarray:
    """Applies a transform as a ``Conversion``. Pillow's transforms take only 8 bits a value."""
    height, width = values.shape[:2]
    channels = as_bytes(values)[..., : Image.getmodebands(transform.input_mode)]
    image = Image.frombytes(transform.input_mode, (width, height), channels.tobytes())
    return np.array(transform.apply(image))


def _profile_tags(profile: bytes) -> dict[bytes, memoryview]:
    """Returns the content of each of an ICC profile's tags, by its name."""
    (count,) = struct.unpack_from(">I", profile, 128)
    entries = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * count])
    return {name: memoryview(profile)[start : start + size] for name, start, size in entries}


def _fixed_point(content: memoryview, count: int) -> np.ndarray:
    """Returns the first numbers in a part of an ICC profile, where each has 16 bits of fraction."""
    return np.frombuffer(content, ">i4", count) / 2**16


def _profile_curve(tag: memoryview) -> Curve:
    """Returns the curve in an ICC profile's tag, which holds a gamma, a table or parameters."""
    if tag[:4] == b"para":
        (curve_type,) = struct.unpack_from(">H", tag, 8)
        return _parametric_curve(_fixed_point(tag[12:], CURVE_PARAMETER_COUNTS[curve_type]))
    if tag[:4] != b"curv":
        raise ValueError("The tag holds no curve.")
    (count,) = struct.unpack_from(">I", tag, 8)
    table = np.frombuffer(tag, ">u2", count, offset=12)
    if count < 2:
        return _gamma_curve(table[0] / 256 if count else 1)
    return lambda values: np.interp(values, np.linspace(0, 1, count), table / WHITE_16_BIT)


def _parametric_curve(parameters: np.ndarray) -> Curve:
    """Returns the curve that is ``(a x + b) ** gamma + e`` from ``d`` up, and ``c x + f`` below.

    The parameters are those letters in the order gamma, a, b, c, d, e, f, of which the last may be
    missing. Only with exactly four does the fourth mean something else: an offset of the whole.
    """
    gamma, a, b, c, d, e, f = np.r_[parameters, [1, 1, 0, 0, 0, 0, 0][len(parameters) :]]
    if len(parameters) == 4:
        e = c
    return lambda x: np.where(x >= d, (a * x + b).clip(0) ** gamma + e, c * x + f)
