"""Converts between sRGB values and *linear light*, which is proportional to the amount of light.

Exposure, shadows and the colour of a lamp each multiply linear light, and not sRGB values.
"""

import numpy as np


def to_linear(values: np.ndarray) -> np.ndarray:
    """Returns the linear light that sRGB values stand for, both from 0 to 1.

    Example:
        >>> to_linear(np.array([0.0, 0.5, 1.0])).round(3).tolist()
        [0.0, 0.214, 1.0]
    """
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def to_srgb(light: np.ndarray) -> np.ndarray:
    """Returns the sRGB values of linear light, both from 0 to 1. It undoes ``to_linear``."""
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
