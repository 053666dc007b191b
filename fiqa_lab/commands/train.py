"""``train``: labels, training, and a checkpoint that ``eval`` and ``score`` load."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab import checks, config
from fiqa_lab.builder.data import dataset_name, input_files
from fiqa_lab.builder.method import build_method
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.resuming import WORK, Unfinished
from fiqa_lab.data.tables import write_table
from fiqa_lab.models import examples, training
from fiqa_lab.models.method import Method
from fiqa_lab.models.model import Model
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.report.style import histogram
from fiqa_lab.report.terminal import say
from fiqa_lab.settings import TrainOptions
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.tracking import Tracker

FILES = ("model.ckpt", "config.yaml", "labels.csv", "labels.json", "labels.png")


def run(cfg: DictConfig) -> None:
    options, builder = checks.options(TrainOptions, cfg), Builder(cfg)
    dataset, out = builder.dataset(), options.out
    method = build_method(builder, dataset.aligner)
    examples.check(dataset, method.sampling.views, method.with_groups(dataset, options))
    if not is_main_process():
        training.fit(method.model_for(dataset, options), out / WORK, None)
        return

    inputs = partial(input_files, cfg, dataset)
    with folder_output(out, "model", FILES, options.overwrite, inputs) as output:
        tracker = Tracker(**vars(options.mlflow))
        dataset.hashes = Photos(dataset).content
        unfinished = Unfinished(output, dataset, method, cfg, tracker.address, options.overwrite)
        model = method.model_for(dataset, options)
        labels = _labels(model) if method.labellers else None
        unfinished.confirm(labels)
        origin = {"dataset": dataset_name(cfg), "split": cfg.dataset.split}
        origin |= training.provenance(method, model)
        _describe(model, origin)
        if unfinished.resumes:
            print("Resuming the unfinished run.")
        with tracker.run(f"train {method.name}", resume=unfinished.run_id) as tracked:
            unfinished.mark(tracked)
            tracked.params({"model": method.name} | method.settings | origin)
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
            if tracked.takes_faces:
                for name in pictures:
                    tracked.file(out / "faces" / name, "faces")
    _conclude(method, model, figures, out / "model.ckpt")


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
