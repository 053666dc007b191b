"""Tone-maps pictures of high dynamic range (HDR) to sRGB, as a player does for an ordinary screen.

An HDR picture stores its light through one of the two transfer curves of ITU-R BT.2100: PQ, which
HDR10 uses, or HLG. Its *reference white*, the light of a white shirt or a sheet of paper, is
203 cd/m² (ITU-R BT.2408), and lamps and glints are brighter still. Here, light up to half of that
white is kept as it is, and the rest is compressed just enough to fit the picture's highlights.

FFmpeg's scaler can tone-map too. But it either clips all that is over white, or darkens faces by a
third to leave room for highlights that may not be there, and it takes seconds to start.
"""

from functools import cache

import cv2
import numpy as np

from fiqa_lab.core.media.srgb import to_srgb

#: The codes that files give to the two curves (ITU-T H.273).
PQ = 16
HLG = 18
HDR_TRANSFERS = (PQ, HLG)
REFERENCE_WHITE = 203  # cd/m²
PQ_PEAK = 10_000  # cd/m²
#: HLG stores the scene's light. The standard's reference screen has this peak, in cd/m², and raises
#: the luminance to the power ``HLG_GAMMA``.
HLG_PEAK = 1000
HLG_GAMMA = 1.2
BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
#: Maps linear light from the primaries that nearly all HDR has to those of sRGB (ITU-R BT.2407).
BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
KNEE = 0.5  # light up to this share of the reference white is not compressed
PEAK_QUANTILE = 0.999  # a picture's peak is this quantile of its light; a few glints are clipped
SAMPLES_PER_SIDE = 128  # about this many pixels along each side are read to find the peak
STRIP_PIXELS = 2**15  # a picture is converted in strips this large, which fit the processor's cache
LEVELS = 2**16


def tone_mapped(
    values: np.ndarray, transfer: int, to_srgb: np.ndarray = BT2020_TO_SRGB
) -> np.ndarray:
    """Returns an HDR picture as sRGB bytes, ``[H, W, 3]``.

    Args:
        values: The stored R, G and B in full range, ``[H, W, 3]``, of ``uint16`` or ``uint8``.
        transfer: ``PQ`` or ``HLG``.
        to_srgb: The matrix, ``[3, 3]``, from linear light in the picture's primaries to sRGB's.
    """
    height, width = values.shape[:2]
    sample = values[:: 1 + height // SAMPLES_PER_SIDE, :: 1 + width // SAMPLES_PER_SIDE]
    sampled_light = cv2.transform(_screen_light(sample, transfer), to_srgb)
    peak = max(1, float(np.quantile(sampled_light, PEAK_QUANTILE)))
    to_bytes = _tone_table(peak)
    to_levels = to_srgb * (LEVELS - 1) / peak
    pixels = np.empty(values.shape, np.uint8)
    rows = max(1, STRIP_PIXELS // width)
    for top in range(0, height, rows):
        levels = cv2.transform(_screen_light(values[top : top + rows], transfer), to_levels)
        pixels[top : top + rows] = to_bytes.take(levels.clip(0, LEVELS - 1).astype(np.uint16))
    return pixels


def _screen_light(values: np.ndarray, transfer: int) -> np.ndarray:
    """Returns the linear light that an HDR screen gives for these values, where white is 1."""
    light = _light_table(transfer, np.iinfo(values.dtype).max).take(values)
    if transfer == PQ:
        return light
    luminance = cv2.transform(light, BT2020_LUMINANCE)
    gain = luminance ** (HLG_GAMMA - 1) * (HLG_PEAK / REFERENCE_WHITE)
    return cv2.multiply(light, cv2.merge([gain] * 3))


@cache
def _light_table(transfer: int, largest_value: int) -> np.ndarray:
    """Returns the light of each stored value, by the formulas and constants of BT.2100.

    For PQ that is the screen's light, where white is 1. For HLG it is the scene's, from 0 to 1.
    """
    e = np.linspace(0, 1, largest_value + 1)
    if transfer == PQ:
        root = e ** (1 / 78.84375)
        share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578)
        return (share * PQ_PEAK / REFERENCE_WHITE).astype(np.float32)
    upper_half = (np.exp((e - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(e <= 0.5, e**2 / 3, upper_half).astype(np.float32)


def _tone_table(peak: float) -> np.ndarray:
    """Returns the sRGB byte for each of ``LEVELS`` even steps of light from 0 to ``peak``.

    Above the knee, a Möbius curve leaves with slope 1, and reaches white at the peak.
    """
    light = np.linspace(0, peak, LEVELS, dtype=np.float32)
    excess = (light - KNEE).clip(0)
    bend = 1 / (1 - KNEE) - 1 / (peak - KNEE)
    shown = light.clip(0, KNEE) + excess / (1 + bend * excess)
    return (255 * to_srgb(shown)).round().astype(np.uint8)
