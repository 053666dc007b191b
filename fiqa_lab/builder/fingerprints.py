"""Makes the fingerprint of a part from its settings, its files and its code."""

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

#: These keys of our own YAML files say which class to build and how to read a publisher's file.
#: They may change between releases, so they count only where the user wrote them.
WIRING = ("_target_", "layouts", "sources", "labeller", "for_teacher")


def defaults_of(*makers: Callable[..., Any]) -> config.Entry:
    """The default arguments of classes or functions, where those are plain values."""
    found = {}
    for maker in makers:
        for name, parameter in checks.parameters(maker).items():
            if parameter.default is not inspect.Parameter.empty and _is_plain(parameter.default):
                found[name] = plain(parameter.default)
    return found


def plain(value: Any) -> Any:
    """The value as a stored record gives it back, so with lists in place of tuples."""
    return json.loads(json.dumps(value))


def _is_plain(value: Any) -> bool:
    try:
        plain(value)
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
    """A part's fingerprint.

    Args:
        given: Its settings in the config.
        packaged: The same as our own YAML file has them. Empty for a plug-in.
        defaults: Of its class, for the settings that are not given.
        resolved: What it worked out for itself, which replaces what was given.
        files: The hashes of its weights and its code. Other files that it names are added.
    """
    settings = {**defaults, **given}
    hashes = dict(files)
    if "weights" in files:  # the hash stands for the path
        settings.pop("weights", None)
    for key, value in given.items():
        if key in packaged and value == packaged[key]:
            if key in WIRING:
                del settings[key]
        elif key in settings and key not in resolved:
            named = list(config.named_files(value))
            if named:
                # A plug-in's setting may have the name of one of our own hashes, such as `code`.
                hash_key = f"{key} (setting)" if key in files else key
                hashes[hash_key] = " ".join(map(sha256, named))
                if isinstance(value, str):
                    del settings[key]
    return Fingerprint(kind, name, plain(settings | dict(resolved)), hashes, reads)


def named_paths(given: Mapping[str, Any], packaged: Mapping[str, Any]) -> dict[str, Path]:
    """The files that the user's settings name, by setting. Weights may be a folder."""
    return {
        key: Path(value)
        for key, value in given.items()
        if isinstance(value, str) and value != packaged.get(key)
        if key == "weights" or os.path.isfile(value)
    }
