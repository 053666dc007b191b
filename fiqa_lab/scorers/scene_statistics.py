"""The natural-scene statistics that BRISQUE and NIQE share, in double precision.

Samples lie on the last two axes, so a whole batch or all blocks of an image are fitted at once.
"""

import cv2
import numpy as np
from scipy.ndimage import correlate1d
from scipy.special import gamma

SHAPES = np.arange(200, 10001) / 1000
RATIOS = gamma(2 / SHAPES) ** 2 / (gamma(1 / SHAPES) * gamma(3 / SHAPES))  # rises with the shape
# The fits count signs, which on flat ground rounding alone would decide. The reference ports keep
# this window in single precision, where it sums to 1 + 1.1e-8: flat ground counts as negative.
WINDOW = cv2.getGaussianKernel(7, 7 / 6, cv2.CV_64F) * np.sqrt(1 + 1.1e-8)
BICUBIC = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256


def grey(rgb: np.ndarray) -> np.ndarray:
    return (rgb @ np.array([0.299, 0.587, 0.114])).round()


def halve(image: np.ndarray) -> np.ndarray:
    """MATLAB's antialiased bicubic resize by one half."""
    rows = correlate1d(image, BICUBIC, axis=-2, mode="reflect", origin=-1)[..., ::2, :]
    return correlate1d(rows, BICUBIC, axis=-1, mode="reflect", origin=-1)[..., ::2]


def normalise(image: np.ndarray, border: int) -> tuple[np.ndarray, np.ndarray]:
    """One image's mean-subtracted, contrast-normalised map, and its local contrast."""
    mean, square = (
        cv2.sepFilter2D(x, -1, WINDOW, WINDOW, borderType=border) for x in (image, image**2)
    )
    contrast = np.sqrt(np.abs(square - mean**2))
    return (image - mean) / (contrast + 1), contrast


def _nearest(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The shape whose entry in the rising ``table`` is nearest; NaN stays NaN."""
    index = np.searchsorted((table[1:] + table[:-1]) / 2, values)
    return np.where(np.isfinite(values), SHAPES[index], np.nan)


def fit_symmetric(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and variance of a generalised Gaussian."""
    variance = (x**2).mean((-2, -1))
    with np.errstate(all="ignore"):
        return _nearest(-1 / RATIOS, -variance / np.abs(x).mean((-2, -1)) ** 2), variance


def fit_asymmetric(x: np.ndarray) -> tuple[np.ndarray, ...]:
    """Shape, mean, left and right deviation, and the factor that turns those into scales."""
    x = x.reshape(*x.shape[:-2], -1)
    below, above = np.minimum(x, 0), np.maximum(x, 0)
    energy = [np.einsum("...i,...i->...", side, side) for side in (below, above)]
    with np.errstate(all="ignore"):
        left, right = (np.sqrt(e / n.sum(-1)) for e, n in zip(energy, (x < 0, x > 0), strict=True))
        g = left / right
        ratio = (above.sum(-1) - below.sum(-1)) ** 2 / (sum(energy) * x.shape[-1])
        shape = _nearest(RATIOS, ratio * (g**3 + 1) * (g + 1) / (g**2 + 1) ** 2)
    to_scale = np.sqrt(gamma(1 / shape) / gamma(3 / shape))
    mean = (right - left) * to_scale * gamma(2 / shape) / gamma(1 / shape)
    return shape, mean, left, right, to_scale


def neighbour_products(x: np.ndarray, shift: tuple[int, int]) -> np.ndarray:
    return x * np.roll(x, shift, (-2, -1))
