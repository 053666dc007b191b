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

The argument ``system`` holds the results for one face recognition network. An *attribute*, such as
sex, defines the groups, and the attribute ``all`` means everyone.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.data.gate_log import GATE_NAME
from fiqa_lab.report.findings import Finding
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.wording import FAULT_NAMES
from fiqa_lab.studies.audit.reasons import FAILED, NO_REASON
from fiqa_lab.studies.results import where

#: Images without a score are mentioned if they make up this share of a group's rejections.
MIN_FAILED_PART = 0.1


class GapCause(NamedTuple):
    """Why a group is rejected more often than the others, as far as a study knows.

    Attributes:
        failed_share: The share of the group's images that got no score, or 0 if they matter little.
        share: The share of the gap that faults explain, from 0 to 1.
        main_fault: The fault with the greatest excess, in words. Empty if nothing is known.
        found_by: The scorer that named the faults, or the gate if its rules named some.
    """

    failed_share: float = 0
    share: float = 0
    main_fault: str = ""
    found_by: str = ""


UNKNOWN_CAUSE = GapCause()


def gap_cause(system: SystemResults, gap: Finding) -> GapCause:
    """Returns the cause of a gap, which is unknown unless the group is rejected more often."""
    if gap.direction <= 0 or gap.threshold is None:
        return UNKNOWN_CAUSE
    of_group = {"attribute": gap.attribute, "group": gap.group}
    failed = system.rows("fairness", scorer=gap.scorer, measure="failed_share", **of_group)
    failed_share = failed["value"].max()  # NaN if there is no row
    cause = GapCause(failed_share if failed_share >= MIN_FAILED_PART * gap.value else 0)

    reasons = system.rows("reasons", **gap.threshold.keys)
    # Another vendor's gate may name a fault for every rejection, whatever the true cause.
    if reasons.empty or system.results.about.get("reasons_are_unverified"):
        return cause
    excess = _excess_by_reason(system, gap, reasons)
    if not excess.sum() > 0:
        return cause
    of_faults = excess.drop([NO_REASON, FAILED], errors="ignore")
    main_fault = FAULT_NAMES[str(of_faults.idxmax())] if len(of_faults) else "a fault"
    has_rules = gap.threshold.is_calibrated and "rules" in system.results.about
    return cause._replace(
        share=float(np.clip(of_faults.sum() / excess.sum(), 0, 1)),
        main_fault=main_fault,
        found_by=GATE_NAME if has_rules else reasons["reasons_by"].iloc[0],
    )


def _excess_by_reason(system: SystemResults, gap: Finding, reasons: pd.DataFrame) -> pd.Series:
    """Returns, for each reason, the group's rate of rejection minus the others' rate.

    Args:
        reasons: The rows of the table ``reasons`` at the gap's threshold.
    """
    # Results that were anonymised for sharing may lack some groups' rows, or the others' rate. The
    # others are then taken to be everyone outside the group, with a label or not.
    is_whole = gap.attribute not in system.attributes_with_hidden_groups and pd.notna(gap.reference)
    attribute_of_all = gap.attribute if is_whole else "all"

    def totals(**values: str) -> tuple[pd.Series, int]:
        """Returns the rejections by reason, and the number of images, of the matching groups."""
        rows = where(reasons, **values)
        images = system.rows("verification", **values)["images"].sum()
        return rows.groupby("reason")["rejected"].sum(), images

    all_rejected, all_images = totals(attribute=attribute_of_all)
    rejected, images = totals(attribute=gap.attribute, group=gap.group)
    rejected = rejected.reindex(all_rejected.index, fill_value=0)
    return rejected / images - (all_rejected - rejected) / (all_images - images)
