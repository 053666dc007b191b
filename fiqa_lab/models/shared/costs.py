"""Estimates how much quality each training face loses to each cause, such as blur or pose.

The quality that is lost to one cause is that cause's *cost*. A model learns to predict the costs,
so that it can say why a face is poor. They are derived from the faces' labels (the qualities that
the model learns), and are in the same unit.

Each of the N training faces, or *rows*, is an original image or a *view*. A view is a copy of an
image with one or two simulated faults of known strength.

- A view's label is usually lower than its image's. That drop is divided among the view's faults.
- Pose is not simulated. Its cost comes from fitting the images' labels to their heads' poses.
"""

import numpy as np
from scipy.optimize import nnls

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.data.faults.training_faults import TRAINING_FAULTS
from fiqa_lab.models.examples import Examples

# A pose is a turn (left or right) and a nod (up or down). Its cost is a weighted sum of ramps, each
# a function of the turn or of the nod. A ramp is 0 up to its start, rises over its length, and is
# then level.
TURN_RAMP_LENGTH = 0.2  # radians
TURN_RAMP_STARTS = np.arange(0.3, 1.3, TURN_RAMP_LENGTH)  # radians
NOD_RAMP_LENGTH = 0.1  # as a share of the distance from the eyes to the mouth
NOD_RAMP_STARTS = (0.1, 0.2)  # in the same unit, up or down from the median face's nod
#: The typical cost of a fault is a weighted sum of these powers of its strength.
STRENGTH_POWERS = (0.5, 1, 2, 4)


