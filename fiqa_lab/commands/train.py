"""``train``: labels, training, and a checkpoint that ``eval`` and ``score`` load."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab import checks, config
from fiqa_lab.builder.data import dataset_name, dataset_title, input_files
from fiqa_lab.builder.method import build_method
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.resuming import WORK, Unfinished, is_trained, model_record, training_settings
from fiqa_lab.data.tables import write_table
from fiqa_lab.mlflow_model import log_model
from fiqa_lab.models import examples, training
from fiqa_lab.models.method import Method
from fiqa_lab.models.model import Model
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.report.style import histogram
from fiqa_lab.report.terminal import point_to_mlflow, say
from fiqa_lab.settings import TrainOptions
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.tracking import Run, Tracker
from fiqa_lab.studies.provenance import described

FILES = ("model.ckpt", "config.yaml", "labels.csv", "labels.json", "labels.png")


def run(cfg: DictConfig) -> bool:
    """Returns whether there was anything to do."""
    options, builder = checks.options(TrainOptions, cfg), Builder(cfg)
    dataset, out = builder.dataset(), options.out
    method = build_method(builder, dataset.aligner)
    examples.check(dataset, method.sampling.views, method.with_groups(dataset, options))
    record = model_record(cfg, dataset, method)
    if options.reuse and is_trained(out, record["key"], options.overwrite):
        print(f"{out} is done already.")
        return False
    if not is_main_process():
        training.fit(method.model_for(dataset, options), out / WORK, None)
        return True

    inputs = partial(input_files, cfg, dataset)
    with folder_output(out, "model", FILES, options.overwrite, inputs) as output:
        tracker = Tracker(**vars(options.mlflow))
        unfinished = Unfinished(output, dataset, method, cfg, tracker.address, options.overwrite)
        model = method.model_for(dataset, options)
        labels = _labels(model) if method.labellers else None
        unfinished.confirm(labels)
        origin = {"dataset": dataset_name(cfg), "split": cfg.dataset.split}
        origin |= training.provenance(method, model) | record
        _describe(model, origin)
        if unfinished.resumes:
            print("Resuming the unfinished run.")
        with tracker.run(_run_name(cfg, tracker.local), resume=unfinished.run_id) as tracked:
            unfinished.mark(tracked)
            _introduce(tracked, cfg, method, origin)
            (output.draft / "config.yaml").write_text(config.as_text(cfg), encoding="utf-8")
            if labels is not None:
                _save_labels(labels, method.name, origin, output.draft)
            for path in output.draft.iterdir():
                if path.name != "labels.csv" or tracked.takes_rows:
                    tracked.file(path)
            training.fit(model, unfinished.folder, tracked)
            figures = training.save(method, model, origin, output.draft / "model.ckpt", tracked.id)
            pictures = [path.name for path in output.draft.glob("faces/*.png")]
            output.publish()
            unfinished.remove()
            tracked.metrics((f"best/{name}", value, 0) for name, value in figures.items())
            tracked.file(out / "model.ckpt")
            if model.rates_faces:
                with tracked.sendable_file(out / "model.ckpt") as weights:
                    log_model(tracked, weights, method.name)
            if tracked.takes_faces:
                for name in pictures:
                    tracked.file(out / "faces" / name, "faces")
    point_to_mlflow(tracked)
    _conclude(method, model, figures, out / "model.ckpt")
    return True


def _run_name(cfg: DictConfig, local: bool) -> str:
    """With the settings that the user has added to the model's YAML."""
    usual = config.load("model", cfg.model.name)
    changed = {k: v for k, v in config.to_builtin(cfg.model).items() if k not in ("name", *usual)}
    title = dataset_title(cfg, local)
    return f"train {described(cfg.model.name, changed)} | {title} | seed {cfg.seed}"


def _introduce(run: Run, cfg: DictConfig, method: Method, origin: dict[str, Any]) -> None:
    settings = {k: v for k, v in training_settings(cfg).items() if not k.startswith("model.")}
    title = dataset_title(cfg, run.local)
    settings |= {"model": method.name, "dataset.title": title} | method.settings
    # A resumed run may not change a parameter, and a new release changes the key.
    run.params(settings | {key: value for key, value in origin.items() if key != "key"})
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
    (folder / "labels.json").write_text(json.dumps({"format": 1} | origin, indent=2) + "\n")
    histogram(labels["label"].to_numpy(), f"Pseudo-labels of {name}", folder / "labels.png")


def _conclude(method: Method, model: Model, figures: dict[str, float], path: Path) -> None:
    for name, value in figures.items():
        print(f"Held-out people, {name}: {value:.3f}")
    if figures and (seen := training.held_out_but_seen(method, model)):
        say(
            f"Its teacher, recogniser or starting weights were trained on {seen:,} of those "
            "people's images, which flatters it. Measure it on others with 'eval'."
        )
    group, name = model.used_as or ("scorer", method.name)
    words = f"{group}={name} {group}.{name}.weights={path}"
    if figures.get("auc_n", 0) < 1:
        print(f"Use it with: {words}")
        return
    say(
        "That does not beat chance, which is 1, so do not deploy this model. The likely causes are "
        "too few people or epochs, and labels or a teacher for which lower is better."
    )
    print(f"To examine it: {words}")
