"""The figures of the alignment study."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gaussian_kde

from fiqa_lab.report.figures import Figures
from fiqa_lab.report.style import figure, grid, line_styles
from fiqa_lab.store.tracking import safe_name
from fiqa_lab.studies.alignment import CROP
from fiqa_lab.studies.results import Results, where

FAULTS = {
    "shift": "Shift, as a share of the side",
    "rotation": "Rotation, degrees",
    "scale": "Scale",
    "landmark_noise": "Landmark noise, in eye distances",
}


def densities(results: Results, folder: Path) -> Figures:
    for recognizer, compared in results.tables["alignment"].groupby("recognizer", sort=False):
        scores = where(results.tables["scores"], recognizer=recognizer)
        failed = scores[~scores["status"].isin(["ok", "undefined"])]["image"]
        scores = scores[~scores["image"].isin(failed)].dropna(subset="score")
        legend: dict[str, dict[str, Any]] = {}
        for detector, style in line_styles(compared["detector"]).items():
            legend |= {detector: style, detector + CROP: style | {"linestyle": ":"}}
        scorers, path = (
            compared["scorer"].unique(),
            folder / f"densities_{safe_name(recognizer)}.png",
        )
        with figure(
            path, f"Scores on {results.dataset}", *grid(len(scorers)), legend, (2.9, 2.5)
        ) as axes:
            for ax, scorer in zip(axes.flat, scorers, strict=False):
                for aligner, style in legend.items():
                    _density(ax, where(scores, scorer=scorer, aligner=aligner)["score"], style)
                ax.set(title=scorer, xlabel="Score", yticks=[], ylim=(0, None))
            axes[0, 0].set_ylabel("Density")
        yield (
            path,
            f"Score distributions, dotted for cropped faces. Scorers that probe read {recognizer}.",
        )


def _density(ax: Any, scores: pd.Series, style: dict[str, object]) -> None:
    if scores.nunique() > 1:
        x = np.linspace(scores.min(), scores.max(), 150)
        density = gaussian_kde(scores.sample(min(len(scores), 20_000), random_state=0))
        ax.plot(x, density(x), **style)


def sweep(results: Results, folder: Path) -> Figures:
    for recognizer, rows in results.tables["sweep"].groupby("recognizer", sort=False):
        legend, faults = line_styles(rows["scorer"]), rows["fault"].unique()
        path = folder / f"sweep_{safe_name(recognizer)}.png"
        title = (
            f"Controlled misalignment of {rows['images'].max():,.0f} images of {results.dataset}"
        )
        with figure(
            path, title, 2, len(faults), legend, (2.7, 2.3), sharex="col", sharey="row"
        ) as axes:
            for (top, bottom), fault in zip(axes.T, faults, strict=True):
                for scorer, own in where(rows, fault=fault).groupby("scorer", sort=False):
                    top.plot(own["amount"], -own["shift_sd"], marker=".", **legend[scorer])
                    bottom.plot(own["amount"], own["spearman"], marker=".", **legend[scorer])
                bottom.set_xlabel(FAULTS[fault])
            axes[0, 0].set_ylabel("Change of the mean, SD")
            axes[1, 0].set_ylabel("Rank correlation")
        yield (
            path,
            "How each score moves, and how well it keeps its order, against the aligned face's.",
        )
