"""Logs a trained quality model as an MLflow model, and loads it again for MLflow.

MLflow can then register the model, serve it, and load it with ``mlflow.pyfunc.load_model``. Every
logged model names this module as its loader, so the module must not be moved or renamed.

The model has no *signature*, which is MLflow's declaration of the input's columns. With one, MLflow
would force every input into a table, and refuse a folder or an array of pixels. Without one, MLflow
leaves base64 text as it is, so the model decodes that itself.
"""

import base64
import os
import re
import shutil
import threading
import traceback
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from mlflow import pyfunc
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model

import fiqa_lab
from fiqa_lab.builder.terms import terms_of_checkpoint
from fiqa_lab.core.media.sources import StillBytes, image_column
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.store import checkpoint
from fiqa_lab.store.history import TrainingHistory
from fiqa_lab.store.names import safe_name
from fiqa_lab.store.tracking import DESCRIPTION_TAG, MlflowRun

#: The folder of a run's files that holds its model, so that ``runs:/RUN_ID/model`` names it.
MODEL_FOLDER = "model"
RUN_ID_DIGITS = 6  # how much of the run's id ends a model's name
#: Base64 in either of its alphabets. Shorter text than this cannot hold an image file.
BASE64 = re.compile(r"[A-Za-z0-9+/_-]{64,}")
#: What a browser puts before the base64 of a file.
DATA_URL_START = re.compile(r"^data:[^,]*;base64,")
#: The modules of the two web servers with which MLflow serves a model.
SERVER_MODULES = ("mlflow.pyfunc.scoring_server", "mlserver")
#: The function, in the first of them, that runs the local command ``mlflow models predict``.
LOCAL_COMMAND = "_predict"
HOW_TO_SEND = 'Send the bytes of each image file in base64, as in {"inputs": ["/9j/4AAQ..."]}.'
MODEL_HELP = (
    "This model scores the quality of the face in a photograph. Higher is better. To serve it, run "
    f"`mlflow models serve --env-manager local` where fiqa_lab is installed. {HOW_TO_SEND}"
)

TERMS_HELP = (
    "The terms of all that it learnt from are in its file MLmodel, under `metadata` and `terms`."
)

# A server answers requests on several threads, but ``fiqa_lab.score`` keeps one set of networks.
_SCORING = threading.Lock()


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
                It may also be a table with a single column, of any name. An image may also be the
                base64 text of its file. From a web request, paths are refused.
            params: Ignored. MLflow's interface has it.

        Raises:
            MlflowException: If a web request holds anything but images. Its sender gets the
                message, with the status 400.
        """
        if not _is_web_request():
            return self._score(_with_base64_decoded(_images_of(images)))
        try:
            table = self._score(list(map(StillBytes, _uploaded_files(_images_of(images)))))
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return table.astype(object).where(table.notna(), None)  # JSON has null, but no NaN

    def _score(self, images: Any) -> pd.DataFrame:
        with _SCORING:
            return fiqa_lab.score(images, *self.overrides)


def _is_web_request() -> bool:
    """Returns whether one of MLflow's web servers is among the callers of this function.

    MLflow passes a request's data just as it does a program's, so only the callers tell them apart.
    """
    functions = [
        frame.f_code.co_name
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__", "").startswith(SERVER_MODULES)
    ]
    return bool(functions) and LOCAL_COMMAND not in functions


def _images_of(data: Any) -> Any:
    """Returns the image or images in any of the tables that MLflow makes of its input."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "OU":
        data = data.tolist()
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = pd.DataFrame(data)
    if isinstance(data, Mapping):
        data = pd.DataFrame({key: pd.Series(_as_list(_images_of(data[key]))) for key in data})
    # MLflow's server and Spark pass a plain list as a table whose one column is named 0.
    if isinstance(data, pd.DataFrame) and len(data.columns) == 1:
        return data.iloc[:, 0]
    return image_column(data)


def _as_list(value: Any) -> list[Any]:
    """Returns the items of a list or a column. Any other value is the only item."""
    return list(value) if isinstance(value, list | tuple | pd.Series) else [value]


