"""Makes what a gate's rules need: a check that they can be applied, and a scorer of components.

A *component* is one measure of a photograph, such as the head's angle. Two optional models, the
``mesh`` and the ``segmenter``, change the components' values. So a calibration records which of
them it was made with, and its rules are always applied with the same.
"""

from collections.abc import Mapping

from fiqa_lab import config
from fiqa_lab.components.measure import COMPONENT_NAMES
from fiqa_lab.components.meter import MODEL_LAYOUTS, NEEDED_MODELS, ComponentMeter
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.detector import WholeImage
from fiqa_lab.core.rules import Rules, counts_faces
from fiqa_lab.errors import UserError
from fiqa_lab.scorers.components import Components


def refuse_unusable_rules(rules: Rules, aligner: Aligner | None, has_templates: bool) -> None:
    """Raises a ``UserError`` unless the rules can be applied to what this aligner finds.

    Args:
        rules: The limits. If there are none, nothing is refused.
        aligner: Finds the faces. It is ``None`` if the data set has no images.
        has_templates: Whether the data set compares sets of images.
    """
    if not rules:
        return
    if aligner is None or has_templates:
        raise UserError("Rules judge single photographs, and this data set does not compare those.")
    if isinstance(aligner.detector, WholeImage):
        raise UserError(
            f"Rules need a detected face, and aligner={aligner.name} takes each image as a ready "
            "crop. Use whole photographs, with a detector such as aligner=mtcnn."
        )
    if counts_faces(rules) and not aligner.detector.looks_for_faces:
        raise UserError(
            f"aligner={aligner.name} seeks no faces, so it cannot count them. Choose a detector "
            "such as aligner=mtcnn, or leave out that rule, as with rules.max_faces=null."
        )


def meter_for(
    names: list[str], entry: config.Entry, checksums: Mapping[str, str] | None
) -> ComponentMeter:
    """Returns what measures the components on which there are rules.

    Args:
        names: Those components.
        entry: The settings of ``scorer.components``.
        checksums: The hashes of the models that a calibration was made with, or ``None`` if it is
            being made now.

    Raises:
        UserError: If a model is missing, or is not the calibration's.
    """
    choices = {}
    for kind in MODEL_LAYOUTS:
        choice = entry[kind]
        if checksums is not None and (kind not in checksums or choice in ("auto", False)):
            choice = kind in checksums
        choices[kind] = choice
    meter = Components(**choices, only=names, sources=entry["sources"]).meter
    for kind, checksum in (checksums or {}).items():
        if meter.checksums.get(kind) != checksum:
            raise UserError(
                f"The calibration's rules were measured with another {kind}. Name that file with "
                f"scorer.components.{kind}=FILE, or calibrate again."
            )
    return meter


def with_every_component(meter: ComponentMeter) -> ComponentMeter:
    """Returns a meter of all the components that this one's models allow."""
    allowed = (None, *meter.models)
    names = [name for name in COMPONENT_NAMES if NEEDED_MODELS.get(name) in allowed]
    return ComponentMeter(names, meter.models)
