"""Draws the chart under a study's answer, from the same findings as the answer's sentences.

The answer is about one scorer (a face quality method) at one quality threshold. The chart has a
panel for each attribute, such as sex, with a bar for the share of each group's images that is
rejected. A further panel ranks the scorers by their *gain*: how far the recogniser's failures to
match two images of one person fall, on average, as the worst pairs are discarded.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from fiqa_lab.report.conclusions import Conclusions
from fiqa_lab.report.drawing import (
    DOT_PLOT_ROW_HEIGHT,
    HOLLOW_DOT_COLOUR,
    Chart,
    Panel,
    dot_plot_height,
    draw_dot_plot,
    extra_height,
    label_as_percent,
    scorer_tick_labels,
    wrapped,
)
from fiqa_lab.report.findings import UNTESTED, Claim, Finding
from fiqa_lab.report.line_styles import REFERENCE_STYLE
from fiqa_lab.report.phrases import by_attributes, percent
from fiqa_lab.report.system_results import headline_area

#: The most attributes that get a panel, and the most groups in one panel.
MAX_ATTRIBUTES = 3
MAX_GROUPS = 14
#: A panel is at least as high as this many rows.
MIN_ROWS = 3
#: The width beyond which a group's name beside an axis is wrapped, in multiples of the type's size.
GROUP_NAME_WIDTH = 12
#: An axis of rates ends at this multiple of the highest.
HEADROOM = 1.05
#: The colour of the bar of a group that is rejected significantly more often, and of any other.
WARNING_COLOUR = "#d55e00"
PLAIN_COLOUR = "#aab4be"


def overview_chart(conclusions: Conclusions) -> Iterator[Chart]:
    """Yields the answer's chart, unless there is nothing to draw."""
    system = conclusions.system
    gaps_by_attribute = _gaps_to_draw(conclusions)
    panels = [
        Panel(f"Rejected, {by_attributes([attribute])}", partial(draw_rates, gaps), _height(gaps))
        for attribute, gaps in gaps_by_attribute.items()
    ]
    captions = list(_rate_captions(conclusions, gaps_by_attribute))
    labels = [gap.group for gaps in gaps_by_attribute.values() for gap in gaps]

    gains = conclusions.all(Claim.GAIN)
    if len(gains) > 1:
        panels.append(
            Panel("How much each scorer helps", partial(draw_gains, gains), _height(gains))
        )
        labels += [gain.scorer for gain in gains]
        captions.append(_gain_caption(conclusions))
    if panels:
        yield Chart(
            name="answer",
            title=f"{conclusions.scorer}: {system.title}, on {system.results.dataset}",
            caption=" ".join(captions),
            panels=panels,
            height=max(panel.height or 0 for panel in panels),
            tick_text=" ".join(labels),
        )


def _height(rows: list[Finding]) -> float:
    """Returns the height in inches of a panel with a row for each finding."""
    return dot_plot_height(max(len(rows), MIN_ROWS)) + extra_height(*_group_names(rows))


def _group_names(rows: list[Finding]) -> list[str]:
    return [wrapped(row.group, GROUP_NAME_WIDTH) for row in rows]


def _gaps_to_draw(conclusions: Conclusions) -> dict[str, list[Finding]]:
    """Returns the tested groups of the first few attributes, led by those that the answer names.

    Where an attribute has too many groups, those with the most rejections are drawn.
    """
    tested = [gap for gap in conclusions.all(Claim.GAP) if gap.verdict != UNTESTED]
    attributes = dict.fromkeys(
        [*conclusions.unequal.attributes, *(gap.attribute for gap in tested)]
    )
    gaps_by_attribute: dict[str, list[Finding]] = {}
    for attribute in attributes:
        gaps = [gap for gap in tested if gap.attribute == attribute]
        highest = sorted(gaps, key=lambda gap: (not _is_warning(gap), -gap.value))[:MAX_GROUPS]
        if gaps and len(gaps_by_attribute) < MAX_ATTRIBUTES:
            gaps_by_attribute[attribute] = [gap for gap in gaps if gap in highest]
    return gaps_by_attribute


