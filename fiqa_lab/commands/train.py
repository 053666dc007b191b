"""The command ``train``: labels a data set's faces, trains a model on them, and saves it.

The setting ``model=`` chooses a *method*, which is a way to train a face quality network. The
method supplies the *model*, which is the LightningModule that learns. It also supplies any
*labellers*, which compute each face's *label*: the quality that the model should predict. Some
people may be held out for validation. The numbers measured on them are the model's *figures*.

The output folder gets the config, any labels, and ``model.ckpt``, which the commands ``eval`` and
``score`` load. The run is logged to MLflow. If it is killed, the same command resumes it.

The run's *provenance* is a few facts about how the model was made, such as its data set, face
recognition network and seed. It is stored in the checkpoint, in ``labels.json`` and in MLflow.
"""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import dataset_name, dataset_title, input_files
from fiqa_lab.builder.method import build_method, training_dataset
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.resuming import WORK_FOLDER_NAME, WorkFolder, kept_labels
from fiqa_lab.builder.terms import terms_of_training
from fiqa_lab.builder.training_record import describe_training, holds_same_model, settings_to_log
from fiqa_lab.config.options import TrainOptions
from fiqa_lab.data.groups import MIN_SHARED_PEOPLE
from fiqa_lab.data.tables import write_table
from fiqa_lab.formats.training import LABELS_FORMAT, TrainingRun
from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.mlflow_model import log_model
from fiqa_lab.models.model import AS_RECOGNIZER, Model
from fiqa_lab.models.shared.face_table import in_parts
from fiqa_lab.models.shared.influences import influences_on
from fiqa_lab.models.shared.method import Method
from fiqa_lab.models.shared.saving import (
    TRAINING_FIGURES,
    count_leaked_images,
    save_model,
    training_provenance,
)
from fiqa_lab.models.shared.training import train_model
from fiqa_lab.process.machines import is_main_process
from fiqa_lab.report.drawing import save_label_histogram
from fiqa_lab.report.leaked_images import LEAKED_IMAGES, leak_caution
from fiqa_lab.report.logging_once import is_unfinished
from fiqa_lab.report.mlflow_training import link_figures_to_model, log_best_figures, log_kept_epoch
from fiqa_lab.report.run_names import mark_for_naming, name_runs
from fiqa_lab.report.terminal import print_mlflow_link, print_wrapped
from fiqa_lab.store import checkpoint
from fiqa_lab.store.history import TrainingHistory
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.ownership import is_unchanged, load_record
from fiqa_lab.store.tracking import MlflowRun, MlflowTracker

OUTPUT_FILES = ("model.ckpt", "config.yaml", "labels.csv", "labels.json", "labels.png")


