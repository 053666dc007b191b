"""Fills in the settings that face detectors have gained since a result was stored.

A stored fingerprint lists every setting that its detector had at the time. A setting that came
later is missing from it, and gets the value with which the detector works as it did then. So an
old calibration goes on making its decisions. A bundle needs no help, because those values are the
defaults of the detectors' classes.

A finished or killed *training* is another matter. A change in detection has never put a model out
of date, so a setting that a training predates is not held against it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.formats.class_paths import current_path

#: The settings that each built-in detector has gained, with the values that change nothing.
ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    **{name: {"quick": False, "poor_light": False} for name in ("mtcnn", "yunet")},
    **{
        name: {"poor_light": False}
        for name in ("centerface", "retinaface", "retinaface_r50", "scrfd")
    },
}
#: The import path of the function that builds a built-in detector, up to the detector's name.
LOADER_PREFIX = "fiqa_lab.detectors.loaders.load_"


def added_settings(class_path: str) -> dict[str, Any]:
    """Returns the entry of ``ADDED_SETTINGS`` for a YAML file's ``_target_``, of any release.

    Example:
        >>> added_settings("fiqa_lab.faces.yunet.YuNet")["quick"]
        False
    """
    return ADDED_SETTINGS.get(current_path(class_path).removeprefix(LOADER_PREFIX), {})


def is_added_key(key: str) -> bool:
    """Returns whether a dotted key, such as ``aligner.mtcnn.quick``, is an added setting."""
    group, _, rest = key.partition(".")
    name, _, setting = rest.partition(".")
    return group == "aligner" and setting in ADDED_SETTINGS.get(name, {})


def fill_in_added_settings(content: object) -> None:
    """Completes, in place, every detector's fingerprint at any depth of some parsed JSON."""
    if isinstance(content, dict):
        is_aligner = content.get("kind") == "aligner" and "reads" in content
        if is_aligner and content["reads"] is None:  # An aligner that reads none is a detector.
            settings = content["settings"]
            content["settings"] = _added_to(content["name"], settings) | settings
        content = list(content.values())
    if isinstance(content, list):
        for value in content:
            fill_in_added_settings(value)


def with_todays_added_settings(training: RunRecord, now: RunRecord) -> RunRecord:
    """Returns a stored training's record, with each setting that it predates as it is ``now``."""
    parts = dict(training.parts)
    for key, part in training.parts.items():
        if part.kind == "aligner" and key in now.parts:
            added = _added_to(part.name, part.settings)
            todays = {
                name: value for name, value in now.parts[key].settings.items() if name in added
            }
            parts[key] = replace(part, settings=todays | dict(part.settings))
    return replace(training, parts=parts)


def _added_to(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the added settings of the detector whose fingerprint has this name and settings."""
    # Only the fingerprint of a user's own YAML file names the function that builds the detector.
    return added_settings(settings.get("_target_", LOADER_PREFIX + name))
