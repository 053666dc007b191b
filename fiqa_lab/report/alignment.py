"""The alignment study's tables and figures. A shift is always the fall from the aligned score."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import gaussian_kde

from fiqa_lab.report.figures import dots
from fiqa_lab.report.style import Chart, Style, line_styles, scorer_styles, shortened
from fiqa_lab.report.system import SystemResults
from fiqa_lab.report.tables import DisplayTable, text
from fiqa_lab.report.wording import with_intervals
from fiqa_lab.store.tracking import safe_name
from fiqa_lab.studies.alignment import CROP
from fiqa_lab.studies.results import Results, where

FAULTS = {
    "shift": "Shift, as a share of the side",
    "rotation": "Rotation, degrees",
    "scale": "Scale",
    "landmark_noise": "Landmark noise, in eye distances",
}


def overview(results: Results) -> Iterator[Chart]:
    rows = where(results.tables["alignment"], attribute="all")
    rows = where(rows, recognizer=rows["recognizer"].iloc[0])
    rows = rows[rows["steadiest"].fillna("") != ""].sort_values("spearman", ascending=False)

    def draw(own: pd.DataFrame, ax: Axes) -> None:
        spans = np.c_[own["spearman"], np.zeros(len(own)), own["spearman"]]
        names = [shortened(name, 20) for name in own["scorer"]]
        dots(ax, names, spans, [True] * len(own), xlabel="Rank correlation")
        ax.set_xlim(min(0, spans.min() - 0.05), 1.04)

    if len(rows):
        yield Chart(
            "answer",
            f"Cropped against aligned, on {results.dataset}",
            f"How well each scorer keeps its order of {rows['images'].max():,.0f} faces when they "
            "are cropped and not aligned. 1 is unchanged.",
            [(f"With {name}", partial(draw, own)) for name, own in rows.groupby("detector")],
            height=1 + 0.23 * rows["scorer"].nunique(),
            labels=" ".join(rows["scorer"]),
        )


def paired(alignment: pd.DataFrame) -> pd.DataFrame:
    rows = where(alignment, attribute="all").dropna(subset="mean_aligned")
    flips = text(rows["newly_rejected"], ",.0f") + " / " + text(rows["newly_accepted"], ",.0f")
    return pd.DataFrame(
        {
            "Scorer": rows["scorer"] + "\n" + rows["detector"],
            "Fall when cropped": with_intervals(rows, "difference", ".3g"),
            "Fall, SD": text(rows["shift_sd"], ".2f"),
            "Rank correlation": text(rows["spearman"], ".2f"),
            "Newly rejected / accepted": flips,
        }
    )


def means(alignment: pd.DataFrame, groups: Iterable[str]) -> pd.DataFrame:
    """The paper's Table 1: each mean aligned, and then cropped."""
    cell = text(alignment["mean_aligned"], "#.3g") + " → " + text(alignment["mean_cropped"], "#.3g")
    rows = alignment.assign(Scorer=alignment["scorer"], Group=list(groups), cell=cell.to_numpy())
    return rows.pivot_table(
        "cell", ["Scorer", "Group"], "detector", "first", sort=False
    ).reset_index()


def tables(results: Results) -> Iterator[DisplayTable]:
    sizes = SystemResults.all_of(results)[0]
    known = {(a, g) for a, g in sizes("verification")[["attribute", "group"]].to_numpy()}
    note = " ".join(sizes.coverage(a, [g for _, g in known]) for a in sizes.attributes)
    for recognizer, rows in results.tables["alignment"].groupby("recognizer", sort=False):
        if rows["images"].any():
            title = f"The same faces, paired, with {recognizer}"
            yield DisplayTable(title, paired(rows), "A negative fall is a rise.")
            groups = rows[["attribute", "group"]].itertuples(index=False, name=None)
            names = [sizes.label(*group) if group in known else group[1] for group in groups]
            title = f"Mean scores, aligned and then cropped, with {recognizer}"
            yield DisplayTable(title, means(rows, names), note)


def densities(results: Results) -> Iterator[Chart]:
    if "scores" not in results.tables:
        return
    for recognizer, compared in results.tables["alignment"].groupby("recognizer", sort=False):
        scores = where(results.tables["scores"], recognizer=recognizer)
        failed = scores[~scores["status"].isin(["ok", "undefined"])]["image"]
        scores = scores[~scores["image"].isin(failed)].dropna(subset="score")
        legend: dict[str, Style] = {}
        for detector, style in line_styles(compared["detector"]).items():
            legend |= {detector: style, detector + CROP: style | {"linestyle": ":"}}
        yield Chart(
            f"densities_{safe_name(recognizer)}",
            f"Scores on {results.dataset}",
            f"Score distributions, dotted for cropped faces. Scorers that probe read {recognizer}.",
            [
                (scorer, partial(_densities, where(scores, scorer=scorer), legend))
                for scorer in compared["scorer"].unique()
            ],
            legend,
        )


def _densities(rows: pd.DataFrame, legend: dict[str, Style], ax: Axes) -> None:
    for aligner, style in legend.items():
        if (scores := where(rows, aligner=aligner)["score"]).nunique() > 1:
            x = np.linspace(scores.min(), scores.max(), 150)
            density = gaussian_kde(scores.sample(min(len(scores), 20_000), random_state=0))
            ax.plot(x, density(x), **style)
    ax.set(xlabel="Score", ylabel="Density", yticks=[], ylim=(0, None))


def sweep(results: Results) -> Iterator[Chart]:
    def draw(rows: pd.DataFrame, fault: str, column: str, ax: Axes) -> None:
        for scorer, own in where(rows, fault=fault).groupby("scorer", sort=False):
            ax.plot(own["amount"], own[column], **legend[str(scorer)] | {"markevery": 1})
        low, high = rows[column].min(), rows[column].max()
        if high > low:
            ax.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
        ax.set(xlabel=FAULTS[fault], ylabel=measures[column])

    measures = {"shift_sd": "Fall of the mean, SD", "spearman": "Rank correlation"}
    for recognizer, rows in results.tables.get(
        "sweep", pd.DataFrame(columns=["recognizer"])
    ).groupby("recognizer", sort=False):
        legend, faults = scorer_styles(rows["scorer"]), rows["fault"].unique()
        yield Chart(
            f"sweep_{safe_name(recognizer)}",
            f"Controlled misalignment of {rows['images'].max():,.0f} images of {results.dataset}",
            f"How each score of {rows['images'].max():,.0f} faces falls, and how well it keeps its "
            "order, against the aligned face's.",
            [("", partial(draw, rows, fault, column)) for column in measures for fault in faults],
            legend,
            len(faults),
        )
