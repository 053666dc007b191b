"""Works out the baseline of a calibration or a bundle from before baselines were stored.

A calibration is a stored quality threshold, and a bundle is a zip file that holds one with its
networks. The *baseline* says what the threshold did on the images that it was chosen on, and how
many independent images those were worth: their *effective size*. Where an old file leaves that size
in doubt, a low value is taken, so that new images are not said to differ on weak evidence.
"""

from typing import Any

import numpy as np

from fiqa_lab.core.calibration import Baseline

#: The width of a 95% confidence interval, in standard errors.
INTERVAL_WIDTH = 3.92
#: The correlation that is assumed between the scores of one person's images.
CORRELATION_WITHIN_PERSON = 0.5
#: How many images of each person are assumed among photographs that had no labels.
UNLABELLED_IMAGES_PER_PERSON = 5
#: Quantiles lie on one line if they bend by less than this share of the largest, in 32-bit floats.
ROUNDING = 1e-6


def baseline_of_old_calibration(content: dict[str, Any], version: int) -> Baseline:
    """Returns the baseline for the parsed JSON of a calibration of format 1, 2 or 3."""
    everyone = next((row for row in content["effects"] if row["attribute"] == "all"), None)
    if everyone is None:  # The row was left out, as it described only one or two people.
        return Baseline.from_quantiles(
            content["threshold"], content["target"], content["reference"], size=1
        )
    images = everyone["images"]
    failed = everyone["failed"]
    share = everyone["discard"]
    rejected = round(share * images)
    if version == 1:  # Its counts leave out the images without a score.
        images += failed
        rejected += failed
    images_per_person = images / everyone.get("people", images)
    if content["reference"]["name"].endswith("(unlabelled)"):  # Each image counted as a person.
        images_per_person = UNLABELLED_IMAGES_PER_PERSON
    size = images / (1 + (images_per_person - 1) * CORRELATION_WITHIN_PERSON)
    # The share's interval allowed for each person's real number of images.
    width = (everyone["discard_high"] or 0) - (everyone["discard_low"] or 0)
    if width and 0 < share < 1:
        size = min(size, share * (1 - share) * (INTERVAL_WIDTH / width) ** 2)
    return Baseline(rejected / images, failed / images, max(1, size))


def baseline_of_old_bundle(manifest: dict[str, Any]) -> Baseline:
    """Returns the baseline for the manifest of a bundle of format 1, which holds no counts.

    Its size is the fewest scores that can give the stored quantiles, and is at most 101. Quantiles
    are interpolated between the sorted scores, so each score but the outer two makes one bend in
    them, and a bend shows in at most two second differences.
    """
    quantiles = np.array(manifest["reference"]["quantiles"], float)
    is_bent = np.abs(np.diff(quantiles, 2)) > ROUNDING * np.abs(quantiles).max()
    size = int(is_bent.sum()) // 2 + 2
    target = manifest["target"] or {}
    return Baseline.from_quantiles(manifest["threshold"], target, manifest["reference"], size)
