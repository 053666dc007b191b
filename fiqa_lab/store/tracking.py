"""MLflow runs: where they go, their names, and their final status."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.parse import urlparse

import numpy as np
import requests
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunInfo
from mlflow.exceptions import MlflowException
from omegaconf import DictConfig, OmegaConf
from sqlalchemy.exc import SQLAlchemyError

from fiqa_lab.errors import UserError

FORMAT = 1
SQLITE = "sqlite:///"
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on traces
UNREACHABLE = (MlflowException, SQLAlchemyError, requests.RequestException)

# MLflow would otherwise retry a dead server for minutes, and print links for every child run.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")


class Outage(UserError):
    """The store stopped answering during a run."""


def safe_name(text: object) -> str:
    """Text as part of a metric's or a file's name. Texts that differ keep different names."""
    clean = re.sub(r"[^\w.\- ]|^[. ]|[. ]$", "_", str(text), flags=re.ASCII)[:60]
    if clean == str(text) and clean:
        return clean
    return f"{clean}-{hashlib.sha256(str(text).encode()).hexdigest()[:6]}"


def metric_name(*parts: object) -> str:
    return "/".join(map(safe_name, parts))


def without_password(uri: str) -> str:
    return re.sub(r"//[^/]*@", "//", uri)


def config_text(cfg: DictConfig) -> str:
    """The resolved config, fit to be saved beside results."""
    shown = cfg.copy()
    shown.mlflow.uri = cfg.mlflow.uri and without_password(cfg.mlflow.uri)
    return OmegaConf.to_yaml(shown, resolve=True)


class Tracker:
    """A connection to the tracking store, with the experiment in place."""

    def __init__(
        self, uri: str | None = None, experiment: str = "fiqa_lab", upload_faces: bool = False
    ) -> None:
        self.uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
        self.upload_faces, database = upload_faces, None
        if self.uri.startswith(SQLITE):
            database = Path(self.uri.removeprefix(SQLITE)).resolve()
            database.parent.mkdir(parents=True, exist_ok=True)
            self.uri = f"{SQLITE}{database}"
        try:
            # Two processes that create a database together would break it.
            with FileLock(f"{database}.lock") if database else nullcontext():
                self.client = MlflowClient(self.uri)
                artifacts = (database.parent / "mlruns").as_uri() if database else None
                self.experiment = self._experiment(experiment, artifacts)
        except UNREACHABLE as error:
            raise UserError(
                f"Cannot use MLflow at {without_password(self.uri)} ({type(error).__name__}).\n"
                "Check the server, or unset MLFLOW_TRACKING_URI to log to mlflow.db."
            ) from error

    def _experiment(self, name: str, artifacts: str | None) -> str:
        if not self.client.get_experiment_by_name(name):
            with suppress(MlflowException):  # on a server, another job may get there first
                return self.client.create_experiment(name, artifacts, TRAINING_VIEW)
        found = self.client.get_experiment_by_name(name)
        if not found or found.lifecycle_stage != "active":
            raise UserError(f"MLflow's experiment '{name}' is deleted. Set mlflow.experiment=NAME.")
        return found.experiment_id

    @contextmanager
    def run(
        self, name: str, resume: str | None = None, parent: "Run | None" = None
    ) -> Iterator["Run"]:
        """A run that ends as finished, killed or failed according to how the block ends."""
        if parent is None:
            resume = resume or os.environ.get("MLFLOW_RUN_ID")  # `mlflow run` has made one
        info = None
        try:
            info = self._open(name, resume, parent)
            local = urlparse(info.artifact_uri).scheme in ("", "file")
            yield Run(self, info.run_id, info.experiment_id, local or self.upload_faces)
            self.client.set_terminated(info.run_id, "FINISHED")
        except BaseException as error:
            # Lightning turns an interrupt into SystemExit.
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            with suppress(*UNREACHABLE):
                if info:
                    self.client.set_terminated(info.run_id, status)
            if isinstance(error, UNREACHABLE):
                cause = without_password(str(error)).splitlines()[0][:200]
                raise Outage(f"Logging to MLflow failed: {cause}") from error
            raise

    def _open(self, name: str, resume: str | None, parent: "Run | None") -> RunInfo:
        info = None
        if resume:
            with suppress(MlflowException):  # its store may have been replaced since
                self.client.update_run(resume, "RUNNING", name)
                info = self.client.get_run(resume).info
        if info is None:
            tags = {"mlflow.parentRunId": parent.id} if parent else {}
            experiment = parent.experiment if parent else self.experiment
            info = self.client.create_run(experiment, tags=tags, run_name=name).info
        self.client.set_tag(info.run_id, "fiqa_lab.format", FORMAT)
        return info


class Run:
    def __init__(self, tracker: Tracker, run_id: str, experiment: str, takes_faces: bool) -> None:
        self.tracker, self.client = tracker, tracker.client
        self.id, self.experiment, self.takes_faces = run_id, experiment, takes_faces

    def params(self, values: Mapping[str, object]) -> None:
        self.client.log_batch(self.id, params=[Param(k, str(v)[:6000]) for k, v in values.items()])

    def metrics(self, points: Iterable[tuple[str, float, int]]) -> None:
        """Logs names, values and steps. What is undefined is left out."""
        now = int(time.time() * 1000)
        batch = [
            Metric(name, float(x), now, int(step)) for name, x, step in points if np.isfinite(x)
        ]
        self.client.log_batch(self.id, metrics=batch)

    def file(self, path: Path, folder: str | None = None) -> None:
        self.client.log_artifact(self.id, str(path), folder)
