"""Estimates how serious each reason, such as blur or pose, is in each training face.

That number is the reason's *cost*. A model learns to predict the costs, so that it can say why a
face is poor. A cost starts from how much the fault lowers the face's label (the quality that the
model learns), and is in the same unit. It is then raised for a fault that is plain to see, and
lowered for pose. So the costs rank a face's faults, and do not add up to what its label lacks.

Each of the N training faces, or *rows*, is an original image or a *view*. A view is a copy of an
image with one or two simulated faults of known strength.

- An image's *real* costs come from fitting the images' labels to their heads' poses, and to any
  grades of their faults (see ``grades.py``).
- A view has its image's costs too. Its label is usually lower than its image's, and that drop is
  divided among its simulated faults.
"""

import numpy as np
from scipy.optimize import nnls

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.shared.grades import CLEAR, MILD, SEVERE, UNKNOWN, are_graded
from fiqa_lab.pipeline.disk_array import row_blocks

# A pose is a turn (left or right) and a nod (up or down). Its cost is a weighted sum of ramps, each
# a function of the turn or of the nod. A ramp is 0 up to its start, rises over its length, and is
# then level.
TURN_RAMP_LENGTH = 0.2  # radians
TURN_RAMP_STARTS = np.arange(0.3, 1.3, TURN_RAMP_LENGTH)  # radians
NOD_RAMP_LENGTH = 0.1  # as a share of the distance from the eyes to the mouth
NOD_RAMP_STARTS = (0.1, 0.2)  # in the same unit, up or down from the median face's nod
#: The typical cost of a fault is a weighted sum of these powers of its strength.
STRENGTH_POWERS = (0.5, 1, 2, 4)
#: Each fit uses at most this many images or views, so that its memory does not grow with the data.
MAX_FITTED_ROWS = 30_000
#: An image that is worse, or better, than its faults would suggest has their costs multiplied by a
#: factor in this range.
COST_FACTORS = (0.7, 2.0)
#: So much of the cost of pose is waived. Nearly every snapshot shows a slightly turned head, which
#: should not be named ahead of a clear fault.
POSE_ALLOWANCE = 0.5
#: A simulated fault of this strength or more counts as clear.
CLEAR_STRENGTH = 0.35
#: These faults are plain to see, but often do no harm. So they are given only their true cost.
OFTEN_HARMLESS = ("no_colour", "colour_cast")
# An image whose label is this low even without its known faults has some other fault. Its ungraded
# costs of 0 may then be wrong, so they get this weight in the loss, in place of 1.
UNEXPLAINED_LABEL = -1
UNEXPLAINED_WEIGHT = 0.1
POSE = REASONS.index("pose")


def sampled_rows(examples: Examples, mask: np.ndarray, count: int = MAX_FITTED_ROWS) -> np.ndarray:
    """Returns up to ``count`` of the marked rows, drawn at random, in rising order."""
    rows = np.flatnonzero(mask)
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(examples.options.seed).choice(rows, count, replace=False))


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


def _pose_ramps(faces: np.ndarray, usual_nod: float) -> np.ndarray:
    """Returns how far each head turns and nods past each ramp's start, ``[N, ramps]``.

    For example, the ramp that starts at 0.3 is 0 for a turn up to 0.3, then rises, and stays at 0.2
    from a turn of 0.5. All are 0 for a face without landmarks.
    """
    turn, nod = turn_and_nod(faces)
    nod = abs(nod - usual_nod)
    turn_ramps = [(turn - start).clip(0, TURN_RAMP_LENGTH) for start in TURN_RAMP_STARTS]
    nod_ramps = [(nod - start).clip(0, NOD_RAMP_LENGTH) for start in NOD_RAMP_STARTS]
    return np.nan_to_num(np.transpose(turn_ramps + nod_ramps))


def typical_real_costs(
    faces: np.ndarray, grades: np.ndarray, labels: np.ndarray, fitted: np.ndarray
) -> np.ndarray:
    """Returns what each image's pose and graded faults typically cost, ``[images, reasons]``.

    The costs are fitted by least squares, as ``label = constant - costs``. They are 0 for a nearly
    frontal face without faults, and never fall as the head turns further or a grade rises.

    Args:
        faces: Each image's box, confidence and landmarks, ``[images, 15]``.
        grades: Each image's grade for each reason, ``[images, reasons]``.
        labels: Each image's quality label, ``[images]``.
        fitted: The rows of the images to fit the costs to.
    """
    costs = np.zeros(grades.shape, "f4")
    if not len(fitted):
        return costs
    nods = turn_and_nod(faces[fitted])[1]
    usual_nod = float(np.nanmedian(nods)) if np.isfinite(nods).any() else 0.0
    levels = (MILD, CLEAR, SEVERE)

    def terms(rows: np.ndarray | slice) -> np.ndarray:
        """Returns whether each reason reaches each level, and then the ramps, ``[rows, terms]``."""
        steps = [grades[rows] >= level for level in levels]
        return np.hstack([*steps, _pose_ramps(faces[rows], usual_nod)])

    # Subtracting the means removes the constant. What is left to explain is ``shortfall``: how far
    # each label lies below the mean label.
    fitted_terms = terms(fitted)
    shortfall = labels[fitted].mean() - labels[fitted]
    weights, _ = nnls(fitted_terms - fitted_terms.mean(0), shortfall)  # No weight is negative.

    reason_of_term = np.full(len(weights), POSE)
    reason_of_term[: len(levels) * len(REASONS)] = np.tile(range(len(REASONS)), len(levels))
    term_to_cost = weights[:, None] * np.eye(len(REASONS))[reason_of_term]  # [terms, reasons]
    for block in row_blocks(len(costs)):
        costs[block] = terms(block) @ term_to_cost
    return costs


