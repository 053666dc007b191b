"""Reads a study's tables as *findings*: single claims, each with its estimate and its verdict.

The answer at the top of a report is made from findings alone. So its sentences, its large figures
and its chart cannot differ from each other or from the tables. A claim that the data cannot support
gives no finding, and so is never made. The terms are:

- A *scorer* gives each face image a quality score. A *quality threshold* rejects the images that
  score below it, and those without a score.
- A *system* is a recogniser (a face recognition network) with one way of cropping faces.
- A *false non-match* is a pair of images of one person that the recogniser fails to match. A
  *false match* takes two people for one. Their rates are the FNMR and the FMR.
- An *attribute*, such as sex, divides the images into *groups*, such as female and male.
"""

from dataclasses import dataclass
from enum import Enum, auto
from math import nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.metrics.multiple_testing import NOT_SIGNIFICANT, SIGNIFICANT, WITHIN_MARGIN
from fiqa_lab.metrics.verification import ROUNDING
from fiqa_lab.report.system_results import SystemResults, headline_area
from fiqa_lab.studies.audit.gaps import SET_BY_CALIBRATION
from fiqa_lab.studies.measures.false_matches import MIN_PEOPLE_FOR_FMR_TEST
from fiqa_lab.studies.privacy.sharing import DIRECTION_COLUMN
from fiqa_lab.studies.quality import STEADY_FALSE_MATCHES, has_poor_verification
from fiqa_lab.studies.results import where

#: The verdict of a finding that was only measured, or that had too little data for a test.
UNTESTED = "untested"


class Claim(Enum):
    """What a finding is about, and so what its ``estimate`` is.

    Attributes:
        GAIN: The share by which the FNMR falls, on average, as the worst pairs are discarded.
        LEAD: How far the scorer's gain exceeds that of the scorer ``other``.
        FALSE_NON_MATCHES: The FNMR among the accepted images (``value``), over the FNMR among all
            images (``reference``).
        TOTAL_FAILURE: The share of same-person pairs that are either rejected or not matched.
        FALSE_MATCHES: The FMR among the accepted images, over the FMR among all images.
        GAP: The share of a group's images that is rejected (``value``), over the share of the other
            groups' images (``reference``).
        TREND: The change in the rejected share from each ordered group, such as an age band, to the
            next.
        SCORE_GAP: A group's mean score less that of the other groups, in standard deviations.
        UNEQUAL_HELP: How much less a group's FNMR falls than that of the group ``other``.
        STEADINESS: The rank correlation between the scores of aligned and of merely cropped faces.
            The verdict is on its difference from that of the steadiest scorer, ``other``.
        FLIPPED: The share of decisions that change when faces are cropped and not aligned.
        CROPPING_SHIFT: How far the mean score then falls, in standard deviations.
    """

    GAIN = auto()
    LEAD = auto()
    FALSE_NON_MATCHES = auto()
    TOTAL_FAILURE = auto()
    FALSE_MATCHES = auto()
    GAP = auto()
    TREND = auto()
    SCORE_GAP = auto()
    UNEQUAL_HELP = auto()
    STEADINESS = auto()
    FLIPPED = auto()
    CROPPING_SHIFT = auto()


class Obstacle(Enum):
    """Why a study cannot say whether any scorer helps a system.

    Attributes:
        NO_MATED_PAIRS: No two images of one person were compared.
        DEMO: The data set exists only to show how fiqa_lab works.
        NO_TESTS: The study was stored by an early release, which made no statistical tests.
        POOR_RECOGNITION: The recogniser errs so often that it is probably set up wrongly.
        TOO_LITTLE_DATA: There are too few pairs, errors or resamples for a test.
    """

    NO_MATED_PAIRS = auto()
    DEMO = auto()
    NO_TESTS = auto()
    POOR_RECOGNITION = auto()
    TOO_LITTLE_DATA = auto()


class QualityThreshold(NamedTuple):
    """One of the quality thresholds at which a study compares groups.

    Attributes:
        scorer: The scorer to whose scores it applies.
        set_by: ``SET_BY_CALIBRATION`` if it is the user's own. Otherwise the study chose it.
        discard: The share of all images that it is meant to reject.
        achieved: The share that it does reject, which tied or missing scores can change.
        threshold: The lowest score that it accepts.
    """

    scorer: str
    set_by: str
    discard: float
    achieved: float
    threshold: float

    @property
    def is_calibrated(self) -> bool:
        """Whether this is the threshold that the user has in service."""
        return self.set_by == SET_BY_CALIBRATION

    @property
    def keys(self) -> dict[str, Any]:
        """The values that select this threshold's rows in a study's tables."""
        return {"scorer": self.scorer, "set_by": self.set_by, "discard": self.discard}


