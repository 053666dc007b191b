"""How a study's MLflow run shows which stored study it is of.

From format 3, its tag holds the hash of ``study.json``. Earlier runs have only their parameters.
"""

from collections.abc import Mapping
from typing import Any

FORMAT = 3
FORMAT_TAG, STUDY_TAG = "fiqa_lab.format", "fiqa_lab.study"


def is_of_study(
    tags: Mapping[str, str], params: Mapping[str, str], checksum: str, about: Mapping[str, Any]
) -> bool:
    """Whether a run is the parent run of the study with this hash and this ``Results.about``."""
    if STUDY_TAG in tags:
        return tags[STUDY_TAG] == checksum
    if "mlflow.parentRunId" in tags or not about["record"]["partial"]:
        return False
    return all(params.get(key) == str(value) for key, value in about["settings"].items())