def run(cfg: DictConfig, options: TrainOptions) -> bool:
    """Runs the command, and returns whether there was anything to do.

    There is nothing to do if ``reuse`` is set and the output folder holds this very model.
    """
    out = options.out
    builder = Builder(cfg)
    dataset = training_dataset(builder)
    method = build_method(builder, dataset.aligner)
    method.check_dataset(dataset, options)
    # ``training`` identifies this very run. ``recipe`` leaves out the seed, so that models which
    # differ only in their seed can later be recognised as repeats of one experiment.
    training, recipe = describe_training(builder, dataset, method)
    if options.reuse and holds_same_model(out, training, options.overwrite):
        return _finish_logging(cfg, options)
    if not is_main_process():  # with several GPUs, the other processes train but write nothing
        model = method.model_for(dataset, options, kept_labels(out, training))
        train_model(model, out / WORK_FOLDER_NAME, run=None)
        return True

    inputs = partial(input_files, cfg, dataset)  # lists the files that must not be overwritten
    with folder_output(out, "model", OUTPUT_FILES, options.overwrite, inputs) as output:
        tracker = MlflowTracker(**vars(options.mlflow))
        # The work folder holds the state of an unfinished run, from which it is resumed.
        work = WorkFolder(output, training, tracker.address, options.overwrite)
        model = method.model_for(dataset, options, kept_labels(out, training))
        work.require_same_data(_label_tables(model) if method.labellers else ())
        provenance = _provenance(cfg, training, method, model)
        _print_data_summary(model, provenance)
        if work.has_checkpoint:
            print("Resuming the unfinished run.")

        with tracker.run(_run_name(cfg, tracker.local), resume=work.run_id) as mlflow_run:
            work.write_state(mlflow_run)
            if not mlflow_run.takes_rows:
                # This MLflow server must not get rows about single people or images. A figure for a
                # tiny group of people would be as revealing, so it is not reported.
                model.examples.least_reported_people = MIN_SHARED_PEOPLE
            _log_settings(mlflow_run, builder, training, method, provenance)
            _save_config_and_labels(cfg, method, model, provenance, output.draft, mlflow_run)
            kept = train_model(model, work.path, mlflow_run)
            influences = influences_on(method, model, recipe, kept.epochs)
            save_model(
                method,
                model,
                provenance | {LEAKED_IMAGES: count_leaked_images(method, model)},
                output.draft / "model.ckpt",
                run_id=mlflow_run.id,
                record=training.record.to_json(),
                recipe=replace(recipe, influences=influences).to_json(),
                terms=terms_of_training(cfg, training, method.architecture, method.start_history),
            )
            saved = checkpoint.read(output.draft / "model.ckpt")
            cautions = list(model_cautions(saved, type(model)))
            log_kept_epoch(mlflow_run, kept.number, kept.epochs, kept.figures, cautions)
            output.publish()  # this moves the files from the draft folder into ``out``
            work.remove()
            model_uri = _log_result(mlflow_run, saved, out)
    print_mlflow_link(mlflow_run)
    if model_uri:
        print(f"Its MLflow model: {model_uri}")
    if kept.number:
        print(f"Kept epoch {kept.number} of {kept.epochs}.")
    _print_figures(saved, cautions)
    _print_how_to_use(method, model, saved, out / "model.ckpt")
    return True


def _provenance(
    cfg: DictConfig, training: TrainingRun, method: Method, model: Model
) -> dict[str, Any]:
    """Returns the run's provenance, with the data set's name, split and hash."""
    return {
        "dataset": dataset_name(cfg),
        "split": cfg.dataset.split,
        **training_provenance(method, model),
        "dataset_hash": training.record.data,
    }


def _label_tables(model: Model) -> Iterator[pd.DataFrame]:
    """Yields ``labels.csv`` in parts, with the label of each training and validation face.

    The faces are all the images, and then any artificially degraded copies of them. The column
    ``view`` is 0 for an image, and k for the image's k-th copy.
    """
    examples = model.examples
    # ``clean`` marks the original images. After them come all the first copies, then all the
    # second copies, and so on, so each block of ``image_count`` rows is one view.
    image_count = examples.clean.sum()
    for rows in in_parts(np.arange(len(examples))):
        yield pd.DataFrame(
            {
                "image": examples.image_names.array[examples.source[rows]],
                "view": rows // image_count,
                "split": np.where(examples.held_out[rows], "validation", "train"),
                "label": model.labels[rows],
            }
        )


def _save_config_and_labels(
    cfg: DictConfig,
    method: Method,
    model: Model,
    provenance: dict[str, Any],
    folder: Path,
    mlflow_run: MlflowRun,
) -> None:
    """Writes the config and any labels into ``folder``, and logs the files to MLflow.

    ``labels.csv`` names each image, so it is logged only to a run that may hold personal data.
    """
    (folder / "config.yaml").write_text(config.as_text(cfg), encoding="utf-8")
    if method.labellers:
        for number, table in enumerate(_label_tables(model)):
            write_table(table, folder / "labels.csv", append=number > 0)
        description = {"format": LABELS_FORMAT} | provenance
        (folder / "labels.json").write_text(json.dumps(description, indent=2) + "\n")
        title = f"Pseudo-labels of {cfg.model.name}"
        save_label_histogram(model.labels, title, folder / "labels.png")
    for path in folder.iterdir():
        if path.name != "labels.csv" or mlflow_run.takes_rows:
            mlflow_run.log_file(path)


def _run_name(cfg: DictConfig, local: bool) -> str:
    """Returns the name that the MLflow run has until its settings are logged.

    Args:
        cfg: The command's config.
        local: Whether the MLflow store is the user's own. If not, the name holds no path.
    """
    return f"train {cfg.model.name} | {dataset_title(cfg, local)}"


