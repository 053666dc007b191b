"""LightQNet (Chen et al., 2021): a small network that minds the pairs near the decision threshold.

Written from a description of the method, not from its code. The exact target and weight below
are our own reading.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from fiqa_lab.config.options import Share
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.pairwise import Pairwise


def threshold_loss(quality: Tensor, similarity: Tensor, threshold: float, width: float) -> Tensor:
    """The worse of each pair in [pairs, 2] should say on which side of the threshold it falls."""
    distance = (similarity - threshold) / width
    weight = 0.1 + torch.exp(-(distance**2) / 2)
    return (weight * (quality.amin(1) - distance.sigmoid()) ** 2).sum() / weight.sum()


def teacher_ranks(examples: Examples, teacher: Teacher) -> np.ndarray:
    return pd.Series(examples.scores(teacher, examples.has_mate)).rank(pct=True).to_numpy()


class LightQNet(Pairwise):
    def __init__(
        self, inputs: ModelInputs, threshold_fnmr: Share, width: float, distillation: float
    ) -> None:
        super().__init__(inputs)
        self.width, self.distillation = width, distillation
        unit, rng = self.examples.unit, np.random.default_rng(self.seed)
        rows = np.flatnonzero(self.usable & ~self.examples.held_out)[:20_000]
        mated = [unit[row] @ unit[self.mate(row, rng)] for row in rows]
        self.threshold = float(np.quantile(mated, threshold_fnmr))

    def loss(self, batch: Batch) -> Tensor:
        quality = self.network(batch.faces).view(-1, 2)
        taught = torch.stack([batch.label, self.look_up(self.labels, batch.extra["mate"])], 1)
        distillation = mse_loss(quality, torch.where(taught.isnan(), quality.detach(), taught))
        pairs = threshold_loss(quality, self.similarity(batch), self.threshold, self.width)
        return pairs + self.distillation * distillation
