"""The result of assessing one face, or one image in which no face could be assessed.

It comes from an *assessor*, an object with up to three parts. A detector finds the face, and a
scorer (a quality method) rates it. If the assessor has a calibration (a stored threshold on that
score, with any rules), the face is then accepted or rejected.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fiqa_lab.core.detection.face import Face


@dataclass(frozen=True, slots=True)
class Assessment:
    """The result for one face, or for an image without one. Whatever is unknown is ``None``.

    Positions are in the pixels of the image as a viewer shows it, so after any EXIF rotation.

    Attributes:
        image: The image's path, or ``<image n>`` for one in memory, or ``<stream>`` for a frame of
            a live stream. If the input was a folder, the path is relative to that folder.
        status: ``ok`` if the face has a score. Otherwise it is ``no_face``, ``unreadable``,
            ``too_large`` (over the assessor's ``max_pixels``), ``too_many_faces`` (every face is
            wanted, and there are over 1,000), ``undefined`` (the scorer cannot rate this face),
            or ``truncated`` (a video is damaged, and this extra result follows the
            results of its readable frames).
        score: The quality score, on the scorer's own scale. Higher is better for recognition,
            which need not mean prettier.
        percentile: The percentage of reference faces that score lower, from 0 to 100. Those are the
            faces that the quality threshold was chosen on, or else the faces that were held out
            when the scorer was trained. ``None`` if there are neither.
        accept: Whether the score reaches the calibration's quality threshold and the face breaks
            none of its rules, or ``None`` without a calibration. An image that has no score is
            never accepted.
        outside_calibration: Whether the score is below or above every score that the quality
            threshold was chosen on, so that the face is unlike those. ``None`` without a
            calibration.
        reasons: What is wrong with the photograph, in words such as ``blur`` or ``too_far``, with
            what to mend first at the front. With a calibration, a rejected photograph has at least
            one, and an accepted one has none. Without one, they are the faults that the scorer
            finds, if it names any, and an image with no face can be ``dark`` or ``bright``.
        outputs: The scorer's further outputs, by name. The default scorer's are ``cost_blur`` and
            so on: how serious each fault is.
        face: The face's number in its image, from 0 for the most prominent.
        box: The face's box as x1, y1, x2, y2. If you passed only landmarks, it is estimated.
        landmarks: The two eyes, the nose and the two corners of the mouth, each as (x, y).
            ``None`` with ``aligner=none``, which detects nothing.
        confidence: The detector's confidence that this is a face, from 0 to 1.
        components: Measures of light, pose and framing, if the assessor was loaded with
            ``components=True``. They follow ISO/IEC 29794-5, the standard on face image quality.
            Each is given twice: ``HeadPoseYaw``, for instance, runs from 0 to 100 with higher
            better, and ``HeadPoseYaw.native`` is in degrees. They affect ``accept`` only
            if the calibration has a rule on one.
        turned: How far the face is rotated clockwise in the image: 0, 90, 180 or 270 degrees. It is
            rotated back to upright before it is scored.
        frame: In a video, the frame's number, from 0.
        time: In a video, the frame's time, in seconds.
        track: In a video, the number that a face keeps from frame to frame, from 0.
        face_count: How many faces the image shows. ``assess`` seeks those that are at least a third
            as large as the most prominent, and ``assess_all`` seeks them all. It is ``None`` if
            the image could not be read, or if no detector ran.
        advice: For each of ``reasons``, a sentence that tells the person what to do about it.
        broken_rules: The names of the calibration's rules that the face breaks, such as
            ``max_faces``.
    """

    image: str
    status: str
    score: float | None = None
    percentile: float | None = None
    accept: bool | None = None
    outside_calibration: bool | None = None
    reasons: tuple[str, ...] = ()
    outputs: dict[str, float] = field(default_factory=dict)
    face: int | None = None
    box: tuple[float, ...] | None = None
    landmarks: tuple[tuple[float, ...], ...] | None = None
    confidence: float | None = None
    components: dict[str, float] = field(default_factory=dict)
    turned: int | None = None
    frame: int | None = None
    time: float | None = None
    track: int | None = None
    face_count: int | None = None
    advice: tuple[str, ...] = ()
    broken_rules: tuple[str, ...] = ()

    def as_face(self) -> Face:
        """Returns the box, confidence and landmarks as a ``Face``, which is needed to crop it.

        ``box`` must be set. Missing landmarks become zeros, and a missing confidence becomes 1.
        """
        assert self.box
        points = np.ravel(self.landmarks or np.zeros(10))
        return Face(np.array([*self.box, self.confidence or 1, *points], "f4"))


def rank(result: Assessment) -> tuple[bool, float]:
    """Returns a key by which the better result sorts higher: by its decision, then its score."""
    return bool(result.accept), -math.inf if result.score is None else result.score
