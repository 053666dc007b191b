"""The sentences of a study's answer that say whose images its scorer rejects or rates lower.

A *scorer* (a face quality method) rejects the images that it rates below a quality threshold.

- An *attribute* is a column of labels, such as sex, and a *group* is one of its values.
- A *gap* is a difference between one group's share of rejected images and the other groups' share.
- A *trend* is an average rise or fall of that share along ordered groups, such as age bands.
- A *score gap* is a difference between one group's mean score and that of the other groups.
- A *copy for sharing* is a version of the results without the groups and numbers that could
  identify a person.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fiqa_lab.data.gate_log import GATE_NAME
from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.report import phrases
from fiqa_lab.report.conclusions import MIN_SHARE_TO_BLAME_PHOTOGRAPHS, Conclusions
from fiqa_lab.report.findings import UNTESTED, Claim, Finding
from fiqa_lab.report.phrases import by_attributes, labelled, percent
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.wording import join_names

#: The most groups that one sentence lists.
MAX_LISTED_GROUPS = 4
#: If faults in the photographs explain a smaller share of a gap, they explain "hardly any" of it.
MIN_EXPLAINED_SHARE = 0.05
WHY_MEANS_CAN_DISAGREE = (
    "A mean score covers all of a group's scored images, whereas only the worst are rejected."
)


def rejection_paragraphs(conclusions: Conclusions) -> Iterator[str]:
    """Yields a paragraph each on gaps, trends, scores, unequal help and the groups left out."""
    system = conclusions.system
    if not system.audited_attributes and not system.attributes_with_hidden_groups:
        yield _no_groups_sentences(system)
        return
    paragraphs = (
        _gap_sentences(conclusions),
        _trend_sentences(conclusions),
        _score_sentences(conclusions),
        _unequal_help_sentences(conclusions),
        _hidden_group_sentences(conclusions),
    )
    yield from filter(None, map(" ".join, paragraphs))


def _no_groups_sentences(system: SystemResults) -> str:
    text = "No groups of people were compared."
    if system.attributes:
        text += " Simulated conditions are not people, and a good scorer rejects the harder ones."
    return f"{text} To compare groups, name columns of labels, as in 'groups=[sex,age]'."


def _gap_sentences(conclusions: Conclusions) -> Iterator[str]:
    """Yields the main significant gap with its cause and then the others, or says there is none."""
    if not conclusions.unequal.gaps:
        yield from _no_gap_sentences(conclusions)
        return
    main, *further = conclusions.unequal.gaps
    rates = _rates_sentences(conclusions.system, main)
    yield rates[0].upper() + rates[1:] if main.scorer == GATE_NAME else rates
    yield "This gap is statistically significant: chance is unlikely to explain it."
    yield from _cause_sentences(conclusions, main)
    for direction, how_often in ((1, "more"), (-1, "less")):
        groups = [phrases.group_of(gap) for gap in further if gap.direction == direction]
        if groups:
            yield (
                f"The images {_join_groups(groups)} are also rejected significantly {how_often} "
                "often than the others."
            )
    tested = [gap for gap in conclusions.all(Claim.GAP) if gap.verdict != UNTESTED]
    with_gap = {gap.attribute for gap in conclusions.unequal.gaps + conclusions.unequal.trends}
    excluded = with_gap.union(conclusions.system.attributes_with_hidden_groups)
    quiet = [gap for gap in tested if gap.attribute not in excluded]
    if quiet:
        grouped = _by_attributes_of(quiet)
        yield f"Grouped {grouped}, there is no significant gap in rejections{_large_enough(quiet)}."


def _rates_sentences(system: SystemResults, gap: Finding) -> str:
    """Returns how often a group and the others are rejected, and the ratio of those rates."""
    opening = f"{gap.scorer} rejects"
    images = f"the images {phrases.group_of(gap, system.size_of(gap.attribute, gap.group))}"
    others = other_groups(system, gap)
    if pd.isna(gap.reference):  # a copy for sharing withholds it
        how_often = {1: "more often than", -1: "less often than"}.get(gap.direction)
        comparison = f", which is {how_often} {others}" if how_often else ""
        return f"{opening} {percent(gap.value)} of {images}{comparison}."
    rate, others_rate = phrases.percents(gap.value, gap.reference)
    text = f"{opening} {rate} of {images}, against {others_rate} of {others}."
    if gap.estimate > 0:  # it is NaN if none of the others' images is rejected
        text += f" That is {phrases.ratio(gap.estimate)} times as often"
        text += f"{phrases.ratio_interval(gap)}."
    return text


def other_groups(system: SystemResults, finding: Finding) -> str:
    """Returns the words for the images that a group is compared with, by name if they have one."""
    groups = system.rows("verification", attribute=finding.attribute)["group"]
    others = groups[groups != finding.group]
    if len(others) == 1 and finding.attribute not in system.attributes_with_hidden_groups:
        return f"those {labelled(others.iloc[0], finding.attribute)}"
    return "those with another label"


def _cause_sentences(conclusions: Conclusions, gap: Finding) -> Iterator[str]:
    """Yields how much of a gap is due to images without a score, and to faults such as blur."""
    cause = conclusions.cause
    if cause.failed_share > 0:
        yield (
            f"The rejections include the {percent(cause.failed_share)} of the group's images that "
            "got no score, as happens when no face is found."
        )
    if not cause.main_fault:  # nothing is known about the cause
        return
    if cause.share < MIN_EXPLAINED_SHARE:
        yield f"Faults that {cause.found_by} can name explain hardly any of the gap."
        return
    part = "Most" if cause.share >= MIN_SHARE_TO_BLAME_PHOTOGRAPHS else "Less than half"
    yield (
        f"{part} of the gap lies in photographs in which {cause.found_by} finds a fault, chiefly "
        f"{cause.main_fault}."
    )


def _no_gap_sentences(conclusions: Conclusions) -> Iterator[str]:
    """Yields what can be said when no gap is significant, which is seldom that there is none."""
    gaps = conclusions.all(Claim.GAP)
    threshold = conclusions.threshold
    if not gaps or threshold is None:
        return
    if threshold.achieved in (0, 1):
        share = "none" if threshold.achieved == 0 else "all"
        yield f"This threshold rejects {share} of the images, so groups' rejections cannot differ."
        return
    if not conclusions.system.has_group_tests:
        yield (
            f"The groups {_by_attributes_of(gaps)} were not tested, because erc.shuffles=0 "
            "switches those tests off. So this study does not say whether they are treated equally."
        )
        return
    tested = [gap for gap in gaps if gap.verdict != UNTESTED]
    alone = [gap for gap in gaps if _is_only_group(conclusions.system, gap)]
    too_small = [gap for gap in gaps if gap.verdict == UNTESTED and gap not in alone]
    if tested:
        yield from _tested_sentences(conclusions, tested)
    if too_small and tested:
        names = [phrases.group_of(gap) for gap in too_small]
        yield f"There was too little data to test the images {_join_groups(names)}."
    elif too_small:
        yield (
            f"There is too little data to compare the groups {_by_attributes_of(too_small)}. A "
            f"test takes at least {MIN_PEOPLE} people on each side."
        )
    if alone:
        yield f"There is only one group {_by_attributes_of(alone)}, and so nothing to compare."


def _is_only_group(system: SystemResults, gap: Finding) -> bool:
    """Returns whether all the images that have a label for a gap's attribute have the same one."""
    groups = system.rows("verification", attribute=gap.attribute)
    return len(groups) == 1 and gap.attribute not in system.attributes_with_hidden_groups


