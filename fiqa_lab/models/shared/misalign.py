"""Crops of one face that differ only in their geometry."""

from dataclasses import replace

import cv2
import numpy as np

from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.warp import warp
from fiqa_lab.models.examples import Crops


def jittered(
    crops: Crops, row: int, size: int, rng: np.random.Generator, amount: float, boxed: bool = False
) -> np.ndarray:
    """The aligned crop, or the detector's box, perhaps mirrored and slightly moved.

    At ``amount`` 1, the deviations are 5% of the side, 6 degrees and 7% in scale.
    """
    aligner = replace(crops.aligner, box=rng.uniform(0.95, 1.3)) if boxed else crops.aligner
    centre, (dx, dy, turn, zoom) = (size - 1) / 2, amount * rng.standard_normal(4)
    move = cv2.getRotationMatrix2D((centre, centre), 6 * turn, np.exp(0.07 * zoom))
    move[:, 2] += 0.05 * size * np.array([dx, dy])
    if rng.random() < 0.5:
        move[0] = [0, 0, size - 1] - move[0]
    matrix = move @ np.vstack([aligner.matrix(Face(crops.faces[row]), size), [0, 0, 1]])
    return warp(crops.photo(row), matrix, size)
