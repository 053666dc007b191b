"""Draws the standard charts for the report on a study, which is one run of ``eval``.

A study tests scorers (face quality methods) by discarding, or rejecting, the images that each rates
worst. It measures how far recognition errors fall, and whose images are discarded. The terms are:

- A system is a recogniser (a face recognition network) with an aligner (which crops the faces).
  ``system.rows(NAME)`` gives its rows of one of the study's tables.
- The recogniser accepts two faces as one person if their similarity exceeds its match threshold.
  FNMR is the share of pairs of one person that it fails to accept, and FMR is the share of pairs of
  two people that it accepts.
- An error curve (ERC) plots the FNMR against the share that a scorer has discarded.
- A *convention* is a way to compute it. ``fixed`` sets the recogniser's match threshold once.
  ``refit`` sets it again after each step of discarding, to hold the FMR steady. Both count the
  share of pairs discarded. ``images`` is like ``refit``, but counts the share of images.
- Image pairs are discarded one after another, the lowest-quality first, up to a *limit* (by default
  a fifth of them). AUC_N is the average FNMR during that process, divided by the FNMR at the start.
  So 1 means that discarding did not help, and 0.6 that errors were 40% lower on average.
  The scorer's *gain* is 1 - AUC_N.
- An attribute, such as sex, divides people into groups, such as women. The attribute ``all`` means
  everyone.
- A gap is a difference in how often groups are rejected. Its ``ratio`` is one group's share of
  rejected images divided by the other groups' share. Its verdict is ``SIGNIFICANT`` if chance does
  not explain it.

The public chart functions are generators, so that they can yield nothing if there is no data.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from fiqa_lab.metrics.erc import Curve
from fiqa_lab.metrics.multiple_testing import SIGNIFICANT
from fiqa_lab.report.drawing import (
    Chart,
    Panel,
    dot_plot_height,
    draw_dot_plot,
    label_as_percent,
    scorer_tick_labels,
)
from fiqa_lab.report.line_styles import REFERENCE_STYLE, scorer_styles, styles_in_order
from fiqa_lab.report.system_results import SystemResults, gap_rows, headline_area
from fiqa_lab.report.wording import shorten_middle
from fiqa_lab.store.tracking import safe_name
from fiqa_lab.studies.results import where

#: The shares discarded at which an error curve is drawn: 0 to 80%, in steps of 0.5%.
CURVE_DISCARDS = np.linspace(0, 0.8, 161)
#: The limits at which AUC_N is drawn: 2% to 80%, in steps of 2%.
AUC_N_LIMITS = CURVE_DISCARDS[4::4]
#: The most groups that get a panel each in one chart.
MAX_GROUPS_DRAWN = 8
#: A ratio of two groups' rejection rates is clipped to between 1/64 and 64.
MAX_RATIO_POWER = 6
MAX_RATIO = 2**MAX_RATIO_POWER
#: The length in characters beyond which a group's name beside an axis is shortened.
MAX_GROUP_NAME = 16
#: An axis of error rates ends at this multiple of the highest rate...
HEADROOM = 1.05
#: ...or at this rate, if there are no errors.
RATE_WITHOUT_ERRORS = 0.01


def curve_of(points: pd.DataFrame) -> Curve:
    """Returns the error curve that these rows of a study's table ``erc`` describe."""
    # Under the convention "fixed" the curve is a staircase. Otherwise lines join its points.
    has_steps = points["convention"].iloc[0] == "fixed"
    return Curve(points["discard"].to_numpy(float), points["fnmr"].to_numpy(float), has_steps)


def _file_name(prefix: str, system: SystemResults, *details: str) -> str:
    """Returns a chart's file name, as in ``erc_RECOGNISER_ALIGNER_fixed``."""
    names = (system.recognizer, system.aligner, *details)
    return "_".join([prefix, *map(safe_name, names)])


def _chart_title(system: SystemResults) -> str:
    return f"{system.title}, on {system.results.dataset}"


def overview_chart(system: SystemResults) -> Iterator[Chart]:
    """Yields the report's first chart: how much each scorer helps, and whom it rejects most."""
    panels = []
    # In this caption, the line is a confidence interval, and "shown" means significant.
    captions = ["A line is the range that the data allow; a full dot is a shown result."]
    tick_labels = list(system.ranking["scorer"])
    row_count = len(system.ranking)
    if not system.ranking.empty:
        panels.append(Panel("How much each scorer helps", partial(_draw_gains, system.ranking)))
        captions.append(f"The gain for {system.recognizer}. {system.group_label('all', 'all')}.")

    tested_gaps = system.rows_to_report("gaps").dropna(subset=["p_value", "rate_others"])
    if not tested_gaps.empty:
        gaps = _clearest_gap_of_each_scorer(system, tested_gaps)
        labels = _gap_labels(gaps)
        margin = system.results.about["margin"]  # ratios up to this, such as 1.25, count as equal
        panels.append(Panel("Whom each rejects most", partial(_draw_ratios, labels, gaps, margin)))
        captions += _ratio_captions(system, margin)
        tick_labels += labels
        row_count = round(1.5 * len(gaps))  # these labels have two lines

    if panels:
        yield Chart(
            name="answer",
            title=_chart_title(system),
            caption=" ".join(captions),
            panels=panels,
            height=dot_plot_height(row_count),
            tick_text=" ".join(tick_labels),
        )