def _tested_sentences(conclusions: Conclusions, tested: list[Finding]) -> Iterator[str]:
    """Yields how far these tests, of which none is significant, rule out a gap."""
    which = "group" if conclusions.has_every_group else "tested group"
    if conclusions.rejects_most:
        yield (
            f"Grouped {_by_attributes_of(tested)}, no {which} has a statistically significant gap "
            f"in rejections{_large_enough(tested)}. That says little about equal treatment, since "
            "this threshold rejects most of the images."
        )
    elif conclusions.rejects_equally:
        margin = conclusions.system.results.about["margin"]
        yield (
            f"Grouped {_by_attributes_of(tested)}, each {which} is rejected about as often as the "
            f"others. With 95% confidence, no rate is over {margin:g} times the rate that it is "
            "compared with."
        )
    else:
        yield (
            f"Grouped {_by_attributes_of(tested)}, no {which} has a statistically significant gap "
            f"in rejections{_large_enough(tested)}. But there is too little data to rule one out."
        )
        undecided = [gap for gap in tested if not gap.is_negligible]
        highest = max(undecided, key=lambda gap: gap.value)
        yield f"For example, {_rates_sentences(conclusions.system, highest)}"


def _trend_sentences(conclusions: Conclusions) -> Iterator[str]:
    for trend in conclusions.unequal.trends:
        direction = "more" if trend.direction > 0 else "fewer"
        yield (
            f"There is a statistically significant trend {by_attributes([trend.attribute])}: on "
            f"average, the higher the number, the {direction} images {trend.scorer} rejects."
        )
        gaps = [gap for gap in conclusions.all(Claim.GAP) if gap.attribute == trend.attribute]
        rates = [gap.value for gap in gaps if gap.verdict != UNTESTED]  # in the groups' order
        if any(trend.direction * step < 0 for step in np.diff(rates)):
            yield "That does not hold from every group to the next."