def real_costs(examples: Examples, labels: np.ndarray) -> np.ndarray:
    """Returns the ``typical_real_costs`` of a table's images, given its rows' labels.

    Graded and ungraded images are fitted apart, since the faults of the latter are unknown, and not
    absent. The people who are held out for validation are not fitted to.
    """
    grades = examples.fault_grades
    images = slice(len(grades))  # The images come before their views.
    faces = examples.crops.table.faces
    fit_on = ~examples.held_out[images] & np.isfinite(labels[images])
    is_graded = are_graded(grades)
    costs = np.zeros(grades.shape, "f4")
    for part in (is_graded, ~is_graded):
        fitted = sampled_rows(examples, fit_on[part])
        costs[part] = typical_real_costs(faces[part], grades[part], labels[images][part], fitted)
    return costs


def _strength_powers(strengths: np.ndarray) -> np.ndarray:
    """Returns ``STRENGTH_POWERS`` of each strength, along a new last axis."""
    return strengths[..., None] ** np.array(STRENGTH_POWERS)


def fit_fault_curves(strengths: np.ndarray, drops: np.ndarray) -> np.ndarray:
    """Returns what each simulated fault typically costs, as weights, ``[faults, powers]``.

    Args:
        strengths: The strength of each fault in some views, from 0 to 1, ``[views, faults]``. Only
            the views with a single fault are used.
        drops: How far each view's label lies below its image's, ``[views]``.
    """
    has_one_fault = np.count_nonzero(strengths, axis=1) == 1
    curves = np.zeros((strengths.shape[1], len(STRENGTH_POWERS)))
    for fault, strength in enumerate(strengths.T):
        rows = has_one_fault & (strength > 0)
        if rows.any():
            curves[fault], _ = nnls(_strength_powers(strength[rows]), drops[rows])
    return curves


def share_drop(drop: float, strengths: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Divides a view's drop in label among its faults, by their typical costs, ``[faults]``.

    A rise counts as no drop. ``curves`` is the result of ``fit_fault_curves``.
    """
    typical = (_strength_powers(strengths) * curves).sum(1)
    typical += 1e-6 * strengths  # if none of its faults has a typical cost, the strengths decide
    return max(drop, 0) * typical / max(typical.sum(), 1e-12)  # Without faults, the sum is 0.


class ReasonCosts:
    """Gives the costs of any row. It stores nothing for a view, as there may be many millions.

    Args:
        examples: The table of training faces.
        labels: Each row's label, ``[N]``.
        clear_cost: The least cost of a clear fault. A fault that anybody would name, such as a dark
            picture, is thus given as a reason even where the recognisers cope with it.
    """

    def __init__(self, examples: Examples, labels: np.ndarray, clear_cost: float) -> None:
        self._examples = examples
        self._labels = labels
        self._table = examples.crops.table
        self._grades = examples.fault_grades
        self._typical = real_costs(examples, labels)
        self._least = np.where(np.isin(REASONS, OFTEN_HARMLESS), 0, clear_cost)
        self._reason_of_fault = [REASONS.index(name) for name in self._table.faults.faults]

        # What a faultless image scores on average, from which an image's shortfall is measured.
        self._faultless_label = np.nanmean(labels[examples.clean] + self._typical.sum(1))
        has_drop = np.isfinite(labels) & np.isfinite(labels)[examples.source]
        views = sampled_rows(examples, has_drop & ~examples.held_out & ~examples.clean)
        strengths = np.reshape(
            [self._table.strengths(row) for row in views], (-1, len(self._reason_of_fault))
        )
        self._curves = fit_fault_curves(strengths, labels[examples.source[views]] - labels[views])

    def __call__(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns a row's cost for each of ``REASONS``, and each one's weight in the loss."""
        image = self._examples.source[row]  # An image is its own source.
        image_label = np.nan_to_num(self._labels[image])
        grades = self._grades[image]
        typical = self._typical[image]

        shortfall = self._faultless_label - image_label
        costs = typical * np.clip(shortfall / max(typical.sum(), 1e-12), *COST_FACTORS)
        costs[POSE] = max(0, costs[POSE] - POSE_ALLOWANCE)
        costs = np.maximum(costs, self._least * (grades >= CLEAR))
        is_explained = image_label + typical.sum() > UNEXPLAINED_LABEL

        if row != image:
            strengths = self._table.strengths(row)
            drop = np.nan_to_num(image_label - self._labels[row])
            least = self._least[self._reason_of_fault] * (strengths / CLEAR_STRENGTH).clip(0, 1)
            shares = share_drop(drop, strengths, self._curves)
            costs[self._reason_of_fault] += np.maximum(shares, least)

        is_certain = (grades != UNKNOWN) | (costs > 0) | is_explained
        return costs.astype("f4"), np.where(is_certain, 1, UNEXPLAINED_WEIGHT).astype("f4")
