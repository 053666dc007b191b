"""Makes the fingerprint of a part: a scorer, a recogniser, a detector or a model in training.

A fingerprint records all that decides the part's results, and nothing else. It holds the settings,
whether typed or left at their defaults, and the hashes of the files and of the user's code. It
holds no file's path, and no import path that fiqa_lab's own YAML files give.
"""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats.class_paths import current_path

#: The keys of our own YAML files that say which class to build, or how to read a publisher's file.
#: Their values may change between releases, so they count only where the user wrote another.
WIRING_KEYS = ("_target_", "layouts", "sources", "labeller", "for_teacher")


def default_arguments(*callables: Callable[..., object]) -> config.Entry:
    """Returns the default arguments of classes or functions by name, if JSON can hold them.

    Example:
        >>> def blur(image, radius=2, axes=(0, 1), then=print): ...
        >>> default_arguments(blur)
        {'radius': 2, 'axes': [0, 1]}
    """
    defaults = {}
    for function in callables:
        for name, parameter in checks.parameters(function).items():
            if parameter.default is not inspect.Parameter.empty and _fits_json(parameter.default):
                defaults[name] = as_json_value(parameter.default)
    return defaults


def as_json_value(value: object) -> Any:
    """Returns a value as JSON would store it and give it back, so with lists in place of tuples."""
    return json.loads(json.dumps(value))


def _fits_json(value: object) -> bool:
    try:
        as_json_value(value)
    except (TypeError, ValueError):
        return False
    return True


def fingerprint_of(
    kind: str,
    name: str,
    given: Mapping[str, Any],
    packaged: Mapping[str, Any],
    defaults: Mapping[str, Any],
    resolved: Mapping[str, Any],
    files: Mapping[str, str],
    reads: Fingerprint | None = None,
) -> Fingerprint:
    """Returns a part's fingerprint.

    Args:
        kind: ``scorer``, ``recognizer``, ``aligner`` or ``model``.
        name: The name of the part's YAML file.
        given: The part's settings in the config.
        packaged: Its settings as fiqa_lab's own YAML file has them. It is empty for a user's file.
        defaults: Its class's default arguments, which fill in for settings that are not given.
        resolved: The values that it chose for itself, which replace those that were given.
        files: The hashes of its weights and of its code. The hash of any other file that the user's
            settings name is added here.
        reads: The fingerprint of the recogniser that it reads, if any.
    """
    settings = {**defaults, **given}
    hashes = dict(files)
    if "weights" in files:  # The hash stands for the path.
        settings.pop("weights", None)
    for key, value in given.items():
        if _is_as_packaged(key, value, packaged):
            if key in WIRING_KEYS:
                del settings[key]
            continue
        if key not in settings or key in resolved:
            continue
        paths = list(config.named_files(value))
        if paths:
            # A user's setting may have the name of one of our own hashes, such as ``code``.
            hash_key = f"{key} (setting)" if key in files else key
            hashes[hash_key] = " ".join(map(sha256, paths))
            if isinstance(
                value, str
            ):  # A list or a dictionary may hold more than paths, so it stays.
                del settings[key]
    return Fingerprint(kind, name, as_json_value(settings | dict(resolved)), hashes, reads)


def _is_as_packaged(key: str, value: object, packaged: Mapping[str, Any]) -> bool:
    """Returns whether a setting has the value that fiqa_lab's own YAML file gives it.

    For an import path, the one at which an earlier release kept the same class counts too.
    """
    if key in WIRING_KEYS and isinstance(value, str):
        value = current_path(value)
    return key in packaged and value == packaged[key]


def named_paths(given: Mapping[str, Any], packaged: Mapping[str, Any]) -> dict[str, Path]:
    """Returns the files that the user's own settings name, by setting. ``weights`` may be a folder.

    Args:
        given: A part's settings in the config.
        packaged: Its settings as fiqa_lab's own YAML file has them.
    """
    paths = {}
    for key, value in given.items():
        is_users_text = isinstance(value, str) and value != packaged.get(key)
        if is_users_text and (key == "weights" or os.path.isfile(value)):
            paths[key] = Path(value)
    return paths
