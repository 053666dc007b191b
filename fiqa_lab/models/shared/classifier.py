"""The base of methods that learn quality while they learn to tell people apart.

Such a network is trained as a classifier in which each training person is a class. It turns a face
into a vector, the embedding, and each class has a vector of its own, its centre. A face's logit for
a class is 64 times the cosine of the angle between the two. As in the method ArcFace, the angle to
the face's own centre is first widened by a margin. The face must then lie closer to that centre to
be classed right, which pulls each person's faces together.

``crfiqa.py`` and ``magface.py`` build on this.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.start import embedding_network
from fiqa_lab.pipeline.disk_array import sums_by_group

LOGIT_SCALE = 64  # turns a cosine into a logit
RANDOM_CENTRE_STD = 0.01  # the standard deviation of each value of a new class centre
_COSINE_EPSILON = 1e-7  # keeps a cosine away from -1 and 1, where acos has an infinite slope


class Classification(NamedTuple):
    """What the network makes of a batch of B faces.

    Attributes:
        quality: Each face's predicted quality score, ``[B]``.
        cosines: Each face's cosine with each class centre, ``[B, classes]``.
        true_class: The class of each face's own person, ``[B]``.
    """

    quality: Tensor
    cosines: Tensor
    true_class: Tensor


def true_class_cosine(cosines: Tensor, true_class: Tensor) -> Tensor:
    """Picks each face's cosine with its own centre, ``[B]``, from ``cosines``, ``[B, classes]``."""
    return cosines.gather(1, true_class[:, None])[:, 0]


def add_angle(cosine: Tensor, margin: Tensor | float) -> Tensor:
    """Returns ``cos(angle + margin)``, given ``cos(angle)`` and a margin in radians."""
    angle = cosine.clamp(-1 + _COSINE_EPSILON, 1 - _COSINE_EPSILON).acos()
    return (angle + margin).cos()


def margin_loss(cosines: Tensor, true_class: Tensor, with_margin: Tensor) -> Tensor:
    """Returns the mean cross-entropy of the classification, made harder by a margin.

    Args:
        cosines: Each face's cosine with each class centre, ``[B, classes]``.
        true_class: The class of each face's own person, ``[B]``.
        with_margin: Each face's cosine with its own centre, lowered by the margin, ``[B]``. It
            takes the place of that entry of ``cosines``.
    """
    logits = LOGIT_SCALE * cosines.scatter(1, true_class[:, None], with_margin[:, None])
    return F.cross_entropy(logits, true_class)


class Classifier(Model):
    """A model with a class centre for each training person. A subclass supplies ``loss``.

    A network that is trained from scratch gets random centres. But the network may instead be a
    copy of a recogniser (an already trained face recognition network) that is being fine-tuned.
    Pulling its embeddings towards random centres would undo what it has learnt. So each centre then
    starts in the direction of its person's mean embedding.

    Args:
        inputs: The examples, network and shared settings.
        least_images: People with fewer images than this are left out. An artificially degraded copy
            counts as an image.
        train_centres: Whether the centres learn, or stay as they start.
        dropout: The probability of dropout on the feature map, from which the embedding is made.

    Attributes:
        fine_tunes: Whether the backbone (the network up to the embedding) is such a copy.
        class_of_row: The class of each row of ``examples``, or -1 for a row that is left out.
        centres: The class centres, ``[classes, D]``. Only their directions matter to the cosines.
    """

    learns_to_recognize = True
    build_network = staticmethod(embedding_network)

    def __init__(
        self, inputs: ModelInputs, least_images: int, train_centres: bool, dropout: float
    ) -> None:
        super().__init__(inputs)
        examples = self.examples
        self.dropout = dropout
        self.fine_tunes = self.architecture.backbone == "recognizer"
        rows_of_person = np.bincount(examples.person)[examples.person]
        self.usable = (rows_of_person >= least_images) & ~examples.held_out
        people, classes = np.unique(examples.person[self.usable], return_inverse=True)
        self.class_of_row = np.full(len(self.usable), -1)
        self.class_of_row[self.usable] = classes

        _, embedding_size = self.network.widths()
        centres = RANDOM_CENTRE_STD * torch.randn(len(people), embedding_size)
        if self.fine_tunes:
            # Each embedding has unit length, and a centre is the sum of its person's embeddings,
            # which points the same way as their mean. A centre that learns is then normalised. A
            # fixed one stays a plain sum, so that ``classify`` can subtract one face from it.
            centres = torch.from_numpy(sums_by_group(examples.unit, self.class_of_row, len(people)))
            if train_centres:
                centres = F.normalize(centres)
        self.centres = nn.Parameter(centres, requires_grad=train_centres)

    def apply_dropout(self, features: Tensor) -> Tensor:
        """Returns the backbone's feature maps with dropout applied, if the model is training."""
        return F.dropout(features, self.dropout, self.training)

    def classify(self, batch: Batch) -> Classification:
        """Runs the network on a batch, and compares each face with every class centre."""
        network = self.network
        # The trunk gives the feature map, from which the last layers make the embedding.
        features = self.apply_dropout(network.backbone.trunk(network.preprocess(batch.faces)))
        embedding = network.embedding_of(features)
        true_class = self.look_up(self.class_of_row, batch.row)  # class_of_row[row], as a tensor
        # The cosines stay in 32 bits under mixed precision. In 16 bits, a cosine near 1 would round
        # to 1, where the margin's slope is infinite, and a logit could be off by 0.1.
        with torch.autocast(self.device.type, enabled=False):
            cosines = self._cosines(embedding.float(), batch, true_class)
        quality = network.rate(features, embedding)
        return Classification(quality, cosines, true_class)

    def _cosines(self, embedding: Tensor, batch: Batch, true_class: Tensor) -> Tensor:
        """Returns each embedding's cosine with each class centre, ``[B, classes]``."""
        cosines = F.normalize(embedding) @ F.normalize(self.centres).T
        if self.fine_tunes and not self.centres.requires_grad:
            # If a person has two images, each makes up half of the centre, so even a poor one lies
            # near it. Each face is therefore compared with the sum of its person's other faces.
            # ``batch.embedding`` is the face's embedding from before the training.
            other_faces = self.centres[true_class] - F.normalize(batch.embedding)
            own_cosine = F.cosine_similarity(embedding, other_faces)
            cosines = cosines.scatter(1, true_class[:, None], own_cosine[:, None])
        return cosines
