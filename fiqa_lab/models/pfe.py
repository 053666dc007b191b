"""PFE, probabilistic face embeddings (Shi and Jain, 2019): a poor face has an uncertain embedding.

A frozen face recognition network gives each face an embedding vector, mu. PFE takes that as the
mean of a Gaussian, and a new head learns its variance, sigma^2, in each dimension. The head learns
from mated pairs, which are two images of one person. Both should have the same true embedding, so
the head learns to give large variances to a pair whose mu1 and mu2 lie far apart::

    loss = mean over pairs, of the sum over dimensions, of
           (mu1 - mu2)^2 / (sigma1^2 + sigma2^2) + log(sigma1^2 + sigma2^2)

The quality score is the inverse of the harmonic mean of sigma.

We wrote this module from a brief description of the method, parts of which we could not confirm,
and not from the authors' code. The optimiser's settings are ours. The default settings (the preset
``laptop``) add artificially degraded copies of the images.

The head reads the network's last feature map, before any pooling. A pooled vector says who the
person is, but little about how uncertain that is.
"""

from typing import cast

import numpy as np
from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.pairwise import PairwiseModel
from fiqa_lab.nets.heads import UncertaintyHead
from fiqa_lab.process.arithmetic import in_32_bits

#: Before training, a face's variances add up to this. The loss is least when a pair's variances
#: add up to its squared distance. For unit-length embeddings with a typical mated pair's cosine of
#: 0.5, that is 2 - 2 * 0.5 = 1. Each of the two faces takes half.
INITIAL_TOTAL_VARIANCE = 0.5


def mutual_likelihood_loss(first: Tensor, second: Tensor, log_variance: Tensor) -> Tensor:
    """Returns the loss that the module's docstring gives.

    That is the paper's mutual likelihood score times -2, without its constant term.

    Args:
        first: The embedding of each pair's first face, ``[pairs, D]``.
        second: The embedding of each pair's second face, ``[pairs, D]``.
        log_variance: The logarithms of both faces' predicted variances, ``[pairs, 2, D]``.
    """
    pair_variance = log_variance.exp().sum(1)
    return ((first - second) ** 2 / pair_variance + pair_variance.log()).sum(1).mean()


class Pfe(PairwiseModel):
    """The model that trains PFE. It has no settings of its own.

    Raises:
        UserError: If the network's head is not the one named ``uncertainty``.
    """

    def __init__(self, inputs: ModelInputs) -> None:
        super().__init__(inputs)
        head = self.network.head
        if not isinstance(head, UncertaintyHead):
            raise UserError("PFE needs model.head={name:uncertainty}.")
        self._predict_log_variance = head.log_variance
        # The head starts by giving every face, and every dimension, the same variance.
        last_layer = cast(nn.Linear, head.layers[-1])
        nn.init.constant_(last_layer.bias, np.log(INITIAL_TOTAL_VARIANCE / last_layer.out_features))
        nn.init.zeros_(last_layer.weight)

    def loss(self, batch: Batch) -> Tensor:
        """Returns the ``mutual_likelihood_loss`` of a batch of mated pairs."""
        features, _ = self.network.embed(batch.faces)
        # A pair's two faces are next to each other, so [2 * pairs, D] becomes [pairs, 2, D].
        log_variance = in_32_bits(self._predict_log_variance, features).unflatten(0, (-1, 2))
        first, second = self.pair_embeddings(batch)
        return mutual_likelihood_loss(first, second, log_variance)
