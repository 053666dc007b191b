"""The reasons why a face's quality is poor, and the advice that goes with each.

A reason is a fault, such as blur. Some scorers (quality methods) output a *cost* for each fault
beside the quality score. A cost says how serious the fault is, roughly in the score's unit. It is
not the score that was lost: a fault that is plain to see has a high cost even if recognisers cope
with it.
"""

import math
from collections.abc import Mapping

import cv2
import numpy as np

from fiqa_lab.core.detection.shadows import centralities, patch_radii, thumbnail
from fiqa_lab.core.media.photo import Photo

#: For each reason, a sentence that tells the person in the photograph what to do.
ADVICE = {
    "blur": "Hold the camera still, and let it focus on your face.",
    "low_resolution": "Move closer to the camera, or send a larger picture.",
    "noise": "Find more light, so that the picture is less grainy.",
    "compression": "Send the original photograph, not a forwarded or compressed copy.",
    "dark": "Turn towards a light, or move somewhere brighter.",
    "bright": "Move out of the glare, or turn off the flash.",
    "occlusion": "Uncover your eyes, nose and mouth: move any sunglasses, mask or hand away.",
    "pose": "Look straight at the camera, and hold it level with your eyes.",
    "uneven_light": "Face the light, or step into the shade, so that your face is evenly lit.",
    "no_colour": "Send a photograph in colour, not in black and white or sepia.",
    "colour_cast": "Move away from coloured light, into daylight or white light.",
    "filter": "Turn off any filters and effects, and send an unedited photograph.",
}
#: Every reason that a scorer can give. A new one goes at the end, as the cache stores flags in this
#: order. A trained model gives only those that its head lists.
REASONS = tuple(ADVICE)
#: The start of the names of a scorer's costs: its output ``cost_blur`` is the cost of blur.
COST_PREFIX = "cost_"
#: The least cost that makes a fault a reason.
MIN_REASON_COST = 0.5

# Judging the exposure of a face, by the grey levels (0 to 255) in the middle of its crop.
MIDDLE_MARGIN = 0.3  # the share of the crop that is left out on each side
MIDDLE_STEP = 3  # pixels between two that are read
HIGHLIGHT_QUANTILE = 0.85
MAX_DIM_HIGHLIGHT = 128  # a face with its highlights below this cannot have too much light
MIN_LIT_MEDIAN = 128  # a face with its median above this cannot have too little

# Judging the exposure of a photograph without a face.
DARK_QUANTILE = 0.9  # it is nearly black if its 90th percentile is below DARK_LEVEL
DARK_LEVEL = 45
BRIGHT_QUANTILE = 0.4  # it is nearly white if its 40th percentile is above BRIGHT_LEVEL
BRIGHT_LEVEL = 215
LIT_LEVEL = 80  # a patch above this could be a face with enough light
UNBURNT_LEVEL = 180  # a patch below this could be a face without too much light
BACKLIGHT_LEVEL = 180  # a figure is against the light if most of the frame's edge is above this
BACKLIGHT_SPREAD = 30  # a level this far below the edge's is no longer part of that light
SILHOUETTE_RADIUS = 0.08  # the figure holds a dark patch of this radius, in shorter sides
SILHOUETTE_CENTRALITY = 0.5  # that patch is at least this near the centre, from 0 to 1


def reasons_of(outputs: Mapping[str, float]) -> tuple[str, ...]:
    """Returns the faults whose costs in a scorer's outputs are noticeable, the costliest first.

    Example:
        >>> reasons_of({"score": -2.0, "cost_blur": 0.7, "cost_dark": 0.1, "cost_pose": 1.2})
        ('pose', 'blur')
    """
    return tuple(reason for reason, cost in costs_of(outputs).items() if cost >= MIN_REASON_COST)


def costs_of(outputs: Mapping[str, float]) -> dict[str, float]:
    """Returns the costs among a scorer's outputs by their reasons, the costliest first."""
    costs = {reason: outputs.get(COST_PREFIX + reason, math.nan) for reason in REASONS}
    known = [reason for reason, cost in costs.items() if not math.isnan(cost)]
    return {reason: costs[reason] for reason in sorted(known, key=lambda reason: -costs[reason])}


