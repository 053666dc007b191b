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
- An attribute, such as sex, divides people into groups, such as women. The attribute ``all`` means
  everyone.

The public chart functions are generators, so that they can yield nothing if there is no data.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fiqa_lab.metrics.erc import Curve
from fiqa_lab.report.drawing import (
    Chart,
    Panel,
    dot_plot_height,
    draw_dot_plot,
    label_as_percent,
    scorer_tick_labels,
)
from fiqa_lab.report.line_styles import REFERENCE_STYLE, scorer_styles, styles_in_order
from fiqa_lab.report.system_results import SystemResults, headline_area
from fiqa_lab.report.wording import discard_unit
from fiqa_lab.store.names import safe_name
from fiqa_lab.studies.results import where

#: The shares discarded at which an error curve is drawn: 0 to 80%, in steps of 0.5%.
CURVE_DISCARDS = np.linspace(0, 0.8, 161)
#: The limits at which AUC_N is drawn: 2% to 80%, in steps of 2%.
AUC_N_LIMITS = CURVE_DISCARDS[4::4]
#: The most groups that get a panel each in one chart.
MAX_GROUPS_DRAWN = 8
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
            caption="First, how the FNMR falls as more and more is discarded, by the convention "
            f"{convention}. Then, the AUC_N up to each share. Every group has a match threshold of "
            f"its own here. {note}",
            panels=panels,
            legend={name: styles[name] for name in points["scorer"].unique()},
            columns=max(2, len(groups)),
        )


def discard_axis_label(convention: str) -> str:
    """Returns the label of an error curve's horizontal axis, which counts images or pairs."""
    return f"{discard_unit(convention).capitalize()} discarded"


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
        diagonal = [0, rows["achieved"].max()]
        ax.plot(diagonal, diagonal, **REFERENCE_STYLE)
        top = min(1, max(0.55, 1.1 * rows["value"].max()))
        ax.set(xlabel="All images discarded", ylabel="Discarded in the group", ylim=(0, top))
        label_as_percent(ax.xaxis, ax.yaxis)

    meaning = "Equal treatment is the dotted line"
    if attribute not in system.audited_attributes:
        meaning = "These conditions are simulated, and the harder ones belong above the dotted line"
    if groups:
        yield Chart(
            name=_file_name("discarded", system, attribute),
            title=f"{_chart_title(system)}: discarded, by {attribute}",
            caption="The share of each group's images that is discarded, including those without "
            f"a score. {meaning}. A band is one group's 95% confidence interval. "
            f"{system.coverage_note(attribute, groups)}",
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
        caption="The errors that a system in service would make, with one match threshold and one "
        f"quality threshold for everyone. {note}",
        panels=panels,
        legend={name: styles[name] for name in system.scorers},
        columns=max(2, len(groups)),
    )
