"""The YuNet face detector (Wu et al., 2023), decoded as OpenCV's ``FaceDetectorYN`` does.

Three grids cover the image, and a very small network predicts one face for each of their cells. A
grid's *stride* is the side of its cells, in pixels. The results match OpenCV's to within a pixel.

A face is returned as 15 numbers: its box (x1, y1, x2, y2), its confidence, and x and y of five
landmarks (the eyes, the nose and the mouth's corners).
"""

from functools import lru_cache

import numpy as np

from fiqa_lab.core.detection.face import NO_FACES
from fiqa_lab.core.detection.one_stage import OneStageDetector, cell_positions, padded_batch

STRIDES = (8, 16, 32)  # the side of each grid's cells, in pixels


class YuNet(OneStageDetector):
    """Decodes YuNet's twelve outputs into faces.

    The network predicts four things for each cell. Each takes three outputs, one for each grid:

    - Outputs 0 to 2: the probability that the cell shows a face.
    - Outputs 3 to 5: the *objectness*, a second estimate of that probability. The confidence is the
      geometric mean of the two estimates.
    - Outputs 6 to 8: the box, as its centre's shift from the cell's corner and the log of its width
      and height. Shifts and sizes are measured in strides.
    - Outputs 9 to 11: the landmarks' shifts from the cell's corner, in strides.
    """

    kind = "yunet"
    max_overlap = 0.3  # of two boxes that overlap by more, only the more confident is kept
    high_confidence = 0.915  # an upright face with this confidence is accepted at once
    confirming_confidence = 0.82  # any other needs this much when it is detected again, close up

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        """Returns a box, a confidence and five landmarks, ``[N, 15]``, for each likely cell."""
        batch = padded_batch(image[..., ::-1])  # the network takes BGR
        outputs = self.network(batch, device)  # each is [1, cells, values]
        probability = np.concatenate(outputs[:3], 1).ravel()
        objectness = np.concatenate(outputs[3:6], 1).ravel()
        squared_confidence = probability * objectness
        (cells,) = (squared_confidence >= self.threshold**2).nonzero()
        if not len(cells):
            return NO_FACES
        boxes = np.concatenate(outputs[6:9], 1)[0, cells]
        landmark_shifts = np.concatenate(outputs[9:], 1)[0, cells]

        height, width = batch.shape[2:]
        layout = _cell_layout(height, width)[cells]
        corner = layout[:, :2]  # [N, 2]
        stride = layout[:, 2:]  # [N, 1]
        centre = corner + stride * boxes[:, :2]
        half_size = stride * np.exp(boxes[:, 2:]) / 2
        shifts_in_pixels = (stride * landmark_shifts).reshape(-1, 5, 2)
        landmarks = (corner[:, None] + shifts_in_pixels).reshape(-1, 10)
        confidence = np.sqrt(squared_confidence[cells, None])
        return np.concatenate([centre - half_size, centre + half_size, confidence, landmarks], 1)


@lru_cache(maxsize=16)
def _cell_layout(height: int, width: int) -> np.ndarray:
    """Returns each cell's corner (x, y) and stride, ``[N, 3]``, in the order of the outputs."""
    grids = []
    for stride in STRIDES:
        cell_count = height * width // stride**2
        positions = cell_positions(np.arange(cell_count), width // stride)
        # Each cell's (column, row, 1), times the stride, is its (x, y, stride).
        grids.append(stride * np.column_stack([positions, np.ones(len(positions), "f4")]))
    return np.concatenate(grids)