def judged_by_face(outputs: dict[str, np.ndarray], crops: np.ndarray) -> dict[str, np.ndarray]:
    """Returns a scorer's outputs, with 0 for any cost of exposure that the face itself belies.

    A network can take a dark face for an overexposed one, if it is behind glare or has much white
    around it. It can take a bright face on a dark ground for a dark one too. The advice would then
    make the photograph worse. The quality score is never changed.

    Args:
        outputs: Each output's ``[N]`` values, by its name.
        crops: The faces that were scored, as RGB bytes, ``[N, size, size, 3]``.
    """
    bright_cost = COST_PREFIX + "bright"
    dark_cost = COST_PREFIX + "dark"
    if bright_cost not in outputs or dark_cost not in outputs:
        return outputs
    margin = int(MIDDLE_MARGIN * crops.shape[1])
    middle = slice(margin, crops.shape[1] - margin, MIDDLE_STEP)
    levels = np.sort(crops[:, middle, middle].mean(3).reshape(len(crops), -1))
    count = levels.shape[1]
    is_dim = levels[:, int(HIGHLIGHT_QUANTILE * count)] < MAX_DIM_HIGHLIGHT
    is_lit = levels[:, count // 2] > MIN_LIT_MEDIAN
    # A dark face with bright edges, as behind flare, must not be told to use less light as well.
    is_dark = ~is_lit & (outputs[dark_cost] >= MIN_REASON_COST)
    return outputs | {
        bright_cost: np.where(is_dim | is_dark, 0, outputs[bright_cost]),
        dark_cost: np.where(is_lit, 0, outputs[dark_cost]),
    }


def why_no_face(photo: Photo | np.ndarray) -> tuple[str, ...]:
    """Returns the reasons for a photograph in which no face was found.

    The reason must be true of the face that was missed, whatever its background is like:

    - ``dark``, if the photograph is nearly black, and has no lit patch that could be a face.
    - ``bright``, if it is nearly white, and has no darker patch that could be a face.
    - ``dark`` too, if it shows a dark figure against the light.

    Any other photograph gets no reason. That includes a bright patch on a dark ground, which may be
    a face in a flash, but may as well be a window behind a dark face.
    """
    grey = thumbnail(Photo.of(photo)).mean(2)
    most_are_above, most_are_below = np.quantile(grey, [BRIGHT_QUANTILE, DARK_QUANTILE])
    if most_are_below < DARK_LEVEL:
        return () if patch_radii(grey > LIT_LEVEL).any() else ("dark",)
    if most_are_above > BRIGHT_LEVEL and not patch_radii(grey < UNBURNT_LEVEL).any():
        return ("bright",)
    return ("dark",) if _shows_silhouette(grey) else ()


def _shows_silhouette(grey: np.ndarray) -> bool:
    """Returns whether a thumbnail's levels show a dark figure, near the centre, against the light.

    It must not be dark clothes or hair with a well-lit face. So the picture may hold no patch of a
    middling level, and the figure's outline no large patch of light.
    """
    edges = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    backlight = np.median(edges)
    is_middling = (grey > LIT_LEVEL) & (grey < backlight - BACKLIGHT_SPREAD)
    if backlight <= BACKLIGHT_LEVEL or patch_radii(is_middling).any():
        return False
    is_dark = grey < DARK_LEVEL
    radii = patch_radii(is_dark) * (centralities(grey.shape) > SILHOUETTE_CENTRALITY)
    if radii.max() < SILHOUETTE_RADIUS * min(grey.shape):
        return False
    # The figure is the connected dark area round its largest patch, with its hollows filled in.
    _, areas = cv2.connectedComponents(is_dark.view("u1"))
    cells = cv2.findNonZero((areas == areas.flat[radii.argmax()]).view("u1"))
    outline = np.zeros(grey.shape, "u1")
    cv2.fillConvexPoly(outline, cv2.convexHull(cells), (1,))
    lit_radii = patch_radii(outline.view(bool) & (grey > LIT_LEVEL))
    return bool(lit_radii.max() < radii.max() / 2)
