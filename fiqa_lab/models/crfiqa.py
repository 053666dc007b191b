"""CR-FIQA (Boutros et al., 2023): learn how much nearer a face is to its class than to others."""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from fiqa_lab.models.classifier import Classifier, add_angle, margin_loss
from fiqa_lab.models.model import Inputs


def certainty_ratio(cosines: Tensor, person: Tensor, shifted: bool = True) -> Tensor:
    """The paper adds 1 below the line. Their code does not, and blows up with few people."""
    own = cosines.gather(1, person[:, None])[:, 0]
    nearest_other = cosines.scatter(1, person[:, None], -torch.inf).amax(1)
    return (own / (nearest_other + shifted + 1e-9)).detach()


def crfiqa_loss(
    quality: Tensor, cosines: Tensor, person: Tensor, margin: float, weight: float, shifted: bool
) -> Tensor:
    own = cosines.gather(1, person[:, None])[:, 0]
    regression = smooth_l1_loss(quality, certainty_ratio(cosines, person, shifted), beta=0.5)
    return margin_loss(cosines, person, add_angle(own, margin)) + weight * regression


class CrFiqa(Classifier):
    def __init__(
        self,
        inputs: Inputs,
        margin: float,
        weight: float,
        shifted: bool,
        least_images: int,
        train_centres: bool,
        dropout: float,
    ) -> None:
        super().__init__(inputs, least_images, train_centres, dropout)
        self.constants = margin, weight, shifted

    def class_loss(self, quality: Tensor, cosines: Tensor, person: Tensor) -> Tensor:
        return crfiqa_loss(quality, cosines, person, *self.constants)