def _clearest_gap_of_each_scorer(system: SystemResults, gaps: pd.DataFrame) -> pd.DataFrame:
    """Returns one row of ``gaps`` for each scorer: its clearest case of rejecting a group more.

    That is the row in which the low end of the ratio's confidence interval is highest. The rows are
    returned in order of the scorers' AUC_N, the best first.
    """
    gaps = gaps.assign(is_significant=gaps["verdict"] == SIGNIFICANT)
    gaps = gaps.sort_values(["ratio_low", "is_significant"], ascending=False)
    gaps = gaps.drop_duplicates("scorer").set_index("scorer")
    # The ranked scorers and then any others, each once.
    best_first = dict.fromkeys([*system.ranking["scorer"], *system.scorers])
    return gaps.loc[[scorer for scorer in best_first if scorer in gaps.index]].reset_index()


def _gap_labels(gaps: pd.DataFrame) -> list[str]:
    """Returns a two-line label for each gap: the scorer, and then a group, as "female (120)"."""
    scorers = scorer_tick_labels(gaps["scorer"])
    return [
        f"{scorer}\n{shorten_middle(str(gap.group), MAX_GROUP_NAME)} ({gap.people:,})"
        for scorer, gap in zip(scorers, gap_rows(gaps), strict=True)
    ]


def _ratio_captions(system: SystemResults, margin: float) -> Iterator[str]:
    """Yields the sentences that explain the panel of ratios, and say whom it leaves out."""
    yield (
        "For each scorer, the group (and its number of people) that it most surely rejects "
        f"more often than the others. The grey band, from {1 / margin:.2f} to {margin:g}, is "
        "the margin that this study allows."
    )
    for attribute in system.attributes:
        yield system.coverage_note(attribute, system.large_groups(attribute))
    # A copy of the results that was anonymised for sharing may lack some groups, or their ratios.
    if system.attributes_with_hidden_groups or system.results.about.get("without_comparisons"):
        yield "Only groups whose ratio this copy gives are considered."


def _draw_gains(ranking: pd.DataFrame, ax: Axes) -> None:
    """Draws each scorer's gain with its interval. A significant gain has a filled dot."""
    gains = ranking.assign(gain=1 - ranking["auc_n"])[["gain", "gain_low", "gain_high"]]
    names = scorer_tick_labels(ranking["scorer"])
    draw_dot_plot(ax, names, gains.to_numpy(float), ranking["gain_verdict"] == SIGNIFICANT)
    ax.axvline(0, **REFERENCE_STYLE)
    ax.set_xlabel("Fall in false rejections")
    ax.locator_params(axis="x", nbins=4)
    label_as_percent(ax.xaxis)


def _draw_ratios(labels: list[str], gaps: pd.DataFrame, margin: float, ax: Axes) -> None:
    """Draws how many times as often each group is rejected as the others, on a logarithmic axis.

    Args:
        margin: The greatest ratio that counts as equal treatment. It is drawn as a grey band.
    """
    # A missing value is unbounded, as when the other groups have no rejections.
    ratios = gaps[["ratio", "ratio_low", "ratio_high"]].fillna(np.inf).to_numpy(float)
    ratios = ratios.clip(1 / MAX_RATIO, MAX_RATIO)
    ax.axvspan(1 / margin, margin, color="#e9edf0", zorder=0)
    draw_dot_plot(ax, labels, ratios, gaps["verdict"] == SIGNIFICANT)
    ax.set(xscale="log", xlabel="Times as often")
    ax.axvline(1, **REFERENCE_STYLE)

    # There is a tick at every power of two, or at every second one if the range is wide.
    step = 1 if ratios.max() / ratios.min() < MAX_RATIO else 2
    powers = range(-MAX_RATIO_POWER, MAX_RATIO_POWER + 1, step)
    tick_labels = [f"1/{2**-n}" if n < 0 else str(2**n) for n in powers]
    ax.set_xticks([2.0**n for n in powers], tick_labels)
    ax.xaxis.set_minor_locator(NullLocator())
    # The axis always includes 1/2 and 2, and leaves a tenth of room around the data.
    ax.set_xlim(min(0.48, ratios.min() / 1.1), max(2.1, ratios.max() * 1.1))


