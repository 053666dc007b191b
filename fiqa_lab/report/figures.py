"""The figures of every study. Each function yields a file and its caption."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from fiqa_lab.metrics.bias import LEAST_PEOPLE
from fiqa_lab.metrics.erc import Curve
from fiqa_lab.report.findings import headline
from fiqa_lab.report.style import BASELINE, figure, grid, line_styles
from fiqa_lab.store.tracking import safe_name
from fiqa_lab.studies.results import Results, where

Figures = Iterator[tuple[Path, str]]
SHOWN = np.linspace(0, 0.8, 161)
MOST_PANELS = 7


def curve_of(points: pd.DataFrame) -> Curve:
    steps = points["convention"].iloc[0] == "fixed"
    return Curve(points["discard"].to_numpy(float), points["fnmr"].to_numpy(float), steps)


def _percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1))


class SystemFigures:
    """The figures of one recogniser and aligner."""

    def __init__(self, results: Results, recognizer: str, aligner: str, folder: Path) -> None:
        self.results, self.folder = results, folder
        self.title = f"{recognizer}, aligner {aligner}, on {results.dataset}"
        self.stem = f"{safe_name(recognizer)}_{safe_name(aligner)}"
        self.summary, self.erc, self.fairness, self.verification = (
            where(results.tables[name], recognizer=recognizer, aligner=aligner)
            for name in ("summary", "erc", "fairness", "verification")
        )
        self.styles = line_styles(results.tables["summary"]["scorer"])

    def _path(self, *parts: str) -> Path:
        return self.folder / f"{parts[0]}_{'_'.join([self.stem, *map(safe_name, parts[1:])])}.png"

    def ranking(self) -> Figures:
        area = headline(self.results)
        rows = (
            where(self.summary, attribute="all", **area).dropna(subset="auc_n").sort_values("auc_n")
        )
        if rows.empty:
            return
        path = self._path("ranking")
        with figure(path, self.title, 1, 1, panel=(6.5, 0.7 + 0.24 * len(rows))) as ((ax,),):
            for place, row in enumerate(rows.itertuples()):
                colour = self.styles[row.scorer]["color"]
                ax.plot([row.auc_n_low, row.auc_n_high], [place] * 2, color=colour)
                ax.plot(row.auc_n, place, "o", color=colour)
            ax.axvline(1, **BASELINE)
            ax.set_yticks(range(len(rows)), rows["scorer"])
            ax.set_ylim(len(rows) - 0.5, -0.5)
            ax.set_xlabel(f"AUC_N ({area['convention']}, limit {area['limit']:g}); 1 is chance")
        yield path, "Each scorer's AUC_N with its 95% interval over people."

    def curves(self) -> Figures:
        for convention, points in self.erc.dropna(subset="fnmr").groupby("convention", sort=False):
            groups = list(points.groupby(["attribute", "group"], sort=False))[:MOST_PANELS]
            path = self._path("erc", convention)
            legend = {name: self.styles[name] for name in points["scorer"].unique()}
            panel = (3.3 if len(groups) < 5 else 2.3, 2.6)
            with figure(
                path,
                f"{self.title}: {convention}",
                2,
                len(groups),
                legend,
                panel,
                sharex=True,
                sharey="row",
            ) as axes:
                for (top, bottom), ((attribute, group), own) in zip(axes.T, groups, strict=True):
                    for scorer, rows in own.groupby("scorer", sort=False):
                        curve = curve_of(rows)
                        top.plot(SHOWN, curve.at(SHOWN), **legend[scorer])
                        bottom.plot(
                            SHOWN[2::2], [curve.auc_n(x) for x in SHOWN[2::2]], **legend[scorer]
                        )
                    top.set_title("Everyone" if attribute == "all" else f"{attribute}: {group}")
                    bottom.set_xlabel(
                        "Images discarded" if convention == "images" else "Pairs discarded"
                    )
                    _percent(top.yaxis, bottom.xaxis)
                axes[0, 0].set(ylabel="FNMR", ylim=(0, None))
                axes[1, 0].set_ylabel("AUC_N up to here")
            yield (
                path,
                (
                    f"Error against discard ({convention}), each group at its own threshold. "
                    "Below, the normalised area up to each drop rate. "
                    f"At most {MOST_PANELS} groups are drawn."
                ),
            )

    def groups(self) -> Figures:
        """Groups of a handful of people would only add noise to these; the tables have them."""
        large = self.verification.query(f"people >= {LEAST_PEOPLE} or attribute == 'all'")
        rows = self.fairness.dropna(subset="discard").merge(large[["attribute", "group"]])
        everyone = where(rows, attribute="all")
        for attribute in rows["attribute"].unique()[1:]:
            own = where(rows, attribute=attribute)
            yield from self._discarded(own, attribute)
            yield from self._errors(pd.concat([everyone, own]), attribute)
        if len(everyone) == len(rows):
            yield from self._errors(everyone, "all")

    def _discarded(self, rows: pd.DataFrame, attribute: str) -> Figures:
        legend, scorers = line_styles(rows["group"]), rows["scorer"].unique()
        path = self._path("discarded", attribute)
        title, shape = f"{self.title}: discarded, by {attribute}", grid(len(scorers))
        with figure(path, title, *shape, legend, (2.7, 2.3), sharex=True, sharey=True) as axes:
            for ax, scorer in zip(axes.flat, scorers, strict=False):
                for group, own in where(rows, scorer=scorer, measure="discarded").groupby("group"):
                    ax.plot(own["achieved"], own["value"], **legend[group])
                    colour = legend[group]["color"]
                    ax.fill_between(
                        own["achieved"], own["low"], own["high"], color=colour, alpha=0.12, lw=0
                    )
                ax.plot([0, 0.5], [0, 0.5], **BASELINE)
                ax.set(title=scorer)
                _percent(ax.xaxis, ax.yaxis)
            axes[0, 0].figure.supxlabel("All images discarded", size=9)
            axes[0, 0].figure.supylabel("The group's images discarded", size=9)
        yield (
            path,
            "Who is discarded, failures included, with 95% intervals. Equal treatment is the "
            f"dotted line. Groups of under {LEAST_PEOPLE} people are not drawn.",
        )

    def _errors(self, rows: pd.DataFrame, attribute: str) -> Figures:
        groups = list(rows.groupby(["attribute", "group"], sort=False))[:MOST_PANELS]
        legend = {name: self.styles[name] for name in rows["scorer"].unique()}
        path = self._path("deployed", attribute)
        title = f"{self.title}: at the common threshold"
        with figure(
            path, title, 2, len(groups), legend, (2.5, 2.2), sharex=True, sharey="row"
        ) as axes:
            for column, ((name, group), own) in zip(axes.T, groups, strict=True):
                for ax, measure in zip(column, ("fnmr", "fmr"), strict=True):
                    for scorer, points in where(own, measure=measure).groupby("scorer", sort=False):
                        ax.plot(points["achieved"], points["value"], **legend[scorer])
                    _percent(ax.xaxis, ax.yaxis)
                column[0].set_title("Everyone" if name == "all" else f"{name}: {group}")
                column[1].set_xlabel("All images discarded")
            axes[0, 0].set(ylabel="FNMR", ylim=(0, None))
            axes[1, 0].set(ylabel="FMR", ylim=(0, None))
        yield (
            path,
            (
                "What a deployment would see: one match threshold and one quality threshold for "
                "everyone. Small groups move in jumps."
            ),
        )
