"""Counts why each group's images are rejected, such as for blur or darkness.

If one group of people is rejected more often, this shows whether the cause lies in how their
photographs were taken.

A *scorer* gives each image a quality score, and those below a threshold are rejected. Some scorers
also name each image's faults, its *reasons*, worst first.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fiqa_lab.core.advice import LOW_QUALITY
from fiqa_lab.core.reasons import REASONS
from fiqa_lab.studies.audit.gaps import AuditedThreshold
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.schema import Row

#: Stands in place of a fault for an image that has no score.
FAILED = "failed"
#: Stands in place of a fault for an image in which the scorer finds none.
NO_REASON = "none"
#: The columns that identify a quality threshold in the table ``reasons``. ``discard`` is the share
#: of images that it is meant to reject. ``set_by`` says whether the threshold was chosen to reject
#: that share, or was read from the user's calibration file.
THRESHOLD_KEYS = ("recognizer", "aligner", "scorer", "discard", "set_by")


def reason_rows(
    system: System, protocol: StudyProtocol, thresholds: Sequence[AuditedThreshold]
) -> Iterator[Row]:
    """Yields the rows of the table ``reasons``, for each quality threshold, group and reason.

    An image counts under its worst fault only. A scorer that cannot name faults borrows them from
    the first scorer in ``system`` that can, and the column ``reasons_by`` says which that is.

    An image that breaks a gate's rule counts under that rule's reason.

    There are no rows if no scorer or rule names faults. Nor are there any if the data set compares
    sets of images (templates), since a fault belongs to a single image.

    Args:
        system: The outputs of the models. Its ``ratings`` hold each scorer's scores and reasons.
        protocol: Holds the data set, and a mask of each group's images.
        thresholds: Each says which images one scorer rejects at one quality threshold.
    """
    reasons_by_scorer = {
        name: rating.reasons
        for name, rating in system.ratings.items()
        if rating.reasons is not None
    }
    if protocol.dataset.templates is not None:
        return
    for threshold in thresholds:
        keys = {key: threshold.columns[key] for key in THRESHOLD_KEYS}
        scorer = keys["scorer"]
        if not reasons_by_scorer and not threshold.breaks:
            continue
        explainer = scorer if scorer in reasons_by_scorer else next(iter(reasons_by_scorer), scorer)
        quality = system.ratings[scorer].quality
        reasons = reasons_by_scorer.get(explainer, np.full(len(quality), "", object))
        if threshold.breaks:
            reasons = np.where(threshold.breaks.any_rule, threshold.breaks.first_reasons, reasons)
        worst = _worst_reasons(reasons, quality)
        for (attribute, label), members in protocol.groups.items():
            counts = pd.Series(worst[members & threshold.discarded]).value_counts()
            # Rules, and another vendor's log, have their own words for faults.
            others = sorted(set(counts.index) - {*REASONS, FAILED, NO_REASON})
            for reason in (*REASONS, *others, FAILED, NO_REASON):
                if reason in counts.index:
                    yield keys | {
                        "attribute": attribute,
                        "group": label,
                        "reasons_by": explainer,
                        "reason": reason,
                        "rejected": counts[reason],
                        "share_of_rejected": counts[reason] / counts.sum(),
                        "share_of_images": counts[reason] / members.sum(),
                    }


def _worst_reasons(reasons: np.ndarray, quality: np.ndarray) -> np.ndarray:
    """Returns each image's worst fault: ``"blur"`` for ``"blur;dark"``.

    An image without a score gets ``FAILED``, and one without a fault gets ``NO_REASON``.
    """
    first = (
        pd.Series(reasons).str.partition(";")[0].replace(["", LOW_QUALITY], NO_REASON).to_numpy()
    )
    return np.where(np.isnan(quality), FAILED, first)
