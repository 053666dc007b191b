"""CR-FIQA (Boutros et al., 2023): learn how much nearer a face is to its class than to others.

CARPM-FIQA (Ozgur et al., 2026) is the same with a running label.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.classifier import Classifier, add_angle, margin_loss


def certainty_ratio(cosines: Tensor, person: Tensor, shifted: bool = True) -> Tensor:
    """The paper adds 1 below the line. Their code does not, and blows up with few people."""
    own = cosines.gather(1, person[:, None])[:, 0]
    nearest_other = cosines.scatter(1, person[:, None], -torch.inf).amax(1)
    return (own / (nearest_other + shifted + 1e-9)).detach()


def crfiqa_loss(
    quality: Tensor, label: Tensor, cosines: Tensor, person: Tensor, margin: float, weight: float
) -> Tensor:
    own = cosines.gather(1, person[:, None])[:, 0]
    regression = smooth_l1_loss(quality, label, beta=0.5)
    return margin_loss(cosines, person, add_angle(own, margin)) + weight * regression


class RunningLabel(nn.Module):
    """Each image's mean ratio over the times that it was drawn. Being buffers, they resume."""

    mean: Tensor
    draws: Tensor

    def __init__(self, images: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(images))
        self.register_buffer("draws", torch.zeros(images))

    def update(self, rows: Tensor, ratios: Tensor) -> None:
        # The authors' code raises a negative mean to 0 between epochs.
        before, draws = self.mean[rows].clamp(min=0), self.draws[rows]
        self.mean[rows], self.draws[rows] = (ratios + draws * before) / (draws + 1), draws + 1


class CrFiqa(Classifier):
    """CR-FIQA or, with ``running_label``, CARPM-FIQA."""

    def __init__(
        self,
        inputs: ModelInputs,
        margin: float,
        weight: float,
        shifted: bool,
        least_images: int,
        train_centres: bool,
        dropout: float,
        running_label: bool = False,
    ) -> None:
        super().__init__(inputs, least_images, train_centres, dropout)
        self.margin, self.weight, self.shifted = margin, weight, shifted
        self.running = RunningLabel(len(self.examples)) if running_label else None

    def loss(self, batch: Batch) -> Tensor:
        quality, cosines, person = self.classified(batch)
        label = certainty_ratio(cosines, person, self.shifted)
        if self.running and self.training:
            # An image goes to another process in each epoch, so each keeps the whole table.
            gather = self.trainer.strategy.all_gather
            self.running.update(gather(batch.row).flatten(), gather(label.float()).flatten())
            label = self.running.mean[batch.row]
        return crfiqa_loss(quality, label, cosines, person, self.margin, self.weight)
