"""The affine warp that makes a crop: bilinear, with a black border.

Recognisers were trained without antialiasing, on faces near the crop's size. A far larger face
would alias, so it is sampled several times per pixel and averaged.
"""

import cv2
import numpy as np


def oversampled(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """The matrix to a crop that is k times larger, and k."""
    shrink = 1 / np.sqrt(abs(np.linalg.det(matrix[:, :2])))
    k = 1 if shrink < 2 else min(int(np.ceil(shrink)), 48)
    return matrix * k + [[0, 0, (k - 1) / 2]] * 2, k


def warp(
    image: np.ndarray, matrix: np.ndarray, size: int, border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    """``matrix`` maps the image's pixels to the crop's."""
    matrix, k = oversampled(matrix)
    crop = cv2.warpAffine(image, matrix, (size * k, size * k), borderMode=border)
    return crop if k == 1 else cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)
