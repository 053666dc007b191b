"""Tells whether a training run on disk, finished or killed, is the same as the one about to start.

If it is, ``train`` reuses or resumes it. The model being trained rates the quality of faces. It may
learn from recognisers (face recognition networks) and from teachers (other quality methods), which
supply its training labels. An aligner crops the faces. All of these are called parts.

What can be compared depends on the release that stored the training. A killed training leaves the
file ``unfinished/run.json``, in one of three formats:

- Format 3 (release 0.4.0) holds the run's *record*: the settings, and the hashes of the files and
  data, that determine its result.
- Format 2 (0.3.0) holds its config and four hashes: of the images, of who is in each image, of the
  other parts' weights, and of the model's own files.
- Format 1 (0.2.0 and earlier) holds only its config. To tell whether the data is the same, the
  training labels that it saved are compared with today's.

A finished model of 0.4.0 holds the record too. A finished model of 0.3.0 holds a single hash of
everything, and an earlier one holds too little to tell. Old files are never converted. Instead,
this module works out the settings and hashes that the old release would have stored for the
training that is about to run (``now``), and compares those. So the way in which it works them out
must never change.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from fiqa_lab.core.provenance.differences import (
    CODE,
    DATA,
    OTHER_DATA,
    WEIGHTS,
    Difference,
    flatten_settings,
    setting_differences,
)
from fiqa_lab.core.provenance.fingerprint import OWN_CODE, BuiltPart, stable_hash
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.errors import UserError
from fiqa_lab.formats import released
from fiqa_lab.formats.detector_settings import (
    added_settings,
    is_added_key,
    with_todays_added_settings,
)

#: The format of ``run.json``.
FORMAT = 3
#: The format of ``labels.json``, which describes the training labels that a run computed.
LABELS_FORMAT = 1
#: The trainer's settings that 0.3.0 left out of its hashes.
HARDWARE_SETTINGS = ("accelerator", "devices", "num_nodes", "strategy")
#: Each hash of format 2 also covers the version number of fiqa_lab's cache of results. The file
#: does not say what that number was, and it may be either of these.
CACHE_VERSIONS = (released.CACHE_VERSION, 3)
#: How far a recomputed label may lie from the saved one.
LABEL_TOLERANCE = 1e-3
#: The hashes of 0.3.0 cover a recogniser, so they cannot be worked out for a model that loads none.
UNUSED_RECOGNIZER = Difference(
    "release 0.3.0 recorded a recogniser, which is not used now", WEIGHTS
)
#: Since 0.3.0, these two classes give other views, labels and outputs, even with the same settings.
CHANGED_CLASSES = ("fiqa_lab.models.swift.Swift", "fiqa_lab.models.swift_labels.SwiftLabeller")
CHANGED_RECIPE = Difference("Swift was trained in another way up to release 0.3.0", CODE)


@dataclass(frozen=True)
class TrainingRun:
    """The training that is about to run, with all that is needed to compare it with a stored one.

    Attributes:
        record: All that decides its result. A training of 0.4.0 is compared with this alone, and
            the other fields serve only for older ones.
        config: Its whole config, with references such as ``${seed}`` replaced by their values.
        defaults: The default of each of the model's settings, as its classes define them.
        recognizers: The recognisers that it learns from, the main one first. There may be none.
        aligner: What finds and crops its faces.
        teachers: The scorers that it learns from.
        images: The hash of each image, which also covers any damage added to it on purpose.
        people: ``[images]``: each image's person, as a number.
    """

    record: RunRecord
    config: Mapping[str, Any]
    defaults: Mapping[str, Any]
    recognizers: list[BuiltPart]
    aligner: BuiltPart
    teachers: list[BuiltPart]
    images: Sequence[bytes]
    people: np.ndarray


@dataclass(frozen=True)
class KilledRun:
    """A training that did not finish, compared with the one about to run.

    Attributes:
        run_id: The id of its MLflow run.
        store: The MLflow store that holds that run.
        differences: What has changed since it began. It may be resumed only if nothing has.
        labels: For format 1 only, the path of the training labels that the killed run saved.
    """

    run_id: str
    store: str
    differences: list[Difference]
    labels: Path | None = None

    def require_same_data(self, labels: pd.DataFrame | None) -> None:
        """Checks that a killed run of format 1 was training on today's data.

        Format 1 has no hash of its data. But the same data gives the same training labels, so
        today's ``labels`` are compared with the saved ones. Later formats always pass, as
        ``differences`` covers their data.

        Raises:
            UserError: If these labels differ from the saved ones, or either is missing.
        """
        if self.labels and not _are_saved_labels(labels, self.labels):
            raise UserError(
                f"Nothing shows that the run in {self.labels.parent} saw these images and no "
                "others.\nFinish it with fiqa_lab 0.2.0, or delete its folder 'unfinished' to "
                "start afresh."
            )


def run_file_text(run_id: str, store: str, record: RunRecord) -> str:
    """Returns the text of ``run.json`` for a training logged to this MLflow run and store."""
    state = {"format": FORMAT, "run_id": run_id, "store": store, "record": record.to_json()}
    return json.dumps(state)


def is_run_file(path: Path) -> bool:
    """Returns whether a JSON file has the keys of a ``run.json`` of any format."""
    keys = json.loads(path.read_bytes()).keys()
    return {"run_id", "store"} <= keys and ("record" in keys or "config" in keys)


def load_killed(path: Path, now: TrainingRun) -> KilledRun:
    """Reads a ``run.json`` of any format, and compares its training with the one about to run.

    Raises:
        UserError: If the file is from a newer release.
    """
    state = json.loads(path.read_bytes())
    version = state.get("format", 1)
    if version > FORMAT:
        raise UserError(f"{path.parent} was written by a newer fiqa_lab. Upgrade to resume it.")
    labels = None
    if version == FORMAT:
        differences = _record_differences(state["record"], now)
    else:
        differences = _changed_recipe(state["config"]) or _changed_settings(state["config"], now)
        if version == 1:
            labels = path.parents[1] / "labels.csv"
        elif not differences:  # otherwise the hashes differ anyway, and would add nothing
            differences = _changed_contents(state["contents"], now)
    return KilledRun(state["run_id"], state["store"], differences, labels)


def finished_differences(
    checkpoint: Mapping[str, Any], folder: Path, now: TrainingRun
) -> list[Difference]:
    """Returns how the training about to run differs from a finished one: empty if it does not.

    Args:
        checkpoint: The content of the finished model's checkpoint, in the current format.
        folder: The finished training's folder.
    """
    if checkpoint["record"]:
        return _record_differences(checkpoint["record"], now)
    if "key" not in checkpoint["provenance"]:  # before 0.3.0
        # The user reads: "other data or weights (a release that did not record them)".
        return [Difference("a release that did not record them", WEIGHTS)]
    return _differences_from_0_3_0(checkpoint["provenance"], folder / "config.yaml", now)


def _record_differences(stored: Mapping[str, Any], now: TrainingRun) -> list[Difference]:
    """Returns how the training about to run differs from a stored record, given as JSON.

    If the model has gained a setting since then, the stored training had that setting's default.
    So the default in a model's constructor must be the value that gives the old behaviour.
    """
    record = with_todays_added_settings(RunRecord.from_json(stored), now.record)
    if not now.recognizers:  # An older record names one even for a model that uses none.
        parts = {key: part for key, part in record.parts.items() if part.kind != "recognizer"}
        record = replace(record, parts=parts, settings={**record.settings, "recognizers": []})
    model = record.parts["model"]
    todays_settings = now.record.parts["model"].settings
    defaults = {key: value for key, value in now.defaults.items() if key in todays_settings}
    model = replace(model, settings=defaults | dict(model.settings))
    return replace(record, parts={**record.parts, "model": model}).differences(now.record)


def _differences_from_0_3_0(
    provenance: Mapping[str, Any], config_file: Path, now: TrainingRun
) -> list[Difference]:
    """Returns what has changed since release 0.3.0 trained a model, as exactly as can be told.

    ``provenance`` is the checkpoint's description of its training. Its ``key`` is one hash of the
    settings, the files and the data, which tells whether anything changed, but not what. So the
    settings and the data, which were also stored separately, are compared first. If only the key
    differs, the cause is narrowed down as far as possible.
    """
    has_config = config_file.exists()
    config = yaml.safe_load(config_file.read_bytes()) if has_config else now.config
    changes = _changed_recipe(config) or _changed_settings(config, now)
    if changes:
        return changes
    if provenance["dataset_hash"] != now.record.data:
        return [OTHER_DATA]
    if not now.recognizers:
        return [UNUSED_RECOGNIZER]
    key = released.versioned_hash(_hashed_settings(config), _content_hashes(now), now.record.data)
    if provenance["key"] == key:
        return []
    if provenance["recognizer_sha256"] != now.recognizers[0].fingerprint.files.get("weights"):
        return [Difference(f"the file of recognizer.{provenance['recognizer']}.weights", WEIGHTS)]
    if not has_config:  # so a changed setting cannot be told from a changed file
        return [Difference("its config.yaml is gone, and would tell which", WEIGHTS)]
    return [_changed_file_or_code(now, list(now.record.parts))]


def recipe_summary(now: TrainingRun) -> str:
    """Returns 0.3.0's hash of how a model is trained, which leaves out the seeds and the data.

    Models with the same hash count as repeats of one experiment, whose results may be averaged. New
    checkpoints store it too, so that they can be matched with those of 0.3.0.
    """
    settings = {
        key: value
        for key, value in (_hashed_settings(now.config) | _moved_cut(now)).items()
        if key.rpartition(".")[2] != "seed"
    }
    recognizers = [released.part_description(recognizer) for recognizer in now.recognizers]
    return stable_hash(
        settings, recognizers, released.plug_in_hashes(now.record.parts["model"].files)
    )


def _model_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the model's settings as 0.3.0 merged them.

    There are three layers, of which a later one overrides an earlier one:

    1. The chosen preset, which is a named set of values under ``model.presets``.
    2. The values under ``fine_tuning``, but only if the model learns from human ratings
       (``opinions``).
    3. The settings directly under ``model``.
    """
    explicit = {
        key: value for key, value in config["model"].items() if key not in ("name", "about", "kind")
    }
    presets = explicit.pop("presets", {config["preset"]: {}})
    settings = presets[config["preset"]] | explicit
    # ``fine_tuning`` is a layer and not a setting, so it must not reach the result by either route.
    explicit.pop("fine_tuning", None)
    fine_tuning = settings.pop("fine_tuning", {})
    if settings.get("opinions"):
        return settings | fine_tuning | explicit
    return settings


