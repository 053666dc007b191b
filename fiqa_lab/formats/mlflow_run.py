"""The tags of fiqa_lab's MLflow runs, and how to tell which stored study a run is the log of.

A study (one run of ``eval``) is logged as a parent run with children. From format 3 (release
0.4.0), the parent has a tag with the study's checksum. Runs of formats 1 and 2 lack that tag, and
can be recognised only by their parameters or files. Format 4 adds the tags for naming runs, and the
tag that marks a study while it is being logged. An old run is never rewritten in a newer format.
"""

from collections.abc import Callable, Mapping
from typing import Any

FORMAT = 4
#: The tag that holds a run's format.
FORMAT_TAG = "fiqa_lab.format"
#: The tag that holds a study's checksum, once all of the study has been logged.
STUDY_TAG = "fiqa_lab.study"
#: The tag that holds that checksum while the study is being logged.
STARTED_TAG = "fiqa_lab.logging"
#: The tag that holds the name that fiqa_lab last gave the run. Any other name is a user's.
NAME_TAG = "fiqa_lab.name"
#: The tag that lists those parameters of a scorer or a model that the user changed.
CHANGED_TAG = "fiqa_lab.changed"


def is_untagged_log(
    tags: Mapping[str, str],
    params: Mapping[str, str],
    about: Mapping[str, Any],
    has_same_tables: Callable[[], bool],
) -> bool:
    """Returns whether a parent run that lacks a study's checksum is still the log of that study.

    Args:
        about: The study's description (``Results.about``), which holds its ``settings``.
        has_same_tables: Says whether the run's files hold the study's results. It downloads them,
            so it is called only for a study that recorded too little to be known otherwise.
    """
    # Only a study from before 0.4.0 can have been logged without its checksum. Those releases
    # recorded less about a study, so its record is marked "partial" when it is loaded.
    if not about["record"]["partial"]:
        return False
    if about["data"]["hash"] is None:  # before format 4, such a study's checksum was not unique
        return int(tags.get(FORMAT_TAG, 0)) < FORMAT and has_same_tables()
    if STUDY_TAG in tags or STARTED_TAG in tags:
        return False
    expected = about["settings"] | {"dataset_hash": about["data"]["hash"]}
    return all(params.get(key) == str(value) for key, value in expected.items())
