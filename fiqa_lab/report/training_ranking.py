"""Ranks the trainings of a grid by their figures on the people who were held out of them.

A *grid* trains one model for each combination of some settings. Its trainings that differ only in
their seed form a *series*, whose figures are pooled as a mean and a standard deviation.

The seed also draws the held-out people, and some people are much harder than others. So two series
are compared only if they were measured alike, seed for seed: on the same people, with the same
crops and the same recogniser (face recognition network). Such series form a *group*. Losses are
never compared, since each model has its own.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import comb
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from fiqa_lab.core.provenance.fingerprint import stable_hash
from fiqa_lab.report.leaked_images import leak_caution

#: The figures that can be ranked, in each of which lower is better. A scorer has the first, and a
#: recogniser the second.
RANKED_FIGURES = ("auc_n", "fnmr")
#: The chance that a ranking calls any difference statistically significant, if none is real.
SIGNIFICANCE_LEVEL = 0.05
#: The settings of a training that affect how its held-out people are measured.
MEASURING_SETTINGS = (
    *("seed", "validation.max_images", "validation.starting_fnmr"),
    *("pairs.max_per_identity", "model.crops"),
)
#: The columns of a ranking, which has a row for each series. ``docs/training.md`` explains them.
COLUMNS = [
    *("group", "rank", "settings", "figure", "mean", "sd", "seeds"),
    *("behind", "behind_low", "behind_high", "significant"),
    *("held_out_people", "dataset", "recognizer", "note", "folders"),
]


@dataclass
class FinishedTraining:
    """One training of a grid, with what its checkpoint says about the held-out people.

    Attributes:
        series: The name of its series, such as ``sdd/lr_0.01``.
        folder: Its output folder.
        figures: Its figures on the held-out people, by name.
        conditions: A hash of all that decides those figures, apart from the model.
        held_out_people: How many people were held out.
        held_out_share: Their share of the people who could have been.
        dataset: The name of the data set.
        recognizer: The name of the recogniser whose errors a scorer was measured on.
        leak: The caution that a network on which it builds saw the held-out people, if one did.
    """

    series: str
    folder: Path
    figures: Mapping[str, float]
    conditions: str
    held_out_people: int
    held_out_share: float
    dataset: str = ""
    recognizer: str = ""
    leak: str | None = None

    @classmethod
    def from_checkpoint(
        cls, series: str, folder: Path, content: Mapping[str, Any]
    ) -> "FinishedTraining":
        """Returns the training that a checkpoint's content describes."""
        provenance = content["provenance"]
        record = content["record"] or {"parts": {}, "settings": {}, "data": None}
        settings = record["settings"]
        # A recogniser is measured on its own errors, whichever one taught it.
        recognizer = provenance["recognizer"] if "auc_n" in content["held_out"] else ""
        # The model's own detector is listed before any that a teacher uses.
        detectors = [part for key, part in record["parts"].items() if key.startswith("aligner.")]
        people = provenance["validation_people"]
        conditions = stable_hash(
            record["data"],
            [settings.get(key) for key in MEASURING_SETTINGS],
            record["parts"].get(f"recognizer.{recognizer}"),
            detectors[:1],
            provenance["images"],
            people,
        )
        # Of several data sets, only the first has held-out people, so the counts give too little.
        candidates = provenance["people"] - provenance["people_with_one_image"]
        share = max(settings.get("validation.people") or 0, people / max(candidates, people + 1))
        return cls(
            series=series or content["model"],
            folder=folder,
            figures=content["held_out"],
            conditions=conditions,
            held_out_people=people,
            held_out_share=share,
            dataset=provenance["dataset"],
            recognizer=recognizer,
            leak=leak_caution(content),
        )


@dataclass
class _Series:
    """The trainings that differ only in their seed, and the number of those that failed."""

    name: str
    trainings: list[FinishedTraining] = field(default_factory=list)
    failures: int = 0

    @property
    def figure(self) -> str | None:
        """The name of the figure to rank it by, if it has one."""
        names = {name for training in self.trainings for name in training.figures}
        return next((name for name in RANKED_FIGURES if name in names), None)

    @property
    def values(self) -> pd.Series:
        """That figure in each training where it is defined, by the training's conditions."""
        values = {run.conditions: run.figures.get(self.figure or "") for run in self.trainings}
        return pd.Series(values, dtype=float).dropna().sort_index()


