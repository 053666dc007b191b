"""A trained scorer as an MLflow model. Stored models name this module, so it must not move."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from mlflow import pyfunc
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model

import fiqa_lab
from fiqa_lab.store import checkpoint
from fiqa_lab.store.tracking import MlflowRun

NAME = "model"


class LoggedScorer:
    """Scores photographs as ``fiqa_lab.score`` does with this checkpoint."""

    def __init__(self, weights: Path) -> None:
        name = checkpoint.read(weights)["model"]
        self.overrides = f"scorer={name}", f"scorer.{name}.weights={weights}"

    def predict(self, images: Any, params: Any = None) -> pd.DataFrame:
        """Takes what ``fiqa_lab.score`` takes, and a table of one column by any name."""
        if isinstance(images, pd.DataFrame | dict):
            table = pd.DataFrame(images)
            # MLflow's server and Spark pass a plain list as a table with the one column 0.
            images = table.iloc[:, 0] if len(table.columns) == 1 else table
        return fiqa_lab.score(images, *self.overrides)


def _load_pyfunc(path: str) -> LoggedScorer:
    """MLflow's way in."""
    return LoggedScorer(Path(path))


def log_model(run: MlflowRun, weights: Path, method: str) -> None:
    """The model holds the checkpoint and no code, so it loads wherever fiqa_lab is installed."""
    logged = run.client.create_logged_model(run.experiment, NAME, run.id, {"method": method})
    with TemporaryDirectory() as scratch:
        pyfunc.save_model(
            folder := Path(scratch, NAME),
            loader_module=__name__,
            data_path=shutil.copy(weights, scratch),
            mlflow_model=Model(run_id=run.id, model_id=logged.model_id),
            # Naming fiqa_lab would have MLflow install whatever an index holds under that name.
            pip_requirements=[],
        )
        run.client.log_model_artifacts(logged.model_id, str(folder))
    run.client.finalize_logged_model(logged.model_id, "READY")
    run.client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)])
