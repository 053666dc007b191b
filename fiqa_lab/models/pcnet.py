"""PCNet (Xie et al., 2020): the worse face of a mated pair decides its similarity.

Written from a description of the method, not from its code.
"""

from torch import Tensor
from torch.nn.functional import mse_loss

from fiqa_lab.models.loading import Batch
from fiqa_lab.models.shared.pairwise import Pairwise


def pcnet_loss(confidence: Tensor, similarity: Tensor) -> Tensor:
    """``confidence`` is [pairs, 2]."""
    return mse_loss(confidence.amin(1), similarity)


class PcNet(Pairwise):
    def loss(self, batch: Batch) -> Tensor:
        return pcnet_loss(self.network(batch.faces).view(-1, 2), self.similarity(batch))
