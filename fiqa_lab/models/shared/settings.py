"""The settings that all trainable methods share, with their defaults.

A method's YAML file gives only the settings that differ from these defaults, and a user changes any
of them with ``model.KEY=VALUE``. Below, a face's *label* is the quality that the model learns to
predict, and its *embedding* is the vector that a face recognition network gives for it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from fiqa_lab.config.options import WholeFromOne, WholeFromZero
from fiqa_lab.errors import UserError, unknown_name_error

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
}


@dataclass
class Architecture:
    """The settings that describe the network: a backbone, and a head that gives the quality score.

    Attributes:
        backbone: The word ``recognizer``, to fine-tune the run's face recognition network. For any
            other network it is a dictionary. That has its own key ``backbone`` (the architecture's
            ``name`` and arguments), the key ``preprocess`` (the input's size and scaling), and
            perhaps ``source`` (a published file of weights).
        head: The head's ``name`` and arguments. For example, ``{name: map, dropout: 0.5}`` is a
            head that reads the backbone's whole feature map. With ``None``, the network gives the
            backbone's output vector, the embedding, in place of a score.
        start: The path of a checkpoint whose weights to start from.
        imagenet: Which ImageNet weights to start from, such as ``ra_in1k``. That is the name by
            which the library timm knows them. With ``None``, the weights start random. It applies
            only to the backbone named ``small``.
        tune: How many of the backbone's last parameter tensors learn. With ``None``, all do.
        freeze_norm: Whether the backbone's batch norm layers keep their running statistics.
        output: A scale and an offset. The score is the head's output times the scale, plus the
            offset, so that the head itself can work with values near 0 and a spread near 1.
        half: Whether the checkpoint stores weight matrices and convolution kernels as 16-bit
            floats, which halves its size.
    """

    backbone: Literal["recognizer"] | dict[str, Any] = "recognizer"
    head: dict[str, Any] | None = field(default_factory=lambda: {"name": "linear"})
    start: str | None = None
    imagenet: str | None = None
    tune: WholeFromZero | None = None
    freeze_norm: bool = False
    output: tuple[float, float] = (1.0, 0.0)
    half: bool = False


@dataclass
class Sampling:
    """The settings that describe which faces are drawn into batches, and how they are augmented.

    Attributes:
        views: How many damaged (for instance, blurred) copies of each image to make before
            training. Each copy gets an embedding and a label of its own.
        mirror: Whether half of the faces, at random, are mirrored from left to right.
        degrade: The share of faces that get random damage as they are drawn. Unlike the copies that
            ``views`` makes, such a face keeps the label and the embedding of the undamaged one.
        balanced: Whether to draw evenly across the labels' range, so that rare labels come up as
            often as common ones.
        batch_size: The number of examples in a batch, over all processes together.
        epoch_size: The number of examples in an epoch. With ``None``, as many as there are.
        validation_size: The validation loss uses at most this many examples. ``None`` means all.
    """

    views: WholeFromZero = 0
    mirror: bool = True
    degrade: float = 0.0
    balanced: bool = False
    batch_size: WholeFromOne = 32
    epoch_size: WholeFromOne | None = None
    validation_size: WholeFromOne | None = None


@dataclass
class Schedule:
    """The settings that describe the optimisation.

    Attributes:
        optimizer: ``name`` (``adam``, ``adamw`` or ``sgd``) and PyTorch's arguments for it.
        lr: The learning rate of the backbone.
        head_lr: The learning rate of the head, and of all else outside the backbone. If neither
            this nor ``head_lr_sum`` is set, the head's rate is ``lr``.
        head_lr_sum: Another way to set the head's rate, used only if ``head_lr`` is not set. The
            rate is then ``head_lr_sum / n``, where n is the size of the backbone's feature map. A
            head with more inputs needs a lower rate, so one ``head_lr_sum`` suits backbones as
            different as EdgeFace (n = 1,728) and ArcFace (n = 25,088).
        clip: The norm at which the gradients are clipped, if they are.
        accumulate: How many batches make one step of the optimiser.
        epochs: The number of epochs.
        milestones: The epochs after which the rates are multiplied by ``gamma``. With an empty
            list the rates are constant, and with ``None`` they warm up and then follow a cosine.
        gamma: The factor on the rates at each milestone.
        select: The validation figure whose lowest value marks the epoch to keep. ``loss`` is the
            model's own loss. ``auc_n`` measures how many recognition errors remain as the faces
            with the lowest scores are discarded.
    """

    optimizer: dict[str, Any] = field(default_factory=lambda: {"name": "adamw"})
    lr: float = 1e-3
    head_lr: float | None = None
    head_lr_sum: float | None = None
    clip: float | None = None
    accumulate: WholeFromOne = 1
    epochs: WholeFromOne = 3
    milestones: list[int] | None = None
    gamma: float = 0.1
    select: Literal["auc_n", "loss"] = "auc_n"

    def __post_init__(self) -> None:
        # Making a throw-away optimiser reports a mistaken setting before any image is read.
        self.optimizer_for([{"params": [torch.zeros(1)]}])

    def optimizer_for(self, parameter_groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """Returns the configured optimiser for these PyTorch parameter groups.

        Raises:
            UserError: If the optimiser's name or one of its arguments is wrong.
        """
        arguments = dict(self.optimizer)
        name = arguments.pop("name", "")
        if name not in OPTIMIZERS:
            raise unknown_name_error("model.optimizer.name", name, OPTIMIZERS)
        try:
            return OPTIMIZERS[name](parameter_groups, **arguments)
        except (TypeError, ValueError) as error:
            raise UserError(f"model.optimizer: {error}") from error
