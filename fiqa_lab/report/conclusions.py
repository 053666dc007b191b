"""Chooses the one scorer and the one threshold that a study's answer is about, and what to advise.

A study (one run of ``eval``) may test several scorers (face quality methods), at several quality
thresholds, with several systems (face recognisers, each with a way of cropping faces). Figures from
different ones mislead if they stand side by side. So the answer is about only one of each:

- If the user gave a threshold that is in service (a *calibration*), it is about that.
- Otherwise it is about the scorer that lowers the recogniser's errors most, at the threshold that
  rejects a fifth of the images.
- If no scorer is known to lower them, it is about the first that treats groups of people unequally,
  or else simply the first.

This module only decides. ``findings.py`` reads the tables, and ``answer.py`` finds the words.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.metrics.multiple_testing import SIGNIFICANT
from fiqa_lab.report import findings
from fiqa_lab.report.findings import (
    UNTESTED,
    Claim,
    Finding,
    Obstacle,
    QualityThreshold,
    significant,
)
from fiqa_lab.report.gap_causes import UNKNOWN_CAUSE, GapCause, gap_cause
from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.system_results import DEFAULT_DISCARD, SystemResults
from fiqa_lab.studies.results import where
from fiqa_lab.studies.schema import ON_CROP_SUFFIX

#: If faults in the photographs explain this share of a gap, the advice is to take better ones.
MIN_SHARE_TO_BLAME_PHOTOGRAPHS = 0.5
#: Retraining is advised only if equal scores would close at least this share of a gap.
MIN_SHARE_CLOSED = 0.5
#: The error rate that retraining would give a group is quoted only if it rests on this many errors.
MIN_ERRORS_TO_QUOTE = 10
#: A threshold that rejects more than this share of all images is questioned.
MOST_PLAUSIBLE_REJECTIONS = 0.5


class Action(Enum):
    """The main thing that an answer advises. The first that applies is chosen.

    Attributes:
        STOP: The scorer adds errors, or its scores are so alike that it rejects none or most.
        CHANGE_THRESHOLD: The threshold adds errors, although the scorer helps at other thresholds.
        CHECK_THRESHOLD: The threshold rejects most of the images, or none.
        IMPROVE_PHOTOGRAPHS: A group is rejected more often, mostly for faults in its photographs.
        RETRAIN: Groups are rejected unequally, and equal scores would mend that.
        EXAMINE_REJECTIONS: Groups are rejected unequally, and no remedy is known to mend that.
        ASK_FOR_RESULTS: These results are a copy for sharing, which hides a significant gap.
        EXAMINE_SCORES: Groups' scores differ, although no gap in rejections is significant.
        SWITCH: Another scorer does significantly better than the calibration's.
        USE: The scorer helps, at this threshold too, and nothing above speaks against it.
        NONE: The study does not know whether the scorer helps at this threshold.
    """

    STOP = auto()
    CHANGE_THRESHOLD = auto()
    CHECK_THRESHOLD = auto()
    IMPROVE_PHOTOGRAPHS = auto()
    RETRAIN = auto()
    EXAMINE_REJECTIONS = auto()
    ASK_FOR_RESULTS = auto()
    EXAMINE_SCORES = auto()
    SWITCH = auto()
    USE = auto()
    NONE = auto()


class Change(NamedTuple):
    """A rate as it is now, and as it would be if all groups had the same distribution of scores."""

    before: float
    after: float


class Remedy(NamedTuple):
    """What equal scores for all of an attribute's groups would change for one of them.

    Attributes:
        rejected: The share of the group's images that is rejected.
        fnmr: The share of its same-person pairs, among the accepted images, that are not matched.
            It is ``None`` if there is too little data to say.
    """

    attribute: str
    group: str
    rejected: Change
    fnmr: Change | None


class UnequalTreatment(NamedTuple):
    """The significant findings on how one scorer treats groups, each list with its main one first.

    Attributes:
        gaps: The groups that a threshold rejects more or less often than the others.
        trends: The ordered attributes, such as age, along which its rejections rise or fall.
        score_gaps: The groups whose scores are lower or higher than the others'.
        hidden: The attributes with a significant finding that a copy for sharing leaves out.
    """

    gaps: list[Finding]
    trends: list[Finding]
    score_gaps: list[Finding]
    hidden: list[str]

    @property
    def attributes(self) -> list[str]:
        """The attributes of all these findings, each once. It is empty if there are no findings."""
        visible = [finding.attribute for finding in self.gaps + self.trends + self.score_gaps]
        return list(dict.fromkeys(visible + self.hidden))


@dataclass(frozen=True)
class Conclusions:
    """All that an answer says about its one scorer and threshold.

    Attributes:
        system: The system whose results these are.
        scorer: The scorer that the answer is about.
        threshold: Its threshold. Studies from early releases have none.
        obstacle: Why no scorer can be judged by the recogniser's errors, if none can.
        findings: Every finding on that scorer, at that threshold or at none, and also the other
            scorers' gains, among which it was chosen.
        unequal: Those of the findings that show unequal treatment.
        cause: How far faults in the photographs explain the main gap.
        remedy: What equal scores would change, if they would mend the main gap or trend.
    """

    system: SystemResults
    scorer: str
    threshold: QualityThreshold | None
    obstacle: Obstacle | None
    findings: list[Finding]
    unequal: UnequalTreatment
    cause: GapCause
    remedy: Remedy | None

    def all(self, claim: Claim) -> list[Finding]:
        """Returns the findings of one kind."""
        return [finding for finding in self.findings if finding.claim is claim]

    def one(self, claim: Claim) -> Finding | None:
        """Returns the finding of one kind on the answer's scorer, if there is one."""
        return next((found for found in self.all(claim) if found.scorer == self.scorer), None)

    @property
    def is_calibrated(self) -> bool:
        """Whether the answer is about a threshold that the user has in service."""
        return self.threshold is not None and self.threshold.is_calibrated

    @property
    def rejects_most(self) -> bool:
        """Whether the threshold rejects so many images that every group's rate must be high."""
        return self.threshold is not None and self.threshold.achieved > MOST_PLAUSIBLE_REJECTIONS

    @property
    def rejects_none(self) -> bool:
        """Whether the threshold rejects no image, so that groups' rejections cannot differ."""
        return self.threshold is not None and self.threshold.achieved == 0

    @property
    def has_every_group(self) -> bool:
        """Whether the rejections of all the study's groups were tested, and are given."""
        is_tested = all(gap.verdict != UNTESTED for gap in self.all(Claim.GAP))
        return is_tested and not self.system.attributes_with_hidden_groups

    @property
    def rejects_equally(self) -> bool:
        """Whether all the tested groups are known to be rejected about equally often.

        This is never claimed of a threshold that rejects most images. Two rates near 100% have a
        ratio near 1 even if one group is accepted twice as often, which older studies overlooked.
        """
        tested = [gap for gap in self.all(Claim.GAP) if gap.verdict != UNTESTED]
        return bool(tested) and all(gap.is_negligible for gap in tested) and not self.rejects_most

    @cached_property
    def helpful_scorers(self) -> list[str]:
        """All the scorers that lower the recogniser's errors significantly, the best first."""
        return helpful_scorers(self.system)

    @property
    def helps(self) -> bool:
        """Whether the scorer lowers the recogniser's errors significantly."""
        return self.scorer in self.helpful_scorers

    @cached_property
    def harms(self) -> bool:
        """Whether the scorer raises the recogniser's errors significantly."""
        return _effects(self.system).get(self.scorer, 0) < 0

    @property
    def is_constant(self) -> bool:
        """Whether the scorer gives nearly every image the same score."""
        return self.scorer in self.system.results.about["constant_scorers"]

    @property
    def better_scorers(self) -> list[str]:
        """The helpful scorers that are significantly better than this one, the best first."""
        behind = [lead for lead in significant(self.all(Claim.LEAD)) if lead.direction < 0]
        return [lead.other for lead in behind if lead.other in self.helpful_scorers]

    @property
    def action(self) -> Action:
        """The main thing to advise."""
        gain = self.one(Claim.GAIN)
        if self.harms and gain and gain.is_significant and gain.direction > 0:
            return Action.CHANGE_THRESHOLD
        is_extreme = self.rejects_most or self.rejects_none
        if self.harms or (self.is_constant and is_extreme and not self.is_calibrated):
            return Action.STOP
        if is_extreme:
            return Action.CHECK_THRESHOLD
        if self.cause.share >= MIN_SHARE_TO_BLAME_PHOTOGRAPHS:
            return Action.IMPROVE_PHOTOGRAPHS
        if self.remedy:
            return Action.RETRAIN
        if self.unequal.gaps or self.unequal.trends:
            return Action.EXAMINE_REJECTIONS
        if self.unequal.hidden:
            return Action.ASK_FOR_RESULTS
        if self.unequal.score_gaps:
            return Action.EXAMINE_SCORES
        if self.better_scorers:
            return Action.SWITCH
        return Action.USE if self.helps and self._lowers_errors_here else Action.NONE

    @property
    def _lowers_errors_here(self) -> bool:
        """Whether errors fall at the threshold. At the user's own, chance must not explain it."""
        fnmr = self.one(Claim.FALSE_NON_MATCHES)
        if fnmr is None or fnmr.direction >= 0:
            return False
        return fnmr.verdict in (SIGNIFICANT, UNTESTED) or not self.is_calibrated


