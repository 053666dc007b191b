"""Describes today's parts and settings as fiqa_lab 0.3.0 and earlier would have described them.

A part is a scorer (a face quality method), a recogniser (a face recognition network) or an aligner
(a face detector with a way to crop). Today each part has a fingerprint, which records the settings
and files that decide its results.

The old releases kept no fingerprints, and mostly stored only a hash of their own description of a
run. To tell whether an old result can be reused, today's run is described in the old way, and the
two descriptions or hashes are compared. What these functions return must therefore never change.

The functions take a part as a ``BuiltPart``, and use these fields of it:

- ``part`` and ``fingerprint``: the object itself, and its fingerprint.
- ``given``: its settings in the config. The key ``_target_`` is the import path of its class.
- ``reads``: the part that it depends on, which is a scorer's recogniser or an aligner's detector.

A plug-in is a part whose class is the user's own.
"""

import json
import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fiqa_lab.core.provenance.differences import flatten_settings
from fiqa_lab.core.provenance.fingerprint import (
    FOUND_FILES,
    IMPORTED_CODE,
    OWN_CODE,
    BuiltPart,
    stable_hash,
)
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import redacted

if TYPE_CHECKING:
    from onnx import GraphProto

#: The version of the cache in 0.3.0, which that release put into every hash.
CACHE_VERSION = 4
#: The top-level config keys that the old releases did not record, as they do not change results.
RUNTIME_KEYS = {
    "costs",  # which came later, and changes no result either
    *("out", "overwrite", "reuse", "mlflow", "cache", "cache_features_gb"),
    *("batch_size", "workers", "memory_gb", "trainer", "usual_groups"),
}
#: The config keys that the old releases assumed to be mere documentation. They were never recorded,
#: however deeply they were nested.
DESCRIPTIVE_KEYS = {
    *("about", "kind", "range", "licence", "source", "layouts", "downloads", "usual_fmr"),
}
#: The old import path of the class that runs a user's ONNX file as a recogniser.
ONNX_RECOGNIZER = "fiqa_lab.recognizers.onnx_file.OnnxRecognizer"
#: How many of an ONNX graph's first operators 0.1.0 searched for a built-in scaling of pixels.
OPERATORS_SEARCHED = 8


@cache
def wiring() -> dict[str, dict[str, Any]]:
    """Returns the class and the loading details that each built-in part had in 0.3.0.

    The keys name the parts, as in ``scorer.swift``. Each value is an extract of the part's old YAML
    file. It has ``_target_``, and may have the addresses to download from, and ``layouts``: the
    network architectures that the part's file of weights may hold.
    """
    return json.loads(Path(__file__).with_name("wiring_0.3.0.json").read_bytes())


def versioned_hash(*values: object, version: int = CACHE_VERSION) -> str:
    """Returns the hash that an old release made of these values and of its cache's version."""
    return stable_hash(version, *values)


def recorded_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config's settings that the old releases recorded, under keys such as ``a.b``."""
    return _recorded_branch({key: config[key] for key in config if key not in RUNTIME_KEYS})


