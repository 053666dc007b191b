"""The few large figures that lead a study's answer.

They repeat the answer's main findings, on its one scorer (a face quality method) at its one quality
threshold: how many images are rejected, how the recogniser's errors change, and whether some group
of people is treated worse.
"""

from collections.abc import Iterator

import pandas as pd

from fiqa_lab.report import phrases
from fiqa_lab.report.conclusions import Conclusions
from fiqa_lab.report.findings import UNTESTED, Claim, Finding
from fiqa_lab.report.phrases import Headline, by_attributes, percent
from fiqa_lab.report.rejections import other_groups, worse_or_better


def headlines(conclusions: Conclusions) -> Iterator[Headline]:
    """Yields the large figures, of which there are at most four."""
    if conclusions.threshold is None:
        return
    share = conclusions.threshold.achieved
    caption = f"of all images are rejected by {conclusions.scorer}"
    yield Headline(percent(share), caption, is_warning=conclusions.rejects_most)
    yield from _on_errors(conclusions)
    yield from _on_groups(conclusions)


def _on_errors(conclusions: Conclusions) -> Iterator[Headline]:
    """Yields the changes in the recogniser's errors, but none that may be chance."""
    fnmr = conclusions.one(Claim.FALSE_NON_MATCHES)
    if fnmr and (fnmr.is_significant or (fnmr.verdict == UNTESTED and conclusions.helps)):
        before, after = phrases.percents(fnmr.reference, fnmr.value)
        if before != after:
            caption = "of same-person pairs are not matched, before and after rejecting"
            yield Headline(f"{before} → {after}", caption, is_warning=fnmr.direction > 0)
    fmr = conclusions.one(Claim.FALSE_MATCHES)
    if fmr and fmr.is_significant and fmr.direction > 0:
        caption = "the rate of false matches (two people taken for one), after rejecting"
        yield Headline(f"{phrases.ratio(fmr.estimate)} ×", caption, is_warning=True)


def _on_groups(conclusions: Conclusions) -> Iterator[Headline]:
    """Yields the main finding on groups of people, if any were compared."""
    unequal = conclusions.unequal
    tested = [gap for gap in conclusions.all(Claim.GAP) if gap.verdict != UNTESTED]
    if unequal.gaps:
        yield _on_gap(conclusions, unequal.gaps[0])
    elif unequal.trends:
        trend = unequal.trends[0]
        direction = "rise" if trend.direction > 0 else "fall"
        caption = f"{by_attributes([trend.attribute])}: on average, rejections {direction} with it"
        yield Headline("A trend", caption, is_warning=True)
    elif unequal.score_gaps:
        gap = unequal.score_gaps[0]
        caption = f"for the images {phrases.group_of(gap)}"
        if pd.notna(gap.estimate):
            caption += f", by {phrases.deviations(abs(gap.estimate))} standard deviations"
        yield Headline(f"{worse_or_better(gap).capitalize()} scores", caption, is_warning=True)
    elif unequal.hidden:
        caption = f"{by_attributes(unequal.hidden)}, among groups that this copy leaves out"
        yield Headline("A gap", caption, is_warning=True)
    elif tested and not (conclusions.rejects_most or conclusions.rejects_none):
        grouped = by_attributes([gap.attribute for gap in tested])
        if conclusions.has_every_group and conclusions.rejects_equally:
            yield Headline("About equal", f"rejections {grouped}, at this threshold")
        else:
            caption = f"in rejections {grouped}, but too little data to rule one out"
            yield Headline("No clear gap", caption)


def _on_gap(conclusions: Conclusions, gap: Finding) -> Headline:
    """Returns a group's rate of rejection beside the others', as far as the results give both."""
    group = f"of the images {phrases.group_of(gap)} are rejected"
    others = other_groups(conclusions.system, gap)
    if pd.isna(gap.reference):
        how_often = "more" if gap.direction > 0 else "less"
        return Headline(percent(gap.value), f"{group}, {how_often} often than {others}", True)
    rate, others_rate = phrases.percents(gap.value, gap.reference)
    return Headline(rate, f"{group}, against {others_rate} of {others}", is_warning=True)
