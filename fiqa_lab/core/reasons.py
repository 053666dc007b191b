"""The reasons why a face's quality is poor, and the advice that goes with each.

A reason is a fault, such as blur. Some scorers (quality methods) output a *cost* for each fault
beside the quality score. A cost of 0.7 for blur means that blur lowered the score by about 0.7.
"""

from collections.abc import Mapping

import numpy as np

from fiqa_lab.core.media.photo import Photo

#: For each reason, a sentence that tells the person in the photograph what to do.
ADVICE = {
    "blur": "Hold the camera still, and let it focus on your face.",
    "low_resolution": "Move closer to the camera, or send a larger picture.",
    "noise": "Find more light, so that the picture is less grainy.",
    "compression": "Send the original photograph, not a forwarded or compressed copy.",
    "dark": "Turn towards a light, or move somewhere brighter.",
    "bright": "Move out of the glare, or turn off the flash.",
    "occlusion": "Make sure that nothing covers your eyes, nose or mouth.",
    "pose": "Look straight at the camera, and hold it level with your eyes.",
}
REASONS = tuple(ADVICE)
#: The start of the names of a scorer's costs: its output ``cost_blur`` is the cost of blur.
COST_PREFIX = "cost_"
#: The least cost that makes a fault a reason, in standard deviations of undamaged faces' scores.
MIN_REASON_COST = 0.5

# Judging the exposure of a photograph without a face. Grey levels are from 0 to 255.
SAMPLES_PER_SIDE = 100  # about this many pixels are read along each side
DARK_QUANTILE = 0.9  # it is dark if its 90th percentile is below DARK_LEVEL
DARK_LEVEL = 45
BRIGHT_QUANTILE = 0.4  # it is bright if its 40th percentile is above BRIGHT_LEVEL
BRIGHT_LEVEL = 215


def reasons_of(outputs: Mapping[str, float]) -> tuple[str, ...]:
    """Returns the faults whose costs in a scorer's outputs are noticeable, the costliest first.

    Example:
        >>> reasons_of({"score": -2.0, "cost_blur": 0.7, "cost_dark": 0.1, "cost_pose": 1.2})
        ('pose', 'blur')
    """
    costs = {
        reason: outputs[COST_PREFIX + reason]
        for reason in REASONS
        if COST_PREFIX + reason in outputs
    }
    noticeable = [reason for reason, cost in costs.items() if cost >= MIN_REASON_COST]
    return tuple(sorted(noticeable, key=lambda reason: -costs[reason]))


def why_no_face(photo: Photo | np.ndarray) -> tuple[str, ...]:
    """Returns the reasons for a photograph in which no face was found.

    A nearly black one is ``dark`` and a nearly white one ``bright``. Any other gets no reason.
    """
    pixels = Photo.of(photo).overview()
    row_step, column_step = (max(1, side // SAMPLES_PER_SIDE) for side in pixels.shape[:2])
    grey = pixels[::row_step, ::column_step].mean(2)
    most_are_above, most_are_below = np.quantile(grey, [BRIGHT_QUANTILE, DARK_QUANTILE])
    if most_are_below < DARK_LEVEL:
        return ("dark",)
    if most_are_above > BRIGHT_LEVEL:
        return ("bright",)
    return ()