def conclude(systems: list[SystemResults]) -> Conclusions:
    """Returns a study's conclusions, given the systems on which they may be based."""
    system, scorer = _choose_subject(systems)
    threshold = audited_threshold(system, scorer)
    found = [
        *(gain for gain in findings.gains(system) if is_candidate(gain.scorer)),
        *(lead for lead in findings.leads(system, scorer) if is_real(lead.other)),
        *findings.score_gaps(system, scorer),
        *findings.unequal_help(system, scorer),
    ]
    if threshold:
        found += findings.errors_left(system, threshold)
        found += findings.false_match_change(system, threshold)
        found += findings.gaps(system, threshold)
        found += findings.trends(system, threshold)
    unequal = unequal_treatment(system, scorer, threshold)
    obstacle = findings.obstacle_to_judging(system)
    cause = gap_cause(system, unequal.gaps[0]) if unequal.gaps else UNKNOWN_CAUSE
    remedy = _remedy(system, unequal.gaps + unequal.trends, with_errors=obstacle is None)
    return Conclusions(system, scorer, threshold, obstacle, found, unequal, cause, remedy)


def helpful_scorers(system: SystemResults) -> list[str]:
    """Returns the scorers that lower the system's errors significantly, the best first."""
    effects = _effects(system)
    return [name for name in system.ranking["scorer"] if effects.get(name, 0) > 0]


