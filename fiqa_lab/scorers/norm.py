"""Rates a face by the length of its raw embedding: a recogniser's output, before it is normalised.

A recogniser is a face recognition network, and its embedding is the vector by which faces are
compared. Many recognisers, such as ArcFace, tend to give longer embeddings to better faces,
although their training looks only at the direction. The score costs nothing beyond the embedding,
so it is a common baseline.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fiqa_lab.errors import UserError
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe

if TYPE_CHECKING:  # A study whose results are all cached needs no PyTorch.
    from torch import Tensor, nn

#: Lengths with a smaller standard deviation than this count as all the same.
MIN_LENGTH_DEVIATION = 1e-5


class Norm(Probe):
    """Scores a face by the length of its embedding, on a scale that depends on the recogniser.

    Its base class, ``Probe``, is for scorers that compute their score from a recogniser's outputs.

    Raises:
        UserError: If the recogniser scales all its embeddings to one length.
    """

    thread_safe = True

    def __init__(self, recognizer: Recognizer) -> None:
        super().__init__(recognizer)
        # A network that we do not know, such as a user's ONNX file, may normalise its embeddings.
        if recognizer.may_normalize and _gives_one_length(recognizer):
            raise UserError(
                f"scorer=norm needs raw embeddings, but {recognizer.name}'s all have one length."
            )

    def __call__(self, faces: Faces) -> Tensor:
        """Returns each face's score, ``[N]``."""
        return faces.embeddings.norm(dim=1)

    def as_network(self) -> nn.Module:
        """Returns the whole scorer as one network from pixels to scores, for ``export``.

        It is the recogniser's network, followed by a head that computes the embedding's length.
        """
        from fiqa_lab.nets.network import Network

        network = self.recognizer.network
        scorer = Network(network.backbone, network.module_specs["preprocess"], {"name": "norm"})
        scorer.length_layer = network.length_layer
        return scorer


def _gives_one_length(recognizer: Recognizer) -> bool:
    """Returns whether a dark and a light grey image get embeddings of the same length.

    If two such different images do, the recogniser must be scaling every embedding to one length.
    """
    import torch

    size = recognizer.size
    greys = torch.tensor([0.2, 0.8]).view(2, 1, 1, 1).expand(2, 3, size, size)
    _, embeddings = recognizer.embed(greys)
    return bool(embeddings.norm(dim=1).std() < MIN_LENGTH_DEVIATION)
