"""Runs a pipeline's stages (its steps of work) as callbacks of PyTorch Lightning's prediction loop.

Lightning chooses the device, and can run the loop in several processes. It takes seconds to import,
so a ``Pipeline`` imports this module only if it has something to compute.
"""

from collections.abc import Iterable

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from fiqa_lab.config.options import HARDWARE, RuntimeOptions
from fiqa_lab.pipeline.photos import PhotoBatch
from fiqa_lab.pipeline.stages import Stage
from fiqa_lab.process.arithmetic import full_precision
from fiqa_lab.process.setup import TERMINATED_STATUS


def chosen_device(runtime: RuntimeOptions) -> torch.device:
    """Returns the device on which this process runs its networks, given these settings."""
    return predicting_trainer(runtime, stages=()).strategy.root_device


def predicting_trainer(runtime: RuntimeOptions, stages: Iterable[Stage]) -> Trainer:
    """Returns a Trainer that runs the stages on the chosen hardware, and writes nothing."""
    return Trainer(
        **{key: runtime.trainer[key] for key in HARDWARE},
        callbacks=[_StageCallback(stage) for stage in stages],
        inference_mode=False,  # some scorers take gradients
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )


def predict(trainer: Trainer, batches: Iterable[PhotoBatch]) -> None:
    """Passes each batch through the stages of a Trainer that ``predicting_trainer`` made."""
    with full_precision():
        trainer.predict(_PlaceholderModule(), batches, return_predictions=False)
    _exit_if_terminated(trainer)  # The signal may have come during the last batch.
    # A Trainer refers to itself, so it is freed only long after its last use. Its stages, which
    # hold all the results, must not wait for that.
    trainer.callbacks.clear()  # type: ignore[attr-defined]


def _exit_if_terminated(trainer: Trainer) -> None:
    """Exits if the process got SIGTERM, which Lightning traps but acts on only in training."""
    if trainer.received_sigterm:
        raise SystemExit(TERMINATED_STATUS)


class _StageCallback(Callback):
    """Hands each batch of Lightning's loop to one stage."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: object,
        batch: PhotoBatch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Has the stage work on the batch, on the run's device. Lightning calls this."""
        self.stage.fill_in(batch, str(pl_module.device))


class _PlaceholderModule(LightningModule):
    """A module that computes nothing, since the stages do the work as callbacks.

    Lightning needs one to run its loop, and its device tells the stages where to compute.
    """

    def __init__(self) -> None:
        super().__init__()
        self.anchor = torch.nn.Parameter(torch.zeros(1))  # a distributed run needs a parameter

    def predict_step(self, batch: PhotoBatch) -> None:
        """Only checks whether the process is to stop. Lightning calls this for each batch."""
        _exit_if_terminated(self.trainer)
