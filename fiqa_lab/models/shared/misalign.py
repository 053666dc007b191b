"""Randomly misaligned crops of a face, from which a model learns to ignore how a face was cropped.

An aligned crop is rotated and scaled so that the eyes, nose and mouth lie at fixed places. A box
crop is just the face detector's box.
"""

from dataclasses import replace

import cv2
import numpy as np

from fiqa_lab.core.warp import warp
from fiqa_lab.models.examples import Crops

# The standard deviations of the random movements, at an ``amount`` of 1.
SHIFT_STD = 0.05  # as a share of the crop's side
ROTATION_STD = 6  # degrees
ZOOM_STD = 0.07  # in the logarithm of the scale, so about 7%
BOX_SCALES = (0.95, 1.3)  # the range of a box crop's size, as a multiple of the detector's box


def jittered_crop(
    crops: Crops,
    row: int,
    size: int,
    rng: np.random.Generator,
    amount: float,
    from_box: bool = False,
) -> np.ndarray:
    """Returns a face that is randomly shifted, rotated and zoomed, and half of the time mirrored.

    Args:
        crops: The training faces.
        row: Which of them to crop.
        size: The side of the crop, in pixels.
        rng: The source of the random choices.
        amount: Multiplies the standard deviations of the movements. At 0, the face does not move.
        from_box: Whether to start from a box crop of random size. Otherwise it starts from the
            crop that ``crops.aligner`` makes, which is normally an aligned one.

    Returns:
        RGB bytes, ``[size, size, 3]``.
    """
    return warp(crops.photo(row), jittered_matrix(crops, row, size, rng, amount, from_box), size)


def jittered_matrix(
    crops: Crops, row: int, size: int, rng: np.random.Generator, amount: float, from_box: bool
) -> np.ndarray:
    """Returns the affine map, ``[2, 3]``, from a row's photograph to its ``jittered_crop``."""
    aligner = crops.aligner
    if from_box:  # An aligner with ``box`` set cuts out the detector's box, scaled by that factor.
        aligner = replace(aligner, box=rng.uniform(*BOX_SCALES))
    shift_x, shift_y, rotation, zoom = amount * rng.standard_normal(4)
    centre = (size - 1) / 2
    movement = cv2.getRotationMatrix2D(
        (centre, centre), ROTATION_STD * rotation, np.exp(ZOOM_STD * zoom)
    )
    movement[:, 2] += SHIFT_STD * size * np.array([shift_x, shift_y])
    if rng.random() < 0.5:
        movement[0] = [0, 0, size - 1] - movement[0]  # mirrors: x becomes (size - 1) - x

    # One matrix both crops and moves the face, so that the photograph is resampled only once.
    photo_to_crop = np.vstack([aligner.matrix(crops.face(row), size), [0, 0, 1]])
    return movement @ photo_to_crop