def _effects(system: SystemResults) -> dict[str, int]:
    """Returns 1 for each scorer that lowers the errors significantly, and -1 if it raises them.

    A significant change at the scorer's own threshold decides. Failing that, its gain does, which
    is an average over many thresholds.
    """
    effects = {gain.scorer: gain.direction for gain in significant(findings.gains(system))}
    for scorer in system.scorers:
        threshold = audited_threshold(system, scorer)
        for change in significant(findings.errors_left(system, threshold) if threshold else []):
            effects[scorer] = -change.direction
    return {scorer: effect for scorer, effect in effects.items() if is_real(scorer)}


def audited_threshold(system: SystemResults, scorer: str) -> QualityThreshold | None:
    """Returns the user's own threshold for a scorer, or else the one that rejects a fifth."""
    thresholds = findings.quality_thresholds(system, scorer)
    calibrated = [threshold for threshold in thresholds if threshold.is_calibrated]
    by_default = [threshold for threshold in thresholds if threshold.discard == DEFAULT_DISCARD]
    return next(iter(calibrated + by_default), None)


def unequal_treatment(
    system: SystemResults, scorer: str, threshold: QualityThreshold | None
) -> UnequalTreatment:
    """Returns the significant findings on how a scorer, at a threshold, treats groups of people."""
    gaps = findings.gaps(system, threshold) if threshold else []
    trends = findings.trends(system, threshold) if threshold else []
    # The groups that fare worse come first, and among them the one that differs most.
    gaps = _without_mirror_images(significant(gaps), harm=1)
    gaps.sort(key=lambda gap: (-gap.direction, -_times_apart(gap), -gap.value))
    score_gaps = _without_mirror_images(significant(findings.score_gaps(system, scorer)), harm=-1)
    score_gaps.sort(key=lambda gap: (gap.direction, -abs(np.nan_to_num(gap.estimate))))
    return UnequalTreatment(gaps, significant(trends), score_gaps, system.hidden_gaps(scorer))


def _times_apart(gap: Finding) -> float:
    """Returns the higher of a gap's two rates over the lower, or 1 if one of them is withheld."""
    if pd.isna(gap.reference):
        return 1
    lower, higher = sorted((gap.value, gap.reference))
    return higher / lower if lower else np.inf


def _without_mirror_images(gaps: list[Finding], harm: int) -> list[Finding]:
    """Drops the groups that fare better, wherever a group of the same attribute fares worse.

    If women are rejected more often than men, then men are rejected less often, which is the same
    finding twice.

    Args:
        harm: The ``direction`` of a finding on a group that fares worse.
    """
    harmed_attributes = {gap.attribute for gap in gaps if gap.direction == harm}
    return [gap for gap in gaps if gap.direction == harm or gap.attribute not in harmed_attributes]


