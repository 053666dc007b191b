"""SCRFD (Guo et al., 2022), decoded as insightface does."""

from itertools import product
from typing import Any

import numpy as np

from fiqa_lab.core.detection.one_stage import OneStage, cell_corners, planes
from fiqa_lab.core.graph import ArrayNetwork

CANVAS, TILE_MARGIN = 640, 80
STRIDES = {9: (8, 16, 32), 15: (8, 16, 32, 64, 128)}  # by the number of outputs


class SCRFD(OneStage):
    """Its outputs are scores, distances to the box's sides and landmarks, each for every stride.

    Args:
        tiled: For an export that takes 640 pixels and no other size.
    """

    kind, overlap, end_pixel = "scrfd", 0.4, 1
    sure, firm = 0.8, 0.6
    canvas = CANVAS

    def __init__(
        self, network: ArrayNetwork, threshold: float, max_side: int = CANVAS, tiled: bool = False
    ) -> None:
        super().__init__(network, threshold, max_side)
        self.tiled = tiled

    def parts(self) -> tuple[dict[str, ArrayNetwork], dict[str, Any]]:
        networks, settings = super().parts()
        return networks, settings | {"tiled": self.tiled}

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        if not self.tiled:
            return self._decoded(planes(image), device)
        step, found, size = CANVAS - 2 * TILE_MARGIN, [], np.array(image.shape[1::-1])
        for x, y in product(*(range(0, max(1, side - 2 * TILE_MARGIN), step) for side in size)):
            faces = self._decoded(planes(image[y : y + CANVAS, x : x + CANVAS], CANVAS), device)
            # A face near an inner edge may be cut, and the next tile has it whole.
            centre, corner = (faces[:, :2] + faces[:, 2:4]) / 2, np.array([x, y])
            early = (centre < TILE_MARGIN - 8) & (corner > 0)
            late = (centre > CANVAS - TILE_MARGIN + 8) & (corner + CANVAS < size)
            found.append(faces[~(early | late).any(1)] + [x, y, x, y, 0, *[x, y] * 5])
        return np.concatenate(found)

    def _decoded(self, x: np.ndarray, device: str) -> np.ndarray:
        outputs = self.network((x - 127.5) / 128, device)
        strides, found = STRIDES[len(outputs)], []
        for level, stride in enumerate(strides):
            scores, sides, points = (
                o.reshape(-1, o.shape[-1]) for o in outputs[level :: len(strides)]
            )
            anchors = np.flatnonzero(scores >= self.threshold)
            per_cell = 2 if len(strides) == 3 else 1
            corner = stride * cell_corners(anchors // per_cell, -(-x.shape[3] // stride))
            boxes = np.tile(corner, 2) + stride * sides[anchors] * [-1, -1, 1, 1]
            landmarks = np.tile(corner, 5) + stride * points[anchors]
            found.append(np.hstack([boxes, scores[anchors], landmarks]))
        return np.concatenate(found)
