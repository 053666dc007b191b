"""A gate's rules: limits that a photograph must keep to, whatever its quality score.

A face recogniser copes with a second person in the picture, a small face or a missing chin, so a
score that predicts its errors does not mind them. Rules do. They are a dictionary from names to
limits, such as ``{"max_faces": 1, "min_eye_distance": 32}``, and are of two kinds:

- A rule on the *framing* needs only the detected face and its ``Scene``.
- A rule on a *component*, a measure of ISO/IEC 29794-5 such as ``HeadPoseYaw``, has that
  component's name. Its limit is the lowest rating, from 0 to 100, that is accepted.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.framing import Framing, Scene
from fiqa_lab.errors import UserError, unknown_name_error

#: Each rule's limit, by the rule's name.
Rules = dict[str, float]


class FramingRule(NamedTuple):
    """What is known of one rule on the framing.

    Attributes:
        reason: The reason for which it rejects a photograph.
        lowest: The lowest limit that it may be given.
        highest: The highest.
        unit: What its limit counts, in words.
    """

    reason: str
    lowest: float
    highest: float
    unit: str


#: The rules on the framing, with what a person should mend first at the front. Each name starts
#: with ``max_`` or ``min_``, and goes on with the name of a field of ``Framing``.
FRAMING_RULES = {
    "max_faces": FramingRule("several_faces", 1, 1000, "a number of faces"),
    "min_margin": FramingRule("out_of_frame", -1, 2, "a share of the face's width"),
    "min_eye_distance": FramingRule("too_far", 0, 10_000, "a number of pixels"),
    "max_roll": FramingRule("tilted", 0, 180, "a number of degrees"),
}
#: The reason for which a rule on each component rejects a photograph. Dark skin lowers the ratings
#: of luminance, so a rule on those must not call a photograph dark.
COMPONENT_REASONS = {
    "SingleFacePresent": "several_faces",
    "LeftwardCropOfTheFaceImage": "off_centre",
    "RightwardCropOfTheFaceImage": "off_centre",
    "MarginAboveOfTheFaceImage": "off_centre",
    "MarginBelowOfTheFaceImage": "off_centre",
    "InterEyeDistance": "too_far",
    "HeadSize": "too_far",
    "HeadPoseRoll": "tilted",
    "HeadPoseYaw": "pose",
    "HeadPosePitch": "pose",
    "EyesOpen": "eyes_closed",
    "MouthClosed": "mouth_open",
    "EyeWhiteLevel": "dark",
    "OverExposurePrevention": "bright",
    "UnclippedFace": "exposure",
    "UnderExposurePrevention": "exposure",
    "LuminanceMean": "exposure",
    "LuminanceVariance": "exposure",
    "DynamicRange": "exposure",
    "IlluminationUniformity": "uneven_light",
    "NaturalColour": "colour_cast",
    "BackgroundUniformity": "background",
}
RULE_NAMES = (*FRAMING_RULES, *COMPONENT_REASONS)
BEST_RATING = 100
IDEAL_HEAD_SIZE = 0.45  # the native value of HeadSize that gets the best rating


def checked_rules(limits: Mapping[str, object]) -> Rules:
    """Returns the rules in their usual order and spelling, without those whose limit is ``None``.

    Raises:
        UserError: If a name is unknown, or a limit is not a number in its rule's range.

    Example:
        >>> checked_rules({"headposeyaw": 85, "max_roll": None, "max_faces": 1})
        {'max_faces': 1, 'HeadPoseYaw': 85}
    """
    spellings = {name.lower(): name for name in RULE_NAMES}
    rules = {}
    for typed, limit in limits.items():
        name = spellings.get(typed.lower())
        if name is None:
            raise unknown_name_error("rule", typed, RULE_NAMES)
        if limit is None:
            continue
        rating = FramingRule("", 0, BEST_RATING, "the lowest rating to accept")
        _, lowest, highest, unit = FRAMING_RULES.get(name, rating)
        if isinstance(limit, bool) or not (
            isinstance(limit, int | float) and lowest <= limit <= highest
        ):
            raise UserError(
                f"rules.{name} must be {unit}, from {lowest:,} to {highest:,}, and not {limit}. "
                "null leaves the rule out."
            )
        rules[name] = limit
    return {name: rules[name] for name in RULE_NAMES if name in rules}


def limited_components(rules: Rules) -> list[str]:
    """Returns the names of the components on which there is a rule."""
    return [name for name in rules if name in COMPONENT_REASONS]


def counts_faces(rules: Rules) -> bool:
    """Returns whether any of the rules is about other people in the photograph."""
    return "max_faces" in rules or "SingleFacePresent" in rules


def limits_roll(rules: Rules) -> bool:
    """Returns whether the rules need ``Scene.roll``, which some detectors take time to measure."""
    return "max_roll" in rules


def broken_rules(
    rules: Rules, face: Face, scene: Scene, components: Mapping[str, float]
) -> dict[str, str]:
    """Returns the names of the rules that a face breaks, each with the reason to give for it.

    This is the only code that applies a rule. One that cannot be measured counts as broken.

    Args:
        rules: The limits.
        face: The detected face.
        scene: Its photograph.
        components: Its components' ratings by name, and their native values as ``NAME.native``.
    """
    framing = Framing.of(face, scene)
    broken = {}
    for name, limit in rules.items():
        if name in FRAMING_RULES:
            bound, _, measure = name.partition("_")
            value = getattr(framing, measure)
            is_kept = value <= limit if bound == "max" else value >= limit
        else:
            is_kept = _rating(name, scene, components) >= limit
        if not is_kept:
            broken[name] = _reason(name, face, components)
    return broken


def _rating(component: str, scene: Scene, components: Mapping[str, float]) -> float:
    """Returns a component's rating, or NaN if it was not measured."""
    rating = components.get(component, math.nan)
    if component == "SingleFacePresent" and math.isnan(rating):  # as when every face is scored
        return BEST_RATING if scene.face_count == 1 else 0
    return rating


def _reason(rule: str, face: Face, components: Mapping[str, float]) -> str:
    """Returns the reason to give for a rule that a face breaks."""
    if rule == "max_roll" and face.quarter_turns:
        return "sideways"
    if rule == "HeadSize" and components.get("HeadSize.native", 0) > IDEAL_HEAD_SIZE:
        return "too_close"
    return FRAMING_RULES[rule].reason if rule in FRAMING_RULES else COMPONENT_REASONS[rule]


def as_settings(rules: Rules) -> str:
    """Returns the rules as a user would type them, such as ``max_faces=1, max_roll=20``."""
    return ", ".join(f"{name}={limit:g}" for name, limit in rules.items())
