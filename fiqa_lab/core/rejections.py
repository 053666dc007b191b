"""Chooses the reasons that a gate gives for a rejection, so that there is always at least one.

A *cost* is the scorer's estimate of how serious one fault is, such as blur, roughly in the unit of
its score. The *shortfall* is how far a face's score lies below the gate's threshold.
"""

from collections.abc import Iterable, Mapping

from fiqa_lab.core.advice import LOW_QUALITY
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.reasons import MIN_REASON_COST, costs_of

#: The reason for each status of an image without a score. Any other status gets ``LOW_QUALITY``.
STATUS_REASONS = {
    "no_face": "no_face",
    "unreadable": "unreadable",
    "truncated": "unreadable",
    "too_large": "too_large",
    "too_many_faces": "several_faces",
}
#: A slight fault is named only if it costs this much, and makes up this share of the shortfall.
MIN_SLIGHT_COST = 0.1
MIN_SHORTFALL_SHARE = 0.2
#: These are named only if they are clear. A scorer can mistake the colour of a person's skin for a
#: slight fault of the light, and any soft or pale picture for an edited one.
ONLY_IF_CLEAR = ("dark", "bright", "colour_cast", "no_colour", "filter")
#: Reasons that another reason makes doubtful or needless. A face that is cut by the picture's edge
#: looks turned, tilted and covered, and has its missing part filled with black.
EXPLAINED_BY = {
    "out_of_frame": ("pose", "tilted", "occlusion", "uneven_light", "dark", "off_centre"),
    "too_far": ("low_resolution", "blur", "compression"),
    "sideways": ("tilted",),
}


def faults_behind(outputs: Mapping[str, float], shortfall: float) -> list[str]:
    """Returns the faults that keep a score below a threshold, the costliest first.

    They are all the clear faults, and then as many slight ones as it takes to make up the
    shortfall.

    Example:
        >>> faults_behind({"cost_blur": 0.3, "cost_pose": 0.2, "cost_dark": 0.4}, shortfall=0.25)
        ['blur']
    """
    least_slight_cost = max(MIN_SLIGHT_COST, MIN_SHORTFALL_SHARE * shortfall)
    faults = []
    explained = 0.0
    for fault, cost in costs_of(outputs).items():
        is_needed = explained < shortfall and cost >= least_slight_cost
        if cost >= MIN_REASON_COST or (is_needed and fault not in ONLY_IF_CLEAR):
            faults.append(fault)
            explained += cost
    return faults


def rejection_reasons(
    result: Assessment, threshold: float, rule_reasons: Iterable[str], has_slipped_out: bool
) -> tuple[str, ...]:
    """Returns why a photograph is rejected, with what to mend first at the front.

    Args:
        result: Its assessment.
        threshold: The score that it needed.
        rule_reasons: The reasons of the rules that it breaks.
        has_slipped_out: Whether its face is plainly out of the frame. That explains a low score,
            even if there is no rule on it.
    """
    reasons = list(rule_reasons)
    if result.status != "ok":
        reasons += result.reasons  # A picture may be too dark to show its face.
    elif result.score is not None and result.score < threshold:
        if has_slipped_out:
            reasons.append("out_of_frame")
        reasons += faults_behind(result.outputs, threshold - result.score)
    left_out = {each for reason in reasons for each in EXPLAINED_BY.get(reason, ())}
    kept = tuple(reason for reason in dict.fromkeys(reasons) if reason not in left_out)
    return kept or (STATUS_REASONS.get(result.status, LOW_QUALITY),)
