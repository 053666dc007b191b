"""Runs Lightning's training loop on a model, so that a killed run can be resumed.

After each epoch, Lightning writes two checkpoints into a work folder: ``last.ckpt``, to resume
from, and ``best.ckpt``, the epoch that has done best in validation so far.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, TQDMProgressBar
from pytorch_lightning.loggers import MLFlowLogger

from fiqa_lab.models.loading import FaceDataModule
from fiqa_lab.models.model import SELECTION_METRIC, Model
from fiqa_lab.store import checkpoint
from fiqa_lab.store.tracking import MlflowRun

PRINTED_FIGURES = ("train/loss", "val/loss", "val/auc_n", "val/accuracy")
LOG_INTERVAL = 20  # training steps


class _EpochPrinter(Callback):
    """Prints one line with the main figures after each epoch."""

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Prints the epoch's number, and those of ``PRINTED_FIGURES`` that were logged."""
        figures = [
            f"{name} {value:.4g}"
            for name, value in trainer.callback_metrics.items()
            if name in PRINTED_FIGURES
        ]
        epoch = f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}:"
        module.print(epoch, ", ".join(figures), flush=True)


class _MovableCheckpoint(ModelCheckpoint):
    """A ``ModelCheckpoint`` that still knows its best epoch after its folder has been moved.

    Lightning's own class forgets the best epoch if the folder has another path when it resumes.
    """

    @property
    def state_key(self) -> str:
        """The key under which a checkpoint stores this callback's state.

        Lightning builds the key from the class's name. Earlier releases of fiqa_lab used a plain
        ``ModelCheckpoint``, so the key keeps that name, and their killed runs can still be resumed.
        """
        return super().state_key.replace(type(self).__qualname__, ModelCheckpoint.__name__)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the callback's state, with every stored path moved into the present folder."""
        state = dict(state_dict)
        for key, value in state_dict.items():
            if key.endswith("_path"):
                state[key] = self._in_present_folder(value)
        state["dirpath"] = self.dirpath
        state["best_k_models"] = {
            self._in_present_folder(path): score
            for path, score in state_dict["best_k_models"].items()
        }
        super().load_state_dict(state)

    def _in_present_folder(self, path: str) -> str:
        """Returns the path of the same file name in this callback's folder. Empty stays empty."""
        if not path:
            return path
        return str(Path(str(self.dirpath), Path(path).name))


def train_model(model: Model, work_folder: Path, run: MlflowRun | None) -> None:
    """Trains a model, and leaves it in evaluation mode with the weights of its best epoch.

    With several GPUs, every process calls this function. Only the main process loads the best
    epoch's weights, and the others keep those of the last epoch.

    Args:
        model: The model to train.
        work_folder: Where Lightning's checkpoints go. If it holds a ``last.ckpt``, training
            resumes from that.
        run: The MLflow run to log to, or ``None`` in any process but the main one.
    """
    trainer = _make_trainer(model, work_folder, run)
    data = FaceDataModule(
        model.examples, model.labels, model.usable, model.sample, model.sampling, model.draw_weights
    )
    last = work_folder / "last.ckpt"
    resume_from = last if last.exists() else None
    trainer.fit(model.train(), datamodule=data, ckpt_path=resume_from, weights_only=True)

    best = work_folder / "best.ckpt"
    if trainer.is_global_zero and best.exists():
        model.load_state_dict(checkpoint.read(best)["state_dict"])
    model.eval().to(trainer.strategy.root_device)


def _make_trainer(model: Model, work_folder: Path, run: MlflowRun | None) -> Trainer:
    """Returns Lightning's Trainer for the model.

    The user can replace the arguments that are chosen here, with ``trainer.KEY=VALUE`` on the
    command line.
    """
    shows_progress = sys.stdout.isatty()
    callbacks: list[Callback] = [_EpochPrinter()]
    if shows_progress:
        callbacks.append(TQDMProgressBar())
    # With no metric to monitor, a checkpoint is overwritten after every epoch.
    for name, monitor in (("best", SELECTION_METRIC), ("last", None)):
        callbacks.append(
            _MovableCheckpoint(
                dirpath=work_folder,
                filename=name,
                monitor=monitor,
                enable_version_counter=False,
                save_on_train_epoch_end=True,
            )
        )
    schedule = model.schedule
    arguments: dict[str, Any] = {
        "max_epochs": schedule.epochs,
        "gradient_clip_val": schedule.clip,
        "accumulate_grad_batches": schedule.accumulate,
        "logger": MLFlowLogger(tracking_uri=run.tracker.uri, run_id=run.id) if run else False,
        "callbacks": callbacks,
        "enable_progress_bar": shows_progress,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "log_every_n_steps": LOG_INTERVAL,
        "use_distributed_sampler": False,  # our sampler divides each epoch among the processes
        "deterministic": "warn" if torch.cuda.is_available() else None,
    }
    for key, value in model.examples.options.trainer.items():
        if value is not None:
            arguments[key] = value
    return Trainer(**arguments)
