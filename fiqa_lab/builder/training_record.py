"""Records everything that decides a trained model, so that two trainings can be compared.

A training uses several parts: the model itself, recognisers (face recognition networks), teachers
(existing quality scorers, whose scores the model learns from) and aligners (face detectors with a
way to crop). A part's *fingerprint* is its own settings and the hashes of its files.

A training's *record* holds a hash of the data, the settings, and each part's fingerprint. Trainings
with equal records count as the same, so a finished one can be reused, and a killed one resumed.

A training's *recipe* is its record without any seed. Two models with the same recipe, trained with
``seed=0`` and ``seed=1``, say, are repeats of one experiment, and their results can be averaged.
Checkpoints from release 0.3.0 have no record, so their recipe consists only of hashes.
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
from fiqa_lab.store.history import TrainingHistory

#: Trainings that differ only in these settings have the same recipe.
SETTINGS_OUTSIDE_RECIPE = ("seed", "dataset.seed", "dataset.title")


def describe_training(
    builder: Builder, dataset: Dataset, method: Method
) -> tuple[TrainingRun, Recipe]:
    """Returns the training's description, which includes its record, and the training's recipe.

    It reads every image of the data set in order to hash it, unless the cache has that hash.
    """
    cfg = builder.cfg
    hashes = records.hash_data(cfg, dataset, builder.datasets_read, remember=cfg.cache)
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
    """Returns the settings that affect the model but are in no part's fingerprint, by dotted key.

    They include the options of Lightning's trainer, apart from the choice of hardware, and how the
    faces were cropped for the model and for each teacher. A teacher may compute its scores with a
    recogniser. If that is not the main one, ``method.recognizers[0]``, its name is included too.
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
        if recognizer and recognizer is not method.recognizers[0]:
            settings[f"{prefix}.recognizer"] = recognizer.name
    return settings


def _recipe(
    run: TrainingRun, parts: Mapping[str, BuiltPart], method: Method, hashes: records.DataHashes
) -> Recipe:
    """Returns the training's record with every seed taken out.

    Args:
        run: The training.
        parts: Its recognisers, teachers and aligners' detectors, by their keys in its record.
        method: The method that it trains.
        hashes: The hashes of its data. ``hashes.content`` is of the data as it was used.
            ``hashes.source`` is of the data before any random step, such as drawing a subset, so it
            does not depend on the seed.
    """
    fingerprints = dict(run.record.parts)
    for key, built in parts.items():
        if built.fingerprint.kind != "aligner":  # fiqa_lab never trains a detector.
            fingerprints[key] = _without_seed(fingerprints[key], "weights", built.part.history)
    # The model's setting ``start`` names the checkpoint that its training starts from.
    fingerprints["model"] = _without_seed(method.fingerprint, "start", method.start_history)
    settings = {
        key: value
        for key, value in run.record.settings.items()
        if key not in SETTINGS_OUTSIDE_RECIPE
    }
    record = RunRecord(fingerprints, hashes.source, hashes.columns, settings)

    # A checkpoint from release 0.3.0 has only a hash of its settings and a hash of its data as
    # used. To be comparable with it, a new recipe carries those two hashes as well. The data's
    # hash is left out if a random step changed the data, since it then depends on the seed.
    comparable_hash = hashes.content if hashes.source == hashes.content else None
    return Recipe(record, training_format.recipe_summary(run), comparable_hash)


def _without_seed(
    fingerprint: Fingerprint, file_setting: str, history: TrainingHistory
) -> Fingerprint:
    """Returns a part's fingerprint, changed so that it does not depend on any seed.

    The part's setting ``seed`` is removed. Its weights may depend on a seed too, if fiqa_lab
    trained them. The hash of their file is then replaced by a hash of their recipe, which is the
    same for every seed.

    Args:
        fingerprint: The part's fingerprint.
        file_setting: The setting that names the part's file of weights.
        history: How those weights were trained. It is empty for a published file.
    """
    fingerprint = fingerprint.without("seed")
    if not history.recipe:
        return fingerprint
    # A recipe from release 0.3.0 holds no record, only hashes. Then the whole recipe is hashed.
    recipe_hash = stable_hash(history.recipe.record or history.recipe)
    return replace(fingerprint, files={**fingerprint.files, file_setting: recipe_hash})


def settings_to_log(builder: Builder, run: TrainingRun) -> dict[str, Any]:
    """Returns the training's settings for people to read, by their keys on the command line.

    The model's own settings are left out, since ``Method.settings`` has them.
    """
    keys = [key for key in run.record.parts if key != "model"]
    # The record lists an aligner under its detector's name, so the aligner's own name is added.
    keys.append(f"aligner.{run.aligner.part.name}")
    # For a key such as ``scorer.norm``, the entry is that part's YAML file with the user's changes.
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
