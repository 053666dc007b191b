"""Checks a detection that the user made with a detector of their own, and turns it into a ``Face``.

A face is cropped by its five *landmarks*: the eyes, the nose and the corners of the mouth. Wrong
landmarks would give a wrong crop, and so a low score with no hint of its cause. So this module
refuses those that cannot be a face's in this image.

The library insightface gives each face as a dictionary, with the landmarks under ``kps``, the box
under ``bbox`` and the confidence under ``det_score``. Those are read without importing it.
"""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image

from fiqa_lab.core.aligner import Aligner, as_complex
from fiqa_lab.core.detection.detector import WholeImage
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.sources import ImageLike, ImageSource
from fiqa_lab.errors import UserError

#: A detection made elsewhere: five landmarks, ``[5, 2]``, or insightface's ``Face``.
DetectionLike = ArrayLike | Mapping[str, object]

INSIGHTFACE_KEYS = ("kps", "bbox", "det_score")
WHAT_TO_PASS = (
    "Pass five (x, y) points in pixels: the eye on the picture's left, the other eye, the nose, "
    "the corner of the mouth on the picture's left, and the other corner."
)
MAX_FRACTION = 2  # if no coordinate is above this, they are fractions of the image, not pixels
MIN_EYES_TO_MOUTH = 1  # pixels
MIN_POINTS_IN_IMAGE = 3  # of the five; the image's edge may cut a face
# The lengths below are in units of the distance from the eyes to the mouth. Real detections, with
# profiles among them, stay well within each limit.
MAX_BEYOND_IMAGE = 1.5  # how far a landmark may lie outside the image
MIN_PAIR_WIDTH = -0.25  # how far the second eye or corner is right of the first; in profile about 0
MAX_PAIR_WIDTH = 2.5
MAX_PAIR_SLOPE = 0.7  # how far one eye or corner lies below the other
MAX_NOSE_OFFSET = 1.2  # from midway between the eyes and the mouth
TYPICAL_BOX = np.array([2.0, 2.7])  # the width and height of a detector's box
BOX_ABOVE_LANDMARKS = 0.18  # how far that box's centre lies above the landmarks' mean
#: For each EXIF orientation that turns an image, the ``Face.quarter_turns`` that a face has in the
#: stored pixels if a viewer shows it upright.
STORED_QUARTER_TURNS = {3: 2, 4: 2, 5: 3, 6: 3, 7: 1, 8: 1}


@dataclass(frozen=True, eq=False)
class GivenDetection:
    """A user's own detection of one face, in pixels.

    Attributes:
        landmarks: The eyes, the nose and the corners of the mouth, ``[5, 2]``.
        box: x1, y1, x2, y2, if the user gave a box.
        confidence: The detector's confidence, if the user gave one.
    """

    landmarks: np.ndarray
    box: np.ndarray | None = None
    confidence: float | None = None

    @classmethod
    def read(cls, detection: DetectionLike) -> "GivenDetection":
        """Returns what the user passed as ``face``, after the checks that need no image.

        Raises:
            UserError: If it is not one face, or its landmarks or its box cannot be right.
        """
        if isinstance(detection, Mapping):
            points, box, confidence = (detection.get(key) for key in INSIGHTFACE_KEYS)
        elif hasattr(detection, "kps"):
            points, box, confidence = (getattr(detection, key, None) for key in INSIGHTFACE_KEYS)
        else:
            return cls(_checked_landmarks(detection))
        if points is None:
            raise UserError(
                "The face has no 'kps', the five landmarks by which it is cropped. Use a detector "
                "that gives them, or leave out face= to use ours."
            )
        landmarks = _checked_landmarks(points)
        return cls(
            landmarks,
            None if box is None else _checked_box(box, landmarks),
            None if confidence is None else _numbers(confidence, (), "det_score").item(),
        )

    @property
    def face(self) -> Face:
        """Returns it as a ``Face``. A missing box is estimated, and a missing confidence is 1."""
        box = _estimated_box(self.landmarks) if self.box is None else self.box
        confidence = 1 if self.confidence is None else self.confidence
        return Face(np.array([*box, confidence, *self.landmarks.ravel()], np.float32))

    def check_suits(self, aligner: Aligner) -> None:
        """Raises a ``UserError`` unless the aligner can crop the face by this detection."""
        if isinstance(aligner.detector, WholeImage):
            raise UserError(
                f"This assessor has aligner={aligner.name}, which takes each image as a ready "
                "crop. Leave out face=, or load an assessor with another aligner."
            )
        if aligner.box is not None and self.box is None:
            raise UserError(
                f"This assessor has aligner={aligner.name}, which crops by the detector's box, and "
                "landmarks give no box. Pass insightface's Face, or "
                'face={"kps": landmarks, "bbox": [x1, y1, x2, y2]}.'
            )

    def check_lies_in(self, image: ImageLike, source: ImageSource, shape: Sequence[int]) -> None:
        """Raises a ``UserError`` if the landmarks cannot refer to this image as a viewer shows it.

        Args:
            image: The image as the user passed it.
            source: The same image, from which its file can be read.
            shape: Its height and width, after any EXIF rotation.
        """
        turns = self.face.quarter_turns
        if turns and turns == STORED_QUARTER_TURNS.get(_exif_orientation(image, source)):
            raise UserError(
                f"{source.name} has an EXIF tag that turns it, but the landmarks seem to be from "
                "its pixels before that turn. Give them for the image as a viewer shows it, or "
                "pass the very array that your detector saw."
            )
        height, width = shape[:2]
        nearest_in_image = self.landmarks.clip(0, [width, height])
        beyond = np.linalg.norm(self.landmarks - nearest_in_image, axis=1)
        limit = MAX_BEYOND_IMAGE * abs(_eyes_to_mouth(self.landmarks))
        if (beyond == 0).sum() < MIN_POINTS_IN_IMAGE or beyond.max() > limit:
            x, y = self.landmarks[beyond.argmax()]
            raise UserError(
                f"The landmarks lie outside {source.name}: one is at ({x:g}, {y:g}), and the image "
                f"is {width} pixels wide and {height} high. If your detector saw a resized or "
                "padded copy, pass that copy, or convert the points to this image's pixels."
            )


