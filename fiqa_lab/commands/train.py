"""``train``: labels, training, and a checkpoint that ``eval`` and ``score`` load."""

import json
import shlex
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import dataset_name, dataset_title, input_files
from fiqa_lab.builder.method import build_method
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.resuming import WORK, Unfinished
from fiqa_lab.builder.terms import terms_of_training
from fiqa_lab.builder.training_record import describe_training, holds_model, readable_settings
from fiqa_lab.config import checks
from fiqa_lab.config.options import TrainOptions
from fiqa_lab.data.groups import LEAST_SHARED_PEOPLE
from fiqa_lab.data.tables import write_table
from fiqa_lab.formats.training import LABELS_FORMAT, TrainingRun
from fiqa_lab.metrics.bias import LEAST_PEOPLE
from fiqa_lab.mlflow_model import log_model
from fiqa_lab.models import examples
from fiqa_lab.models.model import Model
from fiqa_lab.models.shared import training
from fiqa_lab.models.shared.method import Method
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.report.logging_once import is_unfinished
from fiqa_lab.report.style import histogram
from fiqa_lab.report.terminal import point_to_mlflow, say
from fiqa_lab.report.wording import described
from fiqa_lab.store import checkpoint
from fiqa_lab.store.layouts import History
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.ownership import recorded, unchanged
from fiqa_lab.store.tracking import MlflowRun, MlflowTracker

FILES = ("model.ckpt", "config.yaml", "labels.csv", "labels.json", "labels.png")


def run(cfg: DictConfig) -> bool:
    """Returns whether there was anything to do."""
    options, builder = checks.options(TrainOptions, cfg), Builder(cfg)
    dataset, out = builder.dataset(), options.out
    method = build_method(builder, dataset.aligner)
    examples.check(dataset, method.sampling.views, method.with_groups(dataset, options))
    now, recipe = describe_training(builder, dataset, method)
    if options.reuse and holds_model(out, now, options.overwrite):
        return _finish_logging(cfg, options)
    if not is_main_process():
        training.fit(method.model_for(dataset, options), out / WORK, None)
        return True

    inputs = partial(input_files, cfg, dataset)
    with folder_output(out, "model", FILES, options.overwrite, inputs) as output:
        tracker = MlflowTracker(**vars(options.mlflow))
        unfinished = Unfinished(output, now, tracker.address, options.overwrite)
        model = method.model_for(dataset, options)
        labels = _labels(model) if method.labellers else None
        unfinished.confirm(labels)
        origin = {"dataset": dataset_name(cfg), "split": cfg.dataset.split}
        origin |= training.provenance(method, model) | {"dataset_hash": now.record.data}
        _describe(model, origin)
        if unfinished.resumes:
            print("Resuming the unfinished run.")
        with tracker.run(_run_name(cfg, tracker.local), resume=unfinished.run_id) as tracked:
            unfinished.mark(tracked)
            if not tracked.takes_rows:
                model.examples.least_reported_people = LEAST_SHARED_PEOPLE
            _introduce(tracked, builder, now, method, origin)
            (output.draft / "config.yaml").write_text(config.as_text(cfg), encoding="utf-8")
            if labels is not None:
                _save_labels(labels, method.name, origin, output.draft)
            for path in output.draft.iterdir():
                if path.name != "labels.csv" or tracked.takes_rows:
                    tracked.file(path)
            training.fit(model, unfinished.folder, tracked)
            training.save(
                method,
                model,
                origin,
                output.draft / "model.ckpt",
                run_id=tracked.id,
                record=now.record.to_json(),
                recipe=recipe.to_json(),
                terms=terms_of_training(cfg, now, method.architecture, method.start_history),
            )
            output.publish()
            unfinished.remove()
            saved = checkpoint.read(out / "model.ckpt")
            _log_result(tracked, saved, out)
    point_to_mlflow(tracked)
    _conclude(method, model, saved, out / "model.ckpt")
    return True


