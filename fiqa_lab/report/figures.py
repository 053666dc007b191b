"""The figures of every study."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from fiqa_lab.metrics.erc import Curve
from fiqa_lab.metrics.families import SHOWN
from fiqa_lab.report.style import (
    BASELINE,
    COLOURS,
    Chart,
    line_styles,
    percent,
    scorer_styles,
    shortened,
)
from fiqa_lab.report.system import SystemResults
from fiqa_lab.report.wording import headline
from fiqa_lab.store.tracking import safe_name
from fiqa_lab.studies.results import where

DRAWN = np.linspace(0, 0.8, 161)
MOST_GROUPS_DRAWN = 8
RATIOS = (1 / 64, 64)


def curve_of(points: pd.DataFrame) -> Curve:
    steps = points["convention"].iloc[0] == "fixed"
    return Curve(points["discard"].to_numpy(float), points["fnmr"].to_numpy(float), steps)


def _name(kind: str, system: SystemResults, *more: str) -> str:
    return "_".join([kind, *map(safe_name, (system.recognizer, system.aligner, *more))])


def _title(system: SystemResults) -> str:
    return f"{system.title}, on {system.results.dataset}"


def dots(ax: Axes, names: Any, spans: np.ndarray, shown: Any, **settings: Any) -> None:
    """A row for each value and its interval. A full dot is shown, and a hollow one is not."""
    for place, ((value, low, high), full) in enumerate(zip(spans, shown, strict=True)):
        colour = COLOURS[0] if full else "#59636e"
        ax.plot([low, high], [place] * 2, color=colour)
        ax.plot(value, place, "o", color=colour, ms=6, mfc=colour if full else "white")
    ax.set_yticks(range(len(spans)), names)
    ax.set(ylim=(len(spans) - 0.5, -0.5), **settings)


def _gains(rows: pd.DataFrame, ax: Axes) -> None:
    spans = rows.assign(gain=1 - rows["auc_n"])[["gain", "gain_low", "gain_high"]]
    shown = rows["gain_verdict"] == SHOWN
    dots(ax, [shortened(name, 20) for name in rows["scorer"]], spans.to_numpy(float), shown)
    ax.axvline(0, **BASELINE)
    ax.set_xlabel("Fall in false rejections")
    ax.locator_params(axis="x", nbins=4)
    percent(ax.xaxis)


def _ratios(names: list[str], rows: pd.DataFrame, margin: float, ax: Axes) -> None:
    spans = rows[["ratio", "ratio_low", "ratio_high"]].fillna(np.inf).to_numpy(float).clip(*RATIOS)
    ax.axvspan(1 / margin, margin, color="#e9edf0", zorder=0)
    dots(ax, names, spans, rows["verdict"] == SHOWN, xscale="log", xlabel="Times as often")
    ax.axvline(1, **BASELINE)
    step = 1 if spans.max() / spans.min() < 64 else 2
    powers = range(-6, 7, step)
    ax.set_xticks([2.0**n for n in powers], [f"1/{2**-n}" if n < 0 else str(2**n) for n in powers])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(min(0.48, spans.min() / 1.1), max(2.1, spans.max() * 1.1))


def overview(system: SystemResults) -> Iterator[Chart]:
    """The answer's picture: how much each scorer helps, and whom it rejects most."""
    panels: list[tuple[str, Any]] = []
    captions, names, count = [], list(system.ranking["scorer"]), len(system.ranking)
    if count:
        panels.append(("How much each scorer helps", partial(_gains, system.ranking)))
        people = system.label("all", "all")
        captions.append(f"The gain for {system.recognizer}. {people}.")
    gaps = system.telling("gaps").dropna(subset=["p_value", "rate_others"])
    if len(gaps):
        worst = gaps.assign(shown=gaps["verdict"] == SHOWN)
        worst = worst.sort_values(["ratio_low", "shown"], ascending=False).drop_duplicates("scorer")
        order = [s for s in dict.fromkeys([*names, *system.scorers]) if s in set(worst["scorer"])]
        worst = worst.set_index("scorer").loc[order]
        labels = [
            f"{shortened(str(row.Index), 20)}\n{shortened(str(row.group), 16)} ({row.people:,})"
            for row in worst.itertuples()
        ]
        margin, count = system.results.about["margin"], round(1.5 * len(worst))
        panels.append(("Whom each rejects most", partial(_ratios, labels, worst, margin)))
        captions.append(
            "For each scorer, the group (and its number of people) that it most surely rejects "
            f"more often than the others. The grey band, from {1 / margin:.2f} to {margin:g}, is "
            "the margin that this study allows."
        )
        captions += [system.coverage(a, system.large_groups(a)) for a in system.attributes]
        if system.with_hidden_groups or system.results.about.get("without_comparisons"):
            captions.append("Only groups whose ratio this copy gives are considered.")
        names += labels
    if panels:
        captions.insert(0, "A line is the range that the data allow; a full dot is a shown result.")
        title, height = _title(system), 1 + 0.23 * count
        yield Chart(
            "answer", title, " ".join(captions), panels, height=height, labels=" ".join(names)
        )


def ranking(system: SystemResults) -> Iterator[Chart]:
    area, rows = headline(system.results), system.ranking

    def draw(ax: Axes) -> None:
        spans = rows[["auc_n", "auc_n_low", "auc_n_high"]].to_numpy(float)
        dots(ax, [shortened(name, 20) for name in rows["scorer"]], spans, [True] * len(rows))
        ax.axvline(1, **BASELINE)
        ax.set_xlabel(f"AUC_N ({area['convention']}, limit {area['limit']:g})")

    if len(rows):
        panels: Any = [(system.label("all", "all"), draw)]
        height, labels = 1 + 0.23 * len(rows), " ".join(rows["scorer"])
        yield Chart(
            _name("ranking", system), _title(system), "", panels, height=height, labels=labels
        )


