"""The affine warp that cuts a square crop out of an image, with bilinear interpolation.

Face recognisers were trained on crops that were made without antialiasing, from faces of about the
crop's size, so such faces are warped in the same way. A far larger face would alias. It is
therefore oversampled: warped to a crop several times too large, which is then averaged down.
"""

import cv2
import numpy as np

#: A face that the warp shrinks by less than this factor is not oversampled.
MIN_OVERSAMPLED_SHRINK = 2
#: The most samples for each of the crop's pixels, along one side.
MAX_OVERSAMPLING = 48


def oversampled_matrix(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns the matrix to the oversampled crop, and by what factor that crop's side is larger.

    ``matrix``, ``[2, 3]``, maps the image to the final crop. If it shrinks the face 3.5 times, for
    instance, the factor is 4. If it shrinks the face less than 2 times, the factor is 1.
    """
    shrink = 1 / np.sqrt(abs(np.linalg.det(matrix[:, :2])))
    factor = 1 if shrink < MIN_OVERSAMPLED_SHRINK else min(int(np.ceil(shrink)), MAX_OVERSAMPLING)
    # The shift centres each block of samples on the pixel that it will become.
    shift = (factor - 1) / 2
    return matrix * factor + [[0, 0, shift], [0, 0, shift]], factor


def warp(
    image: np.ndarray, matrix: np.ndarray, size: int, border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    """Returns a square crop of an image, ``[size, size, 3]``.

    Args:
        image: ``[H, W, 3]``.
        matrix: The affine map, ``[2, 3]``, from the image's pixels to the crop's.
        size: The crop's side, in pixels.
        border: OpenCV's mode for what lies outside the image. By default that is black.
    """
    matrix, factor = oversampled_matrix(matrix)
    crop = cv2.warpAffine(image, matrix, (size * factor, size * factor), borderMode=border)
    return crop if factor == 1 else cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)
