"""What is known of one face, or of an image without one."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Assessment:
    """One face's result. Whatever is unknown is ``None``.

    Attributes:
        image: Its path, or ``<image n>``.
        status: ``ok``, ``no_face``, ``unreadable``, ``too_large`` or ``undefined``.
        accept: The calibration's decision. An image that fails is never accepted.
        reasons: Why the face is poor. Empty for a scorer that gives none.
        outputs: The scorer's further outputs, by name.
        face: Its number in the image, from 0 for the most prominent.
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
