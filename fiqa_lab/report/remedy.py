"""The sentences that answer a report's question "What to do".

A scorer (a face quality method) rejects the images that it rates worst, so that a recogniser (a
face recognition network) makes fewer errors. Every function here takes ``system``, which holds a
study's result tables for one recogniser.

An *attribute*, such as sex, divides people into *groups*, such as women and men. A scorer has a
*gap* if it rejects one group's images at a different rate from the others'. It has a *trend* if
that rate rises or falls across ordered groups, such as age bands. The remedy is to *equalise*: to
adjust the scores so that every group is rejected equally often. For each gap or trend that is
statistically significant (the verdict ``SIGNIFICANT``), the table ``remedies`` gives several
measures ``before`` and ``after`` equalising.

A scorer is *leading* if it lowers the errors, and is not significantly worse than the best scorer.
"""

from collections.abc import Iterator

from fiqa_lab.metrics.multiple_testing import SIGNIFICANT, WITHIN_MARGIN
from fiqa_lab.report.gap_causes import gap_cause
from fiqa_lab.report.rejections import significant_gaps
from fiqa_lab.report.scorer_choice import leading_scorers
from fiqa_lab.report.system_results import SystemResults, gap_rows, of_scorer, trend_rows
from fiqa_lab.report.wording import format_number, join_names
from fiqa_lab.studies.results import where

#: If faults in the photographs explain this share of a gap, the advice is to take better ones.
MIN_SHARE_TO_BLAME_PHOTOGRAPHS = 0.5


def advice_sentences(system: SystemResults, scorer: str | None) -> Iterator[str]:
    """Yields what to do about the clearest gap or trend, or else which scorer to rely on.

    A significant gap takes priority over a trend. A warning follows if the recogniser takes two
    people for one more often once the scorer's worst-rated images are discarded.

    Args:
        scorer: The scorer to advise on, or ``None`` for whichever has the clearest gap.
    """
    gaps = gap_rows(of_scorer(significant_gaps(system), scorer))
    trends = trend_rows(of_scorer(system.rows("trends", verdict=SIGNIFICANT), scorer))
    hidden_gaps = system.hidden_gaps(scorer)
    if gaps:
        gap = gaps[0]
        scorer = gap.scorer
        cause = gap_cause(system, gap)
        if cause.share >= MIN_SHARE_TO_BLAME_PHOTOGRAPHS:
            yield (
                f"Mend how the photographs of {gap.group} are taken, starting with "
                f"'{cause.main_fault}'. Equalising the scores would only let the poor ones through."
            )
        else:
            yield from _replace_or_retrain_sentences(system, scorer, gap.attribute)
    elif trends:
        scorer = trends[0].scorer
        yield from _replace_or_retrain_sentences(system, scorer, trends[0].attribute)
    elif hidden_gaps:  # these results were anonymised, and lack the groups concerned
        scorer, attribute = hidden_gaps[0]
        yield (
            f"Before relying on {scorer}, ask for the full results, which say whom it rejects "
            f"unequally by {attribute}, and what a repair would cost."
        )
    else:
        yield _advice_without_gap(system, scorer)
    yield from _false_match_warning(system, scorer)


def _replace_or_retrain_sentences(
    system: SystemResults, scorer: str, attribute: str
) -> Iterator[str]:
    """Yields the advice to retrain, after naming any leading scorer with no gap or trend."""
    # Only scorers with a significant gap or trend have rows in "remedies".
    unequal_scorers = set(system.rows("remedies")["scorer"])
    alternatives = [name for name in leading_scorers(system) if name not in unequal_scorers]
    retraining = _retraining_effects(system, scorer, attribute)
    if alternatives:
        yield f"Prefer {alternatives[0]}: it is not shown to help less, nor to reject unequally."
        yield f"Or retrain {retraining}"
    else:
        yield f"Retrain {retraining}"


def _retraining_effects(system: SystemResults, scorer: str, attribute: str) -> str:
    """Returns the rest of a sentence that starts with "Retrain": what equalising would change.

    It speaks of the group that is now rejected most, among those with enough people to compare.
    """
    rows = system.rows("remedies", scorer=scorer, attribute=attribute)
    text = f"{scorer} for equal rejections by {attribute}"
    rejected = where(rows, measure="discarded").set_index("group")
    rejected = rejected[rejected.index.isin(system.large_groups(attribute))]
    if rejected.empty:
        return f"{text}."
    group = rejected["before"].idxmax()
    before, after = rejected.loc[group, ["before", "after"]]
    text += f": those of {group} would go from {before:.0%} to {after:.0%}"

    # "fnmr" is the rate of false rejections: pairs of one person that the recogniser fails to
    # match. "auc_n" is the average of that rate while the poorest pairs are being discarded,
    # divided by the rate at the start. So 0.6 means that false rejections fell by 40% on average.
    fnmr = where(rows, measure="fnmr", group=group).iloc[0][["before", "after"]]
    auc_n = where(rows, measure="auc_n").iloc[0][["before", "after"]]
    if fnmr.notna().all() and auc_n.notna().all():
        fall_before = format_number(1 - auc_n["before"], ".0%")
        fall_after = format_number(1 - auc_n["after"], ".0%")
        text += (
            f", their false rejections among the images kept from {fnmr['before']:.1%} to "
            f"{fnmr['after']:.1%}, and the overall fall in false rejections from "
            f"{fall_before} to {fall_after}"
        )
    return f"{text}. The report gives the command."


def _advice_without_gap(system: SystemResults, scorer: str | None) -> str:
    """Returns which scorer to use, or what data to gather if no scorer is known to help."""
    leaders = leading_scorers(system)
    if scorer and scorer in leaders:
        text = f"Use {scorer}, with a threshold that 'calibrate' sets on your own images."
        # The gaps at the user's own quality threshold, or else at the default share of discards.
        gaps = system.rows_at_audited_threshold("gaps", scorer=scorer)
        # "Within the margin" means that a gap is known to be too small to matter.
        all_within_margin = (gaps["verdict"] == WITHIN_MARGIN).all()
        if not all_within_margin or system.attributes_with_hidden_groups:
            text += " To settle whether it treats groups equally, audit more people."
        return text
    if scorer and leaders:
        return f"Consider {join_names(leaders, at_most=3)} in place of {scorer}."
    if system.overall["mated"]:  # the number of pairs of images of one person
        return "Measure on more people, with several images of each, before relying on a scorer."
    return "To learn whether rejecting helps recognition, add a second image of many people."


def _false_match_warning(system: SystemResults, scorer: str | None) -> Iterator[str]:
    """Yields a warning if discarding significantly raises the rate of false matches.

    A false match takes two people for one. ``fmr_ratio`` is that rate after discarding, divided by
    the rate before.
    """
    changes = of_scorer(system.rows("fairness", measure="fmr_ratio", verdict=SIGNIFICANT), scorer)
    rises = changes[changes["value"] > 1]
    if not rises.empty:
        row = rises.iloc[-1]  # One warning is enough. "achieved" is the share of images discarded.
        yield (
            f"Discarding {row['achieved']:.0%} by {row['scorer']} raises false matches (two people "
            f"taken for one) by {row['value'] - 1:.0%}, so set the match threshold afterwards."
        )
