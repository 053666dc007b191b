"""Trainings of a few steps, by which the tests compare devices and precisions."""

import copy
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins import MixedPrecision

from fiqa_lab import config
from fiqa_lab.builder.method import build_method
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config.override import parse_overrides
from fiqa_lab.models.lightqnet import TeacherHead
from fiqa_lab.models.shared.training import train_model
from fiqa_lab.nets.architectures import iresnet

PRECISIONS = ("32", "bf16-mixed", "16-mixed")


def preset_settings(model, preset):
    return config.load("model", model)["presets"][preset]


#: Every model but those, such as FROQ, that take no steps.
TRAINED_MODELS = [
    model for model in config.choices("model") if "optimizer" in preset_settings(model, "paper")
]


def short_training(model, people, *more, preset="laptop", steps, batch_size=8):
    """Returns the settings of ``train`` for one epoch of a few small steps, with no download."""
    # RankIQA makes 24 images of each sample, and the diffusion model is slow on a CPU.
    batch_size = max(1, batch_size // {"rankiqa": 8, "ddpm": 4}.get(model, 1))
    settings = {
        "epochs": 1,
        "batch_size": batch_size,
        "epoch_size": steps * batch_size,
        "accumulate": 1,
        "validation_size": 4,
        "views": 1,
        "imagenet": "null",
    }
    known = preset_settings(model, preset)
    if known.get("top"):  # eDifFIQA's class centres would need ten good images of a person.
        settings |= {"top": 1, "least_images": 2}
    if "source" in (known.get("backbone") or ()):
        settings["backbone"] = "recognizer"
    words = [f"model.{key}={value}" for key, value in settings.items() if key in known]
    if "repeats" in config.load("model", model).get("for_teacher", ()):
        words.append("scorer=norm")  # The paper's teacher, DifFIQA, needs a download.
    data = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "workers=0"
    return f"model={model}", f"preset={preset}", *data, *words, *more


def shrink_large_networks(monkeypatch, model):
    """Makes the largest networks quick on a CPU, and returns any further settings for that.

    An IResNet keeps one block in each stage, and its first three stages get few channels.
    """
    monkeypatch.setattr(iresnet, "STAGE_WIDTHS", (16, 16, 16, 512))
    for depth in iresnet.BLOCKS_PER_STAGE:
        monkeypatch.setitem(iresnet.BLOCKS_PER_STAGE, depth, (1, 1, 1, 1))
    if model == "ddpm":
        return ["model.widths=[16,16]"]
    return ["model.levels={blur:[3.3],jpeg:[4]}"] if model == "rankiqa" else []


class Steps(NamedTuple):
    """What some steps of training did.

    Attributes:
        losses: The loss of each step.
        gradients: The last step's gradient of each trainable tensor, by name, or ``None``.
        moved: The names of the trainable tensors that changed.
        images_per_second: The speed of the median step after the first, or NaN if there is none.
    """

    losses: list[float]
    gradients: dict[str, torch.Tensor | None]
    moved: set[str]
    images_per_second: float


def _copy_on_cpu(tensor):
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)


class _Recorder(Callback):
    def __init__(self):
        self.losses = []
        self.times = []

    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        assert outputs["loss"].device == model.device == trainer.strategy.root_device
        self.losses.append(outputs["loss"].item())
        self.times.append(time.perf_counter())
        self.images = batch.image.shape[:-3].numel()

    def on_before_optimizer_step(self, trainer, model, optimizer):
        if trainer.is_last_batch:
            self.gradients = {
                name: None if tensor.grad is None else _copy_on_cpu(tensor.grad)
                for name, tensor in model.named_parameters()
                if tensor.requires_grad
            }


class PreparedTraining:
    """A model and its data as ``train`` builds them, which can be trained afresh again and again.

    Its steps are Lightning's, but without validation, checkpoints or MLflow, which take longer.
    """

    def __init__(self, *words):
        checked = config.configure("train", parse_overrides([*words, "trainer.accelerator=cpu"]))
        builder = Builder(checked.cfg)
        dataset = builder.dataset()
        self.model = build_method(builder, dataset.aligner).model_for(dataset, checked.options)

        def keep_data(trainer, model, datamodule, **kwargs):
            self.data = datamodule

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Trainer, "fit", keep_data)
            train_model(self.model, Path("unused"), None)
        # A head that starts at zero would give the layers before it no gradient in the first step.
        generator = torch.Generator().manual_seed(0)
        for tensor in self.model.parameters():
            if tensor.requires_grad and tensor.ndim > 1 and not tensor.any():
                tensor.data.normal_(std=0.1 / tensor[0].numel() ** 0.5, generator=generator)
        self.start = copy.deepcopy(self.model.state_dict())

    def run(self, accelerator, precision, loss_scale=None):
        """Trains from the starting weights, and returns the ``Steps``.

        ``loss_scale`` replaces the large factor with which ``16-mixed`` starts.
        """
        self.model.load_state_dict(self.start)
        self.model.zero_grad()
        for module in self.model.modules():
            if isinstance(module, TeacherHead):  # It keeps feature maps on the last run's device.
                module._kept_maps.clear()
        arithmetic = {"precision": precision}
        if loss_scale and (accelerator, precision) == ("gpu", "16-mixed"):
            scaler = torch.amp.GradScaler(init_scale=loss_scale)
            arithmetic = {"plugins": MixedPrecision(precision, "cuda", scaler)}
        recorder = _Recorder()
        trainer = Trainer(
            accelerator=accelerator,
            devices=1,
            **arithmetic,
            max_epochs=1,
            limit_val_batches=0,
            gradient_clip_val=self.model.schedule.clip,
            callbacks=[recorder],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(self.model, datamodule=self.data)
        end = self.model.state_dict()
        assert all(tensor.sum().isfinite() for tensor in end.values())
        moved = {name for name in recorder.gradients if not end[name].equal(self.start[name])}
        durations = np.diff(recorder.times)
        speed = recorder.images / np.median(durations) if len(durations) else np.nan
        return Steps(recorder.losses, recorder.gradients, moved, speed)
