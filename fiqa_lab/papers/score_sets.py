"""Gathers the scores that each row of a paper's table gave to the images of each data set.

A row is a scorer (a face quality method). Its scores may lie in several studies (runs of ``eval``):
one for each seed, false match rate or recogniser. Distributions, correlations and strips of faces
are all made from what this module gathers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.errors import UserError
from fiqa_lab.papers.collect import ScorerResult, StoredStudy
from fiqa_lab.papers.grouping import group_by
from fiqa_lab.papers.layout import TableLayout
from fiqa_lab.studies.results import Results

#: The percentiles of the scores that ``distributions.csv`` gives.
CSV_PERCENTILES = (1, 5, 25, 50, 75, 95, 99)


class ScoredRun(NamedTuple):
    """A result, and the scores behind it by the images' names, with NaN where there is none."""

    result: ScorerResult
    scores: pd.Series


@dataclass(eq=False)
class ScoreSet:
    """One scorer's scores of one data set.

    Attributes:
        label: The scorer's name, with its recogniser or aligner if the table has it with several.
        dataset: The name that the table gives the data set.
        runs: One run for each combination of seeds, the lowest seeds first.
    """

    label: str
    dataset: str
    runs: list[ScoredRun]

    @property
    def values(self) -> np.ndarray:
        """The first run's scores, without the missing ones.

        Runs are not pooled, as two trainings of a model need not have the same scale.
        """
        return self.runs[0].scores.dropna().to_numpy()


def gather_score_sets(layout: TableLayout) -> tuple[list[ScoreSet], list[StoredStudy]]:
    """Returns the sets in the order of the table's rows, and the studies that lack their scores.

    A copy for sharing has no scores of single images, and a user may have deleted the file.
    """
    board = layout.board
    results = [result for cell in board.results.values() for result in cell]
    scores_of: dict[ScorerResult, pd.Series] = {}
    lacking = []
    for of_study in group_by(results, lambda result: result.study):
        found = _read_scores(of_study)
        scores_of |= found
        if not found:
            lacking.append(of_study[0].study)
    sets = [each for scorer in board.scorers for each in _sets_of(scorer, layout, scores_of)]
    return sets, lacking


def _read_scores(results: list[ScorerResult]) -> dict[ScorerResult, pd.Series]:
    """Returns the scores behind each of one study's results, or nothing if it has none."""
    try:
        table = Results.load(results[0].study.folder, ["scores"]).tables["scores"]
    except (UserError, KeyError):
        return {}
    keys = ["recognizer", "aligner", "scorer"]
    by_key = {}
    for key, rows in table.groupby(keys, sort=False):
        scores = rows.drop_duplicates("image").set_index("image")["score"].astype(float)
        by_key[key] = scores.where(np.isfinite(scores))
    key_of = {result: tuple(result.row[keys]) for result in results}
    return {result: by_key[key] for result, key in key_of.items() if key in by_key}


def _sets_of(
    scorer: str, layout: TableLayout, scores_of: dict[ScorerResult, pd.Series]
) -> Iterator[ScoreSet]:
    """Yields a row's sets: one for each data set, recogniser that it reads, and aligner."""
    column_of = layout.board.results_of(scorer)
    results = [result for result in column_of if result in scores_of]
    results = [result for result in results if scores_of[result].notna().any()]
    reads = {result: layout.recognizer_read(scorer, column_of[result]) for result in results}
    for same_input in group_by(results, lambda result: (column_of[result].dataset, reads[result])):
        by_aligner = group_by(same_input, lambda result: result.input_aligner)
        for same_scores in by_aligner:
            first = same_scores[0]
            details = []
            if len(set(reads.values())) > 1:
                details.append(f"reads {reads[first]}")
            if len(by_aligner) > 1:
                details.append(f"aligner {first.input_aligner}")
            label = layout.display_name(scorer)
            if details:
                label += f": {', '.join(details)}"
            distinct = [repeats[0] for repeats in group_by(same_scores, lambda each: each.seeds)]
            distinct.sort(key=lambda result: [seed or 0 for seed in result.seeds])
            runs = [ScoredRun(result, scores_of[result]) for result in distinct]
            yield ScoreSet(label, layout.display_name(column_of[first].dataset), runs)


def distributions_frame(sets: list[ScoreSet]) -> pd.DataFrame:
    """Returns the content of ``distributions.csv``: a row for each scorer, data set and seed."""
    records = []
    for each in sets:
        for result, scores in each.runs:
            record = {
                "scorer": each.label,
                "dataset": each.dataset,
                "seed": result.seeds.evaluation,
                "train_seed": result.seeds.training,
                "images": scores.count(),
                "without_score": scores.isna().sum(),
                "mean": scores.mean(),
                "sd": scores.std(),
            }
            percentiles = np.nanpercentile(scores, CSV_PERCENTILES)
            names = [f"p{percentile}" for percentile in CSV_PERCENTILES]
            records.append(record | dict(zip(names, percentiles, strict=True)))
    return pd.DataFrame(records).astype({"seed": "Int64", "train_seed": "Int64"})
