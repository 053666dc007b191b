"""Makes the fingerprint of a part, such as a quality scorer, a face recogniser or a face detector.

A fingerprint records all that decides the part's results, so that a stored result is reused only
while it is still right. It holds the part's settings, including those left at their defaults, and
the hashes of its files and of the user's code.

It leaves out what can change without changing a result. A file is recorded by its hash, so the user
can move it. Each built-in part is described by a YAML file that ships with fiqa_lab, its *packaged*
file, which gives the import path of the part's class. That path is left out too, so a release can
move the class.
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

#: The YAML keys that only say how a part is put together. They give its class (``_target_``), the
#: architectures that its weights file may hold (``layouts``), where to download its files
#: (``sources``), the function that computes its training labels (``labeller``), and which settings
#: it passes on to the scorer that it learns from (``for_teacher``). A release may change their
#: packaged values, so a fingerprint records such a key only if the user has changed its value.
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

    Its settings are ``defaults``, updated by ``given`` and then by ``resolved``. Two kinds of
    setting are then taken out:

    - any of ``WIRING_KEYS`` that the user has not changed;
    - a file's path, since the file's hash is recorded instead.

    Args:
        kind: ``scorer``, ``recognizer``, ``aligner`` or ``model``.
        name: The name of the part's YAML file.
        given: The part's settings in this run: its YAML file with the user's overrides.
        packaged: That YAML file without the overrides, which shows what the user changed. It is
            empty if the user wrote the file.
        defaults: The default arguments of the part's class.
        resolved: The values that the part chose itself, where the config left the choice to it. For
            instance, a scorer whose setting ``share`` is ``null`` may choose ``{"share": 0.2}``.
        files: The hashes that are known already, under keys such as ``weights`` and ``code``.
        reads: For a scorer that computes its score from a recogniser, that recogniser's
            fingerprint.
    """
    settings = {**defaults, **given}
    hashes = dict(files)
    if "weights" in files:  # The weights' hash is recorded, so their path is not.
        settings.pop("weights", None)

    changed_by_user = {}
    for key, value in given.items():
        if not _is_as_packaged(key, value, packaged):
            changed_by_user[key] = value
        elif key in WIRING_KEYS:
            del settings[key]

    # Record the hash of each file that the user's settings name.
    for key, value in changed_by_user.items():
        is_hashed_already = key == "weights" and "weights" in files
        will_be_replaced = key in resolved
        if is_hashed_already or will_be_replaced:
            continue
        paths = list(config.named_files(value))
        if paths:
            # The key may be taken: `files["code"]` is the hash of the user's code, and a setting
            # that happens to be called "code" must not overwrite it.
            hash_key = f"{key} (setting)" if key in files else key
            hashes[hash_key] = " ".join(map(sha256, paths))
            # If the setting is just a path, the hash replaces it. A list or a dictionary may hold
            # more than paths, so it stays among the settings.
            if isinstance(value, str):
                del settings[key]
    return Fingerprint(kind, name, as_json_value(settings | dict(resolved)), hashes, reads)


def _is_as_packaged(key: str, value: object, packaged: Mapping[str, Any]) -> bool:
    """Returns whether a setting has the value that fiqa_lab's own YAML file gives it.

    A class may have moved since an earlier release, and a saved config may still give its old
    import path. So an import path is brought up to date before it is compared.
    """
    if key in WIRING_KEYS and isinstance(value, str):
        value = current_path(value)
    return key in packaged and value == packaged[key]


def named_paths(given: Mapping[str, Any], packaged: Mapping[str, Any]) -> dict[str, Path]:
    """Returns the path in each setting that the user has pointed at a file, by the setting's name.

    The setting ``weights`` is included even if its path is no file, since it may be a folder.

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
