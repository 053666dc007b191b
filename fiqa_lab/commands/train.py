"""``train``: labels, training, and a checkpoint that ``eval`` and ``score`` load."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from hydra.utils import get_object
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.tables import write_table
from fiqa_lab.models import examples, training
from fiqa_lab.models.model import Model
from fiqa_lab.models.resuming import WORK, Unfinished
from fiqa_lab.pipeline.parts import Parts, input_files, load_checked
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.report.style import histogram
from fiqa_lab.report.terminal import say
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.tracking import Run, Tracker, config_text

FILES = ("model.ckpt", "config.yaml", "labels.csv", "labels.json", "labels.png")


def run(cfg: DictConfig) -> None:
    out, parts = Path(cfg.out), Parts(cfg)
    dataset = load_checked(parts)
    examples.check(dataset, cfg)
    if not is_main_process():
        training.fit(_build(dataset, parts), cfg, out / WORK, None)
        return

    inputs = partial(input_files, cfg, dataset)
    with folder_output(out, "model", FILES, cfg.overwrite, inputs) as output:
        tracker = Tracker(**cfg.mlflow)
        dataset.hashes = Photos(dataset).content
        unfinished = Unfinished(output, dataset, parts, tracker.address)
        model = _build(dataset, parts)
        unfinished.confirm(_labels(model))
        _describe(model, cfg)
        if unfinished.resumes:
            print("Resuming the unfinished run.")
        with tracker.run(f"train {cfg.model.name}", resume=unfinished.run_id) as tracked:
            unfinished.mark(tracked)
            _save_recipe(model, cfg, output.draft, tracked)
            training.fit(model, cfg, unfinished.folder, tracked)
            figures = training.save(model, cfg, output.draft / "model.ckpt", tracked.id)
            pictures = [path.name for path in output.draft.glob("faces/*.png")]
            output.publish()
            unfinished.remove()
            tracked.metrics((f"best/{name}", value, 0) for name, value in figures.items())
            tracked.file(out / "model.ckpt")
            if tracked.takes_faces:
                for name in pictures:
                    tracked.file(out / "faces" / name, "faces")
    _conclude(model, cfg, figures, out / "model.ckpt")


def _build(dataset: Dataset, parts: Parts) -> Model:
    settings = config.model_settings(parts.cfg)
    prepared = examples.prepare(dataset, parts, parts.cfg, settings.get("views", 0))
    torch.manual_seed(parts.cfg.seed)
    model = get_object(parts.cfg.model._target_)(prepared, settings)
    parts.refuse_idle_aligners()
    return model


def _labels(model: Model) -> pd.DataFrame | None:
    if model.labels is None:
        return None
    data = model.examples
    view = np.arange(len(data.names)) // data.clean.sum()
    split = np.where(data.held_out, "validation", "train")
    return pd.DataFrame({"image": data.names, "view": view, "split": split, "label": model.labels})


def _describe(model: Model, cfg: DictConfig) -> None:
    origin = training.provenance(model, cfg)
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


def _save_recipe(model: Model, cfg: DictConfig, folder: Path, tracked: Run) -> None:
    """Writes and logs the config and the labels, before the long work starts."""
    origin = training.provenance(model, cfg)
    (folder / "config.yaml").write_text(config_text(cfg), encoding="utf-8")
    if (labels := _labels(model)) is not None:
        write_table(labels, folder / "labels.csv")
        (folder / "labels.json").write_text(json.dumps({"format": 1} | origin, indent=2) + "\n")
        title = f"Pseudo-labels of {cfg.model.name}"
        histogram(labels["label"].to_numpy(), title, folder / "labels.png")
    flat = {
        key: value for key, value in vars(model.settings).items() if not isinstance(value, dict)
    }
    tracked.params({"model": cfg.model.name} | flat | origin)
    for path in folder.iterdir():
        if path.name != "labels.csv" or tracked.takes_rows:
            tracked.file(path)


def _conclude(model: Model, cfg: DictConfig, figures: dict[str, float], path: Path) -> None:
    for name, value in figures.items():
        print(f"Held-out people, {name}: {value:.3f}")
    if figures and (seen := training.held_out_but_seen(model)):
        say(
            f"Its teacher, recogniser or starting weights were trained on {seen:,} of those "
            "people's images, which flatters it. Measure it on others with 'eval'."
        )
    group, name = model.used_as or ("scorer", cfg.model.name)
    words = f"{group}={name} {group}.{name}.weights={path}"
    if figures.get("auc_n", 0) < 1:
        print(f"Use it with: {words}")
        return
    say(
        "That does not beat chance, which is 1, so do not deploy this model. The likely causes are "
        "too few people or epochs, and labels or a teacher for which lower is better."
    )
    print(f"To examine it: {words}")
