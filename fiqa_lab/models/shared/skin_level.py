"""Takes out of the labels whatever follows from how dark or pale a face's skin appears.

A face's *skin level* is the median grey value of its middle, from 0 to 255. In collections of
photographs, faces of a low level have lower labels, as dim photographs tend to be poor in other
ways too. A model that learnt this would mark down dark skin in the best of light. Equalising the
races does not prevent that, since the trend holds within each race.
"""

from itertools import pairwise

import numpy as np

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.data.faults.lighting import FACE_AREA, GREY_WEIGHTS
from fiqa_lab.data.faults.occluders import CROP_SIZE
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.shared.costs import POSE, real_costs, sampled_rows
from fiqa_lab.models.shared.grades import CLEAR

#: The trend is a line from each of these levels to the next, and is flat beyond them. No skin in
#: good light is below the first, so darker faces keep their lower labels.
LEVELS = (45, 90, 150)
#: The trend is shrunk towards 0, as if so many more images showed none. So a few cannot tilt it.
PRIOR_IMAGES = 3
#: The trend fades out between these costs of pose, as the middle of a profile's crop is not skin.
TURNED_COSTS = (1.0, 2.5)
DARK = REASONS.index("dark")


def skin_levels(examples: Examples) -> np.ndarray:
    """Returns the skin level of each original image, ``[images]``."""

    def measure() -> np.ndarray:
        crops = (examples.crops(row, CROP_SIZE) for row in range(examples.clean.sum()))
        return np.array([np.median(crop[FACE_AREA] @ GREY_WEIGHTS) for crop in crops])

    return examples.cached(measure, "skin levels")


def level_trend(
    levels: np.ndarray, labels: np.ndarray, kinds: list[np.ndarray], fitted: np.ndarray
) -> np.ndarray:
    """Returns the part of each label that follows from its skin level, ``[images]``.

    Args:
        levels: Each image's skin level, ``[images]``.
        labels: Each image's label, ``[images]``.
        kinds: Ways to sort the images, such as by sex. Each holds a number for every image. The
            trend is that among images of one kind.
        fitted: The rows of the images to fit the trend to. Its mean over them is 0.
    """
    ramps = np.transpose([np.interp(levels, ends, (0, 1)) for ends in pairwise(LEVELS)])
    ramps -= ramps[fitted].mean(0)
    constants = [kind[fitted, None] == np.unique(kind[fitted]) for kind in kinds]
    terms = np.hstack([ramps[fitted], *constants])
    prior = np.sqrt(PRIOR_IMAGES) * np.eye(ramps.shape[1], terms.shape[1])
    targets = np.r_[labels[fitted], np.zeros(len(prior))]
    weights = np.linalg.lstsq(np.vstack([terms, prior]), targets, rcond=None)[0]
    return ramps @ weights[: ramps.shape[1]]


def skin_level_trend(examples: Examples, labels: np.ndarray) -> np.ndarray:
    """Returns the ``level_trend`` of each original image, given their labels, both ``[images]``.

    It is fitted among images of one data set and group, and of like pose and faults. Images that
    are graded as clearly dark are not fitted to.
    """
    images = slice(len(labels))  # The images come before their views.
    levels = skin_levels(examples)
    costs = real_costs(examples, labels)
    is_lit = (levels >= LEVELS[0]) & (examples.fault_grades[:, DARK] < CLEAR)
    frontality = np.interp(costs[:, POSE], TURNED_COSTS, (1, 0))
    may_fit = is_lit & (frontality == 1) & np.isfinite(labels) & ~examples.held_out[images]
    fitted = sampled_rows(examples, may_fit)
    if not len(fitted):
        return np.zeros(len(labels))
    without_faults = labels + costs.sum(1) - costs[:, DARK]
    kinds = [kind[images] for kind in (examples.dataset_number, *examples.groups.values())]
    return frontality * level_trend(levels, without_faults, kinds, fitted)
