"""Logs a finished study to MLflow, and tells whether a store has it already."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlflow.entities import Run as StoredRun
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats.mlflow_run import STUDY_TAG, is_of_study
from fiqa_lab.report.mlflow_runs import log_study, parent_name
from fiqa_lab.store.tracking import MlflowRun, MlflowTracker
from fiqa_lab.studies.results import MANIFEST, Results


def log_into(parent: MlflowRun, results: Results, folder: Path) -> None:
    """Logs the study, and then marks the run as holding all of it."""
    log_study(results, folder, parent)
    parent.client.set_tag(parent.id, STUDY_TAG, sha256(folder / MANIFEST))


def log_stored(tracker: MlflowTracker, results: Results, folder: Path) -> MlflowRun:
    """Logs a study's folder. If its own run was cut short, that run is completed."""
    own = results.about["run_id"]
    resume = own if own and is_unfinished(tracker, own) else None
    if resume:
        for child in list(_runs(tracker, f"tags.`mlflow.parentRunId` = '{resume}'")):
            tracker.client.delete_run(child.info.run_id)
    with tracker.run(parent_name(results.study, results.dataset, results.about), resume) as parent:
        log_into(parent, results, folder)
    return parent


def is_logged(tracker: MlflowTracker, folder: Path) -> bool:
    """Whether the experiment has a finished run of this study, even one that the user deleted."""
    about, checksum = Results.load(folder, only=()).about, sha256(folder / MANIFEST)
    wanted = f"attributes.status = 'FINISHED' and params.dataset_hash = '{about['data']['hash']}'"
    candidates = _runs(tracker, wanted, ViewType.ALL)
    return any(is_of_study(run.data.tags, run.data.params, checksum, about) for run in candidates)


def is_unfinished(tracker: MlflowTracker, run_id: str) -> bool:
    """Whether the store has this run, and it was killed or failed."""
    with suppress(MlflowException):  # the store may have been replaced since
        info = tracker.client.get_run(run_id).info
        return info.status != "FINISHED" and info.lifecycle_stage == "active"
    return False


def _runs(
    tracker: MlflowTracker, wanted: str, view: int = ViewType.ACTIVE_ONLY
) -> Iterator[StoredRun]:
    token = None
    while True:
        page = tracker.client.search_runs([tracker.experiment], wanted, view, page_token=token)
        yield from page
        if not (token := page.token):
            return