def _changed_settings(cfg: DictConfig) -> list[str]:
    """Returns the names of the model's settings that the user changed."""
    # A user's ``model.lr=0.01`` adds the key ``lr`` to ``cfg.model``. The YAML file has no such key
    # at its top level, as it keeps its own values under ``presets``. So the extra keys are changes.
    yaml_keys = {"name", *config.load("model", cfg.model.name)}
    return [str(key) for key in cfg.model if key not in yaml_keys]


def _log_settings(
    mlflow_run: MlflowRun,
    builder: Builder,
    training: TrainingRun,
    method: Method,
    provenance: dict[str, Any],
) -> None:
    """Logs the training's settings, provenance and data set to MLflow, and names its run."""
    title = dataset_title(builder.cfg, mlflow_run.local)
    names = {"model": method.name, "dataset.title": title}
    mlflow_run.log_params(settings_to_log(builder, training) | names | method.settings | provenance)
    mlflow_run.log_dataset(title, provenance["dataset_hash"], "training")
    mark_for_naming(mlflow_run, _changed_settings(builder.cfg))
    name_runs(mlflow_run)


def _log_result(mlflow_run: MlflowRun, saved: dict[str, Any], out: Path) -> str | None:
    """Logs a finished model to MLflow: its figures, its checkpoint and any pictures of faces.

    Args:
        mlflow_run: The run to log to.
        saved: The content of the model's checkpoint.
        out: The folder that holds the model.

    Returns:
        The address by which MLflow loads the model, or ``None`` if the model gives no scores.
    """
    log_best_figures(mlflow_run, saved["held_out"])
    on_training_faces = saved["provenance"].get(TRAINING_FIGURES, {})
    mlflow_run.log_metrics((f"train/{name}", value, 0) for name, value in on_training_faces.items())
    mlflow_run.log_file(out / "model.ckpt")
    # MLflow can serve only a model that gives quality scores, and not, say, a trained recogniser.
    # ``reference`` holds the held-out faces' scores, so it is empty for a model that gives none.
    is_scorer = bool(saved["reference"])
    model_uri = None
    if is_scorer:
        with mlflow_run.sendable_file(out / "model.ckpt") as weights:
            logged = log_model(mlflow_run, weights, saved["model"], saved["provenance"]["seed"])
        link_figures_to_model(mlflow_run, logged.model_id)
        model_uri = logged.model_uri

    # Only the pictures that fiqa_lab wrote are sent, and nothing that the user has put there.
    # The folder's record lists each file that fiqa_lab wrote, with its checksum.
    written = load_record(out) if mlflow_run.takes_faces else None
    if written:
        for name, checksum in written.files.items():
            if name.startswith("faces/") and is_unchanged(out, name, checksum):
                mlflow_run.log_file(out / name, "faces")
    return model_uri


def _finish_logging(cfg: DictConfig, options: TrainOptions) -> bool:
    """Finishes logging a trained model to MLflow, if the process was killed while doing so.

    Returns:
        Whether there was anything left to log.
    """
    out = options.out
    if is_main_process():
        saved = checkpoint.read(out / "model.ckpt")
        tracker = MlflowTracker(**vars(options.mlflow))
        if is_unfinished(tracker, saved["run_id"]):
            print(f"{out} is finished, but its MLflow run is not. Logging the rest.")
            name = tracker.client.get_run(saved["run_id"]).info.run_name
            with tracker.run(name, resume=saved["run_id"]) as mlflow_run:
                _log_result(mlflow_run, saved, out)
            return True
    print(f"{out} is done already.")
    return False


def _print_data_summary(model: Model, provenance: dict[str, Any]) -> None:
    """Prints the notes on the data, and how many images and people are used or left out."""
    for note in model.examples.notes:
        print_wrapped(note, "Note: ")
    people = f"of {provenance['people']:,} people"
    singles = f"{provenance['people_with_one_image']:,} people have one image, and "
    if provenance["people"] == provenance["images"]:  # as in a folder without identities
        people = "that each count as one person"
        singles = ""
    print(
        f"{provenance['images']:,} images {people}; {provenance['failed_images']:,} failed. "
        f"{singles}"
        f"{provenance['validation_people']:,} are held out. "
        f"This model learns from {provenance['images_learnt_from']:,} images."
    )
    # A labeller that reads a user's table counts the rows that it could not use.
    for name, count in model.examples.counts.items():
        if name.startswith("unmatched_") and count:
            print_wrapped(f"{count:,} rows of your table match no usable image.", "Note: ")