def _from_base64(text: str) -> bytes | None:
    """Returns the bytes that base64 text stands for, or ``None`` if the text is something else."""
    digits = "".join(DATA_URL_START.sub("", text).split()).rstrip("=")
    if not BASE64.fullmatch(digits) or len(digits) % 4 == 1:
        return None
    return base64.urlsafe_b64decode(digits + "==")


def _with_base64_decoded(images: Any) -> Any:
    """Returns a program's images, with bytes in place of any base64 text that is not a path."""
    if isinstance(images, list | tuple | pd.Series):
        return [_with_base64_decoded(image) for image in images]
    if isinstance(images, str) and not os.path.exists(images):
        return _from_base64(images) or images
    return images


def _uploaded_files(images: Any) -> list[bytes]:
    """Returns the image files in a web request. Nothing in it is ever taken for a path.

    Raises:
        UserError: If an image is neither bytes nor base64 text.
    """
    files = []
    for number, image in enumerate(_as_list(images)):
        content = _from_base64(image) if isinstance(image, str) else image
        if not isinstance(content, bytes):
            raise UserError(
                f"Image {number} is not an image file in base64. A served model opens no paths or "
                f"addresses. {HOW_TO_SEND}"
            )
        files.append(content)
    return files


def _load_pyfunc(path: str) -> LoggedScorer:
    """Loads a logged model from the path of its checkpoint. MLflow calls this by its name."""
    return LoggedScorer(Path(path))


def log_model(run: MlflowRun, weights: Path, method: str, seed: int) -> LoggedModel:
    """Logs a checkpoint as an MLflow model that is the output of a run, and returns that model.

    The model gets the run's parameters and kept epoch, and a name such as ``sdd_seed0_3fa9c1``. It
    holds the checkpoint and no code, so it loads wherever fiqa_lab is installed. Its metadata holds
    the terms of use of all that it learnt from.

    Args:
        run: The MLflow run that trained it.
        weights: The checkpoint.
        method: The name of the method that was trained, which also becomes a tag of the model.
        seed: The seed of the training.
    """
    history = TrainingHistory.from_content(checkpoint.read(weights))
    terms = terms_of_checkpoint(f"scorer {method}", history, sha256(weights))
    client = run.client
    stored = client.get_run(run.id)
    name = f"{safe_name(method).replace('.', '_')}_seed{seed}_{run.id[:RUN_ID_DIGITS]}"
    # An attempt that was interrupted may have made the model already.
    earlier = client.search_logged_models([run.experiment], f"name = '{name}'")
    logged = next((model for model in earlier if model.source_run_id == run.id), None)
    if logged is None:
        # The first line of the run's description gives the kept epoch, its figures and any caution.
        summary = stored.data.tags.get(DESCRIPTION_TAG, "").partition("\n")[0]
        description = f"{summary}\n\n{MODEL_HELP}\n\n{TERMS_HELP}".strip()
        tags = {"method": method, DESCRIPTION_TAG: description}
        logged = client.create_logged_model(run.experiment, name, run.id, tags, stored.data.params)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, MODEL_FOLDER)
        pyfunc.save_model(
            folder,
            loader_module=__name__,
            data_path=shutil.copy(weights, scratch),
            mlflow_model=Model(run_id=run.id, model_id=logged.model_id),
            # fiqa_lab is left out on purpose. MLflow would fetch it by name from a public index
            # such as PyPI, where a package of that name might be someone else's.
            pip_requirements=[],
            metadata={"terms": terms},
        )
        client.log_model_artifacts(logged.model_id, str(folder))
        # MLflow finds a logged model under ``runs:/RUN_ID/model`` only if it is named "model".
        client.log_artifacts(run.id, str(folder), MODEL_FOLDER)
    client.finalize_logged_model(logged.model_id, "READY")
    if logged.model_id not in (output.model_id for output in stored.outputs.model_outputs):
        client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)])
    return logged
