"""A detected face, and the photograph that it was found in.

Throughout the package, a detected face is stored as one row of 15 numbers, in pixels:

====== =====================================================================================
0-3    The box: x1, y1, x2, y2.
4      The detector's confidence, from 0 to 1.
5-14   Five landmarks as x, y, x, y...: the two eyes, the nose and the two corners of the mouth.
====== =====================================================================================

A ready crop is an image that was cut to the face before it reached us. No detector runs on it,
so its box is the whole image and its landmarks are all 0.

Positions are those in the photograph as a viewer shows it, so after any EXIF rotation.
"""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fiqa_lab.core.media.arrays import ChannelOrder
from fiqa_lab.core.media.photo import Photo

#: How many numbers a face's row has.
ROW_LENGTH = 15
#: The columns of a row that hold x and y coordinates: two of the box, then five of the landmarks.
X_COLUMNS = [0, 2, 5, 7, 9, 11, 13]
Y_COLUMNS = [1, 3, 6, 8, 10, 12, 14]
#: In degrees. If a face is tilted by less than this, we assume that the head is leaning. Otherwise
#: we assume that the whole photograph is sideways or upside down.
MAX_HEAD_TILT = 60
#: If every face is wanted, a photograph with more detections gets the status ``TOO_MANY_FACES``.
MAX_FACES = 1000
TOO_MANY_FACES = "too_many_faces"
CROWD_ADVICE = (
    f"faces=all scores at most {MAX_FACES:,} faces in an image. Cut a larger crowd into parts, or "
    "leave out faces=all to score its most prominent face."
)
NO_FACES = np.zeros((0, ROW_LENGTH), np.float32)


@dataclass(frozen=True, eq=False)
class Face:
    """A detected face: its row of 15 numbers, with names for the row's parts.

    Attributes:
        row: The box, the confidence and the landmarks, ``[15]``.
    """

    row: np.ndarray

    @property
    def box(self) -> np.ndarray:
        """Returns the box as x1, y1, x2, y2."""
        return self.row[:4]

    @property
    def confidence(self) -> float:
        """Returns the detector's confidence, from 0 to 1."""
        return float(self.row[4])

    @property
    def landmarks(self) -> np.ndarray:
        """Returns x and y of the eyes, the nose and the mouth's corners, ``[5, 2]``."""
        return self.row[5:].reshape(5, 2)

    @property
    def roll(self) -> float:
        """Returns how far the landmarks are turned clockwise from upright, in degrees."""
        eye, other_eye, _, corner, other_corner = (complex(*xy) for xy in self.landmarks.tolist())
        down = (corner + other_corner - eye - other_eye) / 2
        # Turning the head to the side tilts the line of the eyes too. But it also shortens that
        # line, which then counts for less in this sum.
        return math.degrees(cmath.phase(other_eye - eye + down / 1j))

    @property
    def quarter_turns(self) -> int:
        """Returns how many anticlockwise quarter turns, from 0 to 3, make the face upright.

        The line from the eyes to the mouth points straight down in an upright face. A tilt of less
        than ``MAX_HEAD_TILT`` from that gives 0, and a larger one is rounded to quarter turns.
        """
        eye, other_eye, _, corner, other_corner = self.landmarks.tolist()
        # (x, y) points from between the eyes to the middle of the mouth. y grows downwards.
        x = corner[0] + other_corner[0] - eye[0] - other_eye[0]
        y = corner[1] + other_corner[1] - eye[1] - other_eye[1]
        degrees = math.degrees(math.atan2(-x, y))  # clockwise from straight down
        if abs(degrees) < MAX_HEAD_TILT:
            return 0
        return round(degrees / 90) % 4


@dataclass(frozen=True)
class FaceInPhoto:
    """A face together with its photograph, as it is passed to a scorer (a quality method).

    Most scorers look only at the cropped face, but some need the whole photograph. ``face`` is
    ``None`` until detection has run. For a scorer that needs no pixels at all, such as one that
    draws random scores, only ``name`` and ``digest`` are set.

    Attributes:
        name: The image's name, usually its path.
        digest: A hash that identifies the image. A scorer that draws random numbers seeds them with
            it, so that the image always gets the same score. A hash of the cropped face would not
            do, as rounding errors can change the crop's pixels.
        source: The photograph, which may not be decoded yet.
        face: The face that is being scored.
        all_faces: Every face in the photograph, so that a scorer can check for a second person.
            It is left empty in a run that scores every face, and not just the most prominent.
        order: The channel order in which the user gave the photograph, or ``None`` for a file.
            ``source`` is RGB either way.
    """

    name: str
    digest: bytes
    source: Photo | np.ndarray | None = None
    face: Face | None = None
    all_faces: Sequence[Face] = ()
    order: ChannelOrder | None = None

    @property
    def photo(self) -> np.ndarray | None:
        """Returns the full-size photograph as RGB bytes, ``[H, W, 3]``, decoding it if needed."""
        return None if self.source is None else Photo.of(self.source).pixels


def turned_rows(rows: np.ndarray, quarter_turns: int, shape: Sequence[int]) -> np.ndarray:
    """Returns where faces lie after their image is turned by ``np.rot90(image, quarter_turns)``.

    Args:
        rows: The faces, ``[N, 15]``.
        quarter_turns: Anticlockwise, or clockwise if negative.
        shape: The image's shape before it is turned.
    """
    height, width = shape[:2]
    for _ in range(quarter_turns % 4):
        before = rows
        rows = before.copy()
        # One turn moves (x, y) to (y, width - x). So a box's right edge becomes its top edge.
        rows[:, X_COLUMNS] = before[:, Y_COLUMNS]
        rows[:, [1, 3]] = width - before[:, [2, 0]]  # y1 and y2, from the old x2 and x1
        # A box's edges run from 0 to width, but a landmark's x only from 0 to width - 1.
        rows[:, Y_COLUMNS[2:]] = width - 1 - before[:, X_COLUMNS[2:]]
        height, width = width, height
    return rows


def usable_faces(rows: np.ndarray) -> list[Face]:
    """Returns the rows of ``[N, 15]`` as faces, leaving out those that cannot be cropped."""
    return [Face(row) for row in rows if _can_be_cropped(row.tolist())]


def _can_be_cropped(row: list[float]) -> bool:
    """Returns whether a row is finite, its box has an area, and its landmarks are not on one spot.

    Landmarks on one spot say nothing of the face's size or tilt. A ready crop is allowed all the
    same, though its landmarks are all 0, because it is cropped without them.
    """
    left, top, right, bottom = row[:4]
    if not (math.isfinite(sum(row)) and right > left and bottom > top):
        return False
    is_ready_crop = not any(row[5:])
    landmarks_coincide = len(set(row[5::2])) == 1 and len(set(row[6::2])) == 1
    return is_ready_crop or not landmarks_coincide
