"""``log``: sends a finished study's folder to MLflow, as after a server outage."""

from pathlib import Path

from fiqa_lab.errors import UserError
from fiqa_lab.report.mlflow_runs import log_study, parent_name
from fiqa_lab.report.terminal import point_to_mlflow
from fiqa_lab.store.tracking import Tracker
from fiqa_lab.studies.results import Results


def run(words: list[str]) -> None:
    if len(words) not in (1, 2):
        raise UserError("usage: python -m fiqa_lab log FOLDER [EXPERIMENT]")
    folder = Path(words[0]).expanduser()
    results, tracker = Results.load(folder), Tracker(None, *words[1:2])  # type: ignore[arg-type]
    with tracker.run(parent_name(results.study, results.dataset, results.about)) as tracked:
        log_study(results, folder, tracked)
    point_to_mlflow(tracked)
