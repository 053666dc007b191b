"""Describes today's parts and settings as fiqa_lab 0.3.0 and earlier would have.

Those releases kept no fingerprints, and mostly only a hash of what they knew. To tell whether one
of their results came from the run at hand, that run is described in their terms, and the two
descriptions are compared. What is written here must therefore never change.
"""

import json
import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fiqa_lab.core.provenance.differences import flattened
from fiqa_lab.core.provenance.fingerprint import (
    FOUND_FILES,
    IMPORTED_CODE,
    OWN_CODE,
    BuiltPart,
    digest,
)
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import redacted

CACHE_VERSION = 4  # of 0.3.0, which it put into every hash
#: The keys that those releases left out of a run's settings: at the top, and at any depth.
RUNTIME = {
    *("out", "overwrite", "reuse", "mlflow", "cache", "cache_features_gb"),
    *("batch_size", "workers", "memory_gb", "trainer", "usual_groups"),
}
DESCRIPTIVE = {"about", "kind", "range", "licence", "source", "layouts", "downloads", "usual_fmr"}
ONNX_RECOGNIZER = "fiqa_lab.recognizers.onnx_file.OnnxRecognizer"


@cache
def wiring() -> dict[str, dict[str, Any]]:
    """The class, layouts and sources in each of 0.3.0's YAML files, by ``group.name``."""
    return json.loads(Path(__file__).with_name("wiring_0.3.0.json").read_bytes())


def key(*values: object, version: int = CACHE_VERSION) -> str:
    """The hash that those releases made of these values."""
    return digest(version, *values)


def flat_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that they recorded of a config, under dotted keys."""
    return flat({name: value for name, value in config.items() if name not in RUNTIME})


def flat(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The same of one branch, whose keys then begin with ``prefix``."""
    found: dict[str, Any] = {}
    for name, value in node.items():
        if name in DESCRIPTIVE or (name == "_target_" and value.startswith("fiqa_lab.")):
            continue
        if isinstance(value, Mapping):
            found |= flat(value, f"{prefix}{name}.")
        else:
            found[f"{prefix}{name}"] = redacted(value) if isinstance(value, str) else value
    return found


def named_files(node: Any) -> Iterator[Path]:
    """The existing files that any value below ``node`` names."""
    if isinstance(node, Mapping | list):
        for value in node.values() if isinstance(node, Mapping) else node:
            yield from named_files(value)
    elif isinstance(node, str) and os.path.isfile(node):
        yield Path(node)


def description(built: BuiltPart) -> dict[str, Any]:
    """The dictionary by which they knew a part: its class, settings as written, and hashes."""
    now = built.fingerprint
    if now.kind == "aligner" and built.reads:
        crop = {"box": now.settings["box"], "square": now.settings["square"], "fault": None}
        return description(built.reads) | crop
    # Wiring is in a fingerprint only where the user wrote it.
    ours = wiring().get(f"{now.kind}.{now.name}", {})
    found = {**built.given, **{k: v for k, v in ours.items() if k not in now.settings}}
    found["class"] = found.pop("_target_")
    if OWN_CODE in now.files:
        found |= code(now.files) | {"files": list(map(sha256, named_files(built.given)))}
    if "weights" in now.files:
        found["weights"] = now.files["weights"]
    if FOUND_FILES in now.files:
        found[FOUND_FILES] = now.files[FOUND_FILES].split()
    if built.reads:
        found["recognizer"] = description(built.reads)
    if found["class"] == ONNX_RECOGNIZER:
        found |= _onnx_findings(built)
    return found


def code(files: Mapping[str, str]) -> dict[str, Any]:
    """The hashes of a plug-in's modules, from its fingerprint's ``files``."""
    found: dict[str, Any] = {}
    if OWN_CODE in files:
        found[OWN_CODE] = files[OWN_CODE]
    if IMPORTED_CODE in files:
        found[IMPORTED_CODE] = files[IMPORTED_CODE].split()
    return found


def _onnx_findings(built: BuiltPart) -> dict[str, Any]:
    """The output that was chosen, and the scaling where it is not what 0.1.0 would have guessed."""
    import onnx  # which the light install lacks

    graph = onnx.load(built.part.path, load_external_data=False).graph
    stated = {name: built.given.get(name) for name in ("order", "mean", "std")}
    findings: dict[str, Any] = {}
    if len(graph.output) > 1 or built.given.get("output"):
        findings["embedding"] = built.part.model.graph.output[0].name
    if stated["mean"] is None or stated["std"] is None:
        assumed = _guessed_scaling(graph) | {k: v for k, v in stated.items() if v is not None}
        tried = {name: built.part.preprocess.settings[name] for name in stated}
        if tried != assumed:
            findings |= tried
    return findings


def _guessed_scaling(graph: Any) -> dict[str, Any]:
    """What an unstated scaling meant before there was a trial: a guess from the first operators."""
    kinds = {node.op_type for node in graph.node[:8] if node.op_type != "Constant"}
    first = next(node.op_type for node in graph.node if node.op_type != "Constant")
    raw = first != "Conv" and "Sub" in kinds and bool(kinds & {"Mul", "Div"})
    return {"order": "rgb", "mean": 0.0 if raw else 127.5, "std": 1.0 if raw else 127.5}


def hidden_settings(built: BuiltPart, config: Mapping[str, Any]) -> dict[str, Any]:
    """A plug-in's settings that ``flat`` takes for descriptions, as ``config`` has them."""
    group, name = built.fingerprint.kind, built.part.name
    entry = (config.get(group) or {}).get(name, {})
    own = {key: entry[key] for key in built.fingerprint.settings if key in entry}
    prefix = f"{group}.{name}"
    recorded = flat(own, f"{prefix}.")
    return {key: value for key, value in flattened(own, prefix).items() if key not in recorded}
