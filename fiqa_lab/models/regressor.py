"""Learning one label per image: SDD-FIQA, DifFIQA(R), FaceQnet, and any labeller of your own."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import Model, ModelInputs

Criterion = Callable[[Tensor, Tensor], Tensor]
Loss = Literal["l1", "l2", "smooth_l1"] | Criterion
LOSSES: dict[str, Criterion] = {
    "l1": F.l1_loss,
    "l2": F.mse_loss,
    "smooth_l1": partial(F.smooth_l1_loss, beta=1.0),
}


def min_max(values: np.ndarray) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    if not high > low:
        raise UserError("The labels do not vary, so there is nothing to learn from them.")
    return (values - low) / (high - low)


class Regressor(Model):
    """Fits the labeller's labels.

    Args:
        loss: One of ``LOSSES``, or a function of the scores and the labels.
        standardise: Starts the head at the labels' mean and scale, so that no steps go on that.
    """

    needs_labels = True

    def __init__(self, inputs: ModelInputs, loss: Loss = "l2", standardise: bool = True) -> None:
        super().__init__(inputs)
        self.criterion = LOSSES[loss] if isinstance(loss, str) else loss
        self.usable = np.isfinite(self.labels)
        known = self.labels[self.usable & ~self.examples.held_out]
        if len(known) < 2 or not np.ptp(known):
            raise UserError("Fewer than two training images have labels that differ.")
        if standardise and self.network.head is not None:
            self.network.offset, self.network.scale = float(known.mean()), float(known.std())
            layers = [m for m in self.network.head.modules() if isinstance(m, nn.Linear)]
            if layers and not self.architecture.start:
                for parameter in layers[-1].parameters():
                    nn.init.zeros_(parameter)

    def loss(self, batch: Batch) -> Tensor:
        return self.criterion(self.network(batch.faces), batch.label).mean()
