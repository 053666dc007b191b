"""A calibration: a stored quality threshold, with the scorer and aligner that it was chosen for.

An aligner finds and crops a face, a scorer gives the crop a quality score, and a face below the
threshold is discarded. The aim is that a face recogniser then makes fewer errors. The error that
counts here is the FNMR (false non-match rate): the share of pairs of images of the same person that
the recogniser fails to match. A calibration may also hold *rules*, such as that only one face may
be in the picture. A face that breaks one is discarded whatever its score.

A fingerprint is the record of the settings and files that decide a scorer's or an aligner's
results. A reference set is a summary of many faces' scores, among which a new score is ranked.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.framing import Framing, Scene
from fiqa_lab.core.provenance.differences import cause_and_names, changed_value_lines
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.rejections import rejection_reasons
from fiqa_lab.core.rules import Rules, broken_rules
from fiqa_lab.errors import UserError

#: The aligner of a calibration whose scores came from a file, so that no image was cropped.
NO_ALIGNER = Fingerprint("aligner", "none")
#: A reference set stores only these quantiles of its scores: 0, 0.005, 0.01, ..., 1.
QUANTILES = np.linspace(0, 1, 201)
#: No real calibration has more images than this.
MAX_EFFECTIVE_SIZE = 1e9

#: A reference set is a plain dictionary, so that it can be stored as JSON. It has the keys ``name``
#: and ``quantiles``, which lists the score at each of ``QUANTILES``.
ReferenceSet = dict[str, Any]


def reference_set(name: str, scores: np.ndarray) -> ReferenceSet:
    """Returns a reference set that summarises these scores, ignoring any NaN among them."""
    return {"name": name, "quantiles": np.nanquantile(scores, QUANTILES).tolist()}


def percentile(score: float, reference: ReferenceSet | None) -> float | None:
    """Returns a score's rank in the reference set, from 0 to 100, or ``None`` without a set.

    Example:
        >>> percentile(2.5, reference_set("mine", np.arange(11)))
        25.0
    """
    if not reference:
        return None
    return float(np.interp(score, reference["quantiles"], 100 * QUANTILES))


@dataclass(frozen=True)
class Baseline:
    """What a threshold did on the images that it was chosen on, to compare new images with.

    Attributes:
        rejected: The share of the images that were rejected, including those without a score and
            those that broke a rule.
        failed: The share without a score. If that is unknown it is ``None``, and ``rejected`` is
            then a share of the scored images alone.
        effective_size: How many independent images would say as much as those did. Several images
            of one person count for less than their number.
        is_estimate: Whether the shares were not counted, but read from the scores' quantiles.
        by_rules_alone: The share that reached the threshold, but broke a rule.

    Raises:
        ValueError: If a figure is impossible, as it may be in a damaged file.
    """

    rejected: float
    failed: float | None
    effective_size: float
    is_estimate: bool = False
    by_rules_alone: float = 0

    def __post_init__(self) -> None:
        failed = self.failed or 0
        is_possible = 0 <= failed <= self.rejected <= 1 and failed < 1
        is_possible &= 0 <= self.by_rules_alone <= self.rejected
        if not (is_possible and 1 <= self.effective_size <= MAX_EFFECTIVE_SIZE):
            raise ValueError("its figures on the calibration's images are impossible")

    @classmethod
    def from_quantiles(
        cls, threshold: float, target: dict[str, float], reference: ReferenceSet, size: float
    ) -> "Baseline":
        """Returns the estimate that a calibration's other fields give, with this effective size."""
        rejected = _share_below(threshold, reference)
        # A share to discard was met, unless equal scores stood in the way. What the scored images
        # leave of that share had no score.
        share = target.get("discard")
        if share is None or reference["quantiles"].count(threshold) > 1:
            return cls(rejected, None, size, is_estimate=True)
        failed = (share - rejected) / (1 - rejected) if share > rejected else 0.0
        return cls(share, failed, size, is_estimate=True)

    def at_threshold(self, threshold: float, reference: ReferenceSet) -> "Baseline":
        """Returns this baseline, or an estimate if someone has since edited the threshold."""
        failed = self.failed or 0
        by_score = failed + (1 - failed) * _share_below(threshold, reference)
        by_score_before = self.rejected - self.by_rules_alone
        # The quantiles give the share only to within one of their steps, and one image.
        if abs(by_score - by_score_before) <= QUANTILES[1] + 1 / self.effective_size:
            return self
        by_rules = 0.0
        if self.by_rules_alone:  # They are taken to reject the same share of the faces that pass.
            by_rules = (1 - by_score) * min(1, self.by_rules_alone / (1 - by_score_before))
        rejected = min(1, by_score + by_rules)
        return replace(self, rejected=rejected, is_estimate=True, by_rules_alone=by_rules)


