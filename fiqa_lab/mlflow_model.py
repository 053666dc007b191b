"""Logs a trained quality model as an MLflow model, and loads it again for MLflow.

MLflow can then register the model, serve it, and load it with ``mlflow.pyfunc.load_model``. Every
logged model names this module as its loader, so the module must not be moved or renamed.
"""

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

MODEL_NAME = "model"  # the name under which a run lists its logged model


class LoggedScorer:
    """The object that MLflow loads. It scores photographs with one trained checkpoint.

    Args:
        weights: The checkpoint that ``train`` wrote.
    """

    def __init__(self, weights: Path) -> None:
        name = checkpoint.read(weights)["model"]
        # These settings, written as on the command line, make `fiqa_lab.score` use this checkpoint.
        self.overrides = f"scorer={name}", f"scorer.{name}.weights={weights}"

    def predict(self, images: Any, params: object = None) -> pd.DataFrame:
        """Returns the table of ``fiqa_lab.score``, with a row for each image.

        Args:
            images: Anything that ``fiqa_lab.score`` takes, such as a folder or a list of images.
                It may also be a table with a single column, of any name.
            params: Ignored. MLflow's interface has it.
        """
        if isinstance(images, pd.DataFrame | dict):
            table = pd.DataFrame(images)
            # MLflow's server and Spark pass a plain list as a table whose one column is named 0.
            images = table.iloc[:, 0] if len(table.columns) == 1 else table
        return fiqa_lab.score(images, *self.overrides)


def _load_pyfunc(path: str) -> LoggedScorer:
    """Loads a logged model from the path of its checkpoint. MLflow calls this by its name."""
    return LoggedScorer(Path(path))


def log_model(run: MlflowRun, weights: Path, method: str) -> None:
    """Logs a checkpoint as an MLflow model that is the output of a run.

    The model holds the checkpoint and no code, so it loads wherever fiqa_lab is installed.

    Args:
        run: The MLflow run that trained it.
        weights: The checkpoint.
        method: The name of the method that was trained, which becomes a tag of the model.
    """
    logged = run.client.create_logged_model(run.experiment, MODEL_NAME, run.id, {"method": method})
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, MODEL_NAME)
        pyfunc.save_model(
            folder,
            loader_module=__name__,
            data_path=shutil.copy(weights, scratch),
            mlflow_model=Model(run_id=run.id, model_id=logged.model_id),
            # fiqa_lab is left out on purpose. MLflow would fetch it by name from a public index
            # such as PyPI, where a package of that name might be someone else's.
            pip_requirements=[],
        )
        run.client.log_model_artifacts(logged.model_id, str(folder))
    run.client.finalize_logged_model(logged.model_id, "READY")
    run.client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)])
