"""Rates a face by how alike a recogniser finds the face and its mirror image.

A recogniser is a face recognition network, and its embedding is the vector by which faces are
compared. Mirroring a face does not change who it shows, so the embedding should stay where it is.
It moves most for faces that the recogniser is unsure of, such as turned or partly covered ones.

The quality methods FaceQAN, DifFIQA and FROQ each include a comparison with the mirror image. This
baseline is ours, and is that comparison alone. It shows what the rest of such a method adds.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from fiqa_lab.nets.network import Network
from fiqa_lab.scorers.scorer import Faces, Probe


class MirrorNetwork(nn.Module):
    """The whole scorer as one module for export, made from a recogniser's network."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        """Returns the scores, ``[N]``, of RGB crops in 0..1, ``[N, 3, size, size]``."""
        return cosine_similarity(self.network(x), self.network(x.flip(3)))


class Mirror(Probe):
    """Scores a face by the cosine between its embedding and that of its left-right mirror image.

    The best possible score is 1. Any symmetric picture gets it, even a blank one.
    """

    thread_safe = True

    @torch.no_grad()
    def __call__(self, faces: Faces) -> Tensor:
        """Returns each face's score, ``[N]``."""
        _, mirrored = self.recognizer.embed(faces.tensor.flip(3))
        return cosine_similarity(faces.embeddings, mirrored)

    def as_network(self) -> nn.Module:
        """Returns the whole scorer as one network from pixels to scores, for ``export``."""
        return MirrorNetwork(self.recognizer.network)