@dataclass(frozen=True)
class Finding:
    """One claim about one scorer. A number that is unknown, or withheld for privacy, is NaN.

    Attributes:
        claim: What the numbers mean.
        recognizer: The recogniser of the system in which it was found.
        aligner: That system's way of cropping faces.
        scorer: The scorer that it is about.
        estimate: The size of the effect.
        low: The low end of its 95% confidence interval.
        high: The high end of that interval, or NaN if it has no upper bound.
        verdict: ``SIGNIFICANT``, ``NOT_SIGNIFICANT``, ``WITHIN_MARGIN`` (known to be too small to
            matter) or ``UNTESTED``.
        direction: 1 if the estimate is above its value for "no effect", -1 if below, else 0.
        threshold: The quality threshold at which it holds, or ``None`` if it depends on none.
        attribute: The attribute that it is about, or ``all``.
        group: The group that it is about, or ``all``.
        value: If the estimate is a ratio of two rates, the first of them.
        reference: The second of those rates.
        other: The scorer or group that is compared with.
    """

    claim: Claim
    recognizer: str
    aligner: str
    scorer: str
    estimate: float
    low: float = nan
    high: float = nan
    verdict: str = UNTESTED
    direction: int = 0
    threshold: QualityThreshold | None = None
    attribute: str = "all"
    group: str = "all"
    value: float = nan
    reference: float = nan
    other: str = ""

    @property
    def is_significant(self) -> bool:
        """Whether the effect is statistically significant, and not known to be negligible."""
        return self.verdict == SIGNIFICANT

    @property
    def is_negligible(self) -> bool:
        """Whether the effect is known to be too small to matter."""
        return self.verdict == WITHIN_MARGIN


def significant(findings: list[Finding]) -> list[Finding]:
    """Returns the findings that are statistically significant."""
    return [finding for finding in findings if finding.is_significant]


def quality_thresholds(system: SystemResults, scorer: str) -> list[QualityThreshold]:
    """Returns all the quality thresholds at which the study examined a scorer."""
    rows = system.rows("thresholds", scorer=scorer)
    return [QualityThreshold(*row) for row in rows[list(QualityThreshold._fields)].to_numpy()]


def obstacle_to_judging(system: SystemResults) -> Obstacle | None:
    """Returns why no scorer can be judged by the system's errors, or ``None`` if one can."""
    overall = system.overall
    if not overall["mated"]:
        return Obstacle.NO_MATED_PAIRS
    if system.results.about.get("demo"):
        return Obstacle.DEMO
    if not system.results.about["tested"]:
        return Obstacle.NO_TESTS
    if has_poor_verification(system.rows("verification", attribute="all")).any():
        return Obstacle.POOR_RECOGNITION
    if _rows_with_enough_data(system).empty:
        return Obstacle.TOO_LITTLE_DATA
    return None


def supported_ranking(system: SystemResults) -> pd.DataFrame:
    """Returns the rows of ``system.ranking`` whose AUC_N can judge their scorer."""
    rows = _rows_with_enough_data(system)
    return rows[~rows["scorer"].isin(scorers_with_flat_curves(system))]


def _rows_with_enough_data(system: SystemResults) -> pd.DataFrame:
    """Returns the rows of ``system.ranking`` that have enough data behind them for a test.

    A row's ``reason`` says what data it lacks, and is empty if it lacks none.
    """
    rows = system.ranking.dropna(subset=["auc_n_low", "gain_p_value"])
    return rows[rows["reason"].fillna("") == ""]


def scorers_with_flat_curves(system: SystemResults) -> list[str]:
    """Returns the scorers whose AUC_N is exactly 1, because their curve has no step to measure.

    Images with equal scores, or with none, are discarded together. If the worst of them hold more
    pairs than AUC_N covers, it sees nothing discarded, however much discarding them would help.
    """
    rows = _rows_with_enough_data(system)
    return [row["scorer"] for _, row in rows.iterrows() if is_flat(row["auc_n"])]