def rank_trainings(finished: Sequence[FinishedTraining], failed: Sequence[str]) -> pd.DataFrame:
    """Returns the ranking as a table of ``COLUMNS``, with the largest group first.

    Args:
        finished: The trainings that have a checkpoint.
        failed: The name of the series of each training that failed.
    """
    names = dict.fromkeys([*(training.series for training in finished), *failed])
    groups = defaultdict(list)
    unmeasured = []
    for name in names:
        series = _Series(name, [run for run in finished if run.series == name], failed.count(name))
        if series.values.empty:
            unmeasured.append(_row(series))
        else:
            groups[series.figure, *series.values.index].append(series)

    rows = []
    for number, group in enumerate(sorted(groups.values(), key=len, reverse=True), 1):
        rows += [row | {"group": number} for row in _ranked_rows(group)]
    table = pd.DataFrame([*rows, *unmeasured], columns=COLUMNS)
    counts = dict.fromkeys(("group", "rank", "held_out_people"), "Int64")
    return table.astype(counts | {"significant": "boolean"})


def _ranked_rows(group: list[_Series]) -> list[dict[str, Any]]:
    """Returns a group's rows, the best first, each compared with that one."""
    group = sorted(group, key=lambda series: series.values.mean())
    rows = [_row(series) for series in group]
    if len(group) == 1:
        return rows
    best = group[0]
    ranks = stats.rankdata([row["mean"] for row in rows], method="min")
    for series, row, rank in zip(group, rows, ranks, strict=True):
        row["rank"] = int(rank)
        if series is not best:
            differences = (series.values - best.values).to_numpy()
            # Any series might have come first, so every pair of them counts as a comparison.
            margin = margin_of_difference(
                differences, best.trainings[0].held_out_share, comb(len(group), 2)
            )
            row["behind"] = differences.mean()
            row["behind_low"] = row["behind"] - margin
            row["behind_high"] = row["behind"] + margin
            row["significant"] = None if np.isnan(margin) else row["behind_low"] > 0
    return rows


def margin_of_difference(differences: np.ndarray, held_out_share: float, comparisons: int) -> float:
    """Returns half the width of a confidence interval for the mean difference between two series.

    The seeds draw their held-out people from the same data, so they agree more than independent
    samples would. The interval is therefore that of Nadeau and Bengio's corrected resampled t-test
    (2003), with Bonferroni's correction for the number of comparisons.

    Args:
        differences: The difference for each seed.
        held_out_share: The share of the people that each seed holds out.
        comparisons: The number of intervals that must all hold together.

    Returns:
        NaN if the noise cannot be estimated: with one seed, or if all the differences are equal.
    """
    seeds = len(differences)
    if seeds < 2 or np.isclose(np.ptp(differences), 0):
        return np.nan
    variance = differences.var(ddof=1) * (1 / seeds + held_out_share / (1 - held_out_share))
    return stats.t.isf(SIGNIFICANCE_LEVEL / 2 / comparisons, seeds - 1) * np.sqrt(variance)


def _row(series: _Series) -> dict[str, Any]:
    """Returns what the table says of a series by itself."""
    values = series.values
    row = {
        "settings": series.name,
        "figure": series.figure,
        "mean": values.mean(),
        "sd": values.std(),
        "seeds": len(values),
        "note": " ".join(_notes(series)),
        "folders": "; ".join(str(training.folder) for training in series.trainings),
    }
    if series.trainings:
        first = series.trainings[0]
        row["held_out_people"] = first.held_out_people
        row["dataset"] = first.dataset
        row["recognizer"] = first.recognizer
    return row


def _notes(series: _Series) -> list[str]:
    """Returns sentences on what is missing from a series, or wrong with it."""
    notes = []
    finished = len(series.trainings)
    values = series.values
    if series.failures:
        notes.append(f"{series.failures} of its {finished + series.failures} trainings failed.")
    if not finished:
        return notes
    if not any(training.held_out_people for training in series.trainings):
        notes.append("Nobody was held out. To rank it, train with validation.people=0.2.")
    elif series.figure is None:
        means = pd.DataFrame([training.figures for training in series.trainings]).mean()
        listed = ", ".join(f"{name} {mean:.3f}" for name, mean in means.items())
        notes.append("Its checkpoint holds no figure that can be ranked.")
        if listed:
            notes.append(f"Its own figures: {listed}.")
    elif len(values) < finished:
        notes.append(
            f"Its figure is undefined in {finished - len(values)} of {finished} trainings, as "
            "happens when too few people are held out."
        )
    if series.figure == "auc_n" and values.mean() >= 1:
        notes.append("It is no better than chance.")
    leaking = [training for training in series.trainings if training.leak]
    if leaking and finished > 1:
        notes.append(
            f"A caution applies to {len(leaking)} of its {finished} trainings, such as "
            f"{leaking[0].folder.name}."
        )
    if leaking:
        notes.append(str(leaking[0].leak))
    return notes
