"""The sentences in a report that answer the question "Who is rejected most".

A scorer (a face quality method) rejects the images that it rates below a quality threshold. That
threshold is set to reject a given share of all images, or is one that the user stored (a
calibration). The terms are:

- An attribute is a column of labels, such as sex, and a group is one of its values.
- A gap is a difference between one group's share of rejected images (``rate``) and the other
  groups' share (``rate_others``). Their ``ratio`` has a confidence interval, from ``ratio_low`` to
  ``ratio_high``. The "clearest" gap is the one with the highest ``ratio_low``.
- A trend is a steady rise or fall of that share along ordered groups, such as age bands.
- The verdict ``SIGNIFICANT`` means statistically significant, which the sentences call "shown".
  ``WITHIN_MARGIN`` means that a gap is known to be too small to matter.
- A copy for sharing is a version of the results without the groups and numbers that could identify
  a person. The groups that it leaves out are called hidden.

Many functions here take the same two arguments. ``system`` holds the result tables for one face
recognition network. ``scorer`` names the scorer to speak of, and ``None`` means any scorer.
"""

from collections.abc import Iterator

import pandas as pd

from fiqa_lab.metrics.multiple_testing import SIGNIFICANT, WITHIN_MARGIN
from fiqa_lab.report.gap_causes import gap_cause
from fiqa_lab.report.system_results import (
    GapRow,
    SystemResults,
    gap_rows,
    headline_area,
    is_rejected_more,
    is_rising,
    of_scorer,
    trend_rows,
)
from fiqa_lab.report.wording import SMALLEST_SHARE, join_names, with_interval
from fiqa_lab.studies.audit.gaps import SET_BY_CALIBRATION
from fiqa_lab.studies.results import where

#: The most gaps that one sentence lists.
MAX_LISTED_GAPS = 4
#: The most trends that the answer describes.
MAX_TRENDS = 2
#: If faults in the photographs explain a smaller share of a gap, they explain "hardly any" of it.
MIN_EXPLAINED_SHARE = 0.05


def significant_gaps(system: SystemResults) -> pd.DataFrame:
    """Returns the rows of the significant gaps, the clearest first.

    If women are rejected more often than men, then men are rejected less often, which is the same
    finding twice. So a group that is rejected less often is included only if, for that scorer and
    attribute, no group is rejected significantly more often.
    """
    gaps = where(system.rows_to_report("gaps"), verdict=SIGNIFICANT)
    if gaps.empty:
        return gaps
    is_harmed = pd.Series([is_rejected_more(gap) for gap in gap_rows(gaps)], gaps.index)
    # For each row, whether any row with the same scorer and attribute is rejected more often.
    any_is_harmed = is_harmed.groupby([gaps["scorer"], gaps["attribute"]]).transform("any")
    return gaps[is_harmed | ~any_is_harmed].sort_values("ratio_low", ascending=False)


def rejection_sentences(system: SystemResults, scorer: str | None) -> Iterator[str]:
    """Yields the sentences of the whole answer.

    The first describes the scorer's clearest gap, or says that no gap is significant. Later ones
    cover the hidden groups, the other scorers' gaps, and the trends. The last names any scorer that
    lowers the recognition errors of one group less than those of another.
    """
    if not system.attributes and not system.attributes_with_hidden_groups:
        yield "No groups were compared. Name columns of labels, as in 'groups=[sex,age]'."
        return
    all_gaps = significant_gaps(system)
    scorers_gaps = of_scorer(all_gaps, scorer)
    other_gaps = all_gaps
    if not scorers_gaps.empty:
        clearest = gap_rows(scorers_gaps)[0]
        yield _gap_sentence(system, clearest)
        yield from _cause_sentences(system, clearest)
        yield from _further_gaps_sentence(where(all_gaps, scorer=clearest.scorer))
        other_gaps = all_gaps[all_gaps["scorer"] != clearest.scorer]
    elif system.attributes:
        yield _no_gap_sentence(system, scorer)
    yield from _hidden_group_sentences(system)
    yield from _other_scorers_sentence(other_gaps)
    yield from _trend_sentences(system, scorer)
    yield from _unequal_help_sentence(system)