def _is_warning(gap: Finding) -> bool:
    return gap.is_significant and gap.direction > 0


def _rate_captions(conclusions: Conclusions, drawn: dict[str, list[Finding]]) -> Iterator[str]:
    """Yields the sentences that explain the panels of rejections, and say whom they leave out."""
    system = conclusions.system
    if not drawn or conclusions.threshold is None:
        return
    yield (
        f"A bar is the share of a group's images that {conclusions.scorer} rejects. The dotted "
        f"line marks that share for all images, {percent(conclusions.threshold.achieved)}."
    )
    if any(_is_warning(gap) for gaps in drawn.values() for gap in gaps):
        yield "An orange bar with a star is significantly above the other groups' share."
    for attribute, gaps in drawn.items():
        groups = [gap.group for gap in gaps]
        reason = "too little data" if len(gaps) < MAX_GROUPS else "room, or for too little data"
        sizes = system.rows("verification", attribute=attribute)
        if sizes["images"][sizes["group"].isin(groups)].sum() < system.overall["images"]:
            yield system.coverage_note(attribute, groups, reason)
    undrawn = [name for name in system.audited_attributes if name not in drawn]
    if undrawn:
        yield f"The groups {by_attributes(undrawn)} are in the tables below."


def _gain_caption(conclusions: Conclusions) -> str:
    area = headline_area(conclusions.system.results)
    return (
        "A dot is the average fall in false non-matches over all the thresholds that discard up "
        f"to {percent(area.limit)} of the {area.unit}. Its line is the 95% confidence interval, "
        "and it is filled if the change is statistically significant."
    )


def draw_rates(gaps: list[Finding], ax: Axes) -> None:
    """Draws a bar for each group's share of rejected images, with that share written beside it."""
    threshold = gaps[0].threshold
    assert threshold is not None
    rates = [gap.value for gap in gaps]
    colours = [WARNING_COLOUR if _is_warning(gap) else PLAIN_COLOUR for gap in gaps]
    # A row is 1 high, or more if its name takes several lines.
    names = _group_names(gaps)
    heights = np.array([1 + extra_height(name) / DOT_PLOT_ROW_HEIGHT for name in names])
    positions = heights.cumsum() - heights / 2
    ax.barh(positions, rates, height=0.65, color=colours)
    # The figures stand in a column right of the axes, where neither a bar nor the line can reach.
    for gap, position in zip(gaps, positions, strict=True):
        label = percent(gap.value) + (" *" if _is_warning(gap) else "")
        ax.text(1.03, position, label, transform=ax.get_yaxis_transform(), va="center")
    ax.axvline(threshold.achieved, **REFERENCE_STYLE | {"color": HOLLOW_DOT_COLOUR})
    ax.set_yticks(positions, names)
    ax.set_ylim(heights.sum() + 0.1, -0.1)
    ax.set_xlim(0, HEADROOM * (max(*rates, threshold.achieved) or 0.1))
    ax.locator_params(axis="x", nbins=3)
    ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(1, ax.get_xlim()[1])])
    ax.set_xlabel("Images rejected")
    ax.grid(False)
    label_as_percent(ax.xaxis)


def draw_gains(gains: list[Finding], ax: Axes) -> None:
    """Draws each scorer's gain with its interval. A significant gain has a filled dot."""
    estimates = np.array([(gain.estimate, gain.low, gain.high) for gain in gains])
    names = scorer_tick_labels(gain.scorer for gain in gains)
    draw_dot_plot(ax, names, estimates, [gain.is_significant for gain in gains])
    ax.axvline(0, **REFERENCE_STYLE)
    ax.set_xlabel("Fall in false non-matches")
    ax.locator_params(axis="x", nbins=4)
    label_as_percent(ax.xaxis)
