"""``log``: sends a finished study's folder to MLflow, as after a server outage."""

from pathlib import Path

from fiqa_lab.errors import UserError
from fiqa_lab.report.mlflow_runs import log_study
from fiqa_lab.report.page import TITLES
from fiqa_lab.report.terminal import ui_command
from fiqa_lab.store.tracking import Tracker
from fiqa_lab.studies.results import Results


def run(words: list[str]) -> None:
    if len(words) not in (1, 2):
        raise UserError("usage: python -m fiqa_lab log FOLDER [EXPERIMENT]")
    folder = Path(words[0]).expanduser()
    results, tracker = Results.load(folder), Tracker(None, *words[1:2])  # type: ignore[arg-type]
    with tracker.run(f"{TITLES[results.study]}: {results.dataset}") as tracked:
        log_study(results, folder, tracked)
    print(f"MLflow: {ui_command(tracker.address)}")
