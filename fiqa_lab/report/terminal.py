"""What the commands print."""

import shlex
import shutil
import textwrap

import pandas as pd

from fiqa_lab.report.findings import findings, headline, with_intervals
from fiqa_lab.store.tracking import SQLITE
from fiqa_lab.studies.results import Results, where


def say(text: str, bullet: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, 110)
    print(
        textwrap.fill(
            bullet + text, width, subsequent_indent=" " * len(bullet), break_long_words=False
        )
    )


def summarise(results: Results) -> None:
    for note in results.notes:
        say(note, "Note: ")
    for heading, sentences in findings(results).items():
        print(f"\n{heading}")
        for sentence in sentences:
            say(sentence, "  - ")
    area = headline(results)
    rows = where(results.tables["summary"], attribute="all", **area)
    cells = pd.Series(
        with_intervals(rows, "auc_n"),
        [rows["scorer"], rows["recognizer"], rows["aligner"]],
    )
    print(f"\nAUC_N ({area['convention']}, limit {area['limit']:g}); lower is better, 1 is chance")
    table = cells.unstack([1, 2]).reindex(rows["scorer"].unique()).fillna("").rename_axis(None)
    print(table.to_string(line_width=shutil.get_terminal_size().columns))


def ui_command(address: str) -> str:
    if not address.startswith(SQLITE):
        return address
    return f"MLFLOW_DISABLE_TELEMETRY=true mlflow ui --backend-store-uri {shlex.quote(address)}"