def _hashed_model_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the model's settings that 0.3.0 hashed.

    They include the model's name and the settings of its labeller, which computes its training
    labels. They leave out:

    - ``_target_`` and ``labeller``, which say what code to import;
    - ``for_teacher``, which only lists the names of the settings that are passed on to the teacher;
    - ``head_lr_sum``, if ``head_lr`` is set. Both set the learning rate of the network's output
      layers, and ``head_lr`` wins.
    """
    settings = _model_settings(config) | {"name": config["model"]["name"]}
    if isinstance(settings.get("labeller"), dict):
        settings |= settings["labeller"]
    if settings.get("head_lr"):
        settings.pop("head_lr_sum", None)
    left_out = ("_target_", "labeller", "for_teacher")
    return {key: value for key, value in settings.items() if key not in left_out}


def _hashed_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns all the settings of a training that 0.3.0 hashed, under dotted keys."""
    trainer = {
        f"trainer.{key}": value
        for key, value in config["trainer"].items()
        if key not in HARDWARE_SETTINGS
    }
    settings = released.recorded_settings({**config, "model": _hashed_model_settings(config)})
    return {key: value for key, value in settings.items() if not is_added_key(key)} | trainer


def _changed_recipe(stored_config: Mapping[str, Any]) -> list[Difference]:
    """Returns a difference if the config names one of ``CHANGED_CLASSES``, and else none."""
    settings = flatten_settings(_model_settings(stored_config))
    classes = [settings.get(key) for key in ("_target_", "labeller", "labeller._target_")]
    return [CHANGED_RECIPE] if any(name in CHANGED_CLASSES for name in classes) else []


