"""Which entries share a cell of the table: those that differ by a seed, and by nothing else."""

import numpy as np

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.papers.collect import ScorerResult
from fiqa_lab.papers.columns import Column, columns_of
from fiqa_lab.papers.grouping import grouped
from fiqa_lab.papers.rows import agree, rows_of

Cells = dict[tuple[str, Column], list[ScorerResult]]


def arrange(entries: list[ScorerResult]) -> Cells:
    """Each scorer's entries in each column, one for each pair of seeds."""
    column = columns_of(entries)
    cells: Cells = {}
    for namesakes in grouped(entries, lambda entry: (entry.scorer, entry.external)):
        name = namesakes[0].scorer
        if namesakes[0].external and any(e.scorer == name and not e.external for e in entries):
            name += " (file)"
        for label, row in rows_of(name, namesakes, column).items():
            for own in grouped(row, column.get):
                cells[label, column[own[0]]] = _each_run_once(label, own)
    return cells


def _each_run_once(label: str, entries: list[ScorerResult]) -> list[ScorerResult]:
    """One entry for each pair of seeds, as a scorer may stand in the study of each checkpoint."""
    runs = grouped(entries, lambda entry: entry.seeds)
    for run in runs:
        if not agree(run):
            raise UserError(
                f"{first_few(entry.study.folder for entry in run)} give {label} different results "
                "with the same settings and seed, as two releases can. Move the older one away."
            )
    # The one with the most resamples of its own has the best test.
    kept = [max(run, key=lambda entry: np.isfinite(entry.pauc_errors).sum()) for run in runs]
    releases = {entry.study.results.about["arithmetic"]: entry.study.folder for entry in kept}
    releases.pop(None, None)
    if len(releases) > 1:
        raise UserError(
            f"{first_few(releases.values())} come from releases that compute {label} differently, "
            "so they are no seeds of each other. Run the older one again, or move it away."
        )
    return kept