def is_flat(auc_n: float) -> bool:
    """Returns whether an AUC_N is exactly 1, as it is if nothing was discarded within its limit."""
    return bool(abs(auc_n - 1) <= ROUNDING)


def gains(system: SystemResults) -> list[Finding]:
    """Returns how much each scorer lowers the system's false non-matches, the best first."""
    if obstacle_to_judging(system):
        return []
    return [
        _finding(
            Claim.GAIN,
            row,
            estimate=1 - row["auc_n"],
            low=row["gain_low"],
            high=row["gain_high"],
            verdict=row["gain_verdict"],
            direction=_sign(1 - row["auc_n"]),
        )
        for _, row in supported_ranking(system).iterrows()
    ]


def leads(system: SystemResults, scorer: str) -> list[Finding]:
    """Returns how a scorer's gain compares with each other scorer's, the best rival first."""
    gain_of = {finding.scorer: finding for finding in gains(system)}
    if scorer not in gain_of:
        return []
    tests = system.tests_against(scorer)
    findings = []
    for rival in gain_of:
        if rival not in tests:
            continue
        row = tests[rival]
        # The row holds one scorer's AUC_N less the other's, and a lower AUC_N is a higher gain.
        sign = -1 if row["scorer"] == scorer else 1
        low, high = np.sort([sign * row["low"], sign * row["high"]])
        lead = sign * row["difference"]
        findings.append(
            _finding(
                Claim.LEAD,
                row,
                scorer=scorer,
                other=rival,
                estimate=lead,
                low=low,
                high=high,
                verdict=_verdict(row),
                direction=_sign(lead),
            )
        )
    return findings


def errors_left(system: SystemResults, threshold: QualityThreshold) -> list[Finding]:
    """Returns what a threshold does to the false non-matches, and the total failure that it leaves.

    The list is empty if too few pairs are left. Older studies did not test the change.
    """
    rows = system.rows("fairness", attribute="all", **threshold.keys).set_index("measure")
    if obstacle_to_judging(system) or "fnmr" not in rows.index:
        return []
    fnmr = rows.loc["fnmr"]
    if pd.isna(fnmr["value"]):
        return []
    before = system.overall["fnmr"]
    total_failure = rows.loc["total_failure"]
    verdict = _verdict(rows.loc["fnmr_ratio"]) if "fnmr_ratio" in rows.index else UNTESTED
    return [
        _finding(
            Claim.FALSE_NON_MATCHES,
            fnmr,
            estimate=fnmr["value"] / before,
            verdict=verdict,
            direction=_sign(fnmr["value"] - before),
            threshold=threshold,
            value=fnmr["value"],
            reference=before,
        ),
        _finding(
            Claim.TOTAL_FAILURE, total_failure, estimate=total_failure["value"], threshold=threshold
        ),
    ]


def false_match_change(system: SystemResults, threshold: QualityThreshold) -> list[Finding]:
    """Returns what a threshold does to the false matches, as a list of one finding or none.

    There is none if the recogniser seems to be set up wrongly, or if the report warns that too few
    false matches set the match threshold. Older studies stored verdicts on too few people.
    """
    overall = system.overall
    is_unsteady = overall["non_mated"] * overall["target_fmr"] < STEADY_FALSE_MATCHES
    has_too_little_data = is_unsteady or overall["people"] < MIN_PEOPLE_FOR_FMR_TEST
    is_doubtful = obstacle_to_judging(system) in (Obstacle.POOR_RECOGNITION, Obstacle.DEMO)
    if has_too_little_data or is_doubtful or threshold.achieved == 0:
        return []
    return [
        _finding(
            Claim.FALSE_MATCHES,
            row,
            estimate=row["value"],
            low=row["low"],
            high=row["high"],
            verdict=_verdict(row),
            direction=_sign(row["value"] - 1),
            threshold=threshold,
        )
        for _, row in system.rows("fairness", measure="fmr_ratio", **threshold.keys).iterrows()
    ]


def gaps(system: SystemResults, threshold: QualityThreshold) -> list[Finding]:
    """Returns, for each group of people, how often a threshold rejects it beside the others."""
    return [
        _finding(
            Claim.GAP,
            row,
            estimate=row["ratio"],
            low=row["ratio_low"],
            high=row["ratio_high"],
            verdict=_verdict(row),
            direction=_direction(row, row["rate"] - row["rate_others"]),
            threshold=threshold,
            value=row["rate"],
            reference=row["rate_others"],
        )
        for row in _rows_on_people(system, "gaps", **threshold.keys)
    ]


