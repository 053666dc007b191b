"""A face that was found, and the photograph that it is in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fiqa_lab.core.media.photo import Photo

ROW = 15  # the numbers of a face: its box, a confidence and five landmarks
XS, YS = [0, 2, 5, 7, 9, 11, 13], [1, 3, 6, 8, 10, 12, 14]
TILT = 60  # degrees; up to here it is the head that leans, and not the photograph
NO_FACES = np.zeros((0, ROW), np.float32)


@dataclass(frozen=True, eq=False)
class Face:
    """A face, in the pixels of its photograph as a viewer shows it. ``row`` is how it is stored."""

    row: np.ndarray

    @property
    def box(self) -> np.ndarray:
        """x1, y1, x2, y2."""
        return self.row[:4]

    @property
    def confidence(self) -> float:
        return float(self.row[4])

    @property
    def landmarks(self) -> np.ndarray:
        """The eyes, the nose and the mouth's corners, [5, 2]. A ready crop has them all at 0."""
        return self.row[5:].reshape(5, 2)

    @property
    def quarters(self) -> int:
        """How many quarter turns anticlockwise stand it upright, by the line from eyes to mouth."""
        eye, other_eye, _, corner, other_corner = self.landmarks.tolist()
        x, y = (corner[k] + other_corner[k] - eye[k] - other_eye[k] for k in (0, 1))
        degrees = math.degrees(math.atan2(-x, y))
        return 0 if abs(degrees) < TILT else round(degrees / 90) % 4


@dataclass(frozen=True)
class FaceInPhoto:
    """Where a crop comes from. A scorer that needs no pixels gets no photograph and no face.

    Attributes:
        digest: Seeds its random numbers. Unlike the crop's pixels, no rounding can change it.
        everyone: All the photograph's faces, where this one was chosen from among them.
    """

    name: str
    digest: bytes
    source: Photo | np.ndarray | None = None
    face: Face | None = None
    everyone: Sequence[Face] = ()

    @property
    def photo(self) -> np.ndarray | None:
        """RGB bytes at full size, which are decoded only if a scorer asks."""
        return None if self.source is None else Photo.of(self.source).pixels


def turned_rows(rows: np.ndarray, quarters: int, shape: Sequence[int]) -> np.ndarray:
    """Where faces lie once their image, of this shape, is turned by ``np.rot90``."""
    height, width = shape[:2]
    for _ in range(quarters % 4):
        before, rows = rows, rows.copy()
        rows[:, XS] = before[:, YS]
        rows[:, [1, 3]] = width - before[:, [2, 0]]  # edges, whereas landmarks are pixels' centres
        rows[:, YS[2:]] = width - 1 - before[:, XS[2:]]
        height, width = width, height
    return rows


def usable_faces(rows: np.ndarray) -> list[Face]:
    """The rows that can be cropped: landmarks on one spot give no warp."""

    def usable(row: list[float]) -> bool:
        spread = len(set(row[5::2])) + len(set(row[6::2])) > 2 or not any(row[5:])
        return math.isfinite(sum(row)) and row[2] > row[0] and row[3] > row[1] and spread

    return [Face(row) for row in rows if usable(row.tolist())]