def _changed_settings(stored_config: Mapping[str, Any], now: TrainingRun) -> list[Difference]:
    """Returns the settings in which a stored config differs from today's.

    If a config lacks one of the model's settings, the default is assumed. A setting whose value is
    ``None`` is treated as missing.
    """
    configs = (stored_config, now.config)

    def comparable_settings(config: Mapping[str, Any]) -> dict[str, Any]:
        model_with_defaults = {**now.defaults, **_hashed_model_settings(config)}
        settings = _hashed_settings(config) | flatten_settings(model_with_defaults, "model")
        # Now add the settings that 0.3.0 did not hash, although they can change the result.
        if all("labeller" in _model_settings(either) for either in configs):
            settings["model.labeller"] = _model_settings(config)["labeller"]
        if "kind" in now.defaults:
            settings["model.kind"] = config["model"].get("kind", now.defaults["kind"])
        for built in (*now.recognizers, *now.teachers):
            settings |= released.unrecorded_settings(built, config)
        return {key: value for key, value in settings.items() if value is not None}

    # The releases that stored a config never cut a backbone before its pooling.
    todays_settings = comparable_settings(now.config) | _moved_cut(now)
    return setting_differences(comparable_settings(stored_config), todays_settings)


def _moved_cut(now: TrainingRun) -> dict[str, bool]:
    """Returns the setting that says that the backbone is cut before its pooling, if it is."""
    is_moved = now.record.parts["model"].settings.get("before_pooling")
    return {"model.before_pooling": True} if is_moved else {}


