"""Logs a finished study to MLflow, unless the experiment holds it already.

A study is one run of the command ``eval``, which measures face quality methods on a data set. It is
logged as a parent run with several child runs. When all of it has been logged, the parent is tagged
with a checksum of the study's files. That tag is how the study is recognised later, wherever its
folder then lies.

Processes on one machine take turns to log. Two machines may both log a study, and the later copy is
then deleted. Nothing guards against two machines that complete the same interrupted run at once.
"""

import filecmp
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Run as StoredRun
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from fiqa_lab.core.provenance.fingerprint import stable_hash
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats.mlflow_run import FORMAT_TAG, STARTED_TAG, STUDY_TAG, is_untagged_log
from fiqa_lab.report.mlflow_runs import log_study, parent_run_name
from fiqa_lab.store.study_folders import MANIFEST
from fiqa_lab.store.tracking import PARENT_TAG, STORE_ERRORS, MlflowOutage, MlflowRun, MlflowTracker
from fiqa_lab.studies.results import Results

#: The tables by which an old study is told from others whose ``study.json`` is the same.
IDENTIFYING_TABLES = ("verification.csv", "summary.csv")


def log_into_run(parent: MlflowRun, results: Results, folder: Path) -> None:
    """Logs the study stored in ``folder`` into an open run, and tags the run as complete.

    Any children that an interrupted attempt left in that run are replaced.
    """
    client = parent.client
    checksum = _checksum(results, folder)
    with parent.tracker.turn():
        logged_checksum = client.get_run(parent.id).data.tags.get(STUDY_TAG)
        if logged_checksum == checksum:
            return
        client.set_tag(parent.id, STARTED_TAG, checksum)
        if logged_checksum is None:
            _delete_children(parent)
        log_study(results, folder, parent)
        client.set_tag(parent.id, STUDY_TAG, checksum)
        client.delete_tag(parent.id, STARTED_TAG)


def log_unless_logged(
    tracker: MlflowTracker, results: Results, folder: Path
) -> tuple[MlflowRun, bool]:
    """Makes sure that the experiment holds one whole copy of the study in ``folder``.

    A deleted run does not count. If the run in which the study was computed was interrupted, it is
    completed. Any other half-logged copy is deleted, once there is a whole one.

    Returns:
        The study's parent run, and whether this call logged it.
    """
    with tracker.turn():
        copies = _copies(tracker, results, folder)
        logged = _first_finished(copies)
        if logged:
            return tracker.reopen(logged.info), False

        original_id = results.about["run_id"]
        resumed_id = original_id if original_id in (run.info.run_id for run in copies) else None
        name = parent_run_name(results.study, results.dataset, results.about)
        parent = None
        try:
            with tracker.run(name, resumed_id) as parent:
                log_into_run(parent, results, folder)
        except MlflowOutage:
            # Another machine may have finished first, and deleted this run as half-logged.
            if parent is None or not _is_deleted(parent):
                raise
            _delete_children(parent)

        with tracker.reporting_outages():
            copies = _copies(tracker, results, folder)
            logged = _first_finished(copies)
            if logged is None:
                raise MlflowOutage(f"The run of {folder} was deleted while it was being logged.")
            for copy in copies:
                if copy is not logged:
                    _delete_with_children(tracker.reopen(copy.info))
        return tracker.reopen(logged.info), logged.info.run_id == parent.id


def log_stored_study(tracker: MlflowTracker, results: Results, folder: Path) -> MlflowRun:
    """Logs the study that is stored in ``folder`` if need be, and returns its parent run."""
    parent, _ = log_unless_logged(tracker, results, folder)
    return parent


def is_logged(tracker: MlflowTracker, folder: Path) -> bool:
    """Returns whether the tracker's experiment has a finished run of the study in ``folder``.

    A run that the user deleted counts too, so that a grid does not log it again against their wish.
    """
    results = Results.load(folder, only=())
    return _first_finished(_copies(tracker, results, folder, ViewType.ALL)) is not None


def is_unfinished(tracker: MlflowTracker, run_id: str) -> bool:
    """Returns whether MLflow has this run, not deleted, and it failed or never ended."""
    try:
        info = tracker.client.get_run(run_id).info
    except MlflowException:  # the store may have been replaced since
        return False
    return info.status != "FINISHED" and info.lifecycle_stage == "active"


