"""LightQNet (Chen et al., 2021): a small network that minds the pairs near the decision threshold.

Written from a description of the method, not from its code. The exact target and weight below
are our own reading.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from fiqa_lab.models.examples import Examples
from fiqa_lab.models.model import Batch, as_image
from fiqa_lab.models.pairwise import Pairwise


def threshold_loss(quality: Tensor, similarity: Tensor, threshold: float, width: float) -> Tensor:
    """The worse of each pair in [pairs, 2] should say on which side of the threshold it falls."""
    distance = (similarity - threshold) / width
    weight = 0.1 + torch.exp(-(distance**2) / 2)
    return (weight * (quality.amin(1) - distance.sigmoid()) ** 2).sum() / weight.sum()


class LightQNet(Pairwise):
    def __init__(self, examples: Examples, settings: dict[str, Any]) -> None:
        super().__init__(examples, settings)
        teacher = examples.scores(examples.teacher(), examples.has_mate)
        self.labels = self.ranks = pd.Series(teacher).rank(pct=True).to_numpy()
        rows, rng = (
            np.flatnonzero(self.usable & ~examples.held_out),
            np.random.default_rng(self.seed),
        )
        mated = [examples.unit[row] @ examples.unit[self.mate(row, rng)] for row in rows[:20_000]]
        self.threshold = float(np.quantile(mated, self.settings.threshold_fnmr))

    def loss(self, batch: Batch) -> Tensor:
        quality = self.network(as_image(batch["image"])).view(-1, 2)
        taught = self.look_up(self.ranks, torch.stack([batch["row"], batch["mate"]], 1))
        distillation = mse_loss(quality, torch.where(taught.isnan(), quality.detach(), taught))
        pairs = threshold_loss(quality, self.similarity(batch), self.threshold, self.settings.width)
        return pairs + self.settings.distillation * distillation
