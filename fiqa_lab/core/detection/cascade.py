"""MTCNN's cascade (Zhang et al., 2016), with facenet-pytorch's conventions for boxes.

Each of three networks rates the last one's boxes and corrects them. The candidates of a batch
are rows of one array: the box, a confidence, the image's number, and the network's other outputs.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fiqa_lab.core.detection.areas import Areas
from fiqa_lab.core.detection.detector import without_overlaps

CELL, STRIDE, PYRAMID = 12, 2, 0.709
BOX, SCORE, IMAGE, OFFSETS, POINTS = slice(4), 4, 5, slice(6, 10), slice(10, 20)

#: The three networks, each from RGB in 0..255 to confidence, offsets and landmarks in one output.
Stages = Sequence[Callable[[np.ndarray], Sequence[np.ndarray]]]


class Cascade:
    """One search of a batch of images, which rates ``at_once`` candidates at a time."""

    def __init__(self, areas: Areas, stages: Stages, at_once: int) -> None:
        self.count, self.height, self.width = areas.count, areas.height, areas.width
        self.areas, self.at_once = areas, at_once
        self.networks = dict(zip((CELL, 24, 48), stages, strict=True))  # by their inputs' side

    def faces(self, min_face: int, threshold: float) -> list[np.ndarray]:
        found = self._run(min_face)
        found = found[found[:, SCORE] >= threshold]
        rows = np.delete(found, np.r_[IMAGE, OFFSETS], 1)
        return [rows[found[:, IMAGE] == number] for number in range(self.count)]

    def _run(self, min_face: int) -> np.ndarray:
        scale, levels = CELL / min_face, []
        while min(self.height, self.width) * scale >= CELL:
            levels.append(_suppressed(self._propose(scale), 0.5))
            scale *= PYRAMID
        found = _squared(_corrected(_suppressed(np.concatenate(levels), 0.7), extra=0))
        found = _squared(_corrected(_suppressed(self._rate(found, 24), 0.7), extra=1))
        found = self._rate(found, 48)
        # Landmarks are shares of the box before its correction: five x, then five y.
        corner, sides = found[:, None, :2], found[:, None, 2:4] - found[:, None, :2] + 1
        points = sides * found[:, POINTS].reshape(-1, 2, 5).swapaxes(1, 2) + corner - 1
        found[:, POINTS] = points.reshape(-1, 10)
        return _without_nested(_corrected(found, extra=1), 0.7)

    def _propose(self, scale: float) -> np.ndarray:
        size = int(self.height * scale + 1), int(self.width * scale + 1)
        (cells,) = self.networks[CELL](self.areas.whole(*size))
        image, y, x = np.nonzero(cells[:, 0] >= 0.6)
        corners = (STRIDE * np.column_stack([x, y, x, y]) + [1, 1, CELL, CELL]).astype("f4")
        return _candidates(np.floor(corners / scale), image, cells[image, :, y, x])

    def _rate(self, found: np.ndarray, side: int) -> np.ndarray:
        """Boxes count from 1. One that crosses the border is cut there, and stretched."""
        cut = (found[:, BOX].astype(int) - [1, 1, 0, 0]).clip(0, [self.width, self.height] * 2)
        inside = (cut[:, 2:] > cut[:, :2]).all(1)
        boxes, image, cut = found[inside, BOX], found[inside, IMAGE].astype(int), cut[inside]
        if not len(cut):
            return np.zeros((0, POINTS.stop), "f4")
        parts = (slice(start, start + self.at_once) for start in range(0, len(cut), self.at_once))
        outputs = [
            self.networks[side](self.areas.boxes(image[part], cut[part], side))[0] for part in parts
        ]
        found = _candidates(boxes, image, np.concatenate(outputs))
        return found[found[:, SCORE] > 0.7]


def _candidates(boxes: np.ndarray, image: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.column_stack([boxes, outputs[:, 0], image, outputs[:, 1:]]).astype("f4")


def _corrected(found: np.ndarray, extra: int) -> np.ndarray:
    """Offsets are shares of the box's sides, which the later stages count ``extra`` longer."""
    found[:, BOX] += found[:, OFFSETS] * np.tile(found[:, 2:4] - found[:, :2] + extra, 2)
    return found


def _squared(found: np.ndarray) -> np.ndarray:
    sides = found[:, 2:4] - found[:, :2]
    longer = sides.max(1, keepdims=True)
    found[:, :2] = found[:, :2] + sides / 2 - longer / 2
    found[:, 2:4] = found[:, :2] + longer
    return found


def _suppressed(found: np.ndarray, overlap: float) -> np.ndarray:
    """Image by image, without the boxes whose IoU with a surer one exceeds ``overlap``."""
    kept = [found[:0]]
    for image in sorted(set(found[:, IMAGE].tolist())):
        own = found[found[:, IMAGE] == image]
        kept.append(own[without_overlaps(own[:, BOX], own[:, SCORE], overlap)])
    return np.concatenate(kept)


def _without_nested(found: np.ndarray, overlap: float) -> np.ndarray:
    """The same, with the overlap as a share of the smaller box."""
    left, kept = found[np.argsort(found[:, SCORE], kind="stable")[::-1]], [found[:0]]
    while len(left):
        low, high = left[:, :2], left[:, 2:4] + 1
        common = (np.minimum(high, high[0]) - np.maximum(low, low[0])).clip(0).prod(1)
        area = (high - low).prod(1)
        apart = (common <= overlap * np.minimum(area, area[0])) | (left[:, IMAGE] != left[0, IMAGE])
        kept.append(left[:1])
        left = left[1:][apart[1:]]
    return np.concatenate(kept)