def _print_figures(saved: dict[str, Any], cautions: list[str]) -> None:
    """Prints a checkpoint's figures, with the faces that they are of, and any reason for doubt."""
    for faces, figures in (
        ("Held-out people", saved["held_out"]),
        ("Training faces", saved["provenance"].get(TRAINING_FIGURES, {})),
    ):
        for name, value in figures.items():
            shown = "undefined" if np.isnan(value) else f"{value:.3f}"
            print(f"{faces}, {name}: {shown}")
    for caution in cautions:
        print_wrapped(caution, "Caution: ")


def model_cautions(saved: dict[str, Any], model_class: type[Model]) -> Iterator[str]:
    """Yields each reason to doubt a model or its figures.

    Args:
        saved: The content of the model's checkpoint.
        model_class: The class that trained it.
    """
    people = saved["provenance"].get("validation_people")
    if people == 0:
        yield (
            "Nobody was held out, so nothing shows yet that this model works on new faces. Measure "
            "it on other people with 'eval'. To validate during training, hold some people out, "
            "as with validation.people=0.05."
        )
    elif saved.get("reference") and "auc_n" not in saved["held_out"]:  # Only scorers have one.
        yield (
            "No held-out person has two images, so nothing shows yet that this model's scores "
            "predict a recogniser's errors. Measure that with 'eval', on people who have several."
        )
    own_failure = _own_failure(saved, model_class)
    if own_failure:
        yield own_failure
    if not saved["held_out"]:
        return
    if people < MIN_PEOPLE:
        were = "person was" if people == 1 else "people were"
        yield (
            f"Only {people} {were} held out. That is enough to choose an epoch, but not to "
            "trust these figures. Measure the model on more people with 'eval'."
        )
    leak = leak_caution(saved)
    if leak:
        yield leak
    failure = TrainingHistory.from_content(saved).caution
    if failure:
        images = saved["provenance"].get("images", 0)
        learnt_from = saved["provenance"].get("images_learnt_from", images)
        if learnt_from < images / 2:
            failure += f" It learnt from only {learnt_from:,} of the {images:,} images."
        yield (
            f"{failure} It may need more people or more epochs. Or its labels or its teacher may "
            "give better faces lower scores, where fiqa_lab expects higher ones. "
            "With few held-out people, the figure may also be bad luck: measure the model on more "
            "people with 'eval'."
        )


def _own_failure(saved: dict[str, Any], model_class: type[Model]) -> str | None:
    """Returns the warning, if any, that a model's class gives on the figures in its checkpoint."""
    return model_class.failure_in(
        saved["held_out"] or saved["provenance"].get(TRAINING_FIGURES, {})
    )


def _print_how_to_use(method: Method, model: Model, saved: dict[str, Any], path: Path) -> None:
    """Prints the settings that load the checkpoint."""
    overrides = overrides_to_load(type(model), method.name, path, model.is_scorer)
    has_failed = TrainingHistory.from_content(saved).caution or _own_failure(saved, type(model))
    print(f"{'To examine it' if has_failed else 'Use it with'}: {shlex.join(overrides)}")
    as_recognizer = overrides_to_load(Model, method.name, path, is_scorer=False)
    if model.makes_recognizer() and as_recognizer != overrides:
        print(f"As a recogniser: {shlex.join(as_recognizer)}")


def overrides_to_load(
    model_class: type[Model], method_name: str, path: Path, is_scorer: bool
) -> tuple[str, str]:
    """Returns the two ``key=value`` words that load the checkpoint of a method from ``path``."""
    # Most models are loaded with scorer=NAME, and one that gives no scores as a recogniser. The
    # others set ``used_as``, to a pair such as ("scorer", "diffiqa").
    usual = ("scorer", method_name) if is_scorer else AS_RECOGNIZER
    group, name = model_class.used_as or usual
    return f"{group}={name}", f"{group}.{name}.weights={path}"
