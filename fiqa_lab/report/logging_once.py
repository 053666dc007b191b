"""Logs a finished study to MLflow, and tells whether MLflow holds it already.

A study is one run of the command ``eval``, which measures face quality methods on a data set. It is
logged as a parent run with several child runs. When all of it has been logged, the parent is tagged
with the hash of the study's ``study.json``. That tag is how the study is recognised later.
"""

from collections.abc import Iterator
from pathlib import Path

from mlflow.entities import Run as StoredRun
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats.mlflow_run import STUDY_TAG, is_of_study
from fiqa_lab.report.mlflow_runs import log_study, parent_run_name
from fiqa_lab.store.study_folders import MANIFEST
from fiqa_lab.store.tracking import MlflowRun, MlflowTracker
from fiqa_lab.studies.results import Results


def log_into_run(parent: MlflowRun, results: Results, folder: Path) -> None:
    """Logs the study stored in ``folder`` into an open run, and tags the run as complete."""
    log_study(results, folder, parent)
    parent.client.set_tag(parent.id, STUDY_TAG, sha256(folder / MANIFEST))


def log_stored_study(tracker: MlflowTracker, results: Results, folder: Path) -> MlflowRun:
    """Logs the study that is stored in ``folder``, and returns its parent run.

    A study's description (``results.about``) names the MLflow run in which it was computed. If that
    run was interrupted, it is reopened, and its children are deleted and logged again. Otherwise a
    new run is made.
    """
    original_id = results.about["run_id"]
    resumed_id = None
    if original_id and is_unfinished(tracker, original_id):
        resumed_id = original_id
        children = list(_search_runs(tracker, f"tags.`mlflow.parentRunId` = '{resumed_id}'"))
        for child in children:
            tracker.client.delete_run(child.info.run_id)
    name = parent_run_name(results.study, results.dataset, results.about)
    with tracker.run(name, resumed_id) as parent:
        log_into_run(parent, results, folder)
    return parent


def is_logged(tracker: MlflowTracker, folder: Path) -> bool:
    """Returns whether the tracker's experiment has a finished run of the study in ``folder``.

    A run that the user deleted counts too, so that it is not logged again against their wish.
    """
    about = Results.load(folder, only=()).about  # the study's description, without any table
    checksum = sha256(folder / MANIFEST)
    # The query only narrows the search to runs on the same data. `is_of_study` then compares each
    # run's tag with the checksum, or compares the settings if the study is too old to have the tag.
    query = f"attributes.status = 'FINISHED' and params.dataset_hash = '{about['data']['hash']}'"
    candidates = _search_runs(tracker, query, ViewType.ALL)
    return any(is_of_study(run.data.tags, run.data.params, checksum, about) for run in candidates)


def is_unfinished(tracker: MlflowTracker, run_id: str) -> bool:
    """Returns whether MLflow has this run, not deleted, and it failed or never ended."""
    try:
        info = tracker.client.get_run(run_id).info
    except MlflowException:  # the store may have been replaced since
        return False
    return info.status != "FINISHED" and info.lifecycle_stage == "active"


def _search_runs(
    tracker: MlflowTracker, query: str, view: int = ViewType.ACTIVE_ONLY
) -> Iterator[StoredRun]:
    """Yields the experiment's runs that match an MLflow filter, from every page of results."""
    token = None
    while True:
        page = tracker.client.search_runs([tracker.experiment], query, view, page_token=token)
        yield from page
        token = page.token
        if not token:
            return
