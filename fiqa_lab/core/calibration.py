"""A policy: the scorer and aligner that it is for, and the threshold that decides."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.errors import UserError

FORMAT = 2
QUANTILES = np.linspace(0, 1, 201)


def reference_set(name: str, scores: np.ndarray) -> dict[str, Any]:
    """What percentiles refer to: a name, and the quantiles of that set's scores."""
    return {"name": name, "quantiles": np.nanquantile(scores, QUANTILES).tolist()}


def percentile(score: float, reference: dict[str, Any] | None) -> float | None:
    return float(np.interp(score, reference["quantiles"], 100 * QUANTILES)) if reference else None


def _differences(theirs: Any, ours: Any, key: str) -> list[str]:
    """Settings that differ. Classes may move and gain settings between releases."""
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return [] if theirs == ours else [key]
    keys = sorted((theirs.keys() & ours.keys()) - {"class"})
    return [found for k in keys for found in _differences(theirs[k], ours[k], f"{key}.{k}")]


@dataclass
class Calibration:
    """A face is accepted when its score is at least ``threshold``.

    Attributes:
        recognizer: The one whose errors were measured, if any.
        effects: What the threshold does to each group. In format 1, ``images`` and ``discard``
            leave out the images that ``failed``, and the errors are of the people who chose it.
        probe: The recogniser that the scorer reads, if any. Format 1 does not say.
        files: The weights that the user named, by setting, from the calibration's own folder.
    """

    threshold: float
    scorer: dict[str, Any]
    aligner: dict[str, Any]
    recognizer: str | None
    target: dict[str, float]
    match_threshold: float | None
    effects: list[dict[str, Any]]
    reference: dict[str, Any]
    probe: str | None = None
    files: dict[str, str] = field(default_factory=dict)

    def decide(self, assessment: Assessment) -> Assessment:
        score, (low, *_, high) = assessment.score, self.reference["quantiles"]
        return replace(
            assessment,
            accept=score is not None and score >= self.threshold,
            outside_calibration=score is not None and not low <= score <= high,
        )

    def save(self, path: Path) -> None:
        # JSON has no NaN, so an undefined figure becomes null.
        content = json.loads(json.dumps(asdict(self)), parse_constant=lambda _: None)
        path.write_text(json.dumps({"format": FORMAT} | content, indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("format")) > FORMAT:
                raise ValueError(f"format {version}")
            return cls(**content)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} is not from 'fiqa_lab calibrate', or is from a newer fiqa_lab ({error})."
            ) from error

    def check(self, scorer: dict[str, Any], aligner: dict[str, Any]) -> None:
        """A threshold means nothing on another scorer's scale, or on other crops."""
        for what, theirs, ours in (
            ("scorer", self.scorer, scorer),
            ("aligner", self.aligner, aligner),
        ):
            if (
                "weights" in theirs
                and theirs["weights"] == ours.get("weights")
                and what == "scorer"
            ):
                theirs = theirs | {"name": ours["name"]}  # bundled weights may get a new name
            if theirs["name"] != ours["name"]:
                raise UserError(
                    f"The calibration was made for {what}={theirs['name']}, not {ours['name']}. "
                    "Use that, or calibrate again."
                )
            if changed := _differences(theirs, ours, what):
                raise UserError(
                    f"The calibration was made with another {', '.join(changed)}. "
                    "Use the same, or calibrate again."
                )