def ranking_chart(system: SystemResults) -> Iterator[Chart]:
    """Yields the chart of each scorer's AUC_N with its confidence interval, the best first."""
    area = headline_area(system.results)
    rows = system.ranking

    def draw(ax: Axes) -> None:
        estimates = rows[["auc_n", "auc_n_low", "auc_n_high"]].to_numpy(float)
        draw_dot_plot(ax, scorer_tick_labels(rows["scorer"]), estimates)
        ax.axvline(1, **REFERENCE_STYLE)
        ax.set_xlabel(f"AUC_N ({area.convention}, limit {area.limit:g})")

    if not rows.empty:
        yield Chart(
            name=_file_name("ranking", system),
            title=_chart_title(system),
            caption="",
            panels=[Panel(system.group_label("all", "all"), draw)],
            height=dot_plot_height(len(rows)),
            tick_text=" ".join(rows["scorer"]),
        )


class _DrawnGroup(NamedTuple):
    """A group that gets a panel, with the panel's title and the rows to draw in it."""

    attribute: str
    name: str
    title: str
    rows: pd.DataFrame


def _groups_to_draw(system: SystemResults, rows: pd.DataFrame) -> list[_DrawnGroup]:
    """Splits the rows by group, and returns the largest groups in the study's order."""
    # The table "verification" has each group's number of people.
    sizes = system.rows("verification").merge(rows[["attribute", "group"]].drop_duplicates())
    largest = sizes.nlargest(MAX_GROUPS_DRAWN, "people").sort_index()
    groups = []
    for attribute, name in largest[["attribute", "group"]].to_numpy():
        title = system.group_label(attribute, name)
        if attribute != "all":
            title = f"{attribute}: {title}"
        group_rows = where(rows, attribute=attribute, group=name)
        groups.append(_DrawnGroup(attribute, name, title, group_rows))
    return groups


def _undrawn_groups_note(
    system: SystemResults, attributes: list[str], drawn: list[_DrawnGroup]
) -> str:
    """Returns a note on which groups of these attributes have no panel, and why."""
    # ``reason`` completes the words "Left out, for ...". If the chart has as many groups as it can
    # hold, then a group may also have been left out for lack of room.
    reason = "too little data" if len(drawn) < MAX_GROUPS_DRAWN else "room, or for too little data"
    notes = []
    for attribute in attributes:
        included = [group.name for group in drawn if group.attribute == attribute]
        notes.append(system.coverage_note(attribute, included, reason))
    return " ".join(notes)


def error_curve_charts(system: SystemResults) -> Iterator[Chart]:
    """Yields a chart for each convention, with a line for each scorer and a column for each group.

    The upper panels show the error curves, and the lower ones AUC_N as its limit grows. Each
    group's curves use a match threshold that was set on that group's own pairs.
    """
    styles = scorer_styles(system.results.tables["summary"]["scorer"])

    def draw_fnmr(points: pd.DataFrame, highest_fnmr: float, ax: Axes) -> None:
        for scorer, rows in points.groupby("scorer", sort=False):
            ax.plot(CURVE_DISCARDS, curve_of(rows).fnmr_at(CURVE_DISCARDS), **styles[str(scorer)])
        ax.set(xlabel=discard_axis_label(points["convention"].iloc[0]), ylabel="FNMR")
        ax.set_ylim(0, HEADROOM * highest_fnmr)
        label_as_percent(ax.xaxis, ax.yaxis)

    def draw_auc_n(points: pd.DataFrame, ax: Axes) -> None:
        for scorer, rows in points.groupby("scorer", sort=False):
            curve = curve_of(rows)
            areas = [curve.auc_n(limit) for limit in AUC_N_LIMITS]
            ax.plot(AUC_N_LIMITS, areas, **styles[str(scorer)])
        ax.set(xlabel=discard_axis_label(points["convention"].iloc[0]), ylabel="AUC_N up to here")
        label_as_percent(ax.xaxis)

    all_points = system.rows("erc").dropna(subset="fnmr")
    for convention, points in all_points.groupby("convention", sort=False):
        groups = _groups_to_draw(system, points)
        highest = max(_highest_drawn_fnmr(group.rows) for group in groups) or RATE_WITHOUT_ERRORS
        panels = [Panel(group.title, partial(draw_fnmr, group.rows, highest)) for group in groups]
        panels += [Panel(group.title, partial(draw_auc_n, group.rows)) for group in groups]
        note = _undrawn_groups_note(system, system.attributes, groups)
        yield Chart(
            name=_file_name("erc", system, str(convention)),
            title=f"{_chart_title(system)}: {convention}",
            caption=f"Error against discard ({convention}), each group at its own threshold, and "
            f"then the normalised area up to each share. {note}",
            panels=panels,
            legend={name: styles[name] for name in points["scorer"].unique()},
            columns=max(2, len(groups)),
        )


