"""RetinaFace (Deng et al., 2020), with biubug6's anchors."""

from collections.abc import Sequence

import numpy as np

from fiqa_lab.core.detection.one_stage import OneStage, cell_corners

ANCHORS = {8: (16, 32), 16: (64, 128), 32: (256, 512)}


class RetinaFace(OneStage):
    """Its output has a row for each anchor, by level, row, column and size."""

    kind, overlap, end_pixel = "retinaface", 0.4, 1
    sure, firm = 0.999, 0.96

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        step, found = 4 if device == "cpu" else 32, []  # few enough for a processor's cache
        for start in range(0, len(images), step):
            x = np.stack(list(images[start : start + step])).transpose(0, 3, 1, 2)
            (output,) = self.network(x.astype("f4", order="C"), device)
            found += [self.distinct(self._decoded(rows, *x.shape[2:])) for rows in output]
        return found

    def _decoded(self, rows: np.ndarray, height: int, width: int) -> np.ndarray:
        found = []
        for stride, sides in ANCHORS.items():
            columns = -(-width // stride)
            level, rows = np.split(rows, [2 * columns * -(-height // stride)])
            anchors = np.flatnonzero(level[:, 0] > self.threshold)
            origin = stride * (cell_corners(anchors // 2, columns) + 0.5)
            likely, side = level[anchors], np.array(sides, "f4")[anchors % 2, None]
            centre, size = origin + 0.1 * side * likely[:, 1:3], side * np.exp(0.2 * likely[:, 3:5])
            landmarks = np.tile(origin, 5) + 0.1 * side * likely[:, 5:]
            found.append(
                np.hstack([centre - size / 2, centre + size / 2, likely[:, :1], landmarks])
            )
        return np.concatenate(found)
