"""The settings that all trainable methods share. A YAML gives only those that differ."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from fiqa_lab.config.options import Count, Whole
from fiqa_lab.errors import UserError, unknown

OPTIMIZERS: dict[str, Any] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
}


@dataclass
class Architecture:
    """The network.

    Attributes:
        backbone: ``recognizer`` to fine-tune that, or a layout: ``backbone`` and ``preprocess``.
        start: A checkpoint to continue from.
        imagenet: The tag of timm's weights that the ``small`` backbone starts from.
        tune: How many of the backbone's last tensors learn; by default all.
        output: The spread and centre of the scores, so that the head works at unit scale.
        half: Whether kernels are stored in half precision.
    """

    backbone: Literal["recognizer"] | dict[str, Any] = "recognizer"
    head: dict[str, Any] | None = field(default_factory=lambda: {"name": "linear"})
    start: str | None = None
    imagenet: str | None = None
    tune: Whole | None = None
    freeze_norm: bool = False
    output: tuple[float, float] = (1.0, 0.0)
    half: bool = False


@dataclass
class Sampling:
    """The batches.

    Attributes:
        views: Degraded views of each image, which are embedded and labelled like images.
        degrade: The share of faces that get a random fault, and keep their label.
        balanced: Draws evenly across the labels' range.
        validation_size: The most images behind the validation loss.
    """

    views: Whole = 0
    mirror: bool = True
    degrade: float = 0.0
    balanced: bool = False
    batch_size: Count = 32
    epoch_size: Count | None = None
    validation_size: Count | None = None


@dataclass
class Schedule:
    """The optimisation.

    Attributes:
        optimizer: ``name`` (``adam``, ``adamw`` or ``sgd``) and its arguments.
        head_lr_sum: Without ``head_lr``, the head's rate is this over the number of values in the
            feature map, which is 192 for EdgeFace and 25,088 for ArcFace.
        milestones: The epochs at which the rates fall by ``gamma``; by default, a cosine.
        select: The validation figure by which the best epoch is kept.
    """

    optimizer: dict[str, Any] = field(default_factory=lambda: {"name": "adamw"})
    lr: float = 1e-3
    head_lr: float | None = None
    head_lr_sum: float | None = None
    clip: float | None = None
    accumulate: Count = 1
    epochs: Count = 3
    milestones: list[int] | None = None
    gamma: float = 0.1
    select: Literal["auc_n", "loss"] = "auc_n"

    def __post_init__(self) -> None:
        self.optimizer_for([{"params": [torch.zeros(1)]}])  # so that a mistake shows at once

    def optimizer_for(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        options = dict(self.optimizer)
        if (name := options.pop("name", "")) not in OPTIMIZERS:
            raise unknown("model.optimizer.name", name, OPTIMIZERS)
        try:
            return OPTIMIZERS[name](groups, **options)
        except (TypeError, ValueError) as error:
            raise UserError(f"model.optimizer: {error}") from error
