"""Logs runs to MLflow, the experiment tracker, and keeps private data off shared servers.

MLflow's *store* is where runs are kept. It is *local* if it is the user's own SQLite database, with
its files on this machine. Any other store is treated as a shared server, and file paths are removed
from what it gets. Two kinds of personal data go to a server only if the user allows it: pictures of
faces, and *rows*, which is our word for tables with a row for each person or image.
"""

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
from fiqa_lab.formats.mlflow_run import FORMAT, FORMAT_TAG, NAME_TAG
from fiqa_lab.store.files import cache_folder, make_private_folder
from fiqa_lab.store.paths import short_code, without_paths

DEFAULT_EXPERIMENT = "fiqa_lab"
HOW_TO_CHOOSE = "Add mlflow.experiment=NAME, or for 'log' add the name after the folder."
SQLITE = "sqlite:///"
PARENT_TAG = "mlflow.parentRunId"
DESCRIPTION_TAG = "mlflow.note.content"
# MLflow's UI has one view for language-model applications, which is its default, and one for
# training runs. These tags on an experiment, and this query in a link, choose the latter.
TRAINING_VIEW_TAGS = {"mlflow.experimentKind": "custom_model_development"}
TRAINING_VIEW_QUERY = "workflowType=machine_learning"
#: The errors by which a store shows that it cannot be reached or used.
STORE_ERRORS = (MlflowException, SQLAlchemyError, requests.RequestException)
# The lengths, in characters, to which texts are cut so that MLflow accepts them.
MAX_DATASET_NAME_LENGTH = 500
MAX_DESCRIPTION_LENGTH = 5000
MAX_PARAM_LENGTH = 6000

#: One value of a metric, as its name, the value, and the step at which it was measured.
MetricAtStep = tuple[str, float, int]

#: Without these, MLflow would retry a dead server for minutes, and print links for every child run.
ENVIRONMENT_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class MlflowOutage(UserError):
    """MLflow's store stopped answering during a run."""


class RunName(NamedTuple):
    """The two names of a run.

    Attributes:
        local: Its name in the user's own database.
        shared: Its name on a server, which must reveal nothing private.
    """

    local: str
    shared: str


def _on_this_machine(uri: str) -> bool:
    """Returns whether a URI is a plain path, or a ``file:`` URI without a host."""
    address = urlparse(uri)
    return address.scheme in ("", "file") and not address.netloc


def _cause(error: BaseException) -> str:
    """Says briefly what went wrong, without the error's own text, which may hold a password."""
    if isinstance(error, ImportError):
        return f"the package {error.name} is not installed"
    return getattr(error, "error_code", None) or type(error).__name__


