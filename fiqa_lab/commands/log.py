"""The command ``log``, which sends a study (the stored results of ``eval``) to MLflow.

It is useful if the MLflow server was down while the study ran.
"""

from pathlib import Path

from fiqa_lab.errors import UserError
from fiqa_lab.report.logging_once import log_stored_study
from fiqa_lab.report.terminal import print_mlflow_link
from fiqa_lab.store.tracking import DEFAULT_EXPERIMENT, MlflowTracker
from fiqa_lab.studies.results import Results


def run(words: list[str]) -> None:
    """Logs a finished study, and prints where to see it.

    Args:
        words: The arguments after ``log``: the study's folder, and optionally the name of an
            MLflow experiment.
    """
    if len(words) not in (1, 2):
        raise UserError("usage: python -m fiqa_lab log FOLDER [EXPERIMENT]")
    folder = Path(words[0]).expanduser()
    experiment = words[1] if len(words) == 2 else DEFAULT_EXPERIMENT
    results = Results.load(folder)  # first, so that a wrong folder creates no database
    tracker = MlflowTracker(experiment=experiment)
    print_mlflow_link(log_stored_study(tracker, results, folder))
