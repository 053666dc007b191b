"""One look of a detector at a resized, turned or cut copy of a photograph, and the way back."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fiqa_lab.core.detection.face import NO_FACES, XS, YS, turned_rows
from fiqa_lab.core.media.photo import Photo

Find = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


@dataclass(frozen=True)
class DetectorInput:
    """A copy of a photograph.

    Attributes:
        quarters: Turns anticlockwise.
        border: Black pixels on every side.
        canvas: The least side, reached with black below and to the right.
        region: x1, y1, x2, y2 of the part that is copied, if not all.
    """

    photo: Photo
    scale: float
    quarters: int = 0
    border: int = 0
    canvas: int = 0
    region: tuple[int, int, int, int] | None = None

    def copy(self) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Its pixels, and what takes faces from them to the photograph."""
        if min(self.photo.shape[:2]) < 8:  # no room for a face, however long it is
            return np.zeros((0, 0, 3), "u1"), lambda faces: faces
        if self.scale == 1 and not (self.quarters or self.border or self.canvas or self.region):
            return self.photo.pixels, lambda faces: faces[np.isfinite(faces).all(1)].astype("f4")
        pixels = self.photo.at_least(self.scale)
        step = np.divide(self.photo.shape[1::-1], pixels.shape[1::-1])
        corner = np.zeros(2, int)
        if self.region:
            corner, (right, bottom) = (np.reshape(self.region, (2, 2)) / step).astype(int)
            pixels = pixels[corner[1] : bottom, corner[0] : right]
        if not pixels.size:
            return pixels, lambda faces: faces
        extent = step * pixels.shape[1::-1]
        size = np.maximum(1, (extent * self.scale).round()).astype(int)
        if tuple(size) != pixels.shape[1::-1]:
            how = cv2.INTER_AREA if size[0] < pixels.shape[1] else cv2.INTER_LINEAR
            pixels = cv2.resize(pixels, size.tolist(), interpolation=how)
        pixels = np.ascontiguousarray(np.rot90(pixels, self.quarters))
        shape, border = pixels.shape, self.border
        below, beside = (max(border, self.canvas - side) for side in shape[:2])
        if below or beside:
            pixels = cv2.copyMakeBorder(pixels, border, below, border, beside, cv2.BORDER_CONSTANT)

        def back(faces: np.ndarray) -> np.ndarray:
            faces = faces.astype(np.float32)
            faces[:, XS + YS] -= border
            faces = turned_rows(faces, -self.quarters, shape)
            for columns, ratio, start in zip((XS, YS), extent / size, corner * step, strict=True):
                faces[:, columns] = (faces[:, columns] + 0.5) * float(ratio) - 0.5 + float(start)
            return faces[np.isfinite(faces).all(1)]

        return pixels, back


def take(looks: Sequence[DetectorInput], find: Find) -> list[np.ndarray]:
    """The faces that each look shows, in its photograph's pixels. Copies of a size go together."""
    copies, batches = [look.copy() for look in looks], defaultdict(list)
    for number, (pixels, _) in enumerate(copies):
        if min(pixels.shape[:2]) >= 24:
            batches[pixels.shape].append(number)
    found = [NO_FACES] * len(looks)
    for numbers in batches.values():
        for number, faces in zip(numbers, find([copies[n][0] for n in numbers]), strict=True):
            found[number] = copies[number][1](faces)
    return found
