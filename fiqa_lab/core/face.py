"""A face that was found, and the photograph that it is in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ROW = 15  # the numbers of a face: its box, a confidence and five landmarks


@dataclass(frozen=True, eq=False)
class Face:
    """A face, in the pixels of its upright photograph. ``row`` is how it is stored."""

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


@dataclass(frozen=True)
class Shot:
    """Where a crop comes from. A scorer that needs no pixels gets no photograph and no face.

    Attributes:
        digest: Seeds its random numbers. Unlike the crop's pixels, no rounding can change it.
        everyone: All the photograph's faces, where this one was chosen from among them.
    """

    name: str
    digest: bytes
    photo: np.ndarray | None = None
    face: Face | None = None
    everyone: Sequence[Face] = ()


def usable_faces(rows: np.ndarray) -> list[Face]:
    """The rows that can be cropped: landmarks on one spot give no warp."""
    spread = np.ptp(rows[:, 5:].reshape(-1, 5, 2), axis=1).sum(1) > 0
    boxed = (rows[:, 2:4] > rows[:, :2]).all(1)
    usable = np.isfinite(rows).all(1) & boxed & (spread | ~rows[:, 5:].any(1))
    return [Face(row) for row in rows[usable]]
