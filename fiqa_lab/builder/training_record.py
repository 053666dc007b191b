"""Records everything that decides a trained model, so that two trainings can be compared.

A training's record holds a hash of its data, its settings, and the fingerprint of each part that it
uses: the model, its recognisers (face recognition networks), its teachers (other quality methods)
and their face detectors. A fingerprint is the settings and files that decide a part's results.
Trainings with equal records give the same model, so a finished one can be reused, and a killed one
resumed.

A training's recipe is its record without any seed. Models with the same recipe are repeats of one
experiment.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder import records
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config.options import HARDWARE
from fiqa_lab.core.provenance.differences import cause_and_names, changed_value_lines
from fiqa_lab.core.provenance.fingerprint import BuiltPart, Fingerprint, stable_hash
from fiqa_lab.core.provenance.run_record import Recipe, RunRecord
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.formats import training as training_format
from fiqa_lab.formats.training import TrainingRun
from fiqa_lab.models.shared.method import Method
from fiqa_lab.store import checkpoint
from fiqa_lab.store.layouts import TrainingHistory

#: Trainings that differ only in these settings have the same recipe.
SETTINGS_OUTSIDE_RECIPE = ("seed", "dataset.seed", "dataset.title")


def describe_training(
    builder: Builder, dataset: Dataset, method: Method
) -> tuple[TrainingRun, Recipe]:
    """Returns a description of the training that holds its record, and the training's recipe.

    It reads every image of the data set, in order to hash it.
    """
    cfg = builder.cfg
    hashes = records.hash_data(cfg, dataset)
    recognizers = [builder.built_part(recognizer) for recognizer in method.recognizers]
    teachers = [builder.built_part(teacher.scorer) for teacher in method.teachers]
    aligner = builder.built_part(method.aligner)
    teacher_aligners = [builder.built_part(teacher.aligner) for teacher in method.teachers]
    parts = records.parts_for_record([*recognizers, aligner, *teachers, *teacher_aligners])
    fingerprints = records.fingerprints_for_record(parts)
    fingerprints["model"] = method.fingerprint
    run = TrainingRun(
        record=RunRecord(fingerprints, hashes.content, hashes.columns, _run_settings(cfg, method)),
        config=config.to_builtin(cfg),
        defaults=method.defaults,
        recognizers=recognizers,
        aligner=aligner,
        teachers=teachers,
        images=hashes.images,
        people=dataset.person_numbers(),
    )
    return run, _recipe(run, parts, method, hashes)


def _run_settings(cfg: DictConfig, method: Method) -> dict[str, Any]:
    """Returns the settings that decide the model but belong to no one part, by their dotted keys.

    They include which crops each part was given, and which recogniser each teacher read.
    """
    settings = records.run_settings(cfg)
    for key, value in config.to_builtin(cfg.trainer).items():
        if key not in HARDWARE:
            settings[f"trainer.{key}"] = value
    settings["recognizers"] = [recognizer.name for recognizer in method.recognizers]
    settings["scorers"] = [teacher.scorer.name for teacher in method.teachers]
    settings["model.crops"] = records.crop_settings(method.aligner)
    for teacher in method.teachers:
        prefix = f"scorer.{teacher.scorer.name}"
        settings[f"{prefix}.crops"] = records.crop_settings(teacher.aligner)
        recognizer = teacher.scorer.recognizer
        if recognizer not in (None, method.recognizers[0]):
            settings[f"{prefix}.recognizer"] = recognizer.name
    return settings


def _recipe(
    run: TrainingRun, parts: Mapping[str, BuiltPart], method: Method, hashes: records.DataHashes
) -> Recipe:
    """Returns the training's record with every seed taken out.

    Args:
        run: The training.
        parts: Its recognisers, teachers and detectors, under the keys that its record uses.
        method: The method that it trains.
        hashes: The hashes of its data. ``source`` is of the data before a seed drew from it.
    """
    fingerprints = dict(run.record.parts)
    for key, built in parts.items():
        if built.fingerprint.kind != "aligner":
            fingerprints[key] = _without_seed(fingerprints[key], "weights", built.part.history)
    fingerprints["model"] = _without_seed(method.fingerprint, "start", method.start_history)
    settings = {
        key: value
        for key, value in run.record.settings.items()
        if key not in SETTINGS_OUTSIDE_RECIPE
    }
    record = RunRecord(fingerprints, hashes.source, hashes.columns, settings)

    # A checkpoint without a record has only a hash of the data as its seed drew it. That can be
    # compared with this recipe's data only if the seed drew nothing.
    comparable_hash = hashes.content if hashes.source == hashes.content else None
    return Recipe(record, training_format.recipe_summary(run), comparable_hash)


def _without_seed(
    fingerprint: Fingerprint, file_setting: str, history: TrainingHistory
) -> Fingerprint:
    """Returns a part's fingerprint without its own seed, and without the seed of its weights.

    Weights that fiqa_lab trained differ from seed to seed, so the hash of their file is replaced
    by a hash of their recipe.

    Args:
        fingerprint: The part's fingerprint.
        file_setting: The setting that names the part's file of weights.
        history: How those weights were trained. It is empty for a published file.
    """
    fingerprint = fingerprint.without("seed")
    if not history.recipe:
        return fingerprint
    recipe_hash = stable_hash(history.recipe.record or history.recipe)
    return replace(fingerprint, files={**fingerprint.files, file_setting: recipe_hash})


def settings_to_log(builder: Builder, run: TrainingRun) -> dict[str, Any]:
    """Returns the training's settings for people to read, by their keys on the command line.

    The model's own settings are left out, since ``Method.settings`` has them.
    """
    keys = [key for key in run.record.parts if key != "model"]
    keys.append(f"aligner.{run.aligner.part.name}")
    entries = {key: builder.entry(*key.split(".")) for key in keys}
    settings = records.readable_settings(builder.cfg, run.record, entries)
    return {key: value for key, value in settings.items() if not key.startswith("model.")}


def holds_same_model(out: Path, run: TrainingRun, overwrite: bool) -> bool:
    """Returns whether the folder ``out`` already holds the finished model that ``run`` would make.

    Raises:
        UserError: If it holds a model that was made differently, unless ``overwrite`` is set.
    """
    path = out / "model.ckpt"
    if not path.exists():
        return False
    saved = checkpoint.read(path)
    if not checkpoint.is_ours(saved):
        return False  # the code that writes the output will refuse to replace someone else's file
    differences = training_format.finished_differences(saved, out, run)
    if differences and not overwrite:
        raise records.outdated_result_error(
            f"{out} holds a model made with {cause_and_names(differences)}."
            f"{changed_value_lines(differences)}"
        )
    return not differences
