"""Detections that may be faces, and how much each one stands out in its photograph.

A face detector finds only upright faces of middling size. So the module ``search`` runs it on
several resized *copies* of one photograph. A copy may show only a part of the photograph, and may
be rotated by some *quarter turns* (steps of 90 degrees anticlockwise). Whatever the detector
reports in any copy is a *candidate*. A doubtful candidate is checked in a *close-up*: a further
copy that shows only the candidate and its surroundings.

A detection is a row of 15 numbers, in the photograph's pixels: a box (x1, y1, x2, y2), the
detector's confidence, and x and y of five landmarks (the eyes, the nose and the mouth's corners).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.detection.inputs import DetectorInput

#: A face's *centrality* is 1 at the photograph's centre, and falls off as a Gaussian. This is the
#: Gaussian's standard deviation, as a share of the photograph's width or height.
CENTRE_SPREAD = 0.22
#: Two boxes are on the same spot if this share of the smaller one lies inside the larger one.
SAME_SPOT_OVERLAP = 0.5


def prominence(faces: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns how much each face stands out: its size x its confidence x its centrality.

    Args:
        faces: The detections, ``[N, 15]``.
        shape: The photograph's height and width, and perhaps its channels.

    Returns:
        ``[N]``, in pixels. For a face in the very centre with confidence 1, it is simply the size:
        the square root of the box's area.
    """
    size = np.sqrt(np.abs((faces[:, 2:4] - faces[:, :2]).prod(1)))
    offset_from_centre = (faces[:, :2] + faces[:, 2:4]) / 2 / shape[1::-1] - 0.5
    centrality = np.exp(-(offset_from_centre**2).sum(1) / (2 * CENTRE_SPREAD**2))
    return size * faces[:, 4] * centrality


@dataclass(eq=False)
class Candidate:
    """One detection that may be a face, with what is known about it so far.

    Attributes:
        row: The detection, ``[15]``.
        seen_in: The resized or rotated copy of the photograph in which the detector found it.
        prominence: How much it stands out; see the function ``prominence``.
        close_ups: The detector's confidence in each close-up of it, by the close-up's rotation in
            quarter turns. ``{0: 0.4, 2: 0.98}`` means that it looks far more like a face after a
            half turn. The module ``search`` fills this in, so as to run no close-up twice.
    """

    row: np.ndarray
    seen_in: DetectorInput
    prominence: float
    close_ups: dict[int, float] = field(default_factory=dict)

    @property
    def confidence(self) -> float:
        """Returns the detector's confidence, from 0 to 1."""
        return float(self.row[4])

    @cached_property
    def box(self) -> list[float]:
        """Returns x1, y1, x2 and y2 as plain numbers, which are quicker to compare than arrays."""
        return self.row[:4].tolist()

    @property
    def centre(self) -> np.ndarray:
        """Returns the x and y of the box's centre."""
        return (self.row[:2] + self.row[2:4]) / 2

    @cached_property
    def size(self) -> float:
        """Returns the square root of the box's area, in the photograph's pixels."""
        left, top, right, bottom = self.box
        return math.sqrt(abs((right - left) * (bottom - top)))

    @cached_property
    def is_upright(self) -> bool:
        """Returns whether the face stood upright in the (perhaps rotated) copy that showed it.

        The landmarks show how many quarter turns of the photograph would make the face upright.
        This checks whether the copy was rotated by just that many.
        """
        return Face(self.row).quarter_turns == self.seen_in.quarter_turns

    def overlaps(self, other: "Candidate") -> bool:
        """Returns whether the two boxes are on the same spot, and so can be only one face."""
        left, top, right, bottom = self.box
        other_left, other_top, other_right, other_bottom = other.box
        if right < other_left or other_right < left or bottom < other_top or other_bottom < top:
            return False
        shared_width = min(right, other_right) - max(left, other_left)
        shared_height = min(bottom, other_bottom) - max(top, other_top)
        shared_area = max(0, shared_width) * max(0, shared_height)
        smaller_area = max(1, min(self.size, other.size) ** 2)
        return shared_area / smaller_area >= SAME_SPOT_OVERLAP


def ranked_candidates(rows: np.ndarray, seen_in: DetectorInput) -> list[Candidate]:
    """Returns the detections of one copy, ``[N, 15]``, as candidates, the most prominent first."""
    if not len(rows):
        return []
    prominences = prominence(rows, seen_in.photo.shape)
    order = np.argsort(-prominences, kind="stable")
    return [Candidate(rows[i], seen_in, prominences[i]) for i in order]


def by_prominence(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Returns the candidates sorted, the most prominent first."""
    return sorted(candidates, key=lambda candidate: -candidate.prominence)