class MlflowTracker:
    """A connection to MLflow's store, through which runs are started in one experiment.

    Args:
        uri: The store. By default ``MLFLOW_TRACKING_URI``, or else ``mlflow.db`` in this folder.
        experiment: The experiment's name. It is created if it does not exist.
        upload_faces: Whether a server may get pictures of faces.
        upload_rows: Whether a server may get tables that name images or people.

    Attributes:
        address: The store's URI without any password, fit to be shown.
        client: MLflow's own client for the store.
        experiment: The experiment's id.
        local: Whether the experiment is in the user's own database, with its files on this machine.

    Raises:
        UserError: If the store cannot be used, or the experiment cannot be created or was deleted.
    """

    def __init__(
        self,
        uri: str | None = None,
        experiment: str = DEFAULT_EXPERIMENT,
        upload_faces: bool = False,
        upload_rows: bool = False,
    ) -> None:
        for name, value in ENVIRONMENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        self.uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
        self.upload_faces = upload_faces
        self.upload_rows = upload_rows
        database = None
        if self.uri.startswith(SQLITE):
            database = Path(self.uri.removeprefix(SQLITE)).resolve()
            database.parent.mkdir(parents=True, exist_ok=True)
            self.uri = f"{SQLITE}{database}"
        self.address = without_password(self.uri)
        try:
            # Two processes that create a database together would break it.
            with self.turn() if database else nullcontext():
                self.client = MlflowClient(self.uri)
                artifacts = (database.parent / "mlruns").as_uri() if database else None
                self.experiment = self._find_or_create_experiment(experiment, artifacts)
                location = self.client.get_experiment(self.experiment).artifact_location
                self.local = self._is_local(location)
        except UserError:
            raise
        except Exception as error:  # each driver fails in its own way, and may quote the URI
            raise UserError(
                f"Cannot use MLflow at {self.address} ({_cause(error)}).\n"
                "Check the server, or unset MLFLOW_TRACKING_URI to log to mlflow.db."
            ) from None

    def _is_local(self, artifacts: str) -> bool:
        """Returns whether both the store and the files at the URI ``artifacts`` are local.

        Checking ``artifacts`` alone is not enough: a server may keep its files under a plain path
        such as ``/data``, which looks local but is on the server.
        """
        return self.uri.startswith(SQLITE) and _on_this_machine(artifacts)

    def _find_or_create_experiment(self, name: str, artifacts: str | None) -> str:
        """Returns an experiment's id. A new one keeps its files at the URI ``artifacts``."""
        experiment = self.client.get_experiment_by_name(name)
        if not experiment:
            try:
                return self.client.create_experiment(name, artifacts, TRAINING_VIEW_TAGS)
            except MlflowException as error:
                # On a server, another job may have got there first.
                experiment = self.client.get_experiment_by_name(name)
                if not experiment:
                    raise UserError(
                        f"MLflow at {self.address} refused to create the experiment '{name}' "
                        f"({_cause(error)}).\nChoose one that you may write to. {HOW_TO_CHOOSE}"
                    ) from None
        if experiment.lifecycle_stage != "active":
            raise UserError(
                f"MLflow's experiment '{name}' is deleted. Choose another. {HOW_TO_CHOOSE}"
            )
        return experiment.experiment_id

    @contextmanager
    def run(
        self, name: str | RunName, resume: str | None = None, parent: "MlflowRun | None" = None
    ) -> Iterator["MlflowRun"]:
        """Yields an open run, and marks it as finished, failed or killed by how the block ends.

        Args:
            resume: The id of an earlier run to continue, if the store still has it.
            parent: The run under which to nest this one.

        Raises:
            MlflowOutage: If the store stops answering.
        """
        if parent is None:
            resume = resume or os.environ.get("MLFLOW_RUN_ID")  # set if `mlflow run` started us
        names = name if isinstance(name, RunName) else RunName(name, name)
        name = names.local if self.local else without_paths(names.shared)
        with self.reporting_outages():
            info = self._resume_or_create_run(name, resume, parent)
            try:
                self.client.set_tag(info.run_id, FORMAT_TAG, FORMAT)
                yield self.reopen(info)
                self.client.set_terminated(info.run_id, "FINISHED")
            except BaseException as error:
                # Lightning turns an interrupt into SystemExit.
                status = "FAILED" if isinstance(error, Exception) else "KILLED"
                with suppress(*STORE_ERRORS):
                    self.client.set_terminated(info.run_id, status)
                raise

    def reopen(self, info: RunInfo) -> "MlflowRun":
        """Returns a run that the store holds, without changing its status."""
        return MlflowRun(self, info.run_id, info.experiment_id, self._is_local(info.artifact_uri))

    @contextmanager
    def reporting_outages(self) -> Iterator[None]:
        """Turns the store's errors within the block into an ``MlflowOutage``."""
        try:
            yield
        except STORE_ERRORS as error:
            raise MlflowOutage(
                f"Logging to MLflow at {self.address} failed ({_cause(error)})."
            ) from None

    def turn(self) -> FileLock:
        """Returns the lock by which this machine's processes take turns to change the store's runs.

        A process that holds it may take it again.
        """
        if self.uri.startswith(SQLITE):
            path = Path(f"{self.uri.removeprefix(SQLITE)}.lock")
        else:
            path = make_private_folder(cache_folder("locks")) / f"{short_code(self.address)}.lock"
        return FileLock(path, is_singleton=True)

    def _resume_or_create_run(
        self, name: str, resume: str | None, parent: "MlflowRun | None"
    ) -> RunInfo:
        """Reopens the run whose id is ``resume``, or else creates a new one."""
        info = None
        if resume:
            with suppress(MlflowException):  # the store may no longer have that run
                stored = self.client.get_run(resume)
                has_final_name = NAME_TAG in stored.data.tags
                self.client.update_run(resume, "RUNNING", None if has_final_name else name)
                info = stored.info
        if info is None:
            tags = {PARENT_TAG: parent.id} if parent else {}
            experiment = parent.experiment if parent else self.experiment
            info = self.client.create_run(experiment, tags=tags, run_name=name).info
        return info


