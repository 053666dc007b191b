"""MagFace (Meng et al., 2021): the margin grows with the norm, which so becomes a quality."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout2d

from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.classifier import Classifier, add_angle, margin_loss

TYPICAL_NORM = 25  # of the official model, whose bounds are 10 and 110


def magface_loss(
    norm: Tensor,
    cosines: Tensor,
    person: Tensor,
    bounds: tuple[float, float],
    margins: tuple[float, float],
    weight: float,
) -> Tensor:
    (low, high), own = bounds, cosines.gather(1, person[:, None])[:, 0]
    norm = norm.clamp(low, high)
    margin = margins[0] + (margins[1] - margins[0]) * (norm - low) / (high - low)
    shifted = torch.where(own > 0, add_angle(own, margin), own)
    return margin_loss(cosines, person, shifted) + weight * (norm / high**2 + 1 / norm).mean()


class MagFace(Classifier):
    def __init__(
        self,
        inputs: ModelInputs,
        bounds: tuple[float, float],
        margins: tuple[float, float],
        weight: float,
        least_images: int,
        train_centres: bool,
        dropout: float,
    ) -> None:
        super().__init__(inputs, least_images, train_centres, dropout)
        self.constants = bounds, margins, weight
        # Norms outside the bounds get no gradient. Scaling the bounds and the regulariser's weight
        # to a recogniser's own norms leaves the loss what it would be for the official model.
        self.unit = 1.0
        if self.fine_tunes:
            norms = np.linalg.norm(self.examples.embeddings, axis=1)
            self.unit = float(np.median(norms)) / TYPICAL_NORM

    def drop(self, features: Tensor) -> Tensor:
        if features.ndim < 4:
            return super().drop(features)
        return dropout2d(features, self.dropout, self.training)

    def class_loss(self, quality: Tensor, cosines: Tensor, person: Tensor) -> Tensor:
        return magface_loss(quality / self.unit, cosines, person, *self.constants)