def _panel_groups(system: SystemResults, rows: pd.DataFrame) -> tuple[list[Any], pd.DataFrame]:
    """The largest groups that have rows, in their own order: as panels, and as a table."""
    sizes = system("verification").merge(rows[["attribute", "group"]].drop_duplicates())
    chosen = sizes.nlargest(MOST_GROUPS_DRAWN, "people").sort_index()
    groups = [
        (
            system.label(a, g) if a == "all" else f"{a}: {system.label(a, g)}",
            where(rows, attribute=a, group=g),
        )
        for a, g in chosen[["attribute", "group"]].to_numpy()
    ]
    return groups, chosen


def _coverage(system: SystemResults, attributes: list[str], chosen: pd.DataFrame) -> str:
    why = "too little data" if len(chosen) < MOST_GROUPS_DRAWN else "room, or for too little data"
    return " ".join(
        system.coverage(a, list(where(chosen, attribute=a)["group"]), why) for a in attributes
    )


def curves(system: SystemResults) -> Iterator[Chart]:
    styles = scorer_styles(system.results.tables["summary"]["scorer"])

    def draw(own: pd.DataFrame, normalised: bool, top: float, ax: Axes) -> None:
        for scorer, rows in own.groupby("scorer", sort=False):
            curve, x = curve_of(rows), DRAWN[4::4] if normalised else DRAWN
            ax.plot(
                x, list(map(curve.auc_n, x)) if normalised else curve.at(x), **styles[str(scorer)]
            )
        what = "Images" if own["convention"].iloc[0] == "images" else "Pairs"
        ax.set(xlabel=f"{what} discarded", ylabel="AUC_N up to here" if normalised else "FNMR")
        percent(ax.xaxis)
        if not normalised:
            ax.set_ylim(0, 1.05 * top)
            percent(ax.yaxis)

    for convention, points in system("erc").dropna(subset="fnmr").groupby("convention", sort=False):
        groups, chosen = _panel_groups(system, points)
        top = max(own["fnmr"][own["discard"] <= DRAWN[-1]].max() for _, own in groups) or 0.01
        yield Chart(
            _name("erc", system, str(convention)),
            f"{_title(system)}: {convention}",
            f"Error against discard ({convention}), each group at its own threshold, and then the "
            f"normalised area up to each share. {_coverage(system, system.attributes, chosen)}",
            [(t, partial(draw, own, area, top)) for area in (False, True) for t, own in groups],
            {name: styles[name] for name in points["scorer"].unique()},
            max(2, len(groups)),
        )


def discarded(system: SystemResults, attribute: str) -> Iterator[Chart]:
    rows = system("fairness", attribute=attribute, measure="discarded")
    groups = system.large_groups(attribute)
    styles, rows = line_styles(groups), rows[rows["group"].isin(groups)]

    def draw(scorer: str, ax: Axes) -> None:
        for group, own in where(rows, scorer=scorer).groupby("group"):
            style, x = styles[str(group)], own["achieved"]
            ax.plot(x, own["value"], **style)
            ax.fill_between(x, own["low"], own["high"], color=style["color"], alpha=0.12, lw=0)
        ax.plot([0, 0.5], [0, 0.5], **BASELINE)
        top = min(1, max(0.55, 1.1 * rows["value"].max()))
        ax.set(xlabel="All images discarded", ylabel="The group's discarded", ylim=(0, top))
        percent(ax.xaxis, ax.yaxis)

    if groups:
        yield Chart(
            _name("discarded", system, attribute),
            f"{_title(system)}: discarded, by {attribute}",
            "Who is discarded, failures included. Equal treatment is the dotted line, and a band "
            f"is one group's own 95% interval. {system.coverage(attribute, groups)}",
            [(scorer, partial(draw, scorer)) for scorer in system.scorers],
            {system.label(attribute, group): styles[group] for group in groups},
        )


def deployed(system: SystemResults, attribute: str) -> Iterator[Chart]:
    rows = system("fairness").dropna(subset="discard")
    own = (rows["attribute"] == attribute) & rows["group"].isin(system.large_groups(attribute))
    rows = rows[(own | (rows["attribute"] == "all")) & rows["value"].notna()]
    measures = [measure for measure in ("fnmr", "fmr") if measure in set(rows["measure"])]
    rows = rows[rows["measure"].isin(measures)]
    styles = scorer_styles(system.results.tables["summary"]["scorer"])

    def draw(own: pd.DataFrame, measure: str, ax: Axes) -> None:
        for scorer, points in where(own, measure=measure).groupby("scorer", sort=False):
            ax.plot(points["achieved"], points["value"], **styles[str(scorer)])
        top = 1.05 * where(rows, measure=measure)["value"].max() or 0.01
        ax.set(xlabel="All images discarded", ylabel=measure.upper(), ylim=(0, top))
        percent(ax.xaxis, ax.yaxis)

    if measures:
        groups, chosen = _panel_groups(system, rows)
        yield Chart(
            _name("deployed", system, attribute),
            f"{_title(system)}: at the common threshold",
            "What a deployment would see: one match threshold and one quality threshold for "
            f"everyone. {_coverage(system, [] if attribute == 'all' else [attribute], chosen)}",
            [(t, partial(draw, own, measure)) for measure in measures for t, own in groups],
            {name: styles[name] for name in system.scorers},
            max(2, len(groups)),
        )
