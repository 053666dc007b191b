"""What the commands print."""

import shlex
import shutil
import textwrap

from fiqa_lab.errors import anonymous
from fiqa_lab.report.findings import answer
from fiqa_lab.report.style import shortened
from fiqa_lab.report.system import SystemResults
from fiqa_lab.report.tables import baseline, text
from fiqa_lab.report.wording import headline, with_intervals
from fiqa_lab.store.tracking import MlflowRun
from fiqa_lab.studies.results import Results


def say(text: str, bullet: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, 110)
    print(
        textwrap.fill(
            bullet + text, width, subsequent_indent=" " * len(bullet), break_long_words=False
        )
    )


def summarise(results: Results) -> None:
    for note in results.notes:
        names = note[len(anonymous(note)) :]
        say(anonymous(note) + textwrap.shorten(f".{names}", 140, placeholder=" …")[1:], "Note: ")
    for question, sentences in answer(results).items():
        print(f"\n{question}")
        say(" ".join(sentences), "  ")
    systems = SystemResults.all_of(results)
    if len(systems) <= 2:
        print()
        for system in (system for system in systems if baseline(system)):
            say(f"{system.title}. {baseline(system)}")
    if judged := [system for system in systems if len(system.ranking)]:
        area = headline(results)
        say(f"AUC_N ({area['convention']}, limit {area['limit']:g}); lower is better, 1 is chance")
        print(_areas(judged, shutil.get_terminal_size().columns))


def _areas(systems: list[SystemResults], width: int) -> str:
    """With intervals if they fit, else without, and else for as many systems as fit."""
    names = list(dict.fromkeys(name for system in systems for name in system.ranking["scorer"]))
    tries = [(len(systems), True), *((count, False) for count in range(len(systems), 0, -1))]
    for count, spans in tries:
        columns = [["", "", *(shortened(name, max(8, width - 18)) for name in names)]]
        for system in systems[:count]:
            rows = system.ranking.set_index("scorer").reindex(names)
            cells = with_intervals(rows, "auc_n") if spans else text(rows["auc_n"], ".2f")
            columns.append(
                [*(shortened(x, 16) for x in (system.recognizer, system.aligner)), *cells]
            )
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        if max(map(len, lines)) <= width:
            break
    return "\n".join(lines + (["The report has the rest."] if count < len(systems) else []))


def point_to_mlflow(run: MlflowRun) -> None:
    """The link opens the experiment's runs. MLflow's front page is about tracing."""
    address = run.tracker.address
    if not address.startswith(("http://", "https://")):
        store = f"--backend-store-uri {shlex.quote(address)}"
        print(f"MLflow: MLFLOW_DISABLE_TELEMETRY=true mlflow ui {store}")
        print(f"  then open http://127.0.0.1:5000/{run.experiment_page}")
    else:
        print(f"MLflow: {address.rstrip('/')}/{run.experiment_page}")
