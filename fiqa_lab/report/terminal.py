"""Prints to the terminal the summary of a study, and where to find it in MLflow.

A study (one run of ``eval``) tests scorers (face quality methods) with systems. A system is a
recogniser (a face recognition network) with an aligner (which crops the faces). The summary ends
with each scorer's AUC_N. Image pairs are discarded, the lowest-quality first, and AUC_N is the
system's average error rate during that process, divided by its rate at the start. So 1 means that
discarding did not help, and 0.6 that errors were 40% lower on average.
"""

from __future__ import annotations

import shlex
import shutil
import textwrap
from typing import TYPE_CHECKING

from fiqa_lab.errors import without_names
from fiqa_lab.report.answer import Answer
from fiqa_lab.report.study_report import flat_curve_cautions, study_answer
from fiqa_lab.report.system_results import SystemResults, headline_area
from fiqa_lab.report.tables import baseline_summary
from fiqa_lab.report.wording import column_with_intervals, format_column, shorten_middle
from fiqa_lab.report.wrapping import print_wrapped
from fiqa_lab.studies.results import Results

if TYPE_CHECKING:  # Reading a stored study must not import MLflow.
    from fiqa_lab.store.tracking import MlflowRun

# Widths in characters.
MAX_NAMES_IN_NOTE_WIDTH = 140  # for the list of people or images at the end of a note
MAX_HEADING_WIDTH = 16
MIN_SCORER_WIDTH = 8
COLUMN_SEPARATOR = "  "
#: A system's baseline is its error rates before any image is discarded. If a study has more systems
#: than this, the baselines are not printed, and appear only in the HTML report.
MAX_SYSTEMS_WITH_BASELINE = 2


def print_summary(results: Results) -> None:
    """Prints a study's notes, its conclusions, its error rates and each scorer's AUC_N."""
    for note in results.notes:
        print_wrapped(_with_fewer_names(note), "Note: ")
    print_answer(study_answer(results))

    systems = SystemResults.all_of(results)
    if len(systems) <= MAX_SYSTEMS_WITH_BASELINE:
        print()
        for system in systems:
            baseline = baseline_summary(system)
            if baseline:
                print_wrapped(f"{system.title}. {baseline}")

    ranked_systems = [system for system in systems if not system.ranking.empty]
    if ranked_systems:
        area = headline_area(results)
        print_wrapped(
            f"AUC_N ({area.convention}, limit {area.limit:g}); lower is better, 1 is chance"
        )
        print(_fitted_auc_n_table(ranked_systems, shutil.get_terminal_size().columns))
    for system in ranked_systems:
        for caution in flat_curve_cautions(system):
            print_wrapped(caution)


def print_answer(answer: Answer) -> None:
    """Prints a study's conclusions. A command stays on one line, so that it can be copied."""
    print(f"\n{answer}")


def _with_fewer_names(note: str) -> str:
    """Returns a note, with any list of people or images at its end cut short."""
    message = without_names(note)
    names = note[len(message) :]
    # ``shorten`` would strip the space that ``names`` starts with. A temporary "." in front
    # protects that space, and ``[1:]`` removes the "." again.
    shortened = textwrap.shorten(f".{names}", MAX_NAMES_IN_NOTE_WIDTH, placeholder=" …")
    return message + shortened[1:]


def _fitted_auc_n_table(systems: list[SystemResults], width: int) -> str:
    """Returns the table of AUC_N, with a column for each system, at most ``width`` characters wide.

    If the table is too wide, the confidence intervals are dropped. If it is still too wide, columns
    are dropped from the right, down to one.
    """
    ranked = (scorer for system in systems for scorer in system.ranking["scorer"])
    scorers = list(dict.fromkeys(ranked))
    lines = _auc_n_lines(systems, scorers, width, with_intervals=True)
    if max(map(len, lines)) <= width:
        return "\n".join(lines)
    for count in range(len(systems), 0, -1):
        lines = _auc_n_lines(systems[:count], scorers, width, with_intervals=False)
        if max(map(len, lines)) <= width:
            break
    if count < len(systems):
        lines.append("The report has the rest.")
    return "\n".join(lines)


def _auc_n_lines(
    systems: list[SystemResults], scorers: list[str], width: int, with_intervals: bool
) -> list[str]:
    """Returns the table's lines: the recognisers, the aligners, and then a line for each scorer."""
    room_for_scorers = width - MAX_HEADING_WIDTH - len(COLUMN_SEPARATOR)
    scorer_width = max(MIN_SCORER_WIDTH, room_for_scorers)
    columns = [["", "", *(shorten_middle(scorer, scorer_width) for scorer in scorers)]]
    for system in systems:
        rows = system.ranking.set_index("scorer").reindex(scorers)
        if with_intervals:
            cells = column_with_intervals(rows, "auc_n")
        else:
            cells = list(format_column(rows["auc_n"], ".2f"))
        recognizer = shorten_middle(system.recognizer, MAX_HEADING_WIDTH)
        aligner = shorten_middle(system.aligner, MAX_HEADING_WIDTH)
        columns.append([recognizer, aligner, *cells])
    padded_columns = []
    for column in columns:
        column_width = max(map(len, column))
        padded_columns.append([cell.ljust(column_width) for cell in column])
    return [COLUMN_SEPARATOR.join(row).rstrip() for row in zip(*padded_columns, strict=True)]


def print_mlflow_link(run: MlflowRun, page: str | None = None) -> None:
    """Prints a link to a run's experiment, and for a local store the command that serves it.

    The link goes straight to the list of runs, because MLflow's front page shows "traces"
    instead. Those are logs of calls to language models, which fiqa_lab does not make.

    Args:
        page: Another of MLflow's pages to link to, such as ``run.page_link()``.
    """
    page = page or run.experiment_link
    address = run.tracker.address
    if address.startswith(("http://", "https://")):
        print(f"MLflow: {address.rstrip('/')}/{page}")
    else:
        store = f"--backend-store-uri {shlex.quote(address)}"
        print(f"MLflow: MLFLOW_DISABLE_TELEMETRY=true mlflow ui {store}")
        print(f"  then open http://127.0.0.1:5000/{page}")
