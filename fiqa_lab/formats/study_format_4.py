"""Converts a study's ``study.json`` from format 4 (release 0.3.0) to format 5.

A study is one run of ``eval``. Its parts are scorers (face quality methods), recognisers (face
recognition networks) and aligners (which crop the faces). Format 4 described them all in one flat
dictionary of settings, in which the hash of a file stands beside its path::

    scorer.mine.rate: 0.1
    scorer.mine.weights: runs/mine/model.ckpt
    scorer.mine.weights_sha256: 3fa9...

Here ``scorer.mine`` is the part's prefix, and ``_sha256`` is ``HASH_SUFFIX``.

Format 5 adds two things:

- A *fingerprint* for each part, by which a later run can tell whether the part has changed. It
  holds the part's settings in one dictionary, and the hashes of its files in another.
- A *recipe* for each trained scorer, which says how the scorer was trained. It leaves out the seed,
  so that repeats of one training share a recipe.

This module rebuilds both from the flat settings as far as it can, and marks the fingerprints as
``partial``.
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
#: The keys that do not belong among a fingerprint's settings, as they only name another part or a
#: file.
NOT_IN_FINGERPRINT = ("aligner", "recognizer", "native", "detector", "variant_of", "weights")
#: If one of these settings is ``None``, the part chooses the value itself. Today's fingerprints
#: hold the chosen value. A stored ``None`` would look like a change, so it is dropped.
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
        folder: The study's folder. A checkpoint's relative path is also tried from each folder
            above this one.
        read_recipe: Given the path of a checkpoint, returns the recipe in it, if any.
    """
    about = content["about"]
    settings = about["settings"]
    for key in ("date", "version", "margin", "auc_margin", "arithmetic", "run_id"):
        about.setdefault(key, None)
    about.pop("training_data", None)  # words for a command, which lack the scorers' crops
    # "source" is the hash of the data before the seed chose a subset or damaged any images.
    about["data"]["source"] = None if _seed_drew_the_data(settings) else about["data"]["hash"]

    # Each part gets a fingerprint, and each scorer a recipe if it has one.
    prefixes = {".".join(key.split(".")[:2]) for key in settings if key.startswith(PART_PREFIXES)}
    prefixes |= {f"scorer.{scorer['name']}" for scorer in about["scorers"].values()}
    parts = {prefix: _partial_fingerprint(prefix, settings) for prefix in sorted(prefixes)}
    # A scorer's title is what the tables call it, and its "name" is what the settings call it.
    for title, scorer in about["scorers"].items():
        prefix = f"scorer.{scorer['name']}"
        checkpoint = None
        if scorer["origin"]:  # only then is a recipe sought: see ``_replace_origin``
            checkpoint = find_unchanged_file(folder, f"{prefix}.weights", settings)
        _replace_origin(scorer, prefix, settings, read_recipe(checkpoint) if checkpoint else None)
        run_id = content["trained_by"].get(title)
        parts[prefix] = _with_stand_in_hashes(parts[prefix], prefix, settings, run_id)

    run_settings = {key: settings[key] for key in settings if not key.startswith(PART_PREFIXES)}
    record = RunRecord(
        parts, data=about["data"]["hash"], columns=None, settings=run_settings, partial=True
    )
    about["record"] = record.to_json()


def _seed_drew_the_data(settings: Mapping[str, Any]) -> bool:
    """Returns whether the data depends on the seed, by a random subset or by simulated damage."""
    is_seeded = any(key.startswith(("degradation.", "dataset.seed")) for key in settings)
    return is_seeded or bool(settings.get("dataset.max_images"))


def _partial_fingerprint(prefix: str, study_settings: Mapping[str, Any]) -> Fingerprint:
    """Returns the fingerprint of the part with this prefix, as far as the settings give it."""
    kind, name = prefix.split(".")
    stored = {
        key.removeprefix(f"{prefix}."): value
        for key, value in study_settings.items()
        if key.startswith(f"{prefix}.")
    }
    name = stored.get("variant_of", name)  # the part's original name, if the user renamed it
    files = {
        key.removesuffix(HASH_SUFFIX): value
        for key, value in stored.items()
        if key.endswith(HASH_SUFFIX)
    }

    skipped = {*NOT_IN_FINGERPRINT, *files, *(key + HASH_SUFFIX for key in files)}
    # Two built-in scorers have further settings that today's fingerprints hold in another form, or
    # not at all. Kept as they were stored, these would look like differences.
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

    # Today, the key OWN_CODE holds the hash of a plug-in's code. In format 4, that hash covered its
    # data files too. The two cannot be compared, so the old hash moves to a key of its own.
    if OWN_CODE in files:
        files["code and data"] = files.pop(OWN_CODE)
    return Fingerprint(kind, name, settings, files, partial=True)


def _with_stand_in_hashes(
    fingerprint: Fingerprint, prefix: str, settings: Mapping[str, Any], run_id: str | None
) -> Fingerprint:
    """Returns a scorer's fingerprint with a substitute for each hash that was not stored.

    Studies from before format 4 pass through this module too, and they have no hashes. Their files
    must still be told apart. So a checkpoint is identified by ``run_id``, the MLflow run that
    trained it, and any other file by its path.
    """
    files = dict(fingerprint.files)
    for key in ("weights", "path"):
        path = settings.get(f"{prefix}.{key}")
        if path:
            files.setdefault(key, run_id or path)
    # Those early studies kept their settings in config.yaml. If it is gone, no path is known.
    if run_id and not settings:
        files["weights"] = run_id
    return replace(fingerprint, files=files)


def find_unchanged_file(folder: Path, key: str, settings: Mapping[str, Any]) -> Path | None:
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
    """Replaces the key ``origin`` in a scorer's description by ``templates`` and ``recipe``.

    In format 4, scorers with the same ``origin`` were repeats of one training with different seeds.
    The value of ``origin`` was one of two things, which format 5 keeps apart:

    - A path with a placeholder, such as ``runs/${seed}/model.ckpt``. This goes into ``templates``,
      under the name of the setting that held it.
    - A hash of the training's settings. This becomes a recipe whose training data is unknown.

    Args:
        recipe: The recipe from the checkpoint itself, if that was found. It is preferred to the
            hash.
    """
    origin = scorer.pop("origin")
    is_template = origin is not None and "${" in origin
    if origin and not is_template and not recipe:
        recipe = Recipe(record=None, summary=origin, data=None)
    # Format 4 did not record which setting held the path with the placeholder. We assume that it is
    # the last of the settings that the user changed and that name a file (and so have a hash).
    file_settings = [key for key in scorer["changed"] if f"{prefix}.{key}{HASH_SUFFIX}" in settings]
    scorer["templates"] = {file_settings[-1]: origin} if is_template else {}
    scorer["recipe"] = recipe.to_json() if recipe else None
