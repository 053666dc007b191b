"""The sentences that end a study's answer, on what was found outside its scorer and threshold.

A study may test several scorers (face quality methods), at several quality thresholds, with several
systems (face recognisers, each with a way of cropping faces). The answer is about one of each. A
significant finding on another must not go unmentioned, so these sentences point to it. They give
no rates or ratios, which a reader could mistake for those of the answer.

A *gap* is a difference between groups of people, in their scores or in how often they are rejected.
"""

from collections.abc import Iterator

from fiqa_lab.report import findings
from fiqa_lab.report.conclusions import (
    Conclusions,
    audited_threshold,
    helpful_scorers,
    is_real,
    unequal_treatment,
)
from fiqa_lab.report.findings import Claim, significant
from fiqa_lab.report.phrases import by_attributes, percent
from fiqa_lab.report.system_results import DEFAULT_DISCARD, SystemResults
from fiqa_lab.report.wording import join_names


def elsewhere_paragraphs(conclusions: Conclusions, systems: list[SystemResults]) -> Iterator[str]:
    """Yields a paragraph each on other thresholds, other scorers and other systems, as needed."""
    paragraphs = [_other_thresholds(conclusions), _other_scorers(conclusions)]
    for system in systems:
        if system.title != conclusions.system.title:
            paragraphs.append(_other_system(conclusions, system))
    yield from filter(None, map(" ".join, paragraphs))


def _other_thresholds(conclusions: Conclusions) -> Iterator[str]:
    """Yields the attributes whose rejections are unequal only at the scorer's other thresholds."""
    unequal = conclusions.unequal
    reported = {finding.attribute for finding in unequal.gaps + unequal.trends}
    for threshold in findings.quality_thresholds(conclusions.system, conclusions.scorer):
        there = unequal_treatment(conclusions.system, conclusions.scorer, threshold)
        attributes = [gap.attribute for gap in there.gaps + there.trends]
        attributes = [attribute for attribute in attributes if attribute not in reported]
        reported.update(attributes)
        if attributes:
            yield (
                f"At another threshold, which rejects {percent(threshold.achieved)} of all images, "
                f"the rejections of {conclusions.scorer} do differ significantly "
                f"{by_attributes(attributes)}."
            )


def _other_scorers(conclusions: Conclusions) -> Iterator[str]:
    """Yields which other scorers have gaps, add errors, or raise the false matches."""
    system = conclusions.system
    others = [name for name in _real_scorers(system) if name != conclusions.scorer]
    yield from _gap_sentence(system, others, "Among the other scorers")
    harmful = [
        gain.scorer
        for gain in significant(conclusions.all(Claim.GAIN))
        if gain.direction < 0 and gain.scorer in others
    ]
    if harmful:
        yield (
            f"Rejecting images by {join_names(harmful)} adds errors, significantly more than "
            "chance would. Lower scores may be the better ones there."
        )
    raising = [name for name in others if _raises_false_matches(system, name)]
    if raising:
        yield (
            f"False matches rise significantly with {join_names(raising)}, at the threshold that "
            f"comes nearest to rejecting {percent(DEFAULT_DISCARD)} of all images."
        )


def _other_system(conclusions: Conclusions, system: SystemResults) -> Iterator[str]:
    """Yields how another system's results differ: in the best scorer, and in further gaps."""
    scorer = conclusions.scorer
    name = system.name_in_sentences
    helpful = helpful_scorers(system)
    leads = significant(findings.leads(system, scorer))
    better = [lead.other for lead in leads if lead.direction < 0 and lead.other in helpful]
    if better:
        yield f"With {name}, {better[0]} does significantly better than {scorer}."
    elif conclusions.helps and scorer not in helpful:
        yield f"With {name}, this study gives no evidence that {scorer} helps."
    with_new_gaps = [
        other
        for other in _real_scorers(system)
        if set(_unequal_attributes(system, other))
        - set(_unequal_attributes(conclusions.system, other))
    ]
    yield from _gap_sentence(system, with_new_gaps, f"With {name}")


def _gap_sentence(system: SystemResults, scorers: list[str], opening: str) -> Iterator[str]:
    """Yields a sentence that lists those of the scorers that have a significant gap, if any do."""
    attributes_of = {name: _unequal_attributes(system, name) for name in scorers}
    clauses = [f"{name} ({by_attributes(found)})" for name, found in attributes_of.items() if found]
    if clauses:
        yield (
            f"{opening}, there is a significant gap for {join_names(clauses, len(clauses))}, in "
            "the scores or in the rejections at one of the thresholds tested."
        )


def _unequal_attributes(system: SystemResults, scorer: str) -> list[str]:
    """Returns the attributes in which a scorer has a significant gap, at any threshold."""
    attributes = []
    for threshold in findings.quality_thresholds(system, scorer):
        attributes += unequal_treatment(system, scorer, threshold).attributes
    return list(dict.fromkeys(attributes))


def _raises_false_matches(system: SystemResults, scorer: str) -> bool:
    threshold = audited_threshold(system, scorer)
    changes = findings.false_match_change(system, threshold) if threshold else []
    return any(change.direction > 0 for change in significant(changes))


def _real_scorers(system: SystemResults) -> list[str]:
    """Returns the system's scorers that someone could use, which leaves out random scores."""
    return [name for name in system.scorers if is_real(name)]