def _log_result(run: MlflowRun, saved: dict[str, Any], out: Path) -> None:
    """Logs the finished model in ``out``, whose checkpoint holds ``saved``."""
    run.metrics((f"best/{name}", value, 0) for name, value in saved["held_out"].items())
    run.file(out / "model.ckpt")
    if saved["reference"]:  # which only a scorer has
        with run.sendable_file(out / "model.ckpt") as weights:
            log_model(run, weights, saved["model"])
    if run.takes_faces and (record := recorded(out)):
        for name, checksum in record.files.items():
            if name.startswith("faces/") and unchanged(out, name, checksum):
                run.file(out / name, "faces")


def _finish_logging(cfg: DictConfig, options: TrainOptions) -> bool:
    """Completes a finished model's MLflow run if a kill cut it short. Returns whether it did."""
    out = options.out
    if is_main_process():
        saved, tracker = checkpoint.read(out / "model.ckpt"), MlflowTracker(**vars(options.mlflow))
        if is_unfinished(tracker, saved["run_id"]):
            print(f"{out} is finished, but its MLflow run is not. Logging the rest.")
            with tracker.run(_run_name(cfg, tracker.local), resume=saved["run_id"]) as tracked:
                _log_result(tracked, saved, out)
            return True
    print(f"{out} is done already.")
    return False


def _run_name(cfg: DictConfig, local: bool) -> str:
    """With the settings that the user has added to the model's YAML."""
    usual = config.load("model", cfg.model.name)
    changed = {k: v for k, v in config.to_builtin(cfg.model).items() if k not in ("name", *usual)}
    title = dataset_title(cfg, local)
    return f"train {described(cfg.model.name, changed)} | {title} | seed {cfg.seed}"


def _introduce(
    run: MlflowRun, builder: Builder, now: TrainingRun, method: Method, origin: dict[str, Any]
) -> None:
    title = dataset_title(builder.cfg, run.local)
    names = {"model": method.name, "dataset.title": title}
    run.params(readable_settings(builder, now) | names | method.settings | origin)
    run.dataset(title, origin["dataset_hash"], "training")


def _labels(model: Model) -> pd.DataFrame:
    data = model.examples
    view = np.arange(len(data.names)) // data.clean.sum()
    split = np.where(data.held_out, "validation", "train")
    return pd.DataFrame({"image": data.names, "view": view, "split": split, "label": model.labels})


def _describe(model: Model, origin: dict[str, Any]) -> None:
    for note in model.examples.notes:
        say(note, "Note: ")
    print(
        f"{origin['images']:,} images of {origin['people']:,} people; {origin['failed_images']:,} "
        f"failed. {origin['people_with_one_image']:,} people have one image, and "
        f"{origin['validation_people']:,} are held out. This model learns from "
        f"{origin['images_learnt_from']:,} images."
    )
    for key in ("unmatched_references", "unmatched_opinions"):
        if origin.get(key):
            print(f"{origin[key]:,} rows of your table match no usable image.")


def _save_labels(labels: pd.DataFrame, name: str, origin: dict[str, Any], folder: Path) -> None:
    write_table(labels, folder / "labels.csv")
    (folder / "labels.json").write_text(
        json.dumps({"format": LABELS_FORMAT} | origin, indent=2) + "\n"
    )
    histogram(labels["label"].to_numpy(), f"Pseudo-labels of {name}", folder / "labels.png")


def _conclude(method: Method, model: Model, saved: dict[str, Any], path: Path) -> None:
    figures = saved["held_out"]
    for name, value in figures.items():
        print(f"Held-out people, {name}: {'undefined' if np.isnan(value) else f'{value:.3f}'}")
    people = saved["provenance"]["validation_people"]
    if figures and people < LEAST_PEOPLE:
        say(
            f"Only {people} people were held out. That can choose an epoch, but is too few to "
            "quote: measure the model on more with 'eval'."
        )
    if figures and (seen := training.held_out_but_seen(method, model)):
        say(
            f"Its teacher, recogniser or starting weights were trained on {seen:,} of those "
            "people's images, which flatters it. Measure it on others with 'eval'."
        )
    group, name = model.used_as or ("scorer", method.name)
    words = shlex.join([f"{group}={name}", f"{group}.{name}.weights={path}"])
    if caution := History.of(saved).caution:
        say(
            f"{caution} The likely causes are too few people or epochs, and labels or a teacher "
            "for which lower is better."
        )
        print(f"To examine it: {words}")
    else:
        print(f"Use it with: {words}")
