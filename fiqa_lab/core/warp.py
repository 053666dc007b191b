"""The affine warp that cuts a square crop out of an image, with bilinear interpolation.

A face of about the crop's size is warped directly, without smoothing, because that is how the
training crops of face recognition networks were made. For a far larger face, a direct warp would
skip most pixels and give jagged edges (aliasing). Such a face is therefore *oversampled*: it is
warped to a crop several times too large, which is then shrunk by averaging blocks of pixels.
"""

import cv2
import numpy as np

#: A face that the warp shrinks by less than this factor is not oversampled.
MIN_OVERSAMPLED_SHRINK = 2
#: The most samples for each of the crop's pixels, along one side.
MAX_OVERSAMPLING = 48


def oversampled_matrix(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns the affine map from the image to the oversampled crop, and the oversampling factor.

    The factor is the oversampled crop's side divided by the final crop's side. The argument
    ``matrix``, ``[2, 3]``, maps the image to the final crop. If it shrinks the face 3.5 times, for
    instance, the factor is 4. If it shrinks the face less than 2 times, the factor is 1.
    """
    shrink = 1 / np.sqrt(abs(np.linalg.det(matrix[:, :2])))
    factor = 1 if shrink < MIN_OVERSAMPLED_SHRINK else min(int(np.ceil(shrink)), MAX_OVERSAMPLING)
    # With a factor of 4, pixel 0 of the final crop is the mean of the oversampled pixels 0 to 3,
    # whose centre is at 1.5. So every coordinate is multiplied by 4, and then shifted by 1.5.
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
