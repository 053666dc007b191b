"""Runs Lightning's training loop on a model, so that a killed run can be resumed.

After each epoch, Lightning writes two checkpoints into a work folder: ``last.ckpt``, to resume
from, and ``best.ckpt``, the epoch that has done best in validation so far. If nobody is held
out, nothing is validated, and the last epoch is kept.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, TQDMProgressBar
from pytorch_lightning.loggers import MLFlowLogger

from fiqa_lab.models.loading import FaceDataModule
from fiqa_lab.models.model import SELECTION_METRIC, Model
from fiqa_lab.store import checkpoint
from fiqa_lab.store.tracking import MlflowRun

PRINTED_FIGURES = ("val/loss", "val/auc_n", "val/accuracy", "train/loss")
STEP_LOSS = "train/step_loss"  # the loss of one batch, which says nothing of an epoch
LOG_INTERVAL = 20  # training steps


class KeptEpoch(NamedTuple):
    """The epoch whose weights a training kept.

    Attributes:
        number: Its number, counted from 1. It is 0 for a method that has no epochs.
        epochs: How many epochs ran.
        figures: What was measured in that epoch, under names such as ``val/auc_n``.
    """

    number: int
    epochs: int
    figures: dict[str, float]


class _EpochFigures(Callback):
    """Logs each epoch's figures with the epoch as their step, and stores them in its checkpoints.

    Attributes:
        epoch: The number of the latest epoch, counted from 1.
        figures: The figures that were measured in it.
    """

    def __init__(self) -> None:
        self.epoch = 0
        self.figures: dict[str, float] = {}

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Forgets the last validation, since this epoch may have none, or lack some figures."""
        for name in list(trainer.callback_metrics):
            if name.startswith("val/"):
                del trainer.callback_metrics[name]

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Makes the epoch the step of the validation's figures."""
        module.log("step", trainer.current_epoch + 1.0)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Makes the epoch the step of the training's figures, and notes all of the epoch's."""
        self.epoch = trainer.current_epoch + 1
        module.log("step", float(self.epoch))
        self.figures = {name: float(value) for name, value in trainer.callback_metrics.items()}
        self.figures.pop(STEP_LOSS, None)

    def state_dict(self) -> dict[str, Any]:
        """Returns what a checkpoint stores for this callback."""
        return {"epoch": self.epoch, "figures": self.figures}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the latest epoch, for a resumed training that has none left to run."""
        self.epoch = state_dict["epoch"]
        self.figures = state_dict["figures"]


class _OpenRunLogger(MLFlowLogger):
    """Logs to a run and leaves it open. Lightning would mark it finished before it has a model."""

    def finalize(self, status: str = "success") -> None:
        """Does nothing: the command sets the run's status."""


class _EpochPrinter(Callback):
    """Prints one line with the main figures after each epoch."""

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Prints the epoch's number, and those of ``PRINTED_FIGURES`` that were logged."""
        figures = [
            f"{name} {trainer.callback_metrics[name]:.4g}"
            for name in PRINTED_FIGURES
            if name in trainer.callback_metrics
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


def train_model(model: Model, work_folder: Path, run: MlflowRun | None) -> KeptEpoch:
    """Trains a model, and leaves it in evaluation mode with the weights of its best epoch.

    With several GPUs, every process calls this function. Only the main process loads the best
    epoch's weights, and the others keep those of the last epoch.

    Args:
        model: The model to train.
        work_folder: Where Lightning's checkpoints go. If it holds a ``last.ckpt``, training
            resumes from that.
        run: The MLflow run to log to, or ``None`` in any process but the main one.

    Returns:
        The epoch that was kept. That is the last one if no epoch was validated.
    """
    latest = _EpochFigures()
    trainer = _make_trainer(model, work_folder, run, latest)
    data = FaceDataModule(
        model.examples,
        model.labels,
        model.usable,
        model.checked_sample,
        model.sampling,
        model.draw_weights,
    )
    last = work_folder / "last.ckpt"
    resume_from = last if last.exists() else None
    trainer.fit(model.train(), datamodule=data, ckpt_path=resume_from, weights_only=True)

    epochs = latest.epoch or trainer.current_epoch
    kept = KeptEpoch(epochs, epochs, latest.figures)
    best = work_folder / "best.ckpt"
    if trainer.is_global_zero and best.exists():
        saved = checkpoint.read(best)
        model.load_state_dict(saved["state_dict"])
        # A killed training of an earlier release did not store its figures.
        figures = saved["callbacks"].get(latest.state_key, {}).get("figures", {})
        kept = KeptEpoch(saved["epoch"] + 1, epochs, figures)
    model.eval().to(trainer.strategy.root_device)
    return kept


def _make_trainer(
    model: Model, work_folder: Path, run: MlflowRun | None, figures: _EpochFigures
) -> Trainer:
    """Returns Lightning's Trainer for the model.

    The user can replace the arguments that are chosen here, with ``trainer.KEY=VALUE`` on the
    command line.
    """
    shows_progress = sys.stdout.isatty()
    callbacks: list[Callback] = [figures, _EpochPrinter()]
    if shows_progress:
        callbacks.append(TQDMProgressBar())
    # With no metric to monitor, a checkpoint is overwritten after every epoch.
    validates = model.examples.held_out.any()
    monitors = {"best": SELECTION_METRIC, "last": None} if validates else {"last": None}
    for name, monitor in monitors.items():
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
        "logger": _OpenRunLogger(tracking_uri=run.tracker.uri, run_id=run.id) if run else False,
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
    if not validates:
        arguments["limit_val_batches"] = 0
    return Trainer(**arguments)