class MlflowRun:
    """An open MLflow run, to which settings, metrics and files are logged.

    Unless the run is local, paths are removed from its texts and from its files of settings. The
    caller must check ``takes_faces`` and ``takes_rows`` before it logs personal data.

    Attributes:
        id: The run's id.
        experiment: The id of its experiment.
        local: Whether it is in the user's own database, with its files on this machine.
        takes_faces: Whether it may get pictures of faces.
        takes_rows: Whether it may get rows about a person or an image.
    """

    def __init__(self, tracker: MlflowTracker, run_id: str, experiment: str, local: bool) -> None:
        self.tracker = tracker
        self.client = tracker.client
        self.id = run_id
        self.experiment = experiment
        self.local = local
        self.takes_faces = local or tracker.upload_faces
        self.takes_rows = local or tracker.upload_rows

    @property
    def experiment_link(self) -> str:
        """The link to the experiment's list of runs, relative to the root of MLflow's UI."""
        return f"#/experiments/{self.experiment}/runs?{TRAINING_VIEW_QUERY}"

    def page_link(self, below: str = "") -> str:
        """Returns the link to this run's page, relative to the root of MLflow's UI.

        Args:
            below: What to open on that page, such as ``"artifacts/report.html"``.
        """
        return f"#/experiments/{self.experiment}/runs/{self.id}/{below}?{TRAINING_VIEW_QUERY}"

    def _sendable(self, value: Any) -> Any:
        """Returns the value as this run may get it: without paths, unless the run is local."""
        return value if self.local else without_paths(value)

    def set_description(self, markdown: str) -> None:
        """Sets the description at the top of the run's page."""
        text = self._sendable(markdown)[:MAX_DESCRIPTION_LENGTH]
        self.client.set_tag(self.id, DESCRIPTION_TAG, text)

    def log_dataset(self, title: str, content_hash: str, use: str) -> None:
        """Logs a data set as an input of the run, without saying where it lies.

        Args:
            use: What the data was used for, such as training or evaluation.
        """
        name = self._sendable(title)[:MAX_DATASET_NAME_LENGTH]
        # MLflow requires a source, so it gets an empty one.
        data = Dataset(name, content_hash, source_type="code", source='{"tags": {}}')
        inputs = [DatasetInput(data, [InputTag("mlflow.data.context", use)])]
        try:
            self.client.log_inputs(self.id, inputs)
        except MlflowException:
            # If two runs are the first to bring one data set at the same time, MLflow refuses one.
            self.client.log_inputs(self.id, inputs)

    def log_params(self, values: Mapping[str, object]) -> None:
        """Logs parameters. Any that the run already has is skipped, as MLflow cannot change it."""
        logged = self.client.get_run(self.id).data.params
        batch = []
        for key, value in self._sendable(values).items():
            name = re.sub(r"[^\w.\-/ ]", "_", key)
            if name not in logged:
                batch.append(Param(name, self._sendable(str(value))[:MAX_PARAM_LENGTH]))
        self.client.log_batch(self.id, params=batch)

    def log_metrics(
        self,
        points: Iterable[MetricAtStep],
        model_id: str | None = None,
        dataset: Dataset | None = None,
    ) -> None:
        """Logs values of metrics. Those that are NaN or infinite are left out.

        Args:
            model_id: A logged model that they measure, whose page then shows them too.
            dataset: The data set on which they were measured.
        """
        links = {"model_id": model_id}
        if dataset:
            links |= {"dataset_name": dataset.name, "dataset_digest": dataset.digest}
        self._log_points(_finite_points(points), **links)

    def show_values(self, values: Mapping[str, float], keep: str) -> None:
        """Makes MLflow's tables show these values for the run's curves, and NaN for other curves.

        The tables show the point with the highest step. A curve that ends in another value gets a
        NaN, which breaks its line, and then a point with the right value.

        Args:
            keep: Metrics whose names start with this are left alone.
        """
        points = []
        for last in self.client.get_run(self.id).data.to_proto().metrics:
            value = values.get(last.key, np.nan)
            if last.key.startswith(keep) or np.array_equal(last.value, value, equal_nan=True):
                continue
            points.append((last.key, np.nan, last.step + 1))
            if np.isfinite(value):
                points.append((last.key, value, last.step + 2))
        self._log_points(points)

    def log_curves(self, points: Iterable[MetricAtStep], end: int) -> None:
        """Logs each curve as a metric, with the curve's x axis as the step.

        MLflow shows a metric's last value on the run's page, where a curve's last point would look
        like a result. So each curve is closed with a NaN at the step ``end``.
        """
        finite = _finite_points(points)
        names = sorted({name for name, _, _ in finite})
        self._log_points(finite + [(name, np.nan, end) for name in names])

    def _log_points(self, points: list[MetricAtStep], **links: str | None) -> None:
        # MLflow's charts plot against time by default. Adding a millisecond for each step to the
        # timestamp gives a curve the same shape there as against the step.
        now = int(time.time() * 1000)
        batch = [
            Metric(name, float(value), now + int(step), int(step), **links)
            for name, value, step in points
        ]
        self.client.log_batch(self.id, metrics=batch)

    def log_file(self, path: Path, folder: str | None = None) -> None:
        """Logs a file as an artifact of the run, optionally inside a folder of that name."""
        with self.sendable_file(path) as sent:
            self.client.log_artifact(self.id, str(sent), folder)

    @contextmanager
    def sendable_file(self, path: Path) -> Iterator[Path]:
        """Yields the file or, if it holds paths that this run may not get, a copy without them."""
        if self.local:
            yield path
            return
        with TemporaryDirectory() as scratch:
            copy = Path(scratch, path.name)
            yield copy if _copy_without_paths(path, copy) else path


def _finite_points(points: Iterable[MetricAtStep]) -> list[MetricAtStep]:
    return [(name, value, step) for name, value, step in points if np.isfinite(value)]


def _copy_without_paths(path: Path, copy: Path) -> bool:
    """Writes a copy without paths if the file holds any, and returns whether it did so.

    Only checkpoints, JSON and YAML files are searched. A file without paths is not rewritten, since
    that could change its hash, and other files refer to a checkpoint by its hash.
    """
    if path.suffix == ".ckpt":
        from fiqa_lab.store import checkpoint  # It imports PyTorch.

        content = checkpoint.read(path)
        settings = {key: content[key] for key in ("provenance", "record", "recipe")}
        if without_paths(settings) != settings:
            # ``read`` gives the training images' hashes as a tensor, but ``save`` takes an array.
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
