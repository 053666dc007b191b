"""CR-FIQA (Boutros et al., 2023): scores a face by how clearly it is classed as the right person.

A face recognition network turns a face into a vector, its embedding. The network is trained as a
classifier, in which each person is a class with a vector of its own, its centre. A head (a small
output layer) on the same network learns to predict each face's *certainty ratio*, and that
prediction is the quality score. CCS (class centre similarity) is the cosine between the face's
embedding and its own centre. NNCCS (nearest negative CCS) is the largest cosine with any other
person's centre::

    ratio = CCS / (NNCCS + 1 + 1e-9)
    loss  = ArcFace loss + weight * SmoothL1(score, ratio)

For example, a clear face with CCS 0.8 and NNCCS 0.2 has a ratio of 0.67, and a blurred one with 0.3
and 0.3 has 0.23. The ArcFace loss is a cross-entropy on the cosines. It first widens the angle
between a face and its own centre by a margin, so that the face must get closer to be classed right.

CARPM-FIQA (Ozgur et al., 2026) is the same method with a steadier target: each image's mean ratio
over the epochs so far.

The loss is written from the authors' description. Where we depart from the authors:

- The "+ 1" is in the paper but not in their code. ``shifted=false`` gives the code's ratio.
- The default settings (the preset ``laptop``) are a short run for a CPU. They fine-tune an already
  trained network, keep the centres fixed, and artificially damage some of the faces. The head's
  input is the network's last feature map, not the embedding. ``weight`` is far higher than theirs.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.classifier import Classifier, add_angle, margin_loss, true_class_cosine

SMOOTH_L1_BETA = 0.5  # the error at which the regression loss turns from quadratic to linear


def certainty_ratio(cosines: Tensor, true_class: Tensor, shifted: bool = True) -> Tensor:
    """Returns the certainty ratio, as the module's docstring defines it, of each of B faces.

    The result is a training target, so it carries no gradient.

    Args:
        cosines: Each face's cosine with each class centre, ``[B, classes]``.
        true_class: The class of each face's own person, ``[B]``.
        shifted: Whether to add 1 to the denominator, as the paper does. Without it, the ratio
            explodes when there are few people, as the nearest other cosine can then be near 0.
    """
    own_cosine = true_class_cosine(cosines, true_class)
    nearest_other = cosines.scatter(1, true_class[:, None], -torch.inf).amax(1)
    shift = 1 if shifted else 0
    return (own_cosine / (nearest_other + shift + 1e-9)).detach()


def crfiqa_loss(
    quality: Tensor,
    label: Tensor,
    cosines: Tensor,
    true_class: Tensor,
    margin: float,
    weight: float,
) -> Tensor:
    """Returns the ArcFace loss plus the weighted error of the predicted quality.

    Args:
        quality: The predicted scores, ``[B]``.
        label: The certainty ratios that they should match, ``[B]``.
        cosines: Each face's cosine with each class centre, ``[B, classes]``.
        true_class: The class of each face's own person, ``[B]``.
        margin: ArcFace's margin, in radians.
        weight: Multiplies the error of the quality.
    """
    own_cosine = true_class_cosine(cosines, true_class)
    regression = smooth_l1_loss(quality, label, beta=SMOOTH_L1_BETA)
    classification = margin_loss(cosines, true_class, add_angle(own_cosine, margin))
    return classification + weight * regression


class RunningLabel(nn.Module):
    """CARPM-FIQA's label: each image's mean certainty ratio over all the batches that held it.

    The two attributes are PyTorch buffers, so they are saved with the weights, and a resumed run
    carries on with them.

    Attributes:
        mean: Each image's mean ratio so far, ``[images]``.
        draws: How often each image has been in a batch, ``[images]``.
    """

    mean: Tensor
    draws: Tensor

    def __init__(self, images: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(images))
        self.register_buffer("draws", torch.zeros(images))

    def update(self, rows: Tensor, ratios: Tensor) -> None:
        """Adds a batch's ``ratios`` to the means of its images, whose indices are in ``rows``."""
        # A negative mean is reset to 0 first, as the authors' code does between epochs.
        old_mean = self.mean[rows].clamp(min=0)
        draws = self.draws[rows]
        self.mean[rows] = (ratios + draws * old_mean) / (draws + 1)
        self.draws[rows] = draws + 1


class CrFiqa(Classifier):
    """The model that trains CR-FIQA or, with ``running_label``, CARPM-FIQA.

    Args:
        inputs: The examples, network and shared settings.
        margin: ArcFace's margin, in radians.
        weight: The weight of the quality's error in the loss.
        shifted: Whether the certainty ratio has 1 added to its denominator.
        least_images: People with fewer images than this are left out.
        train_centres: Whether the class centres learn.
        dropout: The probability of dropout on the feature map.
        running_label: If true, the target is each image's mean ratio so far. If false, it is the
            ratio in the present batch.
    """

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
        self.margin = margin
        self.weight = weight
        self.shifted = shifted
        self.running = RunningLabel(len(self.examples)) if running_label else None

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's ``crfiqa_loss``, after updating the running label if there is one."""
        quality, cosines, true_class = self.classify(batch)
        label = certainty_ratio(cosines, true_class, self.shifted)
        if self.running and self.training:
            # With several GPUs, each process has its own copy of the means, and an image may go to
            # another process in the next epoch. So every process records the ratios of all the
            # processes' batches. ``batch.row`` holds the images' indices.
            gather = self.trainer.strategy.all_gather
            self.running.update(gather(batch.row).flatten(), gather(label.float()).flatten())
            label = self.running.mean[batch.row]
        return crfiqa_loss(quality, label, cosines, true_class, self.margin, self.weight)