def _threshold_phrase(gap: GapRow) -> str:
    """Returns the start of a sentence, which says at which quality threshold the gap was measured.

    ``gap.achieved`` is the share of all images that this threshold really rejected.
    """
    if gap.set_by == SET_BY_CALIBRATION:
        return f"At your calibration's threshold, which rejects {gap.achieved:.0%} of all images"
    return f"Set to reject {gap.achieved:.0%} of all images"


def _ratio_phrase(gap: GapRow) -> str:
    """Returns how much more or less often the group is rejected, as in "2.1 times as often"."""
    if pd.isna(gap.rate_others):  # a copy for sharing withholds it
        return "more often" if is_rejected_more(gap) else "less often"
    if pd.isna(gap.ratio):  # the other groups have no rejections
        return "far more often"
    return f"{gap.ratio:.1f} times as often"


def _gap_sentence(system: SystemResults, gap: GapRow) -> str:
    """Returns the description of one significant gap, with both rates and their ratio."""
    # If there is only one other group, the sentence names it. The table "verification" is read only
    # for its list of the attribute's groups.
    groups = system.rows("verification", attribute=gap.attribute)["group"]
    other_groups = groups[groups != gap.group]
    others = f"the other groups by {gap.attribute}"
    if len(other_groups) == 1 and gap.attribute not in system.attributes_with_hidden_groups:
        others = other_groups.iloc[0]

    if pd.isna(gap.ratio):
        how_often = _ratio_phrase(gap)
    else:
        how_often = f"{with_interval(gap.ratio, gap.ratio_low, gap.ratio_high)} times as often"
    if pd.isna(gap.rate_others):
        comparison = f": {how_often} than those of {others}"
    else:
        comparison = f" against {gap.rate_others:.0%} of {others}: {how_often}"
    return (
        f"{_threshold_phrase(gap)}, {gap.scorer} rejects {gap.rate:.0%} of the images of "
        f"{system.group_label(gap.attribute, gap.group)}{comparison}. This gap is shown: chance "
        "does not explain it."
    )


def _cause_sentences(system: SystemResults, gap: GapRow) -> Iterator[str]:
    """Yields how much of a gap is due to images without a score, and to faults such as blur."""
    rows = system.rows("fairness", scorer=gap.scorer, attribute=gap.attribute, group=gap.group)
    # This is the share of the group's images without a score. max() gives NaN if there is no row.
    failed_share = where(rows, measure="failed_share")["value"].max()
    if failed_share >= SMALLEST_SHARE:
        yield f"That includes the {failed_share:.0%} of their images without a face or a score."
    cause = gap_cause(system, gap)
    if cause.share >= MIN_EXPLAINED_SHARE:
        yield (
            f"About {cause.share:.0%} of the gap is in photographs with a fault, "
            f"chiefly {cause.main_fault}."
        )
    elif cause.main_fault:  # this is empty if nothing is known about the cause
        yield "Hardly any of the gap is in photographs with a fault that can be named."


def _further_gaps_sentence(gaps: pd.DataFrame) -> Iterator[str]:
    """Yields a sentence that lists one scorer's gaps apart from the first, if it has more."""
    further = gap_rows(gaps.drop_duplicates(["attribute", "group"]))[1:]
    if further:
        clauses = [f"{gap.group} ({gap.attribute}, {_ratio_phrase(gap)})" for gap in further]
        yield f"A gap is also shown for {join_names(clauses, MAX_LISTED_GAPS)}."


def _other_scorers_sentence(gaps: pd.DataFrame) -> Iterator[str]:
    """Yields a sentence that lists each scorer with its clearest gap, unless ``gaps`` is empty."""
    firsts = gap_rows(gaps.drop_duplicates("scorer"))
    if firsts:
        clauses = [f"{gap.scorer} ({gap.group}, {_ratio_phrase(gap)})" for gap in firsts]
        listed = join_names(clauses, MAX_LISTED_GAPS)
        yield f"Other scorers are shown to reject a group unequally: {listed}."


