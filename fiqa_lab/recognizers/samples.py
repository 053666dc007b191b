"""Aligned face crops of ten people, for trying out a recogniser without running a face detector.

The photographs are the portraits that the demo data set reads from other installed packages. To
align a face is to rotate, scale and shift it so that its five landmarks (the eyes, the nose and the
mouth corners) lie as close as possible to standard positions.
"""

import numpy as np

from fiqa_lab.core.aligner import TEMPLATE, similarity_transform
from fiqa_lab.core.warp import warp
from fiqa_lab.data.readers.demo import portraits

#: ``TEMPLATE`` holds the landmarks' standard positions in a square crop of this many pixels a side.
TEMPLATE_SIDE = 112
#: For each portrait, the x and y in pixels of the eyes, the nose and the mouth corners, as the
#: detector RetinaFace found them.
LANDMARKS = (
    (83, 82, 119, 86, 101, 107, 79, 115, 118, 117),
    (82, 87, 121, 85, 103, 104, 84, 123, 119, 122),
    (103, 86, 116, 84, 120, 108, 96, 121, 105, 121),
    (79, 91, 117, 91, 101, 118, 81, 131, 111, 131),
    (77, 81, 115, 92, 88, 116, 68, 118, 107, 128),
    (70, 92, 103, 90, 80, 115, 74, 123, 110, 121),
    (71, 88, 105, 85, 85, 105, 75, 120, 106, 118),
    (68, 102, 96, 90, 82, 119, 90, 132, 114, 122),
    (67, 87, 91, 83, 69, 113, 85, 130, 101, 126),
    (80, 105, 115, 86, 106, 111, 104, 141, 134, 125),
)


def sample_faces(size: int) -> np.ndarray:
    """Returns the ten aligned crops as RGB bytes, ``[10, size, size, 3]``."""
    # ``similarity_transform`` takes each point as a complex number, x + iy.
    landmarks = np.array(LANDMARKS, float).view(complex)  # [10, 5]
    targets = TEMPLATE * size / TEMPLATE_SIDE
    crops = [
        warp(portrait, similarity_transform(points, targets), size)
        for portrait, points in zip(portraits(), landmarks, strict=True)
    ]
    return np.stack(crops)
