"""Runs a model's training so that it can be killed and resumed, and saves the best weights."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, TQDMProgressBar
from pytorch_lightning.loggers import MLFlowLogger

from fiqa_lab import config
from fiqa_lab.errors import UserError
from fiqa_lab.models.model import Model
from fiqa_lab.pipeline.pipeline import HARDWARE
from fiqa_lab.store import checkpoint
from fiqa_lab.store.calibration import reference_set
from fiqa_lab.store.files import atomic, private
from fiqa_lab.store.tracking import Run, without_password

WORK = "unfinished"  # the folder of Lightning's checkpoints, which lives until the run ends
MAY_CHANGE = ("out", "overwrite", "cache", "batch_size", "workers", "memory_gb", "mlflow")


def _identity(cfg: DictConfig) -> dict[str, Any]:
    settings = {key: value for key, value in config.plain(cfg).items() if key not in MAY_CHANGE}
    settings["trainer"] = {k: v for k, v in settings["trainer"].items() if k not in HARDWARE}
    return json.loads(json.dumps(settings))


def unfinished_run(out: Path, cfg: DictConfig, uri: str) -> str | None:
    """The MLflow run of a killed training in ``out``, which this one then continues."""
    if not (out / WORK / "run.json").exists():
        return None
    before, now = json.loads((out / WORK / "run.json").read_bytes()), _identity(cfg)
    changed = [key for key in now if now[key] != before["config"].get(key)]
    if changed and cfg.overwrite:
        shutil.rmtree(out / WORK)
    elif changed and (out / WORK / "last.ckpt").exists():
        raise UserError(
            f"{out} holds an unfinished run with other settings ({', '.join(changed)}).\n"
            "Repeat its command to resume it, choose another out=, or add overwrite=true."
        )
    return before["run_id"] if before["store"] == without_password(uri) and not changed else None


def mark_unfinished(out: Path, cfg: DictConfig, run: Run) -> None:
    state = {"run_id": run.id, "store": without_password(run.tracker.uri), "config": _identity(cfg)}
    with atomic(private(out / WORK) / "run.json") as partial:
        partial.write_text(json.dumps(state))


class _EpochLine(Callback):
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        figures = (
            f"{k} {v:.4g}"
            for k, v in trainer.callback_metrics.items()
            if "/" in k and "step" not in k
        )
        module.print(
            f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}:",
            ", ".join(figures),
            flush=True,
        )


def fit(model: Model, cfg: DictConfig, out: Path, run: Run | None) -> None:
    """Trains, and leaves the best epoch's weights in ``model``."""
    settings, work = model.settings, out / WORK
    best, last = (
        ModelCheckpoint(
            work, name, monitor, enable_version_counter=False, save_on_train_epoch_end=True
        )
        for name, monitor in (("best", "selection"), ("last", None))
    )
    bar = [TQDMProgressBar()] * sys.stdout.isatty()
    options: dict[str, Any] = {
        "max_epochs": settings.epochs,
        "gradient_clip_val": settings.clip,
        "accumulate_grad_batches": settings.accumulate,
        "logger": MLFlowLogger(tracking_uri=run.tracker.uri, run_id=run.id) if run else False,
        "callbacks": [_EpochLine(), *bar, best, last],
        "enable_progress_bar": bool(bar),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": 20,
        "use_distributed_sampler": False,
        "deterministic": "warn" if torch.cuda.is_available() else None,
    }
    chosen = {key: value for key, value in config.plain(cfg.trainer).items() if value is not None}
    resume = work / "last.ckpt"
    trainer = Trainer(**options | chosen)
    trainer.fit(model.train(), ckpt_path=resume if resume.exists() else None, weights_only=True)
    if trainer.is_global_zero and (work / "best.ckpt").exists():
        model.load_state_dict(checkpoint.read(work / "best.ckpt")["state_dict"])
    model.eval().to(trainer.strategy.root_device)


@torch.no_grad()
def save(model: Model, cfg: DictConfig, path: Path, run_id: str) -> dict[str, float]:
    """Writes the checkpoint that ``eval`` and ``score`` load, and returns its figures."""
    examples, network = model.examples, model.network
    figures, reference = model.finish(path.parent / "faces"), None
    if model.rates_faces:
        scores, figures["auc_n"] = model.rate_held_out()
        name = f"{len(scores):,} faces of held-out people in {cfg.dataset.name}"
        reference = reference_set(name, scores.cpu().numpy())

    # What a teacher or the starting weights saw has shaped this model too.
    seen = [checkpoint.short_hashes(examples.crops.photos.content)]
    seen += [
        examples.recognizer.history.trained_on,
        *(t.history.trained_on for t in examples.teachers),
    ]
    if start := model.settings.start:
        seen.append(checkpoint.read(Path(start))["trained_on"].numpy())
    crop, half = examples.aligner.name, model.settings.half
    if crop in ("none", "landmarks"):  # these belong to the data set, not to the model
        crop = examples.recognizer.native
    state = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    checkpoint.save(
        path,
        trained_on=np.concatenate(seen),
        model=cfg.model.name,
        architecture=network.spec,
        state_dict={k: v.half() if half and v.ndim > 1 else v for k, v in state.items()},
        aligner=crop,
        run_id=run_id,
        reference=reference,
        provenance=provenance(model, cfg),
    )
    return figures


def provenance(model: Model, cfg: DictConfig) -> dict[str, Any]:
    """The recogniser, data and seed behind a model and its labels. It holds no names or paths."""
    examples = model.examples
    return {
        "dataset": cfg.dataset.name,
        "split": cfg.dataset.split,
        "preset": cfg.preset,
        "seed": cfg.seed,
        "recognizer": examples.recognizer.name,
        "recognizer_sha256": examples.recognizer.recipe.get("weights"),
        "aligner": examples.aligner.name,
        "teachers": sorted({teacher.name for teacher in examples.teachers}),
        "images_learnt_from": int(np.sum(model.usable & examples.clean & ~examples.held_out)),
        **examples.counts,
    }
