"""The YuNet face detector (Wu et al., 2023), decoded as OpenCV's ``FaceDetectorYN`` does.

Three grids cover the image, and a very small network predicts one face for each of their cells. A
grid's *stride* is the side of its cells, in pixels. The results match OpenCV's to within a pixel.

A face is returned as 15 numbers: its box (x1, y1, x2, y2), its confidence, and x and y of five
landmarks (the eyes, the nose and the mouth's corners).
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fiqa_lab.core.detection.detector import NetworksAndSettings
from fiqa_lab.core.detection.face import NO_FACES, X_COLUMNS
from fiqa_lab.core.detection.one_stage import OneStageDetector, cell_positions, padded_batch
from fiqa_lab.core.graph import ArrayNetwork

STRIDES = (8, 16, 32)  # the side of each grid's cells, in pixels
HINT_CONFIDENCE = 0.15  # the confidence threshold of a scan
# A scan cuts a large image into overlapping strips, which fit into a CPU's cache.
MAX_UNCUT_PIXELS = 400_000
STRIP_WIDTH = 352  # pixels
STRIP_OVERLAP = 40  # pixels
STRIP_MARGIN = 16  # pixels; a face that is centred this near a strip's inner edge is dropped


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
    glance_side = 128
    scan_zoom = 2 / 3
    scans_are_quicker = False
    hint_confidence = 0.45
    understates_roll = True

    def __init__(
        self, network: ArrayNetwork, threshold: float, max_side: int = 640, quick: bool = False
    ) -> None:
        super().__init__(network, threshold, max_side)
        self.quick = quick

    def networks_and_settings(self) -> NetworksAndSettings:
        """Returns the constructor's arguments: the network, and the other settings."""
        networks, settings = super().networks_and_settings()
        return networks, settings | {"quick": self.quick}

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        """Returns a box, a confidence and five landmarks, ``[N, 15]``, for each likely cell."""
        return self._cells_above(self.threshold, image, device)

    def scan(
        self, images: Sequence[np.ndarray], device: str, min_face: float | None = None
    ) -> list[np.ndarray]:
        """Returns even the faintest detections, ``[N, 15]``, in each image, whatever their size."""
        return [self.without_duplicates(self._hints(image, device)) for image in images]

    def _hints(self, image: np.ndarray, device: str) -> np.ndarray:
        """Decodes the faint cells of an image too, in upright strips if the image is large."""
        height, width = image.shape[:2]
        if height * width <= MAX_UNCUT_PIXELS:
            return self._cells_above(HINT_CONFIDENCE, image, device)
        hints = []
        for left in range(0, max(1, width - STRIP_OVERLAP), STRIP_WIDTH - STRIP_OVERLAP):
            rows = self._cells_above(HINT_CONFIDENCE, image[:, left : left + STRIP_WIDTH], device)
            # A face that a strip's edge cuts is left to the neighbouring strip.
            centre = (rows[:, 0] + rows[:, 2]) / 2
            is_cut_left = (centre < STRIP_MARGIN) & (left > 0)
            is_cut_right = (centre > STRIP_WIDTH - STRIP_MARGIN) & (left + STRIP_WIDTH < width)
            rows = rows[~(is_cut_left | is_cut_right)]
            rows[:, X_COLUMNS] += left
            hints.append(rows)
        return np.concatenate(hints)

    def _cells_above(self, threshold: float, image: np.ndarray, device: str) -> np.ndarray:
        """Runs the network, and decodes each cell whose confidence reaches the threshold."""
        batch = padded_batch(image[..., ::-1])  # the network takes BGR
        outputs = self.network(batch, device)  # each is [1, cells, values]
        probability = np.concatenate(outputs[:3], 1).ravel()
        objectness = np.concatenate(outputs[3:6], 1).ravel()
        squared_confidence = probability * objectness
        (cells,) = (squared_confidence >= threshold**2).nonzero()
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
