"""Opens a study, which is one run of ``eval``, from Python: this holds ``fiqa_lab.load_study``."""

import os
from dataclasses import replace
from functools import cached_property
from html import escape
from pathlib import Path

import pandas as pd

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.process.caller_state import imports_leave_no_trace
from fiqa_lab.report.answer import Answer
from fiqa_lab.report.study_report import report_for
from fiqa_lab.report.system_results import headline_area
from fiqa_lab.report.wording import column_with_intervals
from fiqa_lab.report.wrapping import wrapped_paragraph
from fiqa_lab.store.study_folders import MANIFEST
from fiqa_lab.studies.results import Results

MOST_SHOWN_ROWS = 20


class FinishedStudy:
    """The tables and the conclusions of a study. Printing it gives each scorer's AUC_N.

    Attributes:
        folder: Where the study is stored, with its ``report.html``.
        tables: Each table as a DataFrame, by its name, such as ``summary``, ``erc`` or ``scores``.
    """

    def __init__(self, results: Results, folder: Path) -> None:
        self.folder = folder
        self.tables: dict[str, pd.DataFrame] = results.tables
        # The report keeps tables of its own, so that editing the public ones changes no conclusion.
        own_tables = {name: table.copy(deep=False) for name, table in results.tables.items()}
        self._results = replace(results, tables=own_tables)
        self._report = report_for(self._results)

    @cached_property
    def answer(self) -> Answer:
        """The conclusions that open the report: words when printed, and data in ``findings``."""
        return self._report.answer()

    @cached_property
    def notes(self) -> list[str]:
        """The report's cautions, such as that there was too little data for a figure."""
        return self._report.cautions()

    def __repr__(self) -> str:
        lines = [wrapped_paragraph(self._heading())]
        ranking = self._ranking()
        if len(ranking):
            lines.append(ranking.to_string(index=False, max_rows=MOST_SHOWN_ROWS))
        lines.append(wrapped_paragraph(self._guide()))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        ranking = self._ranking()
        table = ranking.to_html(index=False, max_rows=MOST_SHOWN_ROWS) if len(ranking) else ""
        return f"<p>{escape(self._heading())}</p>{table}<p>{escape(self._guide())}</p>"

    def _heading(self) -> str:
        """Returns the sentences above the ranking."""
        heading = f"A study of {self._results.dataset}, in {self.folder}."
        if not len(self._ranking()):
            return heading
        area = headline_area(self._results)
        return (
            f"{heading} For AUC_N ({area.convention}, limit {area.limit:g}), lower is better, and "
            "1 is chance. Any brackets hold a 95% confidence interval."
        )

    def _guide(self) -> str:
        """Returns the sentence that says where the rest is."""
        return (
            f"See .answer for the conclusions, .notes for the cautions ({len(self.notes)}), and "
            f".tables for: {', '.join(self.tables)}."
        )

    def _ranking(self) -> pd.DataFrame:
        """Returns each scorer's AUC_N as text, for each recogniser and aligner, the best first."""
        summary = self._results.tables["summary"]
        if summary["auc_n"].isna().all():
            return pd.DataFrame()
        area = headline_area(self._results)
        rows = self._results.where(
            "summary", attribute="all", convention=area.convention, limit=area.limit
        )
        rows = rows.sort_values(["recognizer", "aligner", "auc_n"])
        ranking = rows[["recognizer", "aligner", "scorer"]]
        return ranking.assign(AUC_N=column_with_intervals(rows, "auc_n"))


def load_study(folder: str | os.PathLike[str]) -> FinishedStudy:
    """Opens a study that ``eval`` or ``fiqa_lab.evaluate`` stored, in this or an earlier release.

    An earlier release's tables are converted to today's columns. No file is changed.

    Args:
        folder: The study's ``out``.

    Raises:
        UserError: If the folder holds no finished study, or one that cannot be read.
    """
    path = Path(folder).expanduser().absolute()
    if path.is_file() and (path.parent / MANIFEST).is_file():  # such as its report.html
        path = path.parent
    if not path.exists():
        raise UserError(f"There is no folder {path}.")
    if not (path / MANIFEST).exists():
        inside = sorted(manifest.parent.relative_to(path) for manifest in path.rglob(MANIFEST))
        if inside:
            raise UserError(
                f"{path} is no study, but these folders in it are: {first_few(inside)}."
            )
    with imports_leave_no_trace():  # The studies of early releases need PyTorch.
        try:
            return FinishedStudy(Results.load(path), path)
        except OSError as error:
            raise UserError(f"The study in {path} cannot be read: {error}") from error
