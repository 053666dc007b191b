"""PCNet (Xie et al., 2020): a face quality score that is learnt from the similarity of pairs.

A network gives each face a score, which the paper calls its predictive confidence. It learns from
mated pairs, which are two images of one person. A face recognition network turns each of the two
into a vector, its embedding, and the pair's similarity is the cosine between those vectors. A low
similarity is blamed on the worse image, so the lower of the two scores is trained to equal it::

    loss = mean((min(score1, score2) - similarity)^2)

It is written from a brief, partly unconfirmed description of the method, not from its code, and the
optimiser's settings are ours. The paper trains a ResNet-18. With ``preset=paper`` we train
iresnet18, a variant of it for faces. The default, ``preset=laptop``, makes the scoring network
by fine-tuning a face recognition network.
"""

from torch import Tensor
from torch.nn.functional import mse_loss

from fiqa_lab.models.loading import Batch
from fiqa_lab.models.shared.pairwise import PairwiseModel


def pcnet_loss(quality: Tensor, similarity: Tensor) -> Tensor:
    """Returns the mean squared gap between each pair's lower score and its similarity.

    Args:
        quality: The predicted scores of both faces of each mated pair, ``[pairs, 2]``.
        similarity: The cosine between each pair's embeddings, ``[pairs]``.
    """
    return mse_loss(quality.amin(1), similarity)


class PcNet(PairwiseModel):
    """The model that trains PCNet. It has no settings of its own."""

    def loss(self, batch: Batch) -> Tensor:
        """Returns the ``pcnet_loss`` of a batch of mated pairs."""
        quality = self.network(batch.faces).view(-1, 2)  # a pair's two faces are adjacent
        return pcnet_loss(quality, self.pair_similarity(batch))
