"""Converts the description of a study from format 4 (release 0.3.0) to format 5 (0.4.0).

Format 4 described a study (one run of ``eval``) by one flat dictionary of settings. A part, which
is a scorer, recogniser or aligner, has keys such as ``scorer.NAME.weights`` in it, and a file's
hash stands under its setting's key followed by ``HASH_SUFFIX``.

Format 5 has a fingerprint for each part, which keeps its settings apart from its files' hashes, and
a recipe for each trained scorer, which says how it was trained apart from the seed. This module
rebuilds those as far as the settings allow, and marks the fingerprints as ``partial``.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fiqa_lab.core.provenance.fingerprint import HASH_SUFFIX, OWN_CODE, Fingerprint
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.core.provenance.run_record import Recipe, RunRecord

#: A function that returns the recipe in a checkpoint's file, if the file has one.
RecipeReader = Callable[[Path], Recipe | None]

PART_PREFIXES = ("aligner.", "recognizer.", "scorer.")
#: A part's stored keys that say where it is used or found, and not what it does.
NOT_IN_FINGERPRINT = ("aligner", "recognizer", "native", "detector", "variant_of", "weights")
#: The settings that a part works out for itself, so that a stored ``None`` does not give the value.
SELF_RESOLVED_SETTINGS = {
    "recognizer.onnx.size",
    "recognizer.onnx.order",
    "recognizer.onnx.mean",
    "recognizer.onnx.std",
    "scorer.prefiqs.share",
}


def upgrade_from_format_4(content: dict[str, Any], folder: Path, read_recipe: RecipeReader) -> None:
    """Adds the fields of format 5 to a parsed ``study.json``, in place.

    Args:
        folder: The study's folder, above which its scorers' checkpoints are looked for.
    """
    about = content["about"]
    settings = about["settings"]
    for key in ("date", "version", "margin", "auc_margin", "arithmetic", "run_id"):
        about.setdefault(key, None)
    about.setdefault("training_data", "")
    # "source" is the hash of the data before a seed drew a subset or simulated faults.
    about["data"]["source"] = None if _seed_drew_the_data(settings) else about["data"]["hash"]

    prefixes = {".".join(key.split(".")[:2]) for key in settings if key.startswith(PART_PREFIXES)}
    prefixes |= {f"scorer.{scorer['name']}" for scorer in about["scorers"].values()}
    parts = {prefix: _partial_fingerprint(prefix, settings) for prefix in sorted(prefixes)}
    for title, scorer in about["scorers"].items():
        prefix = f"scorer.{scorer['name']}"
        checkpoint = None
        if scorer["origin"]:
            checkpoint = _find_unchanged_file(folder, f"{prefix}.weights", settings)
        _replace_origin(scorer, prefix, settings, read_recipe(checkpoint) if checkpoint else None)
        run_id = content["trained_by"].get(title)
        parts[prefix] = _with_stand_in_hashes(parts[prefix], prefix, settings, run_id)

    run_settings = {key: settings[key] for key in settings if not key.startswith(PART_PREFIXES)}
    record = RunRecord(parts, about["data"]["hash"], None, run_settings, partial=True)
    about["record"] = record.to_json()


def _seed_drew_the_data(settings: Mapping[str, Any]) -> bool:
    """Returns whether the seed chose the study's images, or its simulated faults."""
    is_seeded = any(key.startswith(("degradation.", "dataset.seed")) for key in settings)
    return is_seeded or bool(settings.get("dataset.max_images"))


def _partial_fingerprint(prefix: str, study_settings: Mapping[str, Any]) -> Fingerprint:
    """Returns the fingerprint of the part ``KIND.NAME``, as far as the study's settings give it."""
    kind, name = prefix.split(".")
    stored = {
        key.removeprefix(f"{prefix}."): value
        for key, value in study_settings.items()
        if key.startswith(f"{prefix}.")
    }
    name = stored.get("variant_of", name)  # the built-in part behind a name of the user's
    files = {
        key.removesuffix(HASH_SUFFIX): value
        for key, value in stored.items()
        if key.endswith(HASH_SUFFIX)
    }

    skipped = {*NOT_IN_FINGERPRINT, *files, *(key + HASH_SUFFIX for key in files)}
    if name == "file":
        skipped.add("path")
    if name == "components":
        skipped |= {"mesh", "segmenter", "only"}
        skipped |= {key for key in stored if key.startswith("sources.")}
    settings = {}
    for key, value in stored.items():
        is_unresolved = value is None and f"{kind}.{name}.{key}" in SELF_RESOLVED_SETTINGS
        if key not in skipped and not is_unresolved:
            settings[key] = value

    # One hash stood for both the code and the data files. It is renamed, because it cannot be
    # compared with today's hash of either.
    if OWN_CODE in files:
        files["code and data"] = files.pop(OWN_CODE)
    return Fingerprint(kind, name, settings, files, partial=True)


def _with_stand_in_hashes(
    fingerprint: Fingerprint, prefix: str, settings: Mapping[str, Any], run_id: str | None
) -> Fingerprint:
    """Returns a scorer's fingerprint with a stand-in for each file whose hash was not stored.

    Studies before format 4 have no hashes. A checkpoint is then known by ``run_id``, the MLflow run
    that trained it, and any other file by its path.
    """
    files = dict(fingerprint.files)
    for key in ("weights", "path"):
        path = settings.get(f"{prefix}.{key}")
        if path:
            files.setdefault(key, run_id or path)
    if run_id and not settings:  # the study's config.yaml is gone
        files["weights"] = run_id
    return replace(fingerprint, files=files)


def _find_unchanged_file(folder: Path, key: str, settings: Mapping[str, Any]) -> Path | None:
    """Returns the file that the setting ``key`` named, if it still exists with the stored hash.

    A relative path is tried from the current folder, and from each folder above ``folder``.
    """
    for start in (Path(), *folder.resolve().parents):
        path = start / (settings.get(key) or "")
        if path.is_file() and sha256(path) == settings.get(key + HASH_SUFFIX):
            return path
    return None


def _replace_origin(
    scorer: dict[str, Any], prefix: str, settings: Mapping[str, Any], recipe: Recipe | None
) -> None:
    """Replaces ``origin`` in a scorer's entry by format 5's ``templates`` and ``recipe``.

    ``origin`` told which files are seeds of one training. It is either a path with a placeholder
    such as ``${seed}``, or a hash of the training's settings, which does not cover its data.

    Args:
        recipe: The recipe from the checkpoint itself, if that was found. It says more than either.
    """
    origin = scorer.pop("origin")
    is_template = origin is not None and "${" in origin
    if origin and not is_template and not recipe:
        recipe = Recipe(record=None, summary=origin, data=None)
    file_settings = [key for key in scorer["changed"] if f"{prefix}.{key}{HASH_SUFFIX}" in settings]
    scorer["templates"] = {file_settings[-1]: origin} if is_template else {}
    scorer["recipe"] = recipe.to_json() if recipe else None
