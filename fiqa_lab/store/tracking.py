"""MLflow runs: where they go, their names, and their final status."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlparse

import numpy as np
import requests
import yaml
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunInfo
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from fiqa_lab.errors import UserError, without_password
from fiqa_lab.formats.mlflow_run import FORMAT, FORMAT_TAG
from fiqa_lab.store import checkpoint
from fiqa_lab.store.paths import short_code, without_paths

DEFAULT_EXPERIMENT = "fiqa_lab"
SQLITE = "sqlite:///"
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on traces
TRAINING_PAGES = "workflowType=machine_learning"  # the same, in a link
UNREACHABLE = (MlflowException, SQLAlchemyError, requests.RequestException)

# MLflow would otherwise retry a dead server for minutes, and print links for every child run.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")


class MlflowOutage(UserError):
    """The store stopped answering during a run."""


class RunName(NamedTuple):
    """A run's name in the user's own database, and on a server."""

    local: str
    shared: str


def safe_name(text: object) -> str:
    """Text as part of a metric's or a file's name. Texts that differ keep different names."""
    clean = re.sub(r"[^\w.\- ]|^[. ]|[. ]$", "_", str(text), flags=re.ASCII)[:60]
    if clean == str(text) and clean:
        return clean
    return f"{clean}-{short_code(str(text))}"


def metric_name(*parts: object) -> str:
    return "/".join(map(safe_name, parts))


def _on_this_machine(uri: str) -> bool:
    address = urlparse(uri)
    return address.scheme in ("", "file") and not address.netloc


def _cause(error: BaseException) -> str:
    """What went wrong, without the error's own text, which may hold a password."""
    if isinstance(error, ImportError):
        return f"the package {error.name} is not installed"
    return getattr(error, "error_code", None) or type(error).__name__


class MlflowTracker:
    """A connection to the tracking store, with the experiment in place.

    Attributes:
        address: The store's URI, fit to be shown.
        local: Whether the experiment is in the user's own database, with its files beside it.
    """

    def __init__(
        self,
        uri: str | None = None,
        experiment: str = DEFAULT_EXPERIMENT,
        upload_faces: bool = False,
        upload_rows: bool = False,
    ) -> None:
        self.uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
        self.upload_faces, self.upload_rows, database = upload_faces, upload_rows, None
        if self.uri.startswith(SQLITE):
            database = Path(self.uri.removeprefix(SQLITE)).resolve()
            database.parent.mkdir(parents=True, exist_ok=True)
            self.uri = f"{SQLITE}{database}"
        self.address = without_password(self.uri)
        try:
            # Two processes that create a database together would break it.
            with FileLock(f"{database}.lock") if database else nullcontext():
                self.client = MlflowClient(self.uri)
                artifacts = (database.parent / "mlruns").as_uri() if database else None
                self.experiment = self._experiment(experiment, artifacts)
                self.local = self._is_local(
                    self.client.get_experiment(self.experiment).artifact_location
                )
        except UserError:
            raise
        except Exception as error:  # each driver fails in its own way, and may quote the URI
            raise UserError(
                f"Cannot use MLflow at {self.address} ({_cause(error)}).\n"
                "Check the server, or unset MLFLOW_TRACKING_URI to log to mlflow.db."
            ) from None

    def _is_local(self, artifacts: str) -> bool:
        """A server can name a plain folder for its files, so the path alone proves nothing."""
        return self.uri.startswith(SQLITE) and _on_this_machine(artifacts)

    def _experiment(self, name: str, artifacts: str | None) -> str:
        if not (found := self.client.get_experiment_by_name(name)):
            try:
                return self.client.create_experiment(name, artifacts, TRAINING_VIEW)
            except MlflowException as error:
                # On a server, another job may have got there first.
                if not (found := self.client.get_experiment_by_name(name)):
                    raise UserError(
                        f"MLflow at {self.address} refused to create the experiment '{name}' "
                        f"({_cause(error)}).\nSet mlflow.experiment= to one that you may write to."
                    ) from None
        if found.lifecycle_stage != "active":
            raise UserError(f"MLflow's experiment '{name}' is deleted. Set mlflow.experiment=NAME.")
        return found.experiment_id

    @contextmanager
    def run(
        self, name: str | RunName, resume: str | None = None, parent: "MlflowRun | None" = None
    ) -> Iterator["MlflowRun"]:
        """A run that ends as finished, killed or failed according to how the block ends."""
        if parent is None:
            resume = resume or os.environ.get("MLFLOW_RUN_ID")  # `mlflow run` has made one
        names = name if isinstance(name, RunName) else RunName(name, name)
        name = names.local if self.local else without_paths(names.shared)
        info = None
        try:
            info = self._open(name, resume, parent)
            yield MlflowRun(
                self, info.run_id, info.experiment_id, self._is_local(info.artifact_uri)
            )
            self.client.set_terminated(info.run_id, "FINISHED")
        except BaseException as error:
            # Lightning turns an interrupt into SystemExit.
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            with suppress(*UNREACHABLE):
                if info:
                    self.client.set_terminated(info.run_id, status)
            if isinstance(error, UNREACHABLE):
                raise MlflowOutage(
                    f"Logging to MLflow at {self.address} failed ({_cause(error)})."
                ) from None
            raise

    def _open(self, name: str, resume: str | None, parent: "MlflowRun | None") -> RunInfo:
        info = None
        if resume:
            with suppress(MlflowException):  # its store may have been replaced since
                self.client.update_run(resume, "RUNNING", name)
                info = self.client.get_run(resume).info
        if info is None:
            tags = {"mlflow.parentRunId": parent.id} if parent else {}
            experiment = parent.experiment if parent else self.experiment
            info = self.client.create_run(experiment, tags=tags, run_name=name).info
        self.client.set_tag(info.run_id, FORMAT_TAG, FORMAT)
        return info


