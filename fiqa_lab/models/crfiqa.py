"""CR-FIQA (Boutros et al., 2023): learn how much nearer a face is to its class than to others."""

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from fiqa_lab.models.classifier import Classifier, add_angle, margin_loss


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
    def class_loss(self, quality: Tensor, cosines: Tensor, person: Tensor) -> Tensor:
        settings = self.settings
        return crfiqa_loss(
            quality, cosines, person, settings.margin, settings.weight, settings.shifted
        )
