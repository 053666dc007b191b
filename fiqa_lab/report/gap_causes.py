"""Works out how much of a gap between groups is explained by faults in the photographs.

A scorer (a face quality method) rejects the images that it rates below a threshold. A gap is the
amount by which one group's share of rejected images exceeds the other groups' share. The table
``reasons`` counts the rejected images by their worst fault, such as blur, or under ``NO_REASON`` if
no fault was found. So a gap can be split into an excess for each reason::

    Rejected    in all    blur    NO_REASON
    the group   30%       20%     10%
    the others  10%        5%      5%
    excess      20%       15%      5%

Here faults explain 15 of the gap's 20 points, which is a share of 0.75.

The argument ``system`` holds the results for one face recognition network. Its
``rows("reasons")`` has one row for each threshold, group and reason, with the count ``rejected``.
An *attribute*, such as sex, defines the groups, and the attribute ``all`` means everyone.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.report.system_results import GapRow, SystemResults, is_rejected_more
from fiqa_lab.studies.audit.reasons import FAILED, NO_REASON


class GapCause(NamedTuple):
    """How much of a gap is explained by faults in the photographs.

    Attributes:
        share: The share of the gap that is explained, from 0 to 1.
        main_fault: The fault with the greatest excess, in words. Empty if nothing is known.
    """

    share: float
    main_fault: str


UNKNOWN_CAUSE = GapCause(0, "")


def gap_cause(system: SystemResults, gap: GapRow) -> GapCause:
    """Returns how far faults explain why a group is rejected more often than the others.

    The cause is unknown if the study has no reasons, or if the group is not rejected more often.
    """
    keys = _threshold_keys(gap) | {"attribute": gap.attribute}
    reasons = system.rows("reasons", **keys)
    if reasons.empty or not is_rejected_more(gap):
        return UNKNOWN_CAUSE
    # Results that were anonymised for sharing may lack some groups' rows, or the others' rate.
    if gap.attribute in system.attributes_with_hidden_groups or np.isnan(gap.rate_others):
        return _cause_against_everyone_else(system, gap)
    other_images = system.rows("gaps", **keys)["images"].sum() - gap.images
    # A reason's excess is (the group's count / its images) - (the others' count / their images).
    # So divide this group's counts by its images, divide every other group's counts by minus the
    # others' images, and add up the results for each reason.
    weights = np.where(reasons["group"] == gap.group, 1 / gap.images, -1 / other_images)
    weighted = (reasons["rejected"] * weights).where(reasons["reason"] != NO_REASON, 0)
    excess = weighted.groupby(reasons["reason"]).sum()
    return _cause_from_excess(excess, gap.rate - gap.rate_others)


def _threshold_keys(gap: GapRow) -> dict[str, object]:
    """Returns the column values that select the rows at this gap's scorer and quality threshold.

    ``discard`` is the share of all images that the threshold is to reject. ``set_by`` is ``share``
    if the threshold was computed from that share, or ``calibration`` if the user had stored it.
    """
    return {"scorer": gap.scorer, "discard": gap.discard, "set_by": gap.set_by}


def _cause_against_everyone_else(system: SystemResults, gap: GapRow) -> GapCause:
    """Returns a gap's cause without using the other groups' rows.

    Results that were anonymised for sharing may lack those rows. The others' counts are then worked
    out as everyone's counts minus this group's counts.
    """

    def counts_by_reason(**values: object) -> pd.Series:
        rows = system.rows("reasons", **values, **_threshold_keys(gap))
        return rows.set_index("reason")["rejected"]

    of_everyone = counts_by_reason(attribute="all")
    of_group = counts_by_reason(attribute=gap.attribute, group=gap.group)
    of_group = of_group.reindex(of_everyone.index, fill_value=0)
    other_images = system.overall["images"] - gap.images
    excess = of_group / gap.images - (of_everyone - of_group) / other_images
    if excess.sum() > 0:
        return _cause_from_excess(excess.where(excess.index != NO_REASON, 0), excess.sum())
    return UNKNOWN_CAUSE


def _cause_from_excess(excess: pd.Series, gap_size: float) -> GapCause:
    """Returns the share of a gap that faults explain, and the main fault.

    Args:
        excess: For each reason, the group's rate of rejection minus the others' rate. The value for
            ``NO_REASON`` must be 0.
        gap_size: The same difference for all rejections together.
    """
    main_fault = str(excess.idxmax()).replace(FAILED, "no face found").replace("_", " ")
    return GapCause(float(np.clip(excess.sum() / gap_size, 0, 1)), main_fault)
