"""``train``: labels, training, and a checkpoint that ``eval`` and ``score`` load."""

import json
import shutil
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
from fiqa_lab.pipeline.parts import Parts, load_checked
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.report.style import histogram
from fiqa_lab.store.outputs import claim
from fiqa_lab.store.tracking import Run, Tracker, config_text
from fiqa_lab.studies.results import MANIFEST

COPY = 0.97  # two images of a person that are this alike are one photograph


def run(cfg: DictConfig) -> None:
    out, parts = Path(cfg.out), Parts(cfg)
    settings = config.model_settings(cfg)
    dataset = load_checked(parts)
    if not is_main_process():
        training.fit(_build(dataset, parts, settings), cfg, out, None)
        return

    claim([out / "model.ckpt", out / MANIFEST], out, cfg.overwrite)
    tracker = Tracker(**cfg.mlflow)
    resumed = training.unfinished_run(out, cfg, tracker.uri)
    with tracker.run(f"train {cfg.model.name}", resume=resumed) as tracked:
        training.mark_unfinished(out, cfg, tracked)
        for note in [*dataset.notes, *["Resuming the unfinished run."] * bool(resumed)]:
            print(note)
        model = _build(dataset, parts, settings)
        _describe(model, cfg, out, tracked)
        training.fit(model, cfg, out, tracked)
        figures = training.save(model, cfg, out / "model.ckpt", tracked.id)
        shutil.rmtree(out / training.WORK)
        tracked.metrics((f"best/{name}", value, 0) for name, value in figures.items())
        tracked.file(out / "model.ckpt")
        if tracked.takes_faces:
            for picture in out.glob("faces/*.png"):
                tracked.file(picture, "faces")

    for name, value in figures.items():
        print(f"Held-out people, {name}: {value:.3f}")
    group, name = model.used_as or ("scorer", cfg.model.name)
    print(f"Use it with: {group}={name} {group}.{name}.weights={out / 'model.ckpt'}")


def _build(dataset: Dataset, parts: Parts, settings: config.Entry) -> Model:
    prepared = examples.prepare(dataset, parts, parts.cfg, settings.get("views", 0))
    torch.manual_seed(parts.cfg.seed)
    return get_object(parts.cfg.model._target_)(prepared, settings)


def _describe(model: Model, cfg: DictConfig, out: Path, tracked: Run) -> None:
    """Saves and logs the config and the labels before the long work starts."""
    data, origin = model.examples, training.provenance(model, cfg)
    print(
        f"{origin['images']:,} images of {origin['people']:,} people; {origin['failed_images']:,} "
        f"failed. {origin['people_with_one_image']:,} people have one image, and "
        f"{origin['validation_people']:,} are held out. This model learns from "
        f"{origin['images_learnt_from']:,} images."
    )
    for key in ("unmatched_references", "unmatched_opinions"):
        if origin.get(key):
            print(f"{origin[key]:,} rows of your table match no usable image.")
    rows = np.flatnonzero(data.clean)[np.argsort(data.person[data.clean], kind="stable")]
    alike = np.einsum("ij,ij->i", data.unit[rows[1:]], data.unit[rows[:-1]]) > COPY
    if copies := np.sum(alike & (np.diff(data.person[rows]) == 0)):
        print(f"Near copies within a person, which inflate labels: at least {copies:,}.")

    (out / "config.yaml").write_text(config_text(cfg), encoding="utf-8")
    files = [out / "config.yaml"]
    if model.labels is not None:
        view = np.arange(len(data.names)) // data.clean.sum()
        split = np.where(data.held_out, "validation", "train")
        table = {"image": data.names, "view": view, "split": split, "label": model.labels}
        files += [out / "labels.csv", out / "labels.json", out / "labels.png"]
        write_table(pd.DataFrame(table), files[1])
        files[2].write_text(json.dumps({"format": 1} | origin, indent=2) + "\n")
        histogram(model.labels, f"Pseudo-labels of {cfg.model.name}", files[3])
    flat = {
        key: value for key, value in vars(model.settings).items() if not isinstance(value, dict)
    }
    tracked.params({"model": cfg.model.name} | flat | origin)
    for path in files:
        tracked.file(path)