class MlflowRun:
    """An open run. Only the user's own database gets personal data unasked, or any path.

    Attributes:
        takes_rows: Whether it may get rows about a person or an image.
    """

    def __init__(self, tracker: MlflowTracker, run_id: str, experiment: str, local: bool) -> None:
        self.tracker, self.client = tracker, tracker.client
        self.id, self.experiment, self.local = run_id, experiment, local
        self.takes_faces = local or tracker.upload_faces
        self.takes_rows = local or tracker.upload_rows

    @property
    def experiment_page(self) -> str:
        """Its experiment's list of runs, from the root of MLflow's UI."""
        return f"#/experiments/{self.experiment}/runs?{TRAINING_PAGES}"

    def page(self, below: str = "") -> str:
        return f"#/experiments/{self.experiment}/runs/{self.id}/{below}?{TRAINING_PAGES}"

    def _sendable(self, value: Any) -> Any:
        return value if self.local else without_paths(value)

    def describe(self, markdown: str) -> None:
        """The text at the top of its page."""
        self.client.set_tag(self.id, "mlflow.note.content", self._sendable(markdown)[:5000])

    def dataset(self, title: str, content_hash: str, use: str) -> None:
        """Names the data as an input. Nothing of where it lies is sent."""
        data = Dataset(self._sendable(title)[:500], content_hash, "code", '{"tags": {}}')
        self.client.log_inputs(
            self.id, [DatasetInput(data, [InputTag("mlflow.data.context", use)])]
        )

    def params(self, values: Mapping[str, object]) -> None:
        """Logs those that it does not have yet. MLflow refuses to change a resumed run's."""
        logged = self.client.get_run(self.id).data.params
        batch = []
        for key, value in self._sendable(values).items():
            name = re.sub(r"[^\w.\-/ ]", "_", key)
            if name not in logged:
                batch.append(Param(name, self._sendable(str(value))[:6000]))
        self.client.log_batch(self.id, params=batch)

    def metrics(self, points: Iterable[tuple[str, float, int]]) -> None:
        """Logs names, values and steps. What is undefined is left out."""
        self._log([point for point in points if np.isfinite(point[1])])

    def curves(self, points: Iterable[tuple[str, float, int]], end: int) -> None:
        """A run's page would show a curve's last point as its value, so each ends undefined."""
        defined = [point for point in points if np.isfinite(point[1])]
        self._log(defined + [(name, np.nan, end) for name in sorted({n for n, *_ in defined})])

    def _log(self, points: list[tuple[str, float, int]]) -> None:
        # A metric's page plots against time at first, so a step is also a millisecond.
        now = int(time.time() * 1000)
        batch = [Metric(name, float(x), now + int(step), int(step)) for name, x, step in points]
        self.client.log_batch(self.id, metrics=batch)

    def file(self, path: Path, folder: str | None = None) -> None:
        with self.sendable_file(path) as sent:
            self.client.log_artifact(self.id, str(sent), folder)

    @contextmanager
    def sendable_file(self, path: Path) -> Iterator[Path]:
        """The file itself or, if it holds paths that this run may not get, a copy without them."""
        if self.local:
            yield path
            return
        with TemporaryDirectory() as scratch:
            copy = Path(scratch, path.name)
            yield copy if _copy_without_paths(path, copy) else path


def _copy_without_paths(path: Path, copy: Path) -> bool:
    """Writes ``copy`` if the file's settings hold a path, and returns whether they do.

    Any other file must keep its bytes, as a calibration knows a checkpoint by its hash.
    """
    if path.suffix == ".ckpt":
        content = checkpoint.read(path)
        settings = {key: content[key] for key in ("provenance", "record", "recipe")}
        if without_paths(settings) != settings:
            content |= without_paths(settings) | {"trained_on": content["trained_on"].numpy()}
            checkpoint.save(copy, **content)
    elif path.suffix == ".json":
        content = json.loads(path.read_bytes())
        if without_paths(content) != content:
            copy.write_text(json.dumps(without_paths(content), indent=1))
    elif path.suffix == ".yaml":
        content = yaml.safe_load(path.read_bytes())
        if without_paths(content) != content:
            copy.write_text(yaml.safe_dump(without_paths(content), sort_keys=False))
    return copy.exists()