def _recorded_branch(branch: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the settings that the old releases recorded of one nested dictionary in a config.

    The keys are joined by dots, after ``prefix``. Passwords are removed from any URLs.
    """
    settings: dict[str, Any] = {}
    for key, value in branch.items():
        names_built_in_class = key == "_target_" and value.startswith("fiqa_lab.")
        if key in DESCRIPTIVE_KEYS or names_built_in_class:
            continue
        if isinstance(value, Mapping):
            settings |= _recorded_branch(value, f"{prefix}{key}.")
        else:
            settings[f"{prefix}{key}"] = redacted(value) if isinstance(value, str) else value
    return settings


def unrecorded_settings(built: BuiltPart, config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the part's settings in ``config`` that the old releases failed to record.

    For example, a plug-in may take an argument called ``kind``, which changes its results. The old
    releases left it out, because ``kind`` is in ``DESCRIPTIVE_KEYS``. For a scorer named ``mine``,
    this function then returns ``{"scorer.mine.kind": VALUE}``.
    """
    part_kind = built.fingerprint.kind
    name = built.part.name
    entry = (config.get(part_kind) or {}).get(name, {})
    settings = {key: entry[key] for key in built.fingerprint.settings if key in entry}
    prefix = f"{part_kind}.{name}"
    recorded = _recorded_branch(settings, f"{prefix}.")
    return {
        key: value
        for key, value in flatten_settings(settings, prefix).items()
        if key not in recorded
    }


def files_named_in(node: object) -> Iterator[Path]:
    """Yields each existing file whose path is a value in a config's node, at any depth."""
    if isinstance(node, Mapping):
        for value in node.values():
            yield from files_named_in(value)
    elif isinstance(node, list):
        for value in node:
            yield from files_named_in(value)
    elif isinstance(node, str) and os.path.isfile(node):
        yield Path(node)


def part_description(built: BuiltPart) -> dict[str, Any]:
    """Returns the dictionary by which the old releases described a part.

    It holds the part's class, its settings as the config gives them, the hashes of its files, and
    the description of any recogniser whose output it uses.
    """
    fingerprint = built.fingerprint
    files = fingerprint.files
    if fingerprint.kind == "aligner" and built.reads:
        # An aligner's description was that of its detector, plus the settings of the crop.
        # ``box`` enlarges the face's box, and ``square`` makes it square. ``fault`` was a
        # deliberate misalignment.
        settings = fingerprint.settings
        crop = {"box": settings["box"], "square": settings["square"], "fault": None}
        return part_description(built.reads) | crop

    description = dict(built.given)
    # Keys such as ``_target_`` may have changed since 0.3.0, so put their old values back. A value
    # that the user overrode must stay. The fingerprint has these keys only if they were overridden.
    old_wiring = wiring().get(f"{fingerprint.kind}.{fingerprint.name}", {})
    if old_wiring and "layouts" not in fingerprint.settings:
        description.pop("layouts", None)  # A part may have had none in 0.3.0.
    for key, value in old_wiring.items():
        if key not in fingerprint.settings:
            description[key] = value
    description["class"] = description.pop("_target_")
    if OWN_CODE in files:  # only a plug-in's source code is hashed
        description |= plug_in_hashes(files)
        description["files"] = [sha256(path) for path in files_named_in(built.given)]
    if "weights" in files:
        description["weights"] = files["weights"]
    if FOUND_FILES in files:  # files that no setting names, such as an ONNX graph's external data
        description[FOUND_FILES] = files[FOUND_FILES].split()
    if built.reads:
        description["recognizer"] = part_description(built.reads)
    if description["class"] == ONNX_RECOGNIZER:
        description |= _inferred_onnx_settings(built)
    return description


def plug_in_hashes(files: Mapping[str, str]) -> dict[str, Any]:
    """Returns the hashes of a plug-in's module and imports, from its fingerprint's ``files``."""
    hashes: dict[str, Any] = {}
    if OWN_CODE in files:
        hashes[OWN_CODE] = files[OWN_CODE]
    if IMPORTED_CODE in files:
        hashes[IMPORTED_CODE] = files[IMPORTED_CODE].split()
    return hashes


def _inferred_onnx_settings(built: BuiltPart) -> dict[str, Any]:
    """Returns the settings that an ONNX recogniser works out for itself, as 0.3.0 recorded them.

    - ``embedding`` is the name of the graph's output that holds the face's vector. It was recorded
      if the graph has several outputs, or the user named one.
    - ``order`` (RGB or BGR), ``mean`` and ``std`` say how the input's pixels are prepared. The
      recogniser finds them by trying candidates, unless the user gives ``mean`` and ``std``. They
      were recorded only if they differ from what release 0.1.0 would have used.
    """
    import onnx  # imported here, as the minimal installation lacks it

    graph = onnx.load(built.part.path, load_external_data=False).graph
    inferred: dict[str, Any] = {}
    if len(graph.output) > 1 or built.given.get("output"):
        # The recogniser's own copy of the graph has been cut down to that one output.
        inferred["embedding"] = built.part.model.graph.output[0].name
    given = {name: built.given.get(name) for name in ("order", "mean", "std")}
    if given["mean"] is None or given["std"] is None:
        stated = {name: value for name, value in given.items() if value is not None}
        in_use = {name: built.part.preprocess.settings[name] for name in given}
        used_by_first_release = _guessed_scaling(graph) | stated
        if in_use != used_by_first_release:
            inferred |= in_use
    return inferred


def _guessed_scaling(graph: "GraphProto") -> dict[str, Any]:
    """Returns the channel order and scaling of pixels that 0.1.0 guessed for an ONNX graph.

    A graph that begins by subtracting and multiplying was taken to normalise its own input, and so
    was given pixels from 0 to 255. Any other graph was given pixels scaled to between -1 and 1.
    """
    early_operators = {node.op_type for node in graph.node[:OPERATORS_SEARCHED]}
    first_operator = next(node.op_type for node in graph.node if node.op_type != "Constant")
    subtracts_and_scales = "Sub" in early_operators and bool(early_operators & {"Mul", "Div"})
    if first_operator != "Conv" and subtracts_and_scales:
        return {"order": "rgb", "mean": 0.0, "std": 1.0}
    return {"order": "rgb", "mean": 127.5, "std": 127.5}