def _numbers(value: object, shape: tuple[int, ...], name: str, advice: str = "") -> np.ndarray:
    """Returns a value as a new array of finite numbers with this shape, or raises a ``UserError``.

    ``name`` is what the message calls the value, and ``advice`` is added to it.
    """
    try:
        numbers = np.asarray(value).astype(float)
    except (TypeError, ValueError, RuntimeError) as error:  # PyTorch raises the last
        problem = f"cannot be read as an array of numbers of shape {shape}"
        raise UserError(f"The face's {name} {problem}. {advice}".strip()) from error
    if numbers.shape != shape:
        problem = f"must have the shape {shape}, and not {numbers.shape}"
    elif not np.isfinite(numbers).all():
        problem = "must be finite, and not NaN or infinite"
    else:
        return numbers
    raise UserError(f"The face's {name} {problem}. {advice}".strip())


def _checked_landmarks(value: object) -> np.ndarray:
    """Returns five landmarks, ``[5, 2]``, or raises a ``UserError`` if they are not a face's."""
    if isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value):
        raise UserError(
            f"face= takes one face, but got a list of {len(value)}. Call assess for each of them."
        )
    landmarks = _numbers(value, (5, 2), "landmarks", WHAT_TO_PASS)
    if landmarks.any() and np.abs(landmarks).max() <= MAX_FRACTION:
        raise UserError(
            "The landmarks look like fractions of the image, but must be in pixels. Multiply each "
            "x by the image's width, and each y by its height."
        )
    if not _is_shaped_like_a_face(landmarks):
        raise UserError(
            "The landmarks do not lie as a face's do. They may be in another order, or be given "
            f"as (y, x). {WHAT_TO_PASS}"
        )
    return landmarks


def _eyes_to_mouth(landmarks: np.ndarray) -> complex:
    """Returns the step from between the eyes to the middle of the mouth, as x + iy."""
    points = as_complex(landmarks)
    return points[3:].mean() - points[:2].mean()


def _is_shaped_like_a_face(landmarks: np.ndarray) -> bool:
    """Returns whether five points could be a face's landmarks in our order, at any rotation."""
    down = _eyes_to_mouth(landmarks)
    if abs(down) < MIN_EYES_TO_MOUTH:
        return False
    # Turn and scale the points so that the face is upright, with the mouth 1 below the eyes.
    eye, other_eye, nose, corner, other_corner = as_complex(landmarks) * 1j / down
    for pair in (other_eye - eye, other_corner - corner):
        if not MIN_PAIR_WIDTH <= pair.real <= MAX_PAIR_WIDTH or abs(pair.imag) > MAX_PAIR_SLOPE:
            return False
    middle = (eye + other_eye + corner + other_corner) / 4
    return abs(nose - middle) <= MAX_NOSE_OFFSET


def _checked_box(value: object, landmarks: np.ndarray) -> np.ndarray:
    """Returns a box, ``[4]``, or raises a ``UserError`` if it is not around the landmarks."""
    advice = "Give it in pixels as x1, y1, x2, y2, and not with a width and a height."
    box = _numbers(value, (4,), "bbox", advice)
    centre = landmarks.mean(axis=0)
    if not ((box[:2] < centre) & (centre < box[2:])).all():
        raise UserError(f"The face's bbox does not lie around its landmarks. {advice}")
    return box


def _estimated_box(landmarks: np.ndarray) -> np.ndarray:
    """Returns the box that a detector typically gives a face with these landmarks."""
    down = _eyes_to_mouth(landmarks)
    centre = landmarks.mean(axis=0) - BOX_ABOVE_LANDMARKS * np.array([down.real, down.imag])
    is_sideways = abs(down.real) > abs(down.imag)
    sides = abs(down) * (TYPICAL_BOX[::-1] if is_sideways else TYPICAL_BOX)
    return np.concatenate([centre - sides / 2, centre + sides / 2])


def _exif_orientation(image: ImageLike, source: ImageSource) -> int:
    """Returns the EXIF orientation of a readable image, which is 1 if it needs no turning."""
    if isinstance(image, Image.Image):
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    if source.pixels is None:
        with suppress(OSError), Image.open(io.BytesIO(source.read())) as file:
            return file.getexif().get(ExifTags.Base.Orientation, 1)
    return 1