def trends(system: SystemResults, threshold: QualityThreshold) -> list[Finding]:
    """Returns, for each ordered attribute, whether a threshold's rejections rise along it."""
    return [
        _finding(
            Claim.TREND,
            row,
            estimate=row["slope"],
            low=row["slope_low"],
            high=row["slope_high"],
            verdict=_verdict(row),
            direction=_direction(row, row["slope"]),
            threshold=threshold,
        )
        for row in _rows_on_people(system, "trends", **threshold.keys)
    ]


def score_gaps(system: SystemResults, scorer: str) -> list[Finding]:
    """Returns, for each group of people, how its scores compare with those of the others."""
    return [
        _finding(
            Claim.SCORE_GAP,
            row,
            estimate=row["shift_sd"],
            low=row["shift_sd_low"],
            high=row["shift_sd_high"],
            verdict=_verdict(row),
            direction=_direction(row, row["shift_sd"]),
        )
        for row in _rows_on_people(system, "score_gaps", scorer=scorer)
    ]


def unequal_help(system: SystemResults, scorer: str) -> list[Finding]:
    """Returns the attributes in which a scorer helps one group significantly less than another.

    A scorer helps a group if discarding its worst images lowers the group's FNMR. The measure
    ``r_b_equal_start`` is 0 for the group that is helped most, and higher for the others. A group
    has it only if it has enough errors. It may still have no AUC_N of its own, which also takes
    many pairs of different people.
    """
    if scorer not in [gain.scorer for gain in gains(system)]:
        return []
    findings = []
    for attribute in system.audited_attributes:
        groups = where(unequal_help_rows(system, attribute), scorer=scorer, verdict=SIGNIFICANT)
        if groups.empty:
            continue
        least = groups.loc[groups["value"].idxmax()]
        most = groups.loc[groups["value"].idxmin()]
        if least["group"] != most["group"]:
            findings.append(
                _finding(
                    Claim.UNEQUAL_HELP,
                    least,
                    estimate=least["value"],
                    verdict=SIGNIFICANT,
                    direction=1,
                    other=most["group"],
                )
            )
    return findings


def unequal_help_rows(system: SystemResults, attribute: str) -> pd.DataFrame:
    """Returns the rows of ``fairness`` that compare how much each scorer helps these groups.

    There are none for simulated conditions, or in an early release's study, which had no tests.
    """
    limit = headline_area(system.results).limit  # AUC_N ends once this share is discarded
    rows = system.rows("fairness", attribute=attribute, measure="r_b_equal_start", limit=limit)
    is_compared = system.results.about["tested"] and attribute in system.audited_attributes
    return rows.dropna(subset="value") if is_compared else rows.iloc[:0]


def groups_with_few_errors(system: SystemResults, attribute: str) -> set[str]:
    """Returns the groups that have too few pairs or errors for an AUC_N of their own."""
    convention = headline_area(system.results).convention
    rows = system.rows("summary", attribute=attribute, convention=convention)
    return set(rows["group"][rows["reason"].fillna("") != ""])


def _finding(claim: Claim, row: pd.Series, **fields: Any) -> Finding:
    """Returns a finding about a table row's system, scorer and group, with these other fields."""
    keys = ("recognizer", "aligner", "scorer", "attribute", "group")
    subject = {key: row[key] for key in keys if key in row}
    return Finding(claim, **subject | fields)


def _rows_on_people(system: SystemResults, table: str, **values: Any) -> list[pd.Series]:
    """Returns a table's rows with these values, except those on simulated conditions."""
    rows = system.rows(table, **values)
    return [row for _, row in rows[rows["attribute"].isin(system.audited_attributes)].iterrows()]


def _verdict(row: pd.Series) -> str:
    """Returns a row's verdict. The tables do not tell an untested row by its verdict alone."""
    is_untested = row["verdict"] == NOT_SIGNIFICANT and pd.isna(row["p_value"])
    return UNTESTED if is_untested else str(row["verdict"])


def _direction(row: pd.Series, difference: float) -> int:
    """Returns a difference's sign. A copy for sharing may hold only the sign, in its own column."""
    return _sign(difference) or _sign(row.get(DIRECTION_COLUMN, nan))


def _sign(value: float) -> int:
    return 0 if pd.isna(value) else int(np.sign(value))