def _checksum(results: Results, folder: Path) -> str:
    """Returns a hash that no other study has."""
    if results.about["data"]["hash"]:  # ``study.json`` then records all that made the study
        return sha256(folder / MANIFEST)
    files = [folder / name for name in (MANIFEST, "config.yaml", *IDENTIFYING_TABLES)]
    return stable_hash([sha256(path) for path in files if path.exists()])


def _copies(
    tracker: MlflowTracker, results: Results, folder: Path, view: int = ViewType.ACTIVE_ONLY
) -> list[StoredRun]:
    """Returns the experiment's parent runs that hold the study in ``folder``, whole or in part."""
    checksum = _checksum(results, folder)
    about = results.about
    queries = [f"tags.`{tag}` = '{checksum}'" for tag in (STUDY_TAG, STARTED_TAG)]
    if about["run_id"]:
        # That run may have no tag yet. Or the folder may have been downloaded from it, and so be
        # the form for sharing, which has another checksum.
        queries.append(f"attributes.run_id = '{about['run_id']}'")
    with tracker.reporting_outages():
        copies = {
            run.info.run_id: run
            for query in queries
            for run in _search_runs(tracker, tracker.experiment, query, view)
        }
        if not about["run_id"]:
            copies |= {run.info.run_id: run for run in _untagged(tracker, results, folder, view)}
    return list(copies.values())


def _untagged(
    tracker: MlflowTracker, results: Results, folder: Path, view: int
) -> Iterator[StoredRun]:
    """Yields the parent runs in which an earlier release logged the study in ``folder``."""
    query = f"params.study = '{results.study}' and tags.`{PARENT_TAG}` IS NULL"
    for run in _search_runs(tracker, tracker.experiment, query, view):
        has_same_tables = partial(_has_same_tables, tracker, run, folder)
        if is_untagged_log(run.data.tags, run.data.params, results.about, has_same_tables):
            yield run


def _has_same_tables(tracker: MlflowTracker, run: StoredRun, folder: Path) -> bool:
    """Returns whether a run's files include the ``IDENTIFYING_TABLES`` that ``folder`` has."""
    with TemporaryDirectory() as scratch:
        for name in IDENTIFYING_TABLES:
            try:
                logged = tracker.client.download_artifacts(run.info.run_id, name, scratch)
            except (MlflowException, OSError):  # the run has no such file
                return False
            if not filecmp.cmp(logged, folder / name, shallow=False):
                return False
    return True


def _first_finished(copies: list[StoredRun]) -> StoredRun | None:
    """Returns the copy of a study that was whole first. Every machine picks the same one."""
    finished = []
    for run in copies:
        is_half_logged = STARTED_TAG in run.data.tags and STUDY_TAG not in run.data.tags
        if run.info.status == "FINISHED" and not is_half_logged:
            finished.append(run)
    return min(finished, key=lambda run: (run.info.end_time or 0, run.info.run_id), default=None)


def _is_deleted(run: MlflowRun) -> bool:
    """Returns whether the store answers, and says that the run is deleted."""
    try:
        return run.client.get_run(run.id).info.lifecycle_stage == "deleted"
    except STORE_ERRORS:
        return False


def _delete_children(parent: MlflowRun) -> None:
    """Deletes the children that stand for a study's scorers, but none that a user added."""
    query = f"tags.`{PARENT_TAG}` = '{parent.id}'"
    for child in list(_search_runs(parent.tracker, parent.experiment, query)):
        if FORMAT_TAG in child.data.tags:
            parent.client.delete_run(child.info.run_id)


def _delete_with_children(parent: MlflowRun) -> None:
    """Deletes a spare copy of a study, if the store lets this user do so."""
    with suppress(MlflowException):
        parent.client.delete_run(parent.id)
        _delete_children(parent)


def _search_runs(
    tracker: MlflowTracker, experiment: str, query: str, view: int = ViewType.ACTIVE_ONLY
) -> Iterator[StoredRun]:
    """Yields an experiment's runs that match an MLflow filter, from every page of results."""
    token = None
    while True:
        page = tracker.client.search_runs([experiment], query, view, page_token=token)
        yield from page
        token = page.token
        if not token:
            return
