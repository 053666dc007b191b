"""The default model, which learns to predict one label for each face.

A label is the quality that a training face should get, and a function called the labeller computes
it. The network is a backbone, followed by a head: the last few layers, which output the score.
Several published methods differ only in their labeller, and so share this model: see ``sdd.py``,
``diffiqa_r.py`` and ``faceqnet.py``.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import Model, ModelInputs

#: A loss function. It takes the predicted scores and the labels, both ``[B]``.
Criterion = Callable[[Tensor, Tensor], Tensor]
Loss = Literal["l1", "l2", "smooth_l1"] | Criterion
LOSSES: dict[str, Criterion] = {
    "l1": F.l1_loss,
    "l2": F.mse_loss,
    "smooth_l1": partial(F.smooth_l1_loss, beta=1.0),
}


def min_max_scaled(values: np.ndarray) -> np.ndarray:
    """Returns the values scaled so that the lowest is 0 and the highest is 1. NaN stays NaN.

    Raises:
        UserError: If the values do not vary.

    Example:
        >>> min_max_scaled(np.array([2.0, 3.0, 6.0])).tolist()
        [0.0, 0.25, 1.0]
    """
    low = np.nanmin(values)
    high = np.nanmax(values)
    if not high > low:
        raise UserError("The labels do not vary, so there is nothing to learn from them.")
    return (values - low) / (high - low)


class Regressor(Model):
    """The default ``Model``, whose network learns to predict the labeller's labels.

    A model's YAML file can name its class with the key ``_target_``. If it names none, this class
    is used, and the file must name a ``labeller``. Faces whose label is NaN are left out.

    Args:
        inputs: The examples, labels, network and shared settings.
        loss: ``l2`` (the squared error), ``l1``, ``smooth_l1``, or any function of the predicted
            scores and the labels, both ``[B]``. Its result is averaged. In YAML, give a function or
            a class by its import path, as in ``loss: mine.loss``, or with further arguments, as in
            ``loss: {_target_: mine.loss, weight: 3}``.
        standardise: Whether the score is ``head's output * std + mean``, with the standard
            deviation and the mean of the training labels. Training then need not learn the labels'
            scale. A new head starts with an output of 0, and so predicts the mean for every face.

    Raises:
        UserError: If the training labels do not take at least two different values.
    """

    needs_labels = True

    def __init__(self, inputs: ModelInputs, loss: Loss = "l2", standardise: bool = True) -> None:
        super().__init__(inputs)
        self.criterion = LOSSES[loss] if isinstance(loss, str) else loss
        self.usable = np.isfinite(self.labels)  # a mask of the faces that the model can use
        training_labels = self.labels[self.usable & ~self.examples.held_out]
        if len(training_labels) < 2 or not np.ptp(training_labels):
            raise UserError("Fewer than two training images have labels that differ.")
        if standardise and self.network.head is not None:
            self.network.offset = float(training_labels.mean())
            self.network.scale = float(training_labels.std())
            # `start` names a checkpoint to continue from, whose head must keep what it has learnt.
            if not self.architecture.start:
                _zero_last_linear_layer(self.network.head)

    def loss(self, batch: Batch) -> Tensor:
        """Returns the mean of the loss function over the batch's predicted scores and labels."""
        return self.criterion(self.network(batch.faces), batch.label).mean()


def _zero_last_linear_layer(head: nn.Module) -> None:
    """Sets the weights and bias of the head's last linear layer to 0, if it has such a layer."""
    linear_layers = [layer for layer in head.modules() if isinstance(layer, nn.Linear)]
    if linear_layers:
        for parameter in linear_layers[-1].parameters():
            nn.init.zeros_(parameter)
