"""Tells whether an MLflow run is the log of a stored study (one run of ``eval``).

A study is logged as a parent run with children. From format 3 (release 0.4.0), the parent has a tag
with the hash of the study's ``study.json``. Runs of formats 1 and 2 lack that tag, and can be
recognised only by their parameters. An old run is never rewritten in a newer format.
"""

from collections.abc import Mapping
from typing import Any

FORMAT = 3
#: The tag that holds a run's format.
FORMAT_TAG = "fiqa_lab.format"
#: The tag that holds the hash of ``study.json``.
STUDY_TAG = "fiqa_lab.study"


def is_of_study(
    tags: Mapping[str, str], params: Mapping[str, str], checksum: str, about: Mapping[str, Any]
) -> bool:
    """Returns whether the run with these tags and parameters is the parent run of a study.

    Args:
        checksum: The hash of the study's ``study.json``.
        about: The study's description (``Results.about``), which holds its ``settings``.
    """
    if STUDY_TAG in tags:
        return tags[STUDY_TAG] == checksum
    is_child_run = "mlflow.parentRunId" in tags
    # Only a study from before 0.4.0 can have been logged without the tag. Those releases recorded
    # less about a study, so its record is marked "partial" when it is loaded.
    is_old_study = about["record"]["partial"]
    if is_child_run or not is_old_study:
        return False
    return all(params.get(key) == str(value) for key, value in about["settings"].items())
