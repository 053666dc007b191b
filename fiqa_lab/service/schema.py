"""The JSON answers of the HTTP service.

The classes' names and docstrings, and the fields' descriptions, are shown to users: they make up
the service's OpenAPI description and its page ``/docs``. Clients may depend on those names.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Assessment(BaseModel):
    """The result for one face, or for an image that has no face. An unknown value is null."""

    model_config = ConfigDict(from_attributes=True)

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
    outside_calibration: bool | None = Field(
        description="Whether the score is outside the range of those that the threshold was set on"
    )
    reasons: list[str] = Field(
        description="The face's faults, starting with the one that lowers the score most"
    )
    advice: list[str] = Field(description="For each reason, a sentence to show the person")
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


class Refusal(BaseModel):
    """Why an upload was not assessed."""

    status: Literal["unreadable", "too_large", "too_slow", "busy"] = Field(description="The cause")
    accept: bool = Field(description="Always false")
    detail: str = Field(description="The cause, in a sentence")


class Model(BaseModel):
    """The model that is being served."""

    scorer: str = Field(description="The quality method")
    aligner: str = Field(description="The face detector, and the way that faces are cropped")
    weights: str | None = Field(description="The SHA-256 of the scorer's weights")
    threshold: float | None = Field(description="The lowest score that is accepted")
    reference: str | None = Field(
        description="The name of the set of faces that percentiles refer to"
    )
    terms: dict[str, str] = Field(description="The terms under which each model may be used")


class Health(BaseModel):
    """The service is up, and its model is loaded."""

    status: Literal["ok"] = Field(description="Always ok")
    model: Model = Field(description="What is being served")
    limits: dict[str, int] = Field(description="The limits on requests, by setting")
    in_progress: int = Field(
        description="The number of images that are being assessed or are waiting"
    )