def _score_sentences(conclusions: Conclusions) -> Iterator[str]:
    """Yields the main significant score gap and then the others, or says that there is none."""
    if not conclusions.unequal.score_gaps:
        tested = [gap for gap in conclusions.all(Claim.SCORE_GAP) if gap.verdict != UNTESTED]
        if tested and all(gap.is_negligible for gap in tested):
            yield "The differences between the tested groups' mean scores are too small to matter."
        elif tested:
            yield f"No tested group has a significant gap in its mean score{_large_enough(tested)}."
        if tested and conclusions.unequal.gaps:
            yield WHY_MEANS_CAN_DISAGREE
        return
    main, *further = conclusions.unequal.score_gaps
    text = (
        f"Whatever the threshold, {main.scorer} gives the images {phrases.group_of(main)} "
        f"{worse_or_better(main)} scores than {other_groups(conclusions.system, main)}"
    )
    if pd.notna(main.estimate):  # a copy for sharing may withhold it
        near, far = sorted((main.direction * main.low, main.direction * main.high))
        ends = phrases.interval(phrases.deviations(near), phrases.deviations(far))
        text += f", on average by {phrases.deviations(abs(main.estimate))} standard deviations "
        text += ends
    yield f"{text}. That is statistically significant."
    if any(_seems_to_disagree(main, gap) for gap in conclusions.unequal.gaps[:1]):
        yield WHY_MEANS_CAN_DISAGREE
    for word in ("worse", "better"):
        groups = [phrases.group_of(gap) for gap in further if worse_or_better(gap) == word]
        if groups:
            yield f"The images {_join_groups(groups)} also get significantly {word} scores."


def _seems_to_disagree(score_gap: Finding, gap: Finding) -> bool:
    """Returns whether one group has the worse scores, but another has more rejections."""
    both_fare_worse = score_gap.direction < 0 < gap.direction
    return both_fare_worse and score_gap.attribute == gap.attribute and score_gap.group != gap.group


def _large_enough(findings: list[Finding]) -> str:
    """Returns words to qualify "no significant gap", since a negligible gap may be significant."""
    has_negligible = any(finding.is_negligible for finding in findings)
    return " that is large enough to matter" if has_negligible else ""


def worse_or_better(score_gap: Finding) -> str:
    """Returns the word for how a group's scores compare with the others'.

    It is not "lower" or "higher", since in some tools' scores lower is better.
    """
    return "worse" if score_gap.direction < 0 else "better"


def _unequal_help_sentences(conclusions: Conclusions) -> Iterator[str]:
    for finding in conclusions.all(Claim.UNEQUAL_HELP):
        yield (
            f"Grouped {by_attributes([finding.attribute])}, {finding.scorer} is significantly "
            "worse at finding the images that cause errors among those "
            f"{labelled(finding.group, finding.attribute)} than among those "
            f"{labelled(finding.other, finding.attribute)}."
        )


def _hidden_group_sentences(conclusions: Conclusions) -> Iterator[str]:
    """Yields which attributes have groups that a copy for sharing hides, and any gaps in them."""
    attributes = conclusions.system.attributes_with_hidden_groups
    partly = [name for name in attributes if name in conclusions.system.attributes]
    wholly = [name for name in attributes if name not in partly]
    clauses = [
        f"{how_many} groups {by_attributes(names)}"
        for how_many, names in (("some", partly), ("all", wholly))
        if names
    ]
    if clauses:
        yield f"To protect individuals, this copy leaves out {', and '.join(clauses)}."
    if conclusions.unequal.hidden:
        yield (
            f"Among those left out, {conclusions.scorer} has a statistically significant gap "
            f"{by_attributes(conclusions.unequal.hidden)}, in its scores or in its rejections at "
            "one of the thresholds tested."
        )


def _by_attributes_of(findings: list[Finding]) -> str:
    return by_attributes([finding.attribute for finding in findings])


def _join_groups(groups: list[str]) -> str:
    """Returns a list of groups. A long one ends as in "and those of 3 more groups"."""
    if len(groups) <= MAX_LISTED_GROUPS:
        return join_names(groups)
    listed = groups[: MAX_LISTED_GROUPS - 1]
    return join_names([*listed, f"those of {len(groups) - len(listed)} more groups"])
