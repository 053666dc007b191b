"""What all detectors share: sizing, second tries, and the choice among several faces.

Inside a detector, each face is one ``Face.row``. ``device`` is a name that PyTorch knows.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from fiqa_lab.core.face import ROW, Face, usable_faces
from fiqa_lab.errors import UserError

XS, YS = [0, 2, 5, 7, 9, 11, 13], [1, 3, 6, 8, 10, 12, 14]
NO_FACES = np.zeros((0, ROW), np.float32)
SMALL_FACE = 80  # pixels; below this, a shrunk photograph gives coarse landmarks


def without_overlaps(boxes: np.ndarray, scores: np.ndarray, overlap: float) -> np.ndarray:
    """The rows of the boxes whose IoU with each surer one is at most ``overlap``, surest first."""
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float)
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, scores.astype("f4"), 0, overlap), int)


def by_prominence(faces: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Orders faces by size, confidence and nearness to the centre, so that the subject is first."""
    size = np.sqrt(np.abs((faces[:, 2:4] - faces[:, :2]).prod(1)))
    offset = (faces[:, :2] + faces[:, 2:4]) / 2 / shape[1::-1] - 0.5
    nearness = np.exp(-(offset**2).sum(1) / (2 * 0.22**2))
    return faces[np.argsort(-size * faces[:, 4] * nearness, kind="stable")]


class Detector:
    """Finds faces in photographs of any size. A subclass supplies ``find``.

    Args:
        max_side: Larger photographs are shrunk to this for the first try.
    """

    recipe: dict[str, Any]

    def __init__(self, max_side: int = 640) -> None:
        self.max_side = max_side

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        """The faces in RGB images of one size."""
        raise NotImplementedError

    def __call__(
        self, images: Sequence[np.ndarray], device: str = "cpu", thorough: bool = False
    ) -> list[list[Face]]:
        """Each image's faces, the most prominent first. ``thorough`` looks for small ones first."""
        # The longest side, the most enlargement, and the border to add.
        usual, tight, small = (self.max_side, 1, 0), (128, 4, 64), (3 * self.max_side, 2, 0)
        found = [NO_FACES] * len(images)
        for side, most, border in (small, usual, tight) if thorough else (usual, tight, small):
            rows = [row for row, faces in enumerate(found) if not len(faces)]
            scales = [min(most, side / max(images[row].shape[:2])) for row in rows]
            results = self._scaled([images[row] for row in rows], scales, border, device)
            for row, scale, faces in zip(rows, scales, results, strict=True):
                if scale < 1 and len(faces):
                    faces = np.stack([self._sharpen(images[row], f, scale, device) for f in faces])
                found[row] = by_prominence(faces, images[row].shape)
        return [usable_faces(rows) for rows in found]

    def _scaled(
        self, images: list[np.ndarray], scales: list[float], border: int, device: str
    ) -> list[np.ndarray]:
        """Detects in resized, padded copies, and answers in the originals' coordinates."""
        copies, batches = [], defaultdict(list)
        for row, (image, scale) in enumerate(zip(images, scales, strict=True)):
            size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
            how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
            copy = image if scale == 1 else cv2.resize(image, size, interpolation=how)
            copies.append(cv2.copyMakeBorder(copy, *[border] * 4, cv2.BORDER_CONSTANT))
            batches[copies[-1].shape].append(row)
        found = [NO_FACES] * len(images)
        for shape, rows in batches.items():
            if min(shape[:2]) < 24:
                continue
            for row, faces in zip(rows, self.find([copies[r] for r in rows], device), strict=True):
                faces = faces.astype(np.float32)
                for columns, axis in ((XS, 1), (YS, 0)):
                    ratio = images[row].shape[axis] / (shape[axis] - 2 * border)
                    faces[:, columns] = (faces[:, columns] - border + 0.5) * ratio - 0.5
                found[row] = faces[np.isfinite(faces).all(1)]
        return found

    def _sharpen(
        self, image: np.ndarray, face: np.ndarray, scale: float, device: str
    ) -> np.ndarray:
        """Detects a face again, close up, if shrinking left too few of its pixels."""
        width, centre = face[2] - face[0], (face[:2] + face[2:4]) / 2
        if width * scale >= SMALL_FACE:
            return face
        (left, top), (right, bottom) = (
            (centre + k * width).clip(0).astype(int) for k in (-1.3, 1.3)
        )
        region = image[top:bottom, left:right]
        if not region.size:
            return face
        (again,) = self._scaled([region], [min(1, 100 / float(width))], 0, device)
        again[:, XS] += left
        again[:, YS] += top
        distance = np.abs((again[:, :2] + again[:, 2:4]) / 2 - centre).max(1)
        return again[distance.argmin()] if (distance < width / 3).any() else face


class WholeImage(Detector):
    """For ready crops: the image is the face."""

    def __call__(
        self, images: Sequence[np.ndarray], device: str = "cpu", thorough: bool = False
    ) -> list[list[Face]]:
        return [[Face(np.array([0, 0, *i.shape[1::-1], 1] + [0] * 10, "f4"))] for i in images]


class Given(Detector):
    """For data sets that come with their faces located, which the pipeline then uses."""

    recipe = {"class": "given"}

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        raise UserError("aligner=landmarks needs a data set that lists them. Choose a detector.")
