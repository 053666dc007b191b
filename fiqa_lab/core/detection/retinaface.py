"""The RetinaFace face detector (Deng et al., 2020), as in GitHub's biubug6/Pytorch_Retinaface.

Three grids cover the image, and each cell has two anchors: square boxes of fixed sizes, centred on
the cell. For each anchor the network predicts a confidence, how to move and scale the anchor onto a
face, and five landmarks (the eyes, the nose and the mouth's corners). The results match that
implementation's to within a pixel.

A face is returned as 15 numbers: its box (x1, y1, x2, y2), confidence, and landmarks' x and y.
"""

import math
from collections.abc import Sequence

import numpy as np

from fiqa_lab.core.detection.one_stage import OneStageDetector, cell_positions

#: Maps each grid's stride (the width of its cells) to the widths of its two anchors, in pixels.
ANCHOR_SIDES = {8: (16, 32), 16: (64, 128), 32: (256, 512)}
ANCHORS_PER_CELL = 2
#: The units of the network's predictions. A predicted shift s moves the box by 0.1 * s times the
#: anchor's side. A predicted log size t makes the box's side exp(0.2 * t) times the anchor's.
SHIFT_UNIT = 0.1
LOG_SIZE_UNIT = 0.2
#: Images in one call of the network. A CPU gets few enough to fit in its cache.
CPU_BATCH_SIZE = 4
GPU_BATCH_SIZE = 32


class RetinaFace(OneStageDetector):
    """Decodes RetinaFace's output into faces.

    The output has one row for each anchor, ordered by grid, row, column and anchor size. A row
    holds the confidence, the centre's shift (2), the log size (2) and the landmarks' shifts (10).
    """

    kind = "retinaface"
    max_overlap = 0.4  # Two boxes with a larger intersection over union are one face.
    end_pixel = 1  # For overlaps, the authors take a box's width to be x2 - x1 + 1.
    high_confidence = 0.999  # An upright detection this confident needs no further check.
    confirming_confidence = 0.96  # A doubtful one is accepted if a close-up of it reaches this.

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        """Returns the faces, ``[N, 15]``, in each of several RGB images of one size."""
        batch_size = CPU_BATCH_SIZE if device == "cpu" else GPU_BATCH_SIZE
        faces_by_image = []
        for start in range(0, len(images), batch_size):
            batch = np.stack(list(images[start : start + batch_size])).transpose(0, 3, 1, 2)
            (outputs,) = self.network(batch.astype("f4", order="C"), device)
            for output in outputs:
                candidates = self._decode(output, *batch.shape[2:])
                faces_by_image.append(self.without_duplicates(candidates))
        return faces_by_image

    def _decode(self, output: np.ndarray, height: int, width: int) -> np.ndarray:
        """Returns one image's candidates, ``[N, 15]``: one for each anchor above ``threshold``."""
        candidates = []
        start = 0
        for stride, anchor_sides in ANCHOR_SIDES.items():
            columns = math.ceil(width / stride)
            anchor_count = ANCHORS_PER_CELL * columns * math.ceil(height / stride)
            grid_output = output[start : start + anchor_count]
            start += anchor_count

            anchors = np.flatnonzero(grid_output[:, 0] > self.threshold)
            predicted = grid_output[anchors]
            anchor_centre = stride * (cell_positions(anchors // ANCHORS_PER_CELL, columns) + 0.5)
            anchor_side = np.array(anchor_sides, "f4")[anchors % ANCHORS_PER_CELL, None]
            centre = anchor_centre + SHIFT_UNIT * anchor_side * predicted[:, 1:3]
            size = anchor_side * np.exp(LOG_SIZE_UNIT * predicted[:, 3:5])
            landmarks = np.tile(anchor_centre, 5) + SHIFT_UNIT * anchor_side * predicted[:, 5:]
            candidates.append(
                np.hstack([centre - size / 2, centre + size / 2, predicted[:, :1], landmarks])
            )
        return np.concatenate(candidates)
