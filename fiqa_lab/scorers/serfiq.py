"""SER-FIQ (Terhörst et al., 2020), which rates a face by how stable its embedding is under dropout.

The embedding is the vector that a face recogniser gives. With dropout switched on, each pass
through the recogniser gives a slightly different embedding. The less those differ, the better the
face. The authors recommend a recogniser that was trained with dropout.

Dropout is applied at one place: to the *feature map*, from which the recogniser's last layers
compute the embedding. So we run the layers before that place only once. Every face gets the same
seeded dropout masks, so that no face is luckier in its masks than another.

A later version of the authors' code rescales each score by ``sigmoid(130 * (score - 0.88))``. We do
not, as those numbers suit only their own recogniser. Our scores match an independent
implementation, and have not been compared with the authors' code.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fiqa_lab.config.options import Share, WholeFromTwo, WholeFromZero
from fiqa_lab.errors import UserError
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe

#: A mean distance between passes below this is only rounding, so dropout had no effect.
MIN_DISTANCE = 1e-3


class SerFiq(Probe):
    """Scores a face by how close its embeddings stay to each other under different dropout masks.

    The embeddings are scaled to unit length, and ``d`` is the mean distance between any two of
    them. The score is ``2 / (1 + exp(d))``. It falls from 1 to 0.24 as ``d`` rises from 0 to its
    maximum of 2.

    Args:
        recognizer: The network to apply dropout to.
        passes: How many dropout masks each face is embedded under.
        rate: The share of the feature map's values that each mask sets to 0.
        seed: Seeds the masks.

    Attributes:
        masks: The dropout masks, ``[passes, ...]``. They are drawn at the first call, because the
            feature map's shape is not known until then.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        passes: WholeFromTwo = 100,
        rate: Share = 0.4,
        seed: WholeFromZero = 0,
    ) -> None:
        super().__init__(recognizer)
        self.backbone = recognizer.network.backbone
        self.passes = passes
        self.rate = rate
        self.seed = seed
        self.masks: Tensor | None = None

    @torch.no_grad()
    def __call__(self, faces: Faces) -> Tensor:
        """Returns each face's score, ``[N]``.

        Raises:
            UserError: If dropout changes none of the embeddings.
        """
        features = faces.features
        if self.masks is None:
            self.masks = self._draw_masks(features.shape[1:])
        # ``features`` is the dropout's input. ``masked_tails`` runs the layers after the dropout.
        backbone = self.backbone.to(faces.device)
        embeddings = backbone.masked_tails(features, self.masks.to(faces.device))  # [N, passes, D]
        unit = F.normalize(embeddings, dim=2)
        # Between unit vectors, the squared distance is 2 - 2 * cosine. triu keeps each pair once.
        distances = (2 - 2 * unit @ unit.mT).clamp(min=0).sqrt().triu(1)
        pair_count = self.passes * (self.passes - 1) / 2
        mean_distance = distances.sum((1, 2)) / pair_count
        if (mean_distance < MIN_DISTANCE).all():
            raise UserError(
                f"Dropout does not change {self.recognizer.name}, so SER-FIQ cannot work."
            )
        return 2 / (1 + mean_distance.exp())

    def _draw_masks(self, shape: torch.Size) -> Tensor:
        """Returns a mask of this shape for each pass: 0 where it drops, else ``1 / (1 - rate)``."""
        generator = torch.Generator().manual_seed(self.seed)
        draws = torch.rand(self.passes, *shape, generator=generator)
        return (draws >= self.rate) / (1 - self.rate)