def is_candidate(scorer: str) -> bool:
    """Returns whether a scorer can be used, unlike one that was given crops as an experiment."""
    return not scorer.endswith(ON_CROP_SUFFIX)


def is_real(scorer: str) -> bool:
    """Returns whether a scorer can be used, and is not the one that gives its scores by chance."""
    return is_candidate(scorer) and scorer != known_scorers().baseline


def _choose_subject(systems: list[SystemResults]) -> tuple[SystemResults, str]:
    """Returns the system and the scorer that the answer is about. See the module's description."""
    # The systems whose errors can judge a scorer come first.
    systems = sorted(systems, key=lambda system: findings.obstacle_to_judging(system) is not None)
    subjects = [(system, name) for system in systems for name in system.scorers]
    subjects = [(system, name) for system, name in subjects if is_candidate(name)]
    for system, scorer in subjects:
        threshold = audited_threshold(system, scorer)
        if threshold and threshold.is_calibrated:
            return system, scorer
    for system in systems:
        helpful = helpful_scorers(system)
        if helpful:
            return system, helpful[0]
    # The scorer that stands for chance is the subject only if there is no other.
    baseline = known_scorers().baseline
    subjects = [(system, name) for system, name in subjects if name != baseline] or subjects
    for system, scorer in subjects:
        if unequal_treatment(system, scorer, audited_threshold(system, scorer)).attributes:
            return system, scorer
    return subjects[0]


def has_remedy(system: SystemResults, scorer: str, attribute: str) -> bool:
    """Returns whether equal scores would mend a scorer's main gap or trend in an attribute."""
    unequal = unequal_treatment(system, scorer, audited_threshold(system, scorer))
    found = [each for each in unequal.gaps + unequal.trends if each.attribute == attribute]
    return _remedy(system, found, with_errors=False) is not None


def _remedy(system: SystemResults, found: list[Finding], with_errors: bool) -> Remedy | None:
    """Returns what equal scores would change, or ``None`` if they would not mend the main finding.

    They do not, for example, if a group is rejected because no face is found in its images.

    Args:
        found: The significant gaps and trends, the main one first.
        with_errors: Whether the recogniser's errors can be trusted, and so may be given.
    """
    main = next(iter(found), None)
    if main is None or main.threshold is None:
        return None
    rows = system.rows("remedies", attribute=main.attribute, **main.threshold.keys)
    rows = rows[rows["group"].isin(system.large_groups(main.attribute))]
    rejected = where(rows, measure="discarded").set_index("group")
    if rejected.empty:
        return None
    # A trend names no group, so the group with the most rejections stands for it.
    group = main.group if main.group in rejected.index else str(rejected["before"].idxmax())
    change = Change(*rejected.loc[group, ["before", "after"]])
    # Equal treatment would give the group the same rate as all the labelled images together.
    gaps = system.rows("gaps", attribute=main.attribute, **main.threshold.keys)
    equal_rate = main.threshold.achieved
    if main.attribute not in system.attributes_with_hidden_groups:
        equal_rate = np.average(gaps["rate"], weights=gaps["images"])
    if abs(change.after - equal_rate) >= (1 - MIN_SHARE_CLOSED) * abs(change.before - equal_rate):
        return None
    has_errors = group not in findings.groups_with_few_errors(system, main.attribute)
    fnmr_rows = where(rows, measure="fnmr", group=group)
    fnmr = _fnmr_change(system, fnmr_rows, change) if with_errors and has_errors else None
    return Remedy(main.attribute, group, change, fnmr)


def _fnmr_change(system: SystemResults, rows: pd.DataFrame, rejected: Change) -> Change | None:
    """Returns the change in a group's FNMR, unless either end rests on only a few errors.

    Args:
        rows: The group's row of the table ``remedies`` with that measure, if it has one.
        rejected: The share of the group's images that is rejected.
    """
    for row in rows.itertuples():
        fnmr = np.array([row.before, row.after])
        counts = system.rows("verification", attribute=row.attribute, group=row.group)
        pairs = counts["mated"].item()
        pairs_left = pairs * (1 - np.array(rejected)) ** 2  # roughly, as a pair needs both images
        if (fnmr * pairs_left >= MIN_ERRORS_TO_QUOTE).all():
            return Change(*fnmr)
    return None
