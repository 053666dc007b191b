"""MagFace (Meng et al., 2021): the norm of a face's embedding vector becomes its quality.

A face recognition network turns a face into a vector, its embedding. The network is trained as a
classifier, in which each person is a class with a vector of its own, its centre. The loss is that
of the method ArcFace: a cross-entropy whose logits are the scaled cosines between the embedding and
the centres. To make the task harder, a *margin* is first added to the angle between the embedding
and its own person's centre.

In MagFace the margin grows with the embedding's norm, while a regulariser rewards a large norm.
Only a face that is easy to recognise can afford the larger margin, so good faces get large norms.
Let ``a`` be the norm, clamped to the bounds [low, high], and let m_low and m_high be the margins at
those bounds. The regulariser falls as ``a`` rises, and is lowest at ``high``::

    margin      = m_low + (m_high - m_low) * (a - low) / (high - low)
    regulariser = a / high^2 + 1 / a
    loss        = ArcFace loss with that margin + weight * mean(regulariser)

The loss is written from the authors' description, and the preset ``paper`` follows their recipe.
The default, ``laptop``, is our variant: a short run for a CPU, which starts from an already trained
network.

- A short run cannot teach that network's own layers a new norm, least of all if they end in a
  normalisation, as EdgeFace's do. So they stay frozen, and the loss trains a further last layer,
  the ``LengthLayer``, which sets the embedding's norm from the feature map. The embedding's
  direction is unchanged, so the network recognises people exactly as it did.
- The margins start lower. With a frozen network, most faces cannot afford even the authors' lowest
  margin, so the poor ones and the fair ones would all get the same norm.
- The centres are fixed, and some of the faces are artificially damaged.
- The network's norms may lie outside the bounds, so the loss first rescales them (see
  ``MagFace.norm_scale``).
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout2d

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.classifier import Classifier, add_angle, margin_loss, true_class_cosine
from fiqa_lab.models.shared.settings import Architecture
from fiqa_lab.models.start import embedding_network
from fiqa_lab.nets.heads import LengthLayer
from fiqa_lab.nets.network import Network, OwnClassLookup
from fiqa_lab.pipeline.disk_array import row_norms
from fiqa_lab.recognizers.recognizer import Recognizer

TYPICAL_NORM = 25  # a usual norm in the authors' trained model, whose bounds are 10 and 110


def magface_loss(
    norm: Tensor,
    cosines: Tensor,
    true_class: Tensor,
    bounds: tuple[float, float],
    margins: tuple[float, float],
    weight: float,
) -> Tensor:
    """Returns the mean of the loss that the module's docstring gives.

    Args:
        norm: The norm of each face's embedding, ``[B]``.
        cosines: Each face's cosine with each class centre, ``[B, classes]``.
        true_class: The class of each face's own person, ``[B]``.
        bounds: The lowest and the highest norm. A norm outside them gets no gradient.
        margins: The margins at those two norms, in radians.
        weight: Multiplies the regulariser.
    """
    low, high = bounds
    low_margin, high_margin = margins
    own_cosine = true_class_cosine(cosines, true_class)
    norm = norm.clamp(low, high)
    margin = low_margin + (high_margin - low_margin) * (norm - low) / (high - low)
    # As in the authors' code, a face at 90 degrees or more from its centre gets no margin.
    with_margin = torch.where(own_cosine > 0, add_angle(own_cosine, margin), own_cosine)
    classification = margin_loss(cosines, true_class, with_margin)
    regulariser = (norm / high**2 + 1 / norm).mean()
    return classification + weight * regulariser


class MagFace(Classifier):
    """The model that trains MagFace.

    Args:
        inputs: The examples, network and shared settings.
        bounds: The lowest and the highest norm, which apply after dividing by ``norm_scale``.
        margins: The margins at those two norms, in radians.
        weight: The weight of the regulariser in the loss.
        least_images: People with fewer images than this are left out.
        train_centres: Whether the class centres learn.
        dropout: The probability of dropout on each channel of the feature map.

    Attributes:
        norm_scale: The loss divides the network's norms by this. For a new network it is 1. An
            already trained network may have norms outside the bounds, where they would get no
            gradient. The scale is then chosen so that the median norm becomes ``TYPICAL_NORM``.
    """

    @staticmethod
    def build_network(
        architecture: Architecture,
        recognizer: Recognizer,
        own_classes: OwnClassLookup,
        length_layer: bool = False,
    ) -> Network:
        """Returns the network of ``embedding_network``, perhaps with a ``LengthLayer`` that learns.

        Args:
            architecture: The settings that describe the network.
            recognizer: The run's recogniser, which is copied if it is the backbone.
            own_classes: Returns a user's own backbone or head class by its name.
            length_layer: Whether to train that layer. It is added unless the network has one.

        Raises:
            UserError: If the settings leave no layer to learn.
        """
        network = embedding_network(architecture, recognizer, own_classes)
        if length_layer:
            if network.length_layer is None:
                network.length_layer = LengthLayer(*network.widths())
            network.length_layer.requires_grad_(True)
        elif architecture.tune == 0:
            raise UserError(
                "With model.length_layer=false and model.tune=0, no layer would learn. Raise "
                "model.tune, which is the number of the backbone's last tensors that learn."
            )
        return network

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
        self.bounds = bounds
        self.margins = margins
        self.weight = weight
        self.norm_scale = 1.0
        if self.fine_tunes:
            norms = row_norms(self.examples.embeddings)
            self.norm_scale = float(np.median(norms)) / TYPICAL_NORM

    def apply_dropout(self, features: Tensor) -> Tensor:
        """Drops whole channels of a feature map, ``[B, C, H, W]``, as the authors do.

        Features with fewer dimensions get ordinary dropout.
        """
        if features.ndim < 4:
            return super().apply_dropout(features)
        return dropout2d(features, self.dropout, self.training)

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's ``magface_loss``. The network's score is its embedding's norm."""
        norm, cosines, true_class = self.classify(batch)
        return magface_loss(
            norm / self.norm_scale, cosines, true_class, self.bounds, self.margins, self.weight
        )
