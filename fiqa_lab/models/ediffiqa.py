"""eDifFIQA (Babnik et al., 2024): DifFIQA's labels, lowered for faces far from their person."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, l1_loss

from fiqa_lab.errors import UserError
from fiqa_lab.models.diffiqa_r import Distilled
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.model import Batch, as_image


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


class EDifFiqa(Distilled):
    def __init__(self, examples: Examples, settings: dict[str, Any]) -> None:
        super().__init__(examples, settings)
        top, least = self.settings.top, self.settings.least_images
        self.centres = class_centres(examples.embeddings, examples.person, self.labels, top, least)
        self.usable &= np.isfinite(self.centres[examples.person, 0])
        if not self.usable.any():
            raise UserError(f"Nobody has {least} images among the best. Lower model.least_images.")

    def loss(self, batch: Batch) -> Tensor:
        rows, examples = batch["row"], self.examples
        features, embedding = self.network.embed(as_image(batch["image"]))
        return ediffiqa_loss(
            self.network.rate(features, embedding),
            embedding,
            self.look_up(self.labels, rows),
            self.look_up(self.centres, self.look_up(examples.person, rows)),
            self.look_up(examples.embeddings, rows),
        )
