"""Sorts scorers' results into the cells of a paper's table.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network)::

    Scorer            lfw, arcface    cfp, arcface
    norm              0.71            0.52
    mine (rate=0.1)   0.64 ± 0.02     0.47 ± 0.01
    mine (rate=0.4)   0.69            0.50

A result is one scorer's value in one column, from one study (one run of ``eval``). It has two
random seeds: the study's, and that of the scorer's training. The results in one cell differ in
those seeds and in nothing else, so they can be averaged.
"""

from dataclasses import replace

import numpy as np

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.papers.collect import ScorerResult
from fiqa_lab.papers.columns import TableColumn, assign_columns
from fiqa_lab.papers.grouping import group_by
from fiqa_lab.papers.rows import agree_within_rounding, assign_rows

#: The results in each cell, by the label of its row and by its column.
ResultsByCell = dict[tuple[str, TableColumn], list[ScorerResult]]


def arrange_in_cells(results: list[ScorerResult]) -> ResultsByCell:
    """Returns the results in each cell: one for each combination of study seed and training seed.

    Raises:
        UserError: If results that claim the same cell cannot be compared or averaged.
    """
    column_of = assign_columns(results)
    # A "third-party" result is for scores that were imported from a file, not computed by fiqa_lab.
    computed_scorers = {result.scorer for result in results if not result.is_third_party}
    cells: ResultsByCell = {}
    for same_name in group_by(results, lambda result: (result.scorer, result.is_third_party)):
        name = same_name[0].scorer
        if same_name[0].is_third_party and name in computed_scorers:
            # Keep the imported scores apart from those of our own scorer of that name.
            name += " (file)"
        # One scorer gets a row for each variant of its settings, and each row is split by column.
        for label, row in assign_rows(name, same_name, column_of).items():
            for cell in group_by(row, column_of.get):
                kept = _without_repeats(label, cell)
                _require_same_arithmetic(label, kept)
                cells[label, column_of[cell[0]]] = kept
    return cells


def _without_repeats(label: str, results: list[ScorerResult]) -> list[ScorerResult]:
    """Returns a cell's results, keeping only one where several have the same seeds.

    Such repeats are usual. For example, a user trains a scorer three times, and compares each
    training with the untrained scorer ``norm``. All three studies give ``norm`` the same result.
    The best of them by ``_merit`` is kept, and has the others as its ``repeats``.

    Raises:
        UserError: If the repeats differ by more than rounding.
    """
    kept = []
    for repeats in group_by(results, lambda result: result.seeds):
        if not agree_within_rounding(repeats):
            raise UserError(
                f"The studies {first_few(result.study.folder for result in repeats)} have the same "
                f"settings and seed, but different results for {label}. They may come from "
                "different releases of fiqa_lab.\nKeep one of them in the folder that you compare, "
                "and move the others out of it."
            )
        best, *others = sorted(repeats, key=_merit, reverse=True)
        kept.append(replace(best, repeats=tuple(others)))
    return kept


def _merit(result: ScorerResult) -> tuple[int, int, bool]:
    """Returns a key that is greatest for the repeat that serves a table best.

    That is the one with the most stored bootstrap resamples, as it gives the most precise
    statistical test. Next come the latest arithmetic, and a complete record of the scorer.
    """
    # `pauc_deviations` has a finite value for each bootstrap resample that the study stored.
    resamples = int(np.isfinite(result.pauc_deviations).sum())
    arithmetic = result.study.results.about["arithmetic"] or 0
    return resamples, arithmetic, not result.fingerprint.partial


def _require_same_arithmetic(label: str, results: list[ScorerResult]) -> None:
    """Raises ``UserError`` if a cell's results come from releases that compute them differently."""
    # "arithmetic" is a version number, which goes up when a release of fiqa_lab changes a
    # computation.
    folders = {result.study.results.about["arithmetic"]: result.study.folder for result in results}
    folders.pop(None, None)  # old studies did not record it
    if len(folders) > 1:
        raise UserError(
            f"The results for {label} in {first_few(folders.values())} cannot be averaged, because "
            "they come from releases of fiqa_lab that compute them differently.\nRun the older "
            "studies again, or move them out of the folder that you compare."
        )
