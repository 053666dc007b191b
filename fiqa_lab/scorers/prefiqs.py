"""PreFIQs (Kolf et al., 2026), which rates a face by comparing a network with a pruned copy.

It prunes a copy of a face recogniser, by setting the smallest weights to zero. A good face gets
nearly the same embedding (the recogniser's output vector) from both networks.

This is written from the authors' description, and departs from it in two ways:

- They prune 40% of the weights. That suits their large network, but breaks a compact one, so we
  choose the share to suit the recogniser.
- Most ONNX files have each batch norm merged into its convolution, which rescales the weights. In
  such a file, different weights are pruned than in the authors' method.
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.config.options import Share
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import Engine, to_tensor
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.recognizers.samples import sample_faces
from fiqa_lab.scorers.scorer import Faces, Probe

#: The shares of the weights to try pruning, starting with the paper's. The largest share that
#: leaves the network working is taken, because with too little pruning all faces score alike. For
#: instance, pruning a tenth of the recogniser EdgeFace does not move its embeddings at all.
CANDIDATE_SHARES = (0.4, 0.3, 0.2, 0.1)
#: A pruned network still works if, on sample faces, its embeddings have at least this mean cosine
#: with those of the original.
MIN_WORKING_COSINE = 0.9


def pruned_copy(network: Network, share: float) -> Network:
    """Returns a copy of a network in which this share of the weights, the smallest ones, is zero.

    Only the weights of convolutions and linear layers count, and one threshold serves them all.
    """
    network = copy.deepcopy(network).cpu().requires_grad_(False)
    layers = network.backbone.modules()
    weights = [layer.weight for layer in layers if isinstance(layer, nn.Conv2d | nn.Linear)]
    if not weights:
        raise UserError("PreFIQs prunes convolutions and linear layers, and this network has none.")
    magnitudes = torch.cat([weight.abs().flatten() for weight in weights]).numpy()
    threshold = float(np.quantile(magnitudes, share, method="lower", overwrite_input=True))
    for weight in weights:
        weight[weight.abs() <= threshold] = 0
    return network


def embedding_agreement(embeddings: Tensor, others: Tensor) -> Tensor:
    """Returns how well each pair of embeddings agrees, from 0 (opposite) to 1 (same direction).

    Both arguments are ``[N, D]``. Each row is scaled to unit length, so two rows are at most 2
    apart, and the result is ``1 - distance / 2``.

    Example:
        >>> embedding_agreement(torch.tensor([[2.0], [2.0]]), torch.tensor([[5.0], [-5.0]]))
        tensor([1., 0.])
    """
    return 1 - (F.normalize(embeddings) - F.normalize(others)).norm(dim=1) / 2


class PreFiqsNetwork(nn.Module):
    """All of PreFIQs as one module for export, made from a recogniser and its pruned copy."""

    def __init__(self, whole: Network, pruned: Network) -> None:
        super().__init__()
        self.whole = whole
        self.thinned = pruned  # Renaming this attribute would rename the tensors in exported files.

    def forward(self, x: Tensor) -> Tensor:
        """Returns the scores, ``[N]``, of RGB crops in 0..1, ``[N, 3, size, size]``."""
        return embedding_agreement(self.whole(x), self.thinned(x))


class PreFiqs(Probe):
    """Scores a face from 0 to 1, by how well its embedding survives the pruning of the recogniser.

    Args:
        recognizer: The network to prune a copy of. (A ``Probe`` is a scorer that uses one.)
        share: The share of the weights to prune. By default, it is the largest of 0.4, 0.3, 0.2 and
            0.1 that leaves the network working, or 0.1 if none does. It counts as working if sample
            faces' embeddings keep a mean cosine of 0.9 with their embeddings before the pruning.

    Attributes:
        resolved_settings: ``{"share": ...}``, with the share that was chosen. It is recorded with
            the scorer's other settings, since the scores depend on it.
    """

    thread_safe = True

    def __init__(self, recognizer: Recognizer, share: Share | None = None) -> None:
        super().__init__(recognizer)
        samples = to_tensor(sample_faces(self.size), "cpu")
        original_embeddings = recognizer.network.cpu()(samples).detach()
        candidates = (share,) if share else CANDIDATE_SHARES
        for candidate in candidates:
            pruned = pruned_copy(recognizer.network, candidate)
            cosine = F.cosine_similarity(original_embeddings, pruned(samples)).mean().item()
            if cosine >= MIN_WORKING_COSINE:
                break
        # If no candidate worked, the loop has left the last and smallest one in these variables.
        self.share = candidate
        self.pruned = pruned
        self.resolved_settings = {"share": self.share}
        self.engine = Engine(self.pruned, self.size)
        note = f"PreFIQs prunes {self.share:.0%} of {recognizer.name}'s weights."
        if cosine < MIN_WORKING_COSINE:
            note += (
                f" That breaks it: sample faces keep a cosine of {cosine:.2f} with their own "
                "embeddings. Lower scorer.prefiqs.share."
            )
        self.notes = (note,)

    def __call__(self, faces: Faces) -> Tensor:
        """Returns each face's score, ``[N]``."""
        embeddings = faces.embeddings
        (pruned_embeddings,) = self.engine(faces.tensor)
        return embedding_agreement(embeddings, pruned_embeddings)

    def as_network(self) -> nn.Module:
        """Returns both networks and their comparison as one module, from RGB in 0..1 to scores."""
        return PreFiqsNetwork(self.recognizer.network, self.pruned)
