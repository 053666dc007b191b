"""What a training records of what made it, and whether a folder holds that very model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder import records
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config.options import HARDWARE
from fiqa_lab.core.provenance.differences import values_of, with_cause
from fiqa_lab.core.provenance.fingerprint import Fingerprint, digest
from fiqa_lab.core.provenance.run_record import Recipe, RunRecord
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.formats import training as training_format
from fiqa_lab.formats.training import TrainingRun
from fiqa_lab.models.shared.method import Method
from fiqa_lab.store import checkpoint
from fiqa_lab.store.layouts import History


def describe_training(
    builder: Builder, dataset: Dataset, method: Method
) -> tuple[TrainingRun, Recipe]:
    """The training's record, and its recipe, which is the same for every seed."""
    cfg = builder.cfg
    data = records.hash_data(cfg, dataset)
    recognizers = [builder.built(recognizer) for recognizer in method.recognizers]
    teachers = [builder.built(teacher.scorer) for teacher in method.teachers]
    aligner = builder.built(method.aligner)
    their_crops = [builder.built(teacher.aligner) for teacher in method.teachers]
    parts = records.with_what_they_read([*recognizers, aligner, *teachers, *their_crops])
    fingerprints = records.own_fingerprints(parts)
    fingerprints["model"] = method.fingerprint
    record = RunRecord(fingerprints, data.content, data.columns, _settings(cfg, method))
    run = TrainingRun(
        record=record,
        config=config.to_builtin(cfg),
        defaults=method.defaults,
        recognizers=recognizers,
        aligner=aligner,
        teachers=teachers,
        images=data.images,
        people=dataset.people(),
    )

    unseeded = {
        key: _without_seed(fingerprints[key], "weights", built.part.history)
        for key, built in parts.items()
        if built.fingerprint.kind != "aligner"
    }
    unseeded["model"] = _without_seed(method.fingerprint, "start", method.start_history)
    settings = {
        key: value
        for key, value in record.settings.items()
        if key not in ("seed", "dataset.seed", "dataset.title")
    }
    recipe = RunRecord(fingerprints | unseeded, data.source, data.columns, settings)
    return run, Recipe(recipe, training_format.recipe_summary(run), _data_of_recipe(data))


def _data_of_recipe(data: records.DataHashes) -> str | None:
    """Comparable with the hash in any checkpoint, which is of the data as the seed drew it."""
    return data.content if data.source == data.content else None


def _settings(cfg: DictConfig, method: Method) -> dict[str, Any]:
    """The run's own settings, and which crops and recognisers each part was given."""
    settings = records.run_settings(cfg)
    for key, value in config.to_builtin(cfg.trainer).items():
        if key not in HARDWARE:
            settings[f"trainer.{key}"] = value
    settings["recognizers"] = [recognizer.name for recognizer in method.recognizers]
    settings["scorers"] = [teacher.scorer.name for teacher in method.teachers]
    settings["model.crops"] = records.crop_settings(method.aligner)
    for teacher in method.teachers:
        prefix, probe = f"scorer.{teacher.scorer.name}", teacher.scorer.recognizer
        settings[f"{prefix}.crops"] = records.crop_settings(teacher.aligner)
        if probe not in (None, method.recognizers[0]):
            settings[f"{prefix}.recognizer"] = probe.name
    return settings


def _without_seed(part: Fingerprint, file: str, history: History) -> Fingerprint:
    """Less its own seed. A ``file`` that was trained here is then known by its recipe."""
    part = part.without("seed")
    if history.recipe:
        return replace(
            part, files={**part.files, file: digest(history.recipe.record or history.recipe)}
        )
    return part


def readable_settings(builder: Builder, run: TrainingRun) -> dict[str, Any]:
    """The training's settings by override, but for the model's own."""
    keys = [key for key in run.record.parts if key != "model"]
    keys.append(f"aligner.{run.aligner.part.name}")
    entries = {key: builder.entry(*key.split(".")) for key in keys}
    settings = records.readable_settings(builder.cfg, run.record, entries)
    return {key: value for key, value in settings.items() if not key.startswith("model.")}


def holds_model(out: Path, now: TrainingRun, overwrite: bool) -> bool:
    """Whether ``out`` holds this very model.

    Raises:
        UserError: If it holds another model, unless that may be overwritten.
    """
    if not (path := out / "model.ckpt").exists():
        return False
    content = checkpoint.read(path)
    if not checkpoint.is_ours(content):
        return False  # and the output refuses to replace it
    changed = training_format.finished_differences(content, out, now)
    if changed and not overwrite:
        raise records.outdated(
            f"{out} holds a model made with {with_cause(changed)}.{values_of(changed)}"
        )
    return not changed
