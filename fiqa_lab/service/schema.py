"""The JSON answers of the HTTP service.

The classes' names and docstrings, and the fields' descriptions, are shown to users: they make up
the service's OpenAPI description and its page ``/docs``. Clients may depend on those names.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Assessment(BaseModel):
    """One face's result, or an image's without one. Whatever is unknown is null."""

    model_config = ConfigDict(from_attributes=True)

    status: str = Field(description="ok, no_face, or undefined if the face cannot be rated")
    score: float | None = Field(description="Higher is better")
    percentile: float | None = Field(description="From 0 to 100, among the reference set's faces")
    accept: bool | None = Field(description="The decision; null if the model has no threshold")
    outside_calibration: bool | None = Field(
        description="Whether the score lies beyond all that the threshold was chosen on"
    )
    reasons: list[str] = Field(description="Why the face is poor, the costliest first")
    advice: list[str] = Field(description="For each reason, a sentence to show the person")
    face: int | None = Field(description="Its number in the image, from 0 for the most prominent")
    box: list[float] | None = Field(description="x1, y1, x2, y2 in pixels, after any EXIF rotation")
    landmarks: list[list[float]] | None = Field(
        description="x and y of the eyes, the nose and the mouth's corners"
    )
    confidence: float | None = Field(description="The detector's")
    turned: int | None = Field(description="By how many degrees clockwise the face lay")
    outputs: dict[str, float | None] = Field(description="The scorer's further outputs")


class Refusal(BaseModel):
    """Why an upload was not assessed."""

    status: Literal["unreadable", "too_large", "too_slow", "busy"] = Field(description="The cause")
    accept: bool = Field(description="Always false")
    detail: str = Field(description="The same in a sentence")


class Model(BaseModel):
    """What is being served."""

    scorer: str = Field(description="The quality method")
    aligner: str = Field(description="The detector and its crop")
    weights: str | None = Field(description="The SHA-256 of the scorer's weights")
    threshold: float | None = Field(description="A score from here up is accepted")
    reference: str | None = Field(description="The set that percentiles refer to")
    terms: dict[str, str] = Field(description="Under which each model may be used")


class Health(BaseModel):
    """The service is up, and its model is loaded."""

    status: Literal["ok"] = Field(description="Always ok")
    model: Model = Field(description="What is being served")
    limits: dict[str, int] = Field(description="The settings that bound requests")
    in_progress: int = Field(description="Images that are being assessed or are waiting")
