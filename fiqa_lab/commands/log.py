"""The command ``log``, which sends a study (the stored results of ``eval``) to MLflow.

It is useful if the MLflow server was down while the study ran, or to copy a study to another server
or experiment. A study that the experiment holds already is not sent again.
"""

from pathlib import Path

from fiqa_lab.errors import UserError
from fiqa_lab.report.logging_once import log_unless_logged
from fiqa_lab.report.terminal import print_mlflow_link
from fiqa_lab.store.tracking import DEFAULT_EXPERIMENT, MlflowTracker
from fiqa_lab.studies.results import Results


def run(words: list[str]) -> None:
    """Logs a finished study unless MLflow has it, and prints where to see it.

    Args:
        words: The arguments after ``log``: the study's folder, and optionally the name of an
            MLflow experiment.
    """
    # This command has no settings, and "mlflow.experiment=x" must not become an experiment's name.
    if len(words) not in (1, 2) or words[-1].startswith("mlflow."):
        raise UserError("usage: python -m fiqa_lab log FOLDER [EXPERIMENT]")
    folder = Path(words[0]).expanduser()
    experiment = words[1] if len(words) == 2 else DEFAULT_EXPERIMENT
    results = Results.load(folder)  # first, so that a wrong folder creates no database
    parent, is_new = log_unless_logged(MlflowTracker(experiment=experiment), results, folder)
    if is_new:
        print(f"Logged {folder} to the experiment '{experiment}'.")
    else:
        print(f"{folder} is already logged in the experiment '{experiment}', so nothing was added.")
    print_mlflow_link(parent, parent.page_link())
