"""``log``: sends a finished study's folder to MLflow, as after a server outage."""

from pathlib import Path

from fiqa_lab.errors import UserError
from fiqa_lab.report.logging_once import log_stored
from fiqa_lab.report.terminal import point_to_mlflow
from fiqa_lab.store.tracking import MlflowTracker
from fiqa_lab.studies.results import Results


def run(words: list[str]) -> None:
    if len(words) not in (1, 2):
        raise UserError("usage: python -m fiqa_lab log FOLDER [EXPERIMENT]")
    folder = Path(words[0]).expanduser()
    results = Results.load(folder)  # first, so that a wrong folder creates no database
    tracker = MlflowTracker(None, *words[1:2])  # type: ignore[arg-type]
    point_to_mlflow(log_stored(tracker, results, folder))