def _no_gap_sentence(system: SystemResults, scorer: str | None) -> str:
    """Returns what can be said when no gap is significant.

    There are three cases:

    1. The groups are too small to test.
    2. Every tested ratio is known to be so near 1, such as between 0.8 and 1.25, that the groups
       count as treated equally.
    3. The data cannot tell. The clearest gap is then described.
    """
    # The table covers several quality thresholds. This keeps each scorer's main one.
    rows = of_scorer(system.rows_at_audited_threshold("gaps"), scorer)
    tested = rows.dropna(subset="p_value")
    who = scorer or "any scorer"
    attributes = join_names(system.attributes)
    if system.attributes_with_hidden_groups:
        attributes += " in this copy"
    if tested.empty:
        return f"Nothing is shown either way: the groups by {attributes} are too small to test."

    if (tested["verdict"] == WITHIN_MARGIN).all():
        margin = system.results.about["margin"]
        text = (
            f"With {who}, each group by {attributes} is shown to be rejected between "
            f"{1 / margin:.2f} and {margin:g} times as often as the others, the margin that this "
            "study allows."
        )
        untested = rows[rows["p_value"].isna()]["group"]
        if not untested.empty:
            text += f" Too small to test: {join_names(untested)}."
        return text

    gap = gap_rows(tested.sort_values("ratio_low", ascending=False))[0]
    text = (
        f"No gap by {attributes} is shown for {who}, but neither is equal treatment. "
        f"{_threshold_phrase(gap)}, {gap.scorer} rejects {gap.rate:.0%} of "
        f"{system.group_label(gap.attribute, gap.group)}"
    )
    if pd.isna(gap.rate_others):
        return f"{text}."
    ratio = with_interval(gap.ratio, gap.ratio_low, gap.ratio_high)
    return f"{text} against {gap.rate_others:.0%} of the others: {ratio} times as often."


def _hidden_group_sentences(system: SystemResults) -> Iterator[str]:
    """Yields which attributes have groups that a copy for sharing hides, and any gaps in them."""
    if system.attributes_with_hidden_groups:
        yield f"This copy leaves out groups by {join_names(system.attributes_with_hidden_groups)}."
    gaps_of_any_scorer = system.hidden_gaps(scorer=None)
    clauses = [f"{scorer} by {attribute}" for scorer, attribute in gaps_of_any_scorer]
    if clauses:
        yield f"Among those, a gap is shown for {join_names(clauses, MAX_LISTED_GAPS)}."


def _trend_sentences(system: SystemResults, scorer: str | None) -> Iterator[str]:
    """Yields a sentence for each of the first few significant trends."""
    trends = of_scorer(where(system.rows_to_report("trends"), verdict=SIGNIFICANT), scorer)
    for trend in trend_rows(trends.head(MAX_TRENDS)):
        direction = "more" if is_rising(trend) else "less"
        yield f"{trend.scorer} is shown to reject {direction} as {trend.attribute} rises."


def _unequal_help_sentence(system: SystemResults) -> Iterator[str]:
    """Yields a sentence on the scorers that help one group significantly less than another, if any.

    A scorer helps a group if discarding the images that it rates lowest reduces that group's
    recognition errors. The measure ``r_b_equal_start`` (relative bias) is 0 for the group that is
    helped most, and higher for a group that is helped less. "Equal start" means that all groups
    begin at the same error rate, because each is given its own threshold for matching two faces.
    """
    # The report's main results discard up to this share, such as 0.2.
    limit = headline_area(system.results).limit
    rows = system.rows("fairness", measure="r_b_equal_start", limit=limit, verdict=SIGNIFICANT)
    clauses = []
    for (scorer, _), groups in rows.groupby(["scorer", "attribute"], sort=False):
        helped_least = groups["group"][groups["value"].idxmax()]
        helped_most = groups["group"][groups["value"].idxmin()]
        clauses.append(f"{scorer} helps {helped_least} less than {helped_most}")
    if clauses:
        listed = join_names(clauses, at_most=3)
        yield f"It is shown that {listed} in recognition, from an equal start."
