"""The base class of the face detectors that have a single network, and helpers for them.

Such a network divides the image into a grid of square cells, at each of several cell sizes. For
each cell it predicts a confidence, a box and five landmarks, with positions relative to that cell.
The landmarks are the eyes, the nose and the mouth's corners. *Decoding* turns the predictions into
rows of 15 numbers, in pixels: x1, y1, x2, y2, the confidence, and the landmarks' x and y.
"""

import math
from collections.abc import Sequence

import numpy as np

from fiqa_lab.core.detection.detector import Detector, NetworksAndSettings, non_max_suppression
from fiqa_lab.core.graph import ArrayNetwork

#: In pixels. The sides of a network's input are padded to a multiple of this.
SIDE_MULTIPLE = 32


class OneStageDetector(Detector):
    """A detector whose one network rates every cell of its grids. A subclass decodes the cells.

    Args:
        network: The network, which takes ``[N, 3, H, W]`` floats.
        threshold: The confidence threshold, below which a cell is not decoded.
        max_side: A larger photograph is first shrunk to this many pixels on its longer side.

    Attributes:
        max_overlap: The intersection over union above which two boxes are taken for one face.
        end_pixel: 1 if the detector's authors count the pixel at ``x2`` as part of a box, so that
            its width is ``x2 - x1 + 1``, and otherwise 0. It affects only the boxes' overlaps.
    """

    max_overlap: float
    end_pixel = 0

    def __init__(self, network: ArrayNetwork, threshold: float, max_side: int = 640) -> None:
        super().__init__(threshold, max_side)
        self.network = network

    def networks_and_settings(self) -> NetworksAndSettings:
        """Returns the constructor's arguments, so that the detector can be exported and rebuilt."""
        return {"network": self.network}, {"threshold": self.threshold, "max_side": self.max_side}

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        """Runs the network on one RGB image, and decodes each cell that passes ``threshold``.

        A subclass implements this. Several of the rows, ``[N, 15]``, may show the same face.
        """
        raise NotImplementedError

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        """Returns the faces, ``[N, 15]``, in each of several RGB images."""
        return [self.without_duplicates(self.candidates(image, device)) for image in images]

    def without_duplicates(self, candidates: np.ndarray) -> np.ndarray:
        """Returns the most confident of each cluster of overlapping candidates, ``[N, 15]``."""
        boxes = candidates[:, :4] + [0, 0, self.end_pixel, self.end_pixel]
        return candidates[non_max_suppression(boxes, candidates[:, 4], self.max_overlap)]


def padded_batch(image: np.ndarray, min_side: int = 0) -> np.ndarray:
    """Returns an ``[H, W, 3]`` image as a network's input: floats, ``[1, 3, H', W']``.

    Black is added below and to the right, up to a multiple of 32 and at least ``min_side`` pixels.
    """
    height, width = image.shape[:2]
    padded_height = max(min_side, math.ceil(height / SIDE_MULTIPLE) * SIDE_MULTIPLE)
    padded_width = max(min_side, math.ceil(width / SIDE_MULTIPLE) * SIDE_MULTIPLE)
    batch = np.zeros((1, 3, padded_height, padded_width), "f4")
    batch[0, :, :height, :width] = image.transpose(2, 0, 1)
    return batch


def cell_positions(cells: np.ndarray, columns: int) -> np.ndarray:
    """Returns the column and row, ``[N, 2]``, of cells that are numbered row by row in a grid.

    Example:
        >>> cell_positions(np.array([0, 5]), columns=4).tolist()
        [[0.0, 0.0], [1.0, 1.0]]
    """
    return np.column_stack([cells % columns, cells // columns]).astype("f4")
