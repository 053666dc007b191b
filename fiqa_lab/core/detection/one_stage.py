"""What the detectors of a single network share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiqa_lab.core.detection.detector import Detector, without_overlaps
from fiqa_lab.core.graph import ArrayNetwork


class OneStage(Detector):
    """One network rates every cell of a grid, and the likely cells are decoded."""

    overlap: float  # the IoU above which two boxes are one face
    end_pixel = 0  # some published suppressions count both end pixels of a side

    def __init__(self, network: ArrayNetwork, threshold: float, max_side: int = 640) -> None:
        super().__init__(threshold, max_side)
        self.network = network

    def parts(self) -> tuple[dict[str, ArrayNetwork], dict[str, Any]]:
        return {"network": self.network}, {"threshold": self.threshold, "max_side": self.max_side}

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        """A face's row for each cell above the threshold."""
        raise NotImplementedError

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        return [self.distinct(self.candidates(image, device)) for image in images]

    def distinct(self, faces: np.ndarray) -> np.ndarray:
        boxes = faces[:, :4] + [0, 0, self.end_pixel, self.end_pixel]
        return faces[without_overlaps(boxes, faces[:, 4], self.overlap)]


def planes(image: np.ndarray, least: int = 0) -> np.ndarray:
    """[1, 3, H, W] floats, black below and to the right up to multiples of 32."""
    height, width = (max(least, -(-side // 32) * 32) for side in image.shape[:2])
    x = np.zeros((1, 3, height, width), "f4")
    x[0, :, : image.shape[0], : image.shape[1]] = image.transpose(2, 0, 1)
    return x


def cell_corners(cells: np.ndarray, columns: int) -> np.ndarray:
    """The column and the row of cells that are numbered row by row."""
    return np.column_stack([cells % columns, cells // columns]).astype("f4")
