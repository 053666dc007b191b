"""PFE (Shi and Jain, 2019): an embedding is a Gaussian, and a head learns its variance.

Written from a description of the method, not from its code.
"""

from typing import Any

import numpy as np
from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.pairwise import Pairwise
from fiqa_lab.nets.heads import UncertaintyHead


def mutual_likelihood_loss(first: Tensor, second: Tensor, log_variance: Tensor) -> Tensor:
    """Twice the negated mutual likelihood score, less a constant. The last is [pairs, 2, D]."""
    variance = log_variance.exp().sum(1)
    return ((first - second) ** 2 / variance + variance.log()).sum(1).mean()


class Pfe(Pairwise):
    def __init__(self, inputs: ModelInputs) -> None:
        super().__init__(inputs)
        if not isinstance(self.network.head, UncertaintyHead):
            raise UserError("PFE needs model.head={name:uncertainty}.")
        self.variances = self.network.head.log_variance
        # Start near the variance of unit embeddings whose mated cosine is one half.
        last: Any = self.network.head.layers[-1]
        nn.init.constant_(last.bias, np.log(0.5 / last.out_features))
        nn.init.zeros_(last.weight)

    def loss(self, batch: Batch) -> Tensor:
        features, _ = self.network.embed(batch.faces)
        log_variance = self.variances(features).unflatten(0, (-1, 2))
        return mutual_likelihood_loss(*self.embeddings(batch), log_variance)
