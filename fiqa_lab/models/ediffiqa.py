"""eDifFIQA (Babnik et al., 2024): DifFIQA's labels, lowered for faces far from their person."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, l1_loss

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.regressor import Regressor


def class_centres(
    embeddings: np.ndarray, person: np.ndarray, labels: np.ndarray, top: float, least: int
) -> np.ndarray:
    """Each person's mean embedding over images in the ``top`` share of all labels.

    It is NaN for people with fewer than ``least`` such images.
    """
    good = labels >= np.nanquantile(labels, 1 - top)
    sums = np.zeros((person.max() + 1, embeddings.shape[1]), np.float32)
    np.add.at(sums, person[good], embeddings[good])
    counts = np.bincount(person[good], minlength=len(sums))
    return sums / np.where(counts >= least, counts, np.nan)[:, None]


def ediffiqa_loss(
    quality: Tensor, embedding: Tensor, label: Tensor, centre: Tensor, teacher: Tensor
) -> Tensor:
    with torch.no_grad():
        target = (label - 0.5 * (1 - cosine_similarity(embedding, centre))).clamp(0, 1)
    return 0.5 * l1_loss(quality, target) + 0.5 * (1 - cosine_similarity(embedding, teacher)).mean()


class EDifFiqa(Regressor):
    def __init__(
        self, inputs: ModelInputs, top: float, least_images: int, standardise: bool
    ) -> None:
        super().__init__(inputs, standardise=standardise)
        embeddings, person = self.examples.embeddings, self.examples.person
        self.centres = class_centres(embeddings, person, self.labels, top, least_images)
        self.usable &= np.isfinite(self.centres[person, 0])
        if not self.usable.any():
            raise UserError(
                f"Nobody has {least_images} images among the best. Lower model.least_images."
            )

    def loss(self, batch: Batch) -> Tensor:
        features, embedding = self.network.embed(batch.faces)
        quality = self.network.rate(features, embedding)
        centre = self.look_up(self.centres, batch.person)
        return ediffiqa_loss(quality, embedding, batch.label, centre, batch.embedding)