def turn_and_nod(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimates each head's pose from its five landmarks.

    Args:
        faces: One row for each face, ``[N, 15]``: a box (four values), the detector's confidence,
            and then the x and y of the two eyes, the nose and the two corners of the mouth.

    Returns:
        Two arrays of shape ``[N]``, with NaN for a face that has no landmarks. The turn is the
        angle from frontal in radians. It is never negative, so left and right are alike. The nod is
        how far down the face the nose lies, from 0 at the eyes to 1 at the mouth.
    """
    # Read each point (x, y) as the complex number x + iy, which gives [N, 5]. Columns 0 and 1 are
    # the eyes, 2 is the nose, and 3 and 4 are the corners of the mouth.
    landmarks = faces[:, 5:].astype(float).view(complex)
    between_eyes = landmarks[:, :2].mean(1)
    with np.errstate(all="ignore"):  # an image that came cropped has all its landmarks at 0
        eyes_to_mouth = landmarks[:, 3:].mean(1) - between_eyes
        # Dividing by a complex number rotates and scales. Here it puts the point between the eyes
        # at 0 and the mouth at 1, whatever the face's size and tilt. So a nose at 0.6 + 0.1i is 0.6
        # of the way down to the mouth, and 0.1 of that distance to one side.
        nose = (landmarks[:, 2] - between_eyes) / eyes_to_mouth
        eye_distance = abs((landmarks[:, 1] - landmarks[:, 0]) / eyes_to_mouth)
    # Say the eyes are really d apart, and the nose sticks out by d / 2. As the head turns, the nose
    # swings sideways in the picture, and the eyes seem to move closer together:
    #     the nose's offset  = d / 2 * sin(turn)
    #     the eyes' distance = d * cos(turn)
    # So tan(turn) = 2 * offset / distance. The offset alone would be a poor guide, since a sine
    # hardly changes near 90 degrees.
    turn = np.arctan2(2 * abs(nose.imag), eye_distance)
    return turn, nose.real


def pose_costs(faces: np.ndarray, labels: np.ndarray, fit_on: np.ndarray) -> np.ndarray:
    """Returns how much of its label each face loses to its pose, ``[N]``.

    The cost is fitted to the labels by least squares. It is 0 for a nearly frontal face and for
    one without landmarks, and never falls as the head turns or nods further.

    Args:
        faces: Each face's box, confidence and landmarks, ``[N, 15]``.
        labels: Each face's quality label, ``[N]``.
        fit_on: A mask of the faces to fit the cost to, ``[N]``.
    """
    turn, nod = turn_and_nod(faces)
    fit_on = fit_on & np.isfinite(turn)
    if not fit_on.any():
        return np.zeros(len(faces))
    nod = abs(nod - np.median(nod[fit_on]))
    # A ramp is how far the turn or the nod goes past a start, up to a cap. For example, the ramp
    # that starts at 0.3 is 0 for a turn up to 0.3, then rises, and stays at 0.2 from a turn of 0.5.
    turn_ramps = [(turn - start).clip(0, TURN_RAMP_LENGTH) for start in TURN_RAMP_STARTS]
    nod_ramps = [(nod - start).clip(0, NOD_RAMP_LENGTH) for start in NOD_RAMP_STARTS]
    ramps = np.nan_to_num(np.transpose(turn_ramps + nod_ramps))  # [N, ramps]

    # Fit label = constant - ramps @ weights. Subtracting the means removes the constant. What is
    # left to explain is ``shortfall``: how far each label lies below the mean label.
    centred_ramps = ramps[fit_on] - ramps[fit_on].mean(0)
    shortfall = labels[fit_on].mean() - labels[fit_on]
    weights, _ = nnls(centred_ramps, shortfall)  # least squares without negative weights
    # The cost uses the ramps as they were before centring, so that a frontal face costs 0.
    return ramps @ weights


def fault_costs(strengths: np.ndarray, drops: np.ndarray, fit_on: np.ndarray) -> np.ndarray:
    """Shares each view's drop in label among its faults, and returns the shares, ``[N, faults]``.

    The views with a single fault show what each fault typically costs at each strength. A view
    with several faults has its drop divided in proportion to their typical costs.

    Args:
        strengths: The strength of each fault in each row, from 0 to 1, ``[N, faults]``.
        drops: How far each row's label lies below its image's, ``[N]``. A rise counts as no drop.
        fit_on: A mask of the rows from which the typical costs are estimated, ``[N]``.
    """
    has_one_fault = fit_on & (np.count_nonzero(strengths, axis=1) == 1)
    typical = np.zeros(strengths.shape)
    for fault, strength in enumerate(strengths.T):
        powers = np.transpose([strength**power for power in STRENGTH_POWERS])
        rows = has_one_fault & (strength > 0)
        if rows.any():
            weights, _ = nnls(powers[rows], drops[rows])
            typical[:, fault] = powers @ weights
    typical += 1e-6 * strengths  # if no fault of a view has a typical cost, the strengths decide
    total = typical.sum(1, keepdims=True).clip(1e-12)  # a row without faults has a total of 0
    return drops.clip(0)[:, None] * typical / total


def reason_costs(examples: Examples, labels: np.ndarray) -> np.ndarray:
    """Returns how much quality each row loses to each reason, ``[N, reasons]``.

    The reasons are the simulated faults and pose, in the order of ``REASONS``. Their costs are
    estimated without the people who are held out for validation.
    """
    is_original = examples.clean  # true for an image, and false for a view, [N]
    # For a view, `source` gives the row of its original image. For an image, it gives its own row.
    image_labels = labels[examples.source]
    has_both_labels = np.isfinite(labels + image_labels)
    fit_on = ~examples.held_out & has_both_labels
    by_fault = fault_costs(examples.fault_strengths, np.nan_to_num(image_labels - labels), fit_on)
    faces = examples.crops.table.faces  # each image's box, confidence and landmarks
    by_pose = pose_costs(faces, labels[is_original], fit_on[is_original])
    costs = dict(zip(TRAINING_FAULTS, by_fault.T, strict=True))
    # `by_pose` has a cost for each original image only, and a view takes its image's. The images
    # come first in the table, so the image in row 7 also has entry 7 of `by_pose`.
    costs["pose"] = by_pose[examples.source]
    return np.transpose([costs.get(name, np.zeros(len(labels))) for name in REASONS])