def _content_hashes(now: TrainingRun, version: int = released.CACHE_VERSION) -> dict[str, str]:
    """Returns 0.3.0's hashes of the images, the identities, the weights and the model's files.

    ``version`` is the version number of fiqa_lab's cache, which went into every hash.
    """
    main_recognizer, *other_recognizers = map(released.part_description, now.recognizers)
    teachers = [released.part_description(teacher) for teacher in now.teachers]
    aligner = released.part_description(now.aligner)
    for setting in added_settings(aligner["class"]):
        aligner.pop(setting, None)
    named_files = released.files_named_in([_model_settings(now.config), now.config.get("scorer")])
    model_code = released.plug_in_hashes(now.record.parts["model"].files)
    contents = {
        "images": [b"".join(now.images).hex()],
        "identities": [now.people.tolist()],
        "weights": [main_recognizer, aligner, teachers + other_recognizers],
        "model's files": [[sha256(path) for path in named_files], model_code],
    }
    return {
        name: released.versioned_hash(*values, version=version) for name, values in contents.items()
    }


def _changed_contents(stored_hashes: Mapping[str, str], now: TrainingRun) -> list[Difference]:
    """Returns a difference for each of format 2's four hashes that is not the same today.

    The file does not say which version of the cache went into its hashes, so both are tried.
    """
    if not now.recognizers:
        return [UNUSED_RECOGNIZER]
    candidates = [_content_hashes(now, version) for version in CACHE_VERSIONS]
    other_parts = [key for key in now.record.parts if key != "model"]
    difference_of = {
        "images": Difference(
            "the images", DATA, explanation="Images were added, removed or edited."
        ),
        "identities": Difference(
            "the identities", DATA, explanation="The labels that say who is in each image changed."
        ),
        "weights": _changed_file_or_code(now, other_parts),
        "model's files": _changed_file_or_code(now, ["model"]),
    }
    return [
        difference_of[name]
        for name, stored in stored_hashes.items()
        if all(stored != hashes[name] for hashes in candidates)
    ]


def _changed_file_or_code(now: TrainingRun, parts: list[str]) -> Difference:
    """Returns the difference to report when a hash over several parts' files and code has changed.

    The hash cannot tell what changed. Code is hashed only for a plug-in (a user's own class), so
    any plug-ins among ``parts`` are named as suspects. Otherwise it must be a file.
    """
    plug_ins = [key for key in parts if OWN_CODE in now.record.parts[key].files]
    if plug_ins:
        return Difference(f"the code of {' or '.join(plug_ins)}, or a file that is read", CODE)
    return Difference("a file that is read, such as weights", WEIGHTS)


def _are_saved_labels(labels: pd.DataFrame | None, path: Path) -> bool:
    """Returns whether the CSV file holds the same images, with the same labels up to rounding."""
    if labels is None or not path.exists():
        return False
    saved = pd.read_csv(path, dtype={"image": str})
    if list(saved["image"]) != list(labels["image"]):
        return False
    return np.allclose(saved["label"], labels["label"], atol=LABEL_TOLERANCE, equal_nan=True)
