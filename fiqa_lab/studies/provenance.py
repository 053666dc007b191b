"""The settings behind a result, by the keys that would override them."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from fiqa_lab.errors import redacted

#: These say how or where a command runs, and change no number.
RUNTIME = {
    *("out", "overwrite", "reuse", "mlflow", "cache", "cache_features_gb"),
    *("batch_size", "workers", "memory_gb", "trainer", "usual_groups"),
}
#: These describe a part, or say where its files come from.
DESCRIPTIVE = {"about", "kind", "range", "licence", "source", "layouts", "downloads", "usual_fmr"}
#: Follows the key of a setting that names a file, and gives the hash of its content.
HASH = "_sha256"
OURS = "fiqa_lab."


def flat_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """As in ``{"erc.fmr": 0.001, "scorer.serfiq.rate": 0.4}``."""
    return _flat({key: value for key, value in config.items() if key not in RUNTIME}, "")


def _flat(node: Mapping[str, Any], above: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in node.items():
        if key in DESCRIPTIVE or (key == "_target_" and value.startswith(OURS)):
            continue
        if isinstance(value, Mapping):
            found |= _flat(value, f"{above}{key}.")
        else:
            found[f"{above}{key}"] = redacted(value) if isinstance(value, str) else value
    return found


def below(settings: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """One part's settings, as ``below(settings, "scorer.serfiq")`` gives ``{"rate": 0.4}``."""
    start = f"{prefix}."
    return {key[len(start) :]: value for key, value in settings.items() if key.startswith(start)}


def names_hash(names: Iterable[str]) -> str:
    """Tells data sets apart by their images' names, which every format of a study holds."""
    return hashlib.sha256("\n".join(names).encode()).hexdigest()[:16]


def described(name: str, settings: Mapping[str, Any]) -> str:
    """As in ``serfiq (rate=0.1)``."""
    details = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"{name} ({details})" if details else name
