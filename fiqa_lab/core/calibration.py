"""A policy: the scorer and aligner that it is for, and the threshold that decides."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.provenance.differences import values_of, with_cause
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError

#: Stands for the crop of scores that come without images.
NO_ALIGNER = Fingerprint("aligner", "none")
QUANTILES = np.linspace(0, 1, 201)


def reference_set(name: str, scores: np.ndarray) -> dict[str, Any]:
    """What percentiles refer to: a name, and the quantiles of that set's scores."""
    return {"name": name, "quantiles": np.nanquantile(scores, QUANTILES).tolist()}


def percentile(score: float, reference: dict[str, Any] | None) -> float | None:
    return float(np.interp(score, reference["quantiles"], 100 * QUANTILES)) if reference else None


@dataclass
class Calibration:
    """A face is accepted when its score is at least ``threshold``.

    Attributes:
        recognizer: The one whose errors were measured, if any.
        effects: What the threshold does to each group.
        files: The files that the user named, by setting, from the calibration's own folder.
    """

    threshold: float
    scorer: Fingerprint
    aligner: Fingerprint
    recognizer: str | None
    target: dict[str, float]
    match_threshold: float | None
    effects: list[dict[str, Any]]
    reference: dict[str, Any]
    files: dict[str, str] = field(default_factory=dict)

    @property
    def caution(self) -> str | None:
        """Why the threshold is unfit for service, if it raised the FNMR where it was chosen."""
        # An FNMR target is met by an upper bound, so it needs no such check.
        everyone = self.effects[0] if self.effects and "discard" in self.target else {}
        before, after = everyone.get("fnmr_before"), everyone.get("fnmr_after")
        if before is None or after is None or not after > before:
            return None
        return (
            f"Do not deploy this threshold yet: it raised the FNMR from {before:.2%} to "
            f"{after:.2%}, on too few errors to tell whether {self.scorer.name} helps. Calibrate "
            "on more people."
        )

    def decide(self, assessment: Assessment) -> Assessment:
        score, (low, *_, high) = assessment.score, self.reference["quantiles"]
        return replace(
            assessment,
            accept=score is not None and score >= self.threshold,
            outside_calibration=score is not None and not low <= score <= high,
        )

    def check(self, scorer: Fingerprint, aligner: Fingerprint) -> None:
        """Refuses another scorer or other crops, on which the threshold would mean nothing."""
        for theirs, ours in ((self.scorer, scorer), (self.aligner, aligner)):
            changed = theirs.differences(ours)
            if changed and theirs.name != ours.name:
                raise UserError(
                    f"The calibration was made for {theirs.kind}={theirs.name}, not {ours.name}. "
                    "Use that, or calibrate again."
                )
            if changed:
                raise UserError(
                    f"The calibration was made with {with_cause(changed)}.{values_of(changed)}\n"
                    "Use the same, or calibrate again."
                )