def discard_axis_label(convention: str) -> str:
    """Returns the label of an error curve's horizontal axis, which counts images or pairs."""
    return "Images discarded" if convention == "images" else "Pairs discarded"


def _highest_drawn_fnmr(points: pd.DataFrame) -> float:
    return points["fnmr"][points["discard"] <= CURVE_DISCARDS[-1]].max()


def discarded_chart(system: SystemResults, attribute: str) -> Iterator[Chart]:
    """Yields the chart that plots each group's share of discarded images against the overall share.

    It has a panel for each scorer, and a line for each of the attribute's groups that has enough
    people. A group above the diagonal loses more of its images than the average. An image without a
    score (a failure, as when no face is found) counts as discarded.
    """
    groups = system.large_groups(attribute)
    styles = styles_in_order(groups)
    rows = system.rows("fairness", attribute=attribute, measure="discarded")
    rows = rows[rows["group"].isin(groups)]

    def draw(scorer: str, ax: Axes) -> None:
        for group, points in where(rows, scorer=scorer).groupby("group"):
            style = styles[str(group)]
            overall_share = points["achieved"]  # the share of all images that is discarded
            ax.plot(overall_share, points["value"], **style)
            ax.fill_between(
                overall_share, points["low"], points["high"], color=style["color"], alpha=0.12, lw=0
            )
        # The diagonal is equal treatment. The vertical axis leaves a tenth of room above it, and
        # above the data.
        ax.plot([0, 0.5], [0, 0.5], **REFERENCE_STYLE)
        top = min(1, max(0.55, 1.1 * rows["value"].max()))
        ax.set(xlabel="All images discarded", ylabel="The group's discarded", ylim=(0, top))
        label_as_percent(ax.xaxis, ax.yaxis)

    if groups:
        yield Chart(
            name=_file_name("discarded", system, attribute),
            title=f"{_chart_title(system)}: discarded, by {attribute}",
            caption="Who is discarded, failures included. Equal treatment is the dotted line, and "
            f"a band is one group's own 95% interval. {system.coverage_note(attribute, groups)}",
            panels=[Panel(scorer, partial(draw, scorer)) for scorer in system.scorers],
            legend={system.group_label(attribute, group): styles[group] for group in groups},
        )


def common_threshold_chart(system: SystemResults, attribute: str) -> Iterator[Chart]:
    """Yields the chart of each group's FNMR and FMR as more and more images are discarded.

    Here all groups share one match threshold and one quality threshold, as they would in real use.
    In ``error_curve_charts``, by contrast, each group has thresholds of its own.
    """
    rows = system.rows("fairness").dropna(subset=["discard", "value"])
    is_large = rows["group"].isin(system.large_groups(attribute))
    is_everyone = rows["attribute"] == "all"
    rows = rows[((rows["attribute"] == attribute) & is_large) | is_everyone]
    measures = [measure for measure in ("fnmr", "fmr") if measure in set(rows["measure"])]
    if not measures:
        return
    rows = rows[rows["measure"].isin(measures)]
    styles = scorer_styles(system.results.tables["summary"]["scorer"])

    def draw(group_rows: pd.DataFrame, measure: str, ax: Axes) -> None:
        for scorer, points in where(group_rows, measure=measure).groupby("scorer", sort=False):
            # "achieved" is the share of all images that the quality threshold discards.
            ax.plot(points["achieved"], points["value"], **styles[str(scorer)])
        highest = where(rows, measure=measure)["value"].max()
        top = HEADROOM * highest if highest else RATE_WITHOUT_ERRORS
        ax.set(xlabel="All images discarded", ylabel=measure.upper(), ylim=(0, top))
        label_as_percent(ax.xaxis, ax.yaxis)

    groups = _groups_to_draw(system, rows)
    panels = []
    for measure in measures:
        panels += [Panel(group.title, partial(draw, group.rows, measure)) for group in groups]
    note = "" if attribute == "all" else _undrawn_groups_note(system, [attribute], groups)
    yield Chart(
        name=_file_name("deployed", system, attribute),
        title=f"{_chart_title(system)}: at the common threshold",
        caption="What a deployment would see: one match threshold and one quality threshold for "
        f"everyone. {note}",
        panels=panels,
        legend={name: styles[name] for name in system.scorers},
        columns=max(2, len(groups)),
    )
