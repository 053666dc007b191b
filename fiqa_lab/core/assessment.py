"""What is known of one face, or of an image without one."""

from dataclasses import dataclass, field

import numpy as np

from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.reasons import ADVICE


@dataclass(frozen=True, slots=True)
class Assessment:
    """One face's result. Whatever is unknown is ``None``.

    Attributes:
        image: Its path, or ``<image n>``.
        status: ``ok``, ``no_face``, ``unreadable``, ``too_large``, ``undefined``, or after the
            last frame of a damaged video ``truncated``.
        accept: The calibration's decision. An image that fails is never accepted.
        reasons: Why the face is poor, the costliest first. Empty for a scorer that gives none.
        outputs: The scorer's further outputs, by name.
        components: With ``components=True``, each from 0 to 100 and as ``NAME.native``.
        face: Its number in the image, from 0 for the most prominent.
        turned: By how many degrees clockwise the face lay in the image. It is scored upright.
        frame: In a video, the frame's number from 0.
        time: That frame's, in seconds.
        track: The number that a face keeps from frame to frame.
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

    def as_face(self) -> Face:
        """What an aligner crops. The result must have a box."""
        assert self.box
        points = np.ravel(self.landmarks or np.zeros(10))
        return Face(np.array([*self.box, self.confidence or 1, *points], "f4"))

    @property
    def advice(self) -> tuple[str, ...]:
        """For each reason, a sentence to show the person."""
        return tuple(ADVICE[reason] for reason in self.reasons)
