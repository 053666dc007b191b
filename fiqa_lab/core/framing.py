"""Measures how a face lies in its photograph, from its five landmarks, for a gate's rules.

Points are complex numbers x + iy here, in pixels.
"""

import math
from typing import NamedTuple

from fiqa_lab.core.detection.face import Face

# A typical face, in units of the distance from between the eyes to the middle of the mouth.
FOREHEAD_HEIGHT = 0.7  # above the eyes
CHIN_DEPTH = 0.75  # below the mouth
FACE_WIDTH = 1.9
LEAST_EYE_DISTANCE = 0.8  # few faces have less, unless the head is turned to the side
PROFILE_NOSE_OFFSET = 0.22  # a face with its nose further from its midline is seen from the side

# A face has slipped out of the frame if its margin is below the first of these on one side, and
# above the second on the opposite side. A picture that is merely cut close has no such room.
SLIPPED_MARGIN = -0.1
OPPOSITE_MARGIN = 0.3
#: A profile's outline is less certain, so it must be cut more deeply.
SLIPPED_PROFILE_MARGIN = -0.3


class Scene(NamedTuple):
    """What the rules need to know of the photograph around a face.

    Attributes:
        height: The photograph's height in pixels, as a viewer shows it.
        width: Its width.
        face_count: How many faces it shows, or ``None`` if no detector has looked.
        roll: The face's roll in degrees, if it was measured apart from its landmarks, or else NaN.
    """

    height: int
    width: int
    face_count: int | None
    roll: float = math.nan


class Framing(NamedTuple):
    """How a face lies in its photograph. A measure that is unknown is NaN.

    Attributes:
        faces: How many faces the photograph shows.
        margin: The room between the face's outline and the photograph's nearest edge, as a share of
            the face's width. It is negative if that edge cuts the face.
        eye_distance: The distance between the eyes in pixels. For a head that is turned to the
            side, it is estimated from the face's height.
        roll: How far the face is from upright, from 0 to 180 degrees.
        has_slipped_out: Whether the face has plainly slipped out of the frame on one side.
    """

    faces: float = math.nan
    margin: float = math.nan
    eye_distance: float = math.nan
    roll: float = math.nan
    has_slipped_out: bool = False

    @classmethod
    def of(cls, face: Face, scene: Scene) -> "Framing":
        """Measures the framing. Nothing is known of a face without landmarks."""
        eye, other_eye, nose, corner, other_corner = (
            complex(*xy) for xy in face.landmarks.tolist()
        )
        between_eyes = (eye + other_eye) / 2
        down = (corner + other_corner) / 2 - between_eyes
        if not down:
            return cls()
        eye_distance = abs(other_eye - eye)
        across, along = _margins(between_eyes, down, eye_distance, scene)
        is_profile = abs(((nose - between_eyes) / down).imag) > PROFILE_NOSE_OFFSET
        slipped = SLIPPED_PROFILE_MARGIN if is_profile else SLIPPED_MARGIN
        return cls(
            faces=math.nan if scene.face_count is None else scene.face_count,
            margin=min(*across, *along),
            eye_distance=max(eye_distance, LEAST_EYE_DISTANCE * abs(down)),
            roll=abs(face.roll if math.isnan(scene.roll) else scene.roll),
            has_slipped_out=any(
                min(pair) < slipped and max(pair) > OPPOSITE_MARGIN for pair in (across, along)
            ),
        )


def _margins(
    between_eyes: complex, down: complex, eye_distance: float, scene: Scene
) -> tuple[list[float], list[float]]:
    """Returns the margins on the left and the right, and those above and below.

    The face's outline is taken to be an ellipse, which is narrower if the head is turned aside.

    Args:
        between_eyes: The point midway between the eyes.
        down: The step from there to the middle of the mouth.
        eye_distance: The distance between the eyes.
        scene: Gives the photograph's size.
    """
    height = FOREHEAD_HEIGHT + 1 + CHIN_DEPTH
    centre = between_eyes + (height / 2 - FOREHEAD_HEIGHT) * down
    narrowing = min(1, eye_distance / (LEAST_EYE_DISTANCE * abs(down)))
    long_axis = height / 2 * down
    short_axis = narrowing * FACE_WIDTH / 2 * down * 1j
    reach_x = math.hypot(long_axis.real, short_axis.real)
    reach_y = math.hypot(long_axis.imag, short_axis.imag)
    width = FACE_WIDTH * abs(down)
    across = [(room - reach_x) / width for room in (centre.real, scene.width - centre.real)]
    along = [(room - reach_y) / width for room in (centre.imag, scene.height - centre.imag)]
    return across, along
