"""The JSON answers of the HTTP service.

The classes' names and docstrings, and the fields' descriptions, are shown to users: they make up
the service's OpenAPI description and its page ``/docs``. Clients may depend on those names.
"""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, Field

from fiqa_lab.core import assessment
from fiqa_lab.service.refusals import RefusalStatus, Refused


class Assessment(BaseModel):
    """The result for one face, or for an image that has no face. An unknown value is null."""

    status: str = Field(
        description="ok, no_face, too_many_faces, or undefined if the face cannot be rated"
    )
    score: float | None = Field(description="The quality score, where higher is better")
    percentile: float | None = Field(
        description="The percentage of the reference set's faces that score lower"
    )
    accept: bool | None = Field(
        description="Whether the face is accepted, or null if the model has no quality threshold"
    )
    threshold: float | None = Field(
        description="The lowest score that is accepted, or null if the model has none"
    )
    outside_calibration: bool | None = Field(
        description="Whether the score is outside the range of those that the threshold was set on"
    )
    reasons: list[str] = Field(
        description="What is wrong, with what to mend first at the front. Empty if it is accepted"
    )
    advice: list[str] = Field(description="For each reason, a sentence to show the person")
    broken_rules: list[str] = Field(description="The names of the rules that the face breaks")
    face_count: int | None = Field(
        description="How many faces the image shows, or null if the model detects none"
    )
    face: int | None = Field(
        description="The face's number in the image, where 0 is the most prominent"
    )
    box: list[float] | None = Field(description="x1, y1, x2, y2 in pixels, after any EXIF rotation")
    landmarks: list[list[float]] | None = Field(
        description="x and y of the eyes, the nose and the mouth's corners"
    )
    confidence: float | None = Field(
        description="How sure the face detector is that this is a face"
    )
    turned: int | None = Field(
        description="How far the face was rotated in the image, in degrees clockwise"
    )
    outputs: dict[str, float | None] = Field(
        description="Any other numbers that the scorer gives, by name"
    )

    @classmethod
    def of(cls, result: assessment.Assessment, threshold: float | None) -> Self:
        """Returns the answer that tells of an assessor's result."""
        values = {name: getattr(result, name) for name in cls.model_fields if name != "threshold"}
        return cls(**values, threshold=threshold)


class Refusal(BaseModel):
    """Why an upload was not assessed."""

    status: RefusalStatus = Field(description="The cause")
    accept: bool = Field(description="Always false, even if the image is not at fault")
    detail: str = Field(description="The cause, in a sentence for the programmer")
    reasons: list[str] = Field(description="What the person can mend, if anything")
    advice: list[str] = Field(description="For each reason, a sentence to show the person")
    face_count: None = Field(description="Always null")
    threshold: float | None = Field(description="As in an assessment")

    @classmethod
    def of(cls, refused: Refused, advice: Mapping[str, str], threshold: float | None) -> Self:
        """Returns the answer to a refused request. ``advice`` has a sentence for each reason."""
        # The statuses that blame the image, and those alone, are reasons too.
        reasons: list[str] = [refused.status] if refused.status in advice else []
        return cls(
            status=refused.status,
            accept=False,
            detail=refused.detail,
            reasons=reasons,
            advice=[advice[reason] for reason in reasons],
            face_count=None,
            threshold=threshold,
        )


class Model(BaseModel):
    """The model that is being served."""

    scorer: str = Field(description="The quality method")
    aligner: str = Field(description="The face detector, and the way that faces are cropped")
    weights: str | None = Field(description="The SHA-256 of the scorer's weights")
    threshold: float | None = Field(description="The lowest score that is accepted")
    rules: dict[str, bool | float] = Field(description="The limits that a face must also keep to")
    reference: str | None = Field(
        description="The name of the set of faces that percentiles refer to"
    )
    terms: dict[str, str] = Field(description="The terms under which each model may be used")


class Health(BaseModel):
    """The state of the service, and what it serves."""

    status: Literal["ok", "failing"] = Field(description="Whether the model passes its self-test")
    problem: str | None = Field(description="What the self-test found wrong, in a sentence")
    failures: int = Field(description="How many requests have had the code 500 since the start")
    model: Model = Field(description="What is being served")
    limits: dict[str, int] = Field(description="The limits on requests, by setting")
    allowed_origins: list[str] = Field(
        description="The sites whose pages may call the service, or embed its page"
    )
    uploading: int = Field(description="The number of uploads that are still arriving")
    in_progress: int = Field(
        description="The number of images that are being assessed or are waiting"
    )