def _share_below(threshold: float, reference: ReferenceSet) -> float:
    """Returns about what share of a reference set's scores is below a threshold."""
    below = int(np.searchsorted(reference["quantiles"], threshold))
    around = slice(max(0, below - 1), below + 1)  # Further quantiles may equal the threshold.
    return float(np.interp(threshold, reference["quantiles"][around], QUANTILES[around]))


@dataclass
class Calibration:
    """A quality threshold, with its purpose and its effect on the data that it was chosen on.

    Attributes:
        threshold: A face is accepted if its quality score is at least this, and it keeps the rules.
        scorer: The fingerprint of the scorer that gave the scores.
        aligner: The fingerprint of the aligner that made the scorer's crops.
        recognizer: The name of the recogniser whose errors were measured, if any.
        target: What the threshold was chosen to achieve. ``{"discard": 0.1}`` means to discard 10%
            of the images, and ``{"fnmr": 0.01}`` to bring the FNMR down to 1%. With
            ``{"threshold": 0.5}``, the user chose the threshold.
        match_threshold: The similarity that the recogniser needed for a match, if it was used.
        effects: What the threshold did on its own data, such as ``fnmr_before`` and ``fnmr_after``
            discarding. The first row is for all people, and the others for groups, such as women.
        reference: A summary of that data's scores. A new score's percentile is its rank among them.
        files: The user's own files, such as the scorer's weights, so that they can be loaded again.
            Each key is a setting's name, and its value a path from the calibration's folder.
        baseline: The figures by which ``score`` tells whether new images have drifted from these.
        aligner_choice: What ``aligner=`` was in ``calibrate``. It decides the recogniser's crops.
            ``native`` gave each network its own. It is ``None`` if the file does not say.
        rules: The limits that a face must keep to, by their names.
        component_models: The SHA-256 of each optional model, ``mesh`` or ``segmenter``, with which
            the rules on components are measured.
    """

    threshold: float
    scorer: Fingerprint
    aligner: Fingerprint
    recognizer: str | None
    target: dict[str, float]
    match_threshold: float | None
    effects: list[dict[str, Any]]
    reference: ReferenceSet
    files: dict[str, str] = field(default_factory=dict)
    baseline: Baseline | None = None
    aligner_choice: str | None = None
    rules: Rules = field(default_factory=dict)
    component_models: dict[str, str] = field(default_factory=dict)

    @property
    def caution(self) -> str | None:
        """Returns a warning if the threshold raised the FNMR on its own data, or else ``None``."""
        # With an "fnmr" target, even the top of the FNMR's confidence interval meets it. Any other
        # threshold was chosen without regard to errors.
        if not self.effects or "fnmr" in self.target:
            return None
        everyone = self.effects[0]
        before = everyone.get("fnmr_before")
        after = everyone.get("fnmr_after")
        if before is None or after is None or not after > before:
            return None
        return (
            f"Do not deploy this threshold yet: it raised the FNMR from {before:.2%} to "
            f"{after:.2%}, on too few errors to tell whether {self.scorer.name} helps. Calibrate "
            "on more people."
        )

    def decide(self, result: Assessment, scene: Scene | None = None) -> Assessment:
        """Returns one face's result with the decision, and with the reasons for a rejection.

        Args:
            result: The result, with the reasons that it would have without a calibration.
            scene: The photograph around the face. It may be left out only if there is no face.
        """
        assert scene or not result.box
        broken = {}
        if self.rules and scene:
            broken = broken_rules(self.rules, result.as_face(), scene, result.components)
        score = result.score
        accept = score is not None and score >= self.threshold and not broken
        reasons: tuple[str, ...] = ()
        if not accept:
            has_slipped_out = bool(scene and Framing.of(result.as_face(), scene).has_slipped_out)
            reasons = rejection_reasons(result, self.threshold, broken.values(), has_slipped_out)
        lowest, *_, highest = self.reference["quantiles"]
        return replace(
            result,
            accept=accept,
            reasons=reasons,
            broken_rules=tuple(broken),
            outside_calibration=score is not None and not lowest <= score <= highest,
        )

    def check(self, scorer: Fingerprint, aligner: Fingerprint) -> None:
        """Checks that a scorer and an aligner are the ones that the threshold was chosen for.

        Raises:
            UserError: If either differs, since the threshold would then mean nothing.
        """
        for calibrated, current in ((self.scorer, scorer), (self.aligner, aligner)):
            differences = calibrated.differences(current)
            if not differences:
                continue
            if calibrated.name != current.name:
                raise UserError(
                    f"The calibration was made for {calibrated.kind}={calibrated.name}, "
                    f"not {current.name}. Use that, or calibrate again."
                )
            raise UserError(
                f"The calibration was made with {cause_and_names(differences)}."
                f"{changed_value_lines(differences)}\nUse the same, or calibrate again."
            )
