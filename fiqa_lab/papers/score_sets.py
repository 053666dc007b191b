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
    """A scorer's scores of a data set, for one combination of seeds.

    Attributes:
        results: All the results that rest on these scores, in any study.
        scores: The scores by the images' names, with NaN where there is none.
    """

    results: list[ScorerResult]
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

    A copy for sharing has no scores of single images, and a user may have deleted the file. Such a
    study is not named if another study has the same scores.
    """
    board = layout.board
    results = [result for scorer in board.scorers for result in board.results_of(scorer)]
    by_study = group_by(results, lambda result: result.study)
    scores_of: dict[ScorerResult, pd.Series] = {}
    for of_study in by_study:
        scores_of |= _read_scores(of_study)
    sets = [each for scorer in board.scorers for each in _sets_of(scorer, layout, scores_of)]
    covered = {result for each in sets for run in each.runs for result in run.results}
    lacking = [
        of_study[0].study
        for of_study in by_study
        if scores_of.keys().isdisjoint(of_study) and not covered.issuperset(of_study)
    ]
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
    reads = {result: layout.recognizer_read(scorer, column) for result, column in column_of.items()}
    runs = []
    for twins in group_by(
        column_of,
        lambda each: (column_of[each].dataset, reads[each], each.input_aligner, each.seeds),
    ):
        stored = [scores_of[result] for result in twins if result in scores_of]
        fullest = max(stored, key=pd.Series.count, default=None)
        if fullest is not None and fullest.count():
            runs.append(ScoredRun(twins, fullest))
    run_of = {run.results[0]: run for run in runs}
    for same_input in group_by(run_of, lambda result: (column_of[result].dataset, reads[result])):
        by_aligner = group_by(same_input, lambda result: result.input_aligner)
        for same_scores in by_aligner:
            first = same_scores[0]
            details = []
            if len({reads[result] for result in run_of}) > 1:
                details.append(f"reads {reads[first]}")
            if len(by_aligner) > 1:
                details.append(f"aligner {first.input_aligner}")
            label = layout.display_name(scorer)
            if details:
                label += f": {', '.join(details)}"
            same_scores.sort(key=lambda result: [seed or 0 for seed in result.seeds])
            dataset = layout.display_name(column_of[first].dataset)
            yield ScoreSet(label, dataset, [run_of[result] for result in same_scores])


def distributions_frame(sets: list[ScoreSet]) -> pd.DataFrame:
    """Returns the content of ``distributions.csv``: a row for each scorer, data set and seed."""
    records = []
    for each in sets:
        for results, scores in each.runs:
            record = {
                "scorer": each.label,
                "dataset": each.dataset,
                "seed": results[0].seeds.evaluation,
                "train_seed": results[0].seeds.training,
                "images": scores.count(),
                "without_score": scores.isna().sum(),
                "mean": scores.mean(),
                "sd": scores.std(),
            }
            percentiles = np.nanpercentile(scores, CSV_PERCENTILES)
            names = [f"p{percentile}" for percentile in CSV_PERCENTILES]
            records.append(record | dict(zip(names, percentiles, strict=True)))
    return pd.DataFrame(records).astype({"seed": "Int64", "train_seed": "Int64"})
