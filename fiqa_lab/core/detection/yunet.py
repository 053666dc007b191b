"""YuNet (Wu et al., 2023), decoded as OpenCV's ``FaceDetectorYN`` does."""

from functools import lru_cache

import numpy as np

from fiqa_lab.core.detection.one_stage import OneStage, cell_corners, planes

STRIDES = (8, 16, 32)


class YuNet(OneStage):
    """Its outputs are class, objectness, box and landmarks, each for the three strides."""

    kind, overlap = "yunet", 0.3
    sure, firm = 0.915, 0.82

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        x = planes(image[..., ::-1])
        outputs = [output[0] for output in self.network(x, device)]
        squares = np.concatenate(outputs[:3])[:, 0] * np.concatenate(outputs[3:6])[:, 0]
        cells = np.flatnonzero(squares >= self.threshold**2)
        grid = _grid(*x.shape[2:])[cells]
        corner, stride = grid[:, :2], grid[:, 2:]
        boxes, points = np.concatenate(outputs[6:9])[cells], np.concatenate(outputs[9:])[cells]
        centre, half = corner + stride * boxes[:, :2], stride * np.exp(boxes[:, 2:]) / 2
        landmarks = (corner[:, None] + (stride * points).reshape(-1, 5, 2)).reshape(-1, 10)
        return np.hstack([centre - half, centre + half, np.sqrt(squares[cells, None]), landmarks])


@lru_cache(maxsize=16)
def _grid(height: int, width: int) -> np.ndarray:
    """Each cell's corner and stride, by stride, row and column."""
    levels = []
    for stride in STRIDES:
        corners = cell_corners(np.arange(height * width // stride**2), width // stride)
        levels.append(stride * np.column_stack([corners, np.ones(len(corners), "f4")]))
    return np.concatenate(levels)
