"""The natural-scene statistics on which the image quality measures BRISQUE and NIQE both rest.

Take each pixel of a grey image, subtract the local mean, and divide by the local contrast. In an
undamaged photograph, the histogram of these normalised pixels is a bell curve of a typical shape.
Multiplying each normalised pixel by its neighbour gives another histogram with a typical shape.
Damage changes these shapes.

We measure a shape by fitting a generalised Gaussian, ``exp(-|x / scale| ** shape)``. Its ``shape``
is 2 for the normal distribution, and less for a sharper peak. Each shape has its own "moment
ratio", ``mean(|x|)**2 / mean(x**2)``. So a fit computes that ratio for the data, and looks up the
shape with the nearest ratio in a table.

One distribution is fitted to all the values of one image or patch, ``[H, W]``, which we call a
*sample*. So an array ``[N, H, W]`` gives ``N`` fits at once. All is in double precision.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import correlate1d
from scipy.special import gamma

#: The shapes that a fit chooses from: 0.2 to 10, in steps of 0.001.
SHAPES = np.arange(200, 10001) / 1000
#: For each of those shapes, the distribution's ``mean(|x|)**2 / mean(x**2)``. It rises with the
#: shape.
MOMENT_RATIOS = gamma(2 / SHAPES) ** 2 / (gamma(1 / SHAPES) * gamma(3 / SHAPES))
#: One axis of the 7 x 7 Gaussian window with which the local mean and contrast are computed.
#:
#: The window sums to 1 + 1.1e-8 on purpose. In a flat area, a pixel minus its local mean should be
#: 0, but rounding would make it positive or negative by chance. That matters, as ``fit_asymmetric``
#: counts the values of each sign. The excess raises the mean slightly, so that the difference is
#: negative. The implementations whose scores we reproduce have the same excess, because they keep
#: the window in single precision.
WINDOW = cv2.getGaussianKernel(7, 7 / 6, cv2.CV_64F) * np.sqrt(1 + 1.1e-8)
#: The filter with which MATLAB halves an image along one axis (bicubic, with antialiasing).
HALVING_FILTER = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256
#: The share of red, green and blue in a grey level.
GREY_WEIGHTS = np.array([0.299, 0.587, 0.114])


class AsymmetricFit(NamedTuple):
    """A generalised Gaussian with a different spread on each side of zero, for each sample.

    Attributes:
        shape: Its shape, from 0.2 to 10.
        mean: Its mean.
        left_deviation: The root mean square of the sample's negative values.
        right_deviation: The root mean square of the sample's positive values.
        scale_per_deviation: Multiply a side's deviation by this to get that side's ``scale``, as in
            ``exp(-|x / scale| ** shape)``.
    """

    shape: np.ndarray
    mean: np.ndarray
    left_deviation: np.ndarray
    right_deviation: np.ndarray
    scale_per_deviation: np.ndarray


def to_grey(rgb: np.ndarray) -> np.ndarray:
    """Returns the grey levels, rounded to whole numbers, of RGB images in 0..255, ``[..., 3]``."""
    return (rgb @ GREY_WEIGHTS).round()


def halve(images: np.ndarray) -> np.ndarray:
    """Returns grey images, ``[..., H, W]``, at half their size, as MATLAB would resize them."""
    smoothed = correlate1d(images, HALVING_FILTER, axis=-2, mode="reflect", origin=-1)
    half_height = smoothed[..., ::2, :]
    smoothed = correlate1d(half_height, HALVING_FILTER, axis=-1, mode="reflect", origin=-1)
    return smoothed[..., ::2]


def normalise_contrast(image: np.ndarray, border: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the normalised image and the local contrast, each ``[H, W]``.

    The contrast is the standard deviation around each pixel. The normalised image is
    ``(image - local mean) / (contrast + 1)``.

    Args:
        image: Grey levels in 0..255, ``[H, W]``.
        border: How OpenCV is to pad the image, such as ``cv2.BORDER_REPLICATE``.
    """
    mean = cv2.sepFilter2D(image, -1, WINDOW, WINDOW, borderType=border)
    mean_square = cv2.sepFilter2D(image**2, -1, WINDOW, WINDOW, borderType=border)
    contrast = np.sqrt(np.abs(mean_square - mean**2))
    return (image - mean) / (contrast + 1), contrast


def neighbour_products(x: np.ndarray, shift: tuple[int, int]) -> np.ndarray:
    """Returns each pixel times the one ``shift`` rows and columns away. The edges wrap around."""
    return x * np.roll(x, shift, (-2, -1))


def fit_symmetric(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the shape and the variance of a generalised Gaussian about zero, for each sample."""
    variance = (x**2).mean((-2, -1))
    with np.errstate(all="ignore"):
        inverse_ratio = variance / np.abs(x).mean((-2, -1)) ** 2
        # We follow BRISQUE, which finds the nearest shape by 1 / ratio and not by the ratio itself.
        # 1 / ratio falls as the shape grows, but ``_nearest_shape`` needs a rising table. So both
        # the table and the value are negated.
        return _nearest_shape(-1 / MOMENT_RATIOS, -inverse_ratio), variance


def fit_asymmetric(x: np.ndarray) -> AsymmetricFit:
    """Fits a generalised Gaussian with a different spread on each side of zero, to each sample.

    1. The spread of each side is the root mean square of the values on that side.
    2. Unequal spreads distort the moment ratio, so it is corrected by a factor that depends on
       ``g = left / right``. The factor is 1 if the spreads are equal.
    3. The shape is looked up by the corrected ratio, and the mean follows from the shape and the
       spreads.

    A sample without negative values, or without positive values, gives NaN.
    """
    x = x.reshape(*x.shape[:-2], -1)
    negatives = np.minimum(x, 0)
    positives = np.maximum(x, 0)
    left_squares = np.einsum("...i,...i->...", negatives, negatives)  # the sum of their squares
    right_squares = np.einsum("...i,...i->...", positives, positives)
    with np.errstate(all="ignore"):
        left = np.sqrt(left_squares / (x < 0).sum(-1))
        right = np.sqrt(right_squares / (x > 0).sum(-1))
        absolute_sum = positives.sum(-1) - negatives.sum(-1)
        moment_ratio = absolute_sum**2 / ((left_squares + right_squares) * x.shape[-1])
        g = left / right
        corrected_ratio = moment_ratio * (g**3 + 1) * (g + 1) / (g**2 + 1) ** 2
        shape = _nearest_shape(MOMENT_RATIOS, corrected_ratio)
    scale_per_deviation = np.sqrt(gamma(1 / shape) / gamma(3 / shape))
    mean = (right - left) * scale_per_deviation * gamma(2 / shape) / gamma(1 / shape)
    return AsymmetricFit(shape, mean, left, right, scale_per_deviation)


def _nearest_shape(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns, for each value, the shape whose entry in ``table`` is nearest. NaN stays NaN.

    The table has one entry for each of ``SHAPES``, and must rise.
    """
    midpoints = (table[1:] + table[:-1]) / 2
    return np.where(np.isfinite(values), SHAPES[np.searchsorted(midpoints, values)], np.nan)
