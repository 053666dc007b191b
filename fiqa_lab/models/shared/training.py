"""Runs a model's training so that it can be killed and resumed, and saves the best weights."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, TQDMProgressBar
from pytorch_lightning.loggers import MLFlowLogger

from fiqa_lab.core.calibration import reference_set
from fiqa_lab.models.loading import FaceData
from fiqa_lab.models.model import Model
from fiqa_lab.models.shared.method import Method
from fiqa_lab.store import checkpoint
from fiqa_lab.store.tracking import MlflowRun


class _EpochLine(Callback):
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        figures = (
            f"{k} {v:.4g}"
            for k, v in trainer.callback_metrics.items()
            if k in ("train/loss", "val/loss", "val/auc_n", "val/accuracy")
        )
        module.print(
            f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}:",
            ", ".join(figures),
            flush=True,
        )


class _MovableCheckpoint(ModelCheckpoint):
    """Lightning's own forgets the best epoch if the folder has another path when it resumes."""

    @property
    def state_key(self) -> str:
        """Lightning's own class's, under which killed runs hold this state."""
        return super().state_key.replace(type(self).__qualname__, ModelCheckpoint.__name__)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def here(path: str) -> str:
            return path and str(Path(str(self.dirpath), Path(path).name))

        paths = {key: here(value) for key, value in state_dict.items() if key.endswith("_path")}
        best = {here(path): score for path, score in state_dict["best_k_models"].items()}
        super().load_state_dict(
            state_dict | paths | {"dirpath": self.dirpath, "best_k_models": best}
        )


def fit(model: Model, work: Path, run: MlflowRun | None) -> None:
    """Trains with Lightning's checkpoints in ``work``, and leaves the best weights in ``model``."""
    settings = model.schedule
    best, last = (
        _MovableCheckpoint(
            work, name, monitor, enable_version_counter=False, save_on_train_epoch_end=True
        )
        for name, monitor in (("best", "selection"), ("last", None))
    )
    bar = [TQDMProgressBar()] if sys.stdout.isatty() else []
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
    chosen = {
        key: value for key, value in model.examples.options.trainer.items() if value is not None
    }
    resume = work / "last.ckpt"
    trainer = Trainer(**options | chosen)
    data = FaceData(
        model.examples, model.labels, model.usable, model.sample, model.sampling, model.weights
    )
    start = resume if resume.exists() else None
    trainer.fit(model.train(), datamodule=data, ckpt_path=start, weights_only=True)
    if trainer.is_global_zero and (work / "best.ckpt").exists():
        model.load_state_dict(checkpoint.read(work / "best.ckpt")["state_dict"])
    model.eval().to(trainer.strategy.root_device)


@torch.no_grad()
def save(method: Method, model: Model, origin: dict[str, Any], path: Path, **fields: Any) -> None:
    """Writes the checkpoint that ``eval`` and ``score`` load, with any further ``fields``."""
    examples, network = model.examples, model.network
    figures, reference = model.finish(path.parent / "faces"), None
    if model.rates_faces:
        scores, measured = model.on_held_out()
        figures["auc_n"] = measured["auc_n"]
        title = next(iter(examples.part_names), origin["dataset"])
        name = f"{len(scores):,} faces of held-out people in {title}"
        reference = reference_set(name, scores.cpu().numpy())

    seen = [checkpoint.short_hashes(examples.crops.photos.content), _seen_before(method)]
    crop, half = method.aligner.name, method.architecture.half
    if crop in ("none", "landmarks"):  # these belong to the data set, not to the model
        crop = examples.recognizer.native
    state = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    checkpoint.save(
        path,
        trained_on=np.concatenate(seen),
        model=method.name,
        architecture=network.spec,
        state_dict={k: v.half() if half and v.ndim > 1 else v for k, v in state.items()},
        aligner=crop,
        reference=reference,
        provenance=origin,
        held_out={name: float(value) for name, value in figures.items()},
        **fields,
    )


def _seen_before(method: Method) -> np.ndarray:
    """The images that shaped this model through its recogniser, teacher or starting weights."""
    scorers = [teacher.scorer for teacher in method.teachers]
    parts = *method.recognizers, *scorers, *(scorer.recognizer for scorer in scorers)
    seen = [part.history.trained_on for part in parts if part]
    return np.concatenate([*seen, method.start_history.trained_on])


def held_out_but_seen(method: Method, model: Model) -> int:
    examples = model.examples
    hashes = checkpoint.short_hashes(examples.crops.photos.content)
    return int(np.isin(hashes[examples.clean & examples.held_out], _seen_before(method)).sum())


def provenance(method: Method, model: Model) -> dict[str, Any]:
    """The recogniser, data and seed behind a model and its labels. It holds no names or paths."""
    examples, aligner = model.examples, method.aligner
    ready = aligner.name in ("none", "landmarks")
    return {
        "preset": examples.options.preset,
        "seed": model.seed,
        "recognizer": examples.recognizer.name,
        "recognizer_sha256": examples.recognizer.fingerprint.files.get("weights"),
        "aligner": aligner.name,
        "crop": {} if ready else {"box": aligner.box, "square": aligner.square},
        "teachers": [teacher.scorer.name for teacher in method.teachers],
        "further_recognizers": [recognizer.name for recognizer, _ in examples.further],
        "equalized": examples.equalized,
        "images_learnt_from": int(np.sum(model.usable & examples.clean & ~examples.held_out)),
        **examples.counts,
    }
